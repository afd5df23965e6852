"""Trigonometry with angles in half turns, as in IEEE 754. Whole turns come off exactly, however large the angle."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.functions import elementary, terms as t
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, formula, short_formula, where


@short_formula
def _sine(x: Term) -> Term:
    whole = t.nearest(x)
    return where(x == whole, x * 0, t.alternating(whole) * t.sin((x - whole) * math.pi))


@short_formula
def _cosine(x: Term) -> Term:
    whole = t.nearest(x)
    rest = 0.5 - abs(x - whole)
    return where(rest == 0, 0, t.alternating(whole) * t.sin(rest * math.pi))


sinpi_p: Any = by_formula("sinpi", None, _sine, lambda g, out, x: el.mul(g, el.mul(math.pi, cospi_p(x))))
cospi_p: Any = by_formula("cospi", None, _cosine, lambda g, out, x: el.mul(g, el.mul(-math.pi, sinpi_p(x))))
tanpi_p = by_formula(
    "tanpi",
    None,
    short_formula(lambda x: _sine(x) / _cosine(x)),
    lambda g, out, x: el.mul(g, el.mul(math.pi, el.add(1, el.square(out)))),
)


def _inverse(in_radians: Any) -> Any:
    """The same function over pi. It is found in double precision, so that quarter turns come out exactly."""
    scaled = formula(lambda *operands: t.lifted(in_radians)(*operands) / math.pi)
    partials: list[Callable[..., Array]] = [slope(scaled, n) for n in range(len(in_radians.partials))]
    return by_formula(f"{in_radians.name}pi", None, scaled, *partials)


asinpi_p, acospi_p, atanpi_p = map(_inverse, (elementary.asin, elementary.acos, elementary.atan))
atan2pi_p = _inverse(elementary.atan2)


def sinpi(x: ArrayLike) -> Array:
    """`sin(pi * x)`, which is exactly zero at whole numbers."""
    return sinpi_p(x)


def cospi(x: ArrayLike) -> Array:
    """`cos(pi * x)`, which is exactly zero halfway between whole numbers."""
    return cospi_p(x)


def tanpi(x: ArrayLike) -> Array:
    """`tan(pi * x)`, which is infinite halfway between whole numbers."""
    return tanpi_p(x)


def asinpi(x: ArrayLike) -> Array:
    """`asin(x) / pi`."""
    return asinpi_p(x)


def acospi(x: ArrayLike) -> Array:
    """`acos(x) / pi`."""
    return acospi_p(x)


def atanpi(x: ArrayLike) -> Array:
    """`atan(x) / pi`."""
    return atanpi_p(x)


def atan2pi(x: ArrayLike, y: ArrayLike) -> Array:
    """`atan2(x, y) / pi`."""
    return atan2pi_p(x, y)
