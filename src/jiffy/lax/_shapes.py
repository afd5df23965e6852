"""Making arrays, and rearranging their elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape, has_negative, is_symbolic
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape, shaped
from jiffy._engine.core.concrete import as_array, constant
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.across_devices.replication import varying_like
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.basic.families import scalar_like, stretch, type_error, zeros
from jiffy._engine.primitives.basic.splitting import split_p
from jiffy.lax._hints import laid_out, placed_like


@fresh_results
def _filled(shape: Shape, value: ArrayLike, dtype: Any, weak_type: bool) -> Array:
    if dtype == dtypes.float0:
        return zeros(shaped(shape, dtype))
    if dtypes.is_key(dtype) and not isinstance(value, Array):
        value = constant(np.full(dtype.words, value, np.uint32).view(dtypes.storage(dtype))[0], dtype)
    if dtypes.has_rules(dtype) and getattr(value, "dtype", None) != dtype:
        value = convert(value, dtypes.storage(dtype))
    scalar = convert(value, dtype, weak_type)
    if scalar.aval.shape:
        raise type_error("full", f"fills with a scalar, but got shape {scalar.shape}")
    return stretch(scalar, shape)


def full(shape: Any, fill_value: ArrayLike, dtype: Any = None, *, sharding: Any = None) -> Array:
    """An array with `fill_value` everywhere."""
    if dtype is not None:
        return laid_out(_filled(as_shape(shape), fill_value, dtypes.requested(dtype, "full"), False), sharding)
    value = as_array(fill_value)
    return laid_out(_filled(as_shape(shape), value, value.dtype, value.weak_type), sharding)


def full_like(x: Any, fill_value: ArrayLike, dtype: Any = None, shape: Any = None, sharding: Any = None) -> Array:
    """An array with `fill_value` everywhere, and by default the shape and dtype of `x`."""
    aval = typeof(x)
    shape = aval.shape if shape is None else as_shape(shape)
    kind = (aval.dtype, aval.weak_type) if dtype is None else (dtypes.requested(dtype, "full_like"), False)
    return laid_out(varying_like(_filled(shape, fill_value, *kind), x), sharding or placed_like(x, shape))


def empty(shape: Any, dtype: Any, *, out_sharding: Any = None) -> Array:
    """An array whose contents are not promised. They are zeros."""
    return laid_out(full(shape, 0, dtype), out_sharding)


def iota(dtype: Any, size: int) -> Array:
    """0, 1, ..., size - 1."""
    return views.iota(dtypes.requested(dtype, "iota"), as_shape((size,)), 0)


def broadcasted_iota(dtype: Any, shape: Any, dimension: int, *, out_sharding: Any = None) -> Array:
    """An array that holds each element's position along one axis."""
    return laid_out(views.iota(dtypes.requested(dtype, "broadcasted_iota"), as_shape(shape), dimension), out_sharding)


def shape_as_value(shape: Sequence[int]) -> Array:
    """A shape as an integer vector."""
    sizes = as_shape(shape)
    if any(map(is_symbolic, sizes)):
        return stack([scalar_like(size, dtypes.default_int(), False) for size in sizes])
    return constant(sizes, dtypes.default_int())


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that these shapes broadcast to by NumPy's rules."""
    sizes = list(map(as_shape, shapes))
    if any(map(has_negative, sizes)):
        raise type_error("broadcast_shapes", f"takes no negative sizes, but got {sizes}")
    rank, result = max(map(len, sizes), default=0), []
    for lengths in zip(*[(1,) * (rank - len(shape)) + shape for shape in sizes]):
        stretched = set(lengths) - {1}
        if len(stretched) > 1:
            raise ValueError(f"{here()}: Incompatible shapes for broadcasting: {sizes}.")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


@fresh_results
def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes."""
    x, sizes = as_array(operand), as_shape(sizes)
    return laid_out(views.broadcast_in_dim(x, sizes + x.shape, range(len(sizes), len(sizes) + x.ndim)), out_sharding)


@fresh_results
def broadcast_in_dim(
    operand: ArrayLike, shape: Any, broadcast_dimensions: Sequence[int], *, out_sharding: Any = None
) -> Array:
    """Broadcast to `shape`, with axis i of the operand becoming axis `broadcast_dimensions[i]`."""
    x, dims = as_array(operand), tuple(broadcast_dimensions)
    if len(dims) == x.aval.ndim > 1 and list(dims) != sorted(dims):
        x, dims = views.transpose(x, views.inverse_permutation(dims)), tuple(sorted(dims))
    return laid_out(views.broadcast_in_dim(x, as_shape(shape), dims), out_sharding)


@fresh_results
def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Broadcast to the shape of `like_arr`."""
    x, shape = as_array(arr), typeof(like_arr).shape
    result = views.broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))
    return laid_out(varying_like(result, like_arr), typeof(like_arr).cut)


@fresh_results
def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Add leading axes of length 1 until there are `rank` axes."""
    x = as_array(x)
    return views.reshape(x, (1,) * (rank - x.ndim) + x.shape)


@fresh_results
def reshape(
    operand: ArrayLike, new_sizes: Any, dimensions: Sequence[int] | None = None, *, out_sharding: Any = None
) -> Array:
    """The same elements in another shape, after transposing by `dimensions` if it is given."""
    result = views.reshape(operand if dimensions is None else views.transpose(operand, dimensions), as_shape(new_sizes))
    return laid_out(result, out_sharding)


def _distinct_axes(name: str, axes: Sequence[int], ndim: int) -> set[int]:
    positions = {as_axis(axis, ndim) for axis in axes}
    if len(positions) != len(axes):
        raise ValueError(f"{here()}: {name} got a repeated axis in {tuple(axes)}.")
    return positions


@fresh_results
def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Remove axes of length 1."""
    x = as_array(array)
    axes = _distinct_axes("squeeze", dimensions, x.ndim)
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"{here()}: squeeze removes axes of length 1, but got axes {dimensions} of shape {x.shape}.")
    return views.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@fresh_results
def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Insert axes of length 1 at these positions of the result."""
    x = as_array(array)
    rank, sizes = x.ndim + len(dimensions), iter(x.shape)
    axes = _distinct_axes("expand_dims", dimensions, rank)
    return views.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


@fresh_results
def collapse(operand: Array, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge a run of axes into one."""
    x = as_array(operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(f"{here()}: collapse cannot merge axes {start} to {stop} of shape {x.shape}.")
    return views.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@fresh_results
def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Reorder the axes."""
    return views.transpose(operand, permutation)


@fresh_results
def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the order of the elements along some axes."""
    return views.rev(operand, dimensions)


@fresh_results
def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]) -> Array:
    """Add (before, after, between) copies of a value along each axis. Negative amounts at the ends cut."""
    return views.pad(operand, padding_value, padding_config)


@fresh_results
def concatenate(operands: Any, dimension: int) -> Array:
    """Join arrays along an axis that they have."""
    return views.concatenate(list(operands), dimension)


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    parts = list(map(as_array, operands))
    shapes = {part.aval.shape for part in parts}
    if len(shapes) != 1:
        raise ValueError(f"{here()}: stack needs at least one array, all of one shape, but got {sorted(shapes)}.")
    shape = shapes.pop()
    axis = as_axis(axis, len(shape) + 1)
    return views.concatenate([views.reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> Sequence[Array]:
    """Cut an axis into pieces of these sizes."""
    x = as_array(operand)
    return split_p.bind(x, sizes=as_shape(sizes), axis=as_axis(axis, x.ndim))


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, without that axis."""
    x = as_array(x)
    axis = as_axis(axis, x.ndim)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return tuple([views.reshape(part, shape) for part in split(x, (1,) * x.shape[axis], axis)])


@fresh_results
def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Repeat the whole array `reps[i]` times along each axis i."""
    x, reps = as_array(operand), as_shape(reps)
    if len(reps) != x.ndim:
        raise type_error("tile", f"needs one count per axis of shape {x.shape}, but got {reps}")
    spread = views.broadcast_in_dim(x, [n for pair in zip(reps, x.shape) for n in pair], range(1, 2 * x.ndim, 2))
    return views.reshape(spread, list(map(operator.mul, reps, x.shape)))
