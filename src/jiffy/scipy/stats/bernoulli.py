"""The Bernoulli distribution: 1 with probability `p`, and otherwise 0."""

from __future__ import annotations

import math

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.numpy._promotion import promote_args_inexact
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined, shifted

__all__ = ["cdf", "logpmf", "pmf", "ppf"]


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of `pmf`."""
    k, p = shifted("bernoulli.logpmf", k, loc, p)
    inside = special.xlogy(k, p) + special.xlog1py(1 - k, -p)
    return defined((p >= 0) & (p <= 1), select((k < 0) | (k > 1), -math.inf, inside))


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of the value `k`. Between 0 and 1 the formula is continued, for soft labels."""
    return lax.exp(logpmf(k, p, loc))


def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of a value up to `k`."""
    k, p = promote_args_inexact("bernoulli.cdf", k, p)
    return defined(~jnp.isnan(k) & (p >= 0) & (p <= 1), select(k < 0, 0, select(k >= 1, 1, 1 - p)))


def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The value at which `cdf` reaches `q`."""
    q, p = promote_args_inexact("bernoulli.ppf", q, p)
    valid = (q >= 0) & (q <= 1) & (p >= 0) & (p <= 1)
    return defined(valid, (q > 1 - p).astype(q.dtype))
