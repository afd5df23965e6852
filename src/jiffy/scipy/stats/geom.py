"""The geometric distribution: the trials up to and including the first success of probability `p`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import shifted

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of `pmf`."""
    k, p = shifted("geom.logpmf", k, loc, p)
    return select(k <= 0, -math.inf, special.xlog1py(k - 1, -p) + lax.log(p))


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of the value `k`."""
    return lax.exp(logpmf(k, p, loc))
