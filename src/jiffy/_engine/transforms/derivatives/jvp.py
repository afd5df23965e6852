"""Forward-mode differentiation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import dtypes, either, flagged, here
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, Params, Primitive, as_array, state
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Trace, Tracer, Zero, concrete_value, use_trace
from jiffy._engine.primitives.basic.families import instantiate, zero_tangent
from jiffy._engine.transforms.editing import Forced, with_forced


class JVPTracer(Tracer):
    """A value with its tangent. A value whose tangent is zero needs no tracer."""

    __slots__ = ("primal", "tangent")

    def __init__(self, trace: JVPTrace, primal: Array, tangent: Any) -> None:
        self._trace = trace
        self.aval = primal.aval
        self.primal = primal
        self.tangent = tangent

    def to_concrete_value(self) -> ConcreteArray | None:
        return concrete_value(self.primal)

    def _escape_routes(self) -> str:
        return (
            f"{super()._escape_routes()} If a custom_jvp or custom_vjp function closed over it, "
            "make it an argument of that function, by hand or with closure_convert."
        )

    def __repr__(self) -> str:
        return f"JVPTracer<{self.aval}>(primal={self.primal!r})"


class JVPTrace(Trace):
    __slots__ = ()

    def __init__(self) -> None:
        self.parent = state.trace

    def join(self, primal: Any, tangent: Any) -> Array:
        if not isinstance(primal, Array):
            primal = as_array(primal)
        if type(tangent) is Zero or not dtypes.has_tangents(primal.aval.dtype):
            return primal
        return JVPTracer(self, primal, tangent if isinstance(tangent, Array) else as_array(tangent))

    def split(self, values: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        primals, tangents = [], []
        for value in values:
            if type(value) is JVPTracer and value._trace is self:
                primals.append(value.primal)
                tangents.append(value.tangent)
            else:
                primals.append(value)
                tangents.append(zero_tangent(value))
        return primals, tangents

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        before = state.trace
        parent = state.trace = self.parent
        try:
            for arg in args:
                if type(arg) is JVPTracer and arg._trace is self:
                    break
            else:
                return parent.process(primitive, args, params)
            if primitive.jvp is None:
                raise NotImplementedError(f"{here()}: the primitive {primitive.name!r} has no derivative.")
            result, tangent = primitive.jvp(*self.split(args), **params)
        finally:
            state.trace = before
        return list(map(self.join, result, tangent)) if primitive.multiple_results else self.join(result, tangent)


def jvp_flat(
    function: Callable[..., Sequence[Any]], primals: Sequence[Array], tangents: Sequence[Any]
) -> tuple[list[Array], list[Any]]:
    """Differentiate a function from arrays to a list of arrays. Tangents, in and out, may be `Zero`."""
    trace = JVPTrace()
    with use_trace(trace):
        results = list(map(as_array, function(*map(trace.join, primals, tangents))))
    return trace.split(results)


def nonzero(tangents: Sequence[Any]) -> list[bool]:
    return [type(tangent) is not Zero and tangent.aval.dtype != dtypes.float0 for tangent in tangents]


def with_zeros(flags: Sequence[bool], tangents: Sequence[Any], primals: Sequence[Any]) -> list[Any]:
    """A tangent for every primal, from those that are not zero."""
    remaining = iter(tangents)
    return [next(remaining) if flag else zero_tangent(primal) for flag, primal in zip(flags, primals)]


def jvp_program(
    program: ClosedJaxpr, nonzero_inputs: Sequence[bool], forced: Forced = False
) -> tuple[ClosedJaxpr, list[bool]]:
    """From (primals, nonzero tangents) to the same, and which outputs have a tangent: at least the `forced` ones."""
    count = len(program.invars)

    def make(forced_outputs: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
        nonzero_outputs: list[bool] = []

        def differentiated(*args: Array) -> list[Array]:
            tangents = with_zeros(nonzero_inputs, args[count:], args[:count])
            results, tangents = jvp_flat(lambda *xs: call(program, *xs), args[:count], tangents)
            nonzero_outputs.extend(either(nonzero(tangents), forced_outputs))
            return results + list(map(instantiate, flagged(nonzero_outputs, tangents)))

        return trace_flat(differentiated, program.in_avals + flagged(nonzero_inputs, program.in_avals)), nonzero_outputs

    return with_forced(program, forced, ("jvp", tuple(nonzero_inputs)), make, lambda made: made[1])
