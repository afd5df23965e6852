"""The multinomial distribution: `n` trials among outcomes of probability `p`, along the last axis."""

from __future__ import annotations

import math

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._promotion import ensure_arrays, promote_dtypes_inexact
from jiffy.scipy import special

__all__ = ["logpmf", "pmf"]


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of `pmf`."""
    x, n, p = ensure_arrays("multinomial.logpmf", x, n, p)
    if not (dtypes.is_integer(x.dtype) and dtypes.is_integer(n.dtype)):
        raise ValueError(f"{here()}: multinomial.logpmf needs integer counts, but x is {x.dtype} and n is {n.dtype}.")
    (p,) = promote_dtypes_inexact(p)
    x, n = x.astype(p.dtype), n.astype(p.dtype)
    value = lax.lgamma(n + 1) + jnp.sum(special.xlogy(x, p) - lax.lgamma(x + 1), axis=-1)
    return jnp.where((jnp.sum(x, axis=-1) == n) & jnp.all(x >= 0, axis=-1), value, -math.inf)


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability of the value `x`."""
    return lax.exp(logpmf(x, n, p))
