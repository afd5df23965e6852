"""The `*_p` names: the primitives behind the functions, for code that walks programs or adds rules."""

from __future__ import annotations

from jiffy import lax
from jiffy._engine.core.tracing import Primitive, builtin_primitives

# Where a primitive is not called what its function is called.
_FUNCTIONS = {
    "while": "while_loop",
    "linear_solve": "custom_linear_solve",
    "regularized_incomplete_beta": "betainc",
    **dict.fromkeys(("reduce_window_sum", "reduce_window_max", "reduce_window_min"), "reduce_window"),
}


def find(attribute: str) -> Primitive:
    name = attribute.removesuffix("_p")
    function = _FUNCTIONS.get(name, name)
    if function in dir(lax):
        getattr(lax, function)  # Loading the function declares its primitive.
    for spelling in (name, name.replace("_", "-"), function):
        if spelling in builtin_primitives:
            return builtin_primitives[spelling]
    raise AttributeError(f"lax has no primitive {attribute}: jiffy composes some operations from other primitives.")
