"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._conversion import to_dtype
from jiffy.numpy._promotion import ensure_array, kind_of, refuse_out, scalar
from jiffy.numpy._reductions import accumulator_dtype
from jiffy.numpy._shapes import ravel, reshaped


def _running(function: str, multiplies: bool, a: ArrayLike, axis: int | None, dtype: Any) -> Array:
    x = ensure_array(function, a)
    x, axis = (ravel(x), 0) if axis is None else (reshaped(x, x.shape or (1,)), as_axis(axis, x.ndim or 1))
    if dtype is not None:
        dtype = dtypes.requested(dtype, function)
    else:
        dtype = dtypes.default_int() if kind_of(x) == "b" else x.dtype
    operation: Callable[[Array, int], Array] = lax.cumprod if multiplies else lax.cumsum
    x = to_dtype(x, dtypes.float32 if dtypes.is_narrow_float(dtype) else dtype)
    if kind_of(x) == "b":
        x, operation = convert(x, dtypes.uint8), lax.cummin if multiplies else lax.cummax
    return convert(operation(x, axis), dtype)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """The running sum along an axis, or through the flattened array."""
    refuse_out("cumsum", out)
    return _running("cumsum", False, a, axis, dtype)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """The running product along an axis, or through the flattened array."""
    refuse_out("cumprod", out)
    return _running("cumprod", True, a, axis, dtype)


def _standard_running(
    function: str, multiplies: bool, x: ArrayLike, axis: int | None, dtype: Any, include_initial: bool
) -> Array:
    x = ensure_array(function, x)
    if not x.ndim or (axis is None and x.ndim > 1):
        raise ValueError(f"{here()}: {function} takes a vector, or an array and an axis, but got shape {x.shape}.")
    axis = as_axis(axis or 0, x.ndim)
    dtype = accumulator_dtype(x.dtype) if dtype is None and not multiplies else dtype
    result = _running(function, multiplies, x, axis, dtype)
    if not include_initial:
        return result
    return lax.pad(result, scalar(int(multiplies), result.dtype), [(int(each == axis), 0, 0) for each in range(x.ndim)])


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The Array API's running sum. It widens narrow integers, and can start with the empty sum."""
    return _standard_running("cumulative_sum", False, x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The Array API's running product. It can start with the empty product."""
    return _standard_running("cumulative_prod", True, x, axis, dtype, include_initial)
