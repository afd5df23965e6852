"""How `cond` goes through each transformation. Its operands are the index, then what every branch takes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import ClosedJaxpr, JaxprEqn, Var, call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis, state
from jiffy._engine.primitives import elementwise as el
from jiffy._engine.primitives.control import cond_p, split
from jiffy._engine.primitives.families import is_linear, zeros
from jiffy._engine.primitives.reductions import reduce_or
from jiffy._engine.transforms.batching import BatchTrace, Dim, batch_flat, batch_program, first_if, holder_batch
from jiffy._engine.transforms.jvp import jvp_program, nonzero, with_zeros
from jiffy._engine.transforms.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.programs import either, merge, rebound, where, where_not
from jiffy._engine.transforms.stand_ins import needs_stand_ins, with_stand_ins
from jiffy._engine.transforms.transpose import transpose_program

_GUARDED_SHARED_SIZE = 1024


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], branches: Sequence[ClosedJaxpr]) -> Any:
    flags = nonzero(tangents[1:])
    out_flags = reduce(either, (jvp_program(branch, flags)[1] for branch in branches))
    programs = tuple(jvp_program(branch, flags, out_flags)[0] for branch in branches)
    results, derivatives = split(cond_p.bind(*primals, *where(flags, tangents[1:]), branches=programs), len(out_flags))
    return results, with_zeros(out_flags, derivatives, results)


def _partial_eval(trace: PartialEvalTrace, index: Array, *args: Array, branches: Sequence[ClosedJaxpr]) -> list[Array]:
    if trace.owns(index):
        return trace.record(cond_p, (index, *args), {"branches": branches})
    flags = trace.unknown(args)
    out_flags = reduce(either, (split_program(branch, flags).unknown_outputs for branch in branches))
    halves = [split_program(branch, flags, out_flags) for branch in branches]
    known_inputs, count = where_not(flags, args), out_flags.count(False)

    # Every branch returns the residuals of all of them: its own, and zeros for the others.
    residual_avals = [half.known.out_avals[count:] for half in halves]

    def known_branch(chosen: int) -> ClosedJaxpr:
        def run(*xs: Array) -> list[Array]:
            results, own = split(call(halves[chosen].known, *xs), count)
            for n, avals in enumerate(residual_avals):
                results += own if n == chosen else map(zeros, avals)
            return results

        return trace_flat(run, [x.aval for x in known_inputs])

    results = cond_p.bind(index, *known_inputs, branches=tuple(map(known_branch, range(len(branches)))))
    computed = split(results[count:], *map(len, residual_avals))
    residuals = [half.take_apart(known_inputs, results[:count] + own)[1] for half, own in zip(halves, computed)]
    distinct = list({id(x): x for saved in residuals for x in saved}.values())
    programs = sharing_inputs([half.unknown for half in halves], residuals, distinct)
    later = trace.record(cond_p, (index, *distinct, *where(flags, args)), {"branches": programs})
    return merge(out_flags, later, results)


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
    in_flags = [is_input and dtypes.is_inexact(x.aval.dtype) for is_input, x in zip(linear, args)]
    programs = tuple(transpose_program(branch, linear, flags, in_flags)[0] for branch in branches)
    results = cond_p.bind(index, *where_not(linear, args), *where(flags, cotangents), branches=programs)
    return [None, *with_zeros(in_flags, results, args)]


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], branches: Sequence[ClosedJaxpr]) -> Any:
    if dims[0] is None:
        flags = reduce(either, (batch_program(branch, axis, dims[1:])[1] for branch in branches))
        programs = tuple(batch_program(branch, axis, dims[1:], flags)[0] for branch in branches)
        return cond_p.bind(*operands, branches=programs), first_if(flags)

    def run_checked(n: int) -> list[Array]:
        taken, (program, _) = el.eq(operands[0], n), batch_program(branches[n], axis, dims[1:], True)
        skipped = trace_flat(lambda *_: list(map(zeros, program.out_avals)), program.in_avals)
        is_needed = el.convert(reduce_or(taken, (0,)), dtypes.int32)
        return cond_p.bind(is_needed, *with_stand_ins(taken, operands[1:], dims[1:]), branches=(skipped, program))

    checked = {n: run_checked(n) for n, branch in enumerate(branches) if needs_stand_ins(branch, axis)}

    def run_all_and_select(index: Array, *args: Array) -> list[Array]:
        results = []
        for n, branch in enumerate(branches):
            if n in checked:
                results.append([cast(BatchTrace, state.trace).join(x, 0) for x in checked[n]])
                continue
            # Where a branch is not taken no derivative flows into it, so its NaNs stay out of the gradient.
            taken = el.eq(index, n)
            inputs = [
                el.select(taken, x, el.stop_gradient(x)) if guard else x for x, guard in zip(args, needs_guard(branch))
            ]
            results.append(call(branch, *inputs))
        # What every branch passes on untouched does not depend on the index, and so need not become batched.
        sources = zip(*map(_inputs_passed_on, branches))
        return [
            args[places[0]] if places[0] is not None and len(set(places)) == 1 else el.select_n.bind(index, *cases)
            for places, cases in zip(sources, zip(*results))
        ]

    def needs_guard(branch: ClosedJaxpr) -> list[bool]:
        used = prune(branch, [True] * len(branch.outvars))[1]
        # Guarding a large shared operand would make a copy of it for every example.
        return [
            is_used and dtypes.is_inexact(aval.dtype) and (dim is not None or aval.size <= _GUARDED_SHARED_SIZE)
            for is_used, aval, dim in zip(used, branch.in_avals, dims[1:])
        ]

    return batch_flat(run_all_and_select, MappedAxis(*axis), operands, dims)


def _inputs_passed_on(branch: ClosedJaxpr) -> list[int | None]:
    """For each output, the position of the input that it is, if any."""
    positions = {var: n for n, var in enumerate(branch.invars)}
    return [positions.get(out) if type(out) is Var else None for out in branch.outvars]


def _prune(used_outputs: list[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn]:
    branches = eqn.params["branches"]
    used = reduce(either, (prune(branch, used_outputs)[1] for branch in branches))
    if all(used) and all(used_outputs):
        return [True, *used], eqn
    params = {"branches": tuple(prune(branch, used_outputs, used)[0] for branch in branches)}
    invars, outvars = where([True, *used], eqn.invars), where(used_outputs, eqn.outvars)
    return [True, *used], eqn.replace(invars=invars, outvars=outvars, params=params)


cond_p.jvp = _jvp
cond_p.partial_eval = _partial_eval
cond_p.transpose = _transpose
cond_p.batch_with_axis = holder_batch(cond_p, _batch)
cond_p.prune = _prune
