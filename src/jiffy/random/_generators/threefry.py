"""Which counter of Threefry-2x32 each random bit comes from.

There are two layouts, chosen by `jax_threefry_partitionable`. In the default one an element depends only on its own
position. In the older one the cipher's two words go to the two halves of the result.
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
from jiffy._engine.primitives.basic.bit_generator import halves, joined
from jiffy._engine.primitives.basic.threefry import random_fold_in, random_word, threefry2x32
from jiffy.random._generators.words import COUNTERS, with_counters, with_long_counters

folded = random_fold_in


def _key_words(keys: Array) -> tuple[Array, Array]:
    return halves(views.bitcast(keys, uint64))


def seeded(dtype: DType, seeds: Array) -> Array:
    # The seed's high word is the key's first, which is stored low.
    wide = el.convert(seeds, uint64)
    stored = el.shift_left(wide, 32)
    if seeds.itemsize == 8:
        stored = el.or_(stored, el.shift_right_logical(wide, 32))
    return views.bitcast(stored, dtype)


def _word_pairs(keys: Array, shape: Shape) -> list[Array]:
    keys, high, low = with_long_counters(keys, shape)
    return threefry2x32(*_key_words(keys), high, low)


def _older_words(keys: Array, count: int) -> Array:
    if count >= COUNTERS:
        raise NotImplementedError(
            f"{here()}: with jax_threefry_partitionable off, a key gives fewer than 2**32 words, but {count} are "
            "needed. Turn it on, or split the key."
        )
    half, axis = (count + 1) // 2, keys.ndim
    keys, first = with_counters(keys, (half,))
    second = el.add(first, half)
    if count % 2:
        second = el.select(el.eq(second, count), 0, second)
    return views.slice_axis(views.concatenate(threefry2x32(*_key_words(keys), first, second), axis), axis, 0, count)


def _older_bits(keys: Array, shape: Shape, dtype: DType) -> Array:
    size, axis = shaped(shape, dtype).size, keys.ndim
    words = _older_words(keys, -(-size * dtype.itemsize // 4))
    if dtype == uint64:
        words = joined(views.slice_axis(words, axis, size, 2 * size), views.slice_axis(words, axis, 0, size))
    elif dtype != uint32:
        pieces = views.reshape(views.bitcast(words, dtype), (*keys.shape, words.shape[-1] * 4 // dtype.itemsize))
        words = views.slice_axis(pieces, axis, 0, size)
    return views.reshape(words, keys.shape + shape)


def draw_bits(keys: Array, shape: Shape, dtype: DType) -> Array:
    if not settings.threefry_partitionable:
        return _older_bits(keys, shape, dtype)
    if dtype == uint64:
        return joined(*reversed(_word_pairs(keys, shape)))
    if math.prod(shape) > COUNTERS:
        return el.convert(el.xor(*_word_pairs(keys, shape)), dtype)
    return el.convert(random_word(*with_counters(keys, shape)), dtype)


def draw_keys(keys: Array, shape: Shape) -> Array:
    if not settings.threefry_partitionable:
        words = _older_words(keys, 2 * shaped(shape, uint32).size)
        return views.bitcast(views.reshape(words, (*keys.shape, *shape, 2)), key_dtype)
    if math.prod(shape) > COUNTERS:
        return views.bitcast(joined(*_word_pairs(keys, shape)), key_dtype)
    return random_fold_in(*with_counters(keys, shape))
