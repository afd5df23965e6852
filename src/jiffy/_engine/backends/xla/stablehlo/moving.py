"""The primitives that move elements: views, slices, gathers and scatters."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from jiffy._engine.backends.xla.stablehlo import syntax
from jiffy._engine.backends.xla.stablehlo.writing import emit, emit_many, origins, region
from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Rule
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import full, zeros
from jiffy._engine.primitives.basic.reductions import reduce_and
from jiffy._engine.primitives.calls import control
from jiffy._engine.primitives.indices import dynamic_slices, indexing
from jiffy._engine.primitives.indices.index_layout import (
    CLIP,
    FILL_OR_DROP,
    GatherDimensionNumbers,
    WindowLayout,
    gather_layout,
    scatter_layout,
)
from jiffy._engine.primitives.products import windows


def _as_index(x: Array, dtype: DType) -> Array:
    """In a signed dtype that can count the whole axis. What was out of range stays out of range."""
    if dtypes.highest(x.dtype) > dtypes.highest(dtype):
        x = el.clamp(-1 if dtypes.kind(x.dtype) == "i" else 0, x, dtypes.highest(dtype))
    return el.convert(x, dtype)


def _slice(out: ShapedArray, x: Array, strides: Shape | None, **bounds: Shape) -> Array:
    return emit("slice", [x], out, **bounds, strides=strides or (1,) * x.ndim)


def _pad(out: ShapedArray, x: Array, value: Array, padding_config: Any) -> Array:
    low, high, interior = ([axis[n] for axis in padding_config] for n in range(3))
    return emit("pad", [x, value], out, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)


def _iota(out: ShapedArray, dtype: DType, shape: Shape, dimension: int) -> Array:
    return el.convert(emit("iota", [], shaped(shape, dtypes.index_dtype(*shape)), iota_dimension=dimension), dtype)


def _starts(x: Array, starts: Sequence[Array]) -> list[Array]:
    return [_as_index(start, dtypes.index_dtype(*x.shape)) for start in starts]


def _update_slice(out: ShapedArray, x: Array, update: Array, *starts: Array) -> Array:
    # XLA for the CPU can fuse a slice of an array into an update of that array's reshape, and then overwrite elements
    # that it has yet to read. The barrier makes it finish the update's values first.
    if origins(update) & origins(x, lambda earlier: earlier.size == x.size):
        update = emit("optimization_barrier", [update], update.aval)
    return emit("dynamic_update_slice", [x, update, *_starts(x, starts)], out)


def _per_coordinate(values: Sequence[int], indices: Array) -> Array:
    return constant(np.reshape(values, (*(1,) * (indices.ndim - 1), len(values))), indices.dtype)


def _fits(layout: WindowLayout, indices: Array) -> Array:
    """Whether each window is wholly inside the operand."""
    inside = el.and_(el.ge(indices, 0), el.le(indices, _per_coordinate(layout.room, indices)))
    return reduce_and(inside, (indices.ndim - 1,))


def _numbers(op: str, numbers: Any, index_axis: int) -> str:
    """The fields are named as jiffy's are, but for one, and some must be in order."""
    window, collapsed, mapped, batch, index_batch = numbers
    paired = sorted(zip(batch, index_batch))
    values = window, sorted(collapsed), mapped, [axis for axis, _ in paired], [axis for _, axis in paired]
    names = [
        name.replace("operand_batching", "input_batching") if op == "scatter" else name for name in numbers._fields
    ]
    return syntax.structure(op, **dict(zip(names, values)), index_vector_dim=index_axis)


def _gather(
    out: ShapedArray,
    x: Array,
    indices: Array,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
    **_: bool,
) -> Array:
    indices = _as_index(indices, dtypes.index_dtype(*x.shape))
    numbers = _numbers("gather", GatherDimensionNumbers(*dimension_numbers), indices.ndim - 1)
    result = emit("gather", [x, indices], out, dimension_numbers=numbers, slice_sizes=slice_sizes)
    if mode is not FILL_OR_DROP or out.dtype == dtypes.float0:
        return result
    layout = gather_layout(x.shape, indices.shape, dimension_numbers, slice_sizes)
    fits = views.broadcast_in_dim(_fits(layout, indices), out.shape, layout.grid_dims)
    return el.select(fits, result, constant(np.asarray(fill_value).astype(out.storage), out.dtype))


def _scatter(
    primitive: indexing.Scatter, out: ShapedArray, x: Array, indices: Array, updates: Array, **params: Any
) -> Array:
    if (expanded := primitive.expand(x, indices, updates, **params)) is not NotImplemented:
        return expanded
    numbers, indices = params["dimension_numbers"], _as_index(indices, dtypes.index_dtype(*x.shape))
    layout = scatter_layout(x.shape, indices.shape, updates.shape, numbers)
    mapped = numbers.scatter_dims_to_operand_dims
    if params["mode"] is CLIP:
        indices = el.clamp(0, indices, _per_coordinate(layout.room, indices))
    elif any([layout.sizes[axis] > 1 for axis in mapped]):
        # StableHLO may write the part of a window that fits, so one that does not fit is moved wholly outside.
        fits = views.reshape(_fits(layout, indices), (*layout.grid, 1))
        indices = el.select(fits, indices, _per_coordinate([x.shape[axis] for axis in mapped], indices))
    combine: Any = primitive.on_booleans if x.dtype == dtypes.bool_ else primitive.pairwise
    merge = region(lambda old, new: [combine(old, new) if combine else new], [shaped((), x.dtype)] * 2)
    fields = _numbers("scatter", numbers, indices.ndim - 1)
    return emit("scatter", [x, indices, updates], out, merge, scatter_dimension_numbers=fields)


def _sliding_windows(out: ShapedArray, x: Array, window: Shape, strides: Shape, dilation: Shape) -> Array:
    dtype = dtypes.index_dtype(x.size)
    steps = [step * math.prod(x.shape[axis + 1 :]) for steps in (dilation, strides) for axis, step in enumerate(steps)]
    terms = [el.mul(views.iota(dtype, out.shape, axis), step) for axis, step in enumerate(steps) if out.shape[axis] > 1]
    places = views.reshape(reduce(el.add, terms, full(shaped(out.shape, dtype), 0)), (*out.shape, 1))
    return indexing.gather(views.reshape(x, (x.size,)), places, GatherDimensionNumbers((), (0,), (0,)), (1,))


_SCATTERS = (
    indexing.scatter_p,
    indexing.scatter_add_p,
    indexing.scatter_sub_p,
    indexing.scatter_mul_p,
    indexing.scatter_min_p,
    indexing.scatter_max_p,
)

RULES: dict[Primitive, Rule] = {
    views.broadcast_in_dim_p: lambda out, x, shape, **dims: emit("broadcast_in_dim", [x], out, **dims),
    views.reshape_p: lambda out, x, new_sizes: emit("reshape", [x], out),
    views.transpose_p: lambda out, x, **order: emit("transpose", [x], out, **order),
    views.rev_p: lambda out, x, **axes: emit("reverse", [x], out, **axes),
    views.slice_p: _slice,
    views.concatenate_p: lambda out, *parts, **axis: emit("concatenate", parts, out, **axis),
    views.pad_p: _pad,
    views.iota_p: _iota,
    views.uninitialised_p: lambda out, aval: zeros(out),
    views.bitcast_convert_type_p: lambda out, x, new_dtype: emit("bitcast_convert", [x], out),
    control.optimization_barrier_p: lambda outs, *args: emit_many("optimization_barrier", args, outs),
    dynamic_slices.dynamic_slice_p: lambda out, x, *starts, **sizes: emit(
        "dynamic_slice", [x, *_starts(x, starts)], out, **sizes
    ),
    dynamic_slices.dynamic_update_slice_p: _update_slice,
    indexing.gather_p: _gather,
    **{primitive: partial(_scatter, primitive) for primitive in _SCATTERS},
    windows.sliding_windows_p: _sliding_windows,
}
