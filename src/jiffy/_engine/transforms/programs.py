"""Small tools for the rules that transform whole programs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Params, Primitive, Trace, builtin_primitives, has_side_effects, state, use_trace
from jiffy._engine.primitives.control import jit_p, scan_p, while_p
from jiffy._engine.transforms.trace_cache import exact_kind

T = TypeVar("T")


def where(flags: Iterable[Any], values: Iterable[T]) -> list[T]:
    return list(itertools.compress(values, flags))


def where_not(flags: Iterable[Any], values: Iterable[T]) -> list[T]:
    return [value for flag, value in zip(flags, values) if not flag]


def merge(flags: Iterable[Any], if_set: Iterable[Any], otherwise: Iterable[Any]) -> list[Any]:
    """Undo `where` and `where_not`."""
    first, second = iter(if_set), iter(otherwise)
    return [next(first if flag else second) for flag in flags]


def either(first: Iterable[Any], second: Iterable[Any]) -> list[bool]:
    return [bool(a or b) for a, b in zip(first, second)]


def per_output(flags: Sequence[bool] | bool, program: ClosedJaxpr) -> tuple[bool, ...]:
    return (flags,) * len(program.outvars) if isinstance(flags, bool) else tuple(flags)


def fixed_point(flags: Sequence[bool], spread: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """Grow a loop's per-carry flags until one more step of the loop sets no new ones."""
    current = list(flags)
    while (grown := either(current, spread(current))) != current:
        current = grown
    return current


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


def prune_call(used_outputs: list[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn]:
    """The `prune` rule of a primitive that just calls its `jaxpr`."""
    if all(used_outputs):
        return [True] * len(eqn.invars), eqn
    program, used_inputs = prune(eqn.params["jaxpr"], used_outputs)
    invars, outvars = where(used_inputs, eqn.invars), where(used_outputs, eqn.outvars)
    return used_inputs, eqn.replace(invars=invars, outvars=outvars, params=eqn.params | {"jaxpr": program})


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
    return eqn.replace(params=params, effects=eqn.primitive.effects(**params))  # type: ignore[misc]


def without_effects(program: ClosedJaxpr) -> ClosedJaxpr:
    """The program with each of its equations `silenced`."""

    def make() -> ClosedJaxpr:
        return program.replace(jaxpr=program.jaxpr.replace(eqns=list(filter(None, map(silenced, program.eqns)))))

    return program.derived("without effects", make) if has_side_effects(program.effects) else program


def running_parameters(eqn: JaxprEqn) -> Params:
    """Without a user's derivative or batching rule, which is a new closure at every call and has no part in running."""
    has_rule = builtin_primitives.get(eqn.primitive.name) is eqn.primitive and "rule" in eqn.params
    return {name: value for name, value in eqn.params.items() if name != "rule"} if has_rule else eqn.params


def structure(program: ClosedJaxpr) -> Hashable:
    """A key that is equal for programs that compute the same thing in the same way."""

    def of_parameter(value: Any) -> Hashable:
        if isinstance(value, ClosedJaxpr):
            return structure(value)
        if type(value) in (tuple, list):
            return tuple(map(of_parameter, value))
        return (exact_kind(value), value) if isinstance(value, Hashable) else _Identity(value)

    def make() -> Hashable:
        jaxpr = program.jaxpr
        numbers = {var: n for n, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def of_atoms(atoms: Sequence[Any]) -> Hashable:
            return tuple([(a.aval, a.array._value.tobytes()) if type(a) is Literal else numbers[a] for a in atoms])

        steps = []
        for eqn in jaxpr.eqns:
            params = tuple([(name, of_parameter(value)) for name, value in running_parameters(eqn).items()])
            steps.append((eqn.primitive, params, of_atoms(eqn.invars)))
            for var in eqn.outvars:
                numbers[var] = len(numbers)
        return tuple(map(_Identity, program.consts)), tuple(program.in_avals), tuple(steps), of_atoms(jaxpr.outvars)

    return program.derived("structure", make)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value
