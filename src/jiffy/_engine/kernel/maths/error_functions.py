"""erf, erfc, the scaled erfcx, and the inverse of erf."""

import math

from jiffy._engine.base.dtypes import float32
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, fma, muladd, routine, select
from jiffy._engine.kernel.maths import coefficients as table
from jiffy._engine.kernel.maths.exponentials import LN2, finite, small_expm1, split
from jiffy._engine.kernel.maths.floats import clamp, exact_product, exponent_bias, nan_where, of, polynomial, with_sign
from jiffy._engine.kernel.maths.logarithms import positive_log


def _positive_erfcx(a: Expr) -> Expr:
    """(1 + p) / (1 + 2a), after Shepherd and Laframboise (1981). The residual makes up for rounding the two sums."""
    share = a / (a + of(table.ERFCX_CENTRE, a))
    p = (share + share) * polynomial(table.ERFCX, muladd(share, 2.0, -1.0))
    inverse = 1.0 / muladd(a, 2.0, 1.0)
    guess = muladd(p, inverse, inverse)
    return muladd(fma(guess * -2.0, a, 1.0) - guess + p, inverse, guess)


def _positive_erfc(a: Expr) -> Expr:
    a = ex.minimum(a, math.sqrt(exponent_bias(a) * LN2))
    square, square_low = exact_product(a, -a)  # exp magnifies the square's rounding error by the square.
    scale, r = split(square)
    scaled = _positive_erfcx(a)
    return muladd(scaled, small_expm1(r + square_low), scaled) * scale


@routine
def erf(x: Expr) -> Expr:
    # For the smallest x, the product by itself would be flushed to zero.
    if x.dtype != float32:
        return select(abs(x) < 1, fma(x, polynomial(table.ERF, x * x), x), with_sign(1.0 - _positive_erfc(abs(x)), x))
    # As the sine of an angle whose tangent is a polynomial. The tangent's errors fade as it grows, so that one short
    # polynomial serves every x, and the result never passes 1.
    x = clamp(x, -4.0, 4.0)
    tangent = fma(x, polynomial(table.ERF, x * x), x)
    return tangent / ex.sqrt(muladd(tangent, tangent, 1.0))


@routine
def erfc(x: Expr) -> Expr:
    tail = _positive_erfc(abs(x))
    return select(x < 0, 2.0 - tail, tail)


@routine
def erfcx(x: Expr) -> Expr:
    tail = select(abs(x) > 2.0**64, 1 / math.sqrt(math.pi) / abs(x), _positive_erfcx(abs(x)))
    a = ex.minimum(abs(x), math.sqrt((exponent_bias(x) + 0.25) * LN2))
    square, square_low = exact_product(a, a)
    scale, r = split(square, offset=1)
    return select(x < 0, muladd(finite(scale), small_expm1(r + square_low), finite(scale)) - tail, tail)


@routine
def erf_inv(x: Expr) -> Expr:
    # In w = -log(1 - x*x), as Giles (2010) does. In 1 / (w + shift), one polynomial reaches the last float.
    start, shift, middle = of(table.ERF_INV_FRAME, x)
    gap = fma(-x, x, 1.0)
    minus_w = positive_log(gap)
    ratio = muladd(-minus_w, polynomial(table.ERF_INV, 2 * shift / (shift - minus_w) - middle), start)
    return nan_where(gap < 0, select(gap.eq(0), math.inf, ratio) * x)
