"""The circular functions and their inverses."""

import math
from typing import Any

from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, fma, muladd, routine, select
from jiffy._engine.kernel.maths import coefficients as table
from jiffy._engine.kernel.maths.floats import bits, clamp, negated_if_odd, of, polynomial, rounder, with_sign

# Up to here three words of pi leave enough digits beside every zero. Larger angles are reduced exactly, out of line.
LARGEST_ANGLE = {4: 2.0**17, 8: 2.0**40}
_FLAT_TOP = {4: 2.0**-12, 8: 2.0**-26.5}  # This close to its peak, a sine rounds to 1.


def _reduced(x: Expr, k: Expr, step: float = 1.0) -> Expr:
    """x - k * step * pi. Every word of pi is positive, so a negative zero stays one."""
    for word in of(table.PI_FROM_BELOW, x):
        x = fma(k, -step * word, x)
    return x


def _unless_huge(x: Expr, usual: Expr, function: str) -> Expr:
    return ex.rarely(abs(x) > of(LARGEST_ANGLE, x), usual, function, x)


def _small_sin(r: Expr) -> Expr:
    # Rounding could otherwise pass 1 at the peak, so that arcsin(sin(x)) is NaN, or fall short, so that cos(pi) > -1.
    # Adding a zero to the factor keeps the sign of a negative zero.
    value = clamp(muladd(r, muladd(r * r, polynomial(table.SIN, r * r), 0.0), r), -1.0, 1.0)
    return select(abs(abs(r) - math.pi / 2) < of(_FLAT_TOP, r), ex.copysign(1.0, r), value)


@routine
def sin(x: Expr) -> Expr:
    rounded = muladd(x, 1 / math.pi, rounder(x))
    return _unless_huge(x, negated_if_odd(_small_sin(_reduced(x, rounded - rounder(x))), rounded), "sin")


@routine
def cos(x: Expr) -> Expr:
    rounded = muladd(abs(x), 1 / math.pi, 0.5) + rounder(x)
    return _unless_huge(x, negated_if_odd(_small_sin(_reduced(abs(x), rounded - rounder(x) - 0.5)), rounded), "cos")


@routine
def tan(x: Expr) -> Expr:
    rounded = muladd(x, 2 / math.pi, rounder(x))
    r = _reduced(x, rounded - rounder(x), 0.5)
    q, even = muladd(r * r, polynomial(table.R_COT_R, r * r), 1.0), (bits(rounded) & 1).eq(0)
    return _unless_huge(x, select(even, r, -q) / select(even, q, r), "tan")


def _from_pi(multiple: float, angle: Expr, weight: Any = -1.0) -> Expr:
    """multiple * pi + weight * angle."""
    high, low = of(table.PI, angle)
    return muladd(angle, weight, multiple * low) + multiple * high


def _small_asin(x: Expr) -> Expr:
    """asin(x) up to a half, and past that half the angle from x to the nearer pole."""
    near = abs(x) <= 0.5
    z = select(near, x * x, muladd(abs(x), -0.5, 0.5))
    s = select(near, x, ex.sqrt(z))
    return muladd(s * z, polynomial(table.ASIN, z), s)


@routine
def asin(x: Expr) -> Expr:
    angle = _small_asin(abs(x))
    return with_sign(select(abs(x) <= 0.5, angle, _from_pi(0.5, angle, -2.0)), x)


@routine
def acos(x: Expr) -> Expr:
    angle = _small_asin(x)
    return select(abs(x) <= 0.5, _from_pi(0.5, angle), select(x > 0, angle + angle, _from_pi(1, angle, -2.0)))


def _first_quadrant(slope: Expr, steep: Expr) -> Expr:
    """The angle of a slope from 0 to 1, measured from the other axis where `steep`."""
    angle = muladd(slope * (slope * slope), polynomial(table.ATAN, slope * slope), slope)
    return select(steep, _from_pi(0.5, angle), angle)


@routine
def atan(x: Expr) -> Expr:
    a = abs(x)
    return with_sign(_first_quadrant(select(1.0 / a < a, 1.0 / a, a), a > 1), x)


@routine
def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = select(steep, run, rise) / select(steep, rise, run)
    slope = select(rise.eq(run), select(rise.eq(0), rise, 1.0), slope)  # Two zeros, or two infinities.
    angle = _first_quadrant(slope, steep)
    return with_sign(select(ex.copysign(1.0, x) < 0, _from_pi(1, angle), angle), y)


def sin_pi_over_pi(r: Expr) -> Expr:
    """sin(pi r) / pi, for r up to a half."""
    return muladd(r * (r * r), polynomial(table.SIN_PI, r * r), r)
