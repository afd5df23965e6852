"""The chi-squared distribution: a gamma distribution of shape `df / 2` and twice the scale."""

from __future__ import annotations

from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._promotion import promote_args_inexact
from jiffy.scipy.stats import gamma

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _as_gamma(function: str, *arguments: ArrayLike) -> tuple[Array, Array, Array, Array]:
    x, df, loc, scale = promote_args_inexact(function, *arguments)
    return x, df / 2, loc, scale * 2


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return gamma.logpdf(*_as_gamma("chi2.logpdf", x, df, loc, scale))


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return gamma.pdf(*_as_gamma("chi2.pdf", x, df, loc, scale))


def cdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return gamma.cdf(*_as_gamma("chi2.cdf", x, df, loc, scale))


def sf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return gamma.sf(*_as_gamma("chi2.sf", x, df, loc, scale))


def logcdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return gamma.logcdf(*_as_gamma("chi2.logcdf", x, df, loc, scale))


def logsf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return gamma.logsf(*_as_gamma("chi2.logsf", x, df, loc, scale))
