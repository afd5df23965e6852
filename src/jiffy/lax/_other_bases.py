"""Logarithms and powers to the bases 2 and 10. They are exact at powers of the base, so that a floor can be trusted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.subnormals import Flush
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import Rule
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import Elementwise, in_single_precision
from jiffy._engine.primitives.functions import elementary
from jiffy._engine.primitives.functions.special import by_formula
from jiffy.lax._elementary import within

_LOG_TWO = math.log(2)


def _by_parts(operand: Array, base: int) -> Array:
    """The logarithm, from a power of two and a mantissa within a factor of sqrt(2) of 1."""
    x = el.convert(operand, dtypes.float64 if operand.itemsize == 8 else dtypes.float32)
    word, digits = np.dtype(f"i{x.itemsize}"), np.finfo(x.dtype).nmant
    bits = views.bitcast(x, word)
    power = el.shift_right_arithmetic(el.sub(bits, int(np.array(math.sqrt(0.5), x.dtype).view(word))), digits)
    mantissa = views.bitcast(el.sub(bits, el.shift_left(power, digits)), x.dtype)
    ordinary = el.and_(el.gt(x, 0), el.is_finite(x))
    twos = el.select(ordinary, el.convert(power, x.dtype), 0)
    rest = el.mul(elementary.log(el.select(ordinary, mantissa, x)), 1 / math.log(base))
    if base == 10:
        # The head of log10(2) is short enough for its product with any exponent to be exact.
        head, tail = 1233 / 4096, 4.6050389811952137389e-6
        twos, rest = el.mul(twos, head), el.add(el.mul(twos, tail), rest)
    return el.convert(el.add(twos, rest), operand.dtype, operand.weak_type)


def _log2p1(x: Array) -> Array:
    near = el.and_(el.gt(x, -0.5), el.lt(x, 1))
    return el.select(near, el.mul(elementary.log1p(x), 1 / _LOG_TWO), log2_p(el.add(1, x)))


def _exp2m1(x: Array) -> Array:
    return el.select(el.lt(el.abs_(x), 1), elementary.expm1(el.mul(x, _LOG_TWO)), el.sub(elementary.exp2(x), 1))


def _logarithm(base: int, evaluate: Rule) -> Elementwise:
    return Elementwise(
        f"log{base}",
        "f",
        in_single_precision(evaluate),
        partials=[lambda g, out, x: el.div(el.mul(g, 1 / math.log(base)), x)],
        expand=lambda x: _by_parts(x, base),
        flush=Flush.AROUND,
    )


log2_p = _logarithm(2, np.log2)
# NumPy's single-precision log10 misses at powers of ten on some processors.
log10_p = _logarithm(10, lambda x: np.log10(x, dtype=np.float64).astype(x.dtype))
log2p1_p = by_formula("log2p1", None, _log2p1, lambda g, out, x: el.div(el.mul(g, 1 / _LOG_TWO), el.add(1, x)))
exp2m1_p = by_formula("exp2m1", None, _exp2m1, lambda g, out, x: el.mul(g, el.mul(_LOG_TWO, elementary.exp2(x))))


def log2(x: ArrayLike, *, accuracy: Any = None) -> Array:
    """The logarithm to base 2."""
    x = as_array(x)
    if dtypes.kind(x.dtype) == "c":
        natural = elementary.log(x)  # Scaled by parts, since a complex product would turn an infinity into NaN.
        result = el.complex_(*[el.mul(part(natural), 1 / _LOG_TWO) for part in (el.real, el.imag)])
    else:
        result = log2_p(x)
    return result if accuracy is None else within(accuracy, result)


def log2p1(x: ArrayLike) -> Array:
    """`log2(1 + x)`, accurate near zero."""
    return log2p1_p(x)


def exp2m1(x: ArrayLike) -> Array:
    """`2 ** x - 1`, accurate near zero."""
    return exp2m1_p(x)
