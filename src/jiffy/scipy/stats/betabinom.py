"""The binomial distribution whose probability is itself beta distributed, with shapes `a` and `b`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined, off_lattice, shifted

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of `pmf`."""
    k, n, a, b = shifted("betabinom.logpmf", k, loc, n, a, b)
    outside = off_lattice(k) | (k > n)
    k = select(outside, 0, k)
    log_choices = -lax.log1p(n) - special.betaln(k + 1, n - k + 1)
    inside = log_choices + special.betaln(k + a, n - k + b) - special.betaln(a, b)
    return defined((n >= 0) & (a > 0) & (b > 0), select(outside, -math.inf, inside))


def pmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of the value `k`."""
    return lax.exp(logpmf(k, n, a, b, loc))
