"""Arithmetic on arrays of indices. An index that is negative, or too large, marks padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base import DType, Shape, dtypes, here, settings
from jiffy._engine.core import Array, shaped
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import zeros


def stretched(x: Array, shape: Sequence[int]) -> Array:
    """Broadcast the leading axes."""
    whole = (*shape, *x.shape[len(shape) :])
    return x if whole == x.shape else views.broadcast_in_dim(x, whole, range(x.ndim))


def with_rank(x: Array, ndim: int) -> Array:
    return views.reshape(x, x.shape + (1,) * (ndim - x.ndim))


def masked(x: Array, keep: Array, fill: Any = 0) -> Array:
    """`x`, or `fill` where a mask of its leading axes is false."""
    return el.select(with_rank(keep, x.ndim), x, el.convert(fill, x.dtype, x.weak_type))


def signed(indices: Array, *sizes: int) -> Array:
    """The indices as int32 or int64, whichever holds both them and these sizes."""
    is_wide = indices.itemsize == 8 or max(sizes, default=0) > dtypes.highest(dtypes.int32)
    return el.convert(indices, dtypes.int64 if is_wide else dtypes.int32)


def in_range(indices: Array, size: int) -> Array:
    indices = signed(indices, size)
    return el.and_(el.ge(indices, 0), el.lt(indices, size))


def counting(shape: Sequence[int], axis: int = -1) -> Array:
    return signed(views.iota(dtypes.index_dtype(shape[axis]), shape, axis % len(shape)), shape[axis])


def index_type(given: DType, sizes: Sequence[int]) -> DType:
    """`given` if it can count to each size, which is the index of padding, or else a type that can."""
    largest = max(sizes, default=0)
    for dtype in (given, dtypes.int32, dtypes.int64) if settings.enable_x64 else (given, dtypes.int32):
        if largest <= dtypes.highest(dtype):
            return dtype
    raise ValueError(f"{here()}: a sparse axis of length {largest} needs 64-bit indices. Turn on jax_enable_x64.")


def requested_index_type(given: Any, sizes: Sequence[int]) -> DType:
    dtype = dtypes.int32 if given is None else dtypes.requested(given, "a sparse array")
    if not dtypes.is_integer(dtype):
        raise TypeError(f"{here()}: the indices of a sparse array are integers, but {dtype} was asked for.")
    if given is not None and index_type(dtype, sizes) != dtype:
        raise ValueError(f"{here()}: indices of type {dtype} cannot count to {max(sizes)}. Ask for a wider type.")
    return index_type(dtype, sizes)


def ravel(columns: Sequence[Array], sizes: Sequence[int], shape: Shape) -> Array:
    """One index for several that are in range. It has 64 bits if it needs them, whatever the settings."""
    if (count := math.prod(sizes)) > dtypes.highest(dtypes.int64):
        raise ValueError(f"{here()}: axes of lengths {tuple(sizes)} have too many places to number in 64 bits.")
    flat = signed(zeros(shaped(shape, dtypes.int32)), count)
    for n, (column, size) in enumerate(zip(columns, sizes)):
        column = stretched(el.convert(column, flat.dtype), shape)
        flat = el.add(el.mul(flat, size), column) if n else column
    return flat


def unravel(flat: Array, sizes: Sequence[int]) -> list[Array]:
    columns = []
    for size in reversed(sizes):
        columns.append(signed(el.convert(el.rem(flat, max(size, 1)), dtypes.index_dtype(size)), size))
        flat = el.div(flat, max(size, 1))
    return columns[::-1]


def take(x: Array, at: Array) -> Array:
    """From `[*batch, n, *rest]` and `[*batch, m]`, `[*batch, m, *rest]`. Padding reads as zero."""
    axis = at.ndim - 1
    batch, rest = np.broadcast_shapes(x.shape[:axis], at.shape[:axis]), x.shape[axis + 1 :]
    at = stretched(at, batch)
    if not x.size or not at.size:
        return zeros(x.aval.update(shape=at.shape + rest))
    own = tuple([n for n in range(axis) if x.shape[n] != 1])
    single = tuple([n for n in range(axis + 1) if n not in own])
    numbers = lax.GatherDimensionNumbers(tuple(range(axis + 1, x.ndim)), single, (axis,), own, own)
    return lax.gather(x, with_rank(at, at.ndim + 1), numbers, (1,) * (axis + 1) + rest, mode="fill", fill_value=0)


def add_at(values: Array, at: Array, size: int) -> Array:
    """The transpose of `take`: sums in `size` places, without the padding. A sum of booleans is their `or`."""
    axis = at.ndim - 1
    shape, rest = np.broadcast_shapes(values.shape[: axis + 1], at.shape), values.shape[axis + 1 :]
    values, at = stretched(values, shape), stretched(at, shape)
    totals = zeros(values.aval.update(shape=(*shape[:axis], size, *rest)))
    if not totals.size or not values.size:
        return totals
    if axis and math.prod(shape[:axis]) == 1:
        single = add_at(views.reshape(values, values.shape[axis:]), views.reshape(at, shape[axis:]), size)
        return views.reshape(single, totals.shape)
    batch = tuple(range(axis))
    numbers = lax.ScatterDimensionNumbers(tuple(range(axis + 1, values.ndim)), (axis,), (axis,), batch, batch)
    scatter = lax.scatter_max if values.dtype == dtypes.bool_ else lax.scatter_add
    return scatter(totals, with_rank(at, at.ndim + 1), values, numbers, mode="drop")


def column_of(indices: Array, n: int) -> Array:
    return views.reshape(views.slice_axis(indices, indices.ndim - 1, n, n + 1), indices.shape[:-1])


def side_by_side(columns: Sequence[Array], shape: Shape, dtype: DType) -> Array:
    parts = [with_rank(stretched(el.convert(column, dtype), shape), len(shape) + 1) for column in columns]
    return views.concatenate(parts, len(shape)) if parts else zeros(shaped((*shape, 0), dtype))
