"""log, log1p and the inverse hyperbolic functions. Each writes its argument as m / 2**n, with m near 1."""

import math

from jiffy._engine.base.dtypes import float32, int32
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, muladd, routine, select
from jiffy._engine.kernel.maths import coefficients as table
from jiffy._engine.kernel.maths.floats import bits, fraction_bits, from_bits, nan_where, pattern, polynomial, with_sign

LN2 = math.log(2)


def normaliser(x: Expr) -> tuple[Expr, Expr, float]:
    """For the n that brings a positive x * 2**n between sqrt(1/2) and sqrt(2): the word that multiplies a float by
    2**n when added to its bits, and n itself as a float times a constant."""
    unit = 1 << fraction_bits(x)
    shift = (pattern(math.sqrt(0.5), x) + unit - 1 - bits(x)) & -unit
    if x.dtype == float32:
        return shift, ex.cast(ex.bitcast(shift, int32), float32), 1 / unit
    # The exclusive or both offsets the 12-bit signed n by 2048 and makes it the low bits of a float.
    return shift, from_bits(shift >> 52 ^ pattern(unit + 2048, x)) - (unit + 2048), 1.0


def _small_log1p(f: Expr) -> Expr:
    if f.dtype == float32:
        return muladd(f * f, polynomial(table.LOG, f), f)
    # Twice atanh(s), arranged so that the exact f carries most of it. A polynomial in f would need 20 terms.
    s = f / (f + 2.0)
    return muladd(-s, muladd(-(s * s), polynomial(table.LOG, s * s), f), f)


def positive_log(x: Expr) -> Expr:
    """The logarithm of a number that is positive and finite."""
    shift, n, weight = normaliser(x)
    return muladd(n, -LN2 * weight, _small_log1p(from_bits(bits(x) + shift) - 1.0))


def _with_edges(result: Expr, argument: Expr) -> Expr:
    return nan_where(argument < 0, select(argument.eq(0), -math.inf, select(argument < math.inf, result, argument)))


@routine
def log(x: Expr) -> Expr:
    return _with_edges(positive_log(x), x)


@routine
def log1p(x: Expr) -> Expr:
    # The rounded 1 + x only chooses n. Its terms are scaled apart, the 1 by way of 4 since 2**n may underflow.
    shift, n, weight = normaliser(x + 1.0)
    f = from_bits(bits(x) + shift) - muladd(from_bits(shift + pattern(4.0, x)), -0.25, 1.0)
    return _with_edges(muladd(n, -LN2 * weight, _small_log1p(f)), x + 1.0)


def _log1p_or_log_of_double(argument: Expr, a: Expr) -> Expr:
    """log1p(argument), or log(2a) where `a` is so large that they agree and the argument may have overflowed."""
    large = a > 2.0**32
    return log1p(select(large, a - 1.0, argument)) + select(large, ex.const(LN2, a.dtype), 0.0)


@routine
def asinh(x: Expr) -> Expr:
    a = abs(x)
    return with_sign(_log1p_or_log_of_double(muladd(a, a / (1.0 + ex.sqrt(muladd(a, a, 1.0))), a), a), x)


@routine
def acosh(x: Expr) -> Expr:
    excess = x - 1.0
    return nan_where(x < 1, _log1p_or_log_of_double(excess + ex.sqrt(muladd(excess, excess, excess + excess)), x))


@routine
def atanh(x: Expr) -> Expr:
    a = abs(x)
    odds = (a + a) / (1.0 - a)
    return with_sign(log1p(select(a < 0.5, muladd(odds, a, a + a), odds)) * 0.5, x)
