"""The gamma, beta and zeta functions and their relatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.functions import stirling, terms as t
from jiffy._engine.primitives.functions.iteration import iterate
from jiffy._engine.primitives.functions.special import by_formula, scipy_special, slope
from jiffy._engine.primitives.functions.terms import Term, exp, first_of, formula, is_pole, is_whole, lgamma, log, where
from jiffy._engine.primitives.functions.zeta import continued_zeta
from jiffy.numpy._promotion import ensure_array, promote_args_inexact
from jiffy.scipy.special._arguments import reals


def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's magnitude."""
    return lax.lgamma(*reals("gammaln", x))


def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""
    return lax.digamma(*reals("digamma", x))


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`-th derivative of `digamma`, for an integer `n`."""
    if not dtypes.is_integer(dtype := ensure_array("polygamma", n).dtype):
        raise ValueError(f"{here()}: the order of polygamma must have an integer dtype, but it has {dtype}.")
    return lax.polygamma(*reals("polygamma", n, x))


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return lax.igamma(*reals("gammainc", a, x))


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised upper incomplete gamma function."""
    return lax.igammac(*reals("gammaincc", a, x))


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return lax.betainc(*reals("betainc", a, b, x))


def _sin_pi(x: Term) -> Term:
    whole = t.nearest(t.real(x) if x.is_complex else x)
    return t.alternating(whole) * t.sin(math.pi * (x - whole))


def _snapped(value: Term, is_integer: Term) -> Term:
    """Round a value that is known to be an integer, and keep its derivative."""
    return where(is_integer & (abs(value) < 2.0**52), value + t.frozen(t.nearest(value) - value), value)


@t.short_formula
def gamma_sign(x: Term) -> Term:
    return first_of((x > 0, 1), (x == 0, t.sign(1 / x)), (is_pole(x), math.nan), t.alternating(x))


def _stirling_log(z: Term) -> Term:
    return (z - 0.5) * log(z) - z + stirling.HALF_LOG_TWO_PI + stirling.series_remainder(z)


@formula
def _complex_loggamma(z: Term) -> Term:
    """Stirling's series after a shift, and Hare's (1997) reflection, which keeps to the principal branch."""
    x, y = t.real(z), t.imag(z)
    near_axis = abs(y) < stirling.LARGE
    mirrored = near_axis & (x < 0)
    w = where(mirrored, 1 - z, z)

    def step(n: Term, shifted: Term, logs: Term) -> Sequence[Term]:
        return t.real(shifted) < stirling.LARGE - 1, shifted + 1, logs + log(shifted)

    shifted, logs = iterate(step, (w, t.complex_(0, 0)), near_axis & (t.real(w) < stirling.LARGE))
    value = _stirling_log(shifted) - logs
    # The side of the cut is applied by conjugation, so that a zero of either sign need not pass through the sine.
    side = t.sign(1 / y)
    above = _sin_pi(t.complex_(x, y * side))
    log_sine = log(t.complex_(t.real(above), t.imag(above) + 0))
    turns = t.nearest((math.pi * (0.5 - x) - t.imag(log_sine)) / (2 * math.pi))
    reflected = (
        math.log(math.pi) - t.complex_(t.real(log_sine), side * (t.imag(log_sine) + 2 * math.pi * turns)) - value
    )
    return first_of(((y == 0) & is_pole(x), complex(math.nan, math.nan)), (mirrored, reflected), value)


@formula
def real_gamma(x: Term) -> Term:
    """By powers, since exp(lgamma(x)) would magnify the logarithm's rounding error."""
    shifted: Term = t.minimum(abs(x), 200)
    product: Any = 1
    for _ in range(stirling.LARGE):
        low = shifted < stirling.LARGE
        product, shifted = where(low, product * shifted, product), where(low, shifted + 1, shifted)
    root = shifted ** ((shifted - 0.5) / 2)
    part = root * exp(-shifted) * exp(stirling.series_remainder(shifted)) * math.sqrt(2 * math.pi) / product
    reflected = -math.pi / (x * part) / _sin_pi(x) / root
    return first_of((x > 0, _snapped(part * root, is_whole(x))), (x == 0, 1 / x), (is_pole(x), math.nan), reflected)


def _numpy_gamma(x: np.ndarray) -> Any:
    return np.where((x < 0) & (x == np.floor(x)), np.nan, scipy_special().gamma(x))


_gamma = by_formula("gamma", _numpy_gamma, real_gamma, lambda g, out, x: lax.mul(g, lax.mul(out, lax.digamma(x))))
_gammasgn = by_formula("gammasgn", None, gamma_sign)
_loggamma = by_formula("loggamma", "loggamma", _complex_loggamma, slope(_complex_loggamma, 0), kinds="c")
_exp_loggamma = formula(lambda z: exp(_complex_loggamma(z)))
_complex_gamma = by_formula("complex_gamma", "gamma", _exp_loggamma, slope(_exp_loggamma, 0), kinds="c")


def gamma(x: ArrayLike) -> Array:
    """The gamma function, of a real or complex argument. It is NaN at the negative integers."""
    (x,) = promote_args_inexact("gamma", x)
    return _complex_gamma(x) if x.dtype.kind == "c" else _gamma(x)


def gammasgn(x: ArrayLike) -> Array:
    """The sign of the gamma function."""
    return _gammasgn(*reals("gammasgn", x))


def loggamma(x: ArrayLike) -> Array:
    """The principal branch of the gamma function's logarithm. For a real dtype it is NaN below zero."""
    (x,) = promote_args_inexact("loggamma", x)
    return _loggamma(x) if x.dtype.kind == "c" else lax.lgamma(lax.select(x < 0, lax.full_like(x, math.nan), x))


def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)` as a float, and 0 for a negative `n`."""
    if exact:
        raise NotImplementedError(f"{here()}: exact factorials outgrow every integer dtype. Use math.factorial.")
    (n,) = reals("factorial", n)
    zero = lax.full_like(n, 0)
    return lax.select(n < 0, zero, _gamma(lax.select(n < 0, zero, n) + 1))


def multigammaln(a: ArrayLike, d: ArrayLike) -> Array:
    """The logarithm of the multivariate gamma function, in a number of dimensions `d` that is known while tracing."""
    count = int(require_concrete(d, "multigammaln needs to know its number of dimensions."))
    (a,) = reals("multigammaln", a)
    halves = constant(np.arange(count).reshape(count, *[1] * a.ndim) / 2, a.dtype)
    return lax.lgamma(a[None] - halves).sum(0) + count * (count - 1) / 4 * math.log(math.pi)


def _ordered(a: Term, b: Term) -> tuple[Term, Term]:
    return where(a < b, a, b), where(a < b, b, a)


def _log_rising(a: Term, step: Term) -> Term:
    """`stirling.log_rising`, with its limit at an infinite `a`, where the ratio grows as a ** step."""
    limit = first_of((step > 0, math.inf), (step < 0, -math.inf), t.frozen(step))
    return where(a == math.inf, limit, stirling.log_rising(a, step))


def _without_cancelling_poles(a: Term, b: Term) -> tuple[Term, Term, Term]:
    """Where a pole above meets one below, beta(a, b) = (-1)**b * beta(1 - a - b, b). Gives its arguments and sign."""
    small, large = _ordered(a, b)
    cancels = is_pole(small) & is_pole(a + b) & is_whole(large) & (large > 0)
    return where(cancels, 1 - a - b, small), large, where(cancels, t.alternating(large), 1)


@formula
def _log_beta(a: Term, b: Term) -> Term:
    small, large = _ordered(*_without_cancelling_poles(a, b)[:2])
    usual = lgamma(small) - _log_rising(large, small)
    return first_of((is_pole(small) | is_pole(large), math.inf), ((large == math.inf) & (small > 0), -math.inf), usual)


@formula
def _signed_beta(a: Term, b: Term) -> Term:
    p, q, sign = _without_cancelling_poles(a, b)
    sign = where(is_pole(p) | is_pole(q) | is_pole(p + q), 1, sign * gamma_sign(p) * gamma_sign(q) * gamma_sign(p + q))
    return sign * exp(_log_beta(a, b))


# SciPy's betaln loses digits when one argument is far larger than the other, so eager mode runs the formula.
_betaln = by_formula("betaln", None, _log_beta, slope(_log_beta, 0), slope(_log_beta, 1))
_beta = by_formula("beta", None, _signed_beta, slope(_signed_beta, 0), slope(_signed_beta, 1))


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the beta function's magnitude."""
    return _betaln(*reals("betaln", a, b))


def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    return _beta(*reals("beta", a, b))


@formula
def _choices(n: Term, k: Term) -> Term:
    small, large = _ordered(k, n - k)
    count = _snapped(exp(_log_rising(large + 1, small) - lgamma(small + 1)), is_whole(n) & is_whole(k))
    return where((k < 0) | (k > n), 0, count)


_comb = by_formula("comb", None, _choices, slope(_choices, 0), slope(_choices, 1))


def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things, as a float. With `repetition` a thing may be chosen again."""
    n, k = reals("comb", N, k)
    # Choosing nothing can be done in one way, even from nothing.
    return _comb(n + k - 1 + ((n == 0) & (k == 0)).astype(n.dtype) if repetition else n, k)


@formula
def _rising(z: Term, m: Term) -> Term:
    """Reflection turns each argument that is not positive into one that is, and a pole into a sine's zero."""
    end = z + m
    low, low_end = z <= 0, end <= 0
    same_side = _log_rising(where(low, 1 - end, z), m)
    across = lgamma(where(low, 1 - z, z)) + lgamma(where(low, end, 1 - end))
    sines = where(is_whole(m) & is_whole(z), t.alternating(m), _sin_pi(z) / _sin_pi(end))
    value = first_of(
        (low & low_end, sines * exp(same_side)),
        (low, _sin_pi(z) / math.pi * exp(across)),
        (low_end, math.pi / _sin_pi(end) * exp(-across)),
        exp(same_side),
    )
    value = first_of(
        ((m == 0) & ~(z == z), 1),
        # Towards minus infinity the gamma function passes pole after pole, and has no limit.
        (m == -math.inf, where(is_pole(z) & (z > -math.inf), 0, math.nan)),
        (is_pole(end) & ~is_pole(z), math.inf),
        (is_pole(z) & (end > 170), 0),
        value,
    )
    return _snapped(value, is_whole(z) & is_whole(m) & (m >= 0))


_poch = by_formula("poch", None, _rising, slope(_rising, 0), slope(_rising, 1))


def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial `gamma(z + m) / gamma(z)`."""
    return _poch(*reals("poch", z, m))


@formula
def _riemann_zeta(s: Term) -> Term:
    mirrored = s < -0.25
    value = continued_zeta(where(mirrored, 1 - s, s), 1, s == s)
    factor = 2 * _sin_pi(s / 2) * exp(lgamma(1 - s) + (s - 1) * math.log(2 * math.pi))
    return where(mirrored, factor * value, value)


_riemann = by_formula("riemann_zeta", "zeta", _riemann_zeta, slope(_riemann_zeta, 0))


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The Hurwitz zeta function, the sum of `(q + k) ** -x` over whole k from 0. Without `q`, Riemann's."""
    return _riemann(*reals("zeta", x)) if q is None else lax.zeta(*reals("zeta", x, q))


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers from B_0 to B_n, with B_1 = -1/2."""
    last = require_concrete(n, "bernoulli needs to know how many numbers to give.").__index__()
    if last < 0:
        raise ValueError(f"{here()}: bernoulli needs an n of at least 0, but got {last}.")
    finite = min(last + 1, 260)  # B_260 is the first to overflow float64.
    beyond = [0 if k % 2 else math.inf if k % 4 else -math.inf for k in range(finite, last + 1)]
    return constant([*map(float, stirling.bernoulli_numbers(finite)), *beyond], dtypes.default_float())
