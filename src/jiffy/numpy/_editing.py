"""Arrays with elements added, removed or rearranged."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import as_indices, check_choice, known, static_int
from jiffy.numpy._compaction import true_positions
from jiffy.numpy._promotion import as_axes, ensure_array, ensure_arrays, kind_of, with_rank


def flat_or_along(x: Array, axis: Any) -> tuple[Array, int]:
    """The array and the position of `axis`, where None means the one axis of the flattened array."""
    return (jnp.ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim))


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """An array with values added at the end of an axis. Without an axis, both are flattened."""
    pair = ensure_arrays("append", arr, values)
    return jnp.concatenate([jnp.ravel(x) for x in pair]) if axis is None else jnp.concatenate(pair, axis)


def insert(arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None) -> Array:
    """An array with values put before the given indices. Indices out of range mean the nearest end."""
    x, new = ensure_arrays("insert", arr, values)
    x, axis = flat_or_along(x, axis)
    length = x.shape[axis]
    where = as_indices(np.arange(*obj.indices(length))) if isinstance(obj, slice) else jnp.asarray(obj)
    if where.ndim > 1 or (where.size and not dtypes.is_integer(where.dtype)):
        raise ValueError(
            f"{here()}: insert takes a slice, an integer or a vector of them, not {where.aval.str_short()}."
        )
    new = with_rank(convert(new, x.dtype, x.weak_type), max(x.ndim, new.ndim))
    if not where.ndim:
        new = jnp.moveaxis(new, 0, axis)
    count = new.shape[axis] if where.size == 1 else where.size
    new = jnp.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if where.size == 1 and not isinstance(where, Tracer):
        cut = slice(where.item(), None).indices(length)[0]
        head, tail = lax.slice_in_dim(x, 0, cut, axis=axis), lax.slice_in_dim(x, cut, length, axis=axis)
        return lax.concatenate([head, new, tail], axis)
    where = jnp.broadcast_to(jnp.astype(where, int), (count,))
    where = jnp.clip(jnp.where(where < 0, where + length, where), 0, length)
    # A stable sort by position puts each new element just before the old one that it names.
    order = jnp.argsort(jnp.concatenate([where, jnp.arange(length)]))
    return jnp.take(lax.concatenate([new, x], axis), order, axis, mode="clip")


def delete(
    arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """An array without the given indices, slice or mask. Traced indices need `assume_unique_indices`."""
    x, axis = flat_or_along(ensure_array("delete", arr), axis)
    length = x.shape[axis]
    if isinstance(obj, Tracer) and kind_of(obj) in "iu" and (assume_unique_indices or obj.size == 1):
        mask = jnp.ones(length, bool).at[obj].set(False, mode="clip")
        return jnp.take(x, true_positions("delete", mask, length - obj.size), axis, mode="clip")
    if not isinstance(obj, slice):
        obj = known(obj, "Repeated indices would change the shape that delete gives: see assume_unique_indices.")
        if obj.size and obj.dtype.kind not in "biu":
            raise ValueError(f"{here()}: delete takes a slice, integers or a mask, but got {obj.dtype}.")
        obj = obj if obj.dtype.kind == "b" else obj.astype(np.intp)
    kept = np.delete(np.arange(length), obj)
    runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
    if len(runs) > 2:
        return jnp.take(x, as_indices(kept), axis, mode="clip")
    bounds = [(int(run[0]), int(run[-1]) + 1) if run.size else (0, 0) for run in runs]
    return jnp.concatenate([lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in bounds], axis)


def resize(a: ArrayLike, new_shape: Any) -> Array:
    """An array of a new shape, filled by repeating the elements in order. An empty array gives zeros."""
    x, shape = jnp.ravel(ensure_array("resize", a)), as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"{here()}: resize cannot make an array of shape {shape}.")
    size = math.prod(shape)
    if not x.size or not size:
        return jnp.zeros_like(x, shape=shape)
    return jnp.reshape(jnp.tile(x, -(-size // x.size))[:size], shape)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Any = None) -> Array:
    """An array without its leading ("f") and trailing ("b") zeros. The result's shape depends on the data."""
    x, trim = ensure_array("trim_zeros", filt), trim.lower()
    check_choice("trim_zeros", "trim", trim, ("fb", "bf", "f", "b"))
    occupied = np.nonzero(np.atleast_1d(known(x, "The shape of trim_zeros's result depends on the data.")))
    window = [slice(None)] * x.ndim
    for each in as_axes(axis, x.ndim):
        if not occupied[each].size:
            window[each] = slice(0)
        else:
            start, stop = int(occupied[each].min()), int(occupied[each].max()) + 1
            window[each] = slice(start if "f" in trim else None, stop if "b" in trim else None)
    return x[tuple(window)]


def _assemble(blocks: Any) -> tuple[Array, int]:
    """The array that nested lists stand for, and how deep they are nested."""
    if isinstance(blocks, tuple):
        raise ValueError(f"{here()}: block arranges arrays by nested lists, but got a tuple.")
    if not isinstance(blocks, list):
        return ensure_array("block", blocks), 0
    if not blocks:
        raise ValueError(f"{here()}: block cannot arrange an empty list.")
    parts, depths = zip(*map(_assemble, blocks))
    if len(set(depths)) > 1:
        raise ValueError(f"{here()}: block's arrays must all be nested equally deep.")
    depth = depths[0] + 1
    rank = max(depth, *(part.ndim for part in parts))
    return jnp.concatenate([with_rank(part, rank) for part in parts], -depth), depth


@fresh_results
def block(arrays: Any) -> Array:
    """Join nested lists of arrays: the innermost lists along the last axis, the next along the one before."""
    return _assemble(arrays)[0]


@fresh_results
def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Rotate by `k` quarter turns, from the first of two axes towards the second."""
    x = ensure_array("rot90", m)
    if len(axes) != 2:
        raise ValueError(f"{here()}: rot90 rotates in the plane of two axes, but got {axes}.")
    first, second = as_axes(axes, x.ndim)
    turns = static_int("rot90", "k", k) % 4
    if turns % 2:
        return jnp.swapaxes(jnp.flip(x, second if turns == 1 else first), first, second)
    return jnp.flip(x, (first, second)) if turns else x
