"""The generalised normal distribution, whose density falls as exp(-|x| ** beta)."""

from __future__ import annotations

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.numpy._promotion import promote_args_inexact
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined

__all__ = ["cdf", "logpdf", "pdf"]


def logpdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The logarithm of the density."""
    x, beta = promote_args_inexact("gennorm.logpdf", x, beta)
    return lax.log(beta / 2) - lax.lgamma(1 / beta) - lax.pow(abs(x), beta)


def pdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The density."""
    return lax.exp(logpdf(x, beta))


def cdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The probability of a value up to `x`."""
    x, beta = promote_args_inexact("gennorm.cdf", x, beta)
    # The general form has no derivative at 0, where this line is its tangent.
    tangent = 0.5 + select(x == 0, x, 0) * lax.exp(-lax.lgamma(1 + 1 / beta)) / 2
    tail = special.gammaincc(1 / beta, lax.pow(select(x == 0, 1, abs(x)), beta)) / 2
    return defined(beta > 0, select(x == 0, tangent, select(x < 0, tail, 1 - tail)))
