"""`jax.interpreters.partial_eval`: tracing a function to a program, with some of its inputs known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jiffy._engine.base.lists import flagged, merge
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.jaxpr import ClosedJaxpr, Jaxpr, JaxprEqn, live_equations
from jiffy._engine.core.staging import JitTracer, StagingTrace, trace_flat
from jiffy._engine.core.tracing import has_side_effects
from jiffy._engine.core.types_of import typeof
from jiffy._engine.transforms.derivatives.partial_eval import partial_eval_flat
from jiffy.compat import unsupported
from jiffy.compat.extend.linear_util import WrappedFun
from jiffy.compat.interpreters._rule_table import RuleTable

DynamicJaxprTracer = JaxprTracer = JitTracer
DynamicJaxprTrace = StagingTrace
Val = Any
TracingEqn = unsupported.class_("partial_eval.TracingEqn")

# A rule that finds its whole equation unused gives None, but then jiffy has only asked because of an effect.
dce_rules = RuleTable("prune", lambda rule: lambda used, eqn: rule(used, eqn)[1] or eqn)
custom_staging_rules = RuleTable("stage", lambda rule: unsupported.function("partial_eval.custom_staging_rules"))


class PartialVal(NamedTuple):
    """Either the type of a value that is unknown, or a known value."""

    aval: ShapedArray | None
    const: Any

    @classmethod
    def known(cls, const: Any) -> PartialVal:
        return cls(None, const)

    @classmethod
    def unknown(cls, aval: ShapedArray) -> PartialVal:
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> Any:
        return self.const

    def get_aval(self) -> ShapedArray:
        return self.aval or typeof(self.const)


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """Compute what follows from the known inputs. Gives a program for the rest, the results, and its constants."""
    inputs = [const if aval is None else aval for aval, const in pvals]
    known, unknown, program = partial_eval_flat(fun.call_wrapped, inputs, instantiate)
    results = merge(unknown, map(PartialVal.unknown, program.out_avals), map(PartialVal.known, known))
    return program.jaxpr, results, program.consts


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Any]]:
    """Record a flat function. Gives the program, the types of its results, and its constants."""
    program = trace_flat(fun.call_wrapped, in_avals)
    return program.jaxpr, program.out_avals, program.consts


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """Drop unused outputs and what only they needed. Also gives which inputs remain: at least `instantiate`."""

    def each(flags: bool | Sequence[bool], items: Sequence[Any]) -> Sequence[bool]:
        return [flags] * len(items) if isinstance(flags, bool) else flags

    outputs = flagged(each(used_outputs, jaxpr.outvars), jaxpr.outvars)
    eqns, needed = live_equations(jaxpr.eqns, outputs)
    used = [kept or var in needed for var, kept in zip(jaxpr.invars, each(instantiate, jaxpr.invars))]
    return Jaxpr(jaxpr.constvars, flagged(used, jaxpr.invars), outputs, eqns), used


def dce_jaxpr_consts(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool], list[bool]]:
    """Like `dce_jaxpr`, and drops constants too. Gives which constants remain, and then which inputs."""
    smaller, used_inputs = dce_jaxpr(jaxpr, used_outputs, instantiate)
    needed = live_equations(smaller.eqns, smaller.outvars)[1]
    used = [var in needed for var in jaxpr.constvars]
    return smaller.replace(constvars=flagged(used, jaxpr.constvars)), used, used_inputs


def dce_jaxpr_call_rule(used_outputs: list[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    """Prune an equation that calls its `call_jaxpr`. Gives which operands remain, and the equation if any does."""
    if not any(used_outputs) and not has_side_effects(eqn.effects):
        return [False] * len(eqn.invars), None
    program = eqn.params["call_jaxpr"]
    is_closed = isinstance(program, ClosedJaxpr)
    smaller, used = dce_jaxpr(program.jaxpr if is_closed else program, used_outputs)
    return used, eqn.pruned(
        used, used_outputs, call_jaxpr=ClosedJaxpr(smaller, program.consts) if is_closed else smaller
    )


dce_jaxpr_closed_call_rule = dce_jaxpr_call_rule
