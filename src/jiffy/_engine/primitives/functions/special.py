"""The error, gamma, zeta, beta and Bessel functions.

Eager mode asks SciPy. Compiled code uses a polynomial routine, or for the iterative functions a formula with a loop.
"""

from __future__ import annotations

import importlib
import math
from typing import Any, cast

import numpy as np

from jiffy._engine.base import Flush, dtypes, here
from jiffy._engine.core import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.tracing import Rule, eval_trace, use_trace
from jiffy._engine.primitives.basic.elementwise import add, mul, neg, square
from jiffy._engine.primitives.basic.families import Elementwise
from jiffy._engine.primitives.functions.elementary import compiled, exp

# Beyond this, the series of SciPy's incomplete gamma functions stops before it has converged.
LARGEST_SCIPY_SHAPE = 1e5


def scipy_special() -> Any:
    return importlib.import_module("scipy.special")


def in_double_precision(evaluate: Rule | str) -> Rule:
    """Evaluate in double precision, by a rule or by the SciPy function of this name."""

    def widened(*values: np.ndarray) -> Any:
        function = getattr(scipy_special(), evaluate) if isinstance(evaluate, str) else evaluate
        return function(*[value.astype(complex if value.dtype.kind == "c" else float, copy=False) for value in values])

    return widened


def series(module: str, name: str) -> Rule:
    """A formula in this folder. They build on these primitives, and so load on first use."""

    def formula(*args: Any) -> Any:
        from jiffy._engine.primitives.functions import incomplete_beta, incomplete_gamma, slopes, zeta

        modules = {
            "incomplete_beta": incomplete_beta,
            "incomplete_gamma": incomplete_gamma,
            "slopes": slopes,
            "zeta": zeta,
        }
        return getattr(modules[module], name)(*args)

    return formula


def _polynomial(name: str, evaluate: Rule | str, module: str, cost: int, partial: Rule) -> Elementwise:
    rules = in_double_precision(evaluate), compiled(module, name)
    return Elementwise(name, "f", *rules, partials=[partial], cost=cost, flush=Flush.AROUND)


def by_formula(
    name: str, evaluate: Rule | str | None, formula: Rule, *partials: Rule | None, kinds: str = "f"
) -> Elementwise:
    """A primitive that compiles as a formula. Eager mode runs the formula too if there is no `evaluate`."""
    rule: Any = evaluate and in_double_precision(evaluate)
    rules: Any = {"expand": formula, "flush": Flush.AROUND, "repays_compiling": lambda result, *_: result.size >= LARGE}
    return Elementwise(name, kinds, rule, partials=partials, **rules)


def slope(formula: Rule, *by: int) -> Rule:
    """The partial whose slope is a formula of the operands, differentiated by the operands at these positions."""
    return lambda g, out, *operands: mul(g, derivative(*operands, of=formula, by=by))


def _once_more(position: int) -> Rule:
    return lambda g, out, *operands, of, by: mul(g, derivative(*operands, of=of, by=(*by, position)))


# The elementwise formula `of`, differentiated by each operand in `by` in turn. Reverse mode sees only a product with
# it, at any order, and so never meets a formula's loops or the NaNs in its unused branches. `jiffy.lax` gives it its
# `expand` rule, which needs forward mode from the layer above.
derivative = Elementwise("elementwise_derivative", "fc", cast(Rule, None), partials=[_once_more(n) for n in range(4)])


def _erf_slope(x: Array) -> Array:
    return mul(2 / math.sqrt(math.pi), exp(neg(square(x))))


erf = _polynomial("erf", "erf", "error_functions", 20, lambda g, out, x: mul(g, _erf_slope(x)))
erfc = _polynomial("erfc", "erfc", "error_functions", 42, lambda g, out, x: mul(g, neg(_erf_slope(x))))


def _numpy_erf_inv(x: np.ndarray) -> Any:
    if x.itemsize == 8:
        return scipy_special().erfinv(x)
    # The compiled routine's polynomial, so that drawing normal samples neither imports SciPy nor waits for it.
    from jiffy._engine.kernel.maths import coefficients as table

    (start, shift, middle), (*lower, highest) = table.ERF_INV_FRAME[4], table.ERF_INV[4]
    x = x.astype(np.float32, copy=False)
    minus_w = np.log((1 - x) * (1 + x))
    u, total = 2 * shift / (shift - minus_w) - middle, np.full_like(x, highest)
    for coefficient in reversed(lower):
        total *= u
        total += coefficient
    return np.where(minus_w == -np.inf, np.inf, start - minus_w * total) * x


erf_inv = Elementwise(
    "erf_inv",
    "f",
    _numpy_erf_inv,
    compiled("error_functions", "erf_inv"),
    partials=[lambda g, out, x: mul(g, mul(math.sqrt(math.pi) / 2, exp(square(out))))],
    cost=42,
    flush=Flush.AROUND,
)
# exp(x**2) * erfc(x). JAX composes it, but then neither its value nor its slope lasts into the tail.
erfcx = _polynomial("erfcx", "erfcx", "error_functions", 44, slope(series("slopes", "erfcx")))


def _numpy_lgamma(x: np.ndarray) -> Any:
    return np.where(np.isinf(x), np.inf, scipy_special().gammaln(x))


def _numpy_zeta(s: np.ndarray, q: np.ndarray) -> Any:
    return np.where((q == np.inf) & (s > 1), 0, scipy_special().zeta(s, q))


def _numpy_polygamma(m: np.ndarray, x: np.ndarray) -> Any:
    functions = scipy_special()
    higher = np.where(m % 2, 1, -1) * functions.gamma(m + 1) * _numpy_zeta(m + 1, x)
    return np.where((m < 0) | (m != np.floor(m)), np.nan, np.where(m == 0, functions.psi(x), higher))


lgamma = _polynomial("lgamma", _numpy_lgamma, "gamma_functions", 95, lambda g, out, x: mul(g, digamma(x)))
digamma: Elementwise = _polynomial("digamma", "psi", "gamma_functions", 85, lambda g, out, x: mul(g, polygamma(1, x)))


def _by_order(*_: Any) -> Any:
    raise NotImplementedError(f"{here()}: the order of polygamma is a whole number, so there is no derivative by it.")


polygamma: Elementwise = by_formula(
    "polygamma",
    _numpy_polygamma,
    series("zeta", "polygamma"),
    _by_order,
    lambda g, out, m, x: mul(g, polygamma(add(m, 1), x)),
)
_zeta = series("zeta", "zeta")
zeta: Elementwise = by_formula(
    "zeta", _numpy_zeta, _zeta, slope(_zeta, 0), lambda g, out, s, q: mul(g, mul(neg(s), zeta(add(s, 1), q)))
)


def _numpy_tail(name: str, scipy_name: str) -> Rule:
    def evaluate(a: np.ndarray, x: np.ndarray) -> Any:
        result = np.asarray(getattr(scipy_special(), scipy_name)(a, x))
        if (a > LARGEST_SCIPY_SHAPE).any():
            large = np.broadcast_to(a > LARGEST_SCIPY_SHAPE, result.shape)
            operands = [constant(np.broadcast_to(each, result.shape)[large], dtypes.float64) for each in (a, x)]
            with use_trace(eval_trace):
                result[large] = series("incomplete_gamma", name)(*operands)._value
        return result

    return evaluate


_by_a, _by_x = series("incomplete_gamma", "igamma_grad_a"), slope(series("incomplete_gamma", "density"))
igamma_grad_a = by_formula(
    "igamma_grad_a", None, _by_a, slope(_by_a, 0), slope(series("incomplete_gamma", "density"), 0)
)
igamma = by_formula(
    "igamma",
    _numpy_tail("igamma", "gammainc"),
    series("incomplete_gamma", "igamma"),
    lambda g, out, a, x: mul(g, igamma_grad_a(a, x)),
    _by_x,
)
igammac = by_formula(
    "igammac",
    _numpy_tail("igammac", "gammaincc"),
    series("incomplete_gamma", "igammac"),
    lambda g, out, a, x: mul(g, neg(igamma_grad_a(a, x))),
    lambda g, *rest: neg(_by_x(g, *rest)),
)
_sample = series("incomplete_gamma", "random_gamma_grad")
random_gamma_grad = by_formula("random_gamma_grad", None, _sample, slope(_sample, 0), slope(_sample, 1))
_beta = series("incomplete_beta", "betainc")
betainc = by_formula(
    "regularized_incomplete_beta",
    "betainc",
    _beta,
    slope(_beta, 0),
    slope(_beta, 1),
    slope(series("incomplete_beta", "density")),
)

bessel_i0e = _polynomial("bessel_i0e", "i0e", "bessel", 44, slope(series("slopes", "bessel_i0e")))
bessel_i1e = _polynomial("bessel_i1e", "i1e", "bessel", 46, slope(series("slopes", "bessel_i1e")))
