"""Bits and keys from typed keys of any shape and any generator. Results have the keys' axes first."""

from __future__ import annotations

from typing import Any

from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import KEY_DTYPES, DType, key_dtype, uint32
from jiffy._engine.base.sizes import Shape
from jiffy._engine.core.array import Array
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import scalar_like
from jiffy.random._generators import counter_based, custom, rbg, threefry

_BUILT_IN: dict[DType, Any] = {
    key_dtype: threefry,
    KEY_DTYPES["threefry4x32"]: counter_based.threefry4x32,
    KEY_DTYPES["philox2x32"]: counter_based.philox2x32,
    KEY_DTYPES["philox4x32"]: counter_based.philox4x32,
    KEY_DTYPES["rbg"]: rbg.Rbg(),
    KEY_DTYPES["unsafe_rbg"]: rbg.UnsafeRbg(),
}


def seeded(dtype: DType, seeds: Array) -> Array:
    """A key for each integer."""
    return _BUILT_IN.get(dtype, custom).seeded(dtype, seeds)


def draw_bits(keys: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform values of an unsigned dtype."""
    return _BUILT_IN.get(keys.aval.dtype, custom).draw_bits(keys, shape, dtype)


def draw_keys(keys: Array, shape: Shape) -> Array:
    """New keys."""
    return _BUILT_IN.get(keys.aval.dtype, custom).draw_keys(keys, shape)


def folded(keys: Array, counters: Array) -> Array:
    """A key for each key and uint32. They broadcast as the operands of an elementwise operation do."""
    return _BUILT_IN.get(keys.aval.dtype, custom).folded(keys, counters)


def _splits_by_folding(keys: Array) -> bool:
    return keys.aval.dtype is key_dtype and settings.threefry_partitionable


def _one_of(drawn: Array, number: int) -> Array:
    return views.reshape(views.slice_axis(drawn, drawn.ndim - 1, number, number + 1), drawn.shape[:-1])


def child(keys: Array, number: int, count: int) -> Array:
    """One of the `count` keys that each key splits into."""
    if _splits_by_folding(keys):
        return threefry.folded(keys, scalar_like(number, uint32, False))
    return _one_of(draw_keys(keys, (count,)), number)


def children(keys: Array, count: int) -> list[Array]:
    """All of them, each shaped like `keys`."""
    if _splits_by_folding(keys):
        return [child(keys, number, count) for number in range(count)]
    drawn = draw_keys(keys, (count,))
    return [_one_of(drawn, number) for number in range(count)]
