"""Reading through an index, with the cheapest operation that can: a slice, a dynamic slice or a gather."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import index_dtype
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import shaped
from jiffy._engine.core.concrete import ConcreteArray, constant
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.evaluation import holds_much_more
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.slices import has_slices
from jiffy._engine.core.tracing import eval_trace, state
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._conversion import asarray
from jiffy.numpy._creation import filled
from jiffy.numpy._index_parsing import Policy, Selection, Span, parse_index, policy_for, window_of
from jiffy.numpy._promotion import kind_of, scalar, select
from jiffy.numpy._shapes import reshaped

_BASIC_TYPES = frozenset((int, slice, type(None), type(...)))


class Windows(NamedTuple):
    """A selection in the terms of gather and scatter: a grid of starting points, each with a window of elements."""

    starts: Array  # The grid's shape, and then one component for each of `indexed_axes`.
    indexed_axes: tuple[int, ...]
    collapsed_axes: tuple[int, ...]  # Where the window is one element and the result has no axis.
    sizes: Shape
    window_positions: tuple[int, ...]  # Where the window's other axes are in the core shape.


def windows_of(selection: Selection, shape: Shape) -> Windows:
    """A slice with a step of 1 is an axis of the window. One with a longer step is an axis of the grid."""
    entries, advanced = selection.entries, selection.advanced_shape
    arrays = [entry for entry in entries if isinstance(entry, Array)]
    dtype = dtypes.int64 if any(array.itemsize == 8 for array in arrays) else index_dtype(*shape)
    spans = [(axis, entry) for axis, entry in enumerate(entries) if type(entry) is Span]
    before = selection.advanced_position
    strided = [axis for axis, span in spans if span.step != 1]
    lead = sum(span.step != 1 for _, span in spans[:before])
    lengths = tuple(entries[axis].length for axis in strided)
    column = (*lengths[:lead], *advanced, *lengths[lead:], 1)
    components = {}
    for axis, entry in enumerate(entries):
        if isinstance(entry, Array):
            value, end = convert(entry, dtype), lead + len(advanced)
            places = tuple(range(end - entry.ndim, end))
        elif axis in strided:
            value, number = lax.iota(dtype, entry.length) * entry.step + entry.start, strided.index(axis)
            places = (number if number < lead else number + len(advanced),)
        elif type(entry) is int or entry.start != 0:
            value, places = scalar(entry if type(entry) is int else entry.start, dtype), ()
        else:
            continue
        components[axis] = lax.broadcast_in_dim(value, column, places)
    columns = list(components.values())
    unit = {axis: span.length for axis, span in spans if span.step == 1}
    return Windows(
        lax.concatenate(columns, len(column) - 1) if len(columns) > 1 else columns[0],
        tuple(components),
        tuple(axis for axis in range(len(shape)) if axis not in unit),
        tuple(unit.get(axis, 1) for axis in range(len(shape))),
        tuple(n if n < before else n + len(advanced) for n, (axis, _) in enumerate(spans) if axis in unit),
    )


def fill_value_for(x: Array, fill_value: Any) -> Any:
    """What a read that is out of range gives, as a Python number."""
    if fill_value is not None:
        value = asarray(fill_value)
        if value.ndim:
            raise ValueError(f"{here()}: fill_value must be a scalar, but got shape {value.shape}.")
        return fill_value if type(fill_value) in dtypes.PYTHON_SCALARS else value.item()
    if dtypes.is_inexact(x.dtype):
        return math.nan
    return dtypes.lowest(x.dtype) if kind_of(x) == "i" else dtypes.highest(x.dtype)


def static_slice(x: Array, entries: list[Any]) -> Array:
    """Slice by spans and by integers, whose axes stay with size 1."""
    spans = [entry if type(entry) is Span else Span(entry, entry + 1, 1, 1) for entry in entries]
    if tuple([span.length for span in spans]) == x.aval.shape:
        return x
    steps = tuple([span.step for span in spans])
    starts, stops = tuple([span.start for span in spans]), tuple([span.stop for span in spans])
    return lax.slice(x, starts, stops, steps if max(steps) > 1 else None)


def _dynamic_slice(x: Array, entries: list[Any], policy: Policy, fill_value: Any) -> Array:
    """Slice where some of the integers are traced."""
    dtype = max((entry.dtype for entry in entries if isinstance(entry, Array)), key=lambda each: each.itemsize)
    starts = [
        convert(entry, dtype) if isinstance(entry, Array) else scalar(getattr(entry, "start", entry), dtype)
        for entry in entries
    ]
    spans = [
        Span(0, entry.stop - entry.start, entry.step, entry.length) if type(entry) is Span else Span(0, 1, 1, 1)
        for entry in entries
    ]
    sizes = tuple([span.stop for span in spans])
    result = static_slice(lax.dynamic_slice(x, starts, sizes, allow_negative_indices=False), spans)
    if policy.skips:
        fill = scalar(fill_value_for(x, fill_value), x.dtype, x.weak_type)
        for entry, size in zip(entries, x.shape):
            if isinstance(entry, Array):
                result = select((entry >= 0) & (entry < size), result, fill)
    return result


def in_order_and_unique(selection: Selection, indices_are_sorted: bool, unique_indices: bool) -> dict[str, bool]:
    """The promises that hold for the grid, given those that the user made about the index arrays."""
    only_slices = not selection.advanced_shape
    strided = any(type(entry) is Span and entry.step != 1 for entry in selection.entries)
    return {
        "indices_are_sorted": only_slices or (indices_are_sorted and not strided),
        "unique_indices": only_slices or unique_indices,
    }


@fresh_results
def read(
    x: Array,
    index: Any,
    policy: Policy,
    fill_value: Any = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> Array:
    """The elements of `x` that an index selects."""
    if has_slices(index):
        corner, sizes, index = window_of(index, x.shape, policy)
        x = lax.dynamic_slice(x, corner, sizes)
    selection = parse_index(index, x.aval.shape, policy)
    entries = selection.entries
    arrays = [entry for entry in entries if isinstance(entry, Array)]
    if 0 in selection.shape and (arrays or 0 in selection.advanced_shape):
        return filled(selection.shape, 0, x.dtype, x.weak_type)
    if not arrays:
        result = static_slice(x, entries)
    elif x.aval.size == 0:
        if not policy.skips:
            raise IndexError(f"{here()}: no index is in range for an empty axis, and this array has shape {x.shape}.")
        return filled(selection.shape, fill_value_for(x, fill_value), x.dtype, x.weak_type)
    elif not any(array.ndim for array in arrays):
        result = _dynamic_slice(x, entries, policy, fill_value)
    else:
        windows = windows_of(selection, x.shape)
        result = lax.gather(
            x,
            windows.starts,
            lax.GatherDimensionNumbers(windows.window_positions, windows.collapsed_axes, windows.indexed_axes),
            windows.sizes,
            mode=policy.mode,
            fill_value=fill_value_for(x, fill_value) if policy.skips else None,
            **in_order_and_unique(selection, indices_are_sorted, unique_indices),
        )
    if selection.reversed_axes:
        result = lax.rev(reshaped(result, selection.core_shape), selection.reversed_axes)
    return reshaped(result, selection.shape)


def for_numpy(x: Array, index: Any) -> Any:
    """The index as a tuple that NumPy can take, or None unless `x` and the index are concrete and nothing traces.

    Where NumPy accepts that tuple, every index is in range and its answer is ours. That is the quick way in eager mode.
    """
    if type(x) is not ConcreteArray or state.trace is not eval_trace:
        return None
    items = index if type(index) is tuple else (index,)
    if _BASIC_TYPES.issuperset(map(type, items)):
        return items
    if all([type(item) in _BASIC_TYPES or (type(item) is ConcreteArray and kind_of(item) == "i") for item in items]):
        return tuple([item._value if type(item) is ConcreteArray else item for item in items])
    return None


def getitem(x: Array, index: Any) -> Array:
    """`x[index]`. An index that is out of range is clamped."""
    items = for_numpy(x, index)
    if items is not None:
        try:
            part = x._value[items]
        except (IndexError, TypeError, OverflowError):
            pass  # The general way clamps the index, or explains what is wrong with it.
        else:
            aval = x.aval
            if not part.ndim:
                return constant(part, aval.dtype, aval.weak_type)
            if not part.flags.c_contiguous and part.size >= LARGE and part.base is not None:
                return read(x, index, policy_for(None, "clip"))  # A kernel may read it where it is.
            if not part.flags.c_contiguous or holds_much_more(part):
                part = part.copy()
            return ConcreteArray(shaped(part.shape, aval.dtype, aval.weak_type), part)
    return read(x, index, policy_for(None, "clip"))
