"""Sorting and selection as kernels, on keys that have been turned into unsigned integers of the same order.

Many rows go through a sorting network side by side, few or long ones are sorted by digits, and the largest few elements
are picked one after another.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.backends.cpu.expansions.radix_sorts import CHUNK, padded_length, sorted_records
from jiffy._engine.backends.cpu.expansions.sorting_networks import sorted_lanes
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import DType, dtypes
from jiffy._engine.compiler.graph.blocks import Corner, counted_loop, even_size, in_blocks
from jiffy._engine.compiler.graph.nodes import COPY
from jiffy._engine.core import Array, shaped
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import full, move_axis
from jiffy._engine.primitives.basic.reductions import reduce_max, reduce_min
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice
from jiffy._engine.primitives.indices.index_layout import CLIP, GatherDimensionNumbers
from jiffy._engine.primitives.indices.indexing import gather
from jiffy._engine.primitives.indices.sorting import is_short, take_along

LONGEST_NETWORK, LANES = 2048, 16  # A network's work for each element grows as the square of the length's logarithm.
MOST_PICKED, SMALLEST_GROUP = 16, 32
WORTH_A_CALL = 6000  # Fewer elements are sorted in the time that a call into Python takes.


def _unsigned(dtype: DType) -> DType:
    return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32


def _word(x: Array) -> Array:
    """The bits of an element, or of the same number in 32 bits."""
    wide = dtypes.float32 if dtypes.is_inexact(x.dtype) else dtypes.int32
    return views.bitcast(x if x.itemsize >= 4 else el.convert(x, wide), _unsigned(x.dtype))


def _in_order(word: Array, dtype: DType) -> Array:
    """An unsigned integer that compares as the element of this word sorts."""
    sign = 1 << 8 * word.itemsize - 1
    if not dtypes.is_inexact(dtype):
        return word if dtypes.kind(dtype) == "u" else el.xor(word, sign)
    x = views.bitcast(word, dtypes.float64 if word.itemsize == 8 else dtypes.float32)
    ordered = el.select(el.lt(x, 0), el.not_(word), el.or_(word, sign))
    return el.select(el.eq(x, 0), sign, el.select(el.ne(x, x), 2 * sign - 1, ordered))


def _by_rows(
    xs: Sequence[Array], axis: int, rows: int, count: int, dtype: DType, method: Callable[..., Array]
) -> Array:
    """`method` takes matrices of about so many rows, and gives `count` columns."""
    shape = xs[0].shape
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    xs = [views.reshape(x, (before, shape[axis], after)) for x in xs]
    inner = even_size(after, rows, min(rows, 8))
    sizes = even_size(before, rows // inner, min(rows, 8) if inner == 1 else 1), shape[axis], inner

    def block(corner: Corner) -> list[tuple[Array, Corner]]:
        parts = [
            views.reshape(move_axis(dynamic_slice(x, corner, sizes), 1, 2), (sizes[0] * inner, sizes[1])) for x in xs
        ]
        return [(move_axis(views.reshape(method(*parts), (sizes[0], inner, count)), 2, 1), corner)]

    (result,) = in_blocks(xs[0].shape, sizes, [shaped((before, count, after), dtype)], block)
    return views.reshape(result, (*shape[:axis], count, *shape[axis + 1 :]))


def _by_network(*keys: Array) -> Array:
    rows, length = keys[0].shape
    halves = [
        el.convert(el.shift_right_logical(key, shift), dtypes.uint32)
        for key in keys
        for shift in range(8 * key.itemsize - 32, -1, -32)
    ]
    # Vector units compare signed integers.
    planes = [views.bitcast(el.xor(half, 1 << 31), dtypes.int32) for half in halves] + [
        views.iota(dtypes.int32, (rows, length), 1)
    ]
    words = views.concatenate([views.reshape(views.transpose(x, (1, 0)), (length, 1, rows)) for x in planes], 1)
    order = views.slice_axis(sorted_lanes(words), 1, len(halves), len(planes))
    return views.transpose(views.reshape(order, (length, rows)), (1, 0))


def _by_digits(words: Sequence[Array], key: Callable[[Array], Array], last: int) -> Array:
    """The last of some words, sorted by the first. `last` is a first word that no other follows."""
    rows, length = words[0].shape
    records = views.concatenate([views.reshape(el.convert(x, words[0].dtype), (rows, length, 1)) for x in words], 2)
    records = views.pad(records, last, [(0, 0, 0), (0, padded_length(length) - length, 0), (0, 0, 0)])
    done = sorted_records(records, key)
    return views.reshape(views.slice_(done, (0, 0, len(words) - 1), (rows, length, len(words))), (rows, length))


def _order_by_digits(*keys: Array) -> Array:
    order = None
    for key in reversed(keys):
        words = (key, views.iota(dtypes.int32, key.shape, 1)) if order is None else (take_along(key, order, 1), order)
        order = el.convert(_by_digits(words, lambda word: word, dtypes.highest(key.dtype)), dtypes.int32)
    assert order is not None
    return order


def _suits_network(x: Array, axis: int) -> bool:
    return x.shape[axis] <= LONGEST_NETWORK and x.size >= x.shape[axis] * LANES // 2


def _order(keys: Sequence[Array], axis: int) -> Array:
    length = keys[0].shape[axis]
    if _suits_network(keys[0], axis):
        return _by_rows(keys, axis, LANES, length, dtypes.int32, _by_network)
    return _by_rows(keys, axis, _rows_by_digits(keys[0], axis), length, dtypes.int32, _order_by_digits)


def _rows_by_digits(x: Array, axis: int) -> int:
    """Threads share the chunks of rows that have several, and otherwise the rows."""
    return x.size if x.shape[axis] > CHUNK else 1


def _can_sort(keys: Sequence[Array], axis: int) -> bool:
    is_plain = not any(is_opaque(key.dtype) or dtypes.kind(key.dtype) == "c" for key in keys)
    return is_plain and keys[0].size > 0 and keys[0].shape[axis] < 2**31 and not is_short(keys[0], axis)


def expand_sort(target: CpuTarget, *operands: Array, dimension: int, is_stable: bool, num_keys: int) -> Any:
    x, length = operands[0], operands[0].shape[dimension]
    if not _can_sort(operands[:num_keys], dimension):
        return NotImplemented
    if len(operands) == 1 and x.itemsize >= 4 and not _suits_network(x, dimension):
        last = dtypes.highest(word := _unsigned(x.dtype)) >> (dtypes.kind(x.dtype) != "u")  # As a float, it is NaN.

        def values(rows: Array) -> Array:
            return _by_digits([rows], lambda word: _in_order(word, x.dtype), last)

        return [
            views.bitcast(_by_rows([_word(x)], dimension, _rows_by_digits(x, dimension), length, word, values), x.dtype)
        ]
    order = _order([_in_order(_word(key), key.dtype) for key in operands[:num_keys]], dimension)
    return [take_along(operand, order, dimension) for operand in operands]


def _largest(k: int, keys: Array) -> Array:
    """The `k` largest of a long row are in the `k` groups with the largest maxima, so only those are searched."""
    (rows, length), group = keys.shape, max(1 << (keys.shape[1] // k).bit_length() // 2, SMALLEST_GROUP)
    if length < 4 * k * group:
        return _picked(k, keys, views.iota(dtypes.int32, keys.shape, 1))
    count = math.ceil(length / group)
    groups = views.reshape(views.pad(keys, 0, [(0, 0, 0), (0, count * group - length, 0)]), (rows, count, group))
    chosen = _picked(k, reduce_max(groups, (2,)), views.iota(dtypes.int32, (rows, count), 1))
    chosen, numbers = views.reshape(chosen, (rows, k, 1)), GatherDimensionNumbers((2,), (1,), (1,), (0,), (0,))
    left = gather(groups, chosen, numbers, (1, 1, group), CLIP)
    places = COPY.bind(el.add(el.mul(chosen, group), views.iota(dtypes.int32, left.shape, 2)))
    return _picked(k, *[views.reshape(x, (rows, k * group)) for x in (left, places)])


def _picked(k: int, keys: Array, places: Array) -> Array:
    """The places of the `k` largest keys of each row. Among equals the lower place is first."""
    rows, keys, beyond = keys.shape[0], COPY.bind(keys), dtypes.highest(dtypes.int32)

    def pick(step: Array, found: Array, key: Array, place: Array) -> list[Array]:
        is_left = el.or_(el.lt(keys, key), el.and_(el.eq(keys, key), el.gt(places, place)))
        best = views.reshape(reduce_max(el.select(is_left, keys, 0), (1,)), (rows, 1))
        is_next = el.and_(el.eq(keys, best), el.gt(places, el.select(el.eq(best, key), place, -1)))
        place = views.reshape(reduce_min(el.select(is_next, places, beyond), (1,)), (rows, 1))
        return [dynamic_update_slice(found, place, (0, step)), best, place]

    start = full(shaped((rows, 1), keys.dtype), dtypes.highest(keys.dtype)), full(shaped((rows, 1), dtypes.int32), -1)
    return counted_loop(k, [views.uninitialised_p.bind(aval=shaped((rows, k), dtypes.int32)), *start], pick)[0]


def expand_top(target: CpuTarget, x: Array, k: int, axis: int) -> Any:
    length = x.shape[axis]
    # NumPy's partition is quicker than sorting a long row for a small part of it.
    is_small_part = k > MOST_PICKED and length > 8 * k and x.size > WORTH_A_CALL and not _suits_network(x, axis)
    if k < 2 or not _can_sort([x], axis) or is_small_part:
        return NotImplemented
    keys = _in_order(_word(x), x.dtype)
    if k <= MOST_PICKED and length >= 16 * k:
        rows = max(target.first_cache_bytes // (2 * length * keys.itemsize), 1)
        order = _by_rows([keys], axis, rows, k, dtypes.int32, lambda rows: _largest(k, rows))
    else:
        order = views.slice_axis(_order([el.not_(keys)], axis), axis, 0, k)
    return [take_along(x, order, axis), order]
