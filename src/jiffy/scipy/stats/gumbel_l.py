"""The Gumbel distribution of minima: the mirror image of `gumbel_r`."""

from __future__ import annotations

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._promotion import promote_args_inexact
from jiffy.scipy.stats import gumbel_r
from jiffy.scipy.stats._common import placement

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    x, loc, scale = promote_args_inexact("gumbel_l.logpdf", x, loc, scale)
    return gumbel_r.logpdf(-x, -loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    x, loc, scale = promote_args_inexact("gumbel_l.cdf", x, loc, scale)
    return gumbel_r.sf(-x, -loc, scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    x, loc, scale = promote_args_inexact("gumbel_l.sf", x, loc, scale)
    return gumbel_r.cdf(-x, -loc, scale)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    x, loc, scale = promote_args_inexact("gumbel_l.logcdf", x, loc, scale)
    return gumbel_r.logsf(-x, -loc, scale)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    x, loc, scale = promote_args_inexact("gumbel_l.logsf", x, loc, scale)
    return gumbel_r.logcdf(-x, -loc, scale)


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `cdf` reaches `p`."""
    p, loc, scale = placement("gumbel_l.ppf", p, loc, scale)
    return loc + scale * lax.log(-lax.log1p(-p))
