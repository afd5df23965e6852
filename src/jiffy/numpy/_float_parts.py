"""The sign, mantissa and exponent of floating-point numbers."""

from __future__ import annotations

import numpy as np

from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._comparison import clip, isnan
from jiffy.numpy._promotion import (
    INEXACT,
    ensure_array,
    ensure_arrays,
    kind_of,
    promote_one,
    promote_pair,
    promote_shapes,
    refuse_complex,
    scalar,
    select,
    widened,
)


def _bits(x: Array) -> Array:
    """The bit pattern of a float, as a signed integer."""
    return lax.bitcast_convert_type(lax.stop_gradient(x), np.dtype(f"i{x.itemsize}"))


def signbit(x: ArrayLike, /) -> Array:
    """Whether each element is negative, counting -0.0 and NaNs that have the sign bit."""
    x = refuse_complex("signbit", ensure_array("signbit", x), ValueError)
    return (_bits(widened(x)) if kind_of(x) == "f" else x) < 0


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    x, y = promote_pair("copysign", x1, x2, INEXACT)
    refuse_complex("copysign", x)
    return convert(select(signbit(x) ^ signbit(y), lax.neg(x), x), x.dtype, x.weak_type and y.weak_type)


def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The next float after `x` in the direction of `y`."""
    return lax.nextafter(*promote_pair("nextafter", x, y, INEXACT))


def spacing(x: ArrayLike, /) -> Array:
    """The step from each element to the next float further from zero."""
    x = refuse_complex("spacing", promote_one("spacing", x, INEXACT), ValueError)
    step = lax.nextafter(x, select(x < 0, -np.inf, scalar(np.inf, x.dtype))) - x
    if x.itemsize < 2:
        return step
    # A subnormal step is made from bits, since the subtraction flushes it.
    bits, digits = _bits(x), int(dtypes.finfo(x.dtype).nmant)
    size = bits & dtypes.highest(bits.dtype)
    small = lax.bitcast_convert_type(1 << clip((size >> digits) - 1, 0, digits), x.dtype)
    small = select((bits < 0) & (size != 0), lax.neg(small), small)
    return convert(select(size >> digits <= digits, small, step), x.dtype, x.weak_type)


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x, at_zero = promote_pair("heaviside", x1, x2, INEXACT)
    refuse_complex("heaviside", x)
    return select(x == 0, at_zero, select(isnan(x), lax.stop_gradient(x), convert(x > 0, x.dtype)))


def _power_of_two(exponent: Array, dtype: DType) -> Array:
    """Exact, for the exponents of normal numbers."""
    info = dtypes.finfo(dtype)
    biased = convert(exponent, np.dtype(f"i{dtype.itemsize}")) + (int(info.maxexp) - 1)
    return lax.bitcast_convert_type(biased << int(info.nmant), dtype)


def _scale(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent` as a product with exact constants, so that it is linear in `x`."""
    info = dtypes.finfo(x.dtype)
    # Three normal powers of two reach from the smallest subnormal to overflow.
    low, high = int(info.minexp), int(info.maxexp) - 1
    left = convert(clip(exponent, 3 * low, 3 * high), dtypes.int32)
    first = clip(left, low, high)
    second = clip(left - first, low, high)
    for part in (left - first - second, second, first):  # The largest last, so that only one step can round.
        x = x * _power_of_two(part, x.dtype)
    return x


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `x1 * 2**x2`, for integer `x2`."""
    x, exponent = promote_shapes("ldexp", *ensure_arrays("ldexp", x1, x2))
    if kind_of(x) == "c" or kind_of(exponent) not in "biu":
        raise ValueError(f"{here()}: ldexp takes a real number and an integer, but got {x.dtype} and {exponent.dtype}.")
    x = promote_one("ldexp", x, INEXACT)
    exponent = exponent if exponent.itemsize >= 4 else convert(exponent, dtypes.int32)
    return convert(_scale(widened(x), exponent), x.dtype)


@compiled_when_large("x")
def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A mantissa whose magnitude is in [0.5, 1) and an integer exponent, such that `x = mantissa * 2**exponent`."""
    x = refuse_complex("frexp", promote_one("frexp", x, INEXACT))
    wide = widened(x)
    info = dtypes.finfo(wide.dtype)
    digits, bits = int(info.nmant), _bits(wide)
    size = bits & dtypes.highest(bits.dtype)
    # Arithmetic takes a subnormal for zero, but its bits count the least ones.
    subnormal = (size != 0) & (size >> digits == 0)
    wide = select(subnormal, convert(select(bits < 0, -size, size), wide.dtype), wide)
    exponent = convert(_bits(lax.abs(wide)) >> digits, dtypes.int32) - (int(info.maxexp) - 2)
    exponent = select(lax.is_finite(wide) & (wide != 0), exponent, 0)
    return convert(_scale(wide, -exponent), x.dtype), select(subnormal, exponent + int(info.minexp) - digits, exponent)
