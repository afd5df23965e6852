"""Partial evaluation: run what depends only on known values, and record the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.base import either, flagged, merge, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive, ShapedArray, as_array, state
from jiffy._engine.core.jaxpr import call, prune
from jiffy._engine.core.staging import JitTracer, StagingTrace, hoist_constants, trace_flat
from jiffy._engine.core.tracing import has_side_effects, use_trace
from jiffy._engine.transforms.editing import Forced, bind_on, with_forced


class PartialEvalTrace(StagingTrace):
    """Its tracers are the unknown values. Known values that they meet become the recorded program's constants."""

    __slots__ = ("defers_effects",)
    records_all = False

    def __init__(self, defers_effects: bool = False) -> None:
        super().__init__("a linearised function")
        self.defers_effects = defers_effects

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if self.defers_effects and has_side_effects(primitive.effects_on(args, params)):
            return self.record(primitive, args, params)
        for arg in args:
            if type(arg) is JitTracer and arg._trace is self:
                break
        else:
            return bind_on(self.parent, primitive, args, params)
        if primitive.partial_eval is None:
            return self.record(primitive, args, params)
        before = state.trace
        state.trace = self.parent
        try:
            return primitive.partial_eval(self, *args, **params)
        finally:
            state.trace = before

    def unknown(self, values: Sequence[Any]) -> list[bool]:
        return list(map(self.owns, values))


def partial_eval_flat(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Any],
    forced: Forced = False,
    defers_effects: bool = False,
) -> tuple[list[Array], list[bool], ClosedJaxpr]:
    """Run a function on `inputs`, of which the abstract values stand for unknowns.

    Returns the known results, which results are unknown (at least the `forced` ones), and the program for those.
    """
    trace = PartialEvalTrace(defers_effects)
    args = [trace.new_input(x) if isinstance(x, ShapedArray) else x for x in inputs]
    with use_trace(trace):
        results = list(map(as_array, function(*args)))
    unknown = either(trace.unknown(results), [forced] * len(results) if isinstance(forced, bool) else forced)
    program, _ = prune(trace.finish(flagged(unknown, results)), [True] * sum(unknown), keep_inputs=True)
    return unflagged(unknown, results), unknown, program


class Halves(NamedTuple):
    """A program in two halves.

    `known` maps the known inputs to the known outputs and then the residuals that it computes. `unknown` maps all the
    residuals and then the unknown inputs to the unknown outputs. A residual that is just a known input is not passed
    through `known`: `forwarded` has its position among the known inputs, and None for the others.
    """

    known: ClosedJaxpr
    unknown: ClosedJaxpr
    unknown_outputs: list[bool]
    forwarded: list[int | None]

    @property
    def known_count(self) -> int:
        return self.unknown_outputs.count(False)

    def take_apart(self, known_inputs: Sequence[Any], known_results: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The known outputs and all the residuals, from what went into and came out of `known`."""
        computed = iter(known_results[self.known_count :])
        residuals = [next(computed) if n is None else known_inputs[n] for n in self.forwarded]
        return list(known_results[: self.known_count]), residuals


def split_program(
    program: ClosedJaxpr,
    unknown_inputs: Sequence[bool],
    forced: Forced = False,
    defers_effects: bool = False,
) -> Halves:
    def make(forced_outputs: Sequence[bool]) -> Halves:
        rest: list[Any] = []

        def known_half(*known: Array) -> list[Array]:
            inputs = merge(unknown_inputs, flagged(unknown_inputs, program.in_avals), known)
            results, flags, unknown = partial_eval_flat(
                lambda *xs: call(program, *xs), inputs, forced_outputs, defers_effects
            )
            unknown, residuals = hoist_constants(unknown, only_tracers=True)
            positions = {id(x): n for n, x in enumerate(known)}
            rest.extend((unknown, flags, [positions.get(id(residual)) for residual in residuals]))
            return results + [residual for residual in residuals if id(residual) not in positions]

        known = trace_flat(known_half, unflagged(unknown_inputs, program.in_avals))
        return Halves(prune(known, [True] * len(known.outvars), keep_inputs=True)[0], *rest)

    key = ("split", tuple(unknown_inputs), defers_effects)
    return with_forced(program, forced, key, make, lambda halves: halves.unknown_outputs)
