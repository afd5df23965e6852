"""Sorting and selection. The order is always stable; NaN comes last, and -0.0 and subnormals tie with 0.0.

Eagerly they are NumPy's work. Its fast sorts are unstable and move no payload, so each key is packed with its position
into one 64-bit integer. Short axes compile to comparisons of every pair, and back ends have other ways for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes, here
from jiffy._engine.base.sizes import maybe_at_most, min_size
from jiffy._engine.base.subnormals import flushed
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import all_batched_first, check_kind, type_error, zero_tangent
from jiffy._engine.primitives.basic.reductions import argmax_p, reduce_sum
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.primitives.indices.index_layout import PROMISE_IN_BOUNDS, GatherDimensionNumbers

# Compiled code compares every pair on an axis this short or for this few pairs in all.
SHORT_AXIS, FEW_PAIRS = 8, 16384
_SMALLEST_GROUP = 8  # With smaller groups, the elements that are left cost as much as all of them.
_SMALLEST_PACKED = 256  # Below this many elements, packing costs more than it saves.


def _ordered_integers(x: np.ndarray) -> list[np.ndarray]:
    """Arrays of int32 or int64, most significant first, that compare as the elements sort."""
    kind = dtypes.kind(x.dtype)
    if kind == "c":
        return _ordered_integers(x.real) + _ordered_integers(x.imag)
    if x.itemsize < 4:
        x = x.astype(np.float32 if kind == "f" else np.int32)
    signed = np.iinfo(f"i{x.itemsize}")
    if x.dtype.kind != "f":
        return [x.view(signed.dtype) ^ signed.min if x.dtype.kind == "u" else x]
    bits = (flushed(x) + 0).view(signed.dtype)  # The sum turns -0.0 into 0.0.
    flips = bits >> signed.bits - 1
    flips &= signed.max
    bits ^= flips
    np.copyto(bits, signed.max, where=x != x)
    return [bits]


def _halves(key: np.ndarray) -> list[np.ndarray]:
    return [key] if key.itemsize == 4 else [(key >> 32).astype(np.int32), key.astype(np.int32) ^ -(2**31)]


def _sorted_places(keys: Sequence[np.ndarray], count: int) -> np.ndarray:
    """For each row, the flat positions of its `count` smallest elements, in order."""
    shape, size = keys[0].shape, keys[0].size
    if not _SMALLEST_PACKED <= size < 2**32:
        return np.lexsort(keys[::-1])[..., :count] + np.arange(0, size, shape[-1]).reshape(*shape[:-1], 1)
    words = [word for key in keys for word in _halves(key)]
    places: Any = None
    for remaining in reversed(range(len(words))):
        packed = np.arange(size, dtype=np.int64).reshape(shape)
        packed.view(np.int32)[..., 1::2] = words[remaining] if places is None else words[remaining].take(places)
        if not remaining and count < shape[-1]:
            packed.partition(count - 1)
            packed = packed[..., :count].copy()
        packed.sort()
        packed &= 0xFFFFFFFF
        places = packed if places is None else places.take(packed)
    return places


def _sorted_values(x: np.ndarray) -> np.ndarray:
    result = np.sort(x)
    if x.dtype.kind != "f":
        return result
    limits, bits = np.finfo(x.dtype), x.view(f"i{x.itemsize}")
    # A long row is quicker to bisect than to search.
    near_zero = result[slice(*result.searchsorted([-limits.tiny, limits.tiny]))] if x.ndim == 1 else x
    if near_zero.size and (bits.min() == -(1 << limits.bits - 1) or flushed(near_zero) is not near_zero):
        # Only numbers that tie with 0.0 can show that a sort is unstable.
        result[abs(result) < limits.tiny] = x[abs(x) < limits.tiny]
    return result


def _numpy_sort(*operands: np.ndarray, dimension: int, is_stable: bool, num_keys: int) -> Sequence[np.ndarray]:
    if not operands[0].size:
        return operands
    rows = [np.ascontiguousarray(x.swapaxes(dimension, -1)) for x in operands]
    if len(rows) == 1 and (rows[0].dtype.kind in "biu" or rows[0].dtype.char in "fd"):
        return [_sorted_values(rows[0]).swapaxes(dimension, -1)]
    places = _sorted_places([key for x in rows[:num_keys] for key in _ordered_integers(x)], rows[0].shape[-1])
    return [x.take(places).swapaxes(dimension, -1) for x in rows]


def take_along(x: Array, positions: Array, axis: int) -> Array:
    """Index one axis by positions that are in bounds and distinct along it."""
    others = tuple([other for other in range(x.ndim) if other != axis])
    numbers = GatherDimensionNumbers((), (axis,), (axis,), others, others)
    indices = views.reshape(positions, (*positions.shape, 1))
    sizes = tuple([min_size(size, 1) for size in x.shape])
    return indexing.gather(x, indices, numbers, sizes, PROMISE_IN_BOUNDS, unique_indices=True)


def is_short(x: Array, axis: int) -> bool:
    return x.shape[axis] <= SHORT_AXIS or x.size * x.shape[axis] <= FEW_PAIRS


def precedes(a: Array, b: Array) -> Array:
    if dtypes.kind(a.dtype) != "f":
        return el.lt(a, b)
    return el.and_(el.not_(el.ge(a, b)), el.eq(a, a))


def _order_by_counting(keys: Sequence[Array], axis: int, count: int, descending: bool = False) -> Array:
    """The positions of the first `count` elements in order, from how many others precede each element."""
    shape = keys[0].shape
    pairs = (shape[axis], *shape)

    def as_rival(x: Array) -> Array:
        rival_first = (axis, *(other for other in range(len(shape)) if other != axis))
        return views.reshape(views.transpose(x, rival_first), (shape[axis], *shape[:axis], 1, *shape[axis + 1 :]))

    ahead = el.lt(views.iota(dtypes.int32, pairs, 0), views.iota(dtypes.int32, pairs, axis + 1))
    parts = [
        part for key in keys for part in ((el.real(key), el.imag(key)) if dtypes.kind(key.dtype) == "c" else (key,))
    ]
    for key in reversed(parts):
        rival, own = as_rival(key), views.reshape(key, (1, *shape))
        first, second = (own, rival) if descending else (rival, own)
        ahead = el.or_(precedes(first, second), el.and_(ahead, el.not_(precedes(second, first))))
    rank = reduce_sum(el.convert(ahead, dtypes.int32), (0,))
    wanted = (shape[axis], *shape[:axis], count, *shape[axis + 1 :])
    found = el.eq(as_rival(rank), views.iota(dtypes.int32, wanted, axis + 1))
    return reduce_sum(el.select(found, views.iota(dtypes.int32, wanted, 0), 0), (0,))


def _sort_type(*operands: ShapedArray, dimension: int, is_stable: bool, num_keys: int) -> list[ShapedArray]:
    if len({x.shape for x in operands}) != 1:
        raise type_error("sort", f"needs operands of one shape, but got {[x.shape for x in operands]}")
    for key in operands[:num_keys]:
        check_kind("sort", key.dtype, "biufc")
    return list(operands)


def _sort_jvp(primals: Sequence[Array], tangents: Sequence[Any], dimension: int, **params: Any) -> tuple[Any, Any]:
    shape = primals[0].shape
    positions = views.iota(dtypes.index_dtype(shape[dimension]), shape, dimension)
    *results, order = sort_p.bind(*primals, positions, dimension=dimension, **params)
    return results, [t if type(t) is Zero else take_along(t, order, dimension) for t in tangents]


def _sort_batch(operands: Sequence[Array], dims: Sequence[Any], dimension: int, **params: Any) -> tuple[Any, Any]:
    return sort_p.bind(*all_batched_first(operands, dims), dimension=dimension + 1, **params), [0] * len(operands)


def _expand_sort(*operands: Array, dimension: int, is_stable: bool, num_keys: int) -> Any:
    length = operands[0].shape[dimension]
    if length < 2 or not operands[0].size:
        return list(operands)
    if not is_short(operands[0], dimension):
        return NotImplemented
    order = _order_by_counting(operands[:num_keys], dimension, length)
    return [take_along(x, order, dimension) for x in operands]


def _prune_sort(used: Sequence[bool], eqn: Any) -> Any:
    kept = [wanted or n < eqn.params["num_keys"] for n, wanted in enumerate(used)]
    return eqn if all(kept) else eqn.pruned(kept, kept)


sort_p = Primitive(
    "sort",
    multiple_results=True,
    type_rule=_sort_type,
    evaluate=_numpy_sort,
    jvp=_sort_jvp,
    batch=_sort_batch,
    expand=_expand_sort,
    prune=_prune_sort,
)


def _top_type(x: ShapedArray, k: int, axis: int) -> list[ShapedArray]:
    check_kind("top_k", x.dtype, "biuf")
    if not (maybe_at_most(0, k) and maybe_at_most(k, x.shape[axis]) and x.shape[axis] <= 2**31):
        raise ValueError(
            f"{here()}: top_k cannot take {k} elements, with int32 positions, from axis {axis} of {x.shape}."
        )
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    return [shaped(shape, x.dtype, x.weak_type), shaped(shape, dtypes.int32)]


def _largest_places(rows: np.ndarray, k: int) -> np.ndarray:
    """For each row, the flat positions of its `k` largest elements, in order.

    None is below the `k`-th largest of the maxima of a row's groups, and few others reach that unless there are ties.
    """
    length = rows.shape[-1]
    group = math.isqrt(length // k)
    if group >= _SMALLEST_GROUP and rows.dtype.kind in "iuf":
        flat = rows.reshape(-1, length)
        maxima = flat[:, : length - length % group].reshape(len(flat), group, -1).max(1)
        floors = np.partition(maxima, -k)[:, -k, None]
        # A floor that is subnormal or zero ties with all of those.
        is_clear = not np.isnan(maxima).any() and (
            rows.dtype.kind != "f" or abs(floors).min() >= np.finfo(rows.dtype).tiny
        )
        if is_clear and (places := np.flatnonzero(~(flat < floors))).size * group <= rows.size:
            (keys,), owners = _ordered_integers(flat.take(places)), places // length
            firsts = np.searchsorted(owners, np.arange(len(flat)))
            return places[np.lexsort((~keys, owners))[firsts[:, None] + np.arange(k)]].reshape(*rows.shape[:-1], k)
    return _sorted_places([~key for key in _ordered_integers(rows)], k)


def _numpy_top(x: np.ndarray, k: int, axis: int) -> list[np.ndarray]:
    if not x.size or not k:
        return [np.empty((*x.shape[:axis], k, *x.shape[axis + 1 :]), dtype) for dtype in (x.dtype, np.int32)]
    rows = np.ascontiguousarray(x.swapaxes(axis, -1))
    places = _largest_places(rows, k)
    return [rows.take(places).swapaxes(axis, -1), (places % rows.shape[-1]).swapaxes(axis, -1)]


def _top_jvp(primals: Sequence[Array], tangents: Sequence[Array], k: int, axis: int) -> tuple[Any, Any]:
    values, positions = top_k_p.bind(*primals, k=k, axis=axis)
    return [values, positions], [take_along(tangents[0], positions, axis), zero_tangent(positions)]


def _expand_top(x: Array, k: int, axis: int) -> Any:
    if k == 1:
        first = argmax_p.bind(x, axes=(axis,), index_dtype=dtypes.int32)
        positions = views.reshape(first, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    elif is_short(x, axis):
        positions = _order_by_counting([x], axis, k, descending=True)
    else:
        return NotImplemented
    return [take_along(x, positions, axis), positions]


top_k_p: Primitive = Primitive(
    "top_k",
    multiple_results=True,
    type_rule=_top_type,
    evaluate=_numpy_top,
    jvp=_top_jvp,
    batch=lambda xs, dims, k, axis: (top_k_p.bind(xs[0], k=k, axis=axis + (axis >= dims[0])), [dims[0]] * 2),
    expand=_expand_top,
)
