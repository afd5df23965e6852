"""Keys as uint32 words, and the counters that go with them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jiffy._engine.base.dtypes import DType, uint32, uint64
from jiffy._engine.base.sizes import Shape
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import shaped
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.bit_generator import halves, stacked_at
from jiffy._engine.primitives.basic.families import scalar_like

COUNTERS = 2**32


def unwrapped(keys: Array) -> Array:
    """The keys' words, along last axes of the generator's `key_shape`."""
    return views.reshape(views.bitcast(keys, uint32), keys.aval.shape + keys.aval.dtype.key_shape)


def wrapped(words: Array, dtype: DType) -> Array:
    """The reverse of `unwrapped`."""
    shape = words.aval.shape[: words.aval.ndim - len(dtype.key_shape)]
    return views.bitcast(views.reshape(words, shape + (dtype.words,) * (dtype.words > 1)), dtype)


def each_word(keys: Array) -> list[Array]:
    words = unwrapped(keys)
    return [views.reshape(views.slice_axis(words, keys.ndim, n, n + 1), keys.shape) for n in range(keys.dtype.words)]


def of_words(words: Sequence[Array], dtype: DType) -> Array:
    """Keys from the first of these arrays, each of which is one word."""
    return wrapped(stacked_at(words[: dtype.words], words[0].ndim), dtype)


def seed_words(seeds: Array) -> tuple[Array, Array]:
    """The high and low words of integers. The sign of a narrow one does not reach the high word."""
    if seeds.itemsize == 8:
        return halves(el.convert(seeds, uint64))[::-1]
    return scalar_like(0, uint32, False), el.convert(seeds, uint32)


def with_counters(keys: Array, shape: Shape, dtype: DType = uint32) -> tuple[Array, Array]:
    """The keys, and the row-major positions in `shape`, aligned for an elementwise operation."""
    if not shape:
        return keys, scalar_like(0, dtype, False)
    counters = views.iota(dtype, (shaped(shape, dtype).size,), 0)
    if not keys.aval.ndim:
        return keys, views.reshape(counters, shape)
    return views.reshape(keys, keys.shape + (1,) * len(shape)), views.reshape(counters, (1,) * keys.ndim + shape)


def with_long_counters(keys: Array, shape: Shape) -> tuple[Array, Array, Array]:
    """The same, with each position as a high and a low word."""
    keys, counters = with_counters(keys, shape, uint32 if math.prod(shape) <= COUNTERS else uint64)
    return keys, *seed_words(counters)
