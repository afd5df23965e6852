"""The Poisson log probability, which the binomial's and the gamma's are made from."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array
from jiffy._engine.primitives.basic.elementwise import select
from jiffy._probability.weighted_logs import xlogy
from jiffy.numpy._promotion import promote_args_inexact

# From here up, four terms of Stirling's series are good to float64.
_STIRLING_FROM = 20


def log_poisson(k: Array, mean: Array, excess: Array) -> Array:
    """log(mean ** k * exp(-mean) / k!) for real k > -1. `excess` is `k - mean`, as exactly as the caller has it.

    Near a large mean the three terms cancel almost wholly, so there they are rearranged as in Loader, "Fast and
    accurate computation of binomial probabilities" (2000).
    """
    near = (k >= _STIRLING_FROM) & (abs(excess) < mean / 2)
    direct = xlogy(*promote_args_inexact("xlogy", k, mean)) - mean - lax.lgamma(k + 1)
    k, mean, excess = select(near, k, _STIRLING_FROM), select(near, mean, _STIRLING_FROM), select(near, excess, 0)
    step = 1 / (k * k)
    stirling = lax.log(2 * math.pi * k) / 2 + (1 / 12 - step * (1 / 360 - step * (1 / 1260 - step / 1680))) / k
    return select(near, excess - k * lax.log1p(excess / mean) - stirling, direct)


def log_binomial_weight(k: Array, n: Array, p: Array) -> Array:
    """The binomial log probability, plus `log_poisson(n, n, 0)`.

    Successes and failures are independent Poisson counts, given their total.
    """
    mean = n * p
    return log_poisson(k, mean, k - mean) + log_poisson(n - k, n * (1 - p), mean - k)
