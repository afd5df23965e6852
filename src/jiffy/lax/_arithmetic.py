"""Elementwise arithmetic, comparison, selection and bit operations.

Operands have one dtype. They are scalars, or have one rank with 1s that stretch. Nothing is promoted.
"""

from __future__ import annotations

import enum
import operator
from typing import Any

from numpy.exceptions import ComplexWarning

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here, warn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import Elementwise, alike, check_kind, check_same_dtype, type_error
from jiffy._engine.primitives.basic.reductions import reduce_or
from jiffy._engine.trees.flattening import tree_map


class RoundingMethod(enum.IntEnum):
    """Where `round` sends a number that lies halfway between two integers."""

    AWAY_FROM_ZERO = el.AWAY_FROM_ZERO
    TO_NEAREST_EVEN = el.TO_NEAREST_EVEN


def neg(x: ArrayLike) -> Array:
    """-x."""
    return el.neg(x)


def sign(x: ArrayLike) -> Array:
    """-1, 0 or 1 by the sign of `x`; for a complex number, x / |x|."""
    return el.sign(x)


def abs(x: ArrayLike) -> Array:
    """The magnitude of `x`."""
    return el.abs_(x)


def floor(x: ArrayLike) -> Array:
    """Round down."""
    return el.floor(x)


def ceil(x: ArrayLike) -> Array:
    """Round up."""
    return el.ceil(x)


def is_finite(x: ArrayLike) -> Array:
    """Whether `x` is neither infinite nor NaN."""
    return el.is_finite(x)


def square(x: ArrayLike) -> Array:
    """x * x."""
    return el.square(x)


def real(x: ArrayLike) -> Array:
    """The real part of a complex array."""
    return el.real(x)


def imag(x: ArrayLike) -> Array:
    """The imaginary part of a complex array."""
    return el.imag(x)


def complex(x: ArrayLike, y: ArrayLike) -> Array:
    """x + iy."""
    return el.complex_(x, y)


def add(x: ArrayLike, y: ArrayLike) -> Array:
    """x + y."""
    return el.add(x, y)


def sub(x: ArrayLike, y: ArrayLike) -> Array:
    """x - y."""
    return el.sub(x, y)


def div(x: ArrayLike, y: ArrayLike) -> Array:
    """x / y. Integers round toward zero, and give -1 when `y` is 0."""
    return el.div(x, y)


def rem(x: ArrayLike, y: ArrayLike) -> Array:
    """The remainder of `div`, with the sign of `x`."""
    return el.rem(x, y)


def max(x: ArrayLike, y: ArrayLike) -> Array:
    """The larger of `x` and `y`, or NaN if either is."""
    return el.max_(x, y)


def min(x: ArrayLike, y: ArrayLike) -> Array:
    """The smaller of `x` and `y`, or NaN if either is."""
    return el.min_(x, y)


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` raised to at least `min`, then lowered to at most `max`."""
    return el.clamp(min, x, max)


def eq(x: ArrayLike, y: ArrayLike) -> Array:
    """x == y."""
    return el.eq(x, y)


def ne(x: ArrayLike, y: ArrayLike) -> Array:
    """x != y."""
    return el.ne(x, y)


def _ordered(comparison: Elementwise, x: ArrayLike, y: ArrayLike) -> Array:
    x, y = alike((x, y))
    if dtypes.kind(x.aval.dtype) == "c":
        raise type_error(comparison.name, f"cannot order {x.dtype}. Compare real parts or magnitudes")
    return comparison(x, y)


def lt(x: ArrayLike, y: ArrayLike) -> Array:
    """x < y."""
    return _ordered(el.lt, x, y)


def le(x: ArrayLike, y: ArrayLike) -> Array:
    """x <= y."""
    return _ordered(el.le, x, y)


def gt(x: ArrayLike, y: ArrayLike) -> Array:
    """x > y."""
    return _ordered(el.gt, x, y)


def ge(x: ArrayLike, y: ArrayLike) -> Array:
    """x >= y."""
    return _ordered(el.ge, x, y)


def bitwise_not(x: ArrayLike) -> Array:
    """~x."""
    return el.not_(x)


def bitwise_and(x: ArrayLike, y: ArrayLike) -> Array:
    """x & y."""
    return el.and_(x, y)


def bitwise_or(x: ArrayLike, y: ArrayLike) -> Array:
    """x | y."""
    return el.or_(x, y)


def bitwise_xor(x: ArrayLike, y: ArrayLike) -> Array:
    """x ^ y."""
    return el.xor(x, y)


def shift_left(x: ArrayLike, y: ArrayLike) -> Array:
    """x << y, which is 0 once `y` reaches the width."""
    return el.shift_left(x, y)


def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """x >> y, filling with zeros."""
    return el.shift_right_logical(x, y)


def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """x >> y, filling with copies of the top bit."""
    return el.shift_right_arithmetic(x, y)


def population_count(x: ArrayLike) -> Array:
    """The number of bits that are set."""
    return el.population_count(x)


def clz(x: ArrayLike) -> Array:
    """The number of zero bits above the highest set bit."""
    return el.clz(x)


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: Any = None) -> Array:
    """x * y. With `out_dtype`, both are converted to it first."""
    if out_dtype is not None:
        x, y = (convert_element_type(z, out_dtype) for z in (x, y))
    return el.mul(x, y)


def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The upper half of the full product of two integers."""
    x, y = alike((x, y))
    dtype = check_same_dtype("mulhi", (x.aval, y.aval))
    check_kind("mulhi", dtype, "iu")
    bits, signed = dtypes.iinfo(dtype).bits, dtypes.kind(dtype) == "i"
    if bits < 64:
        wide = dtypes.named(f"{'int' if signed else 'uint'}{64 if bits == 32 else 32}")
        product = el.mul(el.convert(x, wide), el.convert(y, wide))
        return el.convert(el.shift_right_logical(product, bits), dtype, x.weak_type and y.weak_type)
    # Long multiplication in 32-bit digits. The high digits keep the sign, and so do the carries that hold one.
    down = el.shift_right_arithmetic if signed else el.shift_right_logical
    (x_high, x_low), (y_high, y_low) = ((down(z, 32), el.and_(z, 0xFFFFFFFF)) for z in (x, y))
    first = el.add(el.mul(x_high, y_low), el.shift_right_logical(el.mul(x_low, y_low), 32))
    second = el.add(el.mul(x_low, y_high), el.and_(first, 0xFFFFFFFF))
    return el.add(el.mul(x_high, y_high), el.add(down(first, 32), down(second, 32)))


def sqrt(x: ArrayLike, *, accuracy: Any = None) -> Array:
    """The square root, at full accuracy whatever `accuracy` allows."""
    return el.sqrt(x)


def rsqrt(x: ArrayLike, *, accuracy: Any = None) -> Array:
    """1 / sqrt(x), at full accuracy whatever `accuracy` allows."""
    return el.rsqrt(x)


def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x` to a fixed integer power, by multiplication."""
    return el.integer_pow(x, y=operator.index(y))


def reciprocal(x: ArrayLike) -> Array:
    """1 / x."""
    return el.integer_pow(x, y=-1)


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """Round to the nearest integer."""
    return el.round_(x, rounding_method=RoundingMethod(rounding_method))


def conj(x: ArrayLike) -> Array:
    """The complex conjugate. A real array comes back complex."""
    x = as_array(x)
    return el.conj(x) if dtypes.kind(x.dtype) == "c" else el.complex_(x, 0)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where `pred` holds, and `on_false` elsewhere."""
    return el.select(pred, on_true, on_false)


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """For each element, the case that `which` numbers."""
    if not cases:
        raise ValueError(f"{here()}: select_n needs at least one case.")
    return el.select_n.bind(which, *alike(cases))


@fresh_results
def convert_element_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """Cast to another dtype. Floats saturate when they become integers, and NaN becomes 0."""
    if new_dtype is None:
        raise ValueError(f"{here()}: convert_element_type needs a dtype, but got None.")
    dtype = dtypes.requested(new_dtype, "convert_element_type")
    if dtypes.kind(dtype) not in "cb" and dtypes.kind(given := dtypes.dtype_and_weakness(operand)[0]) == "c":
        warn(f"Converting {given} to {dtype} discards the imaginary part.", ComplexWarning)
    return el.convert(operand, dtype)


def _bits(dtype: Any) -> int:
    if not is_opaque(dtype):
        return 8 * dtype.itemsize
    return (dtypes.iinfo(dtype) if dtypes.is_integer(dtype) else dtypes.finfo(dtype)).bits


def bitcast_convert_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """Read the same bytes as another dtype. A narrower dtype adds a last axis, and a wider one consumes it."""
    x, dtype = as_array(operand), dtypes.requested(new_dtype, "bitcast_convert_type")
    old, new = _bits(x.dtype), _bits(dtype)
    if old == new or (old >= 8 and new >= 8):
        return views.bitcast(x, dtype)
    if (old % new and new % old) or (old < new and x.shape[-1:] != (new // old,)) or dtypes.bool_ in (x.dtype, dtype):
        raise type_error("bitcast_convert_type", f"cannot regroup the bits of {x.aval} as {dtype}")
    # Parts of a byte have no address, so they are shifted in and out of a word. The lowest bits come first.
    word = dtypes.uint64 if 64 in (old, new) else dtypes.uint32
    bits = el.convert(views.bitcast(x, dtypes.to_dtype(f"uint{old}")), word)
    if old > new:
        shifts = el.mul(views.iota(word, (*x.shape, old // new), x.ndim), new)
        bits = el.and_(el.shift_right_logical(views.reshape(bits, (*x.shape, 1)), shifts), 2**new - 1)
    else:
        bits = reduce_or(el.shift_left(bits, el.mul(views.iota(word, x.shape, x.ndim - 1), old)), (x.ndim - 1,))
    return views.bitcast(el.convert(bits, dtypes.to_dtype(f"uint{new}")), dtype)


def stop_gradient(x: Any) -> Any:
    """The same pytree, which derivatives treat as a constant."""
    return tree_map(lambda leaf: el.stop_gradient(leaf) if isinstance(leaf, Array) else leaf, x)


def dtype(x: Any) -> Any:
    """The dtype that `x` has as an array."""
    return dtypes.narrow(dtypes.dtype_and_weakness(x)[0])
