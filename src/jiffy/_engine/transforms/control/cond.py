"""How `cond` goes through each transformation. Its operands are the index, then what every branch takes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from jiffy._engine.base import dtypes, either, flagged, merge, split, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray
from jiffy._engine.core.jaxpr import JaxprEqn, Var, call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import is_linear, zeros
from jiffy._engine.primitives.calls.control import cond_p
from jiffy._engine.transforms.batching import Dim, batch_program, first_if, holder_batch
from jiffy._engine.transforms.control.selected import run_selected
from jiffy._engine.transforms.derivatives.jvp import jvp_program, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.derivatives.transpose import take_totals, transpose_program
from jiffy._engine.transforms.editing import passed_on, rebound


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], branches: Sequence[ClosedJaxpr]) -> Any:
    flags = nonzero(tangents[1:])
    out_flags = reduce(either, (jvp_program(branch, flags)[1] for branch in branches))
    programs = tuple(jvp_program(branch, flags, out_flags)[0] for branch in branches)
    results, derivatives = split(
        cond_p.bind(*primals, *flagged(flags, tangents[1:]), branches=programs), len(out_flags)
    )
    return results, with_zeros(out_flags, derivatives, results)


def _partial_eval(trace: PartialEvalTrace, index: Array, *args: Array, branches: Sequence[ClosedJaxpr]) -> list[Array]:
    if trace.owns(index) or trace.defers_effects:
        return trace.record(cond_p, (index, *args), {"branches": branches})
    flags = trace.unknown(args)
    out_flags = reduce(either, (split_program(branch, flags).unknown_outputs for branch in branches))
    halves = [split_program(branch, flags, out_flags) for branch in branches]
    known_inputs, count = unflagged(flags, args), out_flags.count(False)

    known_branches, places = sharing_results([half.known for half in halves], count)
    results = cond_p.bind(index, *known_inputs, branches=known_branches)
    computed = [[results[count + n] for n in own] for own in places]
    residuals = [half.take_apart(known_inputs, results[:count] + own)[1] for half, own in zip(halves, computed)]
    distinct = list({id(x): x for saved in residuals for x in saved}.values())
    programs = sharing_inputs([half.unknown for half in halves], residuals, distinct)
    later = trace.record(cond_p, (index, *distinct, *flagged(flags, args)), {"branches": programs})
    return merge(out_flags, later, results)


def sharing_results(branches: Sequence[ClosedJaxpr], count: int) -> tuple[tuple[ClosedJaxpr, ...], list[list[int]]]:
    """Make branches whose results differ after the first `count` return the same types. Also says where theirs went.

    Only one branch runs, so results of one type share a place. A branch fills the places that it leaves with zeros.
    """
    slots: dict[tuple[ShapedArray, int], int] = {}
    places = []
    for branch in branches:
        counters: dict[ShapedArray, Iterator[int]] = defaultdict(itertools.count)
        places.append([slots.setdefault((a, next(counters[a])), len(slots)) for a in branch.out_avals[count:]])

    def padded(branch: ClosedJaxpr, own: Sequence[int]) -> ClosedJaxpr:
        def run(*xs: Array) -> list[Array]:
            common, rest = split(call(branch, *xs), count)
            filled = dict(zip(own, rest))
            return common + [filled[n] if n in filled else zeros(aval) for (aval, _), n in slots.items()]

        return trace_flat(run, branch.in_avals)

    return tuple(map(padded, branches, places)), places


def sharing_inputs(
    branches: Sequence[ClosedJaxpr], leading: Sequence[Sequence[Array]], shared: Sequence[Array]
) -> tuple[ClosedJaxpr, ...]:
    """Make branches that each start with `leading` values of their own start with all the `shared` ones instead."""
    programs = []
    for branch, values in zip(branches, leading):
        own = dict(zip(map(id, values), branch.invars))
        if len(own) < len(values):  # One value fills two inputs, so the branch must be traced afresh.
            programs.append(_with_shared(branch, values, shared))
        else:
            inputs = [own.get(id(x)) or Var(x.aval) for x in shared]
            programs.append(rebound(branch, inputs + branch.invars[len(values) :], branch.outvars))
    return tuple(programs)


def _with_shared(branch: ClosedJaxpr, values: Sequence[Array], shared: Sequence[Array]) -> ClosedJaxpr:
    def run(*xs: Array) -> list[Array]:
        given = dict(zip(map(id, shared), xs))
        return call(branch, *(given[id(x)] for x in values), *xs[len(shared) :])

    return trace_flat(run, [x.aval for x in shared] + branch.in_avals[len(values) :])


def _transpose(cotangents: Sequence[Any], index: Array, *args: Any, branches: Sequence[ClosedJaxpr]) -> list[Any]:
    linear, flags = list(map(is_linear, args)), nonzero(cotangents)
    in_flags = [is_input and dtypes.has_tangents(x.aval.dtype) for is_input, x in zip(linear, args)]
    totals = take_totals(args)
    has_total = [total is not None for total in totals]
    programs = tuple(transpose_program(branch, linear, flags, in_flags, False, has_total)[0] for branch in branches)
    operands = unflagged(linear, args) + flagged(flags, cotangents) + flagged(has_total, totals)
    results = cond_p.bind(index, *operands, branches=programs)
    return [None, *with_zeros(in_flags, results, args)]


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], branches: Sequence[ClosedJaxpr]) -> Any:
    if dims[0] is None:
        flags = reduce(either, (batch_program(branch, axis, dims[1:])[1] for branch in branches))
        programs = tuple(batch_program(branch, axis, dims[1:], flags)[0] for branch in branches)
        return cond_p.bind(*operands, branches=programs), first_if(flags)

    index, *args = operands
    # What every branch passes on untouched does not depend on the index, and so need not become batched.
    sources = [places[0] if len(set(places)) == 1 else None for places in zip(*map(passed_on, branches))]
    differs = [source is None for source in sources]
    cases = [
        run_selected(prune(branch, differs, keep_inputs=True)[0], axis, el.eq(index, n), args, dims[1:])
        for n, branch in enumerate(branches)
    ]
    chosen = [el.select_n.bind(views.broadcast_in_dim(index, ys[0].shape, (0,)), *ys) for ys in zip(*cases)]
    kept = [n for n in sources if n is not None]
    result_dims = merge(differs, [0] * len(chosen), [dims[1 + n] for n in kept])
    return merge(differs, chosen, [args[n] for n in kept]), result_dims


def _prune(used_outputs: list[bool], eqn: JaxprEqn) -> JaxprEqn:
    branches = eqn.params["branches"]
    used = reduce(either, (prune(branch, used_outputs)[1] for branch in branches))
    if all(used) and all(used_outputs):
        return eqn
    branches = tuple(prune(branch, used_outputs, used)[0] for branch in branches)
    return eqn.pruned([True, *used], used_outputs, branches=branches)


cond_p.jvp = _jvp
cond_p.partial_eval = _partial_eval
cond_p.transpose = _transpose
cond_p.batch_with_axis = holder_batch(cond_p, _batch)
cond_p.prune = _prune
