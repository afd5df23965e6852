"""The Poisson distribution of mean `mu`."""

from __future__ import annotations

import math

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy._probability.poisson import log_poisson
from jiffy.numpy._promotion import promote_args_inexact, with_rank
from jiffy.scipy import special
from jiffy.scipy.stats._common import defined, off_lattice, shifted

__all__ = ["cdf", "entropy", "logpmf", "pmf"]


# Above this mean the entropy is a series in 1 / mu, with these coefficients. Below it, this many terms are summed.
_LARGE_MEAN, _SUMMED_TERMS = 50, 128
_ENTROPY_SERIES = (1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520, 1375 / 1008)


def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of `pmf`."""
    k, mu = shifted("poisson.logpmf", k, loc, mu)
    outside = off_lattice(k)
    k = select(outside, 0, k)
    return defined(mu >= 0, select(outside, -math.inf, log_poisson(k, mu, k - mu)))


def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of the value `k`."""
    return lax.exp(logpmf(k, mu, loc))


def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of a value up to `k`."""
    k, mu = shifted("poisson.cdf", k, loc, mu)
    return defined(mu >= 0, select(k < 0, 0, special.gammaincc(lax.floor(select(k < 0, 0, k)) + 1, mu)))


def entropy(mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The entropy, in nats."""
    mu, loc = promote_args_inexact("poisson.entropy", mu, loc)
    large = mu > _LARGE_MEAN
    log_terms = logpmf(
        with_rank(jnp.arange(_SUMMED_TERMS, dtype=mu.dtype), mu.ndim + 1), select(large | (mu == 0), 1, mu)[..., None]
    )
    summed = -jnp.sum(lax.exp(log_terms) * log_terms, axis=-1)
    step = 1 / select(large, mu, 1)
    series = jnp.zeros_like(step)
    for coefficient in reversed(_ENTROPY_SERIES):
        series = (series + coefficient) * step
    result = select(large, lax.log(2 * math.pi * math.e / step) / 2 - series, select(mu == 0, 0, summed))
    return jnp.broadcast_arrays(result, loc)[0]
