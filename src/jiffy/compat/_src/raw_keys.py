"""Threefry on keys that are plain pairs of words, for libraries that build a generator of their own."""

from collections.abc import Sequence
from typing import Any

from jiffy import numpy as jnp, random
from jiffy._engine.core.array import Array
from jiffy._engine.primitives.basic.threefry import threefry2x32 as threefry2x32_p

_NAME = "threefry2x32"


def threefry_2x32(keypair: Any, count: Any) -> Array:
    """Encrypt uint32 counters. The first half of them is paired with the second."""
    words = jnp.ravel(count)
    halves = jnp.pad(words, (0, words.size % 2)).reshape(2, (words.size + 1) // 2)
    encrypted = threefry2x32_p.bind(*jnp.broadcast_arrays(*keypair, *halves))
    return jnp.concatenate(encrypted)[: words.size].reshape(jnp.shape(count))


def threefry_seed(seed: Any) -> Array:
    return random.key_data(random.key(seed, impl=_NAME))


def threefry_split(key: Array, shape: Sequence[int]) -> Array:
    return random.key_data(random.split(random.wrap_key_data(key, impl=_NAME), tuple(shape)))


def threefry_fold_in(key: Array, data: Any) -> Array:
    return random.key_data(random.fold_in(random.wrap_key_data(key, impl=_NAME), data))


def threefry_random_bits(key: Array, bit_width: int, shape: Sequence[int]) -> Array:
    return random.bits(random.wrap_key_data(key, impl=_NAME), shape, f"uint{bit_width}")
