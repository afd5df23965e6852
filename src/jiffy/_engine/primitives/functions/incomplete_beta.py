"""The regularised incomplete beta function, by the continued fraction of DiDonato and Morris (1992)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jiffy._engine.primitives.functions import stirling
from jiffy._engine.primitives.functions.iteration import continued_fraction
from jiffy._engine.primitives.functions.terms import Term, exp, first_of, formula, lgamma, log, log1p, minimum, where


def _surplus(a: Term, b: Term, x: Term) -> Term:
    return x * b - (1 - x) * a


def _log_kernel(a: Term, b: Term, x: Term) -> Term:
    """log(x**a * (1 - x)**b / beta(a, b))."""
    total, surplus = a + b, _surplus(a, b, x)
    spread = (log(a) + log(b) - log(total)) / 2 - stirling.HALF_LOG_TWO_PI
    remainders = stirling.remainder(total) - stirling.remainder(a) - stirling.remainder(b)
    deviances = stirling.deviance(a, x * total, surplus) + stirling.deviance(b, (1 - x) * total, -surplus)
    return spread + remainders - deviances


@formula
def betainc(a: Term, b: Term, x: Term) -> Term:
    # The fraction converges quickly on the near side of the mean. The far side is its mirror image.
    mirrored = x > (a + 1) / (a + b + 2)
    p, q, t = where(mirrored, b, a), where(mirrored, a, b), where(mirrored, 1 - x, x)
    lead = 1 + where(mirrored, 1.0, -1.0) * _surplus(a, b, x)

    def terms(m: Term) -> Sequence[Term]:
        share = t / (p + (2 * m - 1))
        denominator = m + m * (q - m) * share + (p + m) / (p + (2 * m + 1)) * (lead + m * (2 - t))
        return q - m, (p + (m - 1)) * share * (p + q + (m - 1)) * share * m, denominator

    starts, ends = (b == 0) | (a == math.inf), (a == 0) | (b == math.inf)
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(starts & ends)
    tail = continued_fraction(p * lead / (p + 1), terms, valid & ~starts & ~ends) * exp(_log_kernel(a, b, x))
    inside = where(mirrored, 1 - tail, tail)
    return first_of((~valid, math.nan), (x == 0, 0), (x == 1, 1), (starts, 0), (ends, 1), inside)


@formula
def density(a: Term, b: Term, x: Term) -> Term:
    """The derivative by x."""
    powers = x ** (a - 1) * (1 - x) ** (b - 1)
    at_ends = powers * exp(minimum(lgamma(a + b) - lgamma(a) - lgamma(b), 700))  # Finite, as the powers may be 0.
    return where((x == 0) | (x == 1), at_ends, exp(_log_kernel(a, b, x) - log(x) - log1p(-x)))
