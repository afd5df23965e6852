"""The normal distribution cut to the range from `a` to `b`, which are in standard deviations from `loc`."""

from __future__ import annotations

import math

from jiffy import lax, nn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined, log_probability, standardised

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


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
