"""Quantiles, percentiles and medians."""

from __future__ import annotations

import math
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._arguments import check_choice
from jiffy.numpy._promotion import as_axes, ensure_array, refuse_complex, refuse_out, widened
from jiffy.numpy._samples import between

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


def _as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """A matrix with one row for each result."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = math.prod(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)
    return jnp.reshape(jnp.transpose(x, (*kept, *axes)), shape)


def _pick(ordered: Array, ranks: Array, count: Array) -> Array:
    ranks = jnp.minimum(convert(ranks, dtypes.int32), count - 1)
    return jnp.take_along_axis(ordered, jnp.maximum(ranks, 0), axis=1, mode="clip")


def _by_rank(ordered: Array, count: Array, q: Array, whole: int, method: str) -> Array:
    """Quantiles of sorted rows, of which the first `count` elements take part."""
    # Dividing last keeps a percentile that falls on an element exact.
    if method == "inverted_cdf":
        return _pick(ordered, jnp.ceil(q * convert(count, q.dtype) / whole) - 1, count)
    position = q * convert(count - 1, q.dtype) / whole
    below = jnp.floor(position)
    fraction = position - below
    low = _pick(ordered, below, count)
    if method == "lower":
        return low
    high = _pick(ordered, below + 1, count)
    if method == "linear":
        return between(low, high, convert(fraction, ordered.dtype))
    if method == "midpoint":
        return jnp.where(fraction > 0, _halfway(low, high), low)
    return jnp.where(fraction > (0 if method == "higher" else 0.5), high, low)


def _halfway(low: Array, high: Array) -> Array:
    total = low + high
    return jnp.where(jnp.isinf(total), low * 0.5 + high * 0.5, total * 0.5)


def _by_weight(ordered: Array, weights: Array, count: Array, q: Array) -> Array:
    """The first element of each sorted row at which the running weight reaches `q` of the total."""
    running = jnp.cumsum(jnp.where(jnp.isnan(ordered), 0, weights), axis=1)[:, None, :]
    total = running[:, :, -1:]
    short = (running < convert(q, running.dtype)[:, :, None] * total) | (running == 0)
    valid = (total[:, 0] > 0) & jnp.all(weights >= 0, axis=1, keepdims=True)
    return jnp.where(valid, _pick(ordered, jnp.sum(short, axis=2), count), math.nan)


def _weight_rows(function: str, weights: ArrayLike, x: Array, axes: tuple[int, ...]) -> Array:
    w = refuse_complex(function, ensure_array(function, weights), ValueError)
    if w.shape != x.shape and w.shape == tuple(x.shape[axis] for axis in axes):
        w = jnp.moveaxis(jnp.reshape(w, w.shape + (1,) * (x.ndim - w.ndim)), tuple(range(w.ndim)), axes)
    return _as_rows(jnp.broadcast_to(widened(convert(w, dtypes.to_inexact(w.dtype))), x.shape), axes)


def _quantile(
    function: str,
    a: ArrayLike,
    q: ArrayLike | None,
    axis: Any,
    out: None,
    overwrite_input: bool,
    method: str,
    keepdims: bool,
    weights: ArrayLike | None,
) -> Array:
    """Everything in this module. The function's name says whether NaNs are skipped and what `q` is out of."""
    refuse_out(function, out)
    if overwrite_input:
        raise ValueError(f"{here()}: {function} cannot overwrite its input, as arrays are immutable.")
    check_choice(function, "method", method, _METHODS)
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f"{here()}: {function} takes weights only with method='inverted_cdf'.")
    x = refuse_complex(function, ensure_array(function, a), ValueError)
    dtype, axes = dtypes.to_inexact(x.dtype), as_axes(axis, x.ndim)
    shape = [1 if each in axes else size for each, size in enumerate(x.shape) if keepdims or each not in axes]
    rows = _as_rows(widened(convert(x, dtype)), axes)
    whole = 100 if function.endswith("percentile") else 1
    if not function.endswith("median"):
        q = refuse_complex(function, ensure_array(function, q), ValueError)
        if q.ndim > 1:
            raise ValueError(f"{here()}: {function}'s q must be a scalar or a vector, but has shape {q.shape}.")
        shape = [*q.shape, *shape]
        q = convert(q, dtypes.float64 if dtypes.float64 in (q.dtype, rows.dtype) else dtypes.float32)
        q = jnp.reshape(jnp.where(q < 0, 0, jnp.where(q > whole, whole, q)), (1, q.size))
    if not rows.size or not math.prod(shape):
        return jnp.full(shape, math.nan, dtype)

    if weights is None:
        ordered = lax.sort(rows, dimension=1)
    else:
        ordered, weights = lax.sort((rows, _weight_rows(function, weights, x, axes)), dimension=1)
    skip_nan = function.startswith("nan")
    if skip_nan:
        count = jnp.sum(~jnp.isnan(ordered), axis=1, keepdims=True, dtype=dtypes.int32)
    else:
        count = jnp.full((1, 1), rows.shape[1], dtypes.int32)
    if q is None:
        result = _halfway(_pick(ordered, (count - 1) // 2, count), _pick(ordered, count // 2, count))
    elif weights is None:
        result = _by_rank(ordered, count, q, whole, method)
    else:
        result = _by_weight(ordered, weights, count, q / whole)
    if q is not None:
        result = jnp.where(jnp.isnan(q), math.nan, result)
    if not skip_nan:
        result = jnp.where(jnp.isnan(ordered[:, -1:]), math.nan, result)
    return convert(jnp.reshape(result.T, shape), dtype)


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The values below which fractions `q` of the data lie. A NaN in the data gives NaN."""
    return laid_out(_quantile("quantile", a, q, axis, out, overwrite_input, method, keepdims, weights), out_sharding)


def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The values below which fractions `q` of the data lie, leaving out NaNs."""
    return laid_out(_quantile("nanquantile", a, q, axis, out, overwrite_input, method, keepdims, weights), out_sharding)


def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The values below which `q` percent of the data lie. A NaN in the data gives NaN."""
    return laid_out(_quantile("percentile", a, q, axis, out, overwrite_input, method, keepdims, weights), out_sharding)


def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The values below which `q` percent of the data lie, leaving out NaNs."""
    return laid_out(
        _quantile("nanpercentile", a, q, axis, out, overwrite_input, method, keepdims, weights), out_sharding
    )


def median(
    a: ArrayLike, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle value, or the mean of the two middle values. A NaN in the data gives NaN."""
    return _quantile("median", a, None, axis, out, overwrite_input, "midpoint", keepdims, None)


def nanmedian(
    a: ArrayLike, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The median of the values that are not NaN."""
    return _quantile("nanmedian", a, None, axis, out, overwrite_input, "midpoint", keepdims, None)
