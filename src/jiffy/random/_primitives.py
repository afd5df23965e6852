"""JAX's primitives on arrays of typed keys. Each is several others here, so it can be bound but no program holds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._primitives import Composed
from jiffy.random._arguments import parameters
from jiffy.random._gamma import _gammas
from jiffy.random._implementations import chosen_dtype, unsigned
from jiffy.random._keys import any_keys, from_seeds
from jiffy.random._streams import draw_bits, draw_keys


def random_seed(seeds: ArrayLike, impl: Any) -> Array:
    """A typed key for each of an array of integers."""
    return from_seeds("random_seed", seeds, chosen_dtype("random_seed", impl), one=False)


def _split(keys: ArrayLike, shape: Sequence[int]) -> Array:
    return draw_keys(any_keys("random_split", keys), as_shape(shape))


def _bits(keys: ArrayLike, bit_width: int, shape: Sequence[int]) -> Array:
    return draw_bits(any_keys("random_bits", keys), as_shape(shape), unsigned(bit_width))


def _gamma(keys: ArrayLike, a: ArrayLike, log_space: bool) -> Array:
    """The keys' axes are the first of `a`'s."""
    keys, a = any_keys("random_gamma", keys), as_array(a)
    inner = a.shape[keys.ndim :]
    _, (alpha,) = parameters("random_gamma", keys.shape + inner, a.dtype, a)
    return convert(_gammas(keys, alpha, inner, log_space), a.dtype)


random_seed_p = Composed("random_seed", random_seed)
random_split_p = Composed("random_split", _split)
random_bits_p = Composed("random_bits", _bits)
random_gamma_p = Composed("random_gamma", _gamma)
