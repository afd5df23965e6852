"""Reading and writing a box whose corner is known only at run time. The corner is clamped so that the box fits."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import Shape, dtypes
from jiffy._engine.base.sizes import as_sizes, has_negative, maybe_at_most
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.expr import Const
from jiffy._engine.kernel.forms import Operand, Output, Put, View, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import (
    batch_at,
    batch_size,
    check_same_dtype,
    is_linear,
    linear_jvp,
    type_error,
    zeros,
)
from jiffy._engine.primitives.indices import indexing


def _check_box(name: str, x: ShapedArray, starts: Sequence[ShapedArray], sizes: Shape) -> None:
    if not len(starts) == len(sizes) == x.ndim or has_negative(sizes) or not all(map(maybe_at_most, sizes, x.shape)):
        raise type_error(name, f"cannot place a box of shape {sizes} in shape {x.shape} with {len(starts)} indices")
    for start in starts:
        if start.shape or not dtypes.is_integer(start.dtype):
            raise type_error(name, f"takes integer scalars as indices, but got {start.str_short()}")


def _numpy_box(shape: Shape, starts: Sequence[np.ndarray], sizes: Shape) -> tuple[slice, ...]:
    corner = [min(max(int(start), 0), whole - size) for start, whole, size in zip(starts, shape, sizes)]
    return tuple([slice(start, start + size) for start, size in zip(corner, sizes)])


def _corner(shape: Shape, starts: Sequence[Operand], sizes: Shape) -> list[Any]:
    return [ex.clamped_index(start[()], a - b) if a > b else 0 for start, a, b in zip(starts, shape, sizes)]


def _slice_type(x: ShapedArray, *starts: ShapedArray, slice_sizes: Shape) -> ShapedArray:
    _check_box("dynamic_slice", x, starts, slice_sizes)
    return shaped(slice_sizes, x.dtype, x.weak_type)


def _slice_batch(operands: Sequence[Array], dims: Sequence[Any], slice_sizes: Shape) -> tuple[Array, int]:
    (x, *starts), (dim, *start_dims) = operands, dims
    if any(start_dim is not None for start_dim in start_dims):
        return indexing.slice_per_example(x, dim, starts, start_dims, slice_sizes), 0
    sizes = (*slice_sizes[:dim], x.shape[dim], *slice_sizes[dim:])
    return dynamic_slice(x, (*starts[:dim], 0, *starts[dim:]), sizes), dim


def _slice_element(index: Position, x: Operand, *starts: Operand, slice_sizes: Shape) -> Any:
    return x[tuple(map(operator.add, index, _corner(x.shape, starts, slice_sizes)))]


def _slice_transpose(cotangent: Array, x: Any, *starts: Array, slice_sizes: Shape) -> list[Any]:
    return [dynamic_update_slice(zeros(x.aval), cotangent, starts), *(None,) * len(starts)]


dynamic_slice_p = Primitive(
    "dynamic_slice",
    type_rule=_slice_type,
    evaluate=lambda x, *starts, slice_sizes: x[_numpy_box(x.shape, starts, slice_sizes)].copy(),
    transpose=_slice_transpose,
    batch=_slice_batch,
    form=View(_slice_element),
)
dynamic_slice_p.jvp = linear_jvp(dynamic_slice_p, 1)


def dynamic_slice(x: Any, starts: Sequence[Any], sizes: Sequence[int]) -> Array:
    """Negative starts clamp to 0: counting from the end is the caller's job."""
    return dynamic_slice_p.bind(x, *starts, slice_sizes=as_sizes(sizes))


def _update_type(x: ShapedArray, update: ShapedArray, *starts: ShapedArray) -> ShapedArray:
    _check_box("dynamic_update_slice", x, starts, update.shape)
    return shaped(x.shape, check_same_dtype("dynamic_update_slice", (x, update)), x.weak_type and update.weak_type)


def _numpy_update(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    result = x.copy()
    result[_numpy_box(x.shape, starts, update.shape)] = update
    return result


def _update_transpose(cotangent: Array, x: Any, update: Any, *starts: Array) -> list[Any]:
    # The slice comes first so that the cotangent can then be overwritten in place.
    of_update = dynamic_slice(cotangent, starts, update.aval.shape) if is_linear(update) else None
    of_x = dynamic_update_slice(cotangent, zeros(update.aval), starts) if is_linear(x) else None
    return [of_x, of_update, *(None,) * len(starts)]


def _update_batch(operands: Sequence[Array], dims: Sequence[Any]) -> tuple[Array, int]:
    (x, update, *starts), (dim, update_dim, *start_dims) = operands, dims
    size = batch_size(operands, dims)
    if any(start_dim is not None for start_dim in start_dims):
        x, update = batch_at(x, dim, size), batch_at(update, update_dim, size)
        return indexing.update_per_example(x, update, starts, start_dims), 0
    at = update_dim if dim is None else dim
    x, update = batch_at(x, dim, size, at), batch_at(update, update_dim, size, at)
    return dynamic_update_slice(x, update, (*starts[:at], 0, *starts[at:])), at


def _update_element(index: Position, x: Operand, update: Operand, *starts: Operand) -> Any:
    inside, source = ex.const(True, dtypes.bool_), []
    for i, start, size in zip(index, _corner(x.shape, starts, update.shape), update.shape):
        inside = inside & ex.index_between(i - start, 0, size - 1)
        source.append(ix.clamped(i - start, 0, size - 1))
    if type(inside) is Const:
        return update[tuple(source)] if inside.value else x[index]
    return ex.select(inside, update[tuple(source)], x[index])


def _write_update(out: Output, x: Operand, update: Operand, *starts: Operand) -> None:
    corner = _corner(x.shape, starts, update.shape)
    if all(type(start) is int for start in corner) and 2 * math.prod(update.shape) > math.prod(x.shape):
        # Most of the array changes, typically as a function of itself, so copying the rest is the cheaper way.
        views.write_around(out, corner, update.shape, x.__getitem__)
    else:
        out.start_from(x)
    out.region(update.shape, lambda index: Put(tuple(map(operator.add, index, corner)), update[index]))


def _expand_update(x: Array, update: Array, *starts: Array) -> Any:
    return update if update.shape == x.shape else x if not update.size else NotImplemented


dynamic_update_slice_p = Primitive(
    "dynamic_update_slice",
    type_rule=_update_type,
    evaluate=_numpy_update,
    transpose=_update_transpose,
    batch=_update_batch,
    expand=_expand_update,
    form=Writer(_write_update, updates=True, element=_update_element),
)
dynamic_update_slice_p.jvp = linear_jvp(dynamic_update_slice_p, 2)


def dynamic_update_slice(x: Any, update: Any, starts: Sequence[Any]) -> Array:
    return dynamic_update_slice_p.bind(x, update, *starts)
