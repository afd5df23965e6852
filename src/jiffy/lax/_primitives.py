"""The `*_p` names: the primitives behind the functions, for code that walks programs or adds rules."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import Any

from jiffy import lax
from jiffy._engine.base import here
from jiffy._engine.core.tracing import Primitive, builtin_primitives

# Where a primitive is not called what its function is called.
_FUNCTIONS = {
    "while": "while_loop",
    "linear_solve": "custom_linear_solve",
    "regularized_incomplete_beta": "betainc",
    "copy": "stage",
    **dict.fromkeys(("reduce_window_sum", "reduce_window_max", "reduce_window_min"), "reduce_window"),
}
_RENAMED = {"fma": "fused_multiply_add"}
_COMPOSED = {
    *("copy", "fmuladd", "mulhi", "polynomial", "rng_uniform", "squeeze", "stack", "stage", "tile", "unstack"),
    *("lu", "lu_pivots_to_permutation", "symmetric_product", "create_token", "ragged_all_to_all"),
}
# These have no function that takes their parameters.
_KEYS_ONLY = {
    *("approx_top_k", "device_put", "eq_to", "le_to", "lt_to", "reduce"),
    *("reduce_window", "select_and_gather_add", "select_and_scatter"),
    *("select_and_scatter_add", "sharding_constraint"),
}


class KeyOnly(Primitive):
    """A primitive of JAX's by which libraries key their tables. No trace or program has it."""

    def bind(self, *args: Any, **params: Any) -> Any:
        raise NotImplementedError(f"{here()}: jiffy cannot bind {self.name}_p. Call the function that JAX has for it.")


class Composed(Primitive):
    """A primitive of JAX's that is several others here. Binding it binds those, so no trace or program ever has it."""

    def __init__(self, name: str, function: Any) -> None:
        super().__init__(name)
        self.function, self.multiple_results = function, name in ("unstack", "lu")

    def bind(self, *args: Any, **params: Any) -> Any:
        if self.name == "stack":
            return self.function(args, **params)
        if self.name == "polynomial":
            return self.function(args[0], args[1:], **params)
        return self.function(*args, **params)


@cache
def find(attribute: str, home: ModuleType = lax) -> Primitive:
    name = attribute.removesuffix("_p")
    if name in _KEYS_ONLY and home is lax:
        return KeyOnly(name)
    spelled = _FUNCTIONS.get(name, name)
    function = getattr(home, spelled) if spelled in dir(home) else None  # Loading it declares its primitive.
    if name in _COMPOSED and function:
        return Composed(name, function)
    for spelling in (_RENAMED.get(name, name), name.replace("_", "-"), spelled):
        if spelling in builtin_primitives and (function or home is lax):
            return builtin_primitives[spelling]
    raise AttributeError(f"{home.__name__} has no primitive {attribute}: that operation is made of other primitives.")
