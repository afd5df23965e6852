"""Covariance and correlation matrices."""

from __future__ import annotations

import math
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._moments import largest_part, moderating_factor
from jiffy.numpy._promotion import ensure_array, ensure_arrays, kind_of, promote_dtypes_inexact, widened


def _variables(function: str, x: ArrayLike, y: ArrayLike | None, rowvar: bool, dtype: Any) -> tuple[Array, Any]:
    """A matrix with a row for each variable, in at least float32, and the dtype of the result."""
    arrays = promote_dtypes_inexact(*ensure_arrays(function, *((x,) if y is None else (x, y))))
    if any(each.ndim > 2 for each in arrays):
        raise ValueError(f"{here()}: {function} takes vectors or matrices, but got {[each.shape for each in arrays]}.")
    dtype = arrays[0].dtype if dtype is None else dtypes.requested(dtype, function)
    if not dtypes.is_inexact(dtype):
        raise ValueError(f"{here()}: {function}'s dtype must be a float or complex type, but is {dtype}.")
    rows = jnp.concatenate([each.T if each.ndim == 2 and not rowvar else jnp.atleast_2d(each) for each in arrays])
    return widened(jnp.astype(rows, dtype)), dtype


def _observation_weights(name: str, weights: ArrayLike, rows: Array) -> Array:
    w = ensure_array("cov", weights)
    if w.shape != rows.shape[1:]:
        raise ValueError(f"{here()}: {name} must have shape {rows.shape[1:]}, one for each observation, not {w.shape}.")
    if name == "fweights" and not dtypes.is_integer(w.dtype):
        raise TypeError(f"{here()}: fweights are counts, so they must be integers, but are {w.dtype}.")
    return convert(jnp.abs(convert(w, dtypes.to_real(rows.dtype))), rows.dtype)[None]


def _centered(rows: Array, weights: Array | None = None) -> Array:
    # Taking off one observation first removes a large common offset exactly, which the rounded mean would not.
    rows = rows - lax.stop_gradient(rows[:, :1])
    if weights is None:
        return rows - jnp.mean(rows, axis=1, keepdims=True)
    return rows - jnp.sum(rows * weights, axis=1, keepdims=True) / jnp.sum(weights)


@compiled_when_large("m", "ddof")
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: Any = None,
) -> Array:
    """The covariance matrix of variables given as rows, or as columns if `rowvar` is false."""
    rows, dtype = _variables("cov", m, y, rowvar, dtype)
    if not rows.size:
        return jnp.squeeze(jnp.full((len(rows), len(rows)), math.nan, dtype))
    ddof = (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centered = _centered(rows)
        freedom = jnp.asarray(rows.shape[1] - ddof, rows.dtype)
    else:
        counts = 1 if fweights is None else _observation_weights("fweights", fweights, rows)
        importance = 1 if aweights is None else _observation_weights("aweights", aweights, rows)
        weights: Any = counts * importance
        centered = _centered(rows, weights)
        weighted, total = centered * weights, jnp.sum(weights)
        freedom = total - ddof * jnp.sum(weights / total * importance)
    freedom = jnp.where(jnp.real(freedom) > 0, freedom, 0)
    return convert(jnp.squeeze(weighted @ jnp.conj(centered).T / freedom), dtype)


def _within_unit(x: Array) -> Array:
    """Undo rounding past 1 in magnitude, without touching the derivative."""
    return x + lax.stop_gradient(jnp.clip(x, -1, 1) - x)


@compiled_when_large("x")
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: Any = None) -> Array:
    """Pearson's correlation between each pair of variables."""
    rows, dtype = _variables("corrcoef", x, y, rowvar, dtype)
    if not rows.size:
        return jnp.squeeze(jnp.full((len(rows), len(rows)), math.nan, dtype))
    # The result does not depend on a variable's scale, and at unit scale squares neither overflow nor vanish.
    rows = _centered(rows * convert(moderating_factor(largest_part(rows, (1,))), rows.dtype, rows.weak_type))
    rows = rows / convert(lax.stop_gradient(jnp.max(jnp.abs(rows), axis=1, keepdims=True)), rows.dtype)
    products = rows @ jnp.conj(rows).T
    norms = convert(jnp.sqrt(jnp.real(jnp.diagonal(products))), rows.dtype)
    result = jnp.squeeze(products / (norms[:, None] * norms[None, :]))
    if kind_of(result) == "c":
        return lax.complex(_within_unit(result.real), _within_unit(result.imag))
    return convert(_within_unit(result), dtype)
