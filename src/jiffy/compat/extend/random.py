"""`jax.extend.random`: defining a generator, and the built-in ones as objects."""

from typing import Any

from jiffy._engine.base.dtypes import KEY_DTYPES
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.threefry import threefry2x32 as threefry2x32_p
from jiffy.compat._src.raw_keys import threefry_2x32
from jiffy.random._implementations import PRNGImpl, define_prng_impl
from jiffy.random._primitives import random_seed

__all__ = [
    "define_prng_impl", "random_seed", "rbg_prng_impl", "seed_with_impl", "threefry2x32_p", "threefry_2x32",
    "threefry_prng_impl", "unsafe_rbg_prng_impl",
]  # fmt: skip

threefry_prng_impl, rbg_prng_impl, unsafe_rbg_prng_impl = (
    PRNGImpl(KEY_DTYPES[name]) for name in ("threefry2x32", "rbg", "unsafe_rbg")
)


def seed_with_impl(impl: Any, seed: ArrayLike) -> Array:
    """`random_seed`, with the generator first."""
    return random_seed(seed, impl)
