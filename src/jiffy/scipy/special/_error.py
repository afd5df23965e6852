"""The error function's family: the normal distribution, the Faddeeva function, and integrals made from them."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic import elementwise
from jiffy._engine.primitives.functions import special, terms as t
from jiffy._engine.primitives.functions.special import by_formula, scipy_special, slope
from jiffy._engine.primitives.functions.terms import Term, exp, formula, polynomial, where
from jiffy._probability import normal
from jiffy._probability.normal import ROOT_HALF, ROOT_PI
from jiffy.numpy._promotion import check_arraylike, promote_args_inexact, promote_dtypes_complex
from jiffy.scipy.special._arguments import reals


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return lax.erf(*reals("erf", x))


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate in the tail."""
    return lax.erfc(*reals("erfc", x))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of the error function."""
    return lax.erf_inv(*reals("erfinv", x))


def erfcinv(y: ArrayLike) -> Array:
    """The inverse of `erfc`, accurate for a small `y`."""
    (y,) = reals("erfcinv", y)
    return normal.ndtri(y / 2) * -ROOT_HALF


def erfcx(x: ArrayLike) -> Array:
    """The scaled complementary error function `exp(x**2) * erfc(x)`, of a real or complex argument."""
    (x,) = promote_args_inexact("erfcx", x)
    return _wofz(lax.complex(-lax.imag(x), lax.real(x))) if x.dtype.kind == "c" else special.erfcx(x)


def ndtr(x: ArrayLike) -> Array:
    """The cumulative distribution function of the standard normal distribution."""
    return normal.ndtr(*reals("ndtr", x))


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """The logarithm of `ndtr`, accurate in both tails. No series is cut short, so every `series_order` is met."""
    if not isinstance(series_order, int):
        raise TypeError(f"{here()}: series_order must be a Python integer, but got {series_order!r}.")
    if not 0 <= series_order <= 30:
        raise ValueError(f"{here()}: series_order must be from 0 to 30, but got {series_order}.")
    return normal.log_ndtr(*reals("log_ndtr", x))


def ndtri(p: ArrayLike) -> Array:
    """The quantile function of the standard normal distribution: the inverse of `ndtr`."""
    return normal.ndtri(*reals("ndtri", p))


def ndtri_exp(y: ArrayLike) -> Array:
    """The inverse of `log_ndtr`: the normal quantile of a probability that is given by its logarithm."""
    return normal.ndtri_exp(*reals("ndtri_exp", y))


WEIDEMAN_TERMS = 44


@cache
def _weideman() -> tuple[float, list[float]]:
    """The scale and the coefficients of Weideman's (1994) rational approximation, which are a Fourier series'."""
    scale, count = math.sqrt(WEIDEMAN_TERMS * ROOT_HALF), 4 * WEIDEMAN_TERMS
    points = scale * np.tan(np.pi * np.fft.fftfreq(count))
    series = np.fft.fft(np.exp(-np.minimum(points**2, 700)) * (scale**2 + points**2)).real / count
    return scale, series[1 : WEIDEMAN_TERMS + 1].tolist()


def _upper_faddeeva(z: Term) -> Term:
    """w(z) in the upper half plane."""
    scale, coefficients = _weideman()
    turned = t.complex_(-t.imag(z), t.real(z))
    inverse = 1 / (scale - turned)
    value = (2 * polynomial(2 * scale * inverse - 1, coefficients) * inverse + 1 / ROOT_PI) * inverse
    return where(abs(z) == math.inf, 0, value)


@formula
def _faddeeva(z: Term) -> Term:
    x, y = t.real(z), t.imag(z)
    upper = _upper_faddeeva(where(y < 0, -z, z))
    return where(y < 0, 2 * exp(t.complex_((y - x) * (y + x), -2 * x * y)) - upper, upper)


@formula
def _dawson(x: Term) -> Term:
    near = x * polynomial(-2 * x * x, [1 / math.prod(range(1, 2 * k + 2, 2)) for k in range(8)])
    return where(abs(x) < 0.1, near, t.imag(_upper_faddeeva(t.complex_(x, 0))) * (ROOT_PI / 2))


_wofz = by_formula("wofz", "wofz", _faddeeva, slope(_faddeeva, 0), kinds="c")
_dawsn = by_formula("dawsn", "dawsn", _dawson, slope(_dawson, 0))


def wofz(z: ArrayLike) -> Array:
    """The Faddeeva function `exp(-z**2) * erfc(-1j * z)`."""
    check_arraylike("wofz", z)
    return _wofz(*promote_dtypes_complex(z))


def dawsn(x: ArrayLike) -> Array:
    """Dawson's integral: `exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    return _dawsn(*reals("dawsn", x))


def _fresnel_phase(x: Term) -> Term:
    """pi * x**2 / 2, less whole turns. They are taken from the exact square."""
    square = x * x
    lost = t.lifted(elementwise.fma)(x, x, -square)
    return (square - 4 * t.nearest(square / 4) + t.frozen(lost)) * (math.pi / 2)


def _fresnel_part(x: Term, power: int) -> Term:
    """The cosine integral for power 0, and the sine integral for power 1."""
    orders = range(power, 30, 2)
    coefficients = [(-1) ** (k // 2) * (math.pi / 2) ** k / math.factorial(k) / (2 * k + 1) for k in orders]
    near = (x * x * x if power else x) * polynomial(x * x * (x * x), coefficients)
    a = t.minimum(abs(x), 1e30) * (ROOT_PI / 2)
    wave = exp(t.complex_(0, _fresnel_phase(t.minimum(abs(x), 1e30))))
    far = (0.5 + 0.5j) * (1 - wave * _upper_faddeeva(t.complex_(a, a)))
    return where(abs(x) < 1.25, near, t.sign(x) * (t.imag(far) if power else t.real(far)))


def _fresnel(name: str, power: int, integrand: Any) -> Any:
    return by_formula(
        name,
        lambda x: scipy_special().fresnel(x)[1 - power],
        formula(lambda x: _fresnel_part(x, power)),
        slope(formula(lambda x: integrand(_fresnel_phase(x)))),
    )


_fresnel_sine, _fresnel_cosine = _fresnel("fresnel_sine", 1, t.sin), _fresnel("fresnel_cosine", 0, t.cos)


def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """The Fresnel integrals S and C: of `sin(pi * t**2 / 2)` and of its cosine, from 0 to `x`."""
    (x,) = reals("fresnel", x)
    return _fresnel_sine(x), _fresnel_cosine(x)


@formula
def _owen(h: Term, a: Term) -> Term:
    """Gauss-Legendre quadrature, after Owen's identity has brought `a` within 1."""
    steep = abs(a) > 1
    level, reach = abs(h) * where(steep, abs(a), 1), where(steep, 1 / abs(a), abs(a))
    level = t.minimum(where(h == 0, 0, level), 40)
    reach = t.minimum(reach, 9 / level)  # The rest of the integrand is below rounding error.
    total: Any = 0
    nodes, weights = np.polynomial.legendre.leggauss(40)  # The integrand is even, so half of the nodes serve.
    for node, weight in zip(nodes[20:].tolist(), weights[20:].tolist()):
        square = reach * reach * node**2
        total = total + weight * exp(-0.5 * level * level * square) / (1 + square)
    shallow = total * reach * exp(-0.5 * level * level) / (2 * math.pi)
    near, far = normal.probability(-abs(h)), normal.probability(-level)
    return t.sign(a) * where(steep, 0.5 * (near + far) - near * far - shallow, shallow)


_owens_t = by_formula(
    "owens_t",
    None,  # SciPy's loses digits when a is tiny.
    _owen,
    slope(formula(lambda h, a: -0.5 * normal.density(h) * t.erf(h * a * ROOT_HALF))),
    slope(formula(lambda h, a: exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)))),
)


def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Owen's T function: the probability that two standard normal variables have `X > h` and `0 < Y < a * X`."""
    return _owens_t(*reals("owens_t", h, a))
