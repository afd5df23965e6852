"""Making keys and deriving keys from keys. A raw key is a uint32 array of shape (2,); a typed key is a scalar."""

from __future__ import annotations

from typing import Any, NewType

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import DType, uint32, uint64
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array, constant, is_array_like
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.threefry import random_fold_in
from jiffy.random._streams import draw_keys

_IMPLEMENTATION = "threefry2x32"
Key = NewType("Key", Array)  # For annotations.
Key.__module__ = "jiffy.random"


def _check_implementation(function: str, impl: Any, dtype: Any = None) -> None:
    if impl is not None and dtype is not None:
        raise ValueError(f"{here()}: {function} takes `impl` or `dtype`, not both.")
    spec = dtype if impl is None else impl
    if spec is None or spec is dtypes.key_dtype or (isinstance(spec, str) and spec == _IMPLEMENTATION):
        return
    error = NotImplementedError if spec in ("rbg", "unsafe_rbg") else ValueError
    raise error(f"{here()}: {function} was asked for the generator {spec!r}, but jiffy has only {_IMPLEMENTATION!r}.")


def _either_form(function: str, keys: ArrayLike) -> Array:
    if not isinstance(keys, Array):
        if not isinstance(keys, np.ndarray) and not hasattr(keys, "__jax_array__"):
            hint = " Make one from a seed with jax.random.key(seed)." * is_array_like(keys)
            raise TypeError(f"{here()}: {function} needs a random key, but got a {type(keys).__name__}.{hint}")
        keys = as_array(keys)
    aval = keys.aval
    if aval.dtype is not dtypes.key_dtype and (aval.dtype != uint32 or aval.shape[-1:] != (2,)):
        raise TypeError(
            f"{here()}: {function} needs a random key, either typed or uint32[2], but got {aval.str_short()}. "
            "Make one with jax.random.key(seed)."
        )
    return keys


def one_key(function: str, key: ArrayLike) -> Array:
    """A user's key, in either form, as a typed scalar."""
    key = _either_form(function, key)
    typed = key if key.aval.dtype is dtypes.key_dtype else views.bitcast(key, dtypes.key_dtype)
    if typed.aval.ndim:
        raise ValueError(
            f"{here()}: {function} takes a single key, but got keys of shape {typed.shape}. Map over them with vmap."
        )
    return typed


def _in_form_of(original: Any, keys: Array) -> Array:
    typed = isinstance(original, Array) and original.aval.dtype is dtypes.key_dtype
    return keys if typed else views.bitcast(keys, uint32)


def _seeded(function: str, seed: ArrayLike) -> Array:
    if isinstance(seed, int):
        if not -(2**63) <= seed < 2**63:
            raise OverflowError(f"{here()}: {function} takes a seed that fits in int64, but got {seed}.")
        high = seed >> 32 & 0xFFFFFFFF if settings.enable_x64 else 0
        return constant((seed & 0xFFFFFFFF) << 32 | high, dtypes.key_dtype)
    seed = as_array(seed)
    if seed.ndim or not dtypes.is_integer(seed.dtype):
        hint = " Map over several seeds with vmap." * (seed.ndim > 0 and dtypes.is_integer(seed.dtype))
        raise TypeError(f"{here()}: {function} takes one integer as its seed, but got {seed.aval.str_short()}.{hint}")
    # The seed's high word is the key's first, which is stored low.
    wide = el.convert(seed, uint64)
    stored = el.shift_left(wide, 32)
    if seed.dtype.itemsize == 8:
        stored = el.or_(stored, el.shift_right_logical(wide, 32))
    return views.bitcast(stored, dtypes.key_dtype)


def key(seed: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """A typed key from an integer. Only the low 32 bits of the seed count, unless x64 is on."""
    _check_implementation("key", impl, dtype)
    return _seeded("key", seed)


def PRNGKey(seed: ArrayLike, *, impl: Any = None) -> Array:
    """A raw key from an integer: the two uint32 words of `key(seed)`. It is typed under `enable_custom_prng`."""
    _check_implementation("PRNGKey", impl)
    typed = _seeded("PRNGKey", seed)
    return typed if settings.enable_custom_prng else views.bitcast(typed, uint32)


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
    return _in_form_of(key, random_fold_in(one_key("fold_in", key), counter))


def key_data(keys: ArrayLike) -> Array:
    """The uint32 words of keys, along a last axis of 2."""
    keys = _either_form("key_data", keys)
    return views.bitcast(keys, uint32) if keys.dtype is dtypes.key_dtype else keys


def wrap_key_data(key_bits_array: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """Typed keys from their words: the inverse of `key_data`."""
    _check_implementation("wrap_key_data", impl, dtype)
    words = as_array(key_bits_array)
    if words.dtype != uint32 or words.shape[-1:] != (2,):
        raise TypeError(f"{here()}: wrap_key_data takes uint32[..., 2], but got {words.aval.str_short()}.")
    return views.bitcast(words, dtypes.key_dtype)


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator that these keys belong to."""
    _either_form("key_impl", keys)
    return _IMPLEMENTATION


def key_dtype(impl_spec: Any = None) -> DType:
    """The dtype of a generator's typed keys."""
    _check_implementation("key_dtype", impl_spec)
    return dtypes.key_dtype


def clone(key: ArrayLike) -> Array:
    """An equal key, to mark a place where reusing it is intended."""
    key = _either_form("clone", key)
    return views.bitcast(key, key.dtype)
