"""What the routines share: polynomials, the bits of a float, and sums and products without rounding error."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from jiffy._engine.base.dtypes import float32, float64
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, Parameter, fma, muladd, select

# A polynomial this long is run as two chains, in the even and the odd powers, which halves its latency.
TWO_CHAINS_FROM = 9


def of(table: Mapping[int, Any], x: Expr) -> Any:
    """A table's entry for the precision of `x`."""
    return table[x.dtype.itemsize]


def _horner(x: Expr, coefficients: tuple[float, ...]) -> Expr:
    total: Expr = ex.const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = muladd(total, x, coefficient)
    return total


def polynomial(table: Mapping[int, Any], x: Expr) -> Expr:
    coefficients = of(table, x)
    if len(coefficients) < TWO_CHAINS_FROM:
        return _horner(x, coefficients)
    rest = muladd(_horner(x * x, coefficients[3::2]), x, _horner(x * x, coefficients[2::2]))
    return muladd(muladd(rest, x, coefficients[1]), x, coefficients[0])


def fraction_bits(x: Expr) -> int:
    return np.finfo(x.dtype).nmant


def exponent_bias(x: Expr) -> int:
    return np.finfo(x.dtype).maxexp - 1


def largest(x: Expr) -> float:
    return float(np.finfo(x.dtype).max)


def bits(x: Expr) -> Expr:
    return ex.bitcast(x, np.dtype(f"u{x.dtype.itemsize}"))


def from_bits(word: Expr) -> Expr:
    return ex.bitcast(word, np.dtype(f"f{word.dtype.itemsize}"))


def pattern(value: float, like: Expr) -> int:
    """The bits of a constant."""
    return int(np.array(value, like.dtype).view(f"u{like.dtype.itemsize}"))


def rounder(x: Expr, offset: int = 0) -> float:
    """Adding this to a small float rounds it to a whole number, and leaves that plus `offset` in the low bits."""
    return 1.5 * 2.0 ** fraction_bits(x) + offset


def power_of_two(rounded: Expr) -> Expr:
    """The float whose exponent field is in the low bits of `rounded`."""
    return from_bits(bits(rounded) << fraction_bits(rounded))


def negated_if_odd(x: Expr, rounded: Expr) -> Expr:
    return from_bits(bits(x) ^ bits(rounded) << 8 * x.dtype.itemsize - 1)


def with_sign(positive: Expr, sign: Expr) -> Expr:
    """`copysign` for a magnitude whose own sign bit is clear."""
    return from_bits(bits(positive) | bits(sign) & pattern(-0.0, sign))


def nan_where(condition: Expr, x: Expr) -> Expr:
    """A true comparison is all ones in a vector, and so is a NaN: this needs no blend."""
    return from_bits(bits(x) | select(condition, ex.const(-1, bits(x).dtype), 0))


def clamp(x: Expr, low: float, high: float) -> Expr:
    return ex.minimum(ex.maximum(x, low), high)


def exact_product(a: Expr, b: Any) -> tuple[Expr, Expr]:
    """The rounded product and what the rounding lost."""
    return a * b, fma(a, b, -(a * b))


def exact_sum(larger: Any, smaller: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and what the rounding lost. The first term may also be zero."""
    total = larger + smaller
    return total, larger - total + smaller


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """A float64 as the sum of two of 26 bits, whose products are exact."""
    high = from_bits(bits(x) + (1 << 26) & -(1 << 27))
    return high, x - high


def without_fma(fused: Expr) -> Expr:
    """What stands in for an `fma` or a `muladd`, as an expression of three parameters.

    Where one rounding was asked for, a result that is a float comes out exactly, and any other all but.
    """
    a, b, c = (ex.unique(Parameter, n, fused.dtype) for n in range(3))
    if fused.op == "muladd":
        return a * b + c
    if fused.dtype == float32:
        return ex.cast(ex.cast(a, float64) * ex.cast(b, float64) + ex.cast(c, float64), float32)
    # What the product loses (Dekker, 1971), and then what the sum does (Knuth's two-sum).
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    total = product + c
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    lost = lost + ((product - (total - (total - product))) + (c - (total - product)))
    usual = select(abs(lost) > 0, total + lost, total)  # A zero keeps its sign, and an infinity makes `lost` NaN.
    # Near the ends of the range those parts would overflow or be flushed to zero.
    is_extreme = reduce(operator.or_, [(abs(x) < 2.0**-900) | (abs(x) > 2.0**1020) for x in (a, b, product)])
    return ex.rarely(is_extreme & a.ne(0) & b.ne(0), usual, "fma", a, b, c)
