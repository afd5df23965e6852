"""What the distributions share.

Outside its support a formula is given a harmless argument and its result is replaced, so derivatives there are 0 and
never NaN. Tests for being outside are written so that NaN fails them, and so passes through.
"""

from __future__ import annotations

from typing import Any

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.elementwise import select
from jiffy.numpy._promotion import promote_args_inexact


def standardised(function: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike) -> list[Array]:
    """(x - loc) / scale, the scale and the shape parameters, in one float dtype and rank."""
    unshifted, unscaled = (type(given) in (int, float) and given == usual for given, usual in ((loc, 0), (scale, 1)))
    x, loc, scale, *rest = promote_args_inexact(function, x, loc, scale, *shapes)
    shifted = x if unshifted else x - loc
    return [shifted if unscaled else shifted / scale, scale, *rest]


def shifted(function: str, k: ArrayLike, loc: ArrayLike, *shapes: ArrayLike) -> list[Array]:
    """k - loc and the shape parameters, in one float dtype and rank."""
    k, _, *rest = standardised(function, k, loc, 1, *shapes)
    return [k, *rest]


def log_probability(probability: Array, complement: Array) -> Array:
    """log(probability), taken from the complement where that has more digits."""
    likely = probability > 0.5
    return select(likely, lax.log1p(-select(likely, complement, 0)), lax.log(select(likely, 1, probability)))


def quantile(level: Array, value: Any) -> Array:
    """`value`, where `level` is a probability, and NaN elsewhere."""
    return select((level < 0) | (level > 1), float("nan"), value)
