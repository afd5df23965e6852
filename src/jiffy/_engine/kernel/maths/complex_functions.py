"""The elementary functions of a complex number, from the real ones.

The inverse functions and tanh follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987), so the sign of a
zero picks the side of a cut.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, Pair, fma, muladd, select
from jiffy._engine.kernel.maths import exponentials as growth, logarithms, trigonometry
from jiffy._engine.kernel.maths.complex_arithmetic import complex_divide, complex_sqrt, hypot
from jiffy._engine.kernel.maths.floats import exact_product


def _of_parts(function: Callable[[Expr, Expr], tuple[Expr, Expr]]) -> Callable[[Pair], Pair]:
    """A routine of the real and imaginary parts, as a function of a `Pair`."""
    routine = ex.routine(function)
    return wraps(function)(lambda z: Pair(*routine(*z)))


def _real(value: float, like: Pair) -> Pair:
    return Pair(ex.const(value, like.re.dtype), ex.const(0, like.re.dtype))


def _times(size: Expr, direction: Expr) -> Expr:
    """A product in which an exact zero outweighs an infinite size."""
    return select(direction.eq(0), direction * ex.copysign(1.0, size), size * direction)


def _rotated(root: Expr, angle: Expr) -> tuple[Expr, Expr]:
    """root**2 * exp(i angle). The parts can be finite when the square is not."""
    return root * trigonometry.cos(angle) * root, _times(root, _times(root, trigonometry.sin(angle)))


@_of_parts
def exp(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return _rotated(growth.exp(x * 0.5), y)


@_of_parts
def exp2(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return _rotated(growth.exp2(x * 0.5), y * growth.LN2)


@_of_parts
def expm1(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    whole, half_sine = exp(Pair(x, y)), trigonometry.sin(y * 0.5)
    near = muladd(growth.expm1(x), trigonometry.cos(y), half_sine * half_sine * -2.0)
    return select(abs(x) < 1, near, whole.re - 1.0), whole.im


def _log_size(x: Expr, y: Expr) -> Expr:
    large, small = ex.maximum(abs(x), abs(y)), ex.minimum(abs(x), abs(y))
    ratio = select(small.eq(large), 1.0, small / large)
    square, square_low = exact_product(large, large)
    near_circle = (large > 0.5) & (large < 1.5)
    excess = select(near_circle, fma(small, small, square - 1.0) + square_low, ratio * ratio)
    return muladd(logarithms.log1p(excess), 0.5, select(near_circle, 0.0, logarithms.log(large)))


@_of_parts
def log(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return _log_size(x, y), trigonometry.atan2(y, x)


@_of_parts
def log1p(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    near = logarithms.log1p(fma(x, x, fma(y, y, x + x))) * 0.5
    return select((abs(x) < 0.5) & (abs(y) < 1), near, _log_size(x + 1.0, y)), trigonometry.atan2(y, x + 1.0)


@_of_parts
def sinh(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return growth.sinh(x) * trigonometry.cos(y), _times(growth.cosh(x), trigonometry.sin(y))


@_of_parts
def cosh(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return growth.cosh(x) * trigonometry.cos(y), _times(growth.sinh(x), trigonometry.sin(y))


@_of_parts
def tanh(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    # Kahan's formula divided through by cosh(x)**2, so that nothing overflows.
    t, u, decay = trigonometry.tan(y), growth.tanh(x), growth.sech_squared(x)
    bottom = muladd(t * u, t * u, 1.0)
    return u * muladd(t, t, 1.0) / bottom, t * decay / bottom


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """-i function(i z), for an odd function."""
    return lambda z: Pair(*function(Pair(z.im, z.re))[::-1])


def cos(z: Pair) -> Pair:
    return cosh(Pair(-z.im, z.re))


def sech_squared(z: Pair) -> Pair:
    inverse = complex_divide(_real(1, z), cosh(z))
    return select(abs(z.re) > 40, exp(select(z.re < 0, z + z, -z - z)) * _real(4, z), inverse * inverse)


def logistic(z: Pair) -> Pair:
    decay = exp(select(z.re < 0, z, -z))
    return complex_divide(select(z.re < 0, decay, _real(1, z)), _real(1, z) + decay)


@_of_parts
def asin(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    below, above = complex_sqrt(Pair(1.0 - x, -y)), complex_sqrt(Pair(1.0 + x, y))
    return trigonometry.atan2(x, (below * above).re), logarithms.asinh(below.re * above.im - below.im * above.re)


@_of_parts
def acos(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    below, above = complex_sqrt(Pair(1.0 - x, -y)), complex_sqrt(Pair(1.0 + x, y))
    return trigonometry.atan2(below.re, above.re) * 2.0, logarithms.asinh(above.re * below.im - above.im * below.re)


def acosh(z: Pair) -> Pair:
    angle = acos(z)
    return Pair(abs(angle.im), ex.copysign(angle.re, z.im))


@_of_parts
def atanh(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    a, size = abs(x), hypot(1.0 - abs(x), y)
    usual = logarithms.log1p(a / size * 4.0 / size) * 0.25
    near_pole = (_log_size(1.0 + a, y) - logarithms.log(size)) * 0.5
    re = select(size < 0.25, near_pole, select(size.eq(math.inf), 0.0, usual))
    im = trigonometry.atan2(y + y, fma(-y, y, (1.0 - a) * (1.0 + a))) * 0.5
    return ex.copysign(re, x), select(size > 2.0**60, ex.copysign(math.pi / 2, y), im)


sin, tan, asinh, atan = map(_turned, (sinh, tanh, asin, atanh))


def atan2(y: Pair, x: Pair) -> Pair:
    angle = log(complex_divide(Pair(x.re - y.im, x.im + y.re), complex_sqrt(x * x + y * y)))
    return Pair(angle.im, -angle.re)


def pow_(z: Pair, exponent: Any) -> Pair:
    w = ex.convert(exponent, dtypes.to_complex(z.re.dtype))
    at_zero = select(w.re > 0, _real(0, z), Pair(*[ex.const(math.nan, z.re.dtype)] * 2))
    return select(w.re.eq(0) & w.im.eq(0), _real(1, z), select(z.re.eq(0) & z.im.eq(0), at_zero, exp(w * log(z))))
