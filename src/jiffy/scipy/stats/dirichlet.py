"""The Dirichlet distribution. Components run along the first axis of `x`, and the last may be left out."""

from __future__ import annotations

import math

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.numpy._promotion import ensure_arrays, promote_dtypes_inexact
from jiffy.scipy import special

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density."""
    x, alpha = promote_dtypes_inexact(*ensure_arrays("dirichlet.logpdf", x, alpha))
    if alpha.ndim != 1 or not x.ndim or alpha.size - len(x) not in (0, 1):
        raise ValueError(
            f"{here()}: dirichlet needs a vector of n concentrations and n or n - 1 rows of x, "
            f"but their shapes are {alpha.shape} and {x.shape}."
        )
    if len(x) < alpha.size:
        x = jnp.concatenate([x, 1 - jnp.sum(x, axis=0, keepdims=True)])
    off_simplex = jnp.any(x < 0, axis=0) | (
        abs(jnp.sum(x, axis=0) - 1) > max(1e-6, 4 * dtypes.finfo(x.dtype).eps.item())
    )
    powers = jnp.expand_dims(alpha - 1, tuple(range(1, x.ndim)))
    log_volume = jnp.sum(lax.lgamma(alpha)) - lax.lgamma(jnp.sum(alpha))
    inside = jnp.sum(special.xlogy(powers, select(off_simplex[None], 1, x)), axis=0) - log_volume
    return select(off_simplex, -math.inf, inside)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The density."""
    return lax.exp(logpdf(x, alpha))
