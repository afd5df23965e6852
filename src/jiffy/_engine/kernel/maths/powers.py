"""pow and cbrt. Both round so closely that a result which is a float, like 10 ** 3, comes out exactly."""

import math

from jiffy._engine.base.dtypes import float32, float64
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Const, Expr, fma, muladd, routine, select
from jiffy._engine.kernel.maths import coefficients as table
from jiffy._engine.kernel.maths.exponentials import LN2, within_range
from jiffy._engine.kernel.maths.floats import (
    bits,
    clamp,
    exact_product,
    exact_sum,
    exponent_bias,
    from_bits,
    nan_where,
    of,
    polynomial,
    power_of_two,
    rounder,
    with_sign,
)
from jiffy._engine.kernel.maths.logarithms import normaliser


def _single_power(a: Expr, y: Expr) -> Expr:
    """a ** y for a float32 `a` and a float64 `y`. The logarithm needs more digits than float32 has."""
    shift, n, weight = normaliser(a)
    m = ex.cast(from_bits(bits(a) + shift), float64)
    s = (m - 1.0) / (m + 1.0)
    log2 = muladd(s, polynomial(table.SHORT_LOG2, s * s), ex.cast(n * -weight, float64))
    exponent, magic = clamp(log2 * y, -200, 200), rounder(y, exponent_bias(y))
    r = exponent - (exponent + magic - magic)
    return ex.cast(muladd(polynomial(table.SHORT_EXP2, r), r, 1.0) * power_of_two(exponent + magic), float32)


def _long_log(a: Expr) -> tuple[Expr, Expr]:
    """log(a) as a sum of two floats, good to about 65 bits: 2s + 2s**3 / 3 + ..., with those two terms in two words."""
    shift, n, _ = normaliser(a)
    f = from_bits(bits(a) + shift) - 1.0
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    s_low = fma(-s, f, muladd(s, -2.0, f)) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    cube_low = muladd(z_low, s, cube_low)
    factor, factor_low = exact_sum(of(table.TWO_THIRDS, a)[0], z * polynomial(table.POW_LOG, z))
    term, term_low = exact_product(cube, factor)
    term_low = muladd(cube, factor_low + of(table.TWO_THIRDS, a)[1], muladd(cube_low, factor, term_low))
    series, series_low = exact_sum(s + s, term)
    series_low = series_low + muladd(s_low + s_low, muladd(z, z, z) + 1.0, term_low)
    whole, whole_low = exact_product(n, -of(table.LN2, a)[0])
    total, total_low = exact_sum(whole, series)
    return total, total_low + series_low + muladd(n, -of(table.LN2, a)[1], whole_low)


def _double_power(a: Expr, y: Expr) -> Expr:
    logarithm, logarithm_low = _long_log(a)
    product, product_low = exact_product(logarithm, y)
    exponent = within_range(product)
    low = select(exponent.eq(product), muladd(logarithm_low, y, product_low), 0.0)
    magic = rounder(a, exponent_bias(a))
    rounded = muladd(exponent, 1 / LN2, magic)
    k = rounded - magic
    r, r_low = exact_sum(fma(k, -of(table.LN2, a)[0], exponent), muladd(k, -of(table.LN2, a)[1], low))
    head, head_low = exact_sum(1.0, r)
    growth = head + muladd(r * r, polynomial(table.EXP, r), muladd(r_low, head, head_low))
    # The last doubling is taken apart, because 2**1024 is no float.
    return select(k > 0, growth + growth, growth) * power_of_two(select(k > 0, rounded - 1.0, rounded))


def _positive_power(a: Expr, y: Expr) -> Expr:
    """a ** y for a >= 0. `y` is a float64, or has the dtype of `a`."""
    usual = _single_power(a, ex.cast(y, float64)) if a.dtype == float32 else _double_power(a, y)
    y = ex.cast(y, a.dtype)
    # At 0 and infinity only the signs matter, and a NaN on either side goes through the product.
    direction = (a - 1.0) * ex.copysign(1.0, y) + select(ex.is_nan(y), y, 0.0)
    edge = select(direction > 0, math.inf, select(direction < 0, 0.0, direction))
    return select(a.eq(1) | y.eq(0), 1.0, select((a > 0) & (a < math.inf), usual, edge))


@routine
def _whole_power(x: Expr, y: Expr) -> Expr:
    size = _positive_power(abs(x), ex.cast(y, float64))
    return select((y & 1).ne(0), ex.copysign(size, x), size)


@routine
def _real_power(x: Expr, y: Expr) -> Expr:
    size, fractional = _positive_power(abs(x), y), ex.round_even(y).ne(y)
    odd = ~fractional & ex.round_even(y * 0.5).ne(y * 0.5)
    return nan_where(fractional & (x < 0) & (x > -math.inf), select(odd, ex.copysign(size, x), size))


@routine
def _half_integer_power(x: Expr, *, exponent: float) -> Expr:
    base = select(x.eq(-math.inf), math.inf, x + 0.0)  # Unlike sqrt, pow ignores the signs of zero and infinity.
    root = ex.sqrt(base)
    return {0.5: root, 1.5: root * base, -0.5: 1.0 / root, -1.5: 1.0 / base / root}[exponent]


def pow_(x: Expr, y: Expr) -> Expr:
    if type(y) is Const:
        if y.value in (0.5, 1.5, -0.5, -1.5):
            return _half_integer_power(x, exponent=y.value)
        if y.value in (-1, 0, 1, 2, 3):
            return {-1: 1.0 / x, 0: ex.const(1, x.dtype), 1: x, 2: x * x, 3: x * x * x}[y.value]
    return _real_power(x, y) if y.dtype.kind == "f" else _whole_power(x, y)


@routine
def cbrt(x: Expr) -> Expr:
    a = abs(x)
    shift, n, weight = normaliser(a)
    m, magic = from_bits(bits(a) + shift), rounder(x, exponent_bias(x))
    rounded = muladd(n, -weight / 3, magic)
    left = muladd(rounded - magic, -3.0, n * -weight)  # -1, 0 or 1 doublings, whose cube root a parabola gives.
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    root = polynomial(table.CBRT, m) * muladd(muladd(left, (up + down) / 2 - 1, (up - down) / 2), left, 1.0)
    cube = m * power_of_two(left + magic)
    for _ in range(x.dtype.itemsize // 4):  # Each of Newton's steps doubles the guess's 15 bits.
        square, square_low = exact_product(root, root)
        root = root - muladd(square_low, root, fma(square, root, -cube)) / (square * 3.0)
    return select((a > 0) & (a < math.inf), with_sign(root * power_of_two(rounded), x), x)
