"""Reading what is written between square brackets, as one entry for each axis of the array."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import index_dtype
from jiffy._engine.base.errors import InconclusiveDimensionOperation, NonConcreteBooleanIndexError
from jiffy._engine.base.sizes import Shape, as_size, max_size, min_size, surely_at_most
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import constant, without_mask
from jiffy._engine.core.slices import Slice
from jiffy._engine.core.tracing import Tracer, concrete_value, is_readable
from jiffy._engine.primitives.indices import positions
from jiffy._engine.primitives.indices.positions import stray_index
from jiffy.numpy._bounds import check_in_bounds
from jiffy.numpy._conversion import asarray
from jiffy.numpy._promotion import common_shape

_MODES = {"clip": "CLIP", "fill": "FILL_OR_DROP", "drop": "FILL_OR_DROP", "promise_in_bounds": "PROMISE_IN_BOUNDS"}


class Policy(NamedTuple):
    """What to do with indices outside `range(size)`."""

    mode: Any  # A `lax.GatherScatterMode`.
    wrap_negative: bool = True
    check: bool = False
    check_static: bool = False  # Of Python integers alone.

    @property
    def skips(self) -> bool:
        """Whether an index that is out of range reads a fill value and writes nothing, rather than being clamped."""
        return self.mode is lax.GatherScatterMode.FILL_OR_DROP


def policy_for(mode: Any, default: str, wrap_negative: bool = True) -> Policy:
    """Read a user's `mode=`. Bounds are checked, if that is switched on, only when no mode is given."""
    if default == "drop" and mode in ("promise_in_bounds", lax.GatherScatterMode.PROMISE_IN_BOUNDS):
        mode = "drop"  # A broken promise writes nothing, whether the index is known or traced.
    if isinstance(mode, lax.GatherScatterMode):
        return Policy(mode, wrap_negative)
    if mode is not None and mode not in _MODES:
        raise ValueError(f"{here()}: the mode of an index is one of {', '.join(map(repr, _MODES))}, but got {mode!r}.")
    checks = not mode and settings.check_bounds, not mode and settings.check_static_indices
    return Policy(lax.GatherScatterMode[_MODES[mode or default]], wrap_negative, *checks)


class Span(NamedTuple):
    """Increasing positions along an axis. Unlike a `range`, it can hold symbolic sizes."""

    start: int
    stop: int
    step: int
    length: int
    backwards: bool = False  # Whether the slice takes them last first.


class Selection(NamedTuple):
    """A parsed index.

    Each entry is a `Span` for a slice, an `int` that is known to be in range, or an index array whose
    negative values have been wrapped. The *core* shape is the result's without the axes that `None` inserts.
    """

    entries: list[Any]
    reversed_axes: tuple[int, ...]  # Of the core shape: where a slice had a negative step.
    advanced_shape: Shape  # What the index arrays broadcast to.
    advanced_position: int  # How many slices come before those axes in the result.
    core_shape: Shape
    shape: Shape


def as_index_array(index: Any) -> Any:
    """If it can be read, a NumPy array at full width, since narrowing first could wrap a huge index into range."""
    if not is_readable(index):
        return index
    if isinstance(index, (list, tuple)):
        return as_index_array(asarray(index)) if any(_unreadable(index)) else _nonempty_or_integer(np.asarray(index))
    return as_index_array(index.__jax_array__()) if hasattr(index, "__jax_array__") else without_mask(index)


def _unreadable(items: Sequence[Any]) -> Any:
    return (any(_unreadable(each)) if isinstance(each, (list, tuple)) else not is_readable(each) for each in items)


def _nonempty_or_integer(values: np.ndarray) -> np.ndarray:
    """NumPy reads an empty list as floats."""
    return values if values.size else values.astype(np.intp)


def normalise(index: Any, shape: Shape, axis: int, policy: Policy) -> Array:
    """An integer array or tracer as a signed array that is wide enough, with negative values counted from the end."""
    size = shape[axis]
    if policy.check:
        check_in_bounds(index, axis, size, policy.wrap_negative)
    if is_readable(index):
        least, most = (int(index.min()), int(index.max())) if index.size else (0, -1)
        fits_below = least >= 0 or (policy.wrap_negative and type(size) is int and least >= -size)
        if fits_below and surely_at_most(most + 1, size):
            return constant(index.astype(np.int64) % size if least < 0 else index, index_dtype(size))
        index = stray_index(index)
    return positions.position(index, shape, axis, policy.wrap_negative)


def _integer_entry(index: int, shape: Shape, axis: int, policy: Policy) -> Any:
    position = index + shape[axis] if index < 0 and policy.wrap_negative else index
    if type(position) is int and position >= 0 and surely_at_most(position + 1, shape[axis]):
        return position
    if policy.check_static and type(shape[axis]) is int:
        raise IndexError(f"{here()}: index {index} is out of bounds for axis {axis}, whose size is {shape[axis]}.")
    if policy.check:
        check_in_bounds(np.asarray(index), axis, shape[axis], policy.wrap_negative)
    return positions.position(stray_index(index), shape, axis, policy.wrap_negative)


def _symbolic_span(item: slice, size: int) -> Span:
    step = 1 if item.step is None else operator.index(item.step)
    if not step:
        raise ValueError(f"{here()}: the step of a slice cannot be zero.")

    def cut(bound: Any, default: int) -> int:
        """Where a bound cuts the axis: before its element going forwards, and after it going backwards."""
        if bound is None:
            return default
        place = as_size(bound) + (step < 0)
        return max_size(place + size, 0) if as_size(bound) < 0 else min_size(place, size)

    first, last = (item.start, item.stop) if step > 0 else (item.stop, item.start)
    start, stride = cut(first, 0), abs(step)
    stop = max_size(cut(last, size), start)
    if step < 0:
        start = min_size(start + (stop - start - 1) % stride, stop)
    return Span(start, stop, stride, (stop - start + stride - 1) // stride, step < 0)


def _slice_entry(item: slice, size: int) -> Span:
    """With a tight stop, and with a step of 1 if the step cannot matter."""
    for bound in (item.start, item.stop, item.step):
        if isinstance(bound, Tracer) and concrete_value(bound) is None:
            raise IndexError(
                f"{here()}: the bounds of a slice fix the shape of the result, so they cannot be traced, but got "
                f"{item}. For a window of fixed size, use lax.dynamic_slice or lax.dynamic_update_slice."
            )
    try:
        span = range(*item.indices(size))
    except InconclusiveDimensionOperation:
        return _symbolic_span(item, size)
    if len(span) < 2:
        return Span(span[0], span[0] + 1, 1, 1) if span else Span(0, 0, 1, 0)
    return Span(min(span[0], span[-1]), max(span[0], span[-1]) + 1, abs(span.step), len(span), span.step < 0)


def _classify(item: Any) -> Any:
    """One part of an index as None, Ellipsis, a slice, an `int`, or an array of integers or booleans."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, int) and not isinstance(item, bool):
        return operator.index(item)
    index = as_index_array(item)
    kind = dtypes.kind(index.dtype)
    if kind == "b":
        known = concrete_value(index)
        if known is None:
            raise NonConcreteBooleanIndexError(index)
        return np.asarray(known)
    if kind in "iu":
        return index if index.ndim or isinstance(index, Tracer) else int(index)
    if kind == "?" and hasattr(item, "__index__") and not index.ndim:
        return operator.index(item)
    what = f"an array of {index.dtype}" if isinstance(item, (Array, np.ndarray)) else f"a {type(item).__name__}"
    raise TypeError(f"{here()}: an index is made of integers, booleans, slices, None and ..., but got {what}.")


def _as_items(index: Any, shape: Shape) -> tuple[list[Any], int]:
    """The parts of an index, with exactly one Ellipsis, and the number of axes that it stands for."""
    if isinstance(index, (list, range)):
        raise TypeError(
            f"{here()}: a {type(index).__name__} is ambiguous as an index. Write x[jnp.array(seq)] to pick along "
            "the first axis, or x[tuple(seq)] to give one index for each axis."
        )
    items = [_classify(item) for item in (index if isinstance(index, tuple) else (index,))]
    ellipses = used = 0
    for item in items:
        if item is ...:
            ellipses += 1
        elif item is not None:
            used += item.ndim if _is_mask(item) else 1
    if ellipses > 1:
        raise IndexError(f"{here()}: an index can hold only one ellipsis.")
    if used > len(shape):
        raise IndexError(f"{here()}: too many indices: {used} for an array of shape {shape}.")
    return items if ellipses else [*items, ...], len(shape) - used


def window_of(index: Any, shape: Shape, policy: Policy) -> tuple[list[Any], Shape, tuple[Any, ...]]:
    """For an index with `jax.ds` in it: the start and the shape of a window, and an ordinary index into that.

    Integers and plain slices narrow the window too, since an update costs as much as its window.
    """
    given = index if type(index) is tuple else (index,)
    plain = [slice(None, None, item.stride) if type(item) is Slice else item for item in given]
    items, elided = _as_items(tuple(plain), shape)
    starts, sizes, axis = list[Any]([0] * len(shape)), list(shape), 0
    for n, (item, parsed) in enumerate(zip(given, items)):
        if type(item) is Slice:
            if item.span > shape[axis] or (type(item.start) is int and not 0 <= item.start <= shape[axis] - item.span):
                raise IndexError(f"{here()}: {item} does not fit in axis {axis} of the shape {shape}.")
            starts[axis], sizes[axis] = item.start, item.span
        elif type(parsed) is slice and (span := _slice_entry(parsed, shape[axis])).length != 0 and not span.backwards:
            starts[axis], sizes[axis], plain[n] = span.start, span.stop - span.start, slice(None, None, span.step)
        elif type(parsed) is int and 0 <= parsed < shape[axis]:
            starts[axis], sizes[axis], plain[n] = parsed, 1, 0
        elif (type(parsed) is int or isinstance(parsed, Tracer) and not parsed.ndim) and shape[axis]:
            find: Any = _integer_entry if type(parsed) is int else normalise
            position = asarray(find(parsed, shape, axis, policy))
            starts[axis], sizes[axis] = position.clip(0, shape[axis] - 1), 1
            plain[n] = (position != starts[axis]).astype(np.int32)  # A stray index is outside the window too.
        axis += elided if parsed is ... else 0 if parsed is None else parsed.ndim if _is_mask(parsed) else 1
    return [asarray(start).astype(index_dtype(*shape)) for start in starts], tuple(sizes), tuple(plain)


def _is_mask(item: Any) -> bool:
    return type(item) is np.ndarray and item.dtype == np.bool_


def _mask_entries(mask: np.ndarray, axis: int, shape: Shape) -> list[Array]:
    covered = shape[axis : axis + mask.ndim]
    if any(length not in (0, size) for length, size in zip(mask.shape, covered)):  # An empty mask fits any axis.
        raise IndexError(f"{here()}: a boolean index of shape {mask.shape} does not match axes of sizes {covered}.")
    return [constant(found, index_dtype(size)) for found, size in zip(np.nonzero(mask), covered)]


def parse_index(index: Any, shape: Shape, policy: Policy) -> Selection:
    """Apply NumPy's rules for basic, advanced and boolean indices to an array of this shape."""
    items, elided = _as_items(index, shape)
    entries: list[Any] = []
    plain: list[Any] = []  # A span or None for each axis of the result that no index array makes.
    advanced_shapes: list[Shape] = []
    advanced_items: list[int] = []
    position = 0
    for number, item in enumerate(items):
        axis = len(entries)
        if item is None:
            plain.append(None)
        elif item is ... or type(item) is slice:
            spans = (
                [Span(0, n, 1, n) for n in shape[axis : axis + elided]]
                if item is ...
                else [_slice_entry(item, shape[axis])]
            )
            plain += spans
            entries += spans
        else:
            if not advanced_items:
                position = len(plain)
            advanced_items.append(number)
            if type(item) is int:
                entries.append(_integer_entry(item, shape, axis, policy))
            elif _is_mask(item):
                advanced_shapes.append((int(np.count_nonzero(item)),))
                entries += _mask_entries(item, axis, shape) if item.ndim else []
            else:
                advanced_shapes.append(item.shape)
                entries.append(normalise(item, shape, axis, policy))
    advanced = common_shape(*advanced_shapes)
    if advanced is None:
        raise IndexError(f"{here()}: index arrays of shapes {', '.join(map(str, advanced_shapes))} do not broadcast.")
    if advanced_items and advanced_items[-1] - advanced_items[0] >= len(advanced_items):
        position = 0  # Index arrays that something separates put their axes first.
    spans = [span for span in plain if span is not None]
    before = position - plain[:position].count(None)
    lengths, sizes = (
        tuple([span.length for span in spans]),
        tuple([1 if span is None else span.length for span in plain]),
    )
    backwards = [number for number, span in enumerate(spans) if span.backwards]
    return Selection(
        entries,
        tuple([number if number < before else number + len(advanced) for number in backwards]),
        advanced,
        before,
        lengths[:before] + advanced + lengths[before:],
        sizes[:position] + advanced + sizes[position:],
    )
