"""What the distributions share.

Outside its support a formula is given a harmless argument and its result is replaced, so derivatives there are 0 and
never NaN. Tests for being outside are written so that NaN fails them, and so passes through.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy.numpy._promotion import promote_args_inexact, widened

# Where a probability is about to underflow, the tails' continued fractions converge in fewer terms than this.
TAIL_TERMS = 8


def placement(function: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike) -> list[Array]:
    """The arguments in one float dtype and rank. A negative scale becomes NaN, and so does all that is made from it."""
    is_valid = type(scale) in (int, float) and scale >= 0
    x, loc, scale, *rest = promote_args_inexact(function, x, loc, scale, *shapes)
    return [x, loc, scale if is_valid else defined(scale >= 0, scale), *rest]


def defined(valid: Array, value: Array) -> Array:
    """`value` where the parameters are `valid`, and NaN elsewhere."""
    return select(valid, value, math.nan)


def off_lattice(k: Array, least: int = 0) -> Array:
    """Where `k` is a number, but not a whole one from `least` up."""
    return (k < least) | (lax.floor(k) < k) | (k == math.inf)


def standardised(function: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike) -> list[Array]:
    """(x - loc) / scale, the scale and the shape parameters, in one float dtype and rank."""
    unshifted, unscaled = (type(given) in (int, float) and given == usual for given, usual in ((loc, 0), (scale, 1)))
    x, loc, scale, *rest = placement(function, x, loc, scale, *shapes)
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


def log_tail(
    probability: Array,
    complement: Array,
    in_tail: Array,
    logarithm: Callable[..., Array],
    arguments: Sequence[Array],
    harmless: Sequence[float],
) -> Array:
    """`log_probability`, or `logarithm(*arguments)` where it holds (`in_tail`) and the probability is tiny."""
    far = in_tail & (probability < float(dtypes.finfo(probability.dtype).tiny) ** 0.75)
    remote = logarithm(*(widened(select(far, given, other)) for given, other in zip(arguments, harmless)))
    return select(far, convert(remote, probability.dtype), log_probability(select(far, 0.25, probability), complement))


def quantile(level: Array, value: Any) -> Array:
    """`value`, where `level` is a probability, and NaN elsewhere."""
    return select((level < 0) | (level > 1), math.nan, value)
