"""The inverses of the incomplete gamma and beta functions. Their derivatives follow from those of the functions."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.functions import incomplete_beta, incomplete_gamma, special, terms as t
from jiffy._engine.primitives.functions.iteration import iterate
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, exp, first_of, formula, lgamma, log, where
from jiffy._probability import normal
from jiffy.scipy.special._arguments import reals

_NEWTON_STEPS = 40  # After these the bracket is only halved, which takes 63 more steps at most.
_ndtri = t.lifted(normal.ndtri)


def _positive_root(
    miss_and_slope: Callable[[Term], tuple[Term, Term]], start: Term, highest: float, wanted: Term
) -> Term:
    """Where a rising function crosses zero, by Newton's method in log(x) inside a bracket. The slope is by log(x)."""

    def step(n: Term, x: Term, low: Term, high: Term) -> Sequence[Term]:
        miss, steepness = miss_and_slope(x)
        low, high = where(miss < 0, x, low), where(miss < 0, high, x)
        change = where(miss == 0, 0, -miss / steepness)
        newton = x * exp(change)
        arrived = (abs(change) < 1e-9) & (abs(miss) < 1e-8) | (abs(change) < 2e-16) & (steepness < math.inf)
        trusted = arrived | (newton > low) & (newton < high) & (n < _NEWTON_STEPS)
        return ~arrived & (high - low > 1e-15 * high), where(trusted, newton, t.sqrt(low) * t.sqrt(high)), low, high

    return iterate(step, (start, sys.float_info.min, highest), wanted)[0]


def _gamma_quantile(a: Term, below: Term, above: Term) -> Term:
    """The point with these probabilities below and above it. The smaller is exact, and is the one to be matched."""
    upper = above < below
    target, side = where(upper, above, below), where(upper, -1.0, 1.0)

    def miss_and_slope(x: Term) -> tuple[Term, Term]:
        tail = where(upper, incomplete_gamma.igammac(a, x), incomplete_gamma.igamma(a, x))
        return side * log(tail / target), x * incomplete_gamma.density(a, x) / tail

    # The first term of the series gives a lower bound, and Wilson and Hilferty's cube root a guess for a large `a`.
    least = exp((where(upper, t.log1p(-above), log(below)) + lgamma(a + 1)) / a)
    root = 1 - 1 / (9 * a) + side * _ndtri(target) / (3 * t.sqrt(a))
    start = where(a > 1, t.maximum(least, a * root * root * root), least)
    valid = (a > 0) & (a < math.inf) & (target > 0)
    x = _positive_root(miss_and_slope, start, sys.float_info.max, valid & (start > 0))
    return first_of((~(a >= 0), math.nan), (below == 0, 0), (above == 0, math.inf), (valid, x), math.nan)


def _gamma_inverse(name: str, quantile: Callable[[Term, Term], Term], sign: int) -> Any:
    by_level = slope(formula(lambda a, x: sign / incomplete_gamma.density(a, x)))
    return by_formula(
        name,
        None,  # SciPy's loses digits in the lower tail when `a` is large.
        formula(quantile),
        lambda g, out, a, y: lax.mul(g, lax.random_gamma_grad(a, out)),
        lambda g, out, a, y: by_level(g, None, a, out),
    )


_gammaincinv = _gamma_inverse("gammaincinv", lambda a, y: _gamma_quantile(a, y, 1 - y), 1)
_gammainccinv = _gamma_inverse("gammainccinv", lambda a, y: _gamma_quantile(a, 1 - y, y), -1)


def gammaincinv(a: ArrayLike, y: ArrayLike) -> Array:
    """The `x` at which `gammainc(a, x)` is `y`."""
    return _gammaincinv(*reals("gammaincinv", a, y))


def gammainccinv(a: ArrayLike, y: ArrayLike) -> Array:
    """The `x` at which `gammaincc(a, x)` is `y`."""
    return _gammainccinv(*reals("gammainccinv", a, y))


@formula
def _beta_quantile(a: Term, b: Term, y: Term) -> Term:
    # The mirror image keeps the digits of 1 - y and loses those of x, so it pays where x is the larger of the two.
    mirrored = (y > 0.5) & (incomplete_beta.betainc(a, b, 1 - y) < y)
    p, q, target = where(mirrored, b, a), where(mirrored, a, b), where(mirrored, 1 - y, y)

    def miss_and_slope(x: Term) -> tuple[Term, Term]:
        tail = incomplete_beta.betainc(p, q, x)
        return log(tail / target), x * incomplete_beta.density(p, q, x) / tail

    power_law = exp((log(target) + lgamma(p + 1) + lgamma(q) - lgamma(p + q)) / p)
    normal_odds = p / q * exp(_ndtri(target) * t.sqrt(1 / p + 1 / q))
    start = where((p > 1) & (q > 1), normal_odds / (1 + normal_odds), t.minimum(power_law, 0.5))
    valid = (a > 0) & (b > 0) & (y >= 0) & (y <= 1)
    inside = valid & (a + b < math.inf) & (target > 0)
    x = _positive_root(miss_and_slope, start, 1, inside & (start > 0))
    return first_of((valid & t.is_whole(y), y), (inside, where(mirrored, 1 - x, t.minimum(x, 1))), math.nan)


def _at_quantile(rate: Callable[[Term, Term, Term], Term]) -> Any:
    """The partial whose slope is a formula of `a`, `b` and the result."""
    partial = slope(formula(rate))
    return lambda g, out, a, b, y: partial(g, None, a, b, out)


def _by_shape(position: int) -> Any:
    growth = t.lifted(special.derivative, of=incomplete_beta.betainc, by=(position,))
    return _at_quantile(lambda a, b, x: where(t.is_whole(x), 0, -growth(a, b, x) / incomplete_beta.density(a, b, x)))


_betaincinv = by_formula(
    "betaincinv",
    None,  # SciPy's stops at the least normal number, and is NaN in parts of the lower tail.
    _beta_quantile,
    _by_shape(0),
    _by_shape(1),
    _at_quantile(lambda a, b, x: 1 / incomplete_beta.density(a, b, x)),
)


def betaincinv(a: ArrayLike, b: ArrayLike, y: ArrayLike) -> Array:
    """The `x` at which `betainc(a, b, x)` is `y`."""
    return _betaincinv(*reals("betaincinv", a, b, y))
