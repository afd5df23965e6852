"""Reading and writing a Ref under a mask.

An ordinary `ds` that overhangs its array slides back inside. Under a mask it stays where it is, since a mask is how a
kernel leaves out the overhang.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy import lax, numpy as jnp
from jiffy._engine.api.refs.ref import Path, Ref
from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array
from jiffy._engine.core.slices import Slice
from jiffy._engine.core.tracing import Tracer
from jiffy.experimental.pallas._launch import unwritten


def _items(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _is_array(item: Any) -> bool:
    return isinstance(item, (list, np.ndarray, Array)) and np.ndim(item) > 0


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return np.ndim(item) if isinstance(item, bool) or getattr(item, "dtype", None) == np.bool_ else 1


def _within(places: Array, length: int, axis: int, ndim: int) -> Array:
    """Which places are in `range(length)`, laid along one of `ndim` axes."""
    return ((places >= 0) & (places < length)).reshape([len(places) if n == axis else 1 for n in range(ndim)])


def _shifted(x: Array, axis: int, shift: Array, size: int, outside: Array) -> Array:
    """`size` elements along an axis from `shift` on, and `outside` for those that do not exist."""
    if not x.shape[axis]:
        return jnp.broadcast_to(outside, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
    places = jnp.arange(size, dtype=shift.dtype) + shift
    return jnp.where(_within(places, x.shape[axis], axis, x.ndim), jnp.take(x, places, axis, mode="clip"), outside)


class _Box:
    """The box that the `ds` and the integers of an index pick out, which may overhang, and the `rest` of the index."""

    def __init__(self, index: Any, shape: tuple[int, ...]) -> None:
        items, axis = _items(index), 0
        self.corner: list[Any] = [0] * len(shape)
        self.dtype = dtypes.index_dtype(*shape)
        self.sizes, self.moves, rest = list(shape), list[tuple[int, Any, int]](), list[Any]()
        elided = len(shape) - sum(map(_axes_used, items))
        if elided < 0:
            raise IndexError(f"{here()}: too many indices for a Ref of shape {shape}.")
        for item in items:
            if type(item) is Slice:
                self._narrow(axis, item.start, item.span)
                item = slice(None, None, item.stride)
            elif _axes_used(item) and not _is_array(item) and type(item) is not slice:
                self._narrow(axis, self._wrapped(item, shape[axis]), 1)
                item = 0
            rest.append(item)
            axis += elided if item is ... else _axes_used(item)
        self.rest = tuple(rest)
        self.corner = [jnp.asarray(start, self.dtype) for start in self.corner]

    def _wrapped(self, item: Any, length: int) -> Any:
        if not isinstance(item, Tracer):
            known = operator.index(item)
            return known + length if known < 0 else known
        if not dtypes.is_integer(item.dtype):
            raise TypeError(f"{here()}: an index must be an integer, but got a {item.aval.str_short()}.")
        position = jnp.asarray(item, self.dtype)
        return jnp.where(position < 0, position + length, position)

    def _narrow(self, axis: int, start: Any, span: int) -> None:
        length = self.sizes[axis]
        self.sizes[axis] = min(span, length)
        if isinstance(start, int) and 0 <= start <= length - span:
            self.corner[axis] = start
            return
        start = jnp.asarray(start, self.dtype)
        self.corner[axis] = jnp.clip(start, 0, length - self.sizes[axis])
        self.moves.append((axis, start - self.corner[axis], span))

    def read(self, x: Array, outside: Array) -> Array:
        part = lax.dynamic_slice(x, self.corner, self.sizes)
        for axis, shift, span in self.moves:
            part = _shifted(part, axis, shift, span, outside)
        return part

    def written(self, x: Array, part: Array) -> Array:
        before = lax.dynamic_slice(x, self.corner, self.sizes)
        reached: Array = jnp.ones((), bool)
        for axis, shift, span in self.moves:
            places = jnp.arange(self.sizes[axis], dtype=shift.dtype) - shift
            reached &= _within(places, span, axis, x.ndim)
            part = jnp.take(part, places, axis, mode="clip")
        return lax.dynamic_update_slice(x, jnp.where(reached, part, before), self.corner)


def _selected(x: Array, path: Path, outside: Array) -> Array:
    for index in path:
        box = _Box(index, x.shape)
        x = box.read(x, outside)
        if any(map(_is_array, box.rest)):
            exists = jnp.ones(x.shape, bool).at[box.rest].get(mode="fill", fill_value=False)
            x = jnp.where(exists, x[box.rest], outside)
        else:
            x = x[box.rest]
    return x


def _updated(x: Array, path: Path, change: Callable[[Array], Array]) -> Array:
    """For a path with no index arrays, which therefore reaches no element twice."""
    if not path:
        return change(x)
    box = _Box(path[0], x.shape)
    part = box.read(x, unwritten(x.dtype))
    return box.written(x, part.at[box.rest].set(_updated(part[box.rest], path[1:], change)))


def _whole_and_path(ref: Ref, idx: Any) -> tuple[Ref, Path]:
    if type(ref) is not Ref:
        raise TypeError(f"{here()}: expected a Ref, but got a {type(ref).__name__}.")
    return Ref(ref._cell, (), ref._kind), ref._reaching(... if idx is None else idx)


def _fitted(mask: Any, shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(jnp.asarray(True if mask is None else mask, bool), shape)


def masked_read(ref: Ref, idx: Any, mask: Any, other: Any = None) -> Array:
    whole, path = _whole_and_path(ref, idx)
    if mask is None:
        if other is not None:
            raise ValueError(f"{here()}: `other` stands for what a mask leaves out, but there is no mask.")
        return Ref(ref._cell, path)[...]
    values = _selected(whole[...], path, unwritten(ref.dtype))
    other = unwritten(ref.dtype) if other is None else jnp.broadcast_to(jnp.asarray(other, ref.dtype), values.shape)
    return jnp.where(_fitted(mask, values.shape), values, other)


def masked_update(ref: Ref, idx: Any, value: Any, mask: Any, how: str = "set") -> None:
    """`how` is a method of `x.at[index]`. Where index arrays repeat, it applies to each value that the mask lets by."""
    whole, path = _whole_and_path(ref, idx)
    if mask is None and how == "set":
        Ref(ref._cell, path, ref._kind)[...] = value
        return
    x, value = whole[...], ref._converted(value)
    if not any(_is_array(item) for index in path for item in _items(index)):

        def change(before: Array) -> Array:
            return jnp.where(_fitted(mask, before.shape), getattr(before.at[...], how)(value), before)

        whole[...] = _updated(x, path, change)
        return
    # A masked index may equal one that is not masked, so it is dropped rather than given its old value back.
    numbers = jnp.arange(x.size, dtype=dtypes.index_dtype(x.size + 1)).reshape(x.shape)
    places = _selected(numbers, path, jnp.asarray(x.size, numbers.dtype))
    places = jnp.where(_fitted(mask, places.shape), places, x.size)
    whole[...] = getattr(x.ravel().at[places], how)(value, mode="drop").reshape(x.shape)


def masked_exchange(ref: Ref, idx: Any, value: Any, mask: Any, how: str = "set") -> Array:
    """Update, and give what was there before. Where the mask is not set, that is `value`."""
    other = None if mask is None else value
    before = masked_read(ref, idx, mask, other)
    masked_update(ref, idx, value, mask, how)
    return before


def load(
    x_ref_or_view: Ref,
    idx: Any = None,
    *,
    mask: Any = None,
    other: Any = None,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
) -> Array:
    """`ref[idx]`, with `other` where `mask` is not set. The last three options are hints for a GPU's caches."""
    return masked_read(x_ref_or_view, idx, mask, other)


def store(x_ref_or_view: Ref, idx: Any, val: Any, *, mask: Any = None, eviction_policy: str | None = None) -> None:
    """`ref[idx] = val`, only where `mask` is set."""
    masked_update(x_ref_or_view, idx, val, mask)


def swap(x_ref_or_view: Ref, idx: Any, val: Any, *, mask: Any = None, eviction_policy: str | None = None) -> Array:
    """`store`, giving what was replaced, and `val` where nothing was."""
    return masked_exchange(x_ref_or_view, idx, val, mask)
