"""Means and variances."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.tracing import eval_trace, is_readable, state
from jiffy._engine.primitives.basic.elementwise import convert, max_, min_
from jiffy.numpy._conversion import asarray, to_dtype
from jiffy.numpy._promotion import (
    as_axes,
    broadcast_to,
    ensure_array,
    kind_of,
    promote_dtypes_inexact,
    refuse_out,
    select,
    widened,
)
from jiffy.numpy._reductions import Axes, as_mask, max, reduced_axes, sum
from jiffy.numpy._shapes import permuted, reshaped


def _working_dtype(result: DType, x: Array) -> DType:
    """A float dtype of at least 32 bits, in which to compute a result of the given dtype."""
    working = result if dtypes.is_inexact(result) else dtypes.to_inexact(x.dtype)
    return dtypes.float32 if dtypes.is_narrow_float(working) else working


def _count(x: Array, axes: Axes, keepdims: bool, mask: Array | None) -> Any:
    """How many elements go into each result: a Python integer, or an array in `x`'s dtype if there is a mask."""
    if mask is None:
        return math.prod([x.aval.shape[axis] for axis in axes])
    return convert(sum(mask, axes, keepdims=keepdims), x.dtype)


def _mean(x: Array, axes: Axes, keepdims: bool, mask: Array | None) -> Array:
    return sum(x, axes, keepdims=keepdims, where=mask) / _count(x, axes, keepdims, mask)


def mean(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = None,
) -> Array:
    """The arithmetic mean along some axes, or of all the elements."""
    refuse_out("mean", out)
    x = ensure_array("mean", a)
    dtype = dtypes.to_inexact(x.aval.dtype) if dtype is None else dtypes.requested(dtype, "mean")
    mask = None if where is None else as_mask("mean", where, x.shape)
    return convert(_mean(to_dtype(x, _working_dtype(dtype, x)), reduced_axes(axis, x.aval.ndim), keepdims, mask), dtype)


def largest_part(x: Array, axes: Axes, mask: Any = None) -> Array:
    """The greatest size of a real or imaginary part along the axes, which are kept."""
    x = lax.stop_gradient(x)
    sizes = lax.max(abs(lax.real(x)), abs(lax.imag(x))) if kind_of(x) == "c" else abs(x)
    return max(sizes, axes, keepdims=True, initial=0, where=mask)


@cache
def _moderate_sizes(dtype: DType) -> tuple[float, float]:
    """Between these, a sum of squares cannot overflow, and the square of a difference in the last place is normal."""
    top = dtypes.finfo(dtype).maxexp
    return 2.0 ** -(top // 5), 2.0 ** (top // 3)


def is_seen_to_be_moderate(size: Array) -> bool:
    if not is_readable(size):
        return False
    least, most = _moderate_sizes(size.dtype)
    if not size.ndim:
        return least <= float(size) <= most
    found = np.asarray(size)
    return bool(((found >= least) & (found <= most)).all())


def moderating_factor(size: Array) -> Array:
    """A power of two by which numbers of this size can be multiplied, and then safely squared. It is 1 if they can."""
    (least, most), limits = _moderate_sizes(size.dtype), dtypes.finfo(size.dtype)
    furthest = 2.0 ** (limits.maxexp * 2 // 3)  # Tangents are multiplied too, and need some room.
    towards_one = lax.reduce_precision(1 / min_(max_(size, 1 / furthest), furthest), limits.nexp, 0)
    return select((size >= least) & (size <= most), 1, towards_one)


def _variance(x: Array, axes: Axes, ddof: ArrayLike, keepdims: bool, mask: Array | None, centre: Array | None) -> Array:
    deviations = x - (_mean(x, axes, True, mask) if centre is None else centre)
    if mask is not None:
        # Masked before squaring, so that a NaN which is left out cannot reach the gradient.
        deviations = select(mask, deviations, 0)
    if kind_of(x) == "c":
        squares = lax.square(lax.real(deviations)) + lax.square(lax.imag(deviations))
    else:
        squares = lax.square(deviations)
    total = sum(squares, axes, keepdims=keepdims)
    freedom = _count(squares, axes, keepdims, mask)
    if isinstance(freedom, int) and isinstance(ddof, (int, float)):
        return total / (freedom - ddof if freedom > ddof else math.nan)
    freedom = freedom - asarray(ddof, total.dtype)
    return select(freedom > 0, total / select(freedom > 0, freedom, 1), math.nan)


def _deviation(
    x: Array, axes: Axes, ddof: ArrayLike, keepdims: bool, mask: Array | None, centre: Array | None
) -> Array:
    """The root of `_variance`, even where that is beyond the range of floats."""
    if state.trace is eval_trace and is_readable(x):
        # A moderate result shows that nothing was lost, which saves eager mode the passes below.
        result = lax.sqrt(_variance(x, axes, ddof, keepdims, mask, centre))
        if is_seen_to_be_moderate(result):
            return result
    size = largest_part(x, axes, mask)
    factor = moderating_factor(size if centre is None else lax.max(size, largest_part(x - centre, axes, mask)))
    stretch = convert(factor, x.dtype, x.weak_type)
    centre = None if centre is None else broadcast_to(centre, x.shape) * stretch
    result = lax.sqrt(_variance(x * stretch, axes, ddof, keepdims, mask, centre))
    return result / convert(reshaped(factor, result.shape), result.dtype, result.weak_type)


def spread(
    function: str,
    a: ArrayLike,
    axis: Any,
    dtype: Any,
    ddof: ArrayLike,
    keepdims: bool,
    where: Any,
    centre: Any,
    root: bool,
) -> Array:
    """The variance, or its square root."""
    x = ensure_array(function, a)
    dtype = dtypes.to_real(dtypes.to_inexact(x.dtype)) if dtype is None else dtypes.requested(dtype, function)
    working = _working_dtype(dtype, x)
    x = convert(x, dtypes.to_complex(working) if kind_of(x) == "c" else dtypes.to_real(working))
    axes = reduced_axes(axis, x.aval.ndim)
    mask = None if where is None else as_mask(function, where, x.shape)
    centre = None if centre is None else asarray(centre, x.dtype)
    return convert((_deviation if root else _variance)(x, axes, ddof, keepdims, mask, centre), dtype)


def one_correction(function: str, ddof: ArrayLike, correction: ArrayLike) -> ArrayLike:
    if correction is None:
        return 0 if ddof is None else ddof
    if ddof is not None and (not isinstance(ddof, int) or ddof != 0):
        raise ValueError(f"{here()}: {function} takes `ddof` or `correction`, which mean the same, but got both.")
    return correction


@compiled_when_large("a", "axis ddof correction")
def var(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = None,
    mean: ArrayLike = None,
    correction: ArrayLike = None,
) -> Array:
    """The sum of squared deviations from the mean, divided by the count less `ddof`."""
    refuse_out("var", out)
    return spread("var", a, axis, dtype, one_correction("var", ddof, correction), keepdims, where, mean, root=False)


@compiled_when_large("a", "axis ddof correction")
def std(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = None,
    mean: ArrayLike = None,
    correction: ArrayLike = None,
) -> Array:
    """The standard deviation: the square root of `var`."""
    refuse_out("std", out)
    return spread("std", a, axis, dtype, one_correction("std", ddof, correction), keepdims, where, mean, root=True)


def _align_weights(weights: Array, x: Array, axis: Any) -> Array:
    if weights.shape == x.shape:
        return weights
    axes = as_axes(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
        raise ValueError(
            f"{here()}: average needs weights shaped like the array, {x.shape}, or like the axes that it "
            f"averages over, but got shape {weights.shape} with axis={axis}."
        )
    weights = permuted(weights, tuple(sorted(range(len(axes)), key=axes.__getitem__)))
    return reshaped(weights, tuple(size if each in axes else 1 for each, size in enumerate(x.shape)))


def average(
    a: ArrayLike, axis: Any = None, weights: ArrayLike = None, returned: bool = False, keepdims: bool = False
) -> Any:
    """The weighted mean along some axes, and with `returned` the sum of the weights too."""
    x = ensure_array("average", a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        total = asarray(_count(x, as_axes(axis, x.ndim), keepdims, None) * 1.0, result.dtype)
    else:
        x, weights = promote_dtypes_inexact(x, _align_weights(ensure_array("average", weights), x, axis))
        total = sum(widened(weights), axis, keepdims=keepdims)
        result = convert(sum(widened(x) * widened(weights), axis, keepdims=keepdims) / total, x.dtype)
    return (result, broadcast_to(convert(total, result.dtype), result.shape)) if returned else result
