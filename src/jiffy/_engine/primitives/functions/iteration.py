"""Iteration in formulas: each element runs until it is done, and then keeps its result while the others go on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import concrete_value
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import broadcast_shape, stretch
from jiffy._engine.primitives.basic.reductions import reduce_or
from jiffy._engine.primitives.calls.control import flat_if, flat_while
from jiffy._engine.primitives.functions.terms import Term, frozen, maximum, where

# An element that needs more steps than this comes out as NaN, so that no input can hang a program.
MOST_STEPS = 100_000
NEGLIGIBLE = 2.0**-56
# How long a series that has ended goes on for its derivative's sake, which need not converge.
LONGEST_SLOPE = 1000


def iterate(step: Callable[..., Sequence[Any]], state: Sequence[Any], wanted: Term, *operands: Term) -> list[Term]:
    """Repeat `again, *state = step(n, *state)` for n = 1, 2, ... on the elements that are `wanted`.

    The state takes the shape that it, `wanted` and the `operands` which `step` reads have together.
    """
    arrays = [x.array if type(x) is Term else constant(x, dtypes.float64) for x in (wanted, *state)]
    shape = broadcast_shape("iterate", [x.aval for x in (*arrays, *(x.array for x in operands))])

    def unfinished(carry: list[Array]) -> Array:
        running = reduce_or(carry[1], tuple(range(len(shape)))) if shape else carry[1]
        return el.and_(running, el.le(carry[0], MOST_STEPS))

    def advance(carry: list[Array]) -> list[Array]:
        n, running, *old = map(Term, carry)
        again, *new = step(n, *old)
        return [x.array for x in (n + 1, running & again, *(where(running, a, b) for a, b in zip(new, old)))]

    carry = [constant(1, dtypes.float64), *(stretch(x, shape) for x in arrays)]
    known = concrete_value(unfinished(carry))  # An eager loop that no element wants is not worth compiling.
    if known is None or known:
        carry = flat_while(unfinished, advance, carry)
    return [where(Term(carry[1]), math.nan, Term(x)) for x in carry[2:]]


def seldom(wanted: Term, function: Callable[..., Term], *operands: Term) -> Term:
    """`function(*operands)`, or zeros if no element is wanted."""
    arrays = [x.array for x in operands]
    program = trace_flat(lambda *xs: [function(*map(Term, xs)).array], [x.aval for x in arrays])
    return Term(flat_if(reduce_or(wanted.array, range(wanted.array.ndim)), program, arrays)[0])


def summed(
    first: Term,
    ratio: Callable[..., Sequence[Any]],
    state: Sequence[Any],
    wanted: Term,
    *operands: Term,
    at_least: Term | None = None,
) -> Term:
    """The sum of a series from its first term, where `factors, rest, *state = ratio(n, *state)` and term n is the one
    before it times `rest` and each of the `factors`.

    A factor may pass through zero and end the series, but not the series' derivative. So convergence is judged on a
    bound that counts small factors as 1. It is not judged before `at_least` terms.
    """

    def step(n: Term, total: Term, term: Term, bound: Term, *rest: Term) -> Sequence[Any]:
        factors, change, *following = ratio(n, *rest)
        term, bound = term * change, bound * abs(frozen(change))
        for factor in factors:
            term, bound = term * factor, bound * maximum(abs(frozen(factor)), 1)
        again = (bound > NEGLIGIBLE * abs(total)) & ((term != 0) | (n < LONGEST_SLOPE))
        return again if at_least is None else again | (n <= at_least + 1), total + term, term, bound, *following

    return iterate(step, (first, first, abs(frozen(first)), *state), wanted, *operands)[0]


def continued_fraction(first: Term, terms: Callable[[Term], Sequence[Any]], wanted: Term, *operands: Term) -> Term:
    """1 / (first + a1 / (b1 + a2 / (b2 + ...))) by Steed's method, where `terms(n)` is (factor, a_n / factor, b_n)."""

    def ratio(n: Term, previous: Term) -> Sequence[Any]:
        factor, rest, denominator = terms(n)
        current = 1 / (denominator + factor * rest * previous)
        return (factor,), -rest * previous * current, current

    return summed(1 / first, ratio, (1 / first,), wanted, *operands)
