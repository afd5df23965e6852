"""Making keys and deriving keys from keys. A typed key is a scalar; a raw one is the default generator's words."""

from __future__ import annotations

from typing import Any, NewType

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import KEY_DTYPES, DType, KeyDType, uint32
from jiffy._engine.base.source import here, warn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array, constant, is_array_like
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy.random._generators.words import unwrapped, wrapped
from jiffy.random._implementations import PRNGImpl, chosen_dtype, holds_keys, typed
from jiffy.random._streams import draw_keys, folded, seeded

Key = NewType("Key", Array)  # For annotations.
Key.__module__ = "jiffy.random"


def _either_form(function: str, keys: ArrayLike) -> tuple[Array, KeyDType]:
    """A user's keys as an array, and the dtype that they have or would have if they were typed."""
    if not isinstance(keys, Array):
        if not isinstance(keys, np.ndarray) and not hasattr(keys, "__jax_array__"):
            hint = " Make one from a seed with jax.random.key(seed)." * is_array_like(keys)
            raise TypeError(f"{here()}: {function} needs a random key, but got a {type(keys).__name__}.{hint}")
        keys = as_array(keys)
    if type(keys.aval.dtype) is KeyDType:
        return keys, keys.aval.dtype
    dtype = KEY_DTYPES[settings.default_prng_impl]
    if not holds_keys(keys, dtype):
        raise TypeError(
            f"{here()}: {function} needs a random key, either typed or uint32[{dtype.words}], but got "
            f"{keys.aval.str_short()}. Make one with jax.random.key(seed)."
        )
    if settings.legacy_prng_key != "allow":
        problem = f"{function} got a raw key, and jax_legacy_prng_key is {settings.legacy_prng_key!r}."
        if settings.legacy_prng_key == "error":
            raise ValueError(f"{here()}: {problem} Make a typed one with jax.random.key(seed).")
        warn(problem)
    return keys, dtype


def any_keys(function: str, keys: ArrayLike) -> Array:
    """A user's keys, in either form, as typed ones."""
    keys, dtype = _either_form(function, keys)
    return keys if keys.aval.dtype is dtype else wrapped(keys, dtype)


def one_key(function: str, key: ArrayLike) -> Array:
    """The same, for what must be a scalar."""
    key = any_keys(function, key)
    if key.aval.ndim:
        raise ValueError(
            f"{here()}: {function} takes a single key, but got keys of shape {key.shape}. Map over them with vmap."
        )
    return key


def _in_form_of(original: Any, keys: Array) -> Array:
    return keys if isinstance(original, Array) and original.aval.dtype is keys.aval.dtype else unwrapped(keys)


def from_seeds(function: str, seeds: ArrayLike, dtype: KeyDType, one: bool = True) -> Array:
    offset = settings.random_seed_offset
    if isinstance(seeds, int):
        if not -(2**63) <= seeds < 2**63:
            raise OverflowError(f"{here()}: {function} takes a seed that fits in int64, but got {seeds}.")
        bits = (seeds + offset) % 2 ** (64 if settings.enable_x64 else 32)
        if dtype is dtypes.key_dtype:  # Programs make these by the thousand.
            return constant((bits & 0xFFFFFFFF) << 32 | bits >> 32, dtype)
        return seeded(dtype, el.convert(np.uint64(bits), dtypes.default_int()))
    seeds = as_array(seeds)
    if (seeds.ndim and one) or not dtypes.is_integer(seeds.dtype):
        hint = " Map over several seeds with vmap." * (seeds.ndim > 0 and dtypes.is_integer(seeds.dtype))
        raise TypeError(f"{here()}: {function} takes one integer as its seed, but got {seeds.aval.str_short()}.{hint}")
    return seeded(dtype, el.add(seeds, el.convert(offset, seeds.dtype)) if offset else seeds)


def key(seed: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """A typed key from an integer. Only the low 32 bits of the seed count, unless x64 is on."""
    return from_seeds("key", seed, chosen_dtype("key", impl, dtype))


def PRNGKey(seed: ArrayLike, *, impl: Any = None) -> Array:
    """A raw key from an integer: the uint32 words of `key(seed)`. It is typed under `enable_custom_prng`."""
    made = from_seeds("PRNGKey", seed, chosen_dtype("PRNGKey", impl))
    return made if settings.enable_custom_prng else unwrapped(made)


def split(key: ArrayLike, num: Any = 2) -> Array:
    """Independent new keys, in the form of the one given. `num` is how many, or a shape."""
    return _in_form_of(key, draw_keys(one_key("split", key), as_shape(num)))


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key that depends on this one and on a 32-bit integer, such as a step number."""
    if isinstance(data, int):
        if not 0 <= data < 2**32:
            raise OverflowError(f"{here()}: fold_in takes an integer that fits in uint32, but got {data}.")
        counter: Array = constant(data, uint32)
    else:
        counter = el.convert(as_array(data), uint32)
    if counter.aval.ndim:
        raise TypeError(f"{here()}: fold_in takes a scalar, but got shape {counter.shape}. Map over it with vmap.")
    return _in_form_of(key, folded(one_key("fold_in", key), counter))


def key_data(keys: ArrayLike) -> Array:
    """The uint32 words of keys, along a last axis."""
    if isinstance(keys, (Array, np.ndarray)) and holds_keys(words := as_array(keys), chosen_dtype("key_data", None)):
        return words
    return unwrapped(any_keys("key_data", keys))


def wrap_key_data(key_bits_array: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """Typed keys from their words: the inverse of `key_data`."""
    return typed("wrap_key_data", key_bits_array, chosen_dtype("wrap_key_data", impl, dtype))


def key_impl(keys: ArrayLike) -> str | PRNGImpl:
    """The generator that these keys belong to: its name, if it is built in."""
    dtype = _either_form("key_impl", keys)[1]
    return PRNGImpl(dtype) if dtype.functions else dtype.generator


def key_dtype(impl_spec: Any = None) -> DType:
    """The dtype of a generator's typed keys."""
    return chosen_dtype("key_dtype", impl_spec)


def clone(key: ArrayLike) -> Array:
    """An equal key, to mark a place where reusing it is intended."""
    key = _either_form("clone", key)[0]
    return views.bitcast(key, key.dtype)
