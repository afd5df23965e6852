"""Spherical harmonics."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.functions import terms as t
from jiffy._engine.primitives.functions.iteration import iterate
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, formula, where
from jiffy.numpy._promotion import ensure_array, widened
from jiffy.scipy.special._arguments import reals


@formula
def _legendre(n: Term, order: Term, theta: Term) -> Term:
    """The normalised associated Legendre function: up the diagonal to degree m, then up in degree."""
    # It is a function of the cosine, whose sine is never negative.
    m, sine, cosine = abs(order), t.sin(theta), t.cos(theta)
    sine = where(sine < 0, -sine, sine)

    def step(k: Term, current: Term, previous: Term) -> Sequence[Term]:
        behind = t.sqrt(((k - 1) * (k - 1) - m * m) / (4 * (k - 1) * (k - 1) - 1))
        raised = t.sqrt((4 * k * k - 1) / (k * k - m * m)) * (cosine * current - behind * previous)
        return k < n, where(k <= m, -t.sqrt(1 + 0.5 / k) * sine * current, raised), current

    value = iterate(step, (0.5 / math.sqrt(math.pi), 0), (n > 0) & (m <= n), theta)[0]
    return t.first_of((m > n, 0), (order < 0, t.alternating(m) * value), value)


_polar = by_formula("spherical_legendre", None, _legendre, None, None, slope(_legendre, 2))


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
