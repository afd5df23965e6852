"""`jax.interpreters.mlir`: how a library's primitive is compiled. jiffy has no MLIR, so it traces a function."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from jiffy._engine.base.source import here
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import Primitive, Rule
from jiffy.compat import unsupported

_ADVICE = "Register mlir.lower_fun(f), where f computes the primitive with other operations or a pure_callback."

emit_python_callback = unsupported.function("mlir.emit_python_callback", _ADVICE)


class _Traceable(NamedTuple):
    function: Rule


def lower_fun(fun: Rule, multiple_results: bool = True) -> _Traceable:
    """A lowering rule that compiles a primitive as the operations that `fun` performs."""
    return _Traceable(fun)


def _lowered(prim: Primitive, function: Rule, /, *args: Any, **params: Any) -> Any:
    """Whatever comes after was traced for the types that the primitive promised."""
    found, promised = function(*args, **params), prim.type_rule(*[x.aval for x in args], **params)
    results = list(map(as_array, found if isinstance(found, (tuple, list)) else [found]))
    avals = list(promised) if prim.multiple_results else [promised]
    if len(results) != len(avals) or not all(x.aval.matches(aval) for x, aval in zip(results, avals)):
        given, wanted = (", ".join(aval.str_short() for aval in each) for each in ([x.aval for x in results], avals))
        raise TypeError(f"{here()}: the lowering of {prim.name!r} gives ({given}), but it promised ({wanted}).")
    return results if prim.multiple_results else results[0]


def register_lowering(prim: Primitive, rule: Any, platform: str | None = None, **_: Any) -> Any:
    """Say how to compile a primitive. A rule for the CPU wins over a general one, and other platforms' are unused."""
    if platform == "cpu" or (platform is None and not hasattr(prim, "_lowered_for_cpu")):
        refusal = unsupported.function(f"the MLIR lowering rule of the primitive {prim.name!r}", _ADVICE)
        prim.expand = partial(_lowered, prim, rule.function) if isinstance(rule, _Traceable) else refusal
    prim.is_foreign = True
    if platform == "cpu":
        prim._lowered_for_cpu = True  # type: ignore[attr-defined]
    return rule
