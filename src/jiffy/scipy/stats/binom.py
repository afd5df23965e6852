"""The binomial distribution: the successes in `n` trials of probability `p`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy._probability.poisson import log_binomial_weight, log_poisson
from jiffy.scipy.stats._common import defined, off_lattice, shifted

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of `pmf`."""
    k, n, p = shifted("binom.logpmf", k, loc, n, p)
    outside = off_lattice(k) | (k > n)
    inside = log_binomial_weight(select(outside, 0, k), n, p) - log_poisson(n, n, n - n)
    return defined((n >= 0) & (p >= 0) & (p <= 1), select(outside, -math.inf, inside))


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of the value `k`."""
    return lax.exp(logpmf(k, n, p, loc))
