"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape, as_size, has_negative, max_size, min_size
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.tracing import Tracer, require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._comparison import clip
from jiffy.numpy._conversion import place
from jiffy.numpy._promotion import ensure_array, refuse_out, scalar, select
from jiffy.numpy._reductions import sum
from jiffy.numpy._shapes import moveaxis, ravel, reshape


def _compare_with_diagonal(function: str, compare: Any, shape: Shape, k: ArrayLike) -> Array:
    """`compare(column, row + k)` over the last two axes of a shape. The other axes get size 1."""
    if isinstance(k, Tracer):
        if k.ndim or not dtypes.is_integer(k.dtype):
            raise ValueError(f"{here()}: {function}'s k must be one integer, but got {k.aval.str_short()}.")
        k = convert(clip(k, -shape[-2], shape[-1]), dtypes.int32)
    else:
        k = max_size(-shape[-2], min_size(as_size(k), shape[-1]))
    leading = (1,) * (len(shape) - 2)
    rows = lax.broadcasted_iota(dtypes.int32, (*leading, shape[-2], 1), len(shape) - 2)
    columns = lax.broadcasted_iota(dtypes.int32, (*leading, 1, shape[-1]), len(shape) - 1)
    return compare(columns, rows + k if isinstance(k, Tracer) or k != 0 else rows)


def _mask_matrix(function: str, compare: Any, N: Any, M: Any, k: ArrayLike, dtype: Any) -> Array:
    shape = as_shape((N, N if M is None else M))
    if has_negative(shape):
        raise ValueError(f"{here()}: {function} cannot make a matrix of shape {shape}.")
    dtype = dtypes.requested(float if dtype is None else dtype, function)
    return convert(_compare_with_diagonal(function, compare, shape, k), dtype)


def eye(N: Any, M: Any = None, k: ArrayLike = 0, dtype: Any = None, *, device: Any = None) -> Array:
    """An N by M matrix with ones on diagonal `k` and zeros elsewhere."""
    return place(_mask_matrix("eye", lax.eq, N, M, k, dtype), device)


def identity(n: Any, dtype: Any = None) -> Array:
    """The n by n identity matrix."""
    return _mask_matrix("identity", lax.eq, n, n, 0, dtype)


def tri(N: Any, M: Any = None, k: ArrayLike = 0, dtype: Any = None) -> Array:
    """An N by M matrix with ones on and below diagonal `k`, and zeros above."""
    return _mask_matrix("tri", lax.le, N, M, k, dtype)


def _keep(function: str, compare: Any, m: ArrayLike, k: ArrayLike) -> Array:
    m = ensure_array(function, m)
    if m.ndim < 2:
        raise ValueError(f"{here()}: {function} needs at least two axes, but got shape {m.shape}.")
    return select(_compare_with_diagonal(function, compare, m.shape, k), m, scalar(0, m.dtype, m.weak_type))


def tril(m: ArrayLike, k: ArrayLike = 0) -> Array:
    """Zero everything above diagonal `k` of the last two axes."""
    return _keep("tril", lax.le, m, k)


def triu(m: ArrayLike, k: ArrayLike = 0) -> Array:
    """Zero everything below diagonal `k` of the last two axes."""
    return _keep("triu", lax.ge, m, k)


def _matrix_axes_last(function: str, a: ArrayLike, axis1: int, axis2: int) -> Array:
    a = ensure_array(function, a)
    if a.ndim < 2 or as_axis(axis1, a.ndim) == as_axis(axis2, a.ndim):
        raise ValueError(f"{here()}: {function} needs two different axes, but got {axis1} and {axis2} of {a.shape}.")
    return moveaxis(a, (axis1, axis2), (-2, -1))


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal of two axes, as the last axis of the result."""
    a = _matrix_axes_last("diagonal", a, axis1, axis2)
    offset = operator.index(require_concrete(offset, "The length of a diagonal depends on its offset."))
    *batch, rows, columns = a.shape
    length = min_size(rows + min(offset, 0), columns - max(offset, 0))
    # Laid out flat, a diagonal is a strided slice.
    flat = reshape(a, (*batch, rows * columns))
    if length <= 0:
        return lax.slice_in_dim(flat, 0, 0, axis=len(batch))
    first = offset if offset >= 0 else -offset * columns
    return lax.slice_in_dim(flat, first, first + (length - 1) * (columns + 1) + 1, columns + 1, axis=len(batch))


def diag(v: ArrayLike, k: int = 0) -> Array:
    """Put a vector on diagonal `k` of a matrix of zeros, or take that diagonal from a matrix."""
    v = ensure_array("diag", v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"{here()}: diag takes a vector or a matrix, but got shape {v.shape}.")
    k = operator.index(require_concrete(k, "The size of diag's result depends on k."))
    size, zero = v.size + abs(k), scalar(0, v.dtype, v.weak_type)
    by_column = lax.pad(v, zero, [(max(k, 0), max(-k, 0), 0)]) if k else v
    return select(_compare_with_diagonal("diag", lax.eq, (size, size), k), reshape(by_column, (1, size)), zero)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """Put all the elements of an array on diagonal `k` of a matrix of zeros."""
    v = ensure_array("diagflat", v)
    return diag(ravel(convert(v, v.dtype)), k)


def trace(
    a: ArrayLike, offset: ArrayLike = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Array:
    """The sum along a diagonal of two axes."""
    refuse_out("trace", out)
    a = _matrix_axes_last("trace", a, axis1, axis2)
    if isinstance(offset, Tracer):
        return sum(_keep("trace", lax.eq, a, offset), (-2, -1), dtype)
    return sum(diagonal(a, offset, -2, -1), -1, dtype)
