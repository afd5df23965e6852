"""The logistic distribution."""

from __future__ import annotations

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.scipy import special
from jiffy.scipy.stats._common import placement, standardised

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale = standardised("logistic.logpdf", x, loc, scale)
    size = abs(z)
    return -size - 2 * lax.log1p(lax.exp(-size)) - lax.log(scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return lax.logistic(standardised("logistic.cdf", x, loc, scale)[0])


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return lax.logistic(-standardised("logistic.sf", x, loc, scale)[0])


def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `cdf` reaches `x`."""
    x, loc, scale = placement("logistic.ppf", x, loc, scale)
    return loc + scale * special.logit(x)


def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `sf` falls to `x`."""
    x, loc, scale = placement("logistic.isf", x, loc, scale)
    return loc - scale * special.logit(x)
