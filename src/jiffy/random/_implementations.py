"""The ways to name a generator, and to define one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import KEY_DTYPES, KeyDType, uint32
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._naming import stored
from jiffy.random import _streams
from jiffy.random._generators.words import unwrapped, wrapped

MOST_KEY_WORDS = 64  # A kernel holds all of a key's words at once.


@stored
@dataclass(frozen=True)
class PRNGImpl:
    """A generator, with its functions on the words of a key."""

    dtype: KeyDType

    @property
    def key_shape(self) -> Shape:
        return self.dtype.key_shape

    @property
    def name(self) -> str:
        return self.dtype.generator

    @property
    def tag(self) -> str:
        return self.dtype.tag

    def seed(self, seed: ArrayLike) -> Array:
        return unwrapped(_streams.seeded(self.dtype, as_array(seed)))

    def split(self, key: ArrayLike, shape: Sequence[int]) -> Array:
        return unwrapped(_streams.draw_keys(typed("split", key, self.dtype), as_shape(shape)))

    def random_bits(self, key: ArrayLike, bit_width: int, shape: Sequence[int]) -> Array:
        return _streams.draw_bits(typed("random_bits", key, self.dtype), as_shape(shape), unsigned(bit_width))

    def fold_in(self, key: ArrayLike, data: ArrayLike) -> Array:
        return unwrapped(_streams.folded(typed("fold_in", key, self.dtype), convert(data, uint32)))

    def __repr__(self) -> str:
        return f"PRNGImpl({self.name!r})"


def unsigned(bit_width: int) -> Any:
    if bit_width not in (8, 16, 32, 64):
        raise TypeError(f"{here()}: random bits come 8, 16, 32 or 64 at a time, but got {bit_width!r}.")
    return dtypes.to_dtype(f"uint{bit_width}")


def holds_keys(words: Array, dtype: KeyDType) -> bool:
    aval = words.aval
    return aval.dtype == uint32 and aval.shape[max(aval.ndim - len(dtype.key_shape), 0) :] == dtype.key_shape


def typed(function: str, words: ArrayLike, dtype: KeyDType) -> Array:
    """Keys from a user's words."""
    words = as_array(words)
    if not holds_keys(words, dtype):
        wanted = ", ".join(map(str, ("...", *dtype.key_shape)))
        raise TypeError(
            f"{here()}: {function} takes uint32[{wanted}] for {dtype.generator}, but got {words.aval.str_short()}."
        )
    return wrapped(words, dtype)


def chosen_dtype(function: str, impl: Any, dtype: Any = None) -> KeyDType:
    """The dtype of the keys that a name, a generator or a dtype stands for. None stands for the default."""
    if impl is not None and dtype is not None:
        raise ValueError(f"{here()}: {function} takes `impl` or `dtype`, not both.")
    spec = dtype if impl is None else impl
    spec = settings.default_prng_impl if spec is None else spec
    if isinstance(spec, (KeyDType, PRNGImpl)):
        return spec.usual if isinstance(spec, KeyDType) else spec.dtype
    if not isinstance(spec, str):
        raise TypeError(f"{here()}: {function} needs a generator, its name or its keys' dtype, but got {spec!r}.")
    if spec not in KEY_DTYPES:
        raise ValueError(f"{here()}: {function} knows no generator {spec!r}. There are {', '.join(KEY_DTYPES)}.")
    return KEY_DTYPES[spec]


def define_prng_impl(
    *,
    key_shape: Sequence[int],
    seed: Callable[..., Any],
    split: Callable[..., Any],
    random_bits: Callable[..., Any],
    fold_in: Callable[..., Any],
    name: str = "<unnamed>",
    tag: str = "?",
) -> PRNGImpl:
    """A generator to pass as `impl`. Its keys are uint32 arrays of `key_shape`, and their dtype prints as `key<tag>`.

    The functions are called as `seed(integer)`, `split(key, shape)`, `random_bits(key, bit_width, shape)` and
    `fold_in(key, integer)`.
    """
    functions, shape = (seed, split, random_bits, fold_in), as_shape(key_shape)
    if not all(map(callable, functions)):
        raise TypeError(f"{here()}: define_prng_impl needs functions for seed, split, random_bits and fold_in.")
    if min(shape, default=1) < 1 or math.prod(shape) > MOST_KEY_WORDS:
        raise ValueError(f"{here()}: a key has from 1 to {MOST_KEY_WORDS} words, but key_shape is {shape}.")
    return PRNGImpl(dtypes.key_dtype_of(str(name), str(tag), shape, functions))
