"""How `scan` goes through each transformation. Its operands are constants, then the carry, then what is scanned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import fixed_point, flagged, merge, split, unflagged
from jiffy._engine.core import Array, ClosedJaxpr
from jiffy._engine.core.jaxpr import JaxprEqn, call, prune
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import MappedAxis, UndefinedPrimal, Zero
from jiffy._engine.primitives.basic.families import batch_at, instantiate, is_linear, move_axis, zeros
from jiffy._engine.primitives.calls.control import bind_scan, scan_p
from jiffy._engine.transforms.batching import Dim, are_batched, batch_program, first_if, holder_batch
from jiffy._engine.transforms.derivatives.jvp import jvp_program, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.derivatives.transpose import backward_pass, take_totals
from jiffy._engine.transforms.editing import rebound


def _jvp(
    primals: Sequence[Array],
    tangents: Sequence[Any],
    jaxpr: ClosedJaxpr,
    num_consts: int,
    num_carry: int,
    **params: Any,
) -> tuple[list[Array], list[Any]]:
    of_consts, of_carry, of_xs = split(nonzero(tangents), num_consts, num_carry)
    of_carry = fixed_point(of_carry, lambda flags: jvp_program(jaxpr, of_consts + flags + of_xs)[1])
    flags, y_count = of_consts + of_carry + of_xs, len(jaxpr.outvars) - num_carry
    body, out_flags = jvp_program(jaxpr, flags, of_carry + [False] * y_count)

    def grouped(values: Sequence[Any]) -> list[list[Any]]:
        parts = split(values, num_consts, num_carry, len(of_xs), sum(of_consts), sum(of_carry))
        return [parts[n] + parts[n + 3] for n in range(3)]

    carry, ys, carry_dots, y_dots = split(body.outvars, num_carry, y_count, sum(of_carry))
    body = rebound(body, sum(grouped(body.invars), []), carry + carry_dots + ys + y_dots)
    results = bind_scan(body, *grouped([*primals, *map(instantiate, flagged(flags, tangents))]), **params)
    carry, carry_dots, ys, y_dots = split(results, num_carry, sum(of_carry), y_count)
    return carry + ys, with_zeros(out_flags, carry_dots + y_dots, carry + ys)


def _partial_eval(
    trace: PartialEvalTrace, *args: Array, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, **params: Any
) -> list[Array]:
    of_consts, of_carry, of_xs = split(trace.unknown(args), num_consts, num_carry)
    of_carry = fixed_point(of_carry, lambda flags: split_program(jaxpr, of_consts + flags + of_xs).unknown_outputs)
    flags = of_consts + of_carry + of_xs
    halves = split_program(jaxpr, flags, of_carry + [False] * (len(jaxpr.outvars) - num_carry))
    consts, carry, xs = split(unflagged(flags, args), of_consts.count(False), of_carry.count(False))

    # A residual is stacked, one per step, unless it is a scanned input already or is the same at every step.
    known, count = halves.known, halves.known_count
    carried = [n for n in halves.forwarded if n is not None and len(consts) <= n < len(consts) + len(carry)]
    known = rebound(known, known.invars, known.outvars + [known.invars[n] for n in carried])
    varying = [n >= len(consts) for n in range(len(known.invars))]
    hoisted = split_program(known, varying, [n < count for n in range(len(known.outvars))], defers_effects=True)
    invariants, loop_consts = hoisted.take_apart(consts, call(hoisted.known, *consts))
    results = merge(hoisted.unknown_outputs, bind_scan(hoisted.unknown, loop_consts, carry, xs, **params), invariants)
    computed = iter(list(zip(results, hoisted.unknown_outputs))[count:])
    stacked_carry = dict(zip(carried, results[len(results) - len(carried) :]))
    residuals, per_step = [], []
    for n in halves.forwarded:
        if n is None:
            residual, steps = next(computed)
        else:
            residual, steps = stacked_carry[n] if n in stacked_carry else (consts + carry + xs)[n], n >= len(consts)
        residuals.append(residual)
        per_step.append(steps)

    def arranged(values: Sequence[Any]) -> list[Any]:
        saved, rest = split(values, len(residuals))
        return unflagged(per_step, saved) + rest + flagged(per_step, saved)

    body = rebound(halves.unknown, arranged(halves.unknown.invars), halves.unknown.outvars)
    sizes = {"num_consts": per_step.count(False) + sum(of_consts), "num_carry": sum(of_carry)}
    later = trace.record(scan_p, arranged(residuals + flagged(flags, args)), params | sizes | {"jaxpr": body})
    return merge(halves.unknown_outputs, later, results)


def _transpose(
    cotangents: Sequence[Any],
    *args: Any,
    jaxpr: ClosedJaxpr,
    num_consts: int,
    num_carry: int,
    length: int,
    reverse: bool,
) -> list[Any]:
    # Partial evaluation has left only linear values in the carry. An initial value that is known is a zero.
    consts, init, xs = split(args, num_consts, num_carry)
    linear_consts, linear_xs = list(map(is_linear, consts)), list(map(is_linear, xs))
    const_avals, carry_avals, x_avals = split(jaxpr.in_avals, num_consts, num_carry)
    carry_cts, y_cts = split(cotangents, num_carry)
    y_flags, y_vars = nonzero(y_cts), jaxpr.outvars[num_carry:]
    total_avals = flagged(linear_consts, const_avals)

    def step(*values: Array) -> list[Array]:
        totals, carry, ys, known_xs = split(values, len(total_avals), num_carry, sum(y_flags))
        inputs = consts + list(map(UndefinedPrimal, carry_avals))
        inputs += merge(linear_xs, map(UndefinedPrimal, flagged(linear_xs, x_avals)), known_xs)
        onto = merge(linear_consts, totals, [None] * num_consts)
        results = backward_pass(jaxpr, inputs, carry + with_zeros(y_flags, ys, y_vars), onto=onto)
        of_consts, of_carry, of_xs = split(results, num_consts, num_carry)
        return flagged(linear_consts, of_consts) + filled(
            of_carry + flagged(linear_xs, of_xs), carry_avals + flagged(linear_xs, x_avals)
        )

    def filled(values: Sequence[Any], avals: Sequence[Any]) -> list[Array]:
        return [zeros(aval) if type(value) is Zero else value for value, aval in zip(values, avals)]

    avals = total_avals + carry_avals + flagged(y_flags, [y.aval for y in y_vars]) + unflagged(linear_xs, x_avals)
    body, body_consts = hoist_constants(trace_flat(step, avals))
    so_far = zip(flagged(linear_consts, take_totals(consts)), total_avals)
    start = [zeros(aval) if total is None else total for total, aval in so_far] + filled(carry_cts, carry_avals)
    scanned = flagged(y_flags, y_cts) + unflagged(linear_xs, xs)
    results = bind_scan(body, body_consts, start, scanned, length=length, reverse=not reverse)
    totals, carry, stacks = split(results, len(total_avals), num_carry)
    return with_zeros(linear_consts, totals, consts) + carry + with_zeros(linear_xs, stacks, xs)


def _batch(
    axis: MappedAxis,
    operands: Sequence[Array],
    dims: Sequence[Dim],
    jaxpr: ClosedJaxpr,
    num_consts: int,
    num_carry: int,
    **params: Any,
) -> tuple[list[Array], list[Dim]]:
    consts, init, xs = split(operands, num_consts, num_carry)
    const_dims, init_dims, x_dims = split(dims, num_consts, num_carry)
    row_dims = first_if(are_batched(x_dims))
    of_carry = fixed_point(
        are_batched(init_dims), lambda flags: batch_program(jaxpr, axis, const_dims + first_if(flags) + row_dims)[1]
    )
    forced = of_carry + [False] * (len(jaxpr.outvars) - num_carry)
    body, flags = batch_program(jaxpr, axis, const_dims + first_if(of_carry) + row_dims, forced)
    init = [batch_at(x, dim, axis.size) if flag else x for x, dim, flag in zip(init, init_dims, of_carry)]
    xs = [x if dim is None else move_axis(x, dim, 1) for x, dim in zip(xs, x_dims)]
    results = bind_scan(body, consts, init, xs, **params)
    return results, first_if(of_carry) + [1 if flag else None for flag in flags[num_carry:]]


def _prune(used_outputs: list[bool], eqn: JaxprEqn) -> JaxprEqn:
    if all(used_outputs):
        return eqn
    body, num_consts, num_carry = eqn.params["jaxpr"], eqn.params["num_consts"], eqn.params["num_carry"]
    of_carry, of_ys = split(used_outputs, num_carry)
    of_carry = fixed_point(of_carry, lambda flags: prune(body, flags + of_ys)[1][num_consts:])
    keep = [False] * num_consts + of_carry + [False] * (len(eqn.invars) - num_consts - num_carry)
    body, used_inputs = prune(body, of_carry + of_ys, keep)
    sizes = {"num_consts": sum(used_inputs[:num_consts]), "num_carry": sum(of_carry)}
    return eqn.pruned(used_inputs, of_carry + of_ys, jaxpr=body, **sizes)


scan_p.jvp = _jvp
scan_p.partial_eval = _partial_eval
scan_p.transpose = _transpose
scan_p.batch_with_axis = holder_batch(scan_p, _batch)
scan_p.prune = _prune
