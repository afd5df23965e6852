"""The functions of `jiffy.numpy.fft`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import check_choice, static_count
from jiffy.numpy._conversion import place
from jiffy.numpy._promotion import as_axes, ensure_array, refuse_complex, widened

Sizes = Sequence[int] | None

_MAX_AXES = 3  # The most that one `lax.fft` transforms.
_OTHER_DIRECTION = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def opposite_norm(function: str, norm: str | None) -> str:
    """The `norm` under which the inverse transform is scaled as the forward one is under this one."""
    check_choice(function, "norm", norm, _OTHER_DIRECTION)
    return _OTHER_DIRECTION[norm]


def axes_for_sizes(function: str, s: Sizes, axes: Any, ndim: int) -> tuple[int, ...]:
    """The axes to transform: those given, or the last ones that `s` has sizes for, or all."""
    axes = as_axes(range(-len(s), 0) if axes is None and s is not None else axes, ndim)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{here()}: {function} got {len(s)} sizes for {len(axes)} axes.")
    return axes


def fit_last_axes(x: Array, sizes: Sequence[int]) -> Array:
    """Cut or zero-pad the last axes to these sizes."""
    shape = (*x.shape[: x.ndim - len(sizes)], *sizes)
    if shape == x.shape:
        return x
    x = lax.slice(x, (0,) * x.ndim, tuple(map(min, shape, x.shape)))
    return jnp.pad(x, [(0, wanted - size) for wanted, size in zip(shape, x.shape)])


def _over_last_axes(x: Array, kind: str, lengths: tuple[int, ...]) -> Array:
    if len(lengths) <= _MAX_AXES:
        return lax.fft(x, lax.FftType[kind], lengths)
    # The real axis is the last: it goes first on the way to a spectrum, and last on the way back.
    if kind != "IRFFT":
        x = _over_last_axes(x, kind, lengths[1:])
    x = jnp.swapaxes(x, -len(lengths), -1)
    x = jnp.swapaxes(_over_last_axes(x, kind.replace("R", ""), lengths[:1]), -len(lengths), -1)
    return _over_last_axes(x, kind, lengths[1:]) if kind == "IRFFT" else x


@fresh_results
def _transform(function: str, kind: str, a: ArrayLike, s: Sizes, axes: Any, norm: str | None) -> Array:
    check_choice(function, "norm", norm, _OTHER_DIRECTION)
    x = ensure_array(function, a)
    if kind == "RFFT":
        x = widened(convert(refuse_complex(function, x, ValueError), dtypes.to_inexact(x.dtype)))
    else:
        x = convert(x, dtypes.to_complex(x.dtype))
    axes = axes_for_sizes(function, s, axes, x.ndim)
    if not axes:
        if kind.endswith("RFFT"):
            raise ValueError(f"{here()}: {function} needs at least one axis to transform.")
        return x
    lengths = [x.shape[axis] for axis in axes] if s is None else list(as_shape(s))
    if s is None and kind == "IRFFT":
        lengths[-1] = max(2 * (lengths[-1] - 1), 0)
    # An empty array has an empty transform, unless that is half a spectrum, which always holds frequency zero.
    if min(lengths) < 1 and (s is not None or x.size or (kind == "RFFT" and not lengths[-1])):
        raise ValueError(f"{here()}: {function} needs at least one point along each axis, but has {lengths}.")
    last = tuple(range(-len(axes), 0))
    sizes = [*lengths[:-1], lengths[-1] // 2 + 1] if kind == "IRFFT" and lengths[-1] else lengths
    result = _over_last_axes(fit_last_axes(jnp.moveaxis(x, axes, last), sizes), kind, tuple(lengths))
    if norm in ("ortho", "forward") and result.size:
        factor = math.prod(lengths) ** (0.5 if norm == "ortho" else 1.0)
        result = result * (factor if kind.startswith("I") else 1 / factor)
    return jnp.moveaxis(result, last, axes)


def _along_axis(function: str, kind: str, a: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    if axis is None or isinstance(axis, (tuple, list)):
        raise ValueError(f"{here()}: {function} transforms one axis, but got {axis}. Use fftn or its relatives.")
    return _transform(function, kind, a, None if n is None else (n,), (axis,), norm)


def _in_plane(function: str, kind: str, a: ArrayLike, s: Sizes, axes: Sequence[int], norm: str | None) -> Array:
    if len(axes) != 2:
        raise ValueError(f"{here()}: {function} transforms two axes, but got {axes}.")
    return _transform(function, kind, a, s, axes, norm)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The Fourier transform along one axis."""
    return _along_axis("fft", "FFT", a, n, axis, norm)


def fft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The Fourier transform over two axes."""
    return _in_plane("fft2", "FFT", a, s, axes, norm)


def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The Fourier transform over several axes, or all."""
    return _transform("fftn", "FFT", a, s, axes, norm)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse Fourier transform along one axis."""
    return _along_axis("ifft", "IFFT", a, n, axis, norm)


def ifft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The inverse Fourier transform over two axes."""
    return _in_plane("ifft2", "IFFT", a, s, axes, norm)


def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse Fourier transform over several axes, or all."""
    return _transform("ifftn", "IFFT", a, s, axes, norm)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The non-negative frequencies of the Fourier transform of real input, along one axis."""
    return _along_axis("rfft", "RFFT", a, n, axis, norm)


def rfft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The non-negative frequencies of the Fourier transform of real input, over two axes."""
    return _in_plane("rfft2", "RFFT", a, s, axes, norm)


def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The non-negative frequencies of the Fourier transform of real input, over several axes, or all."""
    return _transform("rfftn", "RFFT", a, s, axes, norm)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real signal with these non-negative frequencies, along one axis."""
    return _along_axis("irfft", "IRFFT", a, n, axis, norm)


def irfft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The real signal with these non-negative frequencies, over two axes."""
    return _in_plane("irfft2", "IRFFT", a, s, axes, norm)


def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The real signal with these non-negative frequencies, over several axes, or all."""
    return _transform("irfftn", "IRFFT", a, s, axes, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum of a signal with Hermitian symmetry, given the signal's first half."""
    return _along_axis("hfft", "IRFFT", jnp.conj(ensure_array("hfft", a)), n, axis, opposite_norm("hfft", norm))


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first half of the Hermitian signal with this real spectrum."""
    return jnp.conj(_along_axis("ihfft", "RFFT", a, n, axis, opposite_norm("ihfft", norm)))


def _frequencies(function: str, cycles: np.ndarray, n: int, d: ArrayLike, dtype: Any, device: Any) -> Array:
    dtype, spacing = dtypes.requested(float if dtype is None else dtype, function), ensure_array(function, d)
    if (cycles.size and not n) or spacing.ndim or not dtypes.is_inexact(dtype):
        raise ValueError(f"{here()}: {function} needs at least one point, a scalar spacing and a float dtype.")
    wide = dtypes.float32 if dtypes.is_narrow_float(dtype) else dtype
    return place(convert(constant(cycles / n, wide) / convert(spacing, wide), dtype), device)


def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each element of `fft`'s result, for `n` samples that are `d` apart."""
    n = static_count("fftfreq", "n", n)
    return _frequencies("fftfreq", np.roll(np.arange(n) - n // 2, -(n // 2)), n, d, dtype, device)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each element of `rfft`'s result, for `n` samples that are `d` apart."""
    n = static_count("rfftfreq", "n", n)
    return _frequencies("rfftfreq", np.arange(n // 2 + 1), n, d, dtype, device)


@fresh_results
def _half_turn(function: str, x: ArrayLike, axes: Any, direction: int) -> Array:
    x = ensure_array(function, x)
    for axis in as_axes(axes, x.ndim):
        x = jnp.roll(x, direction * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: ArrayLike, axes: Any = None) -> Array:
    """Move the zero frequency to the middle of each axis."""
    return _half_turn("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: Any = None) -> Array:
    """Move the zero frequency from the middle of each axis back to its start."""
    return _half_turn("ifftshift", x, axes, -1)
