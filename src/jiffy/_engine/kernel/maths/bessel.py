"""The scaled modified Bessel functions: a polynomial in x*x up to a switch, and one in 1 / x beyond it."""

from typing import Any

from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, muladd, routine, select
from jiffy._engine.kernel.maths import coefficients as table
from jiffy._engine.kernel.maths.exponentials import exp
from jiffy._engine.kernel.maths.floats import of, polynomial, with_sign


def _scaled(a: Expr, factor: Any, near: Any, far: Any) -> Expr:
    series = muladd(a * a, polynomial(near, a * a), 1.0) * factor * exp(-a)
    return select(a < of(table.BESSEL_SWITCH, a), series, polynomial(far, 1.0 / a) / ex.sqrt(a))


@routine
def bessel_i0e(x: Expr) -> Expr:
    return _scaled(abs(x), 1.0, table.I0, table.I0_TAIL)


@routine
def bessel_i1e(x: Expr) -> Expr:
    return with_sign(_scaled(abs(x), abs(x) * 0.5, table.I1, table.I1_TAIL), x)
