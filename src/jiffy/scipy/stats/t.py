"""Student's t distribution with `df` degrees of freedom."""

from __future__ import annotations

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import standardised

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, df = standardised("t.logpdf", x, loc, scale, df)
    # As a beta function, the ratio of two gamma functions does not cancel when df is large.
    log_area = special.betaln(df / 2, 0.5) + lax.log(df) / 2 + lax.log(abs(scale))
    # Far out the square would overflow, so it is taken out of the logarithm.
    distance = z * lax.rsqrt(df)
    far = abs(distance) > 1
    outer = select(far, abs(distance), 1)
    return (df + 1) / -2 * (lax.log1p(lax.square(select(far, 1 / outer, distance))) + 2 * lax.log(outer)) - log_area


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, df, loc, scale))
