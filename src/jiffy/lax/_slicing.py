"""Reading and writing one box of an array, at a fixed or a computed place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import index_dtype
from jiffy._engine.base.sizes import Shape, as_size, maybe_at_most, surely_at_most
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.concrete import ConcreteArray, as_array
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import scalar_like, type_error
from jiffy._engine.primitives.indices import dynamic_slices
from jiffy._engine.primitives.indices.positions import position, stray_index
from jiffy.lax._shapes import expand_dims, unstack


@fresh_results
def slice(
    operand: ArrayLike, start_indices: Sequence[int], limit_indices: Sequence[int], strides: Sequence[int] | None = None
) -> Array:
    """A box with fixed, non-negative bounds."""
    return views.slice_(operand, start_indices, limit_indices, strides)


@fresh_results
def slice_in_dim(
    operand: ArrayLike, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """Slice one axis. Negative bounds count from the end."""
    x = as_array(operand)
    axis = as_axis(axis, x.aval.ndim)
    size = x.aval.shape[axis]
    start = 0 if start_index is None else as_size(start_index)
    limit = size if limit_index is None else as_size(limit_index)
    return views.slice_axis(x, axis, start + size * (start < 0), limit + size * (limit < 0), stride)


def _without_axis(x: Array, axis: int) -> Array:
    return views.reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


@fresh_results
def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The slice at one fixed position of an axis."""
    x, index = as_array(operand), as_size(index)
    axis = as_axis(axis, x.ndim)
    size = x.shape[axis]
    place = index + size if index < 0 else index
    if not (maybe_at_most(0, place) and maybe_at_most(place + 1, size)):
        raise IndexError(f"{here()}: index {index} is out of bounds for axis {axis} with size {size}.")
    part = views.slice_axis(x, axis, place, place + 1)
    return part if keepdims else _without_axis(part, axis)


def _start(start: Any, shape: Shape, axis: int, window: int, from_end: bool) -> Array:
    if type(start) is ConcreteArray and not start.aval.shape and dtypes.is_integer(start.aval.dtype):
        start = int(start)
    if type(start) is int or isinstance(start, np.integer):
        place = int(start) + shape[axis] if from_end and start < 0 else int(start)
        if surely_at_most(0, place) and surely_at_most(place, shape[axis] - window):
            return scalar_like(place, index_dtype(shape[axis]), False)
        return position(stray_index(int(start)), shape, axis, from_end, window)
    start = as_array(start)
    return position(start, shape, axis, True, window) if from_end and dtypes.kind(start.dtype) == "i" else start


def _corner(name: str, shape: Shape, starts: Any, box: Shape, from_end: bool | Sequence[bool]) -> list[Array]:
    if not isinstance(starts, (tuple, list)):
        vector = as_array(starts)
        if vector.ndim != 1:
            raise ValueError(f"{here()}: {name} takes a sequence or a vector of indices, but got shape {vector.shape}.")
        starts = unstack(vector)
    flags = from_end if isinstance(from_end, Sequence) else (from_end,) * len(shape)
    if not len(starts) == len(flags) == len(shape):
        raise type_error(name, f"needs one index for each axis of shape {shape}, but got {len(starts)}")
    if len(box) != len(shape):
        raise type_error(name, f"cannot fit a box of shape {box} in shape {shape}")
    return [_start(start, shape, axis, box[axis], bool(flags[axis])) for axis, start in enumerate(starts)]


def dynamic_slice(
    operand: ArrayLike, start_indices: Any, slice_sizes: Sequence[int], *, allow_negative_indices: Any = True
) -> Array:
    """A box of fixed size at a computed corner. A box that would stick out is moved inside."""
    x, sizes = as_array(operand), as_shape(slice_sizes)
    corner = _corner("dynamic_slice", x.aval.shape, start_indices, sizes, allow_negative_indices)
    return dynamic_slices.dynamic_slice(x, corner, sizes)


def dynamic_update_slice(
    operand: ArrayLike, update: ArrayLike, start_indices: Any, *, allow_negative_indices: Any = True
) -> Array:
    """`operand` with `update` written at a computed corner. A box that would stick out is moved inside."""
    x, update = as_array(operand), as_array(update)
    corner = _corner("dynamic_update_slice", x.aval.shape, start_indices, update.aval.shape, allow_negative_indices)
    return dynamic_slices.dynamic_update_slice(x, update, corner)


def _replaced(values: Sequence[Any], axis: int, value: Any) -> list[Any]:
    result = list(values)
    result[as_axis(axis, len(result))] = value
    return result


def dynamic_slice_in_dim(
    operand: ArrayLike, start_index: ArrayLike, slice_size: int, axis: int = 0, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_slice` along one axis."""
    x = as_array(operand)
    starts, sizes = _replaced((0,) * x.ndim, axis, start_index), _replaced(x.shape, axis, slice_size)
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


def dynamic_index_in_dim(
    operand: ArrayLike, index: ArrayLike, axis: int = 0, keepdims: bool = True, *, allow_negative_indices: bool = True
) -> Array:
    """The slice at one computed position of an axis."""
    part = dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return part if keepdims else _without_axis(part, as_axis(axis, part.ndim))


def dynamic_update_slice_in_dim(
    operand: ArrayLike, update: ArrayLike, start_index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x = as_array(operand)
    starts = _replaced((0,) * x.ndim, axis, start_index)
    return dynamic_update_slice(x, update, starts, allow_negative_indices=allow_negative_indices)


def dynamic_update_index_in_dim(
    operand: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """Write a slice, which may lack the axis, at one computed position of that axis."""
    x, update = as_array(operand), as_array(update)
    if update.ndim == x.ndim - 1:
        update = expand_dims(update, (axis,))
    return dynamic_update_slice_in_dim(x, update, index, axis, allow_negative_indices=allow_negative_indices)
