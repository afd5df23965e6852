"""Ways to fill a layer's first weights. An initializer is a function of `(key, shape, dtype)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jiffy.numpy as jnp
from jiffy import lax, random
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._recipes import pickled_as_call
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import as_axes

__all__ = [
    "Initializer", "constant", "delta_orthogonal", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform",
    "kaiming_normal", "kaiming_uniform", "lecun_normal", "lecun_uniform", "normal", "ones", "orthogonal",
    "truncated_normal", "uniform", "variance_scaling", "xavier_normal", "xavier_uniform", "zeros",
]  # fmt: skip

# The standard deviations of real and complex standard normal numbers that are cut off at a magnitude of 2.
_TRUNCATED_DEVIATION = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2)))
_TRUNCATED_COMPLEX_DEVIATION = 0.95311164380491208

_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda inputs, outputs: inputs,
    "fan_out": lambda inputs, outputs: outputs,
    "fan_avg": lambda inputs, outputs: (inputs + outputs) / 2,
    "fan_geo_avg": lambda inputs, outputs: math.sqrt(inputs * outputs),
}


@runtime_checkable
class Initializer(Protocol):
    """The type of an initializer."""

    def __call__(self, key: Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> Array: ...


def _initializer(fill: Callable[[Array, Shape, DType], Array], default_dtype: Any) -> Initializer:
    def init(key: Array, shape: Any, dtype: Any = default_dtype, out_sharding: Any = None) -> Array:
        resolved = dtypes.default_float() if dtype is None else dtypes.canonicalize_dtype(dtype)
        return laid_out(fill(key, as_shape(shape), resolved), out_sharding)

    return init


def zeros(key: Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> Array:
    """The initializer that gives zeros."""
    return constant(0)(key, shape, dtype, out_sharding)


def ones(key: Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> Array:
    """The initializer that gives ones."""
    return constant(1)(key, shape, dtype, out_sharding)


@pickled_as_call
def constant(value: ArrayLike, dtype: Any = None) -> Initializer:
    """Weights that are `value`, broadcast to their shape."""
    return _initializer(lambda key, shape, dtype: jnp.full(shape, value, dtype), dtype)


@pickled_as_call
def uniform(scale: ArrayLike = 0.01, dtype: Any = None) -> Initializer:
    """Weights spread evenly over [0, scale)."""
    return _initializer(lambda key, shape, dtype: random.uniform(key, shape, dtype) * convert(scale, dtype), dtype)


@pickled_as_call
def normal(stddev: ArrayLike = 0.01, dtype: Any = None) -> Initializer:
    """Normal weights of mean 0."""
    return _initializer(lambda key, shape, dtype: random.normal(key, shape, dtype) * convert(stddev, dtype), dtype)


@pickled_as_call
def truncated_normal(
    stddev: ArrayLike = 0.01, dtype: Any = None, lower: ArrayLike = -2.0, upper: ArrayLike = 2.0
) -> Initializer:
    """Standard normal numbers between `lower` and `upper`, times `stddev`. The truncation leaves less spread."""

    def fill(key: Array, shape: Shape, dtype: DType) -> Array:
        return random.truncated_normal(key, lower, upper, shape, dtype) * convert(stddev, dtype)

    return _initializer(fill, dtype)


def _around_the_origin(key: Array, shape: Shape, dtype: DType, squared_radius: Callable[[Array], Array]) -> Array:
    """Complex numbers of uniform phase. `squared_radius` takes uniform numbers."""
    level, turn = (random.uniform(each, shape, dtypes.to_real(dtype)) for each in random.split(key))
    radius, angle = lax.sqrt(squared_radius(level)), turn * (2 * math.pi)
    return lax.complex(radius * lax.cos(angle), radius * lax.sin(angle))


def _with_variance(key: Array, shape: Shape, dtype: DType, distribution: str, variance: Array) -> Array:
    if distribution == "normal":
        return random.normal(key, shape, dtype) * lax.sqrt(variance)
    if dtypes.kind(dtype) != "c":
        if distribution == "uniform":
            return random.uniform(key, shape, dtype, -1) * lax.sqrt(3 * variance)
        return random.truncated_normal(key, -2, 2, shape, dtype) * (lax.sqrt(variance) / _TRUNCATED_DEVIATION)
    if distribution == "uniform":
        return _around_the_origin(key, shape, dtype, lambda level: 2 * level) * lax.sqrt(variance)
    truncated = _around_the_origin(key, shape, dtype, lambda level: -lax.log1p(level * math.expm1(-4)))
    return truncated * (lax.sqrt(variance) / _TRUNCATED_COMPLEX_DEVIATION)


@pickled_as_call
def variance_scaling(
    scale: ArrayLike,
    mode: str,
    distribution: str,
    in_axis: Any = -2,
    out_axis: Any = -1,
    batch_axis: Any = (),
    dtype: Any = None,
) -> Initializer:
    """Weights of mean 0 and variance `scale / fan`.

    `mode` chooses the fan: "fan_in", "fan_out", their mean "fan_avg" or their geometric mean "fan_geo_avg". Axes that
    are not input, output or batch axes, such as a convolution's window, count in both fans. `distribution` is "normal",
    "truncated_normal" or "uniform".
    """

    def fill(key: Array, shape: Shape, dtype: DType) -> Array:
        if mode not in _FANS:
            raise ValueError(f"{here()}: variance_scaling's mode is one of {', '.join(_FANS)}, not {mode!r}.")
        if distribution not in ("normal", "truncated_normal", "uniform"):
            raise ValueError(f"{here()}: variance_scaling has no distribution called {distribution!r}.")
        if len(shape) < 2 and in_axis == -2:
            raise ValueError(f"{here()}: weights of shape {shape} have no input and output axes. Give in_axis.")
        inputs, outputs, copies = (
            math.prod(shape[axis] for axis in as_axes(axes, len(shape))) for axes in (in_axis, out_axis, batch_axis)
        )
        per_copy = math.prod(shape) / (copies or 1)
        fan = _FANS[mode](per_copy / outputs, per_copy / inputs) if per_copy else 1
        return _with_variance(key, shape, dtype, distribution, convert(scale / fan, dtype))

    return _initializer(fill, dtype)


def glorot_normal(in_axis: Any = -2, out_axis: Any = -1, batch_axis: Any = (), dtype: Any = None) -> Initializer:
    """Truncated normal weights of variance 2 / (fan_in + fan_out) (Glorot and Bengio, 2010)."""
    return variance_scaling(1.0, "fan_avg", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def glorot_uniform(in_axis: Any = -2, out_axis: Any = -1, batch_axis: Any = (), dtype: Any = None) -> Initializer:
    """Uniform weights of variance 2 / (fan_in + fan_out) (Glorot and Bengio, 2010)."""
    return variance_scaling(1.0, "fan_avg", "uniform", in_axis, out_axis, batch_axis, dtype)


def he_normal(in_axis: Any = -2, out_axis: Any = -1, batch_axis: Any = (), dtype: Any = None) -> Initializer:
    """Truncated normal weights of variance 2 / fan_in (He, Zhang, Ren and Sun, 2015)."""
    return variance_scaling(2.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def he_uniform(in_axis: Any = -2, out_axis: Any = -1, batch_axis: Any = (), dtype: Any = None) -> Initializer:
    """Uniform weights of variance 2 / fan_in (He, Zhang, Ren and Sun, 2015)."""
    return variance_scaling(2.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


def lecun_normal(in_axis: Any = -2, out_axis: Any = -1, batch_axis: Any = (), dtype: Any = None) -> Initializer:
    """Truncated normal weights of variance 1 / fan_in (LeCun, Bottou, Orr and Müller, 1998)."""
    return variance_scaling(1.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def lecun_uniform(in_axis: Any = -2, out_axis: Any = -1, batch_axis: Any = (), dtype: Any = None) -> Initializer:
    """Uniform weights of variance 1 / fan_in (LeCun, Bottou, Orr and Müller, 1998)."""
    return variance_scaling(1.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


xavier_normal, xavier_uniform = glorot_normal, glorot_uniform
kaiming_normal, kaiming_uniform = he_normal, he_uniform


@pickled_as_call
def orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """A uniformly random orthogonal matrix times `scale`. Every axis but `column_axis` counts as rows."""

    def fill(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(f"{here()}: orthogonal weights need two axes or more, but the shape is {shape}.")
        axis = as_axis(column_axis, len(shape))
        rows = shape[:axis] + shape[axis + 1 :]
        matrix = random.orthogonal(key, math.prod(rows), (), dtype, shape[axis])
        return jnp.moveaxis(matrix.reshape(*rows, shape[axis]), -1, axis) * convert(scale, dtype)

    return _initializer(fill, dtype)


@pickled_as_call
def delta_orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """A convolution kernel that is orthogonal at its window's centre and 0 elsewhere (Xiao and others, 2018)."""

    def fill(key: Array, shape: Shape, dtype: DType) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-2] > shape[-1]:
            raise ValueError(
                f"{here()}: delta_orthogonal needs one to three window axes, then no more inputs than outputs, "
                f"but the shape is {shape}."
            )
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], dtype)
        return jnp.zeros(shape, dtype).at[tuple((size - 1) // 2 for size in shape[:-2])].set(matrix)

    return _initializer(fill, dtype)
