"""Running a loop for each device on a thread of its own.

A map over devices is a `vmap`, whose kernels share the thread pool. A long loop would gain little from that, and would
keep every device in step with the slowest. So a loop with no collective in it runs once per device, side by side.
So does whatever `vmap` would get wrong: a callback, or a branch that must run only where it was chosen.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive
from jiffy._engine.core.jaxpr import call, subprograms
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import NO_EFFECTS, MappedAxis, Members, NamedAxisEffect, has_side_effects
from jiffy._engine.primitives.across_devices.collectives import dealt
from jiffy._engine.primitives.across_devices.replication import one_copy_p
from jiffy._engine.primitives.across_devices.side_by_side import is_one_callback, side_by_side_p
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import batch_at, move_axis
from jiffy._engine.primitives.calls import control
from jiffy._engine.primitives.calls.callbacks import CALLBACKS, calls_back
from jiffy._engine.transforms.batching import Dim, are_batched, batch_program, first_if
from jiffy._engine.transforms.derivatives.jvp import jvp_flat, jvp_program, nonzero
from jiffy._engine.transforms.derivatives.partial_eval import split_program
from jiffy._engine.transforms.flops import flops_of

SHORTEST_SCAN = 32
LEAST_NANOSECONDS = 100_000  # What it takes to hand work to the threads and to collect it.


def _in_step(
    *args: Array, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, name: Any, checked: bool
) -> list[Array]:
    """The axis keeps its name, for any collective in a derivative rule."""
    axis = MappedAxis(name, size, None, Devices(checked, side_by_side=False))
    return call(batch_program(jaxpr, axis, first_if(mapped), True)[0], *args)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    if is_one_callback(params["jaxpr"]):
        jvp_program(params["jaxpr"], nonzero(tangents))  # Raises, unless it only looks at its operands.
        return side_by_side_p.bind(*primals, **params), []
    return jvp_flat(partial(_in_step, **params), primals, tangents)


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], **params: Any) -> Any:
    size, jaxpr = params["size"], params["jaxpr"]
    if not any(are_batched(dims)) and not (axis.is_devices and calls_back(jaxpr.effects)):
        results = side_by_side_p.bind(*operands, **params)
        return results, [None] * len(results)
    if not axis.is_devices:
        program, batched = batch_program(jaxpr, axis, first_if(are_batched(dims)))
        operands = [x if d is None else move_axis(x, d, int(f)) for x, d, f in zip(operands, dims, params["mapped"])]
        return side_by_side_p.bind(*operands, **params | {"jaxpr": program}), [1 if flag else None for flag in batched]
    merged, flags = [], []
    for x, dim, flag in zip(operands, dims, params["mapped"]):
        flags.append(flag or dim is not None)
        if flags[-1]:
            x, _ = dealt(batch_at(x, dim, axis.size), 0, axis.name)
            x = x if flag else batch_at(x, None, size, 1)
            x = views.reshape(x, (axis.size * size, *x.shape[2:]))
        merged.append(x)
    results = side_by_side_p.bind(
        *merged, jaxpr=jaxpr, mapped=tuple(flags), size=axis.size * size, name=None, checked=False
    )
    results = [views.reshape(y, (axis.size, size, *y.shape[1:])) for y in results]
    return _as_batch(axis, results, jaxpr, are_batched(dims))


side_by_side_p.jvp, side_by_side_p.batch_with_axis = _jvp, _batch


def _as_batch(axis: MappedAxis, results: Sequence[Array], program: ClosedJaxpr, mapped: Sequence[bool]) -> Any:
    """Results that do not depend on the device must be known not to, so they come from the first."""
    varying = split_program(program, mapped).unknown_outputs
    if not axis.is_checked and calls_back(program.effects):
        varying = [True] * len(results)
    return [y if flag else one_copy_p.bind(y, axis=0) for y, flag in zip(results, varying)], first_if(varying)


@dataclass(frozen=True)
class Devices(Members):
    """Members that run some operations apart."""

    side_by_side: bool = True

    def batch(self, axis: MappedAxis, primitive: Primitive, operands: Any, dims: Sequence[Dim], params: Params) -> Any:
        if not self._runs_apart(axis, primitive, dims, params):
            return None
        operands = [x if dim is None else move_axis(x, dim, 0) for x, dim in zip(operands, dims)]
        avals = [x.aval if dim is None else x.aval.update(x.shape[1:]) for x, dim in zip(operands, dims)]
        # The devices' numbers go along unused, so that even with no other operand each process runs only its own.
        numbers, _ = dealt(views.iota(dtypes.int32, (axis.size,), 0), 0, axis.name)

        def on_one_device(number: Array, *args: Array) -> Any:
            results = primitive.bind(*args, **params)
            return results if primitive.multiple_results else [results]

        program, mapped = trace_flat(on_one_device, [numbers.aval.update(()), *avals]), (True, *are_batched(dims))
        results = side_by_side_p.bind(
            numbers, *operands, jaxpr=program, mapped=mapped, size=axis.size, name=axis.name, checked=self.checked
        )
        results, found = _as_batch(axis, results, program, mapped)
        return (results, found) if primitive.multiple_results else (results[0], found[0])

    def _runs_apart(self, axis: MappedAxis, primitive: Primitive, dims: Sequence[Dim], params: Params) -> bool:
        is_batched = any(are_batched(dims))
        if primitive in CALLBACKS:
            return is_batched or (primitive.effects is not None and bool(dims or params["result_avals"]))
        if primitive.batch is None and primitive.batch_with_axis is None:
            return is_batched
        is_long_scan = primitive is control.scan_p and params["length"] >= SHORTEST_SCAN
        diverges = primitive is control.while_p or (primitive is control.cond_p and dims[0] is not None)
        if not ((is_long_scan or diverges) and is_batched and self.side_by_side and axis.size > 1):
            return False
        if primitive is not control.while_p and _nanoseconds(params) < LEAST_NANOSECONDS:
            return False
        effects = NO_EFFECTS.union(*[program.effects for program in subprograms(params)])
        return not any(type(effect) is NamedAxisEffect and effect.in_step for effect in effects)


def _nanoseconds(params: Params) -> float:
    """A guess at how long these programs run. It has no end if they have an effect, a callback or a `while`."""
    total = 0.0
    for eqn in (eqn for jaxpr in subprograms(params) for eqn in jaxpr.eqns):
        if has_side_effects(eqn.effects) or eqn.primitive in (control.while_p, *CALLBACKS):
            return math.inf
        elements = sum(var.aval.size for var in eqn.outvars)
        total += _nanoseconds(eqn.params) or 1 + elements / 4 + flops_of(eqn) / 32
    return total * max(params.get("length", 1), 1) if total else 0
