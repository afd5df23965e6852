"""Cosine transforms of types 2 and 3, each by one FFT of the same length (Makhoul, 1980)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.ownership import fresh_results
from jiffy.numpy._arguments import along, as_indices
from jiffy.numpy._fourier import axes_for_sizes, fft, fit_last_axes, opposite_norm
from jiffy.numpy._promotion import kind_of, promote_args_inexact, widened


def _along_last_axis(x: Array, type: int, norm: str | None) -> Array:
    if kind_of(x) == "c":
        return lax.complex(_along_last_axis(x.real, type, norm), _along_last_axis(x.imag, type, norm))
    n = x.shape[-1]
    k = np.arange(n)
    factors = 2 * np.exp(-0.5j * np.pi * k / n) / {"ortho": np.sqrt(2 * n), "forward": 2 * n}.get(str(norm), 1)
    factors[0] /= np.sqrt(2) if norm == "ortho" else 2 if type == 3 else 1
    twiddles = along(constant(factors, dtypes.to_complex(x.dtype)), x.ndim - 1, x.ndim)
    evens_then_odds_reversed = np.concatenate([k[::2], k[1::2][::-1]])
    if type == 2:
        return jnp.real(fft(jnp.take(x, as_indices(evens_then_odds_reversed), -1, mode="clip")) * twiddles)
    shuffled = jnp.real(fft(jnp.astype(x, twiddles.dtype) * twiddles))
    return jnp.take(shuffled, as_indices(np.argsort(evens_then_odds_reversed)), -1, mode="clip")


def _transform(
    function: str, x: ArrayLike, type: int, s: Sequence[int] | None, axes: Sequence[int] | None, norm: str | None
) -> Array:
    if type not in (2, 3):
        raise NotImplementedError(f"{here()}: {function} has types 2 and 3, but not {type}.")
    inverse_norm = opposite_norm(function, norm)
    if function.startswith("i"):
        type, norm = 5 - type, inverse_norm
    x = widened(promote_args_inexact(function, x)[0])
    axes = axes_for_sizes(function, s, axes, x.ndim)
    for axis, size in zip(axes, [x.shape[axis] for axis in axes] if s is None else as_shape(s)):
        if size < 1:
            raise ValueError(f"{here()}: {function} needs at least one point along axis {axis}, but has {size}.")
        x = jnp.moveaxis(_along_last_axis(fit_last_axes(jnp.moveaxis(x, axis, -1), [size]), type, norm), -1, axis)
    return x


def dct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The cosine transform along one axis, which is first cut or zero-padded to `n` points."""
    return _transform("dct", x, type, None if n is None else [n], [axis], norm)


def idct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `dct` with the same type and norm."""
    return _transform("idct", x, type, None if n is None else [n], [axis], norm)


@fresh_results
def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """The cosine transform over several axes, or all, which are first cut or zero-padded to sizes `s`."""
    return _transform("dctn", x, type, s, axes, norm)


@fresh_results
def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """The inverse of `dctn` with the same type and norm."""
    return _transform("idctn", x, type, s, axes, norm)
