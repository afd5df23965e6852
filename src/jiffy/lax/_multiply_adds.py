"""Products that are added to something: with one rounding, without cancelling, or over and over by Horner's rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.base.subnormals import Flush
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import Elementwise, alike, broadcast_shape, check_kind, stretch

_UNROLLED_TERMS = 16
_NEGLIGIBLE_BITS = 200  # A term this much smaller than the other only breaks ties, so it need be no smaller.


def _sum_and_error(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = x + y
    of_y = total - x
    return total, (x - (total - of_y)) + (y - of_y)


def _sum_rounded_to_odd(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """An inexact sum ends in a 1, so that rounding it again is like rounding it once."""
    total, error = _sum_and_error(x, y)
    moves = (np.asarray(total).view(np.int64) & 1 == 0) & (abs(error) > 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _rounded_once(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """NumPy has no fused multiply-add. This is Boldo and Melquiond's (2008), on mantissas so that nothing overflows."""
    if a.itemsize < 8:
        return _sum_rounded_to_odd(a.astype(np.float64) * b, c.astype(np.float64))
    (x, of_a), (y, of_b), (z, of_c) = map(np.frexp, (a, b, c))
    (x_high, x_low), (y_high, y_low), product, gap = _halves(x), _halves(y), x * y, of_c - of_a - of_b
    lost = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total, error = _sum_and_error(product, np.ldexp(z, np.clip(gap, -_NEGLIGIBLE_BITS, _NEGLIGIBLE_BITS)))
    exact = np.ldexp(total + _sum_rounded_to_odd(error, lost), of_a + of_b)
    plain = ~np.isfinite(product) | (product == 0) | (c == 0)
    return np.where(plain, a * b + c, np.where((gap > _NEGLIGIBLE_BITS) | np.isinf(c), c, exact))


def _fused(a: Array, b: Array, c: Array) -> Array:
    # The compiler would fold three constants by the NumPy rule of `el.fma`, which is quick but may round twice.
    return el.fma(a, b, lax.optimization_barrier(c))


fma_p = Elementwise(
    "fused_multiply_add", "f", _rounded_once, partials=el.fma.partials, expand=_fused, flush=Flush.AROUND
)
one_minus_square_p = Elementwise(
    "one_minus_square",
    "iufc",
    None,  # type: ignore[arg-type]
    partials=[lambda g, out, x: el.mul(g, el.mul(-2, x))],
    expand=lambda x: el.mul(el.sub(1, x), el.add(1, x)),
)


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """`a * b + c` in float32 or float64, rounded once."""
    operands = alike((a, b, c))
    if dtypes.is_narrow_float(operands[0].dtype):
        raise NotImplementedError(f"{here()}: fma cannot round once to {operands[0].dtype}. Use fmuladd, or float32.")
    return fma_p(*operands)


def fmuladd(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """`a * b + c` of floats, rounded once or twice."""
    a, b, c = alike((a, b, c))
    check_kind("fmuladd", a.dtype, "f")
    return el.add(el.mul(a, b), c)


def one_minus_square(x: ArrayLike) -> Array:
    """`1 - x * x`, accurate near 1 and -1, with a derivative that is accurate near zero."""
    return one_minus_square_p(x)


def polynomial(x: ArrayLike, coeffs: Sequence[ArrayLike] | Array, *, unroll: int | None = None) -> Array:
    """The polynomial with these coefficients, the constant first. Traced, more than `unroll` terms become a loop."""
    x, *terms = operands = alike((x, *coeffs))
    if not terms:
        return lax.full_like(x, 0)

    def step(value: Array, term: Any) -> Array:
        return el.add(el.mul(value, x), term)

    highest = stretch(terms.pop(), broadcast_shape("polynomial", [each.aval for each in operands]))
    unroll = _UNROLLED_TERMS if unroll is None else max(unroll, 1)
    if len(terms) < unroll or not any(isinstance(each, Tracer) for each in operands):
        return functools.reduce(step, reversed(terms), highest)
    shape = broadcast_shape("polynomial", [term.aval for term in terms])
    stacked = lax.stack([stretch(term, shape) for term in reversed(terms)], 0)
    return lax.scan(lambda value, term: (step(value, term), None), highest, stacked, unroll=unroll)[0]
