"""Joining arrays, splitting them and repeating them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import as_size, has_negative, is_symbolic
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.ownership import fresh_results, renewed
from jiffy._engine.core.tracing import is_readable, require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._conversion import asarray, to_dtype
from jiffy.numpy._creation import filled
from jiffy.numpy._promotion import broadcast_to, check_arraylike, ensure_array, promote_dtypes, refuse_out
from jiffy.numpy._shapes import atleast_1d, atleast_2d, atleast_3d, moveaxis, ravel, reshaped


def _in_one_dtype(function: str, arrays: Any, dtype: Any) -> list[Array]:
    parts = list(arrays)
    if not parts:
        raise ValueError(f"{here()}: {function} needs at least one array.")
    if dtype is None and isinstance(parts[0], Array):
        first = parts[0].aval.dtype
        if all([isinstance(part, Array) and part.aval.dtype is first for part in parts]):
            return parts
    check_arraylike(function, *parts)
    if dtype is None:
        return promote_dtypes(*parts)
    dtype = dtypes.requested(dtype, function)
    return [asarray(part, dtype) for part in parts]


def _whole(function: str, arrays: ArrayLike, dtype: Any) -> Array:
    """An array that stands for the sequence of its rows, which can be joined without being taken apart."""
    x = ensure_array(function, arrays)
    if (x.shape[0] if x.ndim else len(x)) == 0:
        raise ValueError(f"{here()}: {function} needs at least one array.")
    return x if dtype is None else to_dtype(x, dtypes.requested(dtype, function))


@fresh_results
def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Array:
    """Join arrays along an axis that they have. With `axis=None`, they are flattened first."""
    if isinstance(arrays, (Array, np.ndarray)) and (axis is None or arrays.ndim > 1):
        x = _whole("concatenate", arrays, dtype)
        if axis is None:
            return ravel(x)
        axis = as_axis(axis, x.ndim - 1)
        x = moveaxis(x, 0, axis)
        return reshaped(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))
    parts = _in_one_dtype("concatenate", arrays, dtype)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if not parts[0].aval.ndim:
        raise ValueError(f"{here()}: arrays with no axes cannot be concatenated. Use jnp.stack or jnp.hstack.")
    axis = as_axis(axis, parts[0].aval.ndim)
    return lax.concatenate(parts, axis) if len(parts) > 1 else parts[0]


def concat(arrays: Any, /, *, axis: int | None = 0) -> Array:
    """The Array API's name for `concatenate`."""
    return concatenate(arrays, axis)


@fresh_results
def stack(arrays: Any, axis: int = 0, out: None = None, dtype: Any = None) -> Array:
    """Join arrays of one shape along a new axis."""
    refuse_out("stack", out)
    if isinstance(arrays, (Array, np.ndarray)):
        return moveaxis(_whole("stack", arrays, dtype), 0, axis)
    parts = _in_one_dtype("stack", arrays, dtype)
    shapes = dict.fromkeys([part.aval.shape for part in parts])
    if len(shapes) > 1:
        raise ValueError(f"{here()}: stack needs arrays of one shape, but got {', '.join(map(str, shapes))}.")
    return lax.stack(parts, as_axis(axis, parts[0].aval.ndim + 1))


def _lifted(function: str, tup: Any, lift: Callable[[Array], Array], dtype: Any) -> list[Array]:
    return [lift(part) for part in _in_one_dtype(function, tup, dtype)]


def vstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along their first axis, taking vectors as rows."""
    return concatenate(_lifted("vstack", tup, atleast_2d, dtype), 0)


def hstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along their second axis, or vectors end to end."""
    parts = _lifted("hstack", tup, atleast_1d, dtype)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def dstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along their third axis."""
    return concatenate(_lifted("dstack", tup, atleast_3d, dtype), 2)


def column_stack(tup: Any) -> Array:
    """Join arrays along their second axis, taking vectors as columns."""
    return concatenate(_lifted("column_stack", tup, lambda x: x if x.ndim > 1 else reshaped(x, (x.size, 1)), None), 1)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of an array along an axis, without that axis."""
    x = ensure_array("unstack", x)
    axis = as_axis(axis, x.ndim)
    return tuple(lax.unstack(x, axis)) if x.shape[axis] else ()


def _split(function: str, ary: ArrayLike, sections: Any, axis: int) -> list[Array]:
    x = ensure_array(function, ary)
    axis = as_axis(axis, x.ndim)
    length, need = x.shape[axis], f"The shapes that {function} gives depend on it."
    if isinstance(sections, (Sequence, Array, np.ndarray)) and getattr(sections, "ndim", 1) > 0:
        sections = sections if isinstance(sections, Sequence) else require_concrete(sections, need).tolist()
        cuts = [0, *[as_size(require_concrete(cut, need)) for cut in sections], length]
        if any(map(is_symbolic, cuts)):
            return [x[(*[slice(None)] * axis, slice(*pair))] for pair in itertools.pairwise(cuts)]
        spans = [range(length)[start:stop] for start, stop in itertools.pairwise(cuts)]
        if sum(map(len, spans)) != length:  # Cuts that go backwards make parts overlap.
            return [lax.slice_in_dim(x, span.start, span.start + len(span), axis=axis) for span in spans]
        sizes = [len(span) for span in spans]
    else:
        count = operator.index(require_concrete(sections, need))
        if count < 1 or (length % count and function != "array_split"):
            raise ValueError(f"{here()}: {function} cannot cut an axis of size {length} into {count} equal parts.")
        sizes = [length // count + (part < length % count) for part in range(count)]
    return list(lax.split(x, tuple(sizes), axis)) if len(sizes) > 1 else [renewed(x)]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an array into a number of equal parts, or at the given indices."""
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but the first parts may be one longer than the rest."""
    return _split("array_split", ary, indices_or_sections, axis)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """Split along the first axis."""
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """Split along the second axis, or a vector along its only one."""
    x = ensure_array("hsplit", ary)
    return _split("hsplit", x, indices_or_sections, 0 if x.ndim == 1 else 1)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """Split along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 2)


@fresh_results
def tile(A: ArrayLike, reps: Any) -> Array:
    """Lay out copies of an array, `reps` of them along each axis."""
    x, counts = ensure_array("tile", A), as_shape(reps)
    if has_negative(counts):
        raise ValueError(f"{here()}: tile cannot make a negative number of copies, but got {reps}.")
    rank = max(x.ndim, len(counts))
    x, counts = reshaped(x, (1,) * (rank - x.ndim) + x.shape), (1,) * (rank - len(counts)) + counts
    return lax.tile(x, counts) if set(counts) - {1} else x


def _repeat_evenly(x: Array, count: int, axis: int) -> Array:
    if count == 1:
        return x
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    kept = tuple(each for each in range(x.ndim + 1) if each != axis + 1)
    return reshaped(lax.broadcast_in_dim(x, (*before, length, count, *after), kept), (*before, length * count, *after))


@fresh_results
def repeat(
    a: ArrayLike,
    repeats: Any,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: Any = None,
) -> Array:
    """Repeat each element along an axis.

    Traced `repeats` need `total_repeat_length`: the result is cut to it, or padded with the last element.
    """
    x = ensure_array("repeat", a)
    x, axis = (ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    if is_symbolic(repeats) and total_repeat_length is None:
        return laid_out(_repeat_evenly(x, repeats, axis), out_sharding)
    length, counts = x.shape[axis], asarray(repeats)
    if counts.shape not in ((), (1,), (length,)) or (counts.size and dtypes.kind(counts.dtype) not in "biu"):
        raise ValueError(f"{here()}: repeat needs one integer, or {length} of them, but got {counts.aval.str_short()}.")
    if total_repeat_length is None:
        counts = require_concrete(counts, "Give repeat a total_repeat_length, to fix the shape of its result.")
    if is_readable(counts) and (np.asarray(counts) < 0).any():
        raise ValueError(f"{here()}: repeat cannot make a negative number of copies.")
    if total_repeat_length is None:
        if counts.size == 1:
            return laid_out(_repeat_evenly(x, int(counts.item()), axis), out_sharding)
        sources = asarray(np.repeat(np.arange(length), np.asarray(counts, np.intp)))
    else:
        (total,) = as_shape(total_repeat_length)
        if not length or not total:
            result = filled((*x.shape[:axis], total, *x.shape[axis + 1 :]), 0, x.dtype, x.weak_type)
            return laid_out(result, out_sharding)
        # The source of a position is the number of runs that have ended by then.
        ends = lax.cumsum(broadcast_to(convert(counts, dtypes.default_int()), (length,)), 0)
        endings = filled((total + 1,), 0, ends.dtype).at[lax.min(ends, total)].add(1, mode="drop")
        sources = lax.min(lax.cumsum(endings[:total], 0), length - 1)
    return laid_out(x.at[(slice(None),) * axis + (sources,)].get(mode="clip", indices_are_sorted=True), out_sharding)
