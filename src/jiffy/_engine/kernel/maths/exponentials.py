"""exp and its relatives. Each writes its argument as k ln 2 + r with a small r, and builds 2**k from bits."""

import math

from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, fma, muladd, routine, select
from jiffy._engine.kernel.maths import coefficients as table
from jiffy._engine.kernel.maths.floats import (
    bits,
    clamp,
    exponent_bias,
    fraction_bits,
    from_bits,
    largest,
    of,
    pattern,
    polynomial,
    power_of_two,
    rounder,
    with_sign,
)

LN2 = math.log(2)


def within_range(x: Expr) -> Expr:
    """Clamp to where 2**k has just become 0 or infinity."""
    return clamp(x, -exponent_bias(x) * LN2, (exponent_bias(x) + 1.25) * LN2)


def split(x: Expr, step: float = 1.0, offset: int = 0) -> tuple[Expr, Expr]:
    """2**(k + offset) and r, where x = k * step * ln 2 + r. `step` is a power of two, of either sign."""
    magic, (high, low) = rounder(x, exponent_bias(x) + offset), of(table.LN2, x)
    rounded = muladd(x, 1 / (step * LN2), magic)
    k = rounded - magic
    return power_of_two(rounded), muladd(k, -step * low, fma(k, -step * high, x))


def finite(scale: Expr) -> Expr:
    """The largest float stands in for the power of two just past it, which a factor below 1 brings back in range."""
    return ex.minimum(scale, largest(scale))


def small_expm1(r: Expr) -> Expr:
    return muladd(r * r, polynomial(table.EXP, r), r)


@routine
def exp(x: Expr) -> Expr:
    scale, r = split(within_range(x))
    return muladd(muladd(polynomial(table.EXP, r), r, 1.0), r, 1.0) * finite(scale)


@routine
def exp2(x: Expr) -> Expr:
    bias = exponent_bias(x)
    inside = clamp(x, -bias, bias + 1)
    rounded = inside + rounder(x, bias)
    r = inside - (rounded - rounder(x, bias))
    result = muladd(polynomial(table.EXP2, r), r, 1.0) * finite(power_of_two(rounded))
    return select(x >= bias + 1, math.inf, result)


@routine
def expm1(x: Expr) -> Expr:
    scale, r = split(within_range(x))
    return ex.copysign(muladd(finite(scale), small_expm1(r), finite(scale) - 1.0), x)


@routine
def tanh(x: Expr) -> Expr:
    # The addition formula, with tanh r = r / q and tanh(k ln 2 / 2) = h / (h + 1). One expression covers every x.
    a = ex.minimum(abs(x), fraction_bits(x))
    magic = rounder(x, exponent_bias(x) - 1)
    rounded = muladd(a, 2 / LN2, magic)
    r = fma(rounded - magic, -LN2 / 2, a)  # One word of ln 2 is enough: tanh flattens faster than its error grows.
    q = muladd(r * r, polynomial(table.R_COTH_R, r * r), 1.0)
    h = power_of_two(rounded) - 0.5
    return with_sign(muladd(h, q + r, r) / muladd(h, q + r, q), x)


def _decay(x: Expr) -> tuple[Expr, Expr, Expr]:
    """exp(-x) as scale * top / bottom."""
    scale, r = split(x, -1.0)
    q = muladd(r * r, polynomial(table.R_COTH_HALF_R, r * r), 2.0)
    return scale, q - r, q + r


@routine
def logistic(x: Expr) -> Expr:
    limit = exponent_bias(x) * LN2
    scale, top, bottom = _decay(clamp(x, -limit - LN2, limit))
    return bottom / muladd(scale, top, bottom)


@routine
def sech_squared(x: Expr) -> Expr:
    scale, r = split(ex.minimum(abs(x), (exponent_bias(x) + 2) * LN2 / 2) * -2.0, offset=2)
    four_decays = muladd(small_expm1(r), scale, scale)
    return four_decays / muladd(four_decays, muladd(four_decays, 1 / 16, 0.5), 1.0)


def _halved_hyperbolic(a: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """Half of sinh and of cosh at k ln 2, then sinh r and cosh r - 1. Halves stay finite as long as the results do."""
    grown, r = split(ex.minimum(a, (exponent_bias(a) + 2.25) * LN2), offset=-2)
    shrunk = from_bits(2 * pattern(0.25, a) - bits(ex.minimum(grown, 2.0**64)))
    z = r * r
    return grown - shrunk, grown + shrunk, muladd(r * z, polynomial(table.SINH, z), r), z * polynomial(table.COSH, z)


@routine
def sinh(x: Expr) -> Expr:
    odd, even, sinh_r, cosh_r_less_one = _halved_hyperbolic(abs(x))
    half = odd + muladd(even, sinh_r, odd * cosh_r_less_one)
    return select(abs(x) < 2.0**-30, x, with_sign(half + half, x))


@routine
def cosh(x: Expr) -> Expr:
    odd, even, sinh_r, cosh_r_less_one = _halved_hyperbolic(abs(x))
    half = even + muladd(odd, sinh_r, even * cosh_r_less_one)
    return half + half
