"""Window functions, and the Bessel function behind Kaiser's."""

from __future__ import annotations

from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.custom.custom_derivatives import custom_jvp
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import static_int
from jiffy.numpy._promotion import promote_args_inexact, refuse_complex, widened

_I0_OVERFLOWS = 800.0  # Past this, I0 is infinite even in float64.


def _tabulated(window: Any, length: Any) -> Array:
    """A window depends on its length alone, so it is worked out in float64 and rounded once."""
    return constant(window(static_int(window.__name__, "length", length)), dtypes.default_float())


def bartlett(M: int) -> Array:
    """The triangular window of `M` points."""
    return _tabulated(np.bartlett, M)


def blackman(M: int) -> Array:
    """Blackman's window of `M` points."""
    return _tabulated(np.blackman, M)


def hamming(M: int) -> Array:
    """Hamming's window of `M` points."""
    return _tabulated(np.hamming, M)


def hanning(M: int) -> Array:
    """Hann's raised-cosine window of `M` points."""
    return _tabulated(np.hanning, M)


def kaiser(M: int, beta: ArrayLike) -> Array:
    """Kaiser's window of `M` points. A larger `beta` trades a wider main lobe for lower side lobes."""
    length, dtype = static_int("kaiser", "length", M), dtypes.default_float()
    if length <= 1:
        return jnp.ones(max(length, 0), dtype)
    beta = jnp.abs(jnp.asarray(beta, dtype))
    heights = np.sqrt(1 - np.linspace(-1, 1, length) ** 2)
    # The ratio of scaled Bessel functions stays finite where I0(beta) would not.
    ratio = lax.bessel_i0e(beta * constant(heights, dtype)) / lax.bessel_i0e(beta)
    return ratio * jnp.exp(beta * constant(heights - 1, dtype))


def _unscaled(scaled_bessel: Any, x: Array) -> Array:
    x = jnp.clip(x, -_I0_OVERFLOWS, _I0_OVERFLOWS)
    # In two halves, since exp(|x|) overflows a little before the product does.
    growth = jnp.exp(jnp.abs(x) * 0.5)
    return scaled_bessel(x) * growth * growth


@custom_jvp
def _i0(x: Array) -> Array:
    return _unscaled(lax.bessel_i0e, x)


@_i0.defjvp
def _i0_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Both factors have a kink at 0, and their derivatives cancel near it.
    return _i0(*primals), tangents[0] * _unscaled(lax.bessel_i1e, *primals)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order 0."""
    x = refuse_complex("i0", promote_args_inexact("i0", x)[0], ValueError)
    return convert(_i0(widened(x)), x.dtype, x.weak_type)
