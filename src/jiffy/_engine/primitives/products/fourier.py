"""Discrete Fourier transforms over the last axes. Eagerly they are SciPy's, and each back end has its own."""

import enum
import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import Flush, Shape, dtypes, here
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.tracing import UndefinedPrimal
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import linear_jvp, move_axis, zeros


class FftType(enum.IntEnum):
    """Forward or inverse; between complex arrays, or between a real array and half of its spectrum."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def _fft_type(x: ShapedArray, fft_type: FftType, fft_lengths: Shape) -> ShapedArray:
    real_input = fft_type == FftType.RFFT
    if dtypes.kind(x.dtype) != ("f" if real_input else "c") or x.dtype.itemsize < 4:
        wanted = "float32 or float64" if real_input else "complex"
        raise ValueError(f"{here()}: {fft_type.name} takes {wanted} arrays, but got {x.dtype}.")
    half = (*fft_lengths[:-1], fft_lengths[-1] // 2 + 1 if fft_lengths[-1] else 0)
    batch, given = x.shape[: -len(fft_lengths)], x.shape[-len(fft_lengths) :]
    if given != (half if fft_type == FftType.IRFFT else fft_lengths):
        raise ValueError(f"{here()}: {fft_type.name} of lengths {fft_lengths} does not fit shape {x.shape}.")
    dtype = dtypes.to_real(x.dtype) if fft_type == FftType.IRFFT else dtypes.to_complex(x.dtype)
    return shaped(batch + (half if real_input else fft_lengths), dtype)


def _scipy_fft(x: np.ndarray, fft_type: FftType, fft_lengths: Shape) -> np.ndarray:
    if not x.size:
        return np.zeros(_fft_type(shaped(x.shape, x.dtype), fft_type, fft_lengths).shape)
    return getattr(importlib.import_module("scipy.fft"), f"{fft_type.name.lower()}n")(x, fft_lengths)


def _fft_transpose(cotangent: Array, x: UndefinedPrimal, fft_type: FftType, fft_lengths: Shape) -> list[Array]:
    if not cotangent.size:
        return [zeros(x.aval)]
    length = fft_lengths[-1]
    if fft_type == FftType.RFFT:
        padding = [(0, 0, 0)] * (cotangent.ndim - 1) + [(0, length - cotangent.shape[-1], 0)]
        return [el.real(fft(views.pad(cotangent, 0, padding), FftType.FFT, fft_lengths))]
    if fft_type == FftType.IRFFT:
        # Each coefficient also stands for its mirror image, unless it is its own.
        copies = np.where(2 * np.arange(length // 2 + 1) % length, 2, 1).reshape(*(1,) * (cotangent.ndim - 1), -1)
        weights = constant(copies / math.prod(fft_lengths), x.aval.dtype)
        return [el.mul(el.conj(fft(cotangent, FftType.RFFT, fft_lengths)), weights)]
    return [fft(cotangent, fft_type, fft_lengths)]  # The transform's matrix is symmetric.


def _fft_batch(operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> tuple[Array, int]:
    return fft(move_axis(operands[0], dims[0], 0), **params), 0


fft_p = Primitive(
    "fft", type_rule=_fft_type, evaluate=_scipy_fft, transpose=_fft_transpose, batch=_fft_batch, flush=Flush.AROUND
)
fft_p.jvp = linear_jvp(fft_p)
fft_p.repays_compiling = lambda result, x, **_: max(result.size, x.size) >= LARGE


def fft(x: Array, fft_type: FftType, fft_lengths: Shape) -> Array:
    return fft_p.bind(x, fft_type=fft_type, fft_lengths=fft_lengths)
