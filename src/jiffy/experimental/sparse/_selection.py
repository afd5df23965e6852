"""Slices and gathers of a `BCOO`. An entry that is left out becomes padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.core import Array, as_array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy.experimental.sparse._conversion import sparser
from jiffy.experimental.sparse._entries import Entries, assembled, checked, compact, dense_type, entries
from jiffy.experimental.sparse._formats import BCOO
from jiffy.experimental.sparse._indices import column_of, counting, in_range, signed, stretched, unravel
from jiffy.experimental.sparse._pairs import pairs


def _window(mat: BCOO, starts: Sequence[Any], shape: Shape, strides: Sequence[int], cut: Callable[..., Array]) -> BCOO:
    """`cut(x, n, axis)` cuts axis `n` of a dense array as that axis of `mat` is to be cut."""
    (data, columns, is_real), first, last = entries(mat), mat.n_batch, mat.ndim - mat.n_dense
    for axis, (start, size, stride) in enumerate(zip(starts, shape, strides)):
        if size == mat.shape[axis]:
            continue
        if axis < first:
            arrays = data, is_real, *columns
            data, is_real, *columns = [cut(x, axis, axis) if x.shape[axis] == mat.shape[axis] else x for x in arrays]
        elif axis < last:
            offset = el.sub(columns[axis - first], el.convert(start, columns[axis - first].dtype))
            columns[axis - first] = place = el.div(offset, stride)
            is_real &= el.ge(offset, 0) & el.lt(place, size) & el.eq(el.rem(offset, stride), 0)
        else:
            data = cut(data, axis - last + first + 1, axis)
    return compact(assembled(data, columns, is_real, shape, mat.indices.dtype, unique_indices=mat.unique_indices))


def bcoo_slice(
    mat: BCOO, *, start_indices: Sequence[int], limit_indices: Sequence[int], strides: Sequence[int] | None = None
) -> BCOO:
    """As `lax.slice`."""
    mat = checked(mat, BCOO)
    shape = dense_type(lambda x: lax.slice(x, start_indices, limit_indices, strides), mat).shape
    starts, limits = list(map(int, start_indices)), list(map(int, limit_indices))
    steps = [1] * mat.ndim if strides is None else list(map(int, strides))
    return _window(
        mat, starts, shape, steps, lambda x, n, axis: views.slice_axis(x, n, starts[axis], limits[axis], steps[axis])
    )


def _moved_inside(start: Array, room: int) -> Array:
    return signed(el.clamp(0, start, min(room, dtypes.highest(start.dtype))), room)


def box(mat: BCOO, *corner: Array, slice_sizes: Shape) -> BCOO:
    """The primitive `dynamic_slice`, in which no index counts from the end."""
    starts = [_moved_inside(start, size - part) for start, size, part in zip(corner, mat.shape, slice_sizes)]

    def cut(x: Array, n: int, axis: int) -> Array:
        return lax.dynamic_slice_in_dim(x, starts[axis], slice_sizes[axis], n)

    return _window(mat, starts, slice_sizes, [1] * mat.ndim, cut)


def bcoo_dynamic_slice(mat: BCOO, start_indices: Sequence[Any], slice_sizes: Sequence[int]) -> BCOO:
    """As `lax.dynamic_slice`."""
    mat = checked(mat, BCOO)
    corner = list(map(as_array, start_indices))
    shape = dense_type(lambda x, *at: lax.dynamic_slice(x, at, slice_sizes), mat, *corner).shape
    for axis, (start, size) in enumerate(zip(corner, mat.shape)):
        if dtypes.kind(start.dtype) == "i":
            corner[axis] = jnp.where(start < 0, signed(start, size) + size, signed(start, size))
    return box(mat, *corner, slice_sizes=shape)


def _gather_in_batch(mat: BCOO, starts: Array, numbers: Any, sizes: Shape, shape: Shape, **options: Any) -> BCOO | None:
    """If only batch axes are cut, and they come first in the result, the arrays themselves are gathered."""
    first, own = mat.n_batch, mat.ndim - mat.n_batch
    n_batch, cut = len(shape) - own, (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    if (
        max((*numbers.start_index_map, *cut), default=-1) >= first
        or sizes[first:] != mat.shape[first:]
        or [axis for axis in numbers.offset_dims if axis >= n_batch] != list(range(n_batch, len(shape)))
    ):
        return None

    def gathered(x: Array) -> Array:
        rest = x.shape[first:]
        offsets = [axis for axis in numbers.offset_dims if axis < n_batch] + [*range(n_batch, n_batch + len(rest))]
        given = numbers._replace(offset_dims=tuple(offsets))
        return lax.gather(stretched(x, mat.shape[:first]), starts, given, sizes[:first] + rest, **options)

    is_filled = options["fill_value"] is not None  # What is filled has the index 0 many times.
    return mat._map(gathered, shape)._with(unique_indices=mat.unique_indices and not is_filled)


def bcoo_gather(
    operand: BCOO,
    start_indices: Any,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Any = None,
    fill_value: Any = None,
) -> BCOO:
    """As `lax.gather`, which may fill only with zero. Unless it cuts batch axes alone, the result's are all sparse."""
    mat, starts, sizes = checked(operand, BCOO), jnp.asarray(start_indices), tuple(map(int, slice_sizes))
    fills = mode is not None and lax.GatherScatterMode.from_any(mode) is lax.GatherScatterMode.FILL_OR_DROP
    if fills and fill_value != 0:
        raise NotImplementedError(f"{here()}: a sparse gather can fill only with 0. Give fill_value=0, or mode='clip'.")
    options = {"mode": mode, "fill_value": 0 if fills else None}
    options |= {"unique_indices": unique_indices, "indices_are_sorted": indices_are_sorted}
    numbers = lax.GatherDimensionNumbers(*[tuple(map(int, axes)) for axes in dimension_numbers])
    shape = dense_type(lambda x, at: lax.gather(x, at, numbers, sizes, **options), mat, starts).shape
    if (result := _gather_in_batch(mat, starts, numbers, sizes, shape, **options)) is not None:
        return result
    # Each window is an entry whose indices are its corner, and then its place in the result.
    outer = starts.shape[:-1]
    window = counting((math.prod(outer),))
    places, starts = unravel(window, outer), views.reshape(starts, (window.size, starts.shape[-1]))
    corner, fits = [jnp.zeros_like(window)] * mat.ndim, jnp.ones(window.shape, bool)
    for n, axis in enumerate(numbers.start_index_map):
        room = mat.shape[axis] - sizes[axis]
        corner[axis] = _moved_inside(column_of(starts, n), room)
        fits = fits & in_range(column_of(starts, n), room + 1) if fills else fits
    for axis, n in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
        corner[axis] = places[n]
    points = [axis for axis, size in enumerate(sizes) if size == 1]
    windows = Entries(fits, corner + places, fits)
    left, right, is_real, _ = pairs(windows, entries(sparser(mat)), (points, points), [mat.shape[n] for n in points])
    offsets = []
    for axis, (start, at) in enumerate(zip(left.columns, right.columns)):
        if axis not in numbers.collapsed_slice_dims + numbers.operand_batching_dims:
            offsets.append(el.sub(at, el.convert(start, at.dtype)))
            is_real &= in_range(offsets[-1], sizes[axis])
    inner, outers = iter(offsets), iter(left.columns[mat.ndim :])
    columns = [next(inner if axis in numbers.offset_dims else outers) for axis in range(len(shape))]
    return compact(assembled(right.data, columns, is_real, shape, mat.indices.dtype, unique_indices=mat.unique_indices))
