"""Bits packed into bytes, and back."""

from __future__ import annotations

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy.numpy._arguments import check_choice, static_int
from jiffy.numpy._editing import flat_or_along
from jiffy.numpy._promotion import ensure_array, kind_of


def _shifts(function: str, bitorder: str, ndim: int) -> Array:
    check_choice(function, "bitorder", bitorder, ("big", "little"))
    return constant(np.arange(8)[:: -1 if bitorder == "big" else 1].reshape(*[1] * ndim, 8), dtypes.uint8)


def _zero_extended(x: Array, length: int) -> Array:
    return jnp.pad(x, {-1: (0, length - x.shape[-1])})


@compiled_when_large("a", "axis")
def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Pack each eight elements along an axis into a uint8, with a 1 bit for each that is not zero."""
    x = ensure_array("packbits", a)
    if kind_of(x) not in "biu":
        raise TypeError(f"{here()}: packbits takes integers or booleans, but got {x.dtype}.")
    x, axis = flat_or_along(jnp.atleast_1d(x), axis)
    bits = jnp.moveaxis(jnp.astype(jnp.astype(x, bool), dtypes.uint8), axis, -1)
    count = -(-bits.shape[-1] // 8)
    octets = jnp.reshape(_zero_extended(bits, 8 * count), (*bits.shape[:-1], count, 8))
    return jnp.moveaxis(jnp.sum(octets << _shifts("packbits", bitorder, x.ndim), -1, dtypes.uint8), -1, axis)


def unpackbits(a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Array:
    """Spread each uint8 into eight bits along an axis. `count` keeps that many bits, or if negative drops them."""
    x = ensure_array("unpackbits", a)
    if x.dtype != dtypes.uint8:
        raise TypeError(f"{here()}: unpackbits takes uint8, but got {x.dtype}.")
    x, axis = flat_or_along(jnp.atleast_1d(x), axis)
    x = jnp.moveaxis(x, axis, -1)
    bits = (x[..., None] >> _shifts("unpackbits", bitorder, x.ndim)) & 1
    bits = jnp.reshape(bits, (*x.shape[:-1], 8 * x.shape[-1]))
    if count is not None:
        count = static_int("unpackbits", "count", count)
        if -count > bits.shape[-1]:
            raise ValueError(f"{here()}: unpackbits cannot drop {-count} of {bits.shape[-1]} bits.")
        bits = _zero_extended(bits, count) if count > bits.shape[-1] else bits[..., :count]
    return jnp.moveaxis(bits, -1, axis)
