"""How `while` goes through each transformation. Its operands are the test's constants, the body's, then the carry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import either, fixed_point, flagged, merge, split, unflagged
from jiffy._engine.core import Array, ClosedJaxpr
from jiffy._engine.core.jaxpr import JaxprEqn, Var, call, prune
from jiffy._engine.core.tracing import MappedAxis, has_side_effects
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import batch_at, instantiate
from jiffy._engine.primitives.basic.reductions import reduce_or
from jiffy._engine.primitives.calls.control import as_lane_step, flat_while, running_of, while_p
from jiffy._engine.transforms.batching import Dim, are_batched, batch_program, first_if, holder_batch
from jiffy._engine.transforms.control.selected import run_selected
from jiffy._engine.transforms.control.while_reverse import transpose_while
from jiffy._engine.transforms.derivatives.jvp import jvp_program, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.editing import idle_carries, rebound, without_effects


def _bind(cond: ClosedJaxpr, body: ClosedJaxpr, cond_consts: Any, body_consts: Any, init: Any) -> list[Array]:
    sizes = {"cond_nconsts": len(cond_consts), "body_nconsts": len(body_consts)}
    return while_p.bind(*cond_consts, *body_consts, *init, cond_jaxpr=cond, body_jaxpr=body, **sizes)


def _with_flags_of(whole: ClosedJaxpr, part: ClosedJaxpr, kept: Sequence[bool]) -> ClosedJaxpr:
    """`part` is the body for only the `kept` carries."""
    running = running_of(whole)
    return part if running is None else as_lane_step(part, sum(kept[:running]))


def _jvp(
    primals: Sequence[Array],
    tangents: Sequence[Any],
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> tuple[list[Array], list[Any]]:
    cond_consts, body_consts, init = split(primals, cond_nconsts, body_nconsts)
    _, const_dots, init_dots = split(tangents, cond_nconsts, body_nconsts)
    of_consts = nonzero(const_dots)
    of_carry = fixed_point(nonzero(init_dots), lambda flags: jvp_program(body_jaxpr, of_consts + flags)[1])
    body, _ = jvp_program(body_jaxpr, of_consts + of_carry, of_carry)
    const_vars, carry_vars, const_dot_vars, carry_dot_vars = split(body.invars, body_nconsts, len(init), sum(of_consts))
    body = rebound(body, const_vars + const_dot_vars + carry_vars + carry_dot_vars, body.outvars)
    body = as_lane_step(body, running_of(body_jaxpr))
    cond = rebound(cond_jaxpr, cond_jaxpr.invars + [Var(var.aval) for var in carry_dot_vars], cond_jaxpr.outvars)
    start = init + list(map(instantiate, flagged(of_carry, init_dots)))
    results, derivatives = split(
        _bind(cond, body, cond_consts, body_consts + flagged(of_consts, const_dots), start), len(init)
    )
    return results, with_zeros(of_carry, derivatives, results)


def _partial_eval(trace: PartialEvalTrace, *args: Array, **params: Any) -> list[Array]:
    """The known part runs now. With no bound on the trips there is nowhere to keep residuals, so the rest reruns it."""
    cond, body, sizes = params["cond_jaxpr"], params["body_jaxpr"], (params["cond_nconsts"], params["body_nconsts"])
    of_cond, of_body, of_carry = split(trace.unknown(args), *sizes)
    of_carry = fixed_point(of_carry, lambda flags: split_program(body, of_body + flags).unknown_outputs)
    test = split_program(cond, of_cond + of_carry)
    if test.unknown_outputs[0] or all(of_carry):
        return trace.record(while_p, args, params)
    known_cond, known_body = (
        prune(half.known, [n < half.known_count for n in range(len(half.known.outvars))], keep_inputs=True)[0]
        for half in (test, split_program(body, of_body + of_carry, of_carry))
    )
    known_body = _with_flags_of(body, known_body, [not flag for flag in of_carry])
    now = _bind(known_cond, known_body, *map(unflagged, (of_cond, of_body, of_carry), split(args, *sizes)))
    later = trace.record(
        while_p, args, params | {"cond_jaxpr": without_effects(cond), "body_jaxpr": without_effects(body)}
    )
    return merge(of_carry, flagged(of_carry, later), now)


def _batch(
    axis: MappedAxis,
    operands: Sequence[Array],
    dims: Sequence[Dim],
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> tuple[list[Array], list[Dim]]:
    cond_consts, body_consts, init = split(operands, cond_nconsts, body_nconsts)
    cond_dims, body_dims, init_dims = split(dims, cond_nconsts, body_nconsts)
    flags = fixed_point(are_batched(init_dims), lambda f: batch_program(body_jaxpr, axis, body_dims + first_if(f))[1])
    cond, (examples_diverge,) = batch_program(cond_jaxpr, axis, cond_dims + first_if(flags))
    idle = set(idle_carries(body_jaxpr, body_nconsts, len(init)))
    changes = [n not in idle for n in range(len(init))]
    flags = either(flags, changes) if examples_diverge else flags
    init = [batch_at(x, dim, axis.size) if flag else x for x, dim, flag in zip(init, init_dims, flags)]
    carry_dims = first_if(flags)
    if not examples_diverge:
        body, _ = batch_program(body_jaxpr, axis, body_dims + carry_dims, flags)
        return _bind(cond, body, cond_consts, body_consts, init), carry_dims
    axis = MappedAxis(*axis)._replace(has_idle=True)
    cond, _ = batch_program(cond_jaxpr, axis, cond_dims + carry_dims, True)
    step, _ = prune(body_jaxpr, changes, keep_inputs=True)

    def whole(changing: Sequence[Array]) -> list[Array]:
        return merge(changes, changing, unflagged(changes, init))

    def advance_the_running(state: list[Array]) -> list[Array]:
        running, *carry = state
        stepped = run_selected(step, axis, running, body_consts + whole(carry), body_dims + carry_dims)
        carry = [el.select(views.broadcast_in_dim(running, x.shape, (0,)), y, x) for x, y in zip(carry, stepped)]
        operands = cond_consts + whole(carry)
        if has_side_effects(cond_jaxpr.effects):
            (again,) = run_selected(cond_jaxpr, axis, running, operands, cond_dims + carry_dims)
        else:  # A finished example only repeats its last test.
            (again,) = call(cond, *operands)
        return [el.and_(running, again), *carry]

    start = call(cond, *cond_consts, *init) + flagged(changes, init)
    return whole(
        flat_while(lambda state: reduce_or(state[0], (0,)), advance_the_running, start, running=0)[1:]
    ), carry_dims


def _prune(used_outputs: list[bool], eqn: JaxprEqn) -> JaxprEqn:
    if all(used_outputs):
        return eqn
    cond, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
    cond_nconsts, body_nconsts = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
    tested = prune(cond, [True])[1][cond_nconsts:]
    of_carry = fixed_point(either(used_outputs, tested), lambda flags: prune(body, flags)[1][body_nconsts:])
    cond, of_cond = prune(cond, [True], [False] * cond_nconsts + of_carry)
    body, of_body = prune(body, of_carry, [False] * body_nconsts + of_carry)
    sizes = {"cond_nconsts": sum(of_cond[:cond_nconsts]), "body_nconsts": sum(of_body[:body_nconsts])}
    body = _with_flags_of(eqn.params["body_jaxpr"], body, of_carry)
    return eqn.pruned(of_cond[:cond_nconsts] + of_body, of_carry, cond_jaxpr=cond, body_jaxpr=body, **sizes)


while_p.jvp = _jvp
while_p.partial_eval = _partial_eval
while_p.transpose = transpose_while
while_p.batch_with_axis = holder_batch(while_p, _batch)
while_p.prune = _prune
