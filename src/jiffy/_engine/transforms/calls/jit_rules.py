"""How a call of a jitted function goes through each transformation."""

from __future__ import annotations

from jiffy._engine.base.lists import flagged, merge, unflagged
from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.primitives.calls.control import jit_p
from jiffy._engine.transforms.batching import call_batch
from jiffy._engine.transforms.derivatives.jvp import call_jvp
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.derivatives.transpose import call_transpose
from jiffy._engine.transforms.editing import prune_call


def _partial_eval(trace: PartialEvalTrace, *args: Array, jaxpr: ClosedJaxpr, name: str) -> list[Array]:
    flags = trace.unknown(args)
    halves, known = split_program(jaxpr, flags, defers_effects=trace.defers_effects), unflagged(flags, args)
    now, residuals = halves.take_apart(known, jit_p.bind(*known, jaxpr=halves.known, name=name))
    later = trace.record(jit_p, residuals + flagged(flags, args), {"jaxpr": halves.unknown, "name": name})
    return merge(halves.unknown_outputs, later, now)


jit_p.jvp = call_jvp(jit_p)
jit_p.partial_eval = _partial_eval
jit_p.transpose = call_transpose(jit_p)
jit_p.batch_with_axis = call_batch(jit_p)
jit_p.prune = prune_call
