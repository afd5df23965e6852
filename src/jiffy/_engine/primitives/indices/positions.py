"""From an index as the user gave it to the position that slices, gathers and scatters take.

This is one primitive, and not the few that it expands to, so that `checkify` can see the index before it is changed.
"""

from typing import Any

import numpy as np

from jiffy._engine.base import Shape, dtypes
from jiffy._engine.core import Array, ShapedArray, shaped
from jiffy._engine.core.concrete import constant
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import Elementwise, check_kind


def _position_dtype(given: np.dtype, size: int) -> np.dtype:
    return dtypes.int64 if given.itemsize == 8 else dtypes.index_dtype(size)


def _position_type(index: ShapedArray, shape: Shape, axis: int, **_: Any) -> ShapedArray:
    check_kind("an index", index.dtype, "iu")
    return shaped(index.shape, _position_dtype(index.dtype, shape[axis]))


def _numpy_position(index: np.ndarray, shape: Shape, axis: int, window: int, from_end: bool) -> Any:
    size = shape[axis]
    dtype = _position_dtype(index.dtype, size)
    if dtypes.kind(index.dtype) == "u":
        return np.minimum(index, size) if index.itemsize >= dtype.itemsize else index
    index = index.astype(dtype, copy=False)
    return np.where(index < 0, index + size, index) if from_end else index


def _expand_position(index: Array, shape: Shape, axis: int, window: int, from_end: bool) -> Array:
    size = shape[axis]
    dtype = _position_dtype(index.dtype, size)
    if dtypes.kind(index.dtype) == "u":  # A large one must not turn negative.
        return el.convert(el.min_(index, size) if index.itemsize >= dtype.itemsize else index, dtype)
    index = el.convert(index, dtype)
    return el.select(el.lt(index, 0), el.add(index, size), index) if from_end else index


position_p = Elementwise("position", "iu", _numpy_position, type_rule=_position_type, expand=_expand_position)


def position(index: Array, shape: Shape, axis: int, from_end: bool, window: int = 1) -> Array:
    """Where a window starts along an axis of this shape. An index that is out of range gives a position that is too."""
    return position_p.bind(index, shape=shape, axis=axis, window=window, from_end=from_end)


def stray_index(index: int | np.ndarray) -> Array:
    """A known index that is out of range, as an array wide enough not to wrap it around into range."""
    values = np.asarray(min(max(index, -(2**63)), 2**63 - 1) if isinstance(index, int) else index)
    if -(2**31) <= values.min() and values.max() < 2**31:
        return constant(values, dtypes.int32)
    return constant(values, dtypes.uint64 if values.dtype.kind == "u" else dtypes.int64)
