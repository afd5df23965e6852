"""A program that only some examples of a batch run: a branch under `vmap`, or a loop's step when some have finished.

The others must give no NaN, callback, error or endless loop, under any derivative. So this primitive keeps the program
of one example, and transformations work on that. It becomes a program on the batch only when it has to run, in
`stand_ins.py`, which describes the operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from jiffy._engine.base import dtypes, flagged, merge, split, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, ShapedArray
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, Var, call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, UndefinedPrimal, named_axis
from jiffy._engine.primitives.across_devices.collectives import Collective
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import batch_at, instantiate, is_linear, move_axis, zeros
from jiffy._engine.primitives.basic.reductions import reduce_or, reduce_sum
from jiffy._engine.primitives.calls.control import check_operands, custom_lin_p, flat_if
from jiffy._engine.transforms.batching import Dim, are_batched, batch_flat, batch_program, first_if, holder_batch
from jiffy._engine.transforms.control.stand_ins import (
    Depths,
    MappedAxes,
    acts,
    any_taken,
    at_depths,
    deepened,
    holds,
    in_step,
    may_not_return,
    run_freely,
    run_strictly,
    spread,
    with_lanes,
    with_stand_ins,
)
from jiffy._engine.transforms.derivatives.jvp import jvp_program, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.derivatives.transpose import backward_pass, transpose_program
from jiffy._engine.transforms.editing import inlined

# In elements. A larger shared operand gets its cotangent from the whole batch at once: for a matrix, by one product.
# A smaller one gets a cotangent for each example, which needs no stand-ins.
LARGEST_REPEATED = 256
# Of a taken example's cotangent, the share that its stand-ins get. No sum feels it, but with zero an infinite slope
# would turn into NaN.
_FAINT, _FAINT_IN_DOUBLE = 2.0**-64, 2.0**-256


def _talks(eqns: Sequence[JaxprEqn], axis: MappedAxis) -> bool:
    """Whether they have a collective along the axis."""
    effect = NamedAxisEffect(axis.name)
    marked = [eqn for eqn in eqns if effect in eqn.effects]
    return holds(marked, lambda eqn: isinstance(eqn.primitive, Collective) and effect in eqn.effects)


class _Selected(Primitive):
    multiple_results = True

    def effects(self, *avals: Any, jaxpr: ClosedJaxpr, axes: MappedAxes, **_: Any) -> frozenset[Any]:
        names = [axis.name for axis in axes]
        return frozenset([e for e in jaxpr.effects if type(e) is not NamedAxisEffect or e.name not in names])

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        lanes, jaxpr = avals[0].shape, params["jaxpr"]
        check_operands(self.name, avals[1:], with_lanes(lanes, jaxpr.in_avals, params["depths"]))
        return with_lanes(lanes, jaxpr.out_avals, params["result_depths"])

    def expand(self, *args: Array, **params: Any) -> list[Array]:
        return (run_strictly if may_not_return(params["jaxpr"]) else run_freely)(*args, **params)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        axes, depths, result_depths = params["axes"], params["depths"], params["result_depths"]
        flags = nonzero(tangents[1:])
        with _names_in_scope(axes):
            program, out_flags = jvp_program(params["jaxpr"], flags)
        args, wanted = (
            [*primals[1:], *flagged(flags, tangents[1:])],
            [*result_depths, *flagged(out_flags, result_depths)],
        )
        both = _bind(primals[0], args, program, axes, [*depths, *flagged(flags, depths)], wanted)
        results, derivatives = split(both, len(out_flags))
        return results, with_zeros(out_flags, derivatives, results)

    def partial_eval(self, trace: PartialEvalTrace, taken: Array, *args: Array, **params: Any) -> list[Array]:
        if trace.owns(taken) or trace.defers_effects:
            return trace.record(self, (taken, *args), params)
        axes, depths, result_depths = params["axes"], params["depths"], params["result_depths"]
        flags = trace.unknown(args)
        halves = split_program(params["jaxpr"], flags)
        known, known_depths, outputs = unflagged(flags, args), unflagged(flags, depths), halves.unknown_outputs
        wanted = unflagged(outputs, result_depths)
        least = wanted + [0] * (len(halves.known.outvars) - len(wanted))
        wanted += in_step(halves.known, axes, known_depths, least)[1][len(wanted) :]
        now, residuals = halves.take_apart(known, _bind(taken, known, halves.known, axes, known_depths, wanted))
        rest = {
            "jaxpr": halves.unknown,
            "depths": (*halves.take_apart(known_depths, wanted)[1], *flagged(flags, depths)),
            "result_depths": tuple(flagged(outputs, result_depths)),
        }
        return merge(outputs, trace.record(self, (taken, *residuals, *flagged(flags, args)), params | rest), now)

    def transpose(self, cotangents: Sequence[Any], taken: Array, *args: Any, **params: Any) -> list[Any]:
        jaxpr, axes, depths = params["jaxpr"], params["axes"], params["depths"]
        linear, flags, full = list(map(is_linear, args)), nonzero(cotangents), len(axes)
        shares = [_shared_out(taken, *pair) for pair in flagged(flags, zip(cotangents, params["result_depths"]))]
        known, known_depths = unflagged(linear, args), unflagged(linear, depths)
        with _names_in_scope(axes):
            program, in_flags = transpose_program(jaxpr, linear, flags)
        result_depths = flagged(in_flags, depths)
        if _is_cheaper_together(jaxpr, axes, flagged(in_flags, jaxpr.in_avals), result_depths) and taken.size:
            results, found = _transposed_together(taken, args, linear, shares, flags, in_flags, params), result_depths
        else:
            found = [full] * len(result_depths)
            results = _bind(taken, known + shares, program, axes, known_depths + [full] * len(shares), found)
        totals = []
        for y, depth, target in zip(results, found, result_depths):
            y = el.select(spread(any_taken(taken, depth), y), y, zeros(y.aval))
            totals.append(reduce_sum(y, tuple(range(target, depth))) if target < depth else y)
        return [None, *with_zeros(in_flags, totals, args)]

    def prune(self, used_outputs: list[bool], eqn: JaxprEqn) -> JaxprEqn:
        program, used = prune(eqn.params["jaxpr"], used_outputs)
        depths = tuple(flagged(used, eqn.params["depths"]))
        result_depths = tuple(flagged(used_outputs, eqn.params["result_depths"]))
        return eqn.pruned([True, *used], used_outputs, jaxpr=program, depths=depths, result_depths=result_depths)


selected_p = _Selected("selected")


def _names_in_scope(axes: MappedAxes) -> ExitStack:
    """For derivative rules, which may have collectives."""
    stack = ExitStack()
    for axis in axes:
        stack.enter_context(named_axis(axis.name, axis.size))
    return stack


def _shared_out(taken: Array, cotangent: Array, depth: int) -> Array:
    """The cotangent of a shared result, divided among the examples that it is the result of."""
    if depth < taken.ndim:
        count = reduce_sum(el.convert(taken, dtypes.int32), tuple(range(depth, taken.ndim)))
        cotangent = el.div(cotangent, spread(el.convert(el.max_(count, 1), cotangent.dtype), cotangent))
    return deepened(cotangent, depth, taken.shape)


def _is_cheaper_together(jaxpr: ClosedJaxpr, axes: MappedAxes, avals: Sequence[ShapedArray], depths: Depths) -> bool:
    """Stand-ins will not do if a user's backward rule sees them, since it need not be linear or pure."""
    if not any(depth < len(axes) and aval.size > LARGEST_REPEATED for aval, depth in zip(avals, depths)):
        return False
    is_seen = acts(jaxpr) or holds(jaxpr.eqns, lambda eqn: eqn.primitive is custom_lin_p)
    return not is_seen and not any(axis.is_devices for axis in axes)


def _transposed_together(
    taken: Array,
    args: Sequence[Any],
    linear: Sequence[bool],
    cotangents: Sequence[Array],
    flags: Sequence[bool],
    wanted: Sequence[bool],
    params: dict[str, Any],
) -> list[Array]:
    """Transpose the program on the whole batch. The stand-ins' residuals are as finite as the taken examples'."""
    full, count = taken.ndim, list(linear).count(False)
    program, _ = in_step(params["jaxpr"], params["axes"], params["depths"], [full] * len(flags))

    def faint(x: Array) -> Array:
        return el.mul(x, _FAINT_IN_DOUBLE if x.dtype.char in "dD" else _FAINT)

    def backward(*xs: Array) -> list[Array]:
        inputs = merge(linear, map(UndefinedPrimal, flagged(linear, program.in_avals)), xs[:count])
        results = backward_pass(program, inputs, with_zeros(flags, xs[count:], program.outvars))
        return list(map(instantiate, flagged(wanted, results)))

    operands = [with_stand_ins(taken, *pair) for pair in unflagged(linear, zip(args, params["depths"]))]
    operands += [with_stand_ins(taken, cotangent, full, faint) for cotangent in cotangents]
    return flat_if(any_taken(taken, 0), trace_flat(backward, [x.aval for x in operands]), operands)


def _bind(
    taken: Array, args: Sequence[Array], jaxpr: ClosedJaxpr, axes: MappedAxes, depths: Depths, result_depths: Depths
) -> list[Array]:
    if not any(_talks(jaxpr.eqns, axis) for axis in axes):
        params = {"jaxpr": jaxpr, "axes": axes, "depths": tuple(depths), "result_depths": tuple(result_depths)}
        return selected_p.bind(taken, *args, **params)

    # A derivative rule has brought a collective, so the maps are applied afresh.
    def inside(taken: Array, *args: Array) -> list[Array]:
        return _bind(taken, args, jaxpr, axes[1:], *([max(d - 1, 0) for d in ds] for ds in (depths, result_depths)))

    results, dims = batch_flat(inside, MappedAxis(*axes[0]), [taken, *args], first_if([1, *depths]))
    leading = [batch_at(y, dim, axes[0].size) for y, dim in zip(results, dims)]
    return at_depths(taken, leading, [max(depth, 1) for depth in result_depths], result_depths)


def _collectives_first(jaxpr: ClosedJaxpr, axis: MappedAxis) -> tuple[ClosedJaxpr, ClosedJaxpr]:
    """The collectives with what they read, and the rest, which takes the operands and then those results."""
    whole, needed, first, rest = inlined(jaxpr), set[Any](), [], []
    for eqn in reversed(whole.eqns):
        if _talks([eqn], axis) or not needed.isdisjoint(eqn.outvars):
            needed.update(eqn.invars)
            first.append(eqn)
        else:
            rest.append(eqn)
    read = {atom for eqn in rest for atom in eqn.invars}.union(whole.outvars)
    between: list[Var] = [var for eqn in first for var in eqn.outvars if var in read]

    def program(inputs: list[Var], outputs: list[Any], backwards: list[JaxprEqn]) -> ClosedJaxpr:
        return ClosedJaxpr(Jaxpr(whole.jaxpr.constvars, inputs, outputs, backwards[::-1]), whole.consts)

    return program(whole.invars, between, first), program(whole.invars + between, whole.outvars, rest)


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], **params: Any) -> Any:
    jaxpr, axes, depths, result_depths = (params[name] for name in ("jaxpr", "axes", "depths", "result_depths"))
    (taken, *args), (taken_dim, *dims) = operands, dims
    if taken_dim is None:  # The batch is part of one example.
        program, flags = batch_program(jaxpr, axis, first_if(are_batched(dims)))
        args = [x if dim is None else move_axis(x, dim, depth) for x, dim, depth in zip(args, dims, depths)]
        results = _bind(taken, args, program, axes, depths, result_depths)
        return results, [depth if flag else None for depth, flag in zip(result_depths, flags)]
    if _talks(jaxpr.eqns, axis):  # Every example takes part in a collective, if any of them does.
        first, jaxpr = _collectives_first(jaxpr, axis)
        between = [len(axes)] * len(first.outvars)
        together = params | {"jaxpr": first, "result_depths": between}
        more, more_dims = _batch(axis, [reduce_or(taken, (taken_dim,)), *args], [None, *dims], **together)
        args, dims, depths = args + more, dims + more_dims, [*depths, *between]
    # Whatever a device computes in a branch of its own is its own, even from replicated values.
    depths = [depth + (depth > 0 or dim is not None or axis.is_devices) for depth, dim in zip(depths, dims)]
    args = [batch_at(x, dim, axis.size) if depth else x for x, dim, depth in zip(args, dims, depths)]
    axes = (MappedAxis(*axis)._replace(has_idle=True), *axes)
    # Only a residual that comes from shared operands alone stays shared.
    result_depths = [depth + (depth > 0 or len(axes) == 1 or acts(jaxpr)) for depth in result_depths]
    if not acts(jaxpr):
        result_depths = in_step(jaxpr, axes, depths, result_depths)[1]
    return _bind(move_axis(taken, taken_dim, 0), args, jaxpr, axes, depths, result_depths), first_if(result_depths)


selected_p.batch_with_axis = holder_batch(selected_p, _batch)


def run_selected(
    program: ClosedJaxpr, axis: MappedAxis, taken: Array, operands: Sequence[Array], dims: Sequence[Dim]
) -> list[Array]:
    """The results for a batch, along their first axis. The caller must discard those of the examples not `taken`."""
    program, used = prune(program, [True] * len(program.outvars))
    operands, dims = flagged(used, operands), flagged(used, dims)
    if not program.eqns:
        return call(batch_program(program, axis, dims, True)[0], *operands)
    params = {"jaxpr": program, "axes": (), "depths": [0] * len(operands), "result_depths": [0] * len(program.outvars)}
    return _batch(axis, [taken, *operands], [0, *dims], **params)[0]
