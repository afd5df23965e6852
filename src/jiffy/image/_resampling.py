"""Separable resampling: one matrix of weights for each axis. Pixel `i` covers the interval from `i` to `i + 1`.

The weights are written once for `xp`, which is NumPy when the scale is a constant and `jiffy.numpy` when it is not.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.image._taps import Taps, resample_p
from jiffy.image._weighted_sums import weighted_sum
from jiffy.numpy._arguments import as_indices, check_choice
from jiffy.numpy._promotion import as_axes, ensure_array, promote_dtypes_inexact, widened

_NEGLIGIBLE_WEIGHT = 1e-4  # An output pixel whose weights sum to less has no input under its filter.
_EDGE_PIXELS = 2  # How far PyTorch's cubic filter reaches past the border, where it repeats the edge.


class ResizeMethod(enum.Enum):
    """The filters that `resize` and `scale_and_translate` can use."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        """The method with this name, such as "bilinear"."""
        check_choice("resize", "method", s, _METHOD_NAMED)
        return _METHOD_NAMED[s]


_METHOD_NAMED = {
    "nearest": ResizeMethod.NEAREST,
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), ResizeMethod.LINEAR),
    "lanczos3": ResizeMethod.LANCZOS3,
    "lanczos5": ResizeMethod.LANCZOS5,
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), ResizeMethod.CUBIC),
    **dict.fromkeys(("cubic-pytorch", "bicubic-pytorch"), ResizeMethod.CUBIC_PYTORCH),
    "area": ResizeMethod.AREA,
}


def _triangle(xp: Any, distance: Any) -> Any:
    return 1 - distance


def _lanczos(radius: int, xp: Any, distance: Any) -> Any:
    return xp.sinc(distance) * xp.sinc(distance / radius)


def _cubic(slope: float, xp: Any, distance: Any) -> Any:
    """Keys's cubic convolution kernel (1981), which has this slope at distance 1."""
    near = (distance - 1) * (((slope + 2) * distance - 1) * distance - 1)
    far = slope * (distance - 1) * (distance - 2) ** 2
    return xp.where(distance < 1, near, far)


# Each with its radius.
_KERNELS: dict[ResizeMethod, tuple[int, Any]] = {
    ResizeMethod.LINEAR: (1, _triangle),
    ResizeMethod.LANCZOS3: (3, partial(_lanczos, 3)),
    ResizeMethod.LANCZOS5: (5, partial(_lanczos, 5)),
    ResizeMethod.CUBIC: (2, partial(_cubic, -0.5)),
    ResizeMethod.CUBIC_PYTORCH: (2, partial(_cubic, -0.5)),
}


def _weights(xp: Any, size: int, new_size: int, scale: Any, shift: Any, method: ResizeMethod, antialias: bool) -> Any:
    """How much each input pixel (a row) adds to each output pixel (a column)."""
    margin = _EDGE_PIXELS if method is ResizeMethod.CUBIC_PYTORCH and not antialias else 0
    samples = ((xp.arange(new_size, dtype=scale.dtype) + 0.5 - shift) / scale)[None, :]
    centers = xp.arange(-margin, size + margin, dtype=scale.dtype)[:, None] + 0.5
    footprint = 1 / xp.abs(scale)
    if method is ResizeMethod.AREA:
        overlap = xp.minimum(samples + footprint / 2, centers + 0.5) - xp.maximum(
            samples - footprint / 2, centers - 0.5
        )
        near, weights = overlap >= 0, xp.maximum(overlap, 0) / xp.minimum(footprint, 1)
    else:
        radius, kernel = (2, partial(_cubic, -0.75)) if margin else _KERNELS[method]
        distance = xp.abs(samples - centers) / (xp.maximum(footprint, 1) if antialias else 1)
        near = distance < radius
        weights = xp.where(near, kernel(xp, distance), 0)
    total = xp.sum(weights, axis=0, keepdims=True)
    used = xp.abs(total) > _NEGLIGIBLE_WEIGHT
    if not margin:
        used &= (samples >= 0) & (samples <= size)
    # Selecting again keeps a far pixel that is NaN out of the gradient in the scale and the shift.
    weights = xp.where(used & near, weights / xp.where(used, total, 1), 0)
    if not margin:
        return weights
    pixels, before, after = np.arange(size)[:, None], weights[:margin].sum(0), weights[-margin:].sum(0)
    return weights[margin:-margin] + xp.where(pixels == 0, before, 0) + xp.where(pixels == size - 1, after, 0)


@lru_cache(maxsize=64)
def _taps(size: int, new_size: int, method: ResizeMethod, antialias: bool) -> Taps:
    matrix = _weights(np, size, new_size, np.float64(new_size / size), 0, method, antialias)
    # A weight that only rounding has kept from 0 would carry a NaN one pixel too far.
    inputs, outputs = np.nonzero(abs(matrix) > 4 * size * np.finfo(float).eps)
    return Taps(inputs, outputs, matrix[inputs, outputs], (size, new_size))


def _resample(x: Array, weights: dict[int, Array], precision: Any) -> Array:
    result = widened(x)
    # The axis that shrinks most goes first, so that the later products are as small as they can be.
    for axis in sorted(weights, key=lambda axis: weights[axis].shape[1] / max(x.shape[axis], 1)):
        matrix = jnp.expand_dims(weights[axis], [each for each in range(x.ndim + 1) if each not in (axis, axis + 1)])
        result = weighted_sum(jnp.expand_dims(result, axis + 1), matrix, (axis,), precision).squeeze(axis)
    return convert(result, x.dtype)


def _arguments(function: str, image: ArrayLike, shape: Any, method: Any) -> tuple[Array, Shape, ResizeMethod]:
    x, shape = ensure_array(function, image), as_shape(shape)
    if len(shape) != x.ndim or min(shape, default=0) < 0:
        raise ValueError(f"{here()}: {function} needs a size for each axis of shape {x.shape}, but got {shape}.")
    return x, shape, method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)


@compiled_when_large("image", "shape", cost=2)
def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = lax.Precision.HIGHEST,
) -> Array:
    """Resample to a new shape, which lists every axis. `antialias` widens the filter along axes that shrink."""
    x, shape, method = _arguments("resize", image, shape, method)
    if method is not ResizeMethod.NEAREST:
        (x,) = promote_dtypes_inexact(x)
    if not x.size or 0 in shape:
        return jnp.zeros(shape, x.dtype)
    changes = [(axis, size, new) for axis, (size, new) in enumerate(zip(x.shape, shape)) if size != new]
    if method is ResizeMethod.NEAREST:
        for axis, size, new in changes:
            x = jnp.take(x, as_indices((2 * np.arange(new) + 1) * size // (2 * new)), axis, mode="clip")
        return x
    result, precision = widened(x), tuple(precision) if type(precision) is list else precision
    # Resampling the last axis takes single elements, so it is done while the image is smallest.
    for axis, size, new in sorted(
        changes, key=lambda change: (change[2] > change[1], change[0] * (-1) ** (change[2] > change[1]))
    ):
        result = resample_p.bind(result, taps=_taps(size, new, method, bool(antialias)), axis=axis, precision=precision)
    return convert(result, x.dtype)


def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = lax.Precision.HIGHEST,
) -> Array:
    """Resample so that position `p` along each spatial axis moves to `p * scale + translation`.

    Output pixels that come from outside the image are 0. The result is differentiable in all three arrays.
    """
    x, shape, method = _arguments("scale_and_translate", image, shape, method)
    if method is ResizeMethod.NEAREST:
        raise ValueError(f"{here()}: scale_and_translate has no nearest-neighbour method. Use 'linear' or another.")
    (x,), axes = promote_dtypes_inexact(x), as_axes(spatial_dims, x.ndim)
    scale, translation = map(widened, promote_dtypes_inexact(jnp.asarray(scale), jnp.asarray(translation)))
    if scale.shape != (len(axes),) or translation.shape != (len(axes),):
        raise ValueError(f"{here()}: scale and translation need one number for each of the {len(axes)} spatial axes.")
    if any(size != shape[axis] for axis, size in enumerate(x.shape) if axis not in axes):
        raise ValueError(f"{here()}: only the spatial axes {axes} can change size, but {x.shape} is to become {shape}.")
    weights = {
        axis: _weights(jnp, x.shape[axis], shape[axis], scale[position], translation[position], method, antialias)
        for position, axis in enumerate(axes)
    }
    return _resample(x, weights, precision)
