"""`jax.interpreters.mlir`: how a library's primitive is compiled.

jiffy has no MLIR, so a lowering rule is traced, with arrays as its values. It may pass them on, or hand them to
`lower_fun`, `emit_python_callback` or `ffi.ffi_lowering`. Whatever would build MLIR raises.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jiffy._engine.api.callback_functions import io_callback, pure_callback
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import as_array, is_array_like
from jiffy._engine.core.replaced_rules import set_rule
from jiffy._engine.core.tracing import Primitive, Rule
from jiffy.compat import unsupported

_ADVICE = "Register mlir.lower_fun(f), where f computes the primitive with other operations or a pure_callback."


class ModuleContext:
    platforms = ("cpu",)

    def add_keepalive(self, keepalive: Any) -> None:
        """Compiled code keeps its callbacks alive."""


class LoweringRuleContext(NamedTuple):
    """The first argument of a lowering rule."""

    primitive: Primitive
    avals_in: Sequence[ShapedArray]
    avals_out: Sequence[ShapedArray]
    module_context: ModuleContext = ModuleContext()
    platforms: Sequence[str] = ModuleContext.platforms

    def replace(self, **changes: Any) -> LoweringRuleContext:
        return self._replace(**changes)


def lower_fun(fun: Rule, multiple_results: bool = True) -> Rule:
    """A lowering rule that compiles a primitive as the operations that `fun` performs."""

    def rule(ctx: LoweringRuleContext, /, *args: Any, **params: Any) -> Sequence[Any]:
        found = fun(*args, **params)
        return found if isinstance(found, (tuple, list)) else [found]

    return rule


def emit_python_callback(
    ctx: LoweringRuleContext,
    callback: Rule,
    token: None,
    operands: Sequence[Array],
    operand_avals: Sequence[ShapedArray],
    result_avals: Sequence[ShapedArray],
    *,
    has_side_effect: bool,
    returns_token: bool = True,
    partitioned: bool = False,
    sharding: Any = None,
) -> tuple[list[Array], None, None]:
    """Call a function of NumPy arrays at run time. Effects run in program order, so there are no tokens."""
    call = io_callback if has_side_effect else pure_callback
    return call(lambda *xs: callback(*map(np.asarray, xs)), list(result_avals), *operands), None, None


def _lowered(prim: Primitive, rule: Rule, /, *args: Any, **params: Any) -> Any:
    """Whatever comes after was traced for the types that the primitive promised."""
    given = [x.aval for x in args]
    promised = prim.type_rule(*given, **params)
    avals = list(promised) if prim.multiple_results else [promised]
    try:
        found = list(rule(LoweringRuleContext(prim, given, avals), *args, **params))
    except AttributeError as error:
        if not isinstance(error.obj, (Array, LoweringRuleContext, ModuleContext)):
            raise
        found = [error]
    if not all(map(is_array_like, found)):
        unsupported.refuse(f"the MLIR lowering rule of the primitive {prim.name!r}", _ADVICE)
    results = list(map(as_array, found))
    if len(results) != len(avals) or not all(x.aval.matches(aval) for x, aval in zip(results, avals)):
        made, wanted = (", ".join(aval.str_short() for aval in each) for each in ([x.aval for x in results], avals))
        raise TypeError(f"{here()}: the lowering of {prim.name!r} gives ({made}), but it promised ({wanted}).")
    return results if prim.multiple_results else results[0]


def _elsewhere(prim: Primitive, platform: str, /, *args: Any, **params: Any) -> NoReturn:
    raise NotImplementedError(
        f"{here()}: the primitive {prim.name!r} has a lowering rule for {platform}, but jiffy needs one for the CPU."
    )


def register_lowering(prim: Primitive, rule: Rule, platform: str | None = None, **_: Any) -> Rule:
    """Say how to compile a primitive. A rule for the CPU wins over a general one, and other platforms' are unused."""
    if platform == "cpu" or (platform is None and not hasattr(prim, "_lowered_for_cpu")):
        set_rule(prim, "expand", partial(_lowered, prim, rule))
    elif prim.expand is None and prim.evaluate is None and platform is not None:
        set_rule(prim, "expand", partial(_elsewhere, prim, platform))
    prim.is_foreign = True
    if platform == "cpu":
        prim._lowered_for_cpu = True  # type: ignore[attr-defined]
    return rule


__getattr__ = unsupported.names(
    "jax.interpreters.mlir",
    "AxisContext LoweringParameters LoweringRule SPMDAxisContext ShardingContext Token TokenSet Value aval_to_ir_type "
    "aval_to_ir_types broadcast_in_dim compare_hlo custom_call dense_int_array dense_int_elements dtype_to_ir_type "
    "flatten_ir_types flatten_ir_values full_like_aval hlo i32_attr i64_attr ir ir_attribute ir_constant ir_constants "
    "jaxpr_subcomp lower_jaxpr_to_fun lower_jaxpr_to_module make_ir_context module_to_bytecode module_to_string "
    "shape_tensor token_type",
    _ADVICE,
)
