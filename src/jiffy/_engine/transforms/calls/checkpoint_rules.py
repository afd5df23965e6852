"""How `checkpoint` goes through each transformation."""

from __future__ import annotations

from typing import Any

from jiffy._engine.base.lists import flagged, merge, unflagged
from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import ClosedJaxpr, call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.primitives.calls.control import checkpoint_p
from jiffy._engine.transforms.batching import call_batch
from jiffy._engine.transforms.calls.saving import Policy, with_saved
from jiffy._engine.transforms.derivatives.jvp import call_jvp
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.derivatives.transpose import call_transpose
from jiffy._engine.transforms.editing import prune_call


def _partial_eval(
    trace: PartialEvalTrace, *args: Array, jaxpr: ClosedJaxpr, policy: Policy | None, **params: Any
) -> Any:
    if trace.defers_effects:  # Invariants are leaving a loop, and nothing is being differentiated.
        return trace.record(checkpoint_p, args, params | {"jaxpr": jaxpr, "policy": policy})
    unknown = trace.unknown(args)
    halves = split_program(jaxpr, unknown)
    known_inputs, count = unflagged(unknown, args), halves.known_count
    forward, replay = with_saved(halves.known, policy)
    saved = forward.outvars[len(replay.outvars) :]
    recompute, needed = prune(
        replay,
        [n >= count for n in range(len(replay.outvars))],
        [n in halves.forwarded for n in range(len(known_inputs))] + [False] * len(saved),
    )
    kept = [n < count for n in range(len(replay.outvars))] + needed[len(known_inputs) :]
    results = call(prune(forward, kept, keep_inputs=True)[0], *known_inputs)
    stored = flagged(needed, known_inputs) + results[count:]

    def backward_half(*xs: Array) -> list[Array]:
        inputs = merge(needed, xs, [None] * len(needed))
        _, residuals = halves.take_apart(inputs, [None] * count + call(recompute, *xs[: len(stored)]))
        return call(halves.unknown, *residuals, *xs[len(stored) :])

    operands = stored + flagged(unknown, args)
    program = trace_flat(backward_half, [x.aval for x in operands])
    later = trace.record(checkpoint_p, operands, params | {"jaxpr": program, "policy": policy, "differentiated": True})
    return merge(halves.unknown_outputs, later, results)


checkpoint_p.jvp = call_jvp(checkpoint_p)
checkpoint_p.partial_eval = _partial_eval
checkpoint_p.transpose = call_transpose(checkpoint_p)
checkpoint_p.batch_with_axis = call_batch(checkpoint_p)
checkpoint_p.prune = prune_call
