"""The regularised incomplete gamma functions P and Q, and their derivatives.

All of them come from the logarithm of one tail, which neither underflows nor loses the other tail's digits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jiffy._engine.primitives.functions import special, stirling
from jiffy._engine.primitives.functions.iteration import seldom, summed
from jiffy._engine.primitives.functions.terms import (
    Term,
    erfcx,
    exp,
    expm1,
    first_of,
    formula,
    lgamma,
    lifted,
    log,
    log1p,
    polynomial,
    sqrt,
    where,
)

# Near x = a the series need about 9 * sqrt(a) terms. From here Temme's uniform expansion takes over (DLMF 8.12).
UNIFORM_FROM = 2e4
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600, -281 / 151559100),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840, 1 / 1296),
)
# lgamma(1 + a) / a as a power series: Euler's constant, then zeta(k) / k.
_LGAMMA_AT_ONE = (
    -0.5772156649015329,
    math.pi**2 / 12,
    -1.2020569031595942 / 3,
    math.pi**4 / 360,
    -1.03692775514337 / 5,
    math.pi**6 / 5670,
    -1.008349277381923 / 7,
)


def _large_log_kernel(a: Term, x: Term) -> Term:
    return log(a) / 2 - stirling.HALF_LOG_TWO_PI - stirling.series_remainder(a) - stirling.deviance(a, x, x - a)


def _log_kernel(a: Term, x: Term) -> Term:
    """log(x**a * exp(-x) / gamma(a))."""
    is_small = a < stirling.LARGE
    return where(is_small, a * log(x) - x - lgamma(a), seldom(~is_small, _large_log_kernel, a, x))


def _is_uniform(a: Term, x: Term) -> Term:
    return (a > UNIFORM_FROM) & (abs(x - a) < 0.2 * a)


def _is_upper(a: Term, x: Term) -> Term:
    """Whether the tail that `_log_tail` gives is Q."""
    return (x > a + 1) & (x > 2)


def _uniform_log_tail(a: Term, x: Term) -> Term:
    u, side = (x - a) / a, where(_is_upper(a, x), 1.0, -1.0)
    eta = u * sqrt(2 * stirling.log1p_shortfall(u))
    correction = polynomial(1 / a, [polynomial(eta, row) for row in _TEMME]) / sqrt(2 * math.pi * a)
    return log(erfcx(side * eta * sqrt(a / 2)) / 2 + side * correction) - a * eta * eta / 2


def _small_log_lead(a: Term, x: Term) -> Term:
    """log(x**a / gamma(a + 1))."""
    return a * log(x) - where(a < 0.01, a * polynomial(a, _LGAMMA_AT_ONE), lgamma(a + 1))


def _log_tail(a: Term, x: Term) -> Term:
    upper, uniform, small = _is_upper(a, x), _is_uniform(a, x), a < 1
    start = 1 / (x - a + 1)

    def ratio(n: Term, previous: Term) -> Sequence[Any]:
        # Legendre's continued fraction for Q, or a series for P less its leading 1. For a small a that is the
        # alternating series, whose terms shrink with a as Q does.
        current = 1 / (x - a + (2 * n + 1) + n * (a - n) * previous)
        lower = where(small, -x / (n + 1) * (a + n) / (a + (n + 1)), x / (a + (n + 1)))
        return (where(upper, n - a, 1),), where(upper, n * previous * current, lower), current

    first = where(upper, start, where(small, -a * x, x) / (a + 1))
    total = summed(first, ratio, (start,), ~uniform & (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf))
    kernel = _log_kernel(a, x)
    return first_of(
        (uniform, seldom(uniform, _uniform_log_tail, a, x)),
        (upper, kernel + log(total)),
        where(small, seldom(small, _small_log_lead, a, x), kernel - log(a)) + log1p(total),
    )


def _with_edges(a: Term, x: Term, inside: Term, at_start: float, at_end: float) -> Term:
    """`at_start` is the result where all the mass lies above x, and `at_end` where none does."""
    starts, ends = (x == 0) | (a == math.inf), (a == 0) | (x == math.inf)
    return first_of((~((a >= 0) & (x >= 0)) | starts & ends, math.nan), (starts, at_start), (ends, at_end), inside)


@formula
def igamma(a: Term, x: Term) -> Term:
    tail = _log_tail(a, x)
    return _with_edges(a, x, where(_is_upper(a, x), -expm1(tail), exp(tail)), 0, 1)


@formula
def igammac(a: Term, x: Term) -> Term:
    tail = _log_tail(a, x)
    return _with_edges(a, x, where(_is_upper(a, x), exp(tail), -expm1(tail)), 1, 0)


@formula
def density(a: Term, x: Term) -> Term:
    """The derivative of P by x."""
    at_zero = x ** (a - 1) * exp(-x - lgamma(a))
    return first_of((x == 0, at_zero), (x == math.inf, 0), exp(_log_kernel(a, x) - log(x)))


@formula
def _scaled_igamma(a: Term, x: Term, log_scale: Term) -> Term:
    """P / exp(log_scale), up to a term that does not change with a."""
    return where(_is_upper(a, x), -1.0, 1.0) * exp(_log_tail(a, x) - log_scale)


_scaled_slope = lifted(special.derivative, of=_scaled_igamma, by=(0,))


@formula
def igamma_grad_a(a: Term, x: Term) -> Term:
    return _with_edges(a, x, _scaled_slope(a, x, 0), 0, 0)


@formula
def random_gamma_grad(a: Term, x: Term) -> Term:
    return _with_edges(a, x, -_scaled_slope(a, x, _log_kernel(a, x) - log(x)), 0, math.nan)
