"""The gamma distribution of shape `a`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy._probability.poisson import log_poisson
from jiffy.scipy import special
from jiffy.scipy.stats._common import TAIL_TERMS, defined, log_tail, standardised

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, a = standardised("gamma.logpdf", x, loc, scale, a)
    outside = (z < 0) | (z == math.inf)
    z = select(outside, 1, z)
    # A small `a` would not survive having 1 taken off and put back.
    small = a < 1
    power = select(small, a, a - 1)
    correction = lax.log(select(small, a, 1)) - lax.log(select(small, z, 1))
    inside = select(small & (z == 0), math.inf, log_poisson(power, z, power - z) + correction)
    return defined(a > 0, select(outside, -math.inf, inside - lax.log(scale)))


def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, a, loc, scale))


def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _, a = standardised("gamma.cdf", x, loc, scale, a)
    return defined(a > 0, select(z <= 0, 0, special.gammainc(a, select(z <= 0, 1, z))))


def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _, a = standardised("gamma.sf", x, loc, scale, a)
    return defined(a > 0, select(z <= 0, 1, special.gammaincc(a, select(z <= 0, 1, z))))


def _log_lower_tail(z: Array, a: Array) -> Array:
    rest = a + 2 * TAIL_TERMS
    for n in reversed(range(TAIL_TERMS)):
        rest = a + 2 * n - (a + n) * z / (a + 2 * n + 1 + (n + 1) * z / rest)
    return logpdf(z, a) + lax.log(z) - lax.log(rest)


def _log_upper_tail(z: Array, a: Array) -> Array:
    rest = z - a + (2 * TAIL_TERMS + 1)
    for n in range(TAIL_TERMS, 0, -1):  # Legendre's continued fraction.
        rest = z - a + (2 * n - 1) - n * (n - a) / rest
    return logpdf(z, a) + lax.log(z / rest)


def logcdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _, a = standardised("gamma.logcdf", x, loc, scale, a)
    return log_tail(cdf(z, a), sf(z, a), (z > 0) & (z < a), _log_lower_tail, (z, a), (1, 2))


def logsf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, a = standardised("gamma.logsf", x, loc, scale, a)
    return log_tail(sf(z, a), cdf(z, a), (z > a + 1) & (z < math.inf), _log_upper_tail, (z, a), (3, 2))
