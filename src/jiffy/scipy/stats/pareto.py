"""The Pareto distribution, whose tail falls as the power `-b`."""

from __future__ import annotations

import math

from jiffy import lax, nn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy.stats._common import defined, placement, quantile, standardised

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, b = standardised("pareto.logpdf", x, loc, scale, b)
    return defined(b > 0, select(z < 1, -math.inf, lax.log(b / scale) - (b + 1) * lax.log(select(z < 1, 1, z))))


def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, b, loc, scale))


def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return -lax.expm1(logsf(x, b, loc, scale))


def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return lax.exp(logsf(x, b, loc, scale))


def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return nn.log1mexp(-logsf(x, b, loc, scale))


def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, b = standardised("pareto.logsf", x, loc, scale, b)
    return defined(b > 0, -b * lax.log(select(z < 1, 1, z)))


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `cdf` reaches `q`."""
    q, loc, scale, b = placement("pareto.ppf", q, loc, scale, b)
    return defined(b > 0, quantile(q, loc + scale * lax.exp(-lax.log1p(-q) / b)))
