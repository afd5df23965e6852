"""Exponentials, logarithms, roots and trigonometry."""

from __future__ import annotations

import math
from collections.abc import Callable

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._other_bases import log2_p, log10_p
from jiffy.numpy._arithmetic import imag, real
from jiffy.numpy._comparison import isinf
from jiffy.numpy._promotion import (
    INEXACT,
    ensure_array,
    kind_of,
    promote_one,
    promote_pair,
    public,
    refuse_complex,
    scalar,
    select,
    widened,
)

Unary = Callable[[ArrayLike], Array]


def _of_floats(name: str, operation: Unary, doc: str) -> Unary:
    def function(x: ArrayLike, /) -> Array:
        return operation(promote_one(name, x, INEXACT))

    return public(function, name, doc)


exp = _of_floats("exp", lax.exp, "Elementwise `e ** x`.")
exp2 = _of_floats("exp2", lax.exp2, "Elementwise `2 ** x`.")
expm1 = _of_floats("expm1", lax.expm1, "Elementwise `exp(x) - 1`, accurate near zero.")
log = _of_floats("log", lax.log, "The natural logarithm of each element.")
log1p = _of_floats("log1p", lax.log1p, "Elementwise `log(1 + x)`, accurate near zero.")
sqrt = _of_floats("sqrt", lax.sqrt, "The square root of each element.")
cbrt = _of_floats("cbrt", lax.cbrt, "The real cube root of each element.")
sin = _of_floats("sin", lax.sin, "The sine of each element, in radians.")
cos = _of_floats("cos", lax.cos, "The cosine of each element, in radians.")
tan = _of_floats("tan", lax.tan, "The tangent of each element, in radians.")
arcsin = _of_floats("arcsin", lax.asin, "The inverse sine of each element.")
arccos = _of_floats("arccos", lax.acos, "The inverse cosine of each element.")
arctan = _of_floats("arctan", lax.atan, "The inverse tangent of each element.")
sinh = _of_floats("sinh", lax.sinh, "The hyperbolic sine of each element.")
cosh = _of_floats("cosh", lax.cosh, "The hyperbolic cosine of each element.")
tanh = _of_floats("tanh", lax.tanh, "The hyperbolic tangent of each element.")
arcsinh = _of_floats("arcsinh", lax.asinh, "The inverse hyperbolic sine of each element.")
arccosh = _of_floats("arccosh", lax.acosh, "The inverse hyperbolic cosine of each element.")
arctanh = _of_floats("arctanh", lax.atanh, "The inverse hyperbolic tangent of each element.")


def _rescale(x: Array, factor: float) -> Array:
    """Multiply by a constant with one rounding, part by part so that a complex infinity does not make a NaN."""
    if kind_of(x) == "c":
        return lax.complex(_rescale(lax.real(x), factor), _rescale(lax.imag(x), factor))
    return convert(widened(x) * factor, x.dtype)


def _logarithm(base: int, of_reals: Unary) -> Unary:
    name = f"log{base}"

    def function(x: ArrayLike, /) -> Array:
        x = promote_one(name, x, INEXACT)
        return _rescale(lax.log(x), 1 / math.log(base)) if kind_of(x) == "c" else of_reals(convert(x, x.dtype))

    return public(function, name, f"The base-{base} logarithm of each element.")


log2, log10 = _logarithm(2, log2_p), _logarithm(10, log10_p)


def deg2rad(x: ArrayLike, /) -> Array:
    """Convert degrees to radians."""
    return _rescale(promote_one("deg2rad", x, INEXACT), math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Convert radians to degrees."""
    return _rescale(promote_one("rad2deg", x, INEXACT), 180 / math.pi)


def arctan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle of the point whose y is `x1` and whose x is `x2`."""
    return lax.atan2(*promote_pair("arctan2", x1, x2, INEXACT))


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The angle of each element in the complex plane."""
    z = ensure_array("angle", z)
    z = z if dtypes.is_inexact(z.dtype) else convert(z, dtypes.default_float())
    radians = lax.atan2(imag(z), real(z))
    return rad2deg(radians) if deg else radians


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `sqrt(x1**2 + x2**2)`, with no overflow or underflow on the way."""
    x, y = promote_pair("hypot", x1, x2, INEXACT)
    dtype = refuse_complex("hypot", x, ValueError).dtype
    x, y = widened(x), widened(y)
    # Scaling by a power of two is exact, and leaves every derivative as it was.
    limit, shift = (2.0**50, 2.0**90) if x.dtype == dtypes.float32 else (2.0**400, 2.0**600)
    largest = lax.max(lax.abs(x), lax.abs(y))
    scale = select(largest > limit, 1 / shift, select(largest < 1 / limit, shift, scalar(1, x.dtype)))
    at_origin = largest == 0
    squares = select(at_origin, 1, lax.square(x * scale) + lax.square(y * scale))
    length = select(at_origin, 0, lax.sqrt(squares) / scale)
    return convert(select(isinf(x) | isinf(y), math.inf, length), dtype)


def _log_of_sum(function: str, x1: ArrayLike, x2: ArrayLike, exponential: Unary, log_of_base: float) -> Array:
    x, y = promote_pair(function, x1, x2, INEXACT)
    dtype, (x, y) = x.dtype, map(widened, (x, y))
    # Ordering by selection, unlike max and abs, keeps derivatives of every order right where x equals y.
    x_is_larger = real(x) > real(y)
    larger, smaller = select(x_is_larger, x, y), select(x_is_larger, y, x)
    # Equal infinities must not be subtracted. The result is the larger one, whatever is added to it.
    gap = smaller - select(isinf(larger), float(dtypes.finfo(x.dtype).max), larger)
    correction = lax.log1p(exponential(select(real(gap) > 0, 0, gap)))
    total = larger + (correction if log_of_base == 1 else correction / log_of_base)
    if kind_of(total) == "c":
        turn = 2 * math.pi / log_of_base
        total = lax.complex(lax.real(total), lax.imag(total) - turn * lax.round(lax.imag(total) / turn))
    return convert(total, dtype, total.weak_type)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `log(exp(x1) + exp(x2))`, with no overflow on the way."""
    return _log_of_sum("logaddexp", x1, x2, lax.exp, 1)


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `log2(2**x1 + 2**x2)`, with no overflow on the way."""
    return _log_of_sum("logaddexp2", x1, x2, lax.exp2, math.log(2))


def sinc(x: ArrayLike, /) -> Array:
    """Elementwise `sin(pi * x) / (pi * x)`, which is 1 at zero."""
    x = promote_one("sinc", x, INEXACT)
    wide = widened(x)
    # Near zero the quotient's derivatives cancel catastrophically, so the Taylor series stands in for it.
    near_zero = lax.abs(wide) < 0.25
    squared = lax.square(select(near_zero, wide, 0) * math.pi)
    series: ArrayLike = 1
    for term in range(6 if dtypes.to_real(wide.dtype) == dtypes.float32 else 10, 0, -1):
        series = 1 - series * squared * (1 / (2 * term * (2 * term + 1)))
    # Taking out the nearest integer before multiplying by pi keeps the digits of large arguments.
    far = select(near_zero, 1, wide)
    whole = lax.round(real(far))
    odd = lax.floor(whole * 0.5) * 2 != whole
    sine = lax.sin((far - convert(whole, far.dtype)) * math.pi)
    return convert(select(near_zero, series, select(odd, -sine, sine) / far * (1 / math.pi)), x.dtype)
