"""Student's t distribution with `df` degrees of freedom."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import standardised

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, df = standardised("t.logpdf", x, loc, scale, df)
    is_normal = df == math.inf
    normal = (lax.square(select(is_normal, z, 0)) + math.log(2 * math.pi)) / -2 - lax.log(scale)
    df = select(is_normal, 1, df)
    # As a beta function, the ratio of two gamma functions does not cancel when df is large.
    log_area = special.betaln(df / 2, 0.5) + lax.log(df) / 2 + lax.log(scale)
    # Far out the square would overflow, so it is taken out of the logarithm.
    distance = z * lax.rsqrt(df)
    far = abs(distance) > 1
    outer = select(far, abs(distance), 1)
    log_base = lax.log1p(lax.square(select(far, 1 / outer, distance))) + 2 * lax.log(outer)
    return select(is_normal, normal, (df + 1) / -2 * log_base - log_area)


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, df, loc, scale))
