"""The gamma distribution and those made from it. Samples are differentiable in the parameters."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.custom.custom_derivatives import custom_jvp
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import widened
from jiffy.random._arguments import check_method, parameters, result_dtype, result_shape
from jiffy.random._continuous import random_signs, standard_normals
from jiffy.random._keys import one_key
from jiffy.random._retrying import State, while_any
from jiffy.random._streams import child, children, draw_keys
from jiffy.random._uniform import unit_floats


def _accepted_cubes(keys: Array, shifted: Array) -> Array:
    """Marsaglia and Tsang (2000): `shifted` times the result is gamma with shape `shifted + 1/3`.

    Each element has its own chain of keys, one per round. Within a round, a second chain redraws the normal number
    while the cube's root is not positive. One loop advances whichever chain an element is waiting on.
    """
    spread, dtype = (1 / 3) / lax.sqrt(shifted), shifted.dtype

    def attempt(round_keys: Array, normal_keys: Array, cubes: Array, pending: Array) -> State:
        normals = standard_normals(child(normal_keys, 1, 2), (), dtype)
        unit = unit_floats(child(round_keys, 2, 3), (), dtype)
        root, square = 1 + normals * spread, normals * normals
        cube, redraw = root * root * root, root <= 0
        outside_squeeze = unit >= 1 - 0.0331 * square * square
        rejected = outside_squeeze & (lax.log(unit) >= square / 2 + shifted * (1 - cube + lax.log(cube)))
        next_round = child(round_keys, 0, 3)
        return (
            select(redraw, round_keys, next_round),
            select(redraw, child(normal_keys, 0, 2), child(next_round, 1, 3)),
            select(pending, cube, cubes),
            pending & (redraw | rejected),
        )

    start = (keys, child(keys, 1, 3), jnp.ones(keys.shape, dtype), jnp.ones(keys.shape, bool))
    return while_any(lambda *values: values[-1], attempt, start)[2]


@partial(custom_jvp, nondiff_argnums=(2,))
def _gamma_per_key(keys: Array, alpha: Array, in_logs: bool) -> Array:
    # A shape below 1 is raised by 1, and the sample is then scaled by a power of a uniform number.
    raised = alpha < 1
    shifted = select(alpha >= 0, select(raised, alpha + 1, alpha) - 1 / 3, math.nan)
    loop_keys, scale_keys = children(keys, 2)
    cubes, unit = _accepted_cubes(loop_keys, shifted), unit_floats(scale_keys, (), alpha.dtype)
    if in_logs:
        return lax.log(shifted) + lax.log(cubes) + select(raised & (unit > 0), lax.log1p(-unit) / alpha, 0)
    return shifted * cubes * select(raised, lax.pow(1 - unit, 1 / alpha), 1)


@_gamma_per_key.defjvp
def _gamma_jvp(in_logs: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    keys, alpha = primals
    result = _gamma_per_key(keys, alpha, in_logs)
    alpha = jnp.broadcast_to(alpha, result.shape)
    if not in_logs:
        return result, lax.random_gamma_grad(alpha, result) * tangents[1]
    # For a tiny sample, which may underflow, the distribution function is x ** alpha / Gamma(alpha + 1).
    tiny = result < math.log(dtypes.finfo(result.dtype).eps)
    sample = lax.exp(select(tiny, 0, result))
    slope = select(tiny, (lax.digamma(alpha + 1) - result) / alpha, lax.random_gamma_grad(alpha, sample) / sample)
    return result, slope * tangents[1]


def _gammas(key: Array, alpha: Array, shape: Shape, in_logs: bool = False) -> Array:
    """Samples in alpha's dtype, or in float32 if that is narrower: the acceptance test needs the digits."""
    return _gamma_per_key(draw_keys(key, shape), widened(alpha), in_logs)


def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> Array:
    """Gamma numbers of shape parameter `a` and scale 1."""
    check_method("gamma", method)
    dtype = result_dtype("gamma", dtype)
    shape, (a,) = parameters("gamma", shape, dtype, a)
    return laid_out(convert(_gammas(one_key("gamma", key), a, shape), dtype), out_sharding)


def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> Array:
    """The logarithms of `gamma`'s numbers, which stay accurate where a small `a` makes those underflow."""
    check_method("loggamma", method)
    dtype = result_dtype("loggamma", dtype)
    shape, (a,) = parameters("loggamma", shape, dtype, a)
    return laid_out(convert(_gammas(one_key("loggamma", key), a, shape, in_logs=True), dtype), out_sharding)


def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> Array:
    """Numbers in [0, 1] with density proportional to x ** (a - 1) * (1 - x) ** (b - 1)."""
    check_method("beta", method)
    dtype = result_dtype("beta", dtype)
    shape, (a, b) = parameters("beta", shape, dtype, a, b)
    a_key, b_key = children(one_key("beta", key), 2)
    samples = convert(lax.logistic(_gammas(a_key, a, shape, True) - _gammas(b_key, b, shape, True)), dtype)
    return laid_out(samples, out_sharding)


def dirichlet(
    key: ArrayLike, alpha: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: Any = None
) -> Array:
    """Probability vectors along the last axis, with concentrations `alpha`. `shape` leaves that axis out."""
    dtype, alpha = result_dtype("dirichlet", dtype), as_array(alpha)
    if not alpha.ndim:
        raise ValueError(f"{here()}: dirichlet needs a vector of concentrations, but got a scalar.")
    shape = result_shape("dirichlet", shape, alpha.shape[:-1]) + alpha.shape[-1:]
    shape, (alpha,) = parameters("dirichlet", shape, dtype, alpha)
    logs = widened(_gammas(one_key("dirichlet", key), alpha, shape, in_logs=True))
    weights = lax.exp(logs - lax.stop_gradient(logs).max(-1, keepdims=True, initial=-math.inf))
    return laid_out(convert(weights / weights.sum(-1, keepdims=True), dtype), out_sharding)


def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> Array:
    """Chi-squared numbers with `df` degrees of freedom."""
    check_method("chisquare", method)
    dtype = result_dtype("chisquare", dtype)
    shape, (df,) = parameters("chisquare", shape, dtype, df)
    return laid_out(convert(2 * _gammas(one_key("chisquare", key), df / 2, shape), dtype), out_sharding)


def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The ratio of two chi-squared numbers, each divided by its degrees of freedom."""
    dtype = result_dtype("f", dtype)
    shape, degrees = parameters("f", shape, dtype, dfnum, dfden)
    bottom, top = (
        _gammas(each, df / 2, shape, in_logs=True) - lax.log(widened(df))
        for each, df in zip(children(one_key("f", key), 2), reversed(degrees))
    )
    return laid_out(convert(lax.exp(top - bottom), dtype), out_sharding)


def t(key: ArrayLike, df: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Student's t numbers with `df` degrees of freedom."""
    dtype = result_dtype("t", dtype)
    shape, (df,) = parameters("t", shape, dtype, df)
    normal_key, gamma_key = children(one_key("t", key), 2)
    stretch = lax.sqrt(widened(df) / 2 / _gammas(gamma_key, df / 2, shape))
    return laid_out(convert(standard_normals(normal_key, shape, stretch.dtype) * stretch, dtype), out_sharding)


def generalized_normal(
    key: ArrayLike, p: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None
) -> Array:
    """Numbers with density proportional to exp(-|x| ** p)."""
    dtype = result_dtype("generalized_normal", dtype)
    shape, (p,) = parameters("generalized_normal", shape, dtype, p)
    size_key, sign_key = children(one_key("generalized_normal", key), 2)
    sizes = lax.exp(_gammas(size_key, 1 / widened(p), shape, in_logs=True) / widened(p))
    return laid_out(random_signs(sign_key, shape, dtype) * convert(sizes, dtype), out_sharding)
