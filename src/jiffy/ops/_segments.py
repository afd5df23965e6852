"""Segment reductions: each row of `data` is combined into the row of the result that its id names.

Ids outside the result, negative ones included, are left out unless `mode` says otherwise.
"""

from __future__ import annotations

from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._arguments import along, known, static_count
from jiffy.numpy._promotion import ensure_arrays, to_numeric, widened

# For each reduction: its scatter, how its buckets are combined, and its identity in a dtype.
_REDUCTIONS: dict[str, tuple[Any, Any, Any]] = {
    "segment_sum": (lax.scatter_add, jnp.sum, lambda dtype: 0),
    "segment_prod": (lax.scatter_mul, jnp.prod, lambda dtype: 1),
    "segment_max": (lax.scatter_max, jnp.max, dtypes.lowest),
    "segment_min": (lax.scatter_min, jnp.min, dtypes.highest),
}


def _reduce(
    function: str,
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None,
    indices_are_sorted: bool,
    unique_indices: bool,
    bucket_size: int | None,
    mode: Any,
) -> Array:
    scatter, combine, identity = _REDUCTIONS[function]
    rows, ids = ensure_arrays(function, data, segment_ids)
    if not dtypes.is_integer(ids.dtype):
        raise TypeError(f"{here()}: {function}'s segment_ids must be integers, but are {ids.dtype}.")
    if rows.ndim and ids.ndim and len(rows) not in (1, ids.shape[-1]):
        raise ValueError(f"{here()}: {function} got {len(rows)} rows of data, but ids of shape {ids.shape}.")
    if num_segments is None:
        values = known(ids, f"The shape of {function}'s result depends on the ids, unless you give it num_segments.")
        num_segments = max(int(values.max()) + 1, 0) if ids.size else 0
    shape = (static_count(function, "num_segments", num_segments), *rows.shape[1:])
    dtype = rows.dtype
    if function in ("segment_sum", "segment_prod"):
        dtype = to_numeric(dtype)
        rows = widened(convert(rows, dtype))
    if not shape[0] or not ids.size:
        return jnp.full(shape, identity(dtype), dtype)

    ids = jnp.atleast_1d(ids if ids.itemsize >= 4 else convert(ids, dtypes.int32))
    rows, index = jnp.broadcast_to(convert(rows, rows.dtype), (*ids.shape, *shape[1:])), ids[..., None]
    if bucket_size is not None:
        if not static_count(function, "bucket_size", bucket_size):
            raise ValueError(f"{here()}: {function}'s bucket_size must be at least 1.")
        buckets = along(lax.iota(ids.dtype, len(ids)) // bucket_size, 0, index.ndim)
        index = jnp.concatenate([jnp.broadcast_to(buckets, index.shape), index], axis=-1)
        shape = (-(-len(ids) // bucket_size), *shape)
    indexed = tuple(range(index.shape[-1]))
    result = scatter(
        jnp.full(shape, identity(rows.dtype), rows.dtype),
        index,
        rows,
        lax.ScatterDimensionNumbers(tuple(range(ids.ndim, rows.ndim)), indexed, indexed),
        indices_are_sorted=indices_are_sorted,
        unique_indices=unique_indices,
        mode=lax.GatherScatterMode.FILL_OR_DROP if mode is None else mode,
    )
    return convert(result if bucket_size is None else combine(result, axis=0), dtype)


def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of the rows that share each id. Under jit, give `num_segments`."""
    result = _reduce(
        "segment_sum", data, segment_ids, num_segments, indices_are_sorted, unique_indices, bucket_size, mode
    )
    return laid_out(result, out_sharding)


def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The product of the rows that share each id. Under jit, give `num_segments`."""
    result = _reduce(
        "segment_prod", data, segment_ids, num_segments, indices_are_sorted, unique_indices, bucket_size, mode
    )
    return laid_out(result, out_sharding)


def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The maximum of the rows that share each id, or the dtype's lowest value for an id with no rows."""
    result = _reduce(
        "segment_max", data, segment_ids, num_segments, indices_are_sorted, unique_indices, bucket_size, mode
    )
    return laid_out(result, out_sharding)


def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The minimum of the rows that share each id, or the dtype's highest value for an id with no rows."""
    result = _reduce(
        "segment_min", data, segment_ids, num_segments, indices_are_sorted, unique_indices, bucket_size, mode
    )
    return laid_out(result, out_sharding)
