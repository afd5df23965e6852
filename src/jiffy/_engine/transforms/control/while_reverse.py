"""Reverse mode through `while`, in a fixed amount of memory.

One pass counts the steps. The backward pass then visits them last to first, recomputing each state from a stack of
checkpoints placed by the binomial rule (Griewank, "Achieving logarithmic growth of temporal and spatial complexity in
reverse automatic differentiation", 1992): s free slots and r recomputations of each step reach C(s + r, r) steps.
Every shape is static and the result is ordinary loops, so it batches and differentiates again like any program.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from jiffy._engine.base import either, fixed_point, flagged, here, split, unflagged
from jiffy._engine.base.dtypes import float32, int32
from jiffy._engine.core import Array, ClosedJaxpr
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.jaxpr import call, prune
from jiffy._engine.core.tracing import UndefinedPrimal, Zero, has_side_effects
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import add_tangents, is_linear, scalar_like, zeros
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.calls.control import flat_while, row, stacked, with_row
from jiffy._engine.transforms.derivatives.jvp import nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import split_program
from jiffy._engine.transforms.derivatives.transpose import backward_pass

# 64 slots reach 800,000 steps with 4 recomputations. A large state gets 16, which reach 700,000 with 8.
MOST_SLOTS, FEWEST_SLOTS, STACK_BYTES = 64, 16, 64 << 20
_TABULATED_RECOMPUTATIONS = 16
MOST_LAST_STEPS = 3  # That are compiled apart from the rest. Each is another copy of the code.


@cache
def _reach(slots: int) -> Array:
    table = [[math.comb(free + r, r) for r in range(_TABULATED_RECOMPUTATIONS)] for free in range(slots)]
    return constant(table, float32)


def _stride(remaining: Array, free: Array, slots: int) -> Array:
    """How far to advance before the next checkpoint."""
    distance = el.convert(remaining, float32)
    repeats = reduce_sum(el.convert(el.le(row(_reach(slots), free), distance), float32), (0,))
    stride = el.convert(el.ceil(el.div(el.mul(distance, repeats), el.add(el.convert(free, float32), repeats))), int32)
    return el.select(el.le(free, 1), remaining, el.clamp(1, stride, remaining))


def _stages(linear_step: ClosedJaxpr, reached: list[bool]) -> list[list[bool]]:
    """Which carries have a cotangent in each of the loop's last steps, last first, and then in all the earlier ones.

    What the last steps compute only for steps that never come may have no slope, as a residual that has reached zero.
    """

    def earlier(flags: list[bool]) -> list[bool]:
        return either(flags, prune(linear_step, flags)[1][len(linear_step.invars) - len(flags) :])

    stages: list[list[bool]] = []
    steady = fixed_point(reached, earlier)
    while reached != steady and len(stages) < MOST_LAST_STEPS:
        stages.append(reached)
        reached = earlier(reached)
    return [*stages, steady]


def transpose_while(
    cotangents: Sequence[Any],
    *args: Any,
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[Any]:
    cond_consts, body_consts, init = split(args, cond_nconsts, body_nconsts)
    of_cond, of_body, of_carry = split(list(map(is_linear, args)), cond_nconsts, body_nconsts)
    of_carry = fixed_point(of_carry, lambda flags: split_program(body_jaxpr, of_body + flags).unknown_outputs)
    test = split_program(cond_jaxpr, of_cond + of_carry)
    if test.unknown_outputs[0]:
        raise TypeError(f"{here()}: this while_loop is not linear, because its test depends on the linear input.")
    if has_side_effects(body_jaxpr.effects | cond_jaxpr.effects):
        raise NotImplementedError(f"{here()}: reverse mode reruns a while_loop, which would repeat its io_callback.")
    halves = split_program(body_jaxpr, of_body + of_carry, of_carry)
    cond_consts, known_consts, start = map(unflagged, (of_cond, of_body, of_carry), (cond_consts, body_consts, init))
    width = len(start)
    step, _ = prune(halves.known, [n < width for n in range(len(halves.known.outvars))], keep_inputs=True)
    state_bytes = sum(x.nbytes for x in start)
    slots = max(FEWEST_SLOTS, min(MOST_SLOTS, STACK_BYTES // max(state_bytes, 1)))
    zero = scalar_like(0, int32, False)

    def advance(counted: list[Array]) -> list[Array]:
        return [el.add(counted[0], 1), *call(step, *known_consts, *counted[1:])]

    trips = flat_while(lambda counted: call(test.known, *cond_consts, *counted[1:])[0], advance, [zero, *start])[0]

    def push_until(target: Array, top: Array, stacks: list[Array]) -> list[Array]:
        """stacks[0] holds each checkpoint's step number, and the rest its state."""

        def push(state: list[Array]) -> list[Array]:
            top, *stacks = state
            counted = [row(stack, top) for stack in stacks]
            stop = el.add(counted[0], _stride(el.sub(target, counted[0]), el.sub(slots - 1, top), slots))
            counted, top = flat_while(lambda counted: el.lt(counted[0], stop), advance, counted), el.add(top, 1)
            return [top, *(with_row(stack, top, x) for stack, x in zip(stacks, counted))]

        return flat_while(lambda state: el.lt(row(state[1], state[0]), target), push, [top, *stacks])

    linear_avals = halves.unknown.in_avals[len(halves.forwarded) :]
    total_avals, carry_avals = split(linear_avals, sum(of_body))

    def filled(values: Sequence[Any]) -> list[Array]:
        return [zeros(aval) if type(value) is Zero else value for value, aval in zip(values, carry_avals)]

    def step_back(reached: Sequence[bool], state: list[Array]) -> list[Array]:
        (left, top), stacks, totals, carry_cts = split(state, 2, width + 1, len(total_avals))
        left = el.sub(left, 1)
        top, *stacks = push_until(left, top, stacks)
        inputs = known_consts + [row(stack, top) for stack in stacks[1:]]
        _, residuals = halves.take_apart(inputs, call(halves.known, *inputs))
        carry_cts = with_zeros(reached, flagged(reached, carry_cts), carry_cts)
        results = backward_pass(halves.unknown, residuals + list(map(UndefinedPrimal, linear_avals)), carry_cts)
        _, shares, carry_cts = split(results, len(residuals), len(totals))
        return [left, el.sub(top, 1), *stacks, *map(add_tangents, totals, shares), *filled(carry_cts)]

    stacks = [with_row(zeros(stacked(x.aval, slots)), zero, x) for x in (zero, *start)]
    state = [trips, zero, *stacks, *map(zeros, total_avals), *filled(flagged(of_carry, cotangents))]
    stages = _stages(halves.unknown, nonzero(flagged(of_carry, cotangents)))
    for n, reached in enumerate(stages, 1):
        stop = el.max_(el.sub(trips, n), 0) if n < len(stages) else zero
        state = flat_while(lambda s: el.gt(s[0], stop), partial(step_back, reached), state)  # noqa: B023
    _, totals, carry_cts = split(state, width + 3, len(total_avals))
    return [None] * cond_nconsts + with_zeros(of_body, totals, body_consts) + with_zeros(of_carry, carry_cts, init)
