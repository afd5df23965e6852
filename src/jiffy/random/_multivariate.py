"""Random vectors and matrices."""

from __future__ import annotations

import operator
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import ensure_arrays, promote_dtypes_inexact, widened, with_rank
from jiffy.random._arguments import result_dtype, result_shape, working_dtype
from jiffy.random._continuous import exponential, normal
from jiffy.random._gamma import generalized_normal
from jiffy.random._keys import one_key
from jiffy.random._streams import children


def _square_root(cov: Array, method: str) -> Array:
    if method == "cholesky":
        return jnp.linalg.cholesky(cov)
    if method == "svd":
        directions, variances, _ = jnp.linalg.svd(cov)
    elif method == "eigh":
        variances, directions = jnp.linalg.eigh(cov)
    else:
        raise ValueError(f"{here()}: multivariate_normal's method is 'cholesky', 'svd' or 'eigh', not {method!r}.")
    return directions * jnp.sqrt(variances)[..., None, :]


def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    method: str = "cholesky",
    *,
    out_sharding: Any = None,
) -> Array:
    """Normal vectors along the last axis, which `shape` leaves out. A singular `cov` needs `method="svd"`."""
    key = one_key("multivariate_normal", key)
    mean, cov = promote_dtypes_inexact(*ensure_arrays("multivariate_normal", mean, cov))
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"{here()}: multivariate_normal needs a mean of shape (..., n) and a covariance of shape (..., n, n), "
            f"but got {mean.shape} and {cov.shape}."
        )
    shape = result_shape("multivariate_normal", shape, mean.shape[:-1], cov.shape[:-2])
    dtype = result_dtype("multivariate_normal", mean.dtype if dtype is None else dtype)
    noise, factor = normal(key, shape + mean.shape[-1:], working_dtype(dtype)), _square_root(widened(cov), method)
    shaped = noise @ factor.T if cov.ndim == 2 else (with_rank(factor, noise.ndim + 1) @ noise[..., None])[..., 0]
    return laid_out(convert(with_rank(widened(mean), noise.ndim) + shaped, jnp.result_type(mean, dtype)), out_sharding)


def orthogonal(
    key: ArrayLike, n: int, shape: Any = (), dtype: Any = None, m: int | None = None, *, out_sharding: Any = None
) -> Array:
    """Uniformly random n by m matrices with orthonormal rows or columns, whichever are fewer. `m` defaults to `n`."""
    rows, columns = as_shape((n, n if m is None else m))
    tall = normal(one_key("orthogonal", key), (*as_shape(shape), max(rows, columns), min(rows, columns)), dtype)
    q, r = jnp.linalg.qr(widened(tall))
    # QR's choice of signs is not random. Undoing it makes the result uniform (Mezzadri, 2007).
    q = convert(q * jnp.sign(jnp.diagonal(r, axis1=-2, axis2=-1))[..., None, :], tall.dtype)
    return laid_out(q if rows >= columns else jnp.swapaxes(q, -1, -2), out_sharding)


def ball(
    key: ArrayLike, d: int, p: float = 2, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None
) -> Array:
    """Points spread evenly inside the unit ball of the p-norm in `d` dimensions, along the last axis."""
    # Barthe, Guédon, Mendelson and Naor (2005).
    shape, dtype = as_shape(shape), result_dtype("ball", dtype)
    direction_key, slack_key = children(one_key("ball", key), 2)
    power = p if isinstance(p, (int, float)) else widened(as_array(p))
    points = generalized_normal(direction_key, power, (*shape, operator.index(d)), working_dtype(dtype))
    total = jnp.sum(abs(points) ** power, axis=-1) + exponential(slack_key, shape, points.dtype)
    return laid_out(convert(points / (total ** (1 / power))[..., None], jnp.result_type(p, dtype)), out_sharding)
