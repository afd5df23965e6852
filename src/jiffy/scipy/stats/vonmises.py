"""The von Mises distribution of angles, with concentration `kappa` about 0."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.numpy._promotion import promote_args_inexact
from jiffy.scipy import special

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The logarithm of the density."""
    x, kappa = promote_args_inexact("vonmises.logpdf", x, kappa)
    value = -2 * kappa * lax.square(lax.sin(x / 2)) - lax.log(2 * math.pi * special.i0e(kappa))
    return select(kappa < 0, math.nan, value)


def pdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The density."""
    return lax.exp(logpdf(x, kappa))
