"""A user's generator, whose functions each take the words of one key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base.dtypes import DType, uint32
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.families import broadcast_shape, stretch
from jiffy.random._generators.words import unwrapped, wrapped

_FUNCTIONS = "seed", "split", "random_bits", "fold_in"


def _caller(of: DType, name: str, rank: int, shape: Shape, dtype: DType, *static: Any) -> Callable[..., Array]:
    """One of the functions, mapped over `rank` leading axes. Its result must have this shape and dtype."""

    def call(*arrays: Array) -> Array:
        result = as_array(of.functions[_FUNCTIONS.index(name)](*arrays, *static))
        if (result.shape, result.dtype) != (shape, dtype):
            raise TypeError(
                f"{here()}: {name} of the generator {of.generator!r} must give {dtype} of shape {shape}, "
                f"but gave {result.aval.str_short()}."
            )
        return result

    mapped: Callable[..., Array] = call
    for _ in range(rank):
        mapped = vmap(mapped)
    return mapped


def seeded(dtype: DType, seeds: Array) -> Array:
    return wrapped(_caller(dtype, "seed", seeds.ndim, dtype.key_shape, uint32)(seeds), dtype)


def draw_bits(keys: Array, shape: Shape, dtype: DType) -> Array:
    return _caller(keys.dtype, "random_bits", keys.ndim, shape, dtype, 8 * dtype.itemsize, shape)(unwrapped(keys))


def draw_keys(keys: Array, shape: Shape) -> Array:
    split = _caller(keys.dtype, "split", keys.ndim, shape + keys.dtype.key_shape, uint32, shape)
    return wrapped(split(unwrapped(keys)), keys.dtype)


def folded(keys: Array, counters: Array) -> Array:
    shape = broadcast_shape("fold_in", (keys.aval, counters.aval))
    fold_in = _caller(keys.dtype, "fold_in", len(shape), keys.dtype.key_shape, uint32)
    return wrapped(fold_in(unwrapped(stretch(keys, shape)), stretch(counters, shape)), keys.dtype)
