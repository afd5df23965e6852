"""Reductions over axes: sums, products, extremes and their positions."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.sizes import Shape, surely_at_most
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic import reductions as primitives
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy import _arithmetic, _comparison
from jiffy.numpy._comparison import truth
from jiffy.numpy._conversion import asarray, to_dtype
from jiffy.numpy._promotion import (
    as_axes,
    broadcast_to,
    ensure_array,
    kind_of,
    refuse_out,
    scalar,
    select,
)
from jiffy.numpy._shapes import ravel, reshaped

Axes = tuple[int, ...]
Reducer = Callable[[Array, Axes], Array]


def reduced_axes(axis: Any, ndim: int) -> Axes:
    """A user's `axis=` as positions in increasing order."""
    axes = as_axes(axis, ndim)
    return axes if axis is None or len(axes) < 2 else tuple(sorted(axes))


def keep_axes(result: Array, shape: Shape, axes: Axes) -> Array:
    """Put back, with size 1, the axes of `shape` that a reduction removed."""
    return reshaped(result, tuple([1 if axis in axes else size for axis, size in enumerate(shape)]))


def as_mask(function: str, where: ArrayLike, shape: Shape) -> Array:
    """A user's `where=` in the shape of the array that it masks."""
    mask = asarray(where)
    if kind_of(mask) != "b":
        raise ValueError(f"{here()}: {function}'s `where` must be boolean, but got {mask.dtype}.")
    return broadcast_to(mask, shape)


@fresh_results
def reduce_with(
    function: str,
    x: Array,
    reducer: Reducer,
    combine: Callable[[Array, Array], Array],
    identity: Any,
    axis: Any,
    keepdims: bool,
    initial: ArrayLike = None,
    where: ArrayLike = None,
) -> Array:
    """Apply the options that all reductions share around `reducer`. The result is in `x`'s dtype, and is not weak."""
    shape, dtype = x.aval.shape, x.aval.dtype
    axes = reduced_axes(axis, len(shape))
    if x.aval.weak_type:
        x = convert(x, dtype)
    if where is not None:
        x = select(as_mask(function, where, shape), x, scalar(identity, dtype))
    result = reducer(x, axes) if axes else x
    if initial is not None:
        initial = asarray(initial, dtype)
        if initial.ndim:
            raise ValueError(f"{here()}: {function}'s `initial` must be a scalar, but got shape {initial.shape}.")
        result = combine(initial, result)
    return keep_axes(result, shape, axes) if keepdims else result


def accumulator_dtype(dtype: DType, promote_integers: bool = True) -> DType:
    """The dtype of a sum or product: booleans and narrow integers become default integers."""
    kind = dtypes.kind(dtype)
    if kind == "b":
        return dtypes.default_int() if promote_integers else dtypes.int32
    if kind in "iu" and promote_integers:
        default = dtypes.default_int() if kind == "i" else dtypes.default_uint()
        return default if dtype.itemsize < default.itemsize else dtype
    return dtype


def _accumulate(
    function: str, a: ArrayLike, axis: Any, dtype: Any, keepdims: bool, initial: Any, where: Any, promote_integers: bool
) -> Array:
    x = ensure_array(function, a)
    dtype = accumulator_dtype(x.aval.dtype, promote_integers) if dtype is None else dtypes.requested(dtype, function)
    narrow = dtypes.is_narrow_float(dtype)
    if narrow or x.aval.dtype is not dtype:
        x = to_dtype(x, dtypes.float32 if narrow else dtype)
    if function == "sum":
        reducer = primitives.reduce_or if dtype is dtypes.bool_ else primitives.reduce_sum
        result = reduce_with(function, x, reducer, _arithmetic.add, 0, axis, keepdims, initial, where)
    else:
        reducer = primitives.reduce_and if dtype is dtypes.bool_ else primitives.reduce_prod
        result = reduce_with(function, x, reducer, _arithmetic.multiply, 1, axis, keepdims, initial, where)
    return convert(result, dtype) if narrow else result


def sum(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
    promote_integers: bool = True,
    *,
    out_sharding: Any = None,
) -> Array:
    """Add up the elements along some axes, or all of them. Narrow floats are added in float32."""
    refuse_out("sum", out)
    return laid_out(_accumulate("sum", a, axis, dtype, keepdims, initial, where, promote_integers), out_sharding)


def prod(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
    promote_integers: bool = True,
) -> Array:
    """Multiply the elements along some axes, or all of them. Narrow floats are multiplied in float32."""
    refuse_out("prod", out)
    return _accumulate("prod", a, axis, dtype, keepdims, initial, where, promote_integers)


def _extreme(function: str, a: ArrayLike, axis: Any, out: None, keepdims: bool, initial: Any, where: Any) -> Array:
    refuse_out(function, out)
    x = ensure_array(function, a)
    if initial is None:
        if where is not None:
            raise ValueError(f"{here()}: {function} needs `initial` with `where`, in case nothing is selected.")
        if not surely_at_most(1, x.aval.size) and builtins.any(not x.shape[each] for each in as_axes(axis, x.ndim)):
            raise ValueError(f"{here()}: a zero-size array of shape {x.shape} has no {function}. Give an `initial`.")
    largest = function == "max"
    reducer: Reducer = primitives.reduce_max if largest else primitives.reduce_min
    identity = None
    if where is not None:
        identity = dtypes.lowest(x.dtype) if largest else dtypes.highest(x.dtype)
        if kind_of(x) == "c":
            identity = complex(identity, identity)
    combine = _comparison.maximum if largest else _comparison.minimum
    return reduce_with(function, x, reducer, combine, identity, axis, keepdims, initial, where)


def max(
    a: ArrayLike,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The largest element along some axes, or NaN if there is one."""
    return laid_out(_extreme("max", a, axis, out, keepdims, initial, where), out_sharding)


def min(
    a: ArrayLike,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
) -> Array:
    """The smallest element along some axes, or NaN if there is one."""
    return _extreme("min", a, axis, out, keepdims, initial, where)


def minmax(
    a: ArrayLike,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
) -> tuple[Array, Array]:
    """`min` and `max` together. `initial` is for both, or is a pair with one for each."""
    refuse_out("minmax", out)
    for_min, for_max = initial if isinstance(initial, tuple) else (initial, initial)
    return min(a, axis, None, keepdims, for_min, where), max(a, axis, None, keepdims, for_max, where)


def ptp(a: ArrayLike, axis: Any = None, out: None = None, keepdims: bool = False) -> Array:
    """The largest element minus the smallest."""
    refuse_out("ptp", out)
    x = ensure_array("ptp", a)
    return lax.sub(max(x, axis, keepdims=keepdims), min(x, axis, keepdims=keepdims))


def all(a: ArrayLike, axis: Any = None, out: None = None, keepdims: bool = False, *, where: ArrayLike = None) -> Array:
    """Whether every element along some axes is true."""
    refuse_out("all", out)
    return reduce_with(
        "all", truth("all", a), primitives.reduce_and, lax.bitwise_and, True, axis, keepdims, None, where
    )


def any(a: ArrayLike, axis: Any = None, out: None = None, keepdims: bool = False, *, where: ArrayLike = None) -> Array:
    """Whether some element along some axes is true."""
    refuse_out("any", out)
    return reduce_with("any", truth("any", a), primitives.reduce_or, lax.bitwise_or, False, axis, keepdims, None, where)


def count_nonzero(a: ArrayLike, axis: Any = None, keepdims: bool = False) -> Array:
    """How many elements along some axes are not zero."""
    return sum(truth("count_nonzero", a), axis, keepdims=keepdims)


def _position(function: str, a: ArrayLike, axis: Any, out: None, keepdims: bool | None) -> Array:
    refuse_out(function, out)
    x = ensure_array(function, a)
    shape = x.shape
    if axis is None:
        x, axis, axes = ravel(x), 0, tuple(range(x.ndim))
    else:
        axis = as_axis(require_concrete(axis, "An axis must be known while tracing."), x.ndim)
        axes = (axis,)
    if x.shape[axis] == 0:
        raise ValueError(f"{here()}: an empty axis has no {function}, and this array has shape {shape}.")
    find, extreme = (lax.argmax, max) if function == "argmax" else (lax.argmin, min)
    if kind_of(x) == "c":
        x, find = (x == extreme(x, axis, keepdims=True)) | _comparison.isnan(x), lax.argmax
    result = find(x, axis, dtypes.default_int())
    return keep_axes(result, shape, axes) if keepdims else result


def argmax(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The index of the first largest element along an axis, or in the flattened array."""
    return _position("argmax", a, axis, out, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The index of the first smallest element along an axis, or in the flattened array."""
    return _position("argmin", a, axis, out, keepdims)
