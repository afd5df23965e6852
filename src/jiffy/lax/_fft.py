"""The Fourier transform."""

from __future__ import annotations

from collections.abc import Sequence

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.products import fourier
from jiffy._engine.primitives.products.fourier import FftType


@fresh_results
def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """Transform the last axes, whose lengths on the side of the signal are `fft_lengths`."""
    kind = FftType.__members__.get(fft_type.upper()) if isinstance(fft_type, str) else FftType(fft_type)
    if kind is None:
        raise ValueError(f"{here()}: fft_type must be 'fft', 'ifft', 'rfft' or 'irfft', but got {fft_type!r}.")
    x, lengths = as_array(x), as_shape(fft_lengths)
    x = convert(x, dtypes.to_inexact(x.dtype) if kind == FftType.RFFT else dtypes.to_complex(x.dtype))
    return fourier.fft(x, kind, lengths) if lengths else x
