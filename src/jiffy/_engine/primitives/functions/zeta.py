"""The Hurwitz zeta function by Euler-Maclaurin summation, and polygamma from it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jiffy._engine.primitives.functions.iteration import iterate
from jiffy._engine.primitives.functions.stirling import bernoulli_numbers
from jiffy._engine.primitives.functions.terms import (
    Term,
    alternating,
    digamma,
    exp,
    first_of,
    formula,
    is_pole,
    is_whole,
    lgamma,
    where,
)

DIRECT_TERMS, CORRECTIONS = 10, 10


def continued_zeta(s: Term, q: Term | float, wanted: Term) -> Term:
    """The sum of (q + k) ** -s, or its analytic continuation for s down to about -1."""

    def step(n: Term, total: Term, base: Term) -> Sequence[Term]:
        return (n < DIRECT_TERMS) | (base < DIRECT_TERMS - 1), total + base**-s, base + 1

    total, base = iterate(step, (0, q), wanted, s)
    numbers, tail = bernoulli_numbers(2 * CORRECTIONS + 1), 0 * s
    for k in range(2 * CORRECTIONS, 0, -2):
        tail = float(numbers[k] / math.factorial(k)) + tail * ((s + (k - 1)) / base * ((s + k) / base))
    leading = base ** (1 - s)
    return total + where(leading == 0, 0, leading * (1 / (s - 1) + (0.5 + tail * s / base) / base))


@formula
def zeta(s: Term, q: Term) -> Term:
    usual = continued_zeta(s, q, (s > 1) & ~is_pole(q) & ((q > 0) | is_whole(s)))
    return first_of(
        (s == 1, math.inf), (s < 1, math.nan), (is_pole(q), math.inf), ((q > 0) | is_whole(s), usual), math.nan
    )


@formula
def polygamma(m: Term, x: Term) -> Term:
    higher = -alternating(m) * exp(lgamma(m + 1)) * zeta(m + 1, x)
    return first_of(((m < 0) | ~is_whole(m), math.nan), (m == 0, digamma(x)), higher)
