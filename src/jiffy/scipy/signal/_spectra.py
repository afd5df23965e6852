"""Spectra of overlapping, windowed segments: the short-time Fourier transform and Welch's method."""

from __future__ import annotations

import importlib
import itertools
from typing import Any, NamedTuple

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here, warn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.concrete import ConcreteArray, constant
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import along, as_indices, check_choice, known, static_count, static_int
from jiffy.numpy._fourier import fit_last_axes
from jiffy.numpy._promotion import ensure_arrays, kind_of, promote_args_inexact, promote_dtypes_inexact, widened

_DEFAULT_SEGMENT = 256
_UNCOVERED = 1e-10  # A sample whose squared window weights sum to less cannot be recovered.
_EXTENSIONS: dict[str | None, dict[str, str]] = {
    None: {},
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def _last(vector: Array, like: Array) -> Array:
    """A vector ready to combine with `like` along its last axis."""
    return along(convert(vector, like.dtype), like.ndim - 1, like.ndim)


def _without_line(x: Array) -> Array:
    # Centred positions are orthogonal to a constant, so the mean and the slope are fitted apart.
    positions = np.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2
    direction = _last(constant(positions / (np.linalg.norm(positions) or 1), x.dtype), x)
    x = x - jnp.mean(x, axis=-1, keepdims=True)
    return x - direction * jnp.sum(x * direction, axis=-1, keepdims=True)


def detrend(data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: None = None) -> Array:
    """Subtract the mean ("constant") or the best line ("linear"), fitted anew between the break points `bp`."""
    if overwrite_data:
        raise NotImplementedError(f"{here()}: detrend cannot overwrite its input, as arrays are immutable.")
    check_choice("detrend", "type", type, ("linear", "constant"))
    (data,) = promote_args_inexact("detrend", data)
    x = jnp.moveaxis(widened(data), axis, -1)
    if type == "constant":
        x = x - jnp.mean(x, axis=-1, keepdims=True)
    elif x.size:
        breaks = sorted({0, x.shape[-1], *known(bp, "Break points decide shapes.").ravel().tolist()})
        if breaks[0] < 0 or breaks[-1] > x.shape[-1]:
            raise ValueError(f"{here()}: detrend's break points must lie between 0 and {x.shape[-1]}, but are {bp}.")
        x = jnp.concatenate([_without_line(x[..., start:stop]) for start, stop in itertools.pairwise(breaks)], -1)
    return convert(jnp.moveaxis(x, -1, axis), data.dtype)


_remove_trend = detrend  # The functions below have an argument of that name.


class _Segments(NamedTuple):
    """How a signal is cut up: the window, the distance between segments, and the length of their transforms."""

    window: Array
    hop: int
    nfft: int

    def positions(self, number: int) -> Array:
        """The index of each sample of each segment."""
        return as_indices(np.arange(number)[:, None] * self.hop + np.arange(self.window.size))


def _segments(function: str, window: Any, nperseg: Any, noverlap: Any, nfft: Any, length: int, dtype: Any) -> _Segments:
    if nperseg is not None and static_int(function, "nperseg", nperseg) < 1:
        raise ValueError(f"{here()}: {function}'s nperseg must be at least 1, but is {nperseg}.")
    if isinstance(window, (str, tuple)):
        nperseg = _DEFAULT_SEGMENT if nperseg is None else int(nperseg)
        if nperseg > length:
            warn(f"{function} is using segments of {length} samples, as the signal is shorter than {nperseg}.")
        window = importlib.import_module("scipy.signal").get_window(window, min(nperseg, length))
        window = constant(window, dtypes.to_real(dtype))
    else:
        window = jnp.asarray(window, dtypes.to_real(dtype))
        if window.ndim != 1 or not 0 < window.size <= length or nperseg not in (None, window.size):
            raise ValueError(
                f"{here()}: the window must be a vector of nperseg ({nperseg}) samples, and no longer than the "
                f"signal ({length}), but has shape {window.shape}."
            )
    hop = window.size - (window.size // 2 if noverlap is None else static_int(function, "noverlap", noverlap))
    nfft = window.size if nfft is None else static_count(function, "nfft", nfft)
    if hop < 1 or nfft < window.size:
        raise ValueError(f"{here()}: {function} needs noverlap < nperseg <= nfft, and nperseg is {window.size}.")
    return _Segments(window, hop, nfft)


def _spectra(x: Array, segments: _Segments, detrend: Any, onesided: bool) -> Array:
    """The transforms of the segments along the last axis, as an array of shape (..., segment, frequency)."""
    number = (x.shape[-1] - segments.window.size) // segments.hop + 1
    frames = jnp.take(x, segments.positions(number), -1, mode="clip")
    if detrend:
        frames = detrend(frames) if callable(detrend) else _remove_trend(frames, type=detrend)
    return (jnp.fft.rfft if onesided else jnp.fft.fft)(frames * _last(segments.window, frames), segments.nfft)


def _is_onesided(function: str, x: Array, asked: bool) -> bool:
    if asked and kind_of(x) == "c":
        warn(f"{function} gives both sides of the spectrum, as the signal is complex.")
    return asked and kind_of(x) != "c"


def _frequencies(segments: _Segments, fs: ArrayLike, onesided: bool) -> Array:
    return (jnp.fft.rfftfreq if onesided else jnp.fft.fftfreq)(segments.nfft, 1 / fs, dtype=segments.window.dtype)


def _signals(function: str, axis: int, *signals: ArrayLike) -> list[Array]:
    """The signals in one dtype of at least 32 bits, with time as their last axis."""
    return [jnp.moveaxis(widened(x), axis, -1) for x in promote_dtypes_inexact(*ensure_arrays(function, *signals))]


@fresh_results
def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The frequencies, the segments' times, and the spectrum of each segment, with time as the last axis."""
    check_choice("stft", "boundary", boundary, _EXTENSIONS)
    (x,) = _signals("stft", axis, x)
    if not x.shape[-1]:
        nothing = jnp.zeros(0, dtypes.to_real(x.dtype))
        return nothing, nothing, convert(jnp.moveaxis(x, -1, axis), dtypes.to_complex(x.dtype))[..., None][..., :0]
    segments = _segments("stft", window, nperseg, noverlap, nfft, x.shape[-1], x.dtype)
    onesided, length = _is_onesided("stft", x, return_onesided), segments.window.size
    if boundary is not None:
        x = jnp.pad(x, {-1: length // 2}, **_EXTENSIONS[boundary])
    if padded:
        x = jnp.pad(x, {-1: (0, (length - x.shape[-1]) % segments.hop % length)})
    spectra = _spectra(x, segments, detrend, onesided)
    spectra = spectra / convert(jnp.sum(segments.window), spectra.dtype)
    centers = np.arange(spectra.shape[-2]) * segments.hop + (length / 2 if boundary is None else 0)
    times = constant(centers, segments.window.dtype) / fs
    return _frequencies(segments, fs, onesided), times, jnp.moveaxis(spectra, -1, as_axis(axis, x.ndim))


def _average(products: Array, average: str) -> Array:
    if average == "mean":
        return jnp.mean(products, axis=-2)
    if kind_of(products) == "c":
        return lax.complex(_average(products.real, average), _average(products.imag, average))
    # The expected median of n unit exponentials is 1 - 1/2 + 1/3 - ... (Allen et al., 2012, appendix B).
    terms = np.arange(1, (products.shape[-2] - 1) // 2 * 2 + 2)
    return jnp.median(products, axis=-2) / float(np.sum(-((-1.0) ** terms) / terms))


def _density(
    function: str,
    signals: tuple[ArrayLike, ...],
    fs: ArrayLike,
    window: Any,
    nperseg: int | None,
    noverlap: int | None,
    nfft: int | None,
    detrend: Any,
    return_onesided: bool,
    scaling: str,
    axis: int,
    average: str,
) -> tuple[Array, Array]:
    check_choice(function, "scaling", scaling, ("density", "spectrum"))
    check_choice(function, "average", average, ("mean", "median"))
    arrays = _signals(function, axis, *signals)
    length = max(x.shape[-1] for x in arrays)
    if not length:
        return jnp.zeros(0, dtypes.to_real(arrays[0].dtype)), jnp.moveaxis(jnp.real(arrays[0] * arrays[-1]), -1, axis)
    segments = _segments(function, window, nperseg, noverlap, nfft, length, arrays[0].dtype)
    onesided = _is_onesided(function, arrays[0], return_onesided)
    first, *other = (_spectra(fit_last_axes(x, [length]), segments, detrend, onesided) for x in arrays)
    power = _average(jnp.conj(first) * other[0] if other else first.real**2 + first.imag**2, average)
    # One side stands for both, except at the frequencies that are their own mirror images.
    bins = np.arange(power.shape[-1])
    sides = constant(np.where(onesided & (bins > 0) & (2 * bins != segments.nfft), 2, 1), segments.window.dtype)
    gain = fs * jnp.sum(segments.window**2) if scaling == "density" else jnp.sum(segments.window) ** 2
    return _frequencies(segments, fs, onesided), jnp.moveaxis(power * _last(sides / gain, power), -1, axis)


def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the cross spectral density of two signals, by Welch's method."""
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    frequencies, density = _density("csd", (x,) if y is None else (x, y), *options)
    return frequencies, convert(density, dtypes.to_complex(density.dtype))


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the power spectral density of a signal, averaged over overlapping segments."""
    return _density(
        "welch", (x,), fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    )


def _overlap_add(frames: Array, segments: _Segments) -> Array:
    number, length = frames.shape[-2:]
    signal = jnp.zeros((*frames.shape[:-2], length + (number - 1) * segments.hop), frames.dtype)
    return signal.at[..., segments.positions(number)].add(frames, mode="promise_in_bounds")


def _check_invertible(segments: _Segments) -> None:
    if isinstance(segments.window, ConcreteArray):
        squares = np.asarray(segments.window) ** 2
        if np.bincount(np.arange(squares.size) % segments.hop, squares, segments.hop).min() <= _UNCOVERED:
            raise ValueError(f"{here()}: this window and overlap give some samples no weight, so istft cannot invert.")


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The samples' times and the signal whose `stft` is nearest to `Zxx`."""
    (spectra,) = promote_args_inexact("istft", Zxx)
    if spectra.ndim < 2 or as_axis(time_axis, spectra.ndim) == as_axis(freq_axis, spectra.ndim) or not spectra.size:
        raise ValueError(f"{here()}: istft needs distinct, non-empty axes of time and frequency in {spectra.shape}.")
    time_axis, freq_axis = as_axis(time_axis, spectra.ndim), as_axis(freq_axis, spectra.ndim)
    spectra = jnp.moveaxis(widened(spectra), (time_axis, freq_axis), (-2, -1))
    implied = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    nperseg = implied if nperseg is None else nperseg
    if nfft is None:
        nfft = nperseg if input_onesided and nperseg == implied + 1 else implied
    segments = _segments("istft", window, nperseg, noverlap, nfft, nperseg, spectra.dtype)
    _check_invertible(segments)

    frames = (jnp.fft.irfft if input_onesided else jnp.fft.ifft)(spectra, nfft)[..., :nperseg]
    signal = _overlap_add(frames * _last(segments.window * jnp.sum(segments.window), frames), segments)
    coverage = _overlap_add(jnp.broadcast_to(segments.window**2, frames.shape[-2:]), segments)
    signal = signal / _last(jnp.where(coverage > _UNCOVERED, coverage, 1), signal)
    if boundary:
        signal = signal[..., nperseg // 2 : signal.shape[-1] - nperseg // 2]
    times = jnp.arange(signal.shape[-1], dtype=segments.window.dtype) / fs
    return times, jnp.moveaxis(signal, -1, time_axis - (freq_axis < time_axis))
