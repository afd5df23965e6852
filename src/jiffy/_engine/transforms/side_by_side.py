"""Running a loop for each device on a thread of its own.

A map over devices is a `vmap`, whose kernels share the thread pool. A long loop would gain little from that, and would
keep every device in step with the slowest. So a loop with no collective in it runs once per device, side by side.
So does whatever `vmap` would get wrong: a callback, or a branch that must run only where it was chosen.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array, as_array
from jiffy._engine.core.jaxpr import ClosedJaxpr, call, subprograms
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.system_threads import Task
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, Params, Primitive, has_side_effects
from jiffy._engine.primitives import control, views
from jiffy._engine.primitives.callbacks import CALLBACKS, calls_back
from jiffy._engine.primitives.collectives import dealt
from jiffy._engine.primitives.families import batch_at, move_axis
from jiffy._engine.primitives.replication import one_copy_p
from jiffy._engine.transforms import execution, loop_cache
from jiffy._engine.transforms.batching import Dim, are_batched, batch_program, first_if
from jiffy._engine.transforms.flops import flops_of
from jiffy._engine.transforms.jvp import jvp_flat, jvp_program, nonzero
from jiffy._engine.transforms.programs import fixed_point, merge, where, where_not
from jiffy._engine.transforms.scan import bind_scan

SHORTEST_SCAN = 32
LEAST_NANOSECONDS = 100_000  # What it takes to hand work to the threads and to collect it.
MOST_THREADS = 1024


def _on_threads(run: Callable[[int], Any], count: int) -> list[Any]:
    threads = min(count, MOST_THREADS)

    def run_share(first: int) -> list[Any]:
        return list(map(run, range(first, count, threads)))

    others: list[Task] = []
    with suppress(RuntimeError):  # Under a limit on threads, this one runs the devices that are left.
        for first in range(1, threads):
            others.append(Task(run_share, first))
    try:
        own = list(map(run_share, [0, *range(len(others) + 1, threads)]))
        for other in others:
            other.wait()
    except BaseException:
        for other in others:
            other.is_interrupted = True
        for other in others:  # They read memory that is the caller's again once this returns.
            other.wait()
        raise
    shares = [own[0], *(other.result() for other in others), *own[1:]]
    return [shares[n % threads][n // threads] for n in range(count)]


def _is_one_callback(program: ClosedJaxpr) -> bool:
    return all(eqn.primitive in CALLBACKS for eqn in program.eqns)


class _SideBySide(Primitive):
    """Runs `jaxpr` for each of `size` devices. The `mapped` operands, and all the results, have those first."""

    multiple_results = True

    def effects(self, jaxpr: ClosedJaxpr, **_: Any) -> frozenset[Any]:
        return jaxpr.effects

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return [control.stacked(aval, params["size"]) for aval in params["jaxpr"].out_avals]

    def evaluate(self, *values: np.ndarray, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, **_: Any) -> Any:
        executable = jaxpr.derived(
            "per device", lambda: loop_cache.find(jaxpr, partial(execution.compiled, jaxpr, "loop"), None)
        )

        def run(n: int) -> list[Any]:
            return executable.call([x[n, ...] if flag else x for x, flag in zip(values, mapped)])

        results = list(map(run, range(size))) if _is_one_callback(jaxpr) else _on_threads(run, size)
        return [np.stack([x._value for x in column]) for column in zip(*results)]

    def expand(self, *args: Array, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, **_: Any) -> Any:
        """A process that is left with one device runs the program like any other code, on its GPU if it has one."""
        if size > 1:
            return NotImplemented
        own = [views.reshape(x, x.shape[1:]) if flag else x for x, flag in zip(args, mapped)]
        return [batch_at(as_array(y), None, 1) for y in call(jaxpr, *own)]

    def in_step(
        self, *args: Array, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, name: Any, checked: bool
    ) -> list[Array]:
        """The axis keeps its name, for any collective in a derivative rule."""
        axis = MappedAxis(name, size, Devices(checked, side_by_side=False))
        return call(batch_program(jaxpr, axis, first_if(mapped), True)[0], *args)

    def in_turn(self, *args: Array, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, **_: Any) -> list[Array]:
        """As a loop, for a compiler that has no threads to offer."""
        shared, own = where_not(mapped, args), where(mapped, args)
        avals = where_not(mapped, jaxpr.in_avals) + where(mapped, jaxpr.in_avals)
        body = trace_flat(lambda *xs: call(jaxpr, *merge(mapped, xs[len(shared) :], xs[: len(shared)])), avals)
        return bind_scan(body, shared, [], own, length=size, reverse=False)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        if _is_one_callback(params["jaxpr"]):
            jvp_program(params["jaxpr"], nonzero(tangents))  # Raises, unless it only looks at its operands.
            return self.bind(*primals, **params), []
        return jvp_flat(partial(self.in_step, **params), primals, tangents)

    def batch_with_axis(self, axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], **params: Any) -> Any:
        size, jaxpr = params["size"], params["jaxpr"]
        if not any(are_batched(dims)) and not (axis.is_devices and calls_back(jaxpr.effects)):
            results = self.bind(*operands, **params)
            return results, [None] * len(results)
        if not axis.is_devices:
            program, batched = batch_program(jaxpr, axis, first_if(are_batched(dims)))
            operands = [
                x if d is None else move_axis(x, d, int(f)) for x, d, f in zip(operands, dims, params["mapped"])
            ]
            return self.bind(*operands, **params | {"jaxpr": program}), [1 if flag else None for flag in batched]
        merged, flags = [], []
        for x, dim, flag in zip(operands, dims, params["mapped"]):
            flags.append(flag or dim is not None)
            if flags[-1]:
                x, _ = dealt(batch_at(x, dim, axis.size), 0, axis.name)
                x = x if flag else batch_at(x, None, size, 1)
                x = views.reshape(x, (axis.size * size, *x.shape[2:]))
            merged.append(x)
        results = self.bind(*merged, jaxpr=jaxpr, mapped=tuple(flags), size=axis.size * size, name=None, checked=False)
        results = [views.reshape(y, (axis.size, size, *y.shape[1:])) for y in results]
        return axis.spmd_name.as_batch(results, jaxpr, are_batched(dims))


side_by_side_p = _SideBySide("side_by_side")


@dataclass(frozen=True)
class Devices:
    """As an axis's `spmd_name`, says that its members are devices, and whether replication along it is checked."""

    checked: bool
    holds_a_batch: bool = False  # A `vmap` outside was asked to deal its batch out along it.
    side_by_side: bool = True

    def batch(self, axis: MappedAxis, primitive: Primitive, operands: Any, dims: Sequence[Dim], params: Params) -> Any:
        """The results and their batch axes, or None to leave the operation to `vmap`."""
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
        results, found = self.as_batch(results, program, mapped)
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
        effects = primitive.effects(**params)  # type: ignore[misc]
        return not any(type(effect) is NamedAxisEffect and effect.in_step for effect in effects)

    def as_batch(self, results: Sequence[Array], program: ClosedJaxpr, mapped: Sequence[bool]) -> Any:
        """Results that do not depend on the device must be known not to, so they come from the first."""
        varying = _varying(program, mapped)
        if not self.checked and calls_back(program.effects):
            varying = [True] * len(results)
        return [y if flag else one_copy_p.bind(y, axis=0) for y, flag in zip(results, varying)], first_if(varying)


def _nanoseconds(params: Params) -> float:
    """A guess at how long these programs run. It has no end if they have an effect, a callback or a `while`."""
    total = 0.0
    for eqn in (eqn for jaxpr in subprograms(params) for eqn in jaxpr.eqns):
        if has_side_effects(eqn.effects) or eqn.primitive in (control.while_p, *CALLBACKS):
            return math.inf
        elements = sum(var.aval.size for var in eqn.outvars)
        total += _nanoseconds(eqn.params) or 1 + elements / 4 + flops_of(eqn) / 32
    return total * max(params.get("length", 1), 1) if total else 0


def _varying(program: Any, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs depend on the marked inputs."""
    jaxpr = getattr(program, "jaxpr", program)
    marked = {var for var, flag in zip(jaxpr.invars, inputs) if flag}
    for eqn in jaxpr.eqns:
        flags, params = [atom in marked for atom in eqn.invars], eqn.params
        outputs = [any(flags)] * len(eqn.outvars)
        if eqn.primitive in (control.jit_p, control.checkpoint_p, control.custom_jvp_call_p):
            outputs = _varying(params.get("jaxpr") or params["call_jaxpr"], flags)
        elif eqn.primitive is control.cond_p and not flags[0]:
            outputs = list(map(any, zip(*[_varying(branch, flags[1:]) for branch in params["branches"]])))
        elif eqn.primitive is control.scan_p:
            consts, carry, xs = control.split(flags, params["num_consts"], params["num_carry"])
            carry = fixed_point(carry, lambda now: _varying(params["jaxpr"], consts + now + xs))  # noqa: B023
            outputs = carry + _varying(params["jaxpr"], consts + carry + xs)[len(carry) :]
        elif eqn.primitive is control.while_p:
            of_cond, of_body, carry = control.split(flags, params["cond_nconsts"], params["body_nconsts"])
            carry = fixed_point(carry, lambda now: _varying(params["body_jaxpr"], of_body + now))  # noqa: B023
            outputs = outputs if _varying(params["cond_jaxpr"], of_cond + carry)[0] else carry
        marked.update(var for var, flag in zip(eqn.outvars, outputs) if flag)
    return [atom in marked for atom in jaxpr.outvars]
