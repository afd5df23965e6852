"""The standard normal distribution function, its logarithm and its inverse, for real floating arrays."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.primitives.functions import terms as t
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, exp, formula, log, polynomial, short_formula, where

ROOT_HALF, ROOT_PI, ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(math.pi), math.sqrt(2 * math.pi)
_TAIL = 0.125
_REST_OF_LOG_TWO = 2.3190468138462996e-17  # What a double leaves out.


@short_formula
def density(x: Term) -> Term:
    return exp(-0.5 * x * x) * (1 / ROOT_TWO_PI)


@short_formula
def probability(x: Term) -> Term:
    return 0.5 * t.erfc(x * -ROOT_HALF)


@short_formula
def _log_probability(x: Term) -> Term:
    scaled = 0.5 * t.erfcx(abs(x) * ROOT_HALF)
    return where(x < 0, log(scaled) - 0.5 * x * x, t.log1p(-scaled * exp(-0.5 * x * x)))


@short_formula
def _hazard(x: Term) -> Term:
    """The density over the probability."""
    return where(x < 0, 2 / ROOT_TWO_PI / t.erfcx(x * -ROOT_HALF), density(x) / probability(x))


def _tail_quantile(target: Term) -> Term:
    """From the logarithm of a probability in the lower tail: Abramowitz and Stegun's 26.2.22, then Halley's method."""
    root = t.sqrt(-2 * target)
    x = polynomial(root, (2.30753, 0.27061)) / polynomial(root, (1, 0.99229, 0.04481)) - root
    for _ in range(target.array.itemsize // 4):
        scaled = 0.5 * t.erfcx(x * -ROOT_HALF)
        step = (log(scaled) - 0.5 * x * x - target) * scaled * ROOT_TWO_PI
        x = x - step / (1 + 0.5 * step * (x + 1 / ROOT_TWO_PI / scaled))
    return x


@short_formula
def _quantile(p: Term) -> Term:
    # In the lower tail 2p - 1 would lose p.
    return where((p > 0) & (p < _TAIL), _tail_quantile(log(p)), t.erf_inv(2 * p - 1) * math.sqrt(2))


@formula
def _quantile_of_log(y: Term) -> Term:
    upper = y > math.log1p(-_TAIL)
    tail = _tail_quantile(where(upper, log(-t.expm1(y)), y))
    middle = t.erf_inv(t.expm1(y + math.log(2) + _REST_OF_LOG_TWO)) * math.sqrt(2)
    remote = t.sqrt(-y) * -math.sqrt(2)
    return t.first_of((y == 0, math.inf), (upper, -tail), (y > math.log(_TAIL), middle), (y < -1e18, remote), tail)


ndtr = by_formula("ndtr", "ndtr", probability, slope(density))
log_ndtr = by_formula("log_ndtr", "log_ndtr", _log_probability, slope(_hazard))
ndtri = by_formula(
    "ndtri",
    "ndtri",
    short_formula(lambda p: where(p < 0, math.nan, _quantile(p))),
    lambda g, out, p: lax.mul(g, lax.exp(0.5 * out * out) * ROOT_TWO_PI),
)
_by_mills_ratio = slope(formula(lambda x: t.erfcx(x * -ROOT_HALF) * (ROOT_TWO_PI / 2)))
ndtri_exp = by_formula("ndtri_exp", None, _quantile_of_log, lambda g, out, y: _by_mills_ratio(g, None, out))
