"""Uniform bits, floats and integers, which every other sampler transforms."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array, constant
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import with_rank
from jiffy.random._arguments import parameters, result_dtype, result_shape
from jiffy.random._keys import one_key
from jiffy.random._streams import children, draw_bits


def _unsigned(dtype: DType) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def bits(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Unsigned integers in which every bit is a fair coin."""
    dtype = result_dtype("bits", dtype, "u")
    if dtype.kind != "u":
        raise TypeError(f"{here()}: bits makes integers of 8, 16, 32 or 64 bits, but was asked for {dtype}.")
    return laid_out(draw_bits(one_key("bits", key), as_shape(shape), dtype), out_sharding)


@cache
def _float_layout(dtype: DType) -> tuple[DType, Array, Array, Array]:
    """The dtype of the bits that are drawn, the shift that leaves a mantissa, the bits of 1.0, and 1.0."""
    limits, word = dtypes.finfo(dtype), _unsigned(dtype)
    if limits.bits % 8 or not limits.nmant:
        raise TypeError(f"{here()}: uniform numbers cannot be made in {dtype}. Sample in float32 and convert.")
    drawn = dtypes.uint8 if limits.nmant < 8 else word
    one = np.ones((), dtype)
    return (
        drawn,
        constant(8 * drawn.itemsize - limits.nmant, word),
        constant(one.view(word), word),
        constant(one, dtype),
    )


def unit_floats(keys: Array, shape: Shape, dtype: DType) -> Array:
    """Floats in [0, 1): a random mantissa under the exponent of 1, less 1."""
    drawn, shift, exponent, one = _float_layout(dtype)
    mantissa = el.shift_right_logical(el.convert(draw_bits(keys, shape, drawn), shift.dtype), shift)
    return el.sub(views.bitcast(el.or_(mantissa, exponent), dtype), one)


def rescaled(unit: Array, low: Array, high: Array) -> Array:
    """Stretch numbers from [0, 1) to [low, high)."""
    span = el.sub(high, low)
    # JAX's stream has one rounding here. Eager mode can match that in float32 alone.
    stretched = el.fma(unit, span, low) if unit.dtype == dtypes.float32 else el.add(el.mul(unit, span), low)
    return el.max_(low, stretched)


def symmetric_floats(keys: Array, shape: Shape, dtype: DType) -> Array:
    """Floats in (-1, 1)."""
    unit = unit_floats(keys, shape, dtype)
    return el.add(el.add(unit, unit), float(dtypes.finfo(dtype).epsneg) - 1)


def positive_floats(keys: Array, shape: Shape, dtype: DType) -> Array:
    """Floats in (0, 1), whose logarithm is finite."""
    return el.add(unit_floats(keys, shape, dtype), float(dtypes.finfo(dtype).tiny))


def _within_rank(bound: Any, rank: int) -> Any:
    """Leading axes of length 1 that the result lacks are dropped, as in an assignment."""
    shape = getattr(bound, "shape", ())
    extra = len(shape) - rank
    return bound.reshape(shape[extra:]) if extra > 0 and set(shape[:extra]) == {1} else bound


def uniform(
    key: ArrayLike,
    shape: Any = (),
    dtype: Any = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats spread evenly over [minval, maxval)."""
    key, shape, dtype = one_key("uniform", key), as_shape(shape), result_dtype("uniform", dtype)
    if type(minval) in (int, float) and type(maxval) in (int, float) and (minval, maxval) == (0, 1):
        return laid_out(unit_floats(key, shape, dtype), out_sharding)
    if not shape and getattr(minval, "size", 0) == 1:  # JAX keeps this shape, and flashbax counts on it.
        shape = minval.shape
    shape, (low, high) = parameters("uniform", shape, dtype, *[_within_rank(x, len(shape)) for x in (minval, maxval)])
    return laid_out(rescaled(unit_floats(key, shape, dtype), low, high), out_sharding)


def _clipped_bound(bound: ArrayLike, dtype: DType) -> tuple[Array, Any]:
    """A bound of randint as the nearest value of `dtype`, and whether it was above them all."""
    least, most = dtypes.lowest(dtype), dtypes.highest(dtype)
    if isinstance(bound, (int, np.integer)):
        return constant(min(max(int(bound), least), most), dtype), int(bound) > most
    bound = as_array(bound)
    if not dtypes.is_integer(bound.dtype):
        bound = el.convert(bound, dtypes.default_int())
    above = el.gt(bound, most) if dtypes.highest(bound.dtype) > most else False
    if above is not False:
        bound = el.min_(bound, most)
    if dtypes.lowest(bound.dtype) < least:
        bound = el.max_(bound, least)
    return el.convert(bound, dtype), above


def _below(key: Array, shape: Shape, span: Any, word: DType) -> Array:
    """Two random words as one long number, modulo `span`. A span of 0 is the whole range.

    The weight of the high word wraps around to 0 for a span past half the width, as it does in JAX's stream.
    """
    high_key, low_key = children(key, 2)
    root = 1 << 4 * word.itemsize
    if type(span) is int:
        weight: Any = root * root % span if 0 < span <= root else 0
    else:
        weight = el.rem(el.square(el.rem(root, span)), span)
    low = el.rem(draw_bits(low_key, shape, word), span)
    if type(weight) is int and not weight:
        return low
    return el.rem(el.add(el.mul(el.rem(draw_bits(high_key, shape, word), span), weight), low), span)


def randint(
    key: ArrayLike, shape: Any, minval: ArrayLike, maxval: ArrayLike, dtype: Any = None, *, out_sharding: Any = None
) -> Array:
    """Integers spread evenly over [minval, maxval). Bounds beyond the dtype's range are clipped to it."""
    key, dtype = one_key("randint", key), result_dtype("randint", dtype, "iu", TypeError)
    (low, _), (high, includes_high) = _clipped_bound(minval, dtype), _clipped_bound(maxval, dtype)
    shape = result_shape("randint", as_shape(shape), low.shape, high.shape)
    word = dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    if isinstance(minval, (int, np.integer)) and isinstance(maxval, (int, np.integer)):
        span: Any = max(int(high) - int(low) + includes_high, 1) % (1 << 8 * word.itemsize)
    else:
        low, high = (with_rank(bound, len(shape)) if bound.ndim else bound for bound in (low, high))
        span = el.sub(el.convert(high, word), el.convert(low, word))
        if includes_high is not False:
            span = el.add(span, el.convert(jnp.asarray(includes_high).reshape(high.shape), word))
        span = el.select(el.le(high, low), 1, span)
    return laid_out(el.convert(el.add(el.convert(low, word), _below(key, shape, span, word)), dtype), out_sharding)
