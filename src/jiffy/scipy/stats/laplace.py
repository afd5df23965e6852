"""The Laplace distribution."""

from __future__ import annotations

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy.stats._common import standardised

__all__ = ["cdf", "logpdf", "pdf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale = standardised("laplace.logpdf", x, loc, scale)
    return -abs(z) - lax.log(2 * scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z = standardised("laplace.cdf", x, loc, scale)[0]
    tail = lax.exp(select(z < 0, z, -z)) / 2
    return select(z < 0, tail, 1 - tail)
