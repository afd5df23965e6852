"""Coin flips and distributions of counts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy._probability.poisson import log_binomial_weight, log_poisson
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import promote_dtypes_inexact, widened
from jiffy.random._arguments import (
    check_method,
    parameters,
    result_dtype,
    result_shape,
    wants_more_bits,
    weights,
    working_dtype,
)
from jiffy.random._continuous import random_signs
from jiffy.random._keys import one_key
from jiffy.random._retrying import State, while_any
from jiffy.random._streams import children, draw_keys
from jiffy.random._uniform import positive_floats, unit_floats

# Below this mean, counting events one at a time is quick. The rejection samplers' constants hold from it up.
_SMALL_MEAN = 10


def bernoulli(
    key: ArrayLike, p: ArrayLike = 0.5, shape: Any = None, mode: str = "low", *, out_sharding: Any = None
) -> Array:
    """Booleans that are true with probability `p`. `mode="high"` draws twice the bits, for a very small `p`."""
    key, p = one_key("bernoulli", key), as_array(p)
    if dtypes.kind(p.dtype) != "f":
        raise TypeError(f"{here()}: bernoulli takes its probability as a float, but got {p.dtype}.")
    shape, (p,) = parameters("bernoulli", shape, working_dtype(p.dtype), p)
    if not wants_more_bits("bernoulli", mode):
        return laid_out(unit_floats(key, shape, p.dtype) < p, out_sharding)
    coarse, fine = unit_floats(key, (2, *shape), p.dtype)
    return laid_out(fine * float(dtypes.finfo(p.dtype).eps) < p - coarse, out_sharding)


def rademacher(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """1 or -1, with equal probability."""
    dtype = dtypes.default_int() if dtype is None else dtypes.requested(dtype, "rademacher")
    return laid_out(random_signs(one_key("rademacher", key), as_shape(shape), dtype), out_sharding)


def geometric(key: ArrayLike, p: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """The number of trials up to and including the first success, when each succeeds with probability `p`."""
    dtype, p = result_dtype("geometric", dtype, "iu"), weights(as_array(p))
    shape, (p,) = parameters("geometric", shape, p.dtype, p)
    unit = positive_floats(one_key("geometric", key), shape, p.dtype)
    return laid_out(convert(lax.floor(lax.log(unit) / lax.log1p(-p)) + 1, dtype), out_sharding)


def _count_arrivals(key: Array, limit: Array, shape: Shape, gap: Callable[[Array], tuple[Array, Array]]) -> Array:
    """How many of a series of random gaps fit within `limit`. `gap(key)` gives the next key and the gaps."""

    def arrive(key: Array, elapsed: Array, count: Array) -> State:
        key, gaps = gap(key)
        elapsed = elapsed + gaps
        return key, elapsed, select(elapsed <= limit, count + 1, count)

    zeros = jnp.zeros(shape, limit.dtype)
    return while_any(lambda key, elapsed, count: elapsed <= limit, arrive, (key, zeros, zeros))[2]


def _transformed_rejection(key: Array, needed: Array, dtype: DType, propose: Callable[[Array, Array], State]) -> Array:
    """Hörmann's scheme. `propose(u, v)`, for u in [-1/2, 1/2) and v in [0, 1), gives counts and which are accepted.

    If any element is `needed`, all take part, because the number of rounds shows in JAX's stream.
    """
    shape = needed.shape

    def attempt(key: Array, counts: Array, pending: Array) -> State:
        key, u_key, v_key = children(key, 3)
        proposed, accepted = propose(unit_floats(u_key, shape, dtype) - 0.5, unit_floats(v_key, shape, dtype))
        # In JAX's stream a later acceptance replaces an earlier one. Either is a fair sample.
        return key, select(accepted, proposed, counts), pending & ~accepted

    return while_any(
        lambda *values: values[2], attempt, (key, jnp.zeros(shape, dtype), jnp.broadcast_to(jnp.any(needed), shape))
    )[1]


def _large_poisson(key: Array, mean: Array, needed: Array) -> Array:
    # Hörmann, "The transformed rejection method for generating Poisson random variables" (1993), algorithm PTRS.
    b = 0.931 + 2.53 * lax.sqrt(mean)
    a = 0.02483 * b - 0.059
    hat_scale, squeeze = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)

    def propose(u: Array, v: Array) -> State:
        margin = 0.5 - abs(u)
        k = lax.floor((2 * a / margin + b) * u + mean + 0.43)
        under = lax.log(v * hat_scale / (a / (margin * margin) + b)) <= log_poisson(k, mean, k - mean)
        possible = (k >= 0) & ((margin >= 0.013) | (v <= margin))
        return k, ((margin >= 0.07) & (v <= squeeze)) | (possible & under)

    return _transformed_rejection(key, needed, mean.dtype, propose)


def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> Array:
    """Poisson counts of mean `lam`. A negative or NaN mean gives -1."""
    check_method("poisson", method)
    key, dtype = one_key("poisson", key), dtypes.default_int() if dtype is None else dtypes.requested(dtype, "poisson")
    shape, (mean,) = parameters("poisson", shape, dtypes.float32, lam)
    mean = lax.stop_gradient(mean)
    large = (mean >= _SMALL_MEAN) & (mean < math.inf)

    def wait(key: Array) -> tuple[Array, Array]:
        key, drawn = children(key, 2)
        return key, -lax.log(unit_floats(drawn, shape, mean.dtype))

    few = _count_arrivals(key, select(mean < _SMALL_MEAN, mean, -1), shape, wait)
    many = _large_poisson(key, select(large, mean, 1e5), jnp.broadcast_to(large, shape))
    counts = select(large, many, select(mean < _SMALL_MEAN, few, mean))
    return laid_out(convert(select(mean >= 0, counts, -1), dtype), out_sharding)


def _large_binomial(key: Array, n: Array, p: Array, needed: Array) -> Array:
    # Hörmann, "The generation of binomial random variates" (1993), algorithm BTRS, for p up to 1/2.
    mean = n * p
    deviation, mode = lax.sqrt(mean * (1 - p)), lax.floor((n + 1) * p)
    b = 1.15 + 2.53 * deviation
    a = 0.0248 * b + 0.01 * p - 0.0873
    hat_scale, squeeze = (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b
    peak = log_binomial_weight(mode, n, p)

    def propose(u: Array, v: Array) -> State:
        margin = 0.5 - abs(u)
        k = lax.floor((2 * a / margin + b) * u + (mean + 0.5))
        under = lax.log(v * hat_scale / (a / (margin * margin) + b)) <= log_binomial_weight(k, n, p) - peak
        return k, ((margin >= 0.07) & (v <= squeeze)) | ((k >= 0) & (k <= n) & under)

    return _transformed_rejection(key, needed, p.dtype, propose)


def _binomials(key: Array, n: Array, p: Array, shape: Shape) -> Array:
    n, p = lax.stop_gradient(n), lax.stop_gradient(p)
    rarer = lax.min(p, 1 - p)
    valid = (n >= 0) & (rarer >= 0)
    ordinary = valid & (n < math.inf) & (rarer > 0)
    large, n = ordinary & (n * rarer > _SMALL_MEAN), lax.floor(n)

    def trials_to_success(key: Array) -> tuple[Array, Array]:
        drawn, key = children(key, 2)
        return key, lax.ceil(lax.log(unit_floats(drawn, shape, p.dtype)) / lax.log1p(-select(ordinary, rarer, 0.5)))

    few = _count_arrivals(key, select(ordinary & ~large, n, -1), shape, trials_to_success)
    many = _large_binomial(key, select(large, n, 1e4), select(large, rarer, 0.5), jnp.broadcast_to(large, shape))
    rare = select(large, many, few)
    counts = select(n < math.inf, select(p < 0.5, rare, n - rare), select(p > 0, n, 0))
    return select(valid, counts, math.nan)


def binomial(key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """The number of successes in `n` trials of probability `p`, as floats. Impossible parameters give NaN."""
    dtype, p = result_dtype("binomial", dtype), weights(as_array(p))
    shape, (n, p) = parameters("binomial", shape, p.dtype, n, p)
    return convert(_binomials(one_key("binomial", key), n, p, shape), dtype)


def multinomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, *, shape: Any = None, dtype: Any = None, unroll: int | bool = 1
) -> Array:
    """How `n` trials fall among outcomes with probabilities `p`, along the last axis. `shape` includes that axis."""
    key = one_key("multinomial", key)
    n, p = promote_dtypes_inexact(widened(as_array(n)), widened(as_array(p)))
    if not p.ndim:
        raise ValueError(f"{here()}: multinomial needs a vector of probabilities, but got a scalar.")
    dtype = dtypes.default_float() if dtype is None else dtypes.requested(dtype, "multinomial")
    shape = result_shape("multinomial", shape, p.shape, (*n.shape, 1))
    p = jnp.moveaxis(jnp.broadcast_to(p, shape), -1, 0)
    left = lax.cumsum(p, 0, reverse=True)
    shares = jnp.clip(p / select(left == 0, 1, left), 0, 1)

    def take_share(trials: Array, outcome: State) -> tuple[Array, Array]:
        count = _binomials(outcome[0], trials, outcome[1], shape[:-1])
        return trials - count, count

    trials = jnp.broadcast_to(convert(n, p.dtype), shape[:-1])
    counts = lax.scan(take_share, trials, (draw_keys(key, shape[-1:]), shares), unroll=unroll)[1]
    return convert(jnp.moveaxis(counts, 0, -1), dtype)
