"""Which counter each random bit comes from. A seed keeps its stream forever, so nothing here may change a bit.

There are two layouts, chosen by `jax_threefry_partitionable`. In the default one an element depends only on its own
position. In the older one the cipher's two words go to the two halves of the result.

These functions take typed keys of any shape, and their results have the keys' axes first.
"""

from __future__ import annotations

import math

from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import DType, key_dtype, uint32, uint64
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import shaped
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import scalar_like
from jiffy._engine.primitives.basic.threefry import random_fold_in, random_word, threefry2x32

_COUNTERS = 2**32


def _with_counters(keys: Array, shape: Shape, dtype: DType = uint32) -> tuple[Array, Array]:
    """The keys, and the row-major positions in `shape`, aligned for an elementwise operation."""
    if not shape:
        return keys, scalar_like(0, dtype, False)
    counters = views.iota(dtype, (shaped(shape, dtype).size,), 0)
    if not keys.aval.ndim:
        return keys, views.reshape(counters, shape)
    return views.reshape(keys, keys.shape + (1,) * len(shape)), views.reshape(counters, (1,) * keys.ndim + shape)


def _halves(wide: Array) -> tuple[Array, Array]:
    """The high and low words of 64-bit elements."""
    wide = views.bitcast(wide, uint64)
    return el.convert(el.shift_right_logical(wide, 32), uint32), el.convert(wide, uint32)


def joined(high: Array, low: Array) -> Array:
    """Two words as one uint64."""
    return el.or_(el.shift_left(el.convert(high, uint64), 32), el.convert(low, uint64))


def _word_pairs(keys: Array, shape: Shape) -> list[Array]:
    if math.prod(shape) <= _COUNTERS:
        keys, low = _with_counters(keys, shape)
        high: Array = scalar_like(0, uint32, False)
    else:
        keys, counters = _with_counters(keys, shape, uint64)
        high, low = _halves(counters)
    key1, key0 = _halves(keys)
    return threefry2x32(key0, key1, high, low)


def _older_words(keys: Array, count: int) -> Array:
    if count >= _COUNTERS:
        raise NotImplementedError(
            f"{here()}: with jax_threefry_partitionable off, a key gives fewer than 2**32 words, but {count} are "
            "needed. Turn it on, or split the key."
        )
    half, axis = (count + 1) // 2, keys.ndim
    keys, first = _with_counters(keys, (half,))
    second = el.add(first, half)
    if count % 2:
        second = el.select(el.eq(second, count), 0, second)
    key1, key0 = _halves(keys)
    return views.slice_axis(views.concatenate(threefry2x32(key0, key1, first, second), axis), axis, 0, count)


def _older_bits(keys: Array, shape: Shape, dtype: DType) -> Array:
    size, axis = shaped(shape, dtype).size, keys.ndim
    words = _older_words(keys, -(-size * dtype.itemsize // 4))
    if dtype == uint64:
        words = joined(views.slice_axis(words, axis, 0, size), views.slice_axis(words, axis, size, 2 * size))
    elif dtype != uint32:
        pieces = views.reshape(views.bitcast(words, dtype), (*keys.shape, words.shape[-1] * 4 // dtype.itemsize))
        words = views.slice_axis(pieces, axis, 0, size)
    return views.reshape(words, keys.shape + shape)


def draw_bits(keys: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform values of an unsigned dtype."""
    if not settings.threefry_partitionable:
        return _older_bits(keys, shape, dtype)
    if dtype == uint64:
        return joined(*_word_pairs(keys, shape))
    if math.prod(shape) > _COUNTERS:
        return el.convert(el.xor(*_word_pairs(keys, shape)), dtype)
    return el.convert(random_word(*_with_counters(keys, shape)), dtype)


def draw_keys(keys: Array, shape: Shape) -> Array:
    """New keys."""
    if not settings.threefry_partitionable:
        words = _older_words(keys, 2 * shaped(shape, uint32).size)
        return views.bitcast(views.reshape(words, (*keys.shape, *shape, 2)), key_dtype)
    if math.prod(shape) > _COUNTERS:
        return views.bitcast(joined(*reversed(_word_pairs(keys, shape))), key_dtype)
    return random_fold_in(*_with_counters(keys, shape))


def child(keys: Array, number: int, count: int) -> Array:
    """One of the `count` keys that each key splits into."""
    if settings.threefry_partitionable:
        return random_fold_in(keys, scalar_like(number, uint32, False))
    return views.reshape(views.slice_axis(draw_keys(keys, (count,)), keys.ndim, number, number + 1), keys.shape)


def children(keys: Array, count: int) -> list[Array]:
    """All of them, each shaped like `keys`."""
    return [child(keys, number, count) for number in range(count)]
