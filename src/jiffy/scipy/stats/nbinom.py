"""The negative binomial distribution: the failures before the `n`th success of probability `p`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined, off_lattice, shifted

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of `pmf`."""
    k, n, p = shifted("nbinom.logpmf", k, loc, n, p)
    outside = off_lattice(k)
    k = select(outside, 0, k)
    log_choices = -lax.log(n + k) - special.betaln(n, k + 1)
    inside = log_choices + special.xlogy(n, p) + special.xlog1py(k, -p)
    return defined((n > 0) & (p >= 0) & (p <= 1), select(outside, -math.inf, inside))


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of the value `k`."""
    return lax.exp(logpmf(k, n, p, loc))
