"""Arithmetic on floats of 8 bits or fewer and on integers of fewer than 8, which kernels themselves can only move.

Their bits are turned into 32-bit numbers and back, with the same results as ml_dtypes gives.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import DType, dtypes
from jiffy._engine.core import Array, Params, Primitive
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.primitives.basic import elementwise as el, views

# These give the same whether they work on the narrow numbers, or on wide ones with one rounding or wrapping at the end.
_WIDENED = {el.add, el.add_any, el.sub, el.mul, el.neg, el.abs_, el.eq, el.ne, el.lt, el.le, el.gt, el.ge}


class _Format(NamedTuple):
    """A float format. Those from `largest` on are bit patterns."""

    mantissa_bits: int
    smallest_normal: float
    bias: int
    sign: int
    largest: int
    overflow: int
    nan: int
    negative_nan: int
    negative_zero: int
    has_infinity: bool


@cache
def _format(dtype: DType) -> _Format:
    info, special = dtypes.finfo(dtype), [np.inf, np.nan, -np.nan, -0.0]
    values = np.array([info.max, *special], np.float32).astype(dtype)
    largest, overflow, nan, negative_nan, negative_zero = values.view(np.uint8).tolist()
    smallest, has_infinity = float(info.smallest_normal), bool(np.isinf(values[1]))
    bias, sign = 1 - int(np.log2(smallest)), 1 << info.bits - 1
    return _Format(info.nmant, smallest, bias, sign, largest, overflow, nan, negative_nan, negative_zero, has_infinity)


def _widened(x: Array) -> Array:
    if not is_opaque(x.dtype):
        return x
    code = el.convert(views.bitcast(x, dtypes.uint8), dtypes.int32)
    if not dtypes.is_inexact(x.dtype):
        spare = 32 - dtypes.iinfo(x.dtype).bits
        shift = el.shift_right_arithmetic if dtypes.kind(x.dtype) == "i" else el.shift_right_logical
        return shift(el.shift_left(code, spare), spare)
    own = _format(x.dtype)
    size, step = el.and_(code, own.sign - 1), own.smallest_normal / 2**own.mantissa_bits
    normal = views.bitcast(el.add(el.shift_left(size, 23 - own.mantissa_bits), 127 - own.bias << 23), dtypes.float32)
    value = el.select(el.lt(size, 1 << own.mantissa_bits), el.mul(el.convert(size, dtypes.float32), step), normal)
    if own.largest < own.sign - 1:
        value = el.select(el.gt(size, own.largest), np.nan, value)
    if own.has_infinity:
        value = el.select(el.eq(size, own.overflow), np.inf, value)
    value = el.select(el.ge(code, own.sign), el.neg(value), value)
    return value if own.negative_zero else el.select(el.eq(code, own.sign), np.nan, value)


def _float_code(x: Array, own: _Format) -> Array:
    wide, word = np.finfo(x.dtype), np.dtype(f"i{x.itemsize}")
    size, dropped = el.abs_(x), wide.nmant - own.mantissa_bits
    bits = views.bitcast(size, word)
    to_even = el.add(el.and_(el.shift_right_logical(bits, dropped), 1), (1 << dropped - 1) - 1)
    normal = el.shift_right_logical(el.add(bits, to_even), dropped)
    normal = el.sub(normal, wide.maxexp - 1 - own.bias << own.mantissa_bits)
    # Added to this, a subnormal is rounded to a whole number of its steps, which the last bits then count.
    rounder = np.array(own.smallest_normal * 2.0**dropped, x.dtype)
    subnormal = el.sub(views.bitcast(el.add(size, float(rounder)), word), int(rounder.view(word)))
    code = el.convert(el.select(el.lt(size, own.smallest_normal), subnormal, normal), dtypes.int32)
    code, is_negative = el.select(el.gt(code, own.largest), own.overflow, code), el.lt(views.bitcast(x, word), 0)
    signed = el.or_(code, own.sign) if own.negative_zero else el.select(el.eq(code, 0), code, el.or_(code, own.sign))
    is_nan = el.ne(x, x)
    return el.select(is_negative, el.select(is_nan, own.negative_nan, signed), el.select(is_nan, own.nan, code))


def _converted(x: Array, dtype: DType) -> Array:
    if not is_opaque(dtype):
        return el.convert(x, dtype)
    x = el.real(x) if dtypes.kind(x.dtype) == "c" else x
    if dtypes.is_inexact(dtype):
        code = _float_code(x if x.dtype == dtypes.float64 else el.convert(x, dtypes.float32), _format(dtype))
    else:
        code, limits = el.convert(x, dtypes.int32), dtypes.iinfo(dtype)
        code = el.clamp(int(limits.min), code, int(limits.max)) if dtypes.is_inexact(x.dtype) else code
        code = el.and_(code, (1 << limits.bits) - 1)
    return views.bitcast(el.convert(code, dtypes.uint8), dtype)


def _is_known(dtype: DType) -> bool:
    """A library's own dtype is not, nor a scale that is all exponent and has no zero."""
    return isinstance(dtype, np.dtype) and not (dtypes.kind(dtype) == "f" and dtypes.finfo(dtype).nmant == 0)


def by_wide_numbers(primitive: Primitive, args: Sequence[Array], params: Params, dtype: DType) -> Any:
    """The result, which has this dtype, or NotImplemented."""
    if not all(map(_is_known, (dtype, *(x.dtype for x in args)))):
        return NotImplemented
    if primitive is el.convert_element_type:
        return args[0] if args[0].dtype == dtype else _converted(_widened(args[0]), dtype)
    return (
        _converted(primitive.bind(*map(_widened, args), **params), dtype) if primitive in _WIDENED else NotImplemented
    )
