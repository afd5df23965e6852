"""`pad`. Every mode is built from static slices, which the compiler fuses into whatever reads the result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import as_size, is_symbolic
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import along, check_choice, is_sequence
from jiffy.numpy._promotion import cast, ensure_array, widened

BEFORE, AFTER = 0, 1


def _pairs(name: str, value: Any, ndim: int) -> list[Any]:
    """An argument given for all sides, for both sides of all axes, or for each axis, as a pair for each axis."""

    def entries(value: Any, count: int) -> list[Any]:
        items = list(value) if is_sequence(value) else [value]
        if len(items) not in (1, count):
            raise ValueError(f"{here()}: pad's {name} must broadcast to shape ({ndim}, 2), a pair for each axis.")
        return items * count if len(items) == 1 else items

    nested = is_sequence(value) and len(value) and is_sequence(value[0])
    return [entries(pair, 2) for pair in entries(value if nested else [value], ndim)]


def _length_pairs(name: str, value: Any, ndim: int) -> list[list[int]]:
    def length(entry: Any) -> int:
        if type(entry) is not int and not is_symbolic(entry):
            entry = np.asarray(require_concrete(entry, f"pad's {name} must be known while tracing."))
            if entry.ndim or entry.dtype.kind not in "iu":
                raise TypeError(f"{here()}: pad's {name} must be made of integers, but holds {entry!r}.")
        if entry < 0:
            raise ValueError(f"{here()}: pad's {name} cannot be negative, but holds {entry}.")
        return as_size(entry)

    value = np.asarray(require_concrete(value, "It is a length for pad.")) if isinstance(value, Array) else value
    return [list(map(length, pair)) for pair in _pairs(name, value, ndim)]


def _end(x: Array, axis: int, side: int, count: int, skip: int = 0) -> Array:
    """The `count` elements nearest one end of an axis, after skipping some."""
    start = skip if side == BEFORE else x.shape[axis] - skip - count
    return lax.slice_in_dim(x, start, start + count, axis=axis)


def _stretched(x: Array, axis: int, width: int) -> Array:
    return jnp.broadcast_to(x, (*x.shape[:axis], width, *x.shape[axis + 1 :]))


def _edge(x: Array, axis: int, side: int, width: int, option: Any = None) -> Array:
    return _stretched(_end(x, axis, side, 1), axis, width)


def _wrap(x: Array, axis: int, side: int, width: int, option: Any) -> Array:
    if width > x.shape[axis]:
        x = jnp.tile(x, [-(-width // x.shape[axis]) if each == axis else 1 for each in range(x.ndim)])
    return _end(x, axis, 1 - side, width)


def _mirror(skip: int, x: Array, axis: int, side: int, width: int, reflect_type: str) -> Array:
    """Reflect about the last element (`skip` is 1) or just past it (0), and again while more is needed."""
    if x.shape[axis] == 1:
        return _edge(x, axis, side, width)
    count = min(width, x.shape[axis] - skip)
    image = lax.rev(_end(x, axis, side, count, skip), (axis,))
    if reflect_type == "odd":
        edge = _end(x, axis, side, 1)
        image = edge + (edge - image)
    if count == width:
        return image
    grown = lax.concatenate([image, x] if side == BEFORE else [x, image], axis)
    rest = _mirror(skip, grown, axis, side, width - count, reflect_type)
    return lax.concatenate([rest, image] if side == BEFORE else [image, rest], axis)


def _ramp(x: Array, axis: int, side: int, width: int, end_value: ArrayLike) -> Array:
    edge = widened(convert(_end(x, axis, side, 1), dtypes.to_inexact(x.dtype)))
    end = jnp.asarray(end_value, edge.dtype)
    steps = along(constant(np.arange(width)[:: 1 if side == BEFORE else -1], edge.dtype), axis, x.ndim)
    ramp = end + (edge - end) * steps / width
    return convert(ramp if dtypes.is_inexact(x.dtype) else jnp.floor(ramp), x.dtype, x.weak_type)


def _statistic(name: str, x: Array, axis: int, side: int, width: int, length: int | None) -> Array:
    if length == 0:
        raise ValueError(f"{here()}: pad cannot take the {name} of a stat_length of 0 elements.")
    sample = x if length is None else _end(x, axis, side, min(length, x.shape[axis]))
    value = getattr(jnp, name)(sample, axis=axis, keepdims=True)
    if dtypes.is_integer(x.dtype):
        value = jnp.round(value)
    return _stretched(convert(value, x.dtype, x.weak_type), axis, width)


# For each mode: what makes one margin, and the name and default of the one option that it takes.
_MODES: dict[str, tuple[Any, str | None, Any]] = {
    "constant": (None, "constant_values", 0),
    "empty": (None, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "reflect": (partial(_mirror, 1), "reflect_type", "even"),
    "symmetric": (partial(_mirror, 0), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (partial(_statistic, "max"), "stat_length", None),
    "minimum": (partial(_statistic, "min"), "stat_length", None),
    "mean": (partial(_statistic, "mean"), "stat_length", None),
    "median": (partial(_statistic, "median"), "stat_length", None),
}


def _pad_constant(x: Array, widths: list[list[int]], values: Any) -> Array:
    def padded(x: Array, value: ArrayLike, widths: list[Any]) -> Array:
        if all(width == 0 for pair in widths for width in pair):
            return x
        return lax.pad(x, cast(value, x.dtype, x.weak_type), [(before, after, 0) for before, after in widths])

    if not is_sequence(values):
        return padded(x, values, widths)
    for axis, (first, last) in enumerate(_pairs("constant_values", values, x.ndim)):
        for value, pair in ((first, (widths[axis][BEFORE], 0)), (last, (0, widths[axis][AFTER]))):
            x = padded(x, value, [pair if each == axis else (0, 0) for each in range(x.ndim)])
    return x


@fresh_results
def pad(array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any) -> Array:
    """Extend an array at both ends of each axis, in any of NumPy's modes and with their options.

    A function as the mode gets `(row, (before, after), axis, kwargs)` for each zero-padded row, and returns the row.
    """
    x = ensure_array("pad", array)
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, x.ndim): _pairs("pad_width", width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    if not callable(mode):
        check_choice("pad", "mode", mode, _MODES)
    if not x.ndim:
        return x
    widths = _length_pairs("pad_width", pad_width, x.ndim)
    if callable(mode):
        x = _pad_constant(x, widths, 0)
        for axis, pair in enumerate(widths):
            x = jnp.apply_along_axis(mode, axis, x, tuple(pair), axis, kwargs)
        return x

    margin, option_name, default = _MODES[mode]
    option = kwargs.pop(option_name, default) if option_name else default
    if kwargs:
        raise ValueError(f"{here()}: pad's mode {mode!r} does not take {', '.join(kwargs)}.")
    if margin is None:
        return _pad_constant(x, widths, option)
    if option_name == "reflect_type":
        check_choice("pad", option_name, option, ("even", "odd"))
    read = _length_pairs if option_name == "stat_length" and option is not None else _pairs
    for axis, (pair, options) in enumerate(zip(widths, read(str(option_name), option, x.ndim))):
        if not any(pair):
            continue
        if not x.shape[axis]:
            raise ValueError(f"{here()}: axis {axis} is empty, so mode {mode!r} has nothing to extend it from.")
        before, after = ([margin(x, axis, side, pair[side], options[side])] if pair[side] else [] for side in (0, 1))
        x = lax.concatenate([*before, x, *after], axis)
    return x
