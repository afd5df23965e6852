"""lgamma and digamma: a polynomial with the zeros factored out from 1 to 4, Stirling's form above, and reflection.

Beside their zeros on the negative axis the error is a few ulps of 1, not of the result.
"""

import math

from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, muladd, routine, select
from jiffy._engine.kernel.maths import coefficients as table
from jiffy._engine.kernel.maths.floats import nan_where, of, polynomial
from jiffy._engine.kernel.maths.logarithms import log
from jiffy._engine.kernel.maths.trigonometry import sin_pi_over_pi

STIRLING_FROM = 4.0


def _less(a: Expr, number: float) -> Expr:
    """y - number, where y is `a`, or a + 1 below 1. The 1 goes into the constant, so no digit of `a` is lost."""
    return a - select(a < 1, ex.const(number - 1, a.dtype), number)


@routine
def lgamma(x: Expr) -> Expr:
    a = abs(x)
    logarithm, inverse = log(a), 1.0 / a
    middle = _less(a, 1) * _less(a, 2) * polynomial(table.LGAMMA, _less(a, 2) / _less(a, -2))
    correction = muladd(inverse, polynomial(table.LGAMMA_TAIL, inverse * inverse), (math.log(2 * math.pi) - 1) / 2)
    from_one = select(a < STIRLING_FROM, middle + 0.0, muladd(a - 0.5, logarithm - 1.0, correction))
    reflected = -log(sin_pi_over_pi(abs(a - ex.round_even(a)))) - select(a < 1, from_one, from_one + logarithm)
    pole = a.eq(ex.round_even(a))
    return select(x < 0, select(pole, math.inf, reflected), select(a < 1, from_one - logarithm, from_one))


@routine
def digamma(x: Expr) -> Expr:
    a, (root, root_low) = abs(x), of(table.DIGAMMA_ROOT, x)
    inverse = 1.0 / a
    middle = (_less(a, root) - root_low) / _less(a, -2) * polynomial(table.DIGAMMA, _less(a, 2) / _less(a, -2))
    tail = muladd(inverse, muladd(inverse, polynomial(table.DIGAMMA_TAIL, inverse * inverse), -0.5), log(a))
    from_one = select(a < STIRLING_FROM, middle, tail)
    r = a - ex.round_even(a)
    cotangent = math.pi * sin_pi_over_pi(0.5 - abs(r)) / sin_pi_over_pi(r)
    reflected = nan_where(r.eq(0), select(a < 1, from_one, from_one + inverse) + cotangent)
    return select(x < 0, reflected, select(a < 1, from_one - 1.0 / x, from_one))
