"""The error, gamma, zeta, beta and Bessel functions.

Eager mode asks SciPy. Compiled code uses a polynomial routine, or for the iterative functions a loop from `series`.
"""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from jiffy._engine.core.array import Array
from jiffy._engine.core.source import here
from jiffy._engine.core.tracing import Rule
from jiffy._engine.primitives.elementary import compiled, exp
from jiffy._engine.primitives.elementwise import add, mul, neg, sign, square, sub
from jiffy._engine.primitives.families import Elementwise


def scipy_special() -> Any:
    return importlib.import_module("scipy.special")


def in_double_precision(evaluate: Rule | str) -> Rule:
    """Evaluate in float64, by a rule or by the SciPy function of this name."""

    def widened(*values: np.ndarray) -> Any:
        function = getattr(scipy_special(), evaluate) if isinstance(evaluate, str) else evaluate
        return function(*[value.astype(np.float64, copy=False) for value in values])

    return widened


def series(module: str, name: str) -> Rule:
    """A function of `primitives.series`, which builds on these primitives and loads on first use."""
    return lambda *args: getattr(importlib.import_module(f"jiffy._engine.primitives.series.{module}"), name)(*args)


def _polynomial(name: str, evaluate: Rule | str, module: str, cost: int, partial: Rule) -> Elementwise:
    return Elementwise(name, "f", in_double_precision(evaluate), compiled(module, name), partials=[partial], cost=cost)


def _iterative(name: str, evaluate: Rule | str | None, module: str, *partials: Rule) -> Elementwise:
    rule: Any = evaluate and in_double_precision(evaluate)
    return Elementwise(name, "f", rule, partials=partials, expand=series(module, name))


def _slope(module: str, name: str) -> Rule:
    slope = series(module, name)
    return lambda g, out, *operands: mul(g, slope(*operands))


def _no_slope(name: str, operand: str) -> Rule:
    def refuse(*_: Any) -> Any:
        raise NotImplementedError(
            f"{here()}: {name} cannot be differentiated with respect to {operand}. "
            "Pass that argument through lax.stop_gradient."
        )

    return refuse


def _erf_slope(x: Array) -> Array:
    return mul(2 / math.sqrt(math.pi), exp(neg(square(x))))


erf = _polynomial("erf", "erf", "error_functions", 24, lambda g, out, x: mul(g, _erf_slope(x)))
erfc = _polynomial("erfc", "erfc", "error_functions", 42, lambda g, out, x: mul(g, neg(_erf_slope(x))))
erf_inv = _polynomial(
    "erf_inv", "erfinv", "error_functions", 44, lambda g, out, x: mul(g, mul(math.sqrt(math.pi) / 2, exp(square(out))))
)
# exp(x**2) * erfc(x). JAX composes it, but then neither its value nor its slope lasts into the tail.
erfcx = _polynomial("erfcx", "erfcx", "error_functions", 44, _slope("error_functions", "erfcx_slope"))


def _numpy_lgamma(x: np.ndarray) -> Any:
    return np.where(np.isinf(x), np.inf, scipy_special().gammaln(x))


def _numpy_zeta(s: np.ndarray, q: np.ndarray) -> Any:
    return np.where((q == np.inf) & (s > 1), 0, scipy_special().zeta(s, q))


def _numpy_polygamma(m: np.ndarray, x: np.ndarray) -> Any:
    functions = scipy_special()
    higher = np.where(m % 2, 1, -1) * functions.gamma(m + 1) * _numpy_zeta(m + 1, x)
    return np.where((m < 0) | (m != np.floor(m)), np.nan, np.where(m == 0, functions.psi(x), higher))


lgamma = _polynomial("lgamma", _numpy_lgamma, "gamma_functions", 130, lambda g, out, x: mul(g, digamma(x)))
digamma = _polynomial("digamma", "psi", "gamma_functions", 110, lambda g, out, x: mul(g, polygamma(1, x)))
polygamma: Elementwise = _iterative(
    "polygamma",
    _numpy_polygamma,
    "zeta",
    _no_slope("polygamma", "its order, which is a whole number"),
    lambda g, out, m, x: mul(g, polygamma(add(m, 1), x)),
)
zeta: Elementwise = _iterative(
    "zeta",
    _numpy_zeta,
    "zeta",
    _slope("zeta", "zeta_slope"),
    lambda g, out, s, q: mul(g, mul(neg(s), zeta(add(s, 1), q))),
)

_gamma_density = _slope("incomplete_gamma", "density")
igamma = _iterative(
    "igamma", "gammainc", "incomplete_gamma", lambda g, out, a, x: mul(g, igamma_grad_a(a, x)), _gamma_density
)
igammac = _iterative(
    "igammac",
    "gammaincc",
    "incomplete_gamma",
    lambda g, out, a, x: mul(g, neg(igamma_grad_a(a, x))),
    lambda g, *rest: neg(_gamma_density(g, *rest)),
)
igamma_grad_a = _iterative(
    "igamma_grad_a",
    None,
    "incomplete_gamma",
    _slope("incomplete_gamma", "igamma_second_by_a"),
    _slope("incomplete_gamma", "density_by_a"),
)
random_gamma_grad = _iterative(
    "random_gamma_grad",
    None,
    "incomplete_gamma",
    _slope("incomplete_gamma", "sample_slope_by_a"),
    _slope("incomplete_gamma", "sample_slope_by_x"),
)
betainc = _iterative(
    "regularized_incomplete_beta",
    "betainc",
    "incomplete_beta",
    _no_slope("betainc", "a"),
    _no_slope("betainc", "b"),
    _slope("incomplete_beta", "density"),
)

bessel_i0e = _polynomial(
    "bessel_i0e", "i0e", "bessel", 70, lambda g, out, x: mul(g, sub(bessel_i1e(x), mul(sign(x), out)))
)
bessel_i1e = _polynomial("bessel_i1e", "i1e", "bessel", 70, _slope("bessel", "i1e_slope"))
