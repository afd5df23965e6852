"""The geometric distribution: the trials up to and including the first success of probability `p`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined, off_lattice, shifted

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of `pmf`."""
    k, p = shifted("geom.logpmf", k, loc, p)
    outside = off_lattice(k, 1)
    inside = special.xlog1py(select(outside, 0, k - 1), -p) + lax.log(p)
    return defined((p >= 0) & (p <= 1), select(outside, -math.inf, inside))


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of the value `k`."""
    return lax.exp(logpmf(k, p, loc))
