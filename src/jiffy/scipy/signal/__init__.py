"""Convolution and spectral analysis."""

from jiffy._naming import publish_all as _publish_all
from jiffy.scipy.signal._convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from jiffy.scipy.signal._spectra import csd, detrend, istft, stft, welch

__all__ = [
    "convolve", "convolve2d", "correlate", "correlate2d", "csd", "detrend", "fftconvolve", "istft", "stft", "welch",
]  # fmt: skip

_publish_all(globals())
