"""The Gumbel distribution of maxima, whose long tail is on the right."""

from __future__ import annotations

import math

from jiffy import lax, nn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy.stats._common import placement, standardised

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale = standardised("gumbel_r.logpdf", x, loc, scale)
    return select(z == -math.inf, -math.inf, -z - lax.exp(-z) - lax.log(scale))


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, loc, scale))


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return -lax.exp(-standardised("gumbel_r.logcdf", x, loc, scale)[0])


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return lax.exp(logcdf(x, loc, scale))


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return -lax.expm1(logcdf(x, loc, scale))


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z = standardised("gumbel_r.logsf", x, loc, scale)[0]
    # Far out, exp(-z) is the whole tail to every digit, and then underflows.
    far = z > 40
    return select(far, -z, nn.log1mexp(lax.exp(-select(far, 0, z))))


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `cdf` reaches `p`."""
    p, loc, scale = placement("gumbel_r.ppf", p, loc, scale)
    return loc - scale * lax.log(-lax.log(p))
