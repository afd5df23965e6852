"""The two generators whose key is the state of `lax.rng_bit_generator`."""

from __future__ import annotations

import math

from jiffy._engine.base.dtypes import DType, key_dtype, uint32
from jiffy._engine.base.sizes import Shape
from jiffy._engine.core.array import Array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.bit_generator import RandomAlgorithm, rng_bit_generator_p, stacked_at
from jiffy._engine.primitives.basic.families import move_axis, stretch
from jiffy.random._generators import threefry
from jiffy.random._generators.words import of_words, seed_words, unwrapped, wrapped

_SPACING = 10  # `unsafe_rbg` makes a key from one block of the stream in so many.


def _as_pairs(keys: Array) -> Array:
    """Two Threefry keys for each key, along a new first axis."""
    return move_axis(wrapped(views.reshape(unwrapped(keys), (*keys.shape, 2, 2)), key_dtype), keys.ndim, 0)


def _of_pairs(pairs: Array, dtype: DType) -> Array:
    return wrapped(views.reshape(unwrapped(move_axis(pairs, 0, pairs.ndim - 1)), (*pairs.shape[1:], 4)), dtype)


class Rbg:
    """New keys come from Threefry, on each half of a key."""

    def seeded(self, dtype: DType, seeds: Array) -> Array:
        return of_words([stretch(word, seeds.shape) for word in seed_words(seeds)] * 2, dtype)

    def draw_bits(self, keys: Array, shape: Shape, dtype: DType) -> Array:
        algorithm = RandomAlgorithm.RNG_DEFAULT
        return rng_bit_generator_p.bind(unwrapped(keys), shape=shape, dtype=dtype, algorithm=algorithm)[1]

    def draw_keys(self, keys: Array, shape: Shape) -> Array:
        return _of_pairs(threefry.draw_keys(_as_pairs(keys), shape), keys.dtype)

    def folded(self, keys: Array, counters: Array) -> Array:
        keys = keys if keys.ndim else views.reshape(keys, (1,) * counters.ndim)
        counters = stacked_at([counters], 0) if counters.ndim else counters
        return _of_pairs(threefry.folded(_as_pairs(keys), counters), keys.dtype)


class UnsafeRbg(Rbg):
    """New keys come from the same stream as bits do."""

    def _blocks(self, keys: Array, count: int, first: int) -> Array:
        blocks = self.draw_bits(keys, (_SPACING * count, 4), uint32)
        return views.slice_axis(blocks, keys.ndim, first, _SPACING * count, _SPACING)

    def draw_keys(self, keys: Array, shape: Shape) -> Array:
        return wrapped(views.reshape(self._blocks(keys, math.prod(shape), 0), (*keys.shape, *shape, 4)), keys.dtype)

    def folded(self, keys: Array, counters: Array) -> Array:
        keys = keys if keys.ndim else views.reshape(keys, (1,) * counters.ndim)
        block = self._blocks(self.seeded(keys.dtype, counters), 1, _SPACING - 1)
        block = views.reshape(block, (*(counters.shape or (1,) * keys.ndim), 4))
        return wrapped(el.xor(unwrapped(keys), block), keys.dtype)
