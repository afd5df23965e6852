"""Applying a checkpoint policy: which values of a program are stored, and the program that recomputes the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import flagged, merge, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, Var, call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import has_side_effects
from jiffy._engine.primitives.calls.control import checkpoint_p, cond_p, scan_p
from jiffy._engine.transforms.control.cond import sharing_results
from jiffy._engine.transforms.control.selected import selected_p
from jiffy._engine.transforms.control.stand_ins import in_step
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.editing import inlined, rebound, silenced

Policy = Callable[..., bool]


def with_saved(program: ClosedJaxpr, policy: Policy | None) -> tuple[ClosedJaxpr, ClosedJaxpr]:
    """The program with the values that may be stored as more results, and one that takes those as more operands."""
    program = inlined(program) if policy else program
    forward, replay, saved = [], [], []
    for eqn in program.eqns:
        if policy and eqn.primitive in _OPENED:
            first, again = _OPENED[eqn.primitive](eqn.params, policy)
            avals = eqn.primitive.type_rule(*[atom.aval for atom in eqn.invars], **first)
            more = list(map(Var, avals[len(eqn.outvars) :]))
            forward.append(eqn.replace(outvars=eqn.outvars + more, params=first))
            effects = eqn.primitive.effects_on(eqn.invars + more, again)
            replay.append(eqn.replace(invars=eqn.invars + more, params=again, effects=effects))
            saved += more
            continue
        forward.append(eqn)
        if (quiet := silenced(eqn)) is None:
            continue
        if has_side_effects(quiet.effects) or (policy and _allows(policy, eqn)):
            saved += eqn.outvars
        else:
            replay.append(quiet)
    constvars, inputs, outputs = program.jaxpr.constvars, program.invars, program.outvars
    return (
        ClosedJaxpr(Jaxpr(constvars, inputs, outputs + saved, forward), program.consts),
        ClosedJaxpr(Jaxpr(constvars, inputs + saved, outputs, replay), program.consts),
    )


def _allows(policy: Policy, eqn: JaxprEqn) -> bool:
    return policy(eqn.primitive, *[atom.aval for atom in eqn.invars], **eqn.params)


def _inner(program: ClosedJaxpr, policy: Policy) -> tuple[ClosedJaxpr, ClosedJaxpr]:
    """As `with_saved`, with only the values that are read again."""
    forward, replay = with_saved(program, policy)
    outputs, inputs = [True] * len(program.outvars), len(program.invars)
    replay, used = prune(replay, outputs, [n < inputs for n in range(len(replay.invars))])
    return rebound(forward, forward.invars, flagged(outputs + used[inputs:], forward.outvars)), replay


def _scan(params: Params, policy: Policy) -> tuple[Params, Params]:
    """The stored values are stacked, and the second loop scans them."""
    forward, replay = _inner(params["jaxpr"], policy)
    return params | {"jaxpr": forward}, params | {"jaxpr": replay}


def _cond(params: Params, policy: Policy) -> tuple[Params, Params]:
    forwards, replays = zip(*[_inner(branch, policy) for branch in params["branches"]])
    count, inputs = len(params["branches"][0].outvars), len(params["branches"][0].invars)
    padded, places = sharing_results(forwards, count)

    def reading_all(replay: ClosedJaxpr, own: Sequence[int]) -> ClosedJaxpr:
        read = dict(zip(own, replay.invars[inputs:]))
        stored = [read.get(n) or Var(aval) for n, aval in enumerate(padded[0].out_avals[count:])]
        return rebound(replay, replay.invars[:inputs] + stored, replay.outvars)

    return {"branches": padded}, {"branches": tuple(map(reading_all, replays, places))}


def _selected(params: Params, policy: Policy) -> tuple[Params, Params]:
    forward, replay = _inner(params["jaxpr"], policy)
    depths, result_depths = params["depths"], params["result_depths"]
    least = [*result_depths, *[0] * (len(forward.outvars) - len(result_depths))]
    more = tuple(in_step(forward, params["axes"], depths, least)[1][len(result_depths) :])
    first = params | {"jaxpr": forward, "result_depths": result_depths + more}
    return first, params | {"jaxpr": replay, "depths": depths + more}


# A `while` has no bound on its steps to store values for, and its reverse mode recomputes them anyway.
_OPENED: dict[Primitive, Callable[..., Any]] = {scan_p: _scan, cond_p: _cond, selected_p: _selected}


def split_checkpoint(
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
