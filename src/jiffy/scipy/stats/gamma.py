"""The gamma distribution of shape `a`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.elementwise import select
from jiffy.random._poisson_density import log_poisson
from jiffy.scipy import special
from jiffy.scipy.stats._common import log_probability, standardised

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
    return select(outside, -math.inf, inside - lax.log(scale))


def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, a, loc, scale))


def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _, a = standardised("gamma.cdf", x, loc, scale, a)
    return select(z <= 0, 0, special.gammainc(a, select(z <= 0, 1, z)))


def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _, a = standardised("gamma.sf", x, loc, scale, a)
    return select(z <= 0, 1, special.gammaincc(a, select(z <= 0, 1, z)))


def logcdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(cdf(x, a, loc, scale), sf(x, a, loc, scale))


def logsf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return log_probability(sf(x, a, loc, scale), cdf(x, a, loc, scale))
