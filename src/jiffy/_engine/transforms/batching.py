"""Running a function of one example on a whole batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive, ShapedArray, as_array, shaped, state
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, Trace, Tracer, named_axis, use_trace
from jiffy._engine.primitives.basic.families import batch_at
from jiffy._engine.primitives.calls.callbacks import calls_back
from jiffy._engine.primitives.calls.control import checkpoint_p, jit_p
from jiffy._engine.transforms.editing import Forced, with_forced

Dim = int | None


class BatchTracer(Tracer):
    """One example of `val`, whose batch axis is `batch_dim`. A value shared by the batch needs no tracer."""

    __slots__ = ("val", "batch_dim")

    def __init__(self, trace: BatchTrace, val: Array, batch_dim: int) -> None:
        aval = val.aval
        self._trace = trace
        if aval.is_marked or trace.axis.devices:
            self.aval = aval.without_axis(batch_dim, frozenset([trace.axis.name] * trace.axis.is_checked))
        else:
            self.aval = shaped(aval.shape[:batch_dim] + aval.shape[batch_dim + 1 :], aval.dtype, aval.weak_type)
        self.val = val
        self.batch_dim = batch_dim

    def _origin(self) -> str:
        return f"one {self.aval.str_short()} example of a vmap"


class BatchTrace(Trace):
    """Traces of one `MappedAxis` object accept each other's tracers, which a derivative rule may close over."""

    __slots__ = ("axis",)

    def __init__(self, axis: MappedAxis) -> None:
        self.parent = state.trace
        self.axis = axis

    def join(self, value: Any, dim: Dim) -> Any:
        return as_array(value) if dim is None else BatchTracer(self, as_array(value), dim)

    def split(self, values: Sequence[Any]) -> tuple[list[Array], list[Dim]]:
        arrays, dims = [], []
        for value in values:
            mine = type(value) is BatchTracer and value._trace.axis is self.axis
            arrays.append(value.val if mine else value)
            dims.append(value.batch_dim if mine else None)
        return arrays, dims

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        operands, dims = self.split(args)
        before = state.trace
        parent = state.trace = self.parent
        try:
            devices = self.axis.devices
            if devices is not None and (found := devices.batch(self.axis, primitive, operands, dims, params)):
                result, dim = found
            elif primitive.batch_with_axis is not None:
                result, dim = primitive.batch_with_axis(self.axis, operands, dims, **params)
            elif dims.count(None) == len(dims):
                return parent.process(primitive, operands, params)
            elif primitive.batch is not None:
                result, dim = primitive.batch(operands, dims, **params)
            else:
                raise NotImplementedError(f"{here()}: the primitive {primitive.name!r} has no rule for vmap.")
        finally:
            state.trace = before
        return list(map(self.join, result, dim)) if primitive.multiple_results else self.join(result, dim)


def batch_flat(
    function: Callable[..., Sequence[Any]], axis: MappedAxis, operands: Sequence[Any], dims: Sequence[Dim]
) -> tuple[list[Array], list[Dim]]:
    """Map a function from arrays to a list of arrays. Returns the results and their batch axes."""
    trace = BatchTrace(axis)
    with use_trace(trace), named_axis(axis.name, axis.size):
        results = list(map(as_array, function(*map(trace.join, operands, dims))))
    return trace.split(results)


def with_batch_axis(aval: ShapedArray, dim: Dim, size: int) -> ShapedArray:
    return aval if dim is None else aval.with_axis(dim, size)


def first_if(flags: Sequence[Any]) -> list[Dim]:
    return [0 if flag else None for flag in flags]


def are_batched(dims: Sequence[Dim]) -> list[bool]:
    return [dim is not None for dim in dims]


def batch_program(
    program: ClosedJaxpr, axis: MappedAxis, dims: Sequence[Dim], forced: Forced = False
) -> tuple[ClosedJaxpr, list[bool]]:
    """The program over a batch, and which outputs are batched (along their first axis): at least the `forced` ones."""

    def make(forced_outputs: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
        flags: list[bool] = []

        def batched(*args: Array) -> list[Array]:
            results, out_dims = batch_flat(lambda *xs: call(program, *xs), MappedAxis(*axis), args, dims)
            flags.extend(dim is not None or force for dim, force in zip(out_dims, forced_outputs))
            return [batch_at(x, dim, axis.size) if flag else x for x, dim, flag in zip(results, out_dims, flags)]

        avals = [with_batch_axis(aval, dim, axis.size) for aval, dim in zip(program.in_avals, dims)]
        avals = [aval.marked(aval.vma - {axis.name}, aval.cut) for aval in avals]
        return trace_flat(batched, avals), flags

    return with_forced(program, forced, ("batch", axis, tuple(dims)), make, lambda made: made[1])


def _involves(axis: MappedAxis, effects: frozenset[Any]) -> bool:
    """Devices each call back, whatever their operands."""
    if axis.is_devices and calls_back(effects):
        return True
    return any(type(effect) is NamedAxisEffect and effect.name == axis.name for effect in effects)


def holder_batch(primitive: Primitive, rule: Callable[..., Any]) -> Callable[..., Any]:
    """Apply a program holder's batching rule only if it meets the batch, through an operand or the axis's name."""

    def batch_with_axis(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], **params: Any) -> Any:
        may_talk_later = axis.is_devices and primitive in (checkpoint_p, jit_p)  # In a derivative rule.
        if any(are_batched(dims)) or may_talk_later or _involves(axis, primitive.effects_on(operands, params)):
            return rule(axis, operands, dims, **params)
        results = primitive.bind(*operands, **params)
        return results, [None] * len(results)

    return batch_with_axis
