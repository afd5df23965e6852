"""`jax.interpreters.mlir`: how a library's primitive is compiled. jiffy has no MLIR, so it traces a function."""

from __future__ import annotations

from typing import Any, NamedTuple

from jiffy._engine.core.tracing import Primitive, Rule
from jiffy.compat import unsupported

_ADVICE = "Register mlir.lower_fun(f), where f computes the primitive with other operations or a pure_callback."

emit_python_callback = unsupported.function("mlir.emit_python_callback", _ADVICE)


class _Traceable(NamedTuple):
    function: Rule


def lower_fun(fun: Rule, multiple_results: bool = True) -> _Traceable:
    """A lowering rule that compiles a primitive as the operations that `fun` performs."""
    return _Traceable(fun)


def register_lowering(prim: Primitive, rule: Any, platform: str | None = None, **_: Any) -> Any:
    """Say how to compile a primitive. A rule for the CPU wins over a general one, and other platforms' are unused."""
    if platform == "cpu" or (platform is None and not hasattr(prim, "_lowered_for_cpu")):
        refusal = unsupported.function(f"the MLIR lowering rule of the primitive {prim.name!r}", _ADVICE)
        prim.expand = rule.function if isinstance(rule, _Traceable) else refusal
    if platform == "cpu":
        prim._lowered_for_cpu = True  # type: ignore[attr-defined]
    return rule
