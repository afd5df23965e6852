"""The normal distribution of vectors along the last axis. A scalar `cov` is that multiple of the identity."""

from __future__ import annotations

import math

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._promotion import ensure_arrays, promote_dtypes_inexact

__all__ = ["logpdf", "pdf"]


def _squared_distance(factor: Array, offset: Array) -> Array:
    """The squared length of each offset, in the units that a Cholesky factor gives."""
    size = offset.shape[-1]
    batch = jnp.broadcast_shapes(factor.shape[:-2], offset.shape[:-1])
    if factor.ndim == 2:  # All the offsets go to one solve.
        rows = offset.reshape(math.prod(batch), size)
    else:
        factor, rows = (
            jnp.broadcast_to(factor, (*batch, size, size)),
            jnp.broadcast_to(offset, (*batch, size))[..., None, :],
        )
    whitened = lax.linalg.triangular_solve(factor, rows, left_side=False, lower=True, transpose_a=True)
    return jnp.sum(whitened * whitened, axis=-1).reshape(batch)


def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None) -> Array:
    """The logarithm of the density."""
    if allow_singular:
        raise NotImplementedError(f"{here()}: multivariate_normal.logpdf needs a covariance that is not singular.")
    x, mean, cov = promote_dtypes_inexact(*ensure_arrays("multivariate_normal.logpdf", x, mean, cov))
    offset = x - mean
    if not mean.ndim:
        return (offset * offset / cov + lax.log(2 * math.pi * cov)) / -2
    size = mean.shape[-1]
    if not cov.ndim:
        return (jnp.sum(offset * offset, axis=-1) / cov + size * lax.log(2 * math.pi * cov)) / -2
    if cov.shape[-2:] != (size, size):
        raise ValueError(f"{here()}: a mean of shape {mean.shape} does not go with a covariance of shape {cov.shape}.")
    factor = lax.linalg.cholesky(cov)
    half_log_det = jnp.sum(lax.log(jnp.diagonal(factor, axis1=-2, axis2=-1)), axis=-1)
    return (_squared_distance(factor, offset) + size * math.log(2 * math.pi)) / -2 - half_log_det


def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The density."""
    return lax.exp(logpdf(x, mean, cov))
