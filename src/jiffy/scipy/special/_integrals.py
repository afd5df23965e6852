"""The exponential, sine, cosine and dilogarithm integrals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.functions import terms as t
from jiffy._engine.primitives.functions.iteration import continued_fraction, iterate, summed
from jiffy._engine.primitives.functions.special import by_formula, scipy_special, slope
from jiffy._engine.primitives.functions.stirling import bernoulli_numbers
from jiffy._engine.primitives.functions.terms import Term, exp, first_of, formula, log, polynomial, where
from jiffy.scipy.special._arguments import reals
from jiffy.scipy.special._logarithmic import exprel

EULER = float(np.euler_gamma)


def _far_expn(n: Any, z: Term, wanted: Term) -> Term:
    return exp(-z) * continued_fraction(z + n, lambda k: (k, 1 - n - k, z + n + 2 * k), wanted)


@formula
def _exponential_integral(n: Term, x: Term) -> Term:
    valid, near = (n >= 0) & t.is_whole(n) & (x >= 0), (x <= 1) & (n < 20)

    def step(k: Term, total: Term, power: Term) -> Sequence[Term]:
        weight = where(k == n, t.digamma(n) - log(x), 1 / (n - k))
        return k < 22, total + power * weight, power * -x / k

    series = iterate(step, (0, 1), valid & near & (n > 0) & (x > 0))[0]
    return first_of(
        (~valid, math.nan),
        (x == 0, where(n > 1, 1 / (n - 1), math.inf)),
        (x == math.inf, 0),
        (n == 0, exp(-x) / x),
        (near, series),
        _far_expn(n, x, valid & ~near & (x > 0)),
    )


def _numpy_expn(n: np.ndarray, x: np.ndarray) -> Any:
    whole = (n == np.floor(n)) & (abs(n) < 2**31)
    return np.where(whole, scipy_special().expn(np.where(whole, n, 0).astype(int), x), np.nan)


def _by_order(*_: Any) -> Any:
    raise NotImplementedError(f"{here()}: the order of expn is a whole number, so there is no derivative by it.")


def _expn_partial(g: Array, out: Array, n: Array, x: Array) -> Array:
    """Minus the order below. At order 0, that is the function itself times 1 + 1 / x."""
    lowest = lax.convert_element_type(n == 0, x.dtype)
    return lax.mul(g, -_expn(n - 1 + lowest, x) * (1 + lowest / (x + (1 - lowest))))


_expn = by_formula("expn", _numpy_expn, _exponential_integral, _by_order, _expn_partial)


def expn(n: ArrayLike, x: ArrayLike) -> Array:
    """The exponential integral of whole order `n`: of `exp(-x * t) / t**n` over t from 1 on."""
    return _expn(*reals("expn", n, x))


def exp1(x: ArrayLike) -> Array:
    """The exponential integral of order 1."""
    return _expn(*reals("exp1", 1, x))


@formula
def _principal_value(x: Term) -> Term:
    near = summed(x, lambda k: ((), x * k / ((k + 1) * (k + 1))), (), (x >= -1) & (x <= 42)) + log(abs(x)) + EULER
    root = exp(x / 2)
    far = root / x * polynomial(1 / x, [float(math.factorial(k)) for k in range(36)]) * root
    return first_of((x == -math.inf, 0), (x == math.inf, x), (x < -1, -_far_expn(1, -x, x < -1)), (x > 42, far), near)


_expi = by_formula("expi", "expi", _principal_value, slope(formula(lambda x: exp(x / 2) / x * exp(x / 2))))


def expi(x: ArrayLike) -> Array:
    """The exponential integral Ei: the principal value of the integral of `exp(t) / t` up to `x`."""
    return _expi(*reals("expi", x))


@cache
def _laguerre_rule() -> list[tuple[float, float]]:
    """The nodes and weights that matter, of enough to reach double precision from an argument of 4."""
    nodes, weights = scipy_special().roots_laguerre(48)
    return [(float(node), float(weight)) for node, weight in zip(nodes, weights) if weight > 1e-18][::-1]


def _auxiliary(a: Term) -> tuple[Term, Term]:
    """The functions f and g of DLMF 6.7.13 and 6.7.14, by Gauss-Laguerre quadrature."""
    inverse = 1 / a
    terms = [(node, weight / (1 + inverse * inverse * (node * node))) for node, weight in _laguerre_rule()]
    return inverse * sum(term for _, term in terms), inverse * inverse * sum(node * term for node, term in terms)


@formula
def _sine_integral(x: Term) -> Term:
    near, (f, g) = x * polynomial(-x * x, [1 / (k * math.factorial(k)) for k in range(1, 35, 2)]), _auxiliary(abs(x))
    rest = where(abs(x) == math.inf, 0, f * t.cos(abs(x)) + g * t.sin(abs(x)))
    return where(abs(x) > 4, t.sign(x) * (math.pi / 2 - rest), near)


@formula
def _cosine_integral(x: Term) -> Term:
    near = log(abs(x)) + polynomial(-x * x, [EULER, *(1 / (k * math.factorial(k)) for k in range(2, 36, 2))])
    f, g = _auxiliary(abs(x))
    return first_of(
        (x == -math.inf, math.nan), (x == math.inf, 0), (abs(x) > 4, f * t.sin(abs(x)) - g * t.cos(abs(x))), near
    )


@formula
def _sine_over_x(x: Term) -> Term:
    near = polynomial(-x * x, [1 / math.factorial(k) for k in range(1, 15, 2)])
    return first_of((abs(x) < 0.1, near), (abs(x) == math.inf, 0), t.sin(x) / x)


_si = by_formula("sine_integral", lambda x: scipy_special().sici(x)[0], _sine_integral, slope(_sine_over_x))
_ci = by_formula(
    "cosine_integral",
    lambda x: scipy_special().sici(x)[1],
    _cosine_integral,
    slope(formula(lambda x: where(abs(x) == math.inf, 0, t.cos(x) / x))),
)


def sici(x: ArrayLike) -> tuple[Array, Array]:
    """The sine and cosine integrals. For a negative `x` the second is the real part, and at -inf it is NaN."""
    (x,) = reals("sici", x)
    return _si(x), _ci(x)


@formula
def _dilogarithm(x: Term) -> Term:
    """Li2(1 - x) is a Bernoulli series in log(x). Inversion and reflection bring x between a half and 1."""
    y = where(x > 1, 1 / x, x)
    low = y < 0.5
    u, numbers = -where(low, t.log1p(-y), -abs(log(x))), bernoulli_numbers(19)
    series = u * polynomial(u * u, [float(numbers[k] / math.factorial(k + 1)) for k in range(0, 19, 2)]) - u * u / 4
    within = where(low, math.pi**2 / 6 + where(y == 0, 0, u * log(y)) - series, series)
    return where(x > 1, -within - log(x) * log(x) / 2, within)


_spence = by_formula("spence", "spence", _dilogarithm, slope(formula(lambda x: -1 / exprel(log(x)))))


def spence(x: ArrayLike) -> Array:
    """Spence's function: the integral of `log(t) / (1 - t)` from 1 to `x`."""
    return _spence(*reals("spence", x))
