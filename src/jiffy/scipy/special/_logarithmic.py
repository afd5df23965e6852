"""Products and quotients with logarithms: entropies, divergences, log-odds and the Box-Cox transform."""

from __future__ import annotations

import math

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.functions import stirling
from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import (
    Term,
    expm1,
    first_of,
    formula,
    log,
    log1p,
    polynomial,
    short_formula,
    where,
)
from jiffy._probability import weighted_logs
from jiffy.numpy._promotion import promote_args_inexact
from jiffy.scipy.special._arguments import reals

_entr = by_formula(
    "entr",
    "entr",
    short_formula(lambda x: first_of((x < 0, -math.inf), (x == 0, 0), -x * log(x))),
    slope(short_formula(lambda x: -1 - log(x))),
)


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, and 0 where `x` is 0."""
    return weighted_logs.xlogy(*promote_args_inexact("xlogy", x, y))


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, and 0 where `x` is 0."""
    return weighted_logs.xlog1py(*promote_args_inexact("xlog1py", x, y))


def entr(x: ArrayLike) -> Array:
    """The entropy term `-x * log(x)`: 0 at 0, and minus infinity below."""
    return _entr(*reals("entr", x))


@short_formula
def _log_ratio(p: Term, q: Term) -> Term:
    ratio = p / q
    far = where((ratio > 1e-30) & (ratio < 1e30), log(ratio), log(p) - log(q))
    return where((ratio > 0.5) & (ratio < 2), log1p((p - q) / q), far)


def _divergence(p: Term, q: Term, inside: Term, without_p: Term | float) -> Term:
    unknown = (p != p) | (q != q)
    return first_of((unknown, math.nan), ((p > 0) & (q > 0), inside), ((p == 0) & (q >= 0), without_p), math.inf)


_rel_entr = by_formula(
    "rel_entr",
    None,
    short_formula(lambda p, q: _divergence(p, q, p * _log_ratio(p, q), 0)),
    slope(short_formula(lambda p, q: _log_ratio(p, q) + 1)),
    slope(short_formula(lambda p, q: -weighted_logs.quotient(p, q))),
)
_kl_div = by_formula(
    "kl_div",
    None,
    formula(lambda p, q: _divergence(p, q, stirling.deviance(p, q, q - p), q)),
    slope(_log_ratio),
    slope(short_formula(lambda p, q: where(q == 0, 1 - weighted_logs.quotient(p, q), (q - p) / q))),
)


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """The relative entropy term `p * log(p / q)`: 0 where `p` is 0, and infinite outside the domain."""
    return _rel_entr(*reals("rel_entr", p, q))


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """The divergence term `p * log(p / q) - p + q`: `q` where `p` is 0, and infinite outside the domain."""
    return _kl_div(*reals("kl_div", p, q))


@short_formula
def _log_odds(x: Term) -> Term:
    return where(abs(x - 0.5) < 0.25, log1p((2 * x - 1) / (1 - x)), log(x / (1 - x)))


_logit = by_formula("logit", None, _log_odds, slope(short_formula(lambda x: 1 / (x * (1 - x)))), kinds="fc")


def logit(x: ArrayLike) -> Array:
    """The log-odds `log(x / (1 - x))`, the inverse of `expit`."""
    return _logit(*promote_args_inexact("logit", x))


def expit(x: ArrayLike) -> Array:
    """The logistic sigmoid `1 / (1 + exp(-x))`."""
    return lax.logistic(*promote_args_inexact("expit", x))


def exprel(u: Term) -> Term:
    """expm1(u) / u, by a series near zero so that its derivatives are right there too."""
    return where(abs(u) < 0.1, polynomial(u, [1 / math.factorial(k) for k in range(1, 13)]), expm1(u) / u)


def _power_transform(logarithm: Term, power: Term) -> Term:
    u = logarithm * power
    # The third case has the value of the last, whose derivative by the power would be 0 times infinity.
    return first_of(
        (abs(u) < 0.1, logarithm * exprel(u)), (power == 0, logarithm), (u == -math.inf, -1 / power), expm1(u) / power
    )


_from_zero = formula(lambda x, power: _power_transform(log(x), power))
_from_one = formula(lambda x, power: _power_transform(log1p(x), power))
_boxcox = by_formula(
    "boxcox", "boxcox", _from_zero, slope(formula(lambda x, power: x ** (power - 1))), slope(_from_zero, 1)
)
_boxcox1p = by_formula(
    "boxcox1p", "boxcox1p", _from_one, slope(formula(lambda x, power: (1 + x) ** (power - 1))), slope(_from_one, 1)
)


def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """The Box-Cox transform `(x**lmbda - 1) / lmbda`, which is `log(x)` where `lmbda` is 0."""
    return _boxcox(*reals("boxcox", x, lmbda))


def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """The Box-Cox transform of `1 + x`, accurate for small `x`."""
    return _boxcox1p(*reals("boxcox1p", x, lmbda))
