"""Rounding to a float format with fewer bits, without changing the dtype."""

from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import Elementwise


def _reduced(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    given, wide = dtypes.finfo(x.dtype), el.convert(x, dtypes.float32) if x.itemsize < 4 else x
    limits, word = np.finfo(wide.dtype), np.dtype(f"u{wide.itemsize}")
    result = wide
    if mantissa_bits < given.nmant:
        dropped, bits = limits.nmant - mantissa_bits, views.bitcast(wide, word)
        to_even = el.add(el.and_(el.shift_right_logical(bits, dropped), 1), (1 << dropped - 1) - 1)
        result = views.bitcast(el.and_(el.add(bits, to_even), 2**limits.bits - 2**dropped), wide.dtype)
    if exponent_bits < given.nexp:
        size, bias = el.abs_(result), 2 ** (exponent_bits - 1) - 1
        result = el.select(el.ge(size, 2.0 ** (bias + 1)), el.mul(el.sign(wide), np.inf), result)
        result = el.select(el.lt(size, 2.0 ** (1 - bias)), el.mul(wide, 0), result)
    return el.convert(el.select(el.ne(wide, wide), wide, result), x.dtype, x.weak_type)


def _again(tangent: Array, *_: Any, **params: int) -> Array:
    return reduce_precision(tangent, **params)


reduce_precision = Elementwise(
    "reduce_precision",
    "f",
    None,  # type: ignore[arg-type]
    expand=_reduced,
    partials=[_again],
    transpose=lambda cotangent, x, **params: [_again(cotangent, **params)],
)
