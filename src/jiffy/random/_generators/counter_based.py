"""Threefry-4x32 and the two Philox generators, which encrypt an element's position with its key."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from jiffy._engine.base.dtypes import DType, uint64
from jiffy._engine.base.sizes import Shape
from jiffy._engine.core.array import Array
from jiffy._engine.primitives.basic import ciphers, elementwise as el
from jiffy._engine.primitives.basic.bit_generator import joined
from jiffy.random._generators.words import each_word, of_words, seed_words, with_long_counters


class CounterBased(NamedTuple):
    """A position fills the first two words of a counter for bits, and the last two for keys."""

    cipher: Callable[..., list[Array]]
    padding: tuple[int, ...]  # The counter's other words.
    from_seed: Callable[[Any, Any], tuple[Any, ...]]  # The cipher's operands, from the seed's high and low words.
    in_two: Callable[..., tuple[Array, Array]]  # The high and low words of 64 bits, from the cipher's results.

    def seeded(self, dtype: DType, seeds: Array) -> Array:
        return of_words(self.cipher(*self.from_seed(*seed_words(seeds))), dtype)

    def draw_bits(self, keys: Array, shape: Shape, dtype: DType) -> Array:
        keys, high, low = with_long_counters(keys, shape)
        words = self.cipher(*each_word(keys), high, low, *self.padding)
        return joined(*reversed(self.in_two(*words))) if dtype == uint64 else el.convert(reduce(el.xor, words), dtype)

    def draw_keys(self, keys: Array, shape: Shape) -> Array:
        keys, high, low = with_long_counters(keys, shape)
        return of_words(self.cipher(*each_word(keys), *self.padding, high, low), keys.dtype)

    def folded(self, keys: Array, counters: Array) -> Array:
        return of_words(self.cipher(*each_word(keys), *self.padding, 0, counters), keys.dtype)


threefry4x32 = CounterBased(
    ciphers.threefry4x32, (0, 0), lambda *seed: (*seed, *[0] * 6), lambda a, b, c, d: (el.xor(a, c), el.xor(b, d))
)
philox4x32 = CounterBased(ciphers.philox4x32, (0, 0), lambda *seed: (0, 0, *seed, 0, 0), lambda a, b, *_: (a, b))
philox2x32 = CounterBased(ciphers.philox2x32, (), lambda *seed: (0, *seed), lambda a, b: (a, b))
