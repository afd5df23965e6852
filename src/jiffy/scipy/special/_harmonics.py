"""Spherical harmonics, and the associated Legendre functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from jiffy import lax
from jiffy._engine.api.derivatives.autodiff import jvp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.functions import terms as t
from jiffy._engine.primitives.functions.iteration import iterate
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, formula, where
from jiffy.numpy._promotion import ensure_array, widened
from jiffy.scipy.special._arguments import reals


def _recurrence(n: Term, m: Term, cosine: Term, sine: Term) -> Term:
    """The normalised associated Legendre function: up the diagonal to degree m, then up in degree."""

    def step(k: Term, current: Term, previous: Term) -> Sequence[Term]:
        behind = t.sqrt(((k - 1) * (k - 1) - m * m) / (4 * (k - 1) * (k - 1) - 1))
        raised = t.sqrt((4 * k * k - 1) / (k * k - m * m)) * (cosine * current - behind * previous)
        return k < n, where(k <= m, -t.sqrt(1 + 0.5 / k) * sine * current, raised), current

    return iterate(step, (0.5 / math.sqrt(math.pi), 0), (n > 0) & (m <= n), cosine)[0]


@formula
def _legendre(n: Term, order: Term, theta: Term) -> Term:
    # It is a function of the cosine, whose sine is never negative.
    m, sine = abs(order), t.sin(theta)
    value = _recurrence(n, m, t.cos(theta), where(sine < 0, -sine, sine))
    return t.first_of((m > n, 0), (order < 0, t.alternating(m) * value), value)


_polar = by_formula("spherical_legendre", None, _legendre, None, None, slope(_legendre, 2))


@formula
def _of_cosine(n: Term, m: Term, z: Term) -> Term:
    # With the sine's power taken whole, the slopes at the poles are finite wherever they should be.
    power = where(m == 0, 1, ((1 - z) * (1 + z)) ** (m / 2))
    return where(m > n, 0, _recurrence(n, m, z, t.ONE) * power)


_associated = by_formula("associated_legendre", None, _of_cosine, None, None, slope(_of_cosine, 2))


def lpmn_values(m: int, n: int, z: ArrayLike, is_normalized: bool) -> Array:
    """The associated Legendre functions of a vector `z`, indexed by order up to `m`, degree up to `n`, and element.

    If `is_normalized`, they are scaled as in spherical harmonics. JAX has deprecated this function.
    """
    (z,) = reals("lpmn", z)
    m, n = (operator.index(require_concrete(k, "lpmn needs to know m and n.")) for k in (m, n))
    if z.ndim != 1 or min(m, n) < 0:
        raise ValueError(f"{here()}: lpmn needs m >= 0, n >= 0 and a vector, but got {m}, {n} and shape {z.shape}.")
    orders, degrees, _ = np.ogrid[: m + 1, : n + 1, :1]
    wide = widened(z)[None, None]
    values = _associated(constant(degrees, wide.dtype), constant(orders, wide.dtype), wide)
    if not is_normalized:
        factors = np.where(orders == 0, 4 * math.pi / (2 * degrees + 1), (degrees + orders) * (degrees - orders + 1))
        values = values * constant(np.cumprod(np.sqrt(np.maximum(factors, 0)), axis=0), wide.dtype)
    return convert(values, z.dtype)


def lpmn(m: int, n: int, z: ArrayLike) -> tuple[Array, Array]:
    """`lpmn_values` without normalisation, and their derivatives. JAX has deprecated this function."""
    (z,) = reals("lpmn", z)
    return jvp(lambda z: lpmn_values(m, n, z, False), (z,), (lax.full_like(z, 1),))


def sph_harm_y(
    n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, diff_n: int | None = None, n_max: int | None = None
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at polar angle `theta` and azimuth `phi`.

    Degrees may be traced. `n_max`, a promise that none is larger, is allowed but not needed.
    """
    if diff_n:
        raise NotImplementedError(f"{here()}: sph_harm_y does not give derivatives through diff_n. Use jacfwd.")
    for name, index in (("degree", n), ("order", m)):
        if not dtypes.is_integer(dtype := ensure_array("sph_harm_y", index).dtype):
            raise ValueError(f"{here()}: the {name} of sph_harm_y must have an integer dtype, but it has {dtype}.")
    n, m, theta, phi = map(widened, reals("sph_harm_y", n, m, theta, phi))
    size = _polar(n, m, theta)
    return lax.complex(size * lax.cos(m * phi), size * lax.sin(m * phi))
