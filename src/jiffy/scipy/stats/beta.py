"""The beta distribution of shapes `a` and `b`, from `loc` to `loc + scale`."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import select
from jiffy.scipy import special
from jiffy.scipy.stats._common import TAIL_TERMS, defined, log_tail, standardised

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _mass_below(z: Array, a: Array, b: Array) -> Array:
    inside = special.betainc(a, b, select((z <= 0) | (z >= 1), 0.5, z))
    return defined((a > 0) & (b > 0), select(z <= 0, 0, select(z >= 1, 1, inside)))


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, a, b = standardised("beta.logpdf", x, loc, scale, a, b)
    outside = (z < 0) | (z > 1)
    z = select(outside, 0.5, z)
    inside = special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - (special.betaln(a, b) + lax.log(scale))
    return defined((a > 0) & (b > 0), select(outside, -math.inf, inside))


def _masses(z: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The probabilities below and above `z`."""
    below = _mass_below(z, a, b)
    # Rounding 1 - z moves the mass by the density times an epsilon. Subtracting the mass from 1 costs one epsilon.
    dense = (z < 0.5) & (logpdf(*lax.stop_gradient((z, a, b))) > 0)
    return below, select(dense, 1 - below, _mass_below(select(dense, 0.5, 1 - z), b, a))


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return lax.exp(logpdf(x, a, b, loc, scale))


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _, a, b = standardised("beta.cdf", x, loc, scale, a, b)
    return _mass_below(z, a, b)


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _, a, b = standardised("beta.sf", x, loc, scale, a, b)
    return _masses(z, a, b)[1]


def _log_lower_tail(z: Array, a: Array, b: Array) -> Array:
    rest: ArrayLike = 1
    for n in reversed(range(TAIL_TERMS)):
        odd = (a + n) / (a + 2 * n) * (a + b + n) / (a + 2 * n + 1)
        even = (n + 1) / (a + 2 * n + 1) * (b - n - 1) / (a + 2 * n + 2)
        rest = 1 - odd * z / (1 + even * z / rest)
    return a * lax.log(z) + b * lax.log1p(-z) - special.betaln(a, b) - lax.log(a * rest)


def _log_mass_below(z: Array, a: Array, b: Array, mass: Array, complement: Array) -> Array:
    in_tail = (z > 0) & (z < (a + 1) / (a + b + 2))
    return log_tail(mass, complement, in_tail, _log_lower_tail, (z, a, b), (0.25, 2, 2))


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _, a, b = standardised("beta.logcdf", x, loc, scale, a, b)
    return _log_mass_below(z, a, b, *_masses(z, a, b))


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, a, b = standardised("beta.logsf", x, loc, scale, a, b)
    below, above = _masses(z, a, b)
    return _log_mass_below(1 - z, b, a, above, below)
