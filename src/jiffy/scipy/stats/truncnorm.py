"""The normal distribution cut to the range from `a` to `b`, which are in standard deviations from `loc`."""

from __future__ import annotations

import math
from collections.abc import Callable

from jiffy import lax, nn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy._engine.primitives.functions import terms as t
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, formula, where
from jiffy._probability import normal
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined, log_probability, placement, standardised

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


# A bound this many standard deviations farther out cuts off nothing, and unlike infinity it has a derivative.
_REMOTE = 40


def _log_mass(low: Array, high: Array) -> Array:
    """The logarithm of the standard normal probability between two bounds."""
    mirrored = low > -high
    low, high = select(mirrored, -high, low), select(mirrored, -low, high)
    straddles = high > 0
    top = select(straddles, 0, high)
    low = select(low < top - _REMOTE, top - _REMOTE, low)
    high = select(straddles & (high < _REMOTE), high, _REMOTE)
    one_sided = special.log_ndtr(top) + nn.log1mexp(special.log_ndtr(top) - special.log_ndtr(low))
    between = (lax.erf(high / math.sqrt(2)) - lax.erf(low / math.sqrt(2))) / 2
    return select(straddles, log_probability(between, special.ndtr(low) + special.ndtr(-high)), one_sided)


def _log_share_below(z: Array, a: Array, b: Array) -> Array:
    outside = (z <= a) | (z >= b)
    cut, low, high = select(outside, 0, z), select(outside, -1, a), select(outside, 1, b)
    share = nn.log_sigmoid(_log_mass(low, cut) - _log_mass(cut, high))
    return defined(a < b, select(z <= a, -math.inf, select(z >= b, 0, share)))


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, a, b = standardised("truncnorm.logpdf", x, loc, scale, a, b)
    inside = lax.square(z) * -0.5 - (_log_mass(a, b) + lax.log(scale) + math.log(2 * math.pi) / 2)
    return defined(a < b, select((z < a) | (z > b), -math.inf, inside))


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, a, b, loc, scale))


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _, a, b = standardised("truncnorm.logcdf", x, loc, scale, a, b)
    return _log_share_below(z, a, b)


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, a, b = standardised("truncnorm.logsf", x, loc, scale, a, b)
    return _log_share_below(-z, -b, -a)


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return lax.exp(logcdf(x, a, b, loc, scale))


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return lax.exp(logsf(x, a, b, loc, scale))


_log_ndtr, _ndtri_exp = t.lifted(normal.log_ndtr), t.lifted(normal.ndtri_exp)


def _log_mix(q: Term, a: Term, b: Term) -> Term:
    """The logarithm of (1 - q) ndtr(a) + q ndtr(b)."""
    first, second = t.log1p(-q) + _log_ndtr(a), t.log(q) + _log_ndtr(b)
    return t.maximum(first, second) + t.log1p(t.exp(-abs(first - second)))


@formula
def _standard_quantile(q: Term, a: Term, b: Term) -> Term:
    below, above = _log_mix(q, a, b), _log_mix(q, -a, -b)
    x = where(below < above, 1.0, -1.0) * _ndtri_exp(t.minimum(below, above))
    return t.first_of((~(a < b), math.nan), (q == 0, a), (q == 1, b), t.minimum(t.maximum(x, a), b))


def _relative_density(z: Term, x: Term) -> Term:
    return t.first_of((z == x, 1), (abs(z) == math.inf, 0), t.exp((x - z) * (x + z) / 2))


def _by_level(q: Term, a: Term, b: Term, x: Term) -> Term:
    """The probability between the bounds over the density at x, from the tail in which it does not cancel."""
    low, high = where(a > -b, -b, a), where(a > -b, -a, b)
    return -t.expm1(_log_ndtr(low) - _log_ndtr(high)) * t.exp(_log_ndtr(high) + x * x / 2) * normal.ROOT_TWO_PI


def _partial(rate: Callable[..., Term]) -> Callable[..., Array]:
    """The partial whose slope is a formula of the operands and the result."""
    return lambda g, out, *operands: slope(rate)(g, None, *operands, out)


_quantile = by_formula(
    "truncated_normal_quantile",
    None,
    _standard_quantile,
    _partial(formula(_by_level)),
    _partial(formula(lambda q, a, b, x: where(q == 1, 0, (1 - q) * _relative_density(a, x)))),
    _partial(formula(lambda q, a, b, x: where(q == 0, 0, q * _relative_density(b, x)))),
)


def ppf(q: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value with probability `q` below it."""
    q, loc, scale, a, b = placement("truncnorm.ppf", q, loc, scale, a, b)
    return loc + scale * _quantile(q, a, b)


def isf(q: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value with probability `q` above it."""
    q, loc, scale, a, b = placement("truncnorm.isf", q, loc, scale, a, b)
    return loc - scale * _quantile(q, -b, -a)
