"""The exponential distribution, which starts at `loc` and has mean `loc + scale`."""

from __future__ import annotations

import math

from jiffy import lax, nn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy.stats._common import placement, quantile, standardised

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale = standardised("expon.logpdf", x, loc, scale)
    return select(z < 0, -math.inf, -z - lax.log(scale))


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return -lax.expm1(logsf(x, loc, scale))


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return lax.exp(logsf(x, loc, scale))


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return nn.log1mexp(-logsf(x, loc, scale))


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z = standardised("expon.logsf", x, loc, scale)[0]
    return -select(z < 0, 0, z)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `cdf` reaches `q`."""
    q, loc, scale = placement("expon.ppf", q, loc, scale)
    return quantile(q, loc - scale * lax.log1p(-q))
