"""Eager mode, for whatever is more than NumPy on the first CPU device: other devices, meshes, loops and checks."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from jiffy._engine.base import dtypes, settings
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, Params, Primitive, ShapedArray, state, upper
from jiffy._engine.core.deferred import DeferredArray
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import check_floats, evaluate_on_host, refuse_tracers
from jiffy._engine.kernel.forms import View
from jiffy._engine.primitives.calls.control import check_operands, jit_p, scan_p, while_p
from jiffy._engine.primitives.products.fourier import fft_p
from jiffy._engine.runtime.placing.placement import (
    SMALL_ELEMENTS,
    PlacedArray,
    choose_device,
    labels_from,
    moved,
)
from jiffy._engine.runtime.running import deferring
from jiffy._engine.runtime.running.execution import compiled, compiled_loop, run, run_on
from jiffy._engine.topology.devices import Device, plain_calls
from jiffy._engine.transforms.equality import exact_kind

_UNPLACED = {ConcreteArray, DeferredArray}
USES_BY_NUMPY = 3


def _trace_operation(primitive: Primitive, avals: Sequence[ShapedArray], named: Any) -> ClosedJaxpr:
    def apply(*args: Any) -> Any:
        results = primitive.bind(*args, **{name: value for name, value, _ in named})
        return results if primitive.multiple_results else [results]

    return trace_flat(apply, avals)


known_operations = lru_cache(4096)(_trace_operation)


def _as_program(primitive: Primitive, args: Sequence[Any], params: Params, is_kept: bool) -> ClosedJaxpr:
    named = tuple([(name, value, exact_kind(value)) for name, value in params.items()])
    return (known_operations if is_kept else _trace_operation)(primitive, tuple([x.aval for x in args]), named)


def _repays_a_launch(primitive: Primitive, args: Sequence[Any], params: Params) -> bool:
    """Whether an operation that belongs on an accelerator is run there, and not on the host."""
    if primitive.effects is not None or not (primitive.form or primitive.expand or primitive is fft_p):
        return False
    typed = primitive.type_rule(*[x.aval for x in args], **params)
    avals = [x.aval for x in args] + (list(typed) if primitive.multiple_results else [typed])
    is_there = any([type(x) is PlacedArray and x._host is None for x in args])
    return is_there or any([aval.size > SMALL_ELEMENTS for aval in avals])


def _results(primitive: Primitive, args: Sequence[Any], params: Params) -> list[Any]:
    def on_host() -> list[Any]:
        results = evaluate_on_host(primitive, args, params)
        return results if primitive.multiple_results else [results]

    device, committed = choose_device(args)
    if not isinstance(device, Device):
        from jiffy._engine.runtime.running import on_cards, sharded

        if device.mesh.is_on_cards and _repays_a_launch(primitive, args, params):
            return on_cards.run(_as_program(primitive, args, params, True), args, primitive.name, device.mesh, compiled)
        program = _as_program(primitive, args, params, primitive.form is not None)
        if device.mesh.is_multi_process:
            return sharded.run(program, args, primitive.name, device.mesh, compiled)
        return sharded.placed([y._value for y in on_host()], program, device.mesh, args)
    labels: Sequence[Any] = ()
    if any([x.aval.cut for x in args]):
        labels = labels_from(args, _as_program(primitive, args, params, primitive.form is not None))
    if device.on_host or not _repays_a_launch(primitive, args, params):
        if labels:
            return [label.array(device, y._value, None) for label, y in zip(labels, on_host())]
        return [moved(y, device, committed) for y in on_host()]
    program = _as_program(primitive, args, params, True)
    return run_on(device, committed, compiled(program, primitive.name, (), device), program, args, labels=labels)


def _by_itself(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    """As compiled code. Where NumPy gives the same bits, not until the operation has come round again."""
    program = _as_program(primitive, args, params, True)
    rounded = program.out_avals + ([] if primitive.is_exact else program.in_avals)
    is_exact = type(primitive.form) is View or not any(dtypes.is_inexact(aval.dtype) for aval in rounded)
    if is_exact and next(program.derived("uses", itertools.count)) < USES_BY_NUMPY:
        return evaluate_on_host(primitive, args, params)
    values = compiled(program, primitive.name).run([x._value for x in args])
    results = list(map(ConcreteArray, program.out_avals, values))
    return results if primitive.multiple_results else results[0]


def _evaluate(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    if primitive.evaluate and plain_calls[settings.call_key] and _UNPLACED.issuperset(map(type, args)):
        if not settings.defer:
            return evaluate_on_host(primitive, args, params)
        if (repays := primitive.repays_compiling) is not None:
            avals = [x.aval for x in args]
            if repays(primitive.type_rule(*avals, **params), *avals, **params):
                return _by_itself(primitive, args, params)
        return (deferring.apply if primitive.can_wait else evaluate_on_host)(primitive, args, params)
    refuse_tracers(args)
    if primitive.evaluate is None:
        return primitive.impl(*args, **params)
    results = _results(primitive, args, params)
    if settings.debug_nans or settings.debug_infs:
        # An operation that may only be moving a bad value is not to blame for it.
        given = () if getattr(primitive.form, "computes", False) else args
        for array in results:
            check_floats(primitive.name, array.own_part._value, state.source, given)
    return results if primitive.multiple_results else results[0]


def _result_cuts(*args: Any) -> list[Any]:
    from jiffy._engine.spmd.propagation import result_cuts

    return result_cuts(*args)


def _run_loop(primitive: Primitive, *args: Array, **params: Any) -> list[Array]:
    program = trace_flat(lambda *xs: primitive.bind(*xs, **params), [arg.aval for arg in args])
    return run(program, args, primitive.name, (), compiled_loop)


def _run_call(*args: Array, jaxpr: ClosedJaxpr, name: str) -> list[Array]:
    check_operands(name, [x.aval for x in args], jaxpr.in_avals)
    return run(jaxpr, args, name)


upper.evaluate, upper.result_cuts = _evaluate, _result_cuts
jit_p.def_impl(_run_call)
scan_p.def_impl(partial(_run_loop, scan_p))
while_p.def_impl(partial(_run_loop, while_p))
