"""Continuous distributions that are a formula of uniform numbers."""

from __future__ import annotations

import math
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import concrete_value, is_readable
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import widened
from jiffy.random._arguments import parameters, result_dtype, wants_more_bits, working_dtype
from jiffy.random._keys import one_key
from jiffy.random._streams import children, draw_bits
from jiffy.random._uniform import positive_floats, rescaled, symmetric_floats, unit_floats

_SQRT2 = math.sqrt(2)
# Past this many standard deviations, erf is so near 1 that its inverse has few values left to give.
_TAIL, _NARROW_TAIL = 3.0, 1.0


def standard_normals(keys: Array, shape: Shape, dtype: DType) -> Array:
    return lax.erf_inv(symmetric_floats(keys, shape, dtype)) * _SQRT2


def standard_exponentials(keys: Array, shape: Shape, dtype: DType) -> Array:
    return -lax.log1p(-unit_floats(keys, shape, dtype))


def random_signs(key: Array, shape: Shape, dtype: DType) -> Array:
    heads = unit_floats(key, shape, dtypes.default_float()) < 0.5
    return select(heads, convert(1, dtype), convert(-1, dtype))


def _finer_normals(keys: Array, shape: Shape, dtype: DType) -> Array:
    """The top bit of a word is the sign. The others count towards the end of the tail, where floats are densest."""
    from jiffy._probability.normal import ndtri  # Late, because few samplers need it.

    word, working = (dtypes.uint64, dtype) if dtype == dtypes.float64 else (dtypes.uint32, dtypes.float32)
    bits, half = draw_bits(keys, shape, word), 2 ** (8 * word.itemsize - 1)
    lower = ndtri((convert(el.and_(el.not_(bits), half - 1), working) + 0.5) * (0.5 / half))
    return convert(select(el.lt(bits, half), -lower, lower), dtype)


def _check_mode(function: str, mode: str | None, *supported: str) -> None:
    if mode is not None and mode not in supported:
        error = NotImplementedError if mode in ("high", "highest") else ValueError
        raise error(f"{here()}: {function} has the mode {' or '.join(map(repr, supported))}, but not {mode!r}.")


def normal(
    key: ArrayLike, shape: Any = (), dtype: Any = None, mode: str | None = None, *, out_sharding: Any = None
) -> Array:
    """Normal numbers of mean 0 and variance 1. Complex ones have half of that variance in each part.

    With `mode="high"`, every bit that is drawn counts, and so the tails reach farther.
    """
    _check_mode("normal", mode, "low", "high")
    draw = _finer_normals if mode == "high" else standard_normals
    key, shape, dtype = one_key("normal", key), as_shape(shape), result_dtype("normal", dtype, "fc")
    if dtypes.kind(dtype) == "f":
        return laid_out(draw(key, shape, dtype), out_sharding)
    real, imaginary = (draw(each, shape, dtypes.to_real(dtype)) / _SQRT2 for each in children(key, 2))
    return laid_out(lax.complex(real, imaginary), out_sharding)


def _upper_tail_quantile(unit: Array, low: Array, high: Array) -> Array:
    from jiffy._probability.normal import ndtr, ndtri  # Late, because few samplers need it.

    # Where even the tail's mass underflows, its shape is close to that of x * exp(-x * x / 2).
    reach = math.sqrt(-2 * math.log(dtypes.finfo(unit.dtype).tiny)) - 2
    near, far = lax.min(low, reach), lax.min(high, low + 2 * reach)
    mass = ndtr(-near) * (1 - unit) + ndtr(-far) * unit
    remote = lax.sqrt(low * low - 2 * lax.log1p(unit * lax.expm1((low - far) * (low + far) / 2)))
    return select(low < reach, -ndtri(mass), remote)


def _truncated_quantile(unit: Array, low: Array, high: Array) -> Array:
    def central(low: Array, high: Array) -> Array:
        level = rescaled(unit, lax.erf(low / _SQRT2), lax.erf(high / _SQRT2))
        # With a far bound, the first and last levels round to -1 and 1, whose quantiles are infinite.
        inmost = 1 - float(dtypes.finfo(unit.dtype).epsneg)
        return lax.erf_inv(select(abs(level) >= 1, lax.sign(level) * inmost, level)) * _SQRT2

    start = _NARROW_TAIL if dtypes.is_narrow_float(unit.dtype) else _TAIL
    bounds = [concrete_value(bound) for bound in (low, high)]
    if all(
        b is not None and is_readable(b) and not (side * b.__array__() > start).any()
        for b, side in zip(bounds, (1, -1))
    ):
        return central(low, high)
    # Each formula gets harmless bounds where the other is used, so that its derivative there is not NaN.
    mirrored = high < -start
    in_tail = mirrored | (low > start)
    near = widened(select(in_tail, select(mirrored, -high, low), _TAIL))
    far = widened(select(in_tail, select(mirrored, -low, high), _TAIL + 1))
    level = select(mirrored, 1 - widened(unit) - float(dtypes.finfo(unit.dtype).eps), widened(unit))
    tail = convert(_upper_tail_quantile(level, near, far), unit.dtype)
    return select(in_tail, select(mirrored, -tail, tail), central(select(in_tail, -1, low), select(in_tail, 1, high)))


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    mode: str = "low",
    out_sharding: Any = None,
) -> Array:
    """Standard normal numbers conditioned to lie strictly between `lower` and `upper`."""
    _check_mode("truncated_normal", mode, "low")
    key, dtype = one_key("truncated_normal", key), result_dtype("truncated_normal", dtype)
    shape, (low, high) = parameters("truncated_normal", shape, dtype, lower, upper)
    samples = _truncated_quantile(unit_floats(key, shape, dtype), low, high)
    infinity = convert(math.inf, dtype)
    least, most = lax.nextafter(lax.stop_gradient(low), infinity), lax.nextafter(lax.stop_gradient(high), -infinity)
    return laid_out(lax.clamp(least, samples, most), out_sharding)


def lognormal(
    key: ArrayLike, sigma: ArrayLike = 1.0, shape: Any = None, dtype: Any = None, *, out_sharding: Any = None
) -> Array:
    """Numbers whose logarithm is normal, with mean 0 and standard deviation `sigma`."""
    dtype = result_dtype("lognormal", dtype, "fc")
    shape, (sigma,) = parameters("lognormal", shape, working_dtype(dtype), sigma)
    samples = lax.exp(normal(one_key("lognormal", key), shape, sigma.dtype) * sigma)
    return laid_out(convert(samples, dtype), out_sharding)


def exponential(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Exponential numbers of mean 1."""
    key, dtype = one_key("exponential", key), result_dtype("exponential", dtype)
    return laid_out(convert(standard_exponentials(key, as_shape(shape), working_dtype(dtype)), dtype), out_sharding)


def _finest_gumbels(key: Array, shape: Shape, dtype: DType) -> Array:
    """Two words make one long fraction. Its distance from the nearer of 0 and 1 keeps its digits in either tail."""
    step = 2.0 ** -(8 * dtype.itemsize)
    high, low = draw_bits(key, (2, *shape), dtypes.to_dtype(f"u{dtype.itemsize}"))
    is_small = lax.clz(high) > 0
    high, low = (convert(select(is_small, word, ~word), dtype) for word in (high, low))
    distance = (high + select(is_small, lax.max(low, 0.5), low + 1) * step) * step
    return -lax.log(-select(is_small, lax.log1p(-distance), lax.log(distance)))


def gumbel(
    key: ArrayLike, shape: Any = (), dtype: Any = None, mode: str | None = None, *, out_sharding: Any = None
) -> Array:
    """Standard Gumbel numbers. `mode="high"` draws twice the bits, to reach twice as far into the upper tail.

    `mode="highest"` spends those bits on both tails.
    """
    key, shape, dtype = one_key("gumbel", key), as_shape(shape), result_dtype("gumbel", dtype)
    working = working_dtype(dtype)
    if mode == "highest":
        return laid_out(convert(_finest_gumbels(key, shape, working), dtype), out_sharding)
    if not (settings.high_dynamic_range_gumbel if mode is None else wants_more_bits("gumbel", mode)):
        return laid_out(convert(-lax.log(-lax.log(positive_floats(key, shape, working))), dtype), out_sharding)
    limits = dtypes.finfo(working)
    coarse, fine = unit_floats(key, (2, *shape), working)
    refined = select(coarse < 0.5, coarse + fine * float(limits.eps) + float(limits.tiny), coarse)
    return laid_out(convert(-lax.log(-lax.log1p(-refined)), dtype), out_sharding)


def laplace(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Numbers with density exp(-|x|) / 2."""
    key, dtype = one_key("laplace", key), result_dtype("laplace", dtype)
    signed = symmetric_floats(key, as_shape(shape), working_dtype(dtype))
    return laid_out(convert(lax.log1p(-abs(signed)) * lax.sign(signed), dtype), out_sharding)


def logistic(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Numbers whose distribution function is the sigmoid."""
    key, dtype = one_key("logistic", key), result_dtype("logistic", dtype)
    unit = positive_floats(key, as_shape(shape), working_dtype(dtype))
    return laid_out(convert(lax.log(unit) - lax.log1p(-unit), dtype), out_sharding)


def cauchy(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Standard Cauchy numbers."""
    key, dtype = one_key("cauchy", key), result_dtype("cauchy", dtype)
    unit = unit_floats(key, as_shape(shape), working_dtype(dtype))
    inside = rescaled(unit, convert(float(dtypes.finfo(unit.dtype).eps), unit.dtype), convert(1, unit.dtype))
    return laid_out(convert(lax.tan((inside - 0.5) * math.pi), dtype), out_sharding)


def pareto(key: ArrayLike, b: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Numbers from 1 up, which exceed x with probability x ** -b."""
    dtype = result_dtype("pareto", dtype)
    shape, (b,) = parameters("pareto", shape, working_dtype(dtype), b)
    samples = lax.exp(standard_exponentials(one_key("pareto", key), shape, b.dtype) / b)
    return laid_out(convert(samples, dtype), out_sharding)


def weibull_min(
    key: ArrayLike, scale: ArrayLike, concentration: ArrayLike, shape: Any = (), dtype: Any = None
) -> Array:
    """Numbers that exceed x with probability exp(-(x / scale) ** concentration)."""
    key, dtype = one_key("weibull_min", key), result_dtype("weibull_min", dtype)
    draws = standard_exponentials(key, as_shape(shape), working_dtype(dtype))
    samples = jnp.power(draws, 1.0 / widened(as_array(concentration))) * widened(as_array(scale))
    return convert(samples, jnp.result_type(dtype, scale, concentration)) if draws.dtype != dtype else samples


def rayleigh(
    key: ArrayLike, scale: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: Any = None
) -> Array:
    """The length of a normal vector in two dimensions, each of standard deviation `scale`."""
    dtype = result_dtype("rayleigh", dtype)
    shape, (scale,) = parameters("rayleigh", shape, working_dtype(dtype), scale)
    samples = lax.sqrt(-2 * lax.log(positive_floats(one_key("rayleigh", key), shape, scale.dtype))) * scale
    return laid_out(convert(samples, dtype), out_sharding)


def maxwell(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """The length of a standard normal vector in three dimensions."""
    key, dtype = one_key("maxwell", key), result_dtype("maxwell", dtype)
    vectors = standard_normals(key, (*as_shape(shape), 3), working_dtype(dtype))
    return laid_out(convert(lax.sqrt(jnp.sum(vectors * vectors, axis=-1)), dtype), out_sharding)


def double_sided_maxwell(key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Maxwell numbers with a random sign, scaled and shifted. The parameters' axes follow `shape`."""
    dtype = result_dtype("double_sided_maxwell", dtype)
    own_shape = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale))
    shape = (as_shape(shape) or own_shape) + own_shape
    size_key, sign_key = children(one_key("double_sided_maxwell", key), 2)
    return random_signs(sign_key, shape, dtype) * maxwell(size_key, shape, dtype) * scale + loc


def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Numbers whose density rises in a line from `left` to `mode`, and falls in a line to `right`."""
    dtype = result_dtype("triangular", dtype)
    shape, (left, mode, right) = parameters("triangular", shape, working_dtype(dtype), left, mode, right)
    unit, width = unit_floats(one_key("triangular", key), shape, left.dtype), right - left
    rising = unit < (mode - left) / width
    distance = lax.sqrt(select(rising, unit * (mode - left), (1 - unit) * (right - mode)) * width)
    return laid_out(convert(select(rising, left + distance, right - distance), dtype), out_sharding)


def wald(key: ArrayLike, mean: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Inverse Gaussian numbers with this mean and a shape parameter of 1."""
    dtype = result_dtype("wald", dtype)
    shape, (mean,) = parameters("wald", shape, working_dtype(dtype), mean)
    normal_key, coin_key = children(one_key("wald", key), 2)
    # Michael, Schucany and Haas (1976). The two roots are mean / ratio and mean * ratio, and neither cancels.
    half = mean * lax.square(standard_normals(normal_key, shape, mean.dtype)) / 2
    ratio = 1 + half + lax.sqrt(half * (half + 2))
    samples = select(unit_floats(coin_key, shape, mean.dtype) <= ratio / (ratio + 1), mean / ratio, mean * ratio)
    return laid_out(convert(samples, dtype), out_sharding)
