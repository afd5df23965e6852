"""The uniform distribution from `loc` to `loc + scale`."""

from __future__ import annotations

import math

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy.stats._common import defined, placement, quantile, standardised

__all__ = ["cdf", "logpdf", "pdf", "ppf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    x, loc, scale = placement("uniform.logpdf", x, loc, scale)
    value = select((x < loc) | (x > loc + scale), -math.inf, -lax.log(scale))
    return defined(~(jnp.isnan(x) | jnp.isnan(loc + scale)), value)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z = standardised("uniform.cdf", x, loc, scale)[0]
    return select(z < 0, 0, select(z > 1, 1, z))


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value at which `cdf` reaches `q`."""
    q, loc, scale = placement("uniform.ppf", q, loc, scale)
    return quantile(q, loc + scale * q)
