"""Reductions that pass over NaNs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy import _cumulative, _moments, _reductions
from jiffy.numpy._comparison import isnan
from jiffy.numpy._promotion import ensure_array, kind_of, refuse_out, select


def _without_nans(function: str, a: ArrayLike, replacement: float) -> Array:
    x = ensure_array(function, a)
    if not dtypes.is_inexact(x.dtype):
        return x
    infinite_complex = kind_of(x) == "c" and math.isinf(replacement)
    return select(isnan(x), complex(replacement, replacement) if infinite_complex else replacement, x)


def _counted(function: str, x: Array, where: ArrayLike) -> Any:
    """A `where=` that also leaves out the NaNs."""
    if not dtypes.is_inexact(x.dtype):
        return where
    return ~isnan(x) if where is None else ~isnan(x) & _reductions.as_mask(function, where, x.shape)


def nansum(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
) -> Array:
    """`sum`, with NaNs counted as zero."""
    return _reductions.sum(_without_nans("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
) -> Array:
    """`prod`, with NaNs counted as one."""
    return _reductions.prod(_without_nans("nanprod", a, 1), axis, dtype, out, keepdims, initial, where)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumsum`, with NaNs counted as zero."""
    return _cumulative.cumsum(_without_nans("nancumsum", a, 0), axis, dtype, out)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumprod`, with NaNs counted as one."""
    return _cumulative.cumprod(_without_nans("nancumprod", a, 1), axis, dtype, out)


def _extreme(
    function: str,
    extreme: Callable[..., Array],
    loser: float,
    a: Any,
    axis: Any,
    keepdims: bool,
    initial: Any,
    where: Any,
) -> Array:
    x = ensure_array(function, a)
    result = extreme(_without_nans(function, x, loser), axis, None, keepdims, initial, where)
    if initial is not None or not dtypes.is_inexact(x.dtype):
        return result
    return select(_reductions.all(isnan(x), axis, keepdims=keepdims), math.nan, result)


def nanmax(
    a: ArrayLike,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
) -> Array:
    """The largest element that is not NaN, or NaN if there is none."""
    refuse_out("nanmax", out)
    return _extreme("nanmax", _reductions.max, -math.inf, a, axis, keepdims, initial, where)


def nanmin(
    a: ArrayLike,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = None,
) -> Array:
    """The smallest element that is not NaN, or NaN if there is none."""
    refuse_out("nanmin", out)
    return _extreme("nanmin", _reductions.min, math.inf, a, axis, keepdims, initial, where)


def _position(function: str, extreme: Callable[..., Array], a: ArrayLike, axis: Any, keepdims: bool | None) -> Array:
    x = ensure_array(function, a)
    # Matching the extreme, rather than replacing NaNs, never points at a NaN that ties with an infinity.
    found = x == extreme(x, axis, keepdims=True)
    index = _reductions.argmax(found, axis, keepdims=keepdims)
    return select(_reductions.any(found, axis, keepdims=bool(keepdims)), index, -1)


def nanargmax(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The index of the largest element that is not NaN, or -1 if there is none."""
    refuse_out("nanargmax", out)
    return _position("nanargmax", nanmax, a, axis, keepdims)


def nanargmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The index of the smallest element that is not NaN, or -1 if there is none."""
    refuse_out("nanargmin", out)
    return _position("nanargmin", nanmin, a, axis, keepdims)


def nanmean(
    a: ArrayLike, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, where: ArrayLike = None
) -> Array:
    """The mean of the elements that are not NaN."""
    x = ensure_array("nanmean", a)
    return _moments.mean(x, axis, dtype, out, keepdims, where=_counted("nanmean", x, where))


@compiled_when_large("a", "axis ddof correction")
def nanvar(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    where: ArrayLike = None,
    mean: ArrayLike = None,
    *,
    correction: ArrayLike = None,
) -> Array:
    """The variance of the elements that are not NaN."""
    refuse_out("nanvar", out)
    x = ensure_array("nanvar", a)
    ddof = _moments.one_correction("nanvar", ddof, correction)
    return _moments.spread("nanvar", x, axis, dtype, ddof, keepdims, _counted("nanvar", x, where), mean, root=False)


@compiled_when_large("a", "axis ddof correction")
def nanstd(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    where: ArrayLike = None,
    mean: ArrayLike = None,
    *,
    correction: ArrayLike = None,
) -> Array:
    """The standard deviation of the elements that are not NaN."""
    refuse_out("nanstd", out)
    x = ensure_array("nanstd", a)
    ddof = _moments.one_correction("nanstd", ddof, correction)
    return _moments.spread("nanstd", x, axis, dtype, ddof, keepdims, _counted("nanstd", x, where), mean, root=True)
