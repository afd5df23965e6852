"""Small tools for the rules that transform whole programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base.lists import either
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive, state
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Rule, Trace, has_side_effects, use_trace
from jiffy._engine.primitives.calls.control import jit_p, scan_p, while_p

Forced = Sequence[bool] | bool


def with_forced(program: ClosedJaxpr, forced: Forced, key: Any, make: Rule, flags_of: Rule) -> Any:
    """`make(flags)`, remembered. What is made with no output forced will do if it has those flagged anyway."""
    count = len(program.outvars)
    wanted = (forced,) * count if isinstance(forced, bool) else tuple(forced)
    natural = program.derived(key, lambda: make((False,) * count))
    if either(flags_of(natural), wanted) == flags_of(natural):
        return natural
    return program.derived((key, wanted), lambda: make(wanted))


def rebound(program: ClosedJaxpr, inputs: Sequence[Any], outputs: Sequence[Any]) -> ClosedJaxpr:
    """The same equations, with the inputs and outputs listed differently."""
    jaxpr = program.jaxpr
    return ClosedJaxpr(Jaxpr(jaxpr.constvars, inputs, outputs, jaxpr.eqns, jaxpr.effects), program.consts)


def bind_on(trace: Any, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
    """Hand an operation to another trace, making that one current meanwhile."""
    before = state.trace
    state.trace = trace
    try:
        return trace.process(primitive, args, params)
    finally:
        state.trace = before


class _Inliner(Trace):
    __slots__ = ()

    def __init__(self) -> None:
        self.parent = state.trace

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        return call(params["jaxpr"], *args) if primitive is jit_p else bind_on(self.parent, primitive, args, params)


def inlined(program: ClosedJaxpr) -> ClosedJaxpr:
    """The program with its calls of `jit` opened up."""

    def run(*args: Array) -> list[Array]:
        with use_trace(_Inliner()):
            return call(program, *args)

    return trace_flat(run, program.in_avals)


def passed_on(program: ClosedJaxpr) -> list[int | None]:
    """For each output, the position of the input that it is, if any. Calls and loops may have handed it through."""
    positions: dict[Any, int | None] = {var: n for n, var in enumerate(program.invars)}
    for eqn in program.eqns:
        params, sources = eqn.params, {}
        if eqn.primitive is jit_p:
            sources = {n: source for n, source in enumerate(passed_on(params["jaxpr"])) if source is not None}
        elif eqn.primitive is scan_p:
            first = params["num_consts"]
            sources = {n: first + n for n in idle_carries(params["jaxpr"], first, params["num_carry"])}
        elif eqn.primitive is while_p:
            first = len(eqn.invars) - len(eqn.outvars)
            idle = idle_carries(params["body_jaxpr"], params["body_nconsts"], len(eqn.outvars))
            sources = {n: first + n for n in idle}
        positions.update({eqn.outvars[n]: positions.get(eqn.invars[source]) for n, source in sources.items()})
    return list(map(positions.get, program.outvars))


def idle_carries(body: ClosedJaxpr, consts: int, carries: int) -> list[int]:
    """The carries that a loop's body only reads."""
    return [n for n, source in enumerate(passed_on(body)[:carries]) if source == consts + n]


def silenced(eqn: JaxprEqn) -> JaxprEqn | None:
    """The equation as it is run a second time: without the prints and callbacks that give nothing back."""
    if not has_side_effects(eqn.effects):
        return eqn
    if not eqn.outvars:
        return None

    def quiet(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(quiet, value))
        return without_effects(value) if isinstance(value, ClosedJaxpr) else value

    params = {name: quiet(value) for name, value in eqn.params.items()}
    return eqn.replace(params=params, effects=eqn.primitive.effects_on(eqn.invars, params))


def without_effects(program: ClosedJaxpr) -> ClosedJaxpr:
    """The program with each of its equations `silenced`."""

    def make() -> ClosedJaxpr:
        return program.replace(jaxpr=program.jaxpr.replace(eqns=list(filter(None, map(silenced, program.eqns)))))

    return program.derived("without effects", make) if has_side_effects(program.effects) else program
