"""Discrete Fourier transforms. `norm` says which direction is scaled: "backward" (the default), "forward", or both
by the square root ("ortho"). `n` and `s` are lengths in the signal domain; the input is cut or zero-padded to fit."""

from jiffy._naming import publish_all as _publish_all
from jiffy.numpy._fourier import (
    fft,
    fft2,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_publish_all(globals())
