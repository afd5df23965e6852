"""N-dimensional convolution. `mode` keeps all of it ("full"), a middle part shaped like the first input ("same"),
or the part where one input lies wholly within the other ("valid")."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import check_choice
from jiffy.numpy._promotion import as_axes, ensure_arrays, kind_of, promote_dtypes_inexact

Span = tuple[int, int]  # Where a part of the full convolution starts along an axis, and its length.

_PAD_MODES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _operands(function: str, in1: ArrayLike, in2: ArrayLike, mode: str) -> list[Array]:
    check_choice(function, "mode", mode, ("full", "same", "valid"))
    x, y = promote_dtypes_inexact(*ensure_arrays(function, in1, in2))
    if x.ndim != y.ndim or not x.size or not y.size:
        raise ValueError(f"{here()}: {function} takes non-empty arrays of one rank, but got {x.shape} and {y.shape}.")
    return [x, y]


def _spans(sizes: Sequence[tuple[int, int]], mode: str) -> list[Span]:
    if mode == "full":
        return [(0, n + m - 1) for n, m in sizes]
    if mode == "same":
        return [((m - 1) // 2, n) for n, m in sizes]
    if any(n < m for n, m in sizes) and any(n > m for n, m in sizes):
        raise ValueError(f"{here()}: in mode 'valid', one input must be at least as large as the other on every axis.")
    return [(min(n, m) - 1, abs(n - m) + 1) for n, m in sizes]


def _padding(x: Array, kernel: Array, spans: Sequence[Span]) -> list[tuple[int, int]]:
    return [(m - 1 - start, start + length - n) for n, m, (start, length) in zip(x.shape, kernel.shape, spans)]


def _slide(x: Array, kernel: Array, padding: Sequence[tuple[int, int]], precision: Any) -> Array:
    operands = x[None, None], jnp.flip(kernel)[None, None]
    return lax.conv_general_dilated(*operands, (1,) * x.ndim, padding, precision=precision)[0, 0]


def _direct(x: Array, y: Array, spans: Sequence[Span], precision: Any) -> Array:
    if not x.ndim:
        return x * y
    x, y = (x, y) if x.size >= y.size else (y, x)
    return _slide(x, y, _padding(x, y, spans), precision)


def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Sequence[int] | None = None) -> Array:
    """Convolve through Fourier transforms, which is quicker for large kernels. Axes not in `axes` broadcast."""
    x, y = _operands("fftconvolve", in1, in2, mode)
    # Along an axis where either input has one element, convolving is the same as broadcasting.
    axes = [axis for axis in as_axes(axes, x.ndim) if x.shape[axis] > 1 and y.shape[axis] > 1]
    if any(n != m and 1 not in (n, m) for axis, (n, m) in enumerate(zip(x.shape, y.shape)) if axis not in axes):
        raise ValueError(f"{here()}: shapes {x.shape} and {y.shape} must broadcast on the axes that are not convolved.")
    sizes = [(x.shape[axis], y.shape[axis]) for axis in axes]
    spans = dict(zip(axes, _spans(sizes, mode)))
    if axes:
        real = kind_of(x) != "c"
        lengths = [importlib.import_module("scipy.fft").next_fast_len(n + m - 1, real) for n, m in sizes]
        forward, inverse = (jnp.fft.rfftn, jnp.fft.irfftn) if real else (jnp.fft.fftn, jnp.fft.ifftn)
        full = inverse(forward(x, lengths, axes) * forward(y, lengths, axes), lengths, axes)
    else:
        full = x * y
    for axis, size in enumerate(full.shape):
        length = x.shape[axis] if mode == "same" else size
        start, length = spans.get(axis, ((size - length) // 2, length))
        full = lax.slice_in_dim(full, start, start + length, axis=axis)
    return convert(full, x.dtype)


def _convolve(function: str, x: Array, y: Array, mode: str, method: str, precision: Any) -> Array:
    check_choice(function, "method", method, ("auto", "direct", "fft"))
    if method == "fft":
        return fftconvolve(x, y, mode)
    return _direct(x, y, _spans(list(zip(x.shape, y.shape)), mode), precision)


def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None) -> Array:
    """The convolution of two arrays of one rank, summed directly unless `method` is "fft"."""
    x, y = _operands("convolve", in1, in2, mode)
    return _convolve("convolve", x, y, mode, method, precision)


def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None) -> Array:
    """The cross-correlation of two arrays of one rank, summed directly unless `method` is "fft"."""
    x, y = _operands("correlate", in1, in2, mode)
    return _convolve("correlate", x, jnp.conj(jnp.flip(y)), mode, method, precision)


def _in_plane(
    function: str, in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fillvalue: Any, precision: Any
) -> Array:
    check_choice(function, "boundary", boundary, _PAD_MODES)
    x, y = _operands(function, in1, in2, mode)
    if x.ndim != 2:
        raise ValueError(f"{here()}: {function} takes matrices, but got shapes {x.shape} and {y.shape}.")
    spans = _spans(list(zip(x.shape, y.shape)), mode)
    if function == "correlate2d":
        y = jnp.conj(jnp.flip(y))
        if mode == "same":  # SciPy centres a kernel of even size differently here than in `correlate`.
            spans = [(m // 2, n) for n, m in zip(x.shape, y.shape)]
    if mode == "valid" or (boundary == "fill" and isinstance(fillvalue, (int, float)) and fillvalue == 0):
        return _direct(x, y, spans, precision)
    options = {"constant_values": fillvalue} if boundary == "fill" else {}
    return _slide(jnp.pad(x, _padding(x, y, spans), _PAD_MODES[boundary], **options), y, [(0, 0)] * 2, precision)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """The convolution of two matrices. The first is extended by `fillvalue`, periodically ("wrap") or as "symm"."""
    return _in_plane("convolve2d", in1, in2, mode, boundary, fillvalue, precision)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """The cross-correlation of two matrices, with the boundaries of `convolve2d`."""
    return _in_plane("correlate2d", in1, in2, mode, boundary, fillvalue, precision)
