"""The Cauchy distribution wrapped onto the angles from 0 to 2 pi, for `c` between 0 and 1."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.numpy._promotion import promote_args_inexact
from jiffy.scipy.stats._common import defined

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The logarithm of the density."""
    x, c = promote_args_inexact("wrapcauchy.logpdf", x, c)
    # This is 1 + c * c - 2 * c * cos(x), which would cancel at the peak.
    distance = lax.square(1 - c) + 4 * c * lax.square(lax.sin(x / 2))
    value = lax.log((1 - c) * (1 + c) / (2 * math.pi * distance))
    return defined((c > 0) & (c < 1), select((x < 0) | (x > 2 * math.pi), -math.inf, value))


def pdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The density."""
    return lax.exp(logpdf(x, c))
