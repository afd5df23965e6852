"""Primitives that rearrange elements without computing: in a kernel, they are index arithmetic."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.base.errors import InconclusiveDimensionOperation
from jiffy._engine.base.sizes import as_sizes, has_negative, max_size, maybe_at_most, min_size
from jiffy._engine.core import Array, Primitive, ShapedArray, as_array, shaped
from jiffy._engine.core.tracing import UndefinedPrimal
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.expr import Const
from jiffy._engine.kernel.forms import Operand, Output, Put, View, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise
from jiffy._engine.primitives.basic.families import (
    alike,
    all_batched_first,
    batch_at,
    batch_size,
    check_kind,
    check_same_dtype,
    constant_jvp,
    is_linear,
    linear_jvp,
    move_axis,
    type_error,
    unbroadcast,
)

Dims = Sequence[Any]
Padding = tuple[tuple[int, int, int], ...]

MOST_JOINED_AT_ONCE = 8


def _linear(name: str, **rules: Any) -> Primitive:
    primitive = Primitive(name, **rules)
    primitive.jvp = linear_jvp(primitive)
    return primitive


def _inserted(values: Sequence[Any], at: int, value: Any) -> tuple[Any, ...]:
    return (*values[:at], value, *values[at:])


def _like(x: ShapedArray, shape: Shape) -> ShapedArray:
    return shaped(shape, x.dtype, x.weak_type)


def _broadcast_type(x: ShapedArray, shape: Shape, broadcast_dimensions: Shape) -> ShapedArray:
    dims = broadcast_dimensions
    placed = len(dims) == x.ndim and all(a < b for a, b in zip((-1, *dims), (*dims, len(shape))))
    if not placed or any(size not in (1, shape[dim]) for size, dim in zip(x.shape, dims)):
        raise type_error("broadcast_in_dim", f"cannot put the axes of shape {x.shape} at {dims} in shape {shape}")
    return _like(x, shape)


def _spread(x_shape: Shape, rank: int, dims: Shape) -> Shape:
    spread = [1] * rank
    for size, dim in zip(x_shape, dims):
        spread[dim] = size
    return tuple(spread)


def _numpy_broadcast(x: np.ndarray, shape: Shape, broadcast_dimensions: Shape) -> np.ndarray:
    if x.size == math.prod(shape):
        return x.reshape(shape)
    result = np.empty(shape, x.dtype)
    result[...] = x.reshape(_spread(x.shape, len(shape), broadcast_dimensions))
    return result


def _broadcast_transpose(cotangent: Array, x: UndefinedPrimal, shape: Shape, broadcast_dimensions: Shape) -> list[Any]:
    spread = _spread(x.aval.shape, len(shape), broadcast_dimensions) if x.aval.shape else ()
    return [reshape(unbroadcast(cotangent, _like(x.aval, spread)), x.aval.shape)]


def _broadcast_batch(operands: Sequence[Array], dims: Dims, shape: Shape, broadcast_dimensions: Shape) -> Any:
    (x,), (dim,) = operands, dims
    at = broadcast_dimensions[dim - 1] + 1 if dim else 0
    placed = _inserted([d + (d >= at) for d in broadcast_dimensions], dim, at)
    return broadcast_in_dim(x, _inserted(shape, at, x.shape[dim]), placed), at


def _broadcast_element(index: Position, x: Operand, shape: Shape, broadcast_dimensions: Shape) -> Any:
    return x[tuple([index[dim] if size > 1 else 0 for size, dim in zip(x.shape, broadcast_dimensions)])]


broadcast_in_dim_p = _linear(
    "broadcast_in_dim",
    type_rule=_broadcast_type,
    evaluate=_numpy_broadcast,
    transpose=_broadcast_transpose,
    batch=_broadcast_batch,
    form=View(_broadcast_element),
)


def broadcast_in_dim(x: Any, shape: Sequence[int], broadcast_dimensions: Sequence[int]) -> Array:
    x, shape, dims = as_array(x), as_sizes(shape), as_sizes(broadcast_dimensions)
    if x.aval.shape == shape and dims == tuple(range(len(shape))):
        return x
    return broadcast_in_dim_p.bind(x, shape=shape, broadcast_dimensions=dims)


def _reshape_type(x: ShapedArray, new_sizes: Shape) -> ShapedArray:
    result = _like(x, new_sizes)
    if result.size != x.size:
        raise type_error("reshape", f"cannot fit shape {x.shape} (size {x.size}) into {new_sizes} (size {result.size})")
    return result


def _reshape_batch(operands: Sequence[Array], dims: Dims, new_sizes: Shape) -> tuple[Array, int]:
    (x,), (dim,) = operands, dims
    leading = list(itertools.accumulate(new_sizes, operator.mul, initial=1))
    if x.size == 0 or math.prod(x.shape[:dim]) not in leading:
        x, dim = move_axis(x, dim, 0), 0
    at = leading.index(math.prod(x.shape[:dim]))
    return reshape(x, _inserted(new_sizes, at, x.shape[dim])), at


reshape_p = _linear(
    "reshape",
    type_rule=_reshape_type,
    evaluate=lambda x, new_sizes: x.reshape(new_sizes),
    transpose=lambda ct, x, new_sizes: [reshape(ct, x.aval.shape)],
    batch=_reshape_batch,
    form=View(lambda index, x, new_sizes: x[ix.reshaped(index, new_sizes, x.shape)]),
)


def reshape(x: Any, shape: Sequence[int]) -> Array:
    x, shape = as_array(x), as_sizes(shape)
    return x if x.aval.shape == shape else reshape_p.bind(x, new_sizes=shape)


def _transpose_type(x: ShapedArray, permutation: Shape) -> ShapedArray:
    if sorted(permutation) != list(range(x.ndim)):
        raise type_error("transpose", f"needs a permutation of the axes of shape {x.shape}, but got {permutation}")
    return _like(x, tuple([x.shape[axis] for axis in permutation]))


def inverse_permutation(permutation: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def _transpose_batch(operands: Sequence[Array], dims: Dims, permutation: Shape) -> tuple[Array, int]:
    (x,), (dim,) = operands, dims
    return transpose(x, (dim, *(axis + (axis >= dim) for axis in permutation))), 0


transpose_p = _linear(
    "transpose",
    type_rule=_transpose_type,
    evaluate=lambda x, permutation: x.transpose(permutation),
    transpose=lambda ct, x, permutation: [transpose(ct, inverse_permutation(permutation))],
    batch=_transpose_batch,
    form=View(lambda index, x, permutation: x[tuple([index[axis] for axis in inverse_permutation(permutation)])]),
)


def transpose(x: Any, permutation: Sequence[int]) -> Array:
    x, permutation = as_array(x), as_sizes(permutation)
    return x if permutation == tuple(range(x.aval.ndim)) else transpose_p.bind(x, permutation=permutation)


def _rev_type(x: ShapedArray, dimensions: Shape) -> ShapedArray:
    if len(set(dimensions)) != len(dimensions) or not set(dimensions) <= set(range(x.ndim)):
        raise type_error("rev", f"needs distinct axes of shape {x.shape}, but got {dimensions}")
    return x


def _rev_element(index: Position, x: Operand, dimensions: Shape) -> Any:
    return x[tuple([x.shape[axis] - 1 - i if axis in dimensions else i for axis, i in enumerate(index)])]


rev_p = _linear(
    "rev",
    type_rule=_rev_type,
    evaluate=lambda x, dimensions: np.flip(x, dimensions),
    transpose=lambda ct, x, dimensions: [rev(ct, dimensions)],
    batch=lambda xs, dims, dimensions: (rev(xs[0], [axis + (axis >= dims[0]) for axis in dimensions]), dims[0]),
    form=View(_rev_element),
)


def rev(x: Any, dimensions: Sequence[int]) -> Array:
    return rev_p.bind(x, dimensions=as_sizes(dimensions)) if len(dimensions) else as_array(x)


def _may_ascend(a: int, b: int, c: int, d: int) -> bool:
    try:
        return a <= b <= c <= d
    except InconclusiveDimensionOperation:
        return all(map(maybe_at_most, (a, b, c), (b, c, d)))


def _slice_type(x: ShapedArray, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> ShapedArray:
    steps = strides or (1,) * x.ndim
    axes = list(zip(start_indices, limit_indices, steps, x.shape))
    if {len(start_indices), len(limit_indices), len(steps)} != {x.ndim} or not all(
        [_may_ascend(0, start, limit, size) and step > 0 for start, limit, step, size in axes]
    ):
        raise type_error("slice", f"cannot take {start_indices} to {limit_indices} by {steps} from shape {x.shape}")
    return _like(x, tuple([(limit - start + step - 1) // step for start, limit, step, _ in axes]))


def _numpy_slice(x: np.ndarray, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> np.ndarray:
    part = x[tuple(map(slice, start_indices, limit_indices, strides or (1,) * x.ndim))]
    return part if 2 * part.size >= x.size else part.copy()  # A small view would keep a large array alive.


def _slice_transpose(
    cotangent: Array, x: UndefinedPrimal, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> list[Any]:
    axes = zip(start_indices, strides or (1,) * cotangent.ndim, cotangent.shape, x.aval.shape)
    padding = [(start, size - start - _dilated(count, step - 1), step - 1) for start, step, count, size in axes]
    return [pad(cotangent, 0, padding)]


def _slice_batch(
    operands: Sequence[Array], dims: Dims, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> tuple[Array, int]:
    (x,), (dim,) = operands, dims
    starts, limits = _inserted(start_indices, dim, 0), _inserted(limit_indices, dim, x.shape[dim])
    return slice_(x, starts, limits, strides and _inserted(strides, dim, 1)), dim


def _slice_element(index: Position, x: Operand, start_indices: Shape, limit_indices: Shape, strides: Any) -> Any:
    return x[tuple([i * step + start for i, start, step in zip(index, start_indices, strides or itertools.repeat(1))])]


slice_p = _linear(
    "slice",
    type_rule=_slice_type,
    evaluate=_numpy_slice,
    transpose=_slice_transpose,
    batch=_slice_batch,
    form=View(_slice_element),
)


def slice_(x: Any, starts: Sequence[int], limits: Sequence[int], strides: Sequence[int] | None = None) -> Array:
    x, starts, limits = as_array(x), as_sizes(starts), as_sizes(limits)
    steps = None if strides is None or tuple(strides) == (1,) * x.aval.ndim else as_sizes(strides)
    if limits == x.aval.shape and starts == (0,) * len(limits) and steps is None:
        return x
    return slice_p.bind(x, start_indices=starts, limit_indices=limits, strides=steps)


def slice_axis(x: Array, axis: int, start: int, limit: int, step: int = 1) -> Array:
    """Slice one axis."""
    starts, limits, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], limits[axis], steps[axis] = start, limit, step
    return slice_(x, starts, limits, steps)


def _concatenate_type(*parts: ShapedArray, dimension: int) -> ShapedArray:
    first = parts[0]
    others = {(part.ndim, part.shape[:dimension], part.shape[dimension + 1 :]) for part in parts}
    if len(others) > 1 or not 0 <= dimension < first.ndim:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise type_error("concatenate", f"cannot join shapes {shapes} along axis {dimension}")
    shape = (*first.shape[:dimension], sum([part.shape[dimension] for part in parts]), *first.shape[dimension + 1 :])
    return shaped(shape, check_same_dtype("concatenate", parts), all([part.weak_type for part in parts]))


def _placed(parts: Sequence[Any], dimension: int) -> list[tuple[Any, int, int]]:
    stops = list(itertools.accumulate(getattr(part, "aval", part).shape[dimension] for part in parts))
    return list(zip(parts, [0, *stops], stops))


def _concatenate_transpose(cotangent: Array, *parts: Any, dimension: int) -> list[Any]:
    return [
        slice_axis(cotangent, dimension, start, stop) if is_linear(part) else None
        for part, start, stop in _placed(parts, dimension)
    ]


def _replaced(index: Position, axis: int, value: Any) -> Position:
    return (*index[:axis], value, *index[axis + 1 :])


def _concatenate_element(index: Position, *parts: Operand, dimension: int) -> Any:
    i, result = index[dimension], None
    low, high = ix.bounds(i)
    for part, start, stop in _placed(parts, dimension):
        if start < stop and start <= high and low < stop:
            value = part[_replaced(index, dimension, ix.clamped(i - start, 0, stop - start - 1))]
            result = value if result is None else ex.select(ex.index_between(i, start, high), value, result)
    return result


def joins_in_one_loop(parts: Sequence[Any]) -> bool:
    return len(parts) <= MOST_JOINED_AT_ONCE and len({part.shape for part in parts}) == 1


def _write_concatenation(out: Output, *parts: Operand, dimension: int) -> None:
    def put(part: Operand, start: int, i: Position) -> Put:
        return Put(_replaced(i, dimension, i[dimension] + start), part[i])

    placed = _placed(parts, dimension)
    if joins_in_one_loop(parts):
        # One loop reads what they have in common once, and can interleave them in registers.
        out.region(parts[0].shape, lambda i: [put(part, start, i) for part, start, _ in placed])
        return
    for part, start, _ in placed:
        out.region(part.shape, partial(put, part, start))


def _concatenation_seams(axis: int, *parts: ShapedArray, dimension: int) -> list[int] | None:
    if len(parts) > 3:  # Along other axes than the vector's, every part is read for each element.
        return None
    return [start for _, start, _ in _placed(parts, dimension)] if axis == dimension else []


concatenate_p = _linear(
    "concatenate",
    type_rule=_concatenate_type,
    evaluate=lambda *parts, dimension: np.concatenate(parts, dimension),
    transpose=_concatenate_transpose,
    batch=lambda xs, dims, dimension: (concatenate(all_batched_first(xs, dims), dimension + 1), 0),
    form=Writer(_write_concatenation, element=_concatenate_element, seams=_concatenation_seams),
)


def concatenate(parts: Sequence[Any], dimension: int) -> Array:
    if not len(parts):
        raise ValueError("concatenate needs at least one array.")
    return as_array(parts[0]) if len(parts) == 1 else concatenate_p.bind(*parts, dimension=operator.index(dimension))


def _dilated(size: int, interior: int) -> int:
    return size if interior == 0 else size + max_size(size - 1, 0) * interior


def _padded_shape(shape: Shape, padding_config: Padding) -> Shape:
    return tuple([low + _dilated(size, interior) + high for size, (low, high, interior) in zip(shape, padding_config)])


def _pad_type(x: ShapedArray, value: ShapedArray, padding_config: Padding) -> ShapedArray:
    shape = _padded_shape(x.shape, padding_config)
    if len(padding_config) != x.ndim or has_negative([*shape, *(axis[2] for axis in padding_config)]):
        raise ValueError(f"pad cannot apply (low, high, interior) = {padding_config} to shape {x.shape}.")
    if value.shape:
        raise ValueError(f"pad fills with a scalar, but got shape {value.shape}.")
    return shaped(shape, check_same_dtype("pad", (x, value)), x.weak_type and value.weak_type)


def _survivors(shape: Shape, padding_config: Padding) -> list[tuple[int, int, int, int]]:
    """Per axis: the first element that negative padding leaves, how many it leaves, where that goes, and the step."""
    result = []
    for size, (low, high, interior) in zip(shape, padding_config):
        step = interior + 1
        first, dropped = -(min_size(low, 0) // step), -(min_size(high, 0) // step)
        result.append((first, max_size(size - first - dropped, 0), low + first * step, step))
    return result


def _numpy_pad(x: np.ndarray, value: np.ndarray, padding_config: Padding) -> np.ndarray:
    result = np.full(_padded_shape(x.shape, padding_config), value, x.dtype)
    axes = _survivors(x.shape, padding_config)
    target = tuple([slice(start, start + count * step, step) for _, count, start, step in axes])
    result[target] = x[tuple([slice(first, first + count) for first, count, _, _ in axes])]
    return result


def _pad_transpose(cotangent: Array, x: Any, value: Any, padding_config: Padding) -> list[Any]:
    of_x = of_value = None
    if is_linear(x):
        axes = _survivors(x.aval.shape, padding_config)
        if all(count != 0 for _, count, _, _ in axes):
            limits = [start + _dilated(count, step - 1) for _, count, start, step in axes]
            kept = slice_(cotangent, [axis[2] for axis in axes], limits, [axis[3] for axis in axes])
            of_x = pad(kept, 0, [(a[0], size - a[0] - n, 0) for a, size, n in zip(axes, x.aval.shape, kept.shape)])
    if is_linear(value):
        filled = pad(broadcast_in_dim(False, x.aval.shape, ()), True, padding_config)
        of_value = unbroadcast(elementwise.select(filled, cotangent, 0), value.aval)
    return [of_x, of_value]


def _pad_batch(operands: Sequence[Array], dims: Dims, padding_config: Padding) -> tuple[Array, int]:
    (x, value), (dim, value_dim) = operands, dims
    if value_dim is None:
        return pad(x, value, _inserted(padding_config, dim, (0, 0, 0))), dim
    x, config = batch_at(x, dim, batch_size(operands, dims)), ((0, 0, 0), *padding_config)
    filled = pad(broadcast_in_dim(False, x.shape, ()), True, config)
    fill = broadcast_in_dim(value, filled.shape, (0,))
    return elementwise.select(filled, fill, pad(x, elementwise.scalar_like(0, x.dtype), config)), 0


def _pad_element(index: Position, x: Operand, value: Operand, padding_config: Padding) -> Any:
    inside, source = ex.const(True, dtypes.bool_), []
    for i, (first, count, start, step) in zip(index, _survivors(x.shape, padding_config)):
        if not count:
            return value[()]
        quotient, remainder = divmod(i - start, step)
        inside = inside & ex.index_between(quotient, 0, count - 1) & ex.index_between(remainder, 0, 0)
        source.append(ix.clamped(quotient, 0, count - 1) + first)
    return value[()] if type(inside) is Const and not inside.value else ex.select(inside, x[tuple(source)], value[()])


def write_around(out: Output, starts: Sequence[int], sizes: Sequence[int], value_at: Any) -> None:
    """Fill everything outside a box, slab by slab, with `value_at(index)`."""

    def write(corner: Shape, shape: Shape) -> None:
        def put(index: Position) -> Put:
            at = tuple(map(operator.add, index, corner))
            return Put(at, value_at(at))

        out.region(shape, put)

    for axis, (start, size) in enumerate(zip(starts, sizes)):
        after = out.shape[axis + 1 :]
        for begin, end in ((0, start), (start + size, out.shape[axis])):
            write((*starts[:axis], begin, *(0,) * len(after)), (*sizes[:axis], end - begin, *after))


def _write_padded(out: Output, x: Operand, value: Operand, padding_config: Padding) -> None:
    firsts, counts, starts, steps = zip(*_survivors(x.shape, padding_config))
    if max(steps) > 1 or not all(counts):
        out.region(out.shape, lambda index: Put(index, value[()]))
    else:
        write_around(out, starts, counts, lambda _: value[()])

    def put(index: Position) -> Put:
        at = tuple([i * step + start for i, start, step in zip(index, starts, steps)])
        return Put(at, x[tuple(map(operator.add, index, firsts))])

    out.region(counts, put)


def _pad_seams(axis: int, x: ShapedArray, value: ShapedArray, padding_config: Padding) -> list[int] | None:
    _, count, start, step = _survivors(x.shape, padding_config)[axis]
    return [start, start + count] if step == 1 and x.size else None


pad_p = _linear(
    "pad",
    type_rule=_pad_type,
    evaluate=_numpy_pad,
    transpose=_pad_transpose,
    batch=_pad_batch,
    form=Writer(_write_padded, element=_pad_element, seams=_pad_seams),
)


def pad(x: Any, value: Any, padding_config: Sequence[Sequence[int]]) -> Array:
    x, value = alike((x, value))
    config = tuple(map(as_sizes, padding_config))
    if config == ((0, 0, 0),) * x.aval.ndim and x.aval.dtype == value.aval.dtype and not value.aval.ndim:
        return x
    return pad_p.bind(x, value, padding_config=config)


def _iota_type(dtype: DType, shape: Shape, dimension: int) -> ShapedArray:
    check_kind("iota", dtype, "iufc")
    if not 0 <= dimension < len(shape):
        raise type_error("iota", f"cannot count along axis {dimension} of shape {shape}")
    return shaped(shape, dtype)


def _numpy_iota(dtype: DType, shape: Shape, dimension: int) -> np.ndarray:
    return _numpy_broadcast(np.arange(shape[dimension]).astype(dtype), shape, (dimension,))


def _iota_element(index: Position, dtype: DType, shape: Shape, dimension: int) -> Any:
    counted = dtype if dtypes.is_integer(dtype) else dtypes.index_dtype(shape[dimension])
    return ex.convert(ex.index_value(index[dimension], counted), dtype)


def _expand_iota(dtype: DType, shape: Shape, dimension: int) -> Any:
    return elementwise.convert(iota(dtypes.int32, shape, dimension), dtype) if ex.is_opaque(dtype) else NotImplemented


iota_p = Primitive("iota", type_rule=_iota_type, evaluate=_numpy_iota, expand=_expand_iota, form=View(_iota_element))


def iota(dtype: DType, shape: Sequence[int], dimension: int) -> Array:
    return iota_p.bind(dtype=dtype, shape=as_sizes(shape), dimension=operator.index(dimension))


# Compiled, the contents are whatever the memory held. It is for arrays that are filled before they are read.
uninitialised_p = Primitive(
    "uninitialised",
    type_rule=lambda aval: aval,
    evaluate=lambda aval: np.zeros(aval.shape, aval.storage),
    form=Writer(lambda out, aval: None),
)


def _bitcast_type(x: ShapedArray, new_dtype: DType) -> ShapedArray:
    for dtype in (x.dtype, new_dtype):
        check_kind("bitcast_convert_type", dtype, "iufk")
    old, new = x.dtype.itemsize, new_dtype.itemsize
    if x.dtype != new_dtype and dtypes.uint32 not in (x.dtype, new_dtype):
        if dtypes.is_wide_key(x.dtype) or dtypes.is_wide_key(new_dtype):
            raise type_error("bitcast_convert_type", f"cannot make {new_dtype} from {x.dtype}")
    if new > old and x.shape[-1:] != (new // old,):
        raise type_error("bitcast_convert_type", f"needs a last axis of {new // old} to make {new_dtype} from {x}")
    return shaped(x.shape if old == new else (*x.shape, old // new) if old > new else x.shape[:-1], new_dtype)


def _numpy_bitcast(x: np.ndarray, new_dtype: DType) -> np.ndarray:
    old, new = x.itemsize, new_dtype.itemsize
    shape = x.shape if old == new else (*x.shape, old // new) if old > new else x.shape[:-1]
    return x.reshape(-1).view(dtypes.storage(new_dtype)).reshape(shape)


def _bitcast_element(index: Position, x: Operand, new_dtype: DType) -> Any:
    if dtypes.is_wide_key(new_dtype):
        return x[index] if x.dtype is new_dtype else ex.Words(x[(*index, n)] for n in range(new_dtype.words))
    if dtypes.is_wide_key(x.dtype):
        chosen, *others = x[index[:-1]]
        for n, other in enumerate(others, 1):
            chosen = ex.select(ex.index_between(index[-1], n, len(others)), other, chosen)
        return chosen
    old, new = np.dtype(f"u{x.dtype.itemsize}"), np.dtype(f"u{new_dtype.itemsize}")

    def bits(at: Position) -> ex.Expr:
        return ex.bitcast(ex.to_memory(x[at], x.dtype), old)

    if old == new:
        word = bits(index)
    elif old.itemsize > new.itemsize:
        word = ex.cast(bits(index[:-1]) >> ex.index_value(index[-1] * 8 * new.itemsize, old), new)
    else:
        word = ex.const(0, new)
        for part in range(x.shape[-1]):
            word = word | ex.cast(bits((*index, part)), new) << part * 8 * old.itemsize
    return ex.from_memory(ex.bitcast(word, ex.memory_dtype(new_dtype)), new_dtype)


# Words are little-endian. Keys convert too: uint32[..., 2] to and from a key array is wrapping and unwrapping.
bitcast_convert_type_p: Primitive = Primitive(
    "bitcast_convert_type",
    type_rule=_bitcast_type,
    evaluate=_numpy_bitcast,
    batch=lambda xs, dims, new_dtype: (bitcast(move_axis(xs[0], dims[0], 0), new_dtype), 0),
    form=View(_bitcast_element),
)
bitcast_convert_type_p.jvp = constant_jvp(bitcast_convert_type_p)


def bitcast(x: Any, dtype: DType) -> Array:
    return bitcast_convert_type_p.bind(x, new_dtype=dtype)
