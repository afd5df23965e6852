"""The Cauchy distribution."""

from __future__ import annotations

import math

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy.stats._common import log_probability, placement, quantile, standardised

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _standard_quantile(q: Array) -> Array:
    # The tangent's argument is kept small, where rounding it does no harm.
    central = abs(q - 0.5) < 0.25
    tail = 1 / lax.tan(math.pi * select(central, 0.25, lax.min(q, 1 - q)))
    return quantile(q, select(central, lax.tan(math.pi * (q - 0.5)), select(q < 0.5, -tail, tail)))


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale = standardised("cauchy.logpdf", x, loc, scale)
    # The square of a large z would overflow.
    large = abs(z) > 1
    size = select(large, abs(z), 1)
    return -2 * lax.log(size) - lax.log1p(lax.square(select(large, 1 / size, z))) - lax.log(math.pi * scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return jnp.arctan2(1, -standardised("cauchy.cdf", x, loc, scale)[0]) / math.pi


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return jnp.arctan2(1, standardised("cauchy.sf", x, loc, scale)[0]) / math.pi


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(cdf(x, loc, scale), sf(x, loc, scale))


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return log_probability(sf(x, loc, scale), cdf(x, loc, scale))


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `cdf` reaches `q`."""
    q, loc, scale = placement("cauchy.ppf", q, loc, scale)
    return loc + scale * _standard_quantile(q)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `sf` falls to `q`."""
    q, loc, scale = placement("cauchy.isf", q, loc, scale)
    return loc - scale * _standard_quantile(q)
