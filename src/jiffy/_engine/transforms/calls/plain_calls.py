"""How `jit` and `checkpoint`, which just call their `jaxpr`, go through each transformation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jiffy._engine.base import flagged, merge, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, Primitive
from jiffy._engine.core.jaxpr import JaxprEqn, prune
from jiffy._engine.core.tracing import MappedAxis
from jiffy._engine.primitives.basic.families import is_linear
from jiffy._engine.primitives.calls.control import checkpoint_p, jit_p
from jiffy._engine.transforms.batching import batch_program, first_if, holder_batch
from jiffy._engine.transforms.calls.saving import split_checkpoint
from jiffy._engine.transforms.derivatives.jvp import jvp_program, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.derivatives.transpose import take_totals, transpose_program


def _partial_eval(trace: PartialEvalTrace, *args: Array, jaxpr: ClosedJaxpr, name: str) -> list[Array]:
    flags = trace.unknown(args)
    halves, known = split_program(jaxpr, flags, defers_effects=trace.defers_effects), unflagged(flags, args)
    now, residuals = halves.take_apart(known, jit_p.bind(*known, jaxpr=halves.known, name=name))
    later = trace.record(jit_p, residuals + flagged(flags, args), {"jaxpr": halves.unknown, "name": name})
    return merge(halves.unknown_outputs, later, now)


def _jvp(
    call_p: Primitive, primals: Sequence[Array], tangents: Sequence[Any], jaxpr: ClosedJaxpr, **params: Any
) -> Any:
    flags = nonzero(tangents)
    program, out_flags = jvp_program(jaxpr, flags)
    results = call_p.bind(*primals, *flagged(flags, tangents), jaxpr=program, **params)
    return results[: len(out_flags)], with_zeros(out_flags, results[len(out_flags) :], results)


def _transpose(call_p: Primitive, cotangents: Sequence[Any], *args: Any, jaxpr: ClosedJaxpr, **params: Any) -> Any:
    linear, flags = list(map(is_linear, args)), nonzero(cotangents)
    totals = take_totals(args)
    has_total = [total is not None for total in totals]
    program, in_flags = transpose_program(jaxpr, linear, flags, keeps_wide=True, has_total=has_total)
    operands = unflagged(linear, args) + flagged(flags, cotangents) + flagged(has_total, totals)
    results = call_p.bind(*operands, jaxpr=program, **params)
    return with_zeros(in_flags, results, args)


def _batch(call_p: Primitive, axis: MappedAxis, args: Any, dims: Any, jaxpr: ClosedJaxpr, **params: Any) -> Any:
    program, flags = batch_program(jaxpr, axis, dims)
    return call_p.bind(*args, jaxpr=program, **params), first_if(flags)


def _prune(used_outputs: list[bool], eqn: JaxprEqn) -> JaxprEqn:
    if all(used_outputs):
        return eqn
    program, used_inputs = prune(eqn.params["jaxpr"], used_outputs)
    return eqn.pruned(used_inputs, used_outputs, jaxpr=program)


for _call_p, _split in ((jit_p, _partial_eval), (checkpoint_p, split_checkpoint)):
    _call_p.jvp, _call_p.transpose = partial(_jvp, _call_p), partial(_transpose, _call_p)
    _call_p.batch_with_axis = holder_batch(_call_p, partial(_batch, _call_p))
    _call_p.partial_eval, _call_p.prune = _split, _prune
