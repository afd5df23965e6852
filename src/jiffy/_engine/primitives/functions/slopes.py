"""The slopes of the scaled functions. Their closed forms cancel at large arguments, where asymptotic series step in."""

import itertools
import math
import operator

from jiffy._engine.primitives.functions import special, terms
from jiffy._engine.primitives.functions.terms import Term, exp, formula, lifted, polynomial, sign, sqrt, where

_i0e, _i1e = lifted(special.bessel_i0e), lifted(special.bessel_i1e)
BESSEL_ASYMPTOTIC_FROM, ERFCX_ASYMPTOTIC_FROM, TERMS = 30, 10, 16


@formula
def erfcx(x: Term) -> Term:
    odd_factorials = itertools.accumulate(range(-1, -2 * TERMS, -2), operator.mul)
    u = 0.5 / x / x
    far = u * polynomial(u, [float(k) for k in odd_factorials]) * (2 / math.sqrt(math.pi))
    return where(x > ERFCX_ASYMPTOTIC_FROM, far, 2 * x * terms.erfcx(x) - 2 / math.sqrt(math.pi))


def _far_bessel_slope(order: int, a: Term) -> Term:
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, TERMS)]
    series = itertools.accumulate(ratios, operator.mul, initial=1 / math.sqrt(2 * math.pi))
    return polynomial(1 / a, [-(k + 0.5) * c for k, c in enumerate(series)]) / a / sqrt(a)


@formula
def bessel_i0e(x: Term) -> Term:
    return where(abs(x) > BESSEL_ASYMPTOTIC_FROM, sign(x) * _far_bessel_slope(0, abs(x)), _i1e(x) - sign(x) * _i0e(x))


def i1_over_x(x: Term) -> Term:
    """For x within a tenth of zero."""
    return polynomial(x * x / 4, [0.5 / math.factorial(k) / math.factorial(k + 1) for k in range(6)])


@formula
def bessel_i1e(x: Term) -> Term:
    quotient = where(abs(x) < 0.1, i1_over_x(x) * exp(-sign(x) * x), _i1e(x) / x)
    return where(abs(x) > BESSEL_ASYMPTOTIC_FROM, _far_bessel_slope(1, abs(x)), _i0e(x) - sign(x) * _i1e(x) - quotient)
