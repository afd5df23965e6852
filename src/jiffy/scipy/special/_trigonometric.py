"""Trigonometric functions in forms that do not cancel."""

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.functions.special import by_formula
from jiffy._engine.primitives.functions.terms import Term, short_formula, sin
from jiffy.scipy.special._arguments import reals


@short_formula
def _by_half_angle(x: Term) -> Term:
    half = sin(x / 2)
    return -2 * half * half


_cosm1 = by_formula("cosm1", None, _by_half_angle, lambda g, out, x: lax.mul(g, -lax.sin(x)))


def cosm1(x: ArrayLike) -> Array:
    """`cos(x) - 1`, accurate near the multiples of a whole turn."""
    return _cosm1(*reals("cosm1", x))
