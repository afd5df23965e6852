"""The confluent and the Gauss hypergeometric functions.

Each sums its series as far from zero as that is safe, and carries the result on by Taylor steps along its differential
equation. Unlike the connection formulas, that has no special cases at whole parameters, so it differentiates anywhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.functions import terms as t
from jiffy._engine.primitives.functions.iteration import iterate, summed
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, exp, first_of, formula, is_pole, lgamma, minimum, where
from jiffy.scipy.special._arguments import reals
from jiffy.scipy.special._gamma import gamma_sign

TAYLOR_TERMS = 40


def _series(first: Term, tops: Sequence[Term], bottom: Term, x: Term, wanted: Term) -> Term:
    def ratio(n: Term) -> Sequence[Any]:
        below = bottom + (n - 1)
        # A polynomial may end before a zero below. Past its end, the terms must stay zero.
        return [top + (n - 1) for top in tops], x / (n * where(below == 0, 1, below))

    # Terms can shrink to nothing and then grow again while the bottom parameter is still negative.
    return summed(first, ratio, (), wanted, x, bottom, *tops, at_least=-bottom)


def _taylor_step(equation: Sequence[Any], h: Term, value: Term, rate: Term, wanted: Term) -> list[Term]:
    """The value and the slope, a step h along (p0 + p1 t + p2 t**2) y'' + (q0 + q1 t) y' + r y = 0."""
    p0, p1, p2, q0, q1, r = equation

    def step(n: Term, behind: Term, current: Term, total: Term, total_rate: Term) -> Sequence[Term]:
        # `current` is the coefficient of t**n times h**(n - 1), and `behind` the one before it at the same power.
        k = n - 1
        following = -((p1 * k + q0) * n * current + ((p2 * (k - 1) + q1) * k + r) * behind) * (h / p0) / (n * (n + 1))
        return n < TAYLOR_TERMS, current * h, following, total + following * h, total_rate + (n + 1) * following

    return iterate(step, (value, rate, value + rate * h, rate), wanted)[2:]


def _follow(
    equation: Callable[[Term], Sequence[Any]],
    stride: Callable[[Term], Term],
    start: Term,
    end: Term,
    value: Term,
    rate: Term,
    wanted: Term,
) -> Term:
    """Carry a solution from `start` to `end`, in steps no longer than `stride` allows at each place."""

    def step(n: Term, place: Term, value: Term, rate: Term) -> Sequence[Term]:
        longest = t.frozen(stride(place))
        further = abs(end - place) > longest
        following = where(further, t.frozen(place + t.sign(end - place) * longest), end)
        return further, following, *_taylor_step(equation(place), following - place, value, rate, place != end)

    return iterate(step, (start, value, rate), wanted)[1]


def _is_infinite(tops: Sequence[Term], bottom: Term) -> Term:
    """Whether the series divides by zero before it ends."""
    infinite = is_pole(bottom)
    for top in tops:
        infinite = infinite & ~(is_pole(top) & (top >= bottom))
    return infinite


@formula
def _confluent(a: Term, b: Term, x: Term) -> Term:
    # Kummer's transformation makes the argument positive. Its factor exp(x) goes in two halves, to stay in range.
    mirrored = (x < 0) & ~is_pole(a) & ~is_pole(b)
    top, half = where(mirrored, b - a, a), where(mirrored, exp(x / 2), 1)
    z = where(mirrored, -x, x)
    distant = mirrored & (z > 700) & (z > abs(a * (a - b + 1))) & ~is_pole(top)
    usable = ~distant & (z < 1400) | ~mirrored
    # With a negative top parameter the series cancels, up to where the solution stops oscillating.
    cancels = (top < -2) & (b > 0) & (z > 0) & (z < 1400) & ~(is_pole(top) & (z > 2 * b - 4 * top))
    start = where(cancels, minimum(z, t.frozen(2 * (b + 1) / -top)), z)
    stepping = usable & (start < z)
    value = _series(half, [top], b, start, usable)
    rate = top / b * _series(half, [top + 1], b + 1, start, stepping)
    value = _follow(
        lambda s: (s, 1, 0, b - s, -1, -top),
        lambda s: minimum(minimum(s * minimum(3 / b, 0.25), 3), 2 * t.sqrt(s / -top)),
        *(start, z, value, rate, stepping),
    )
    tail = summed(t.ONE, lambda n: ((a + (n - 1), a - b + n), 1 / (n * z)), (), distant)
    tail = tail * gamma_sign(b) * gamma_sign(top) * exp(lgamma(b) - lgamma(top) - a * t.log(z))
    return first_of((_is_infinite([a], b), math.inf), (distant, tail), (usable, value * half), math.nan)


def _gauss_sum(a: Term, b: Term, c: Term) -> Term:
    """The function at 1."""
    excess = c - a - b
    size = exp(lgamma(c) + lgamma(excess) - lgamma(c - a) - lgamma(c - b))
    signed = size * gamma_sign(c) * gamma_sign(c - a) * gamma_sign(c - b)
    return first_of((excess <= 0, math.inf), (is_pole(c - a) | is_pole(c - b), 0), signed)


@formula
def _gauss(a: Term, b: Term, c: Term, x: Term) -> Term:
    # Pfaff's transformation for x < 0, or Euler's, leaves the solution that is singular at 1 the smaller one there.
    # The exception is a function that is a polynomial in one of its forms: that form is chosen, and summed.
    polynomial, hidden = is_pole(a) | is_pole(b), is_pole(c - a) | is_pole(c - b)
    swap = first_of((polynomial, is_pole(b) & (~is_pole(a) | (b > a))), (hidden, is_pole(c - a)), b < a)
    lead, other = where(swap, b, a), where(swap, a, b)
    pfaff, euler = (x < 0) & ~is_pole(c), (x > 0.5) & ((c < a + b) | hidden) & ~polynomial
    p, q = where(euler, c - lead, lead), where(pfaff | euler, c - other, other)
    z, gap = where(pfaff, x / (x - 1), x), where(pfaff, 1 / (1 - x), 1 - x)
    factor = (1 - x) ** first_of((pfaff, -lead), (euler, c - a - b), 0)

    direct = (is_pole(p) | is_pole(q)) & ((x >= 1) | (c < p + q) | is_pole(c))
    usable = ~_is_infinite([a, b], c) & (polynomial | (x < 1)) & (abs(x) < math.inf)
    safe = where((minimum(p, q) < -2) & (c > 0), minimum(2 * (c + 1) / abs(p * q), 0.5), 0.5)
    start = where(direct | (z <= safe), z, t.frozen(1 - (1 - safe)))
    stepping = usable & (start < z)
    value = _series(t.ONE, [p, q], c, start, usable)
    rate = p * q / c * _series(t.ONE, [p + 1, q + 1], c + 1, start, stepping)
    # The steps run in the gap 1 - z, which keeps its digits near the singular point.
    value = _follow(
        lambda s: (s * (1 - s), 1 - 2 * s, -1, (p + q + 1) * (1 - s) - c, -(p + q + 1), -p * q),
        lambda s: minimum(s, 1 - s) * minimum(3 / (abs(p) + abs(q) + abs(c)), 0.25),
        *(1 - start, gap, value, -rate, stepping),
    )
    outside = first_of((_is_infinite([a, b], c) | (x > 1), math.inf), (x == 1, _gauss_sum(a, b, c)), math.nan)
    return where(usable, where(pfaff | euler, factor * value, value), outside)


_hyp1f1: Any = by_formula(
    "hyp1f1",
    "hyp1f1",
    _confluent,
    slope(_confluent, 0),
    slope(_confluent, 1),
    lambda g, out, a, b, x: lax.mul(g, a / b * _hyp1f1(a + 1, b + 1, x)),
)
_hyp2f1: Any = by_formula(
    "hyp2f1",
    "hyp2f1",
    _gauss,
    *(slope(_gauss, n) for n in range(3)),
    lambda g, out, a, b, c, x: lax.mul(g, a * b / c * _hyp2f1(a + 1, b + 1, c + 1, x)),
)


def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Kummer's confluent hypergeometric function."""
    return _hyp1f1(*reals("hyp1f1", a, b, x))


def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Gauss's hypergeometric function, for `x` up to 1. Beyond that it is infinite unless it is a polynomial."""
    return _hyp2f1(*reals("hyp2f1", a, b, c, x))
