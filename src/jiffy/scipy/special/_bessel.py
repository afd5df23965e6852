"""Bessel functions of whole order, plain and modified."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.functions import special, terms as t
from jiffy._engine.primitives.functions.iteration import MOST_STEPS, iterate, summed
from jiffy._engine.primitives.functions.slopes import i1_over_x
from jiffy._engine.primitives.functions.special import by_formula, scipy_special, slope
from jiffy._engine.primitives.functions.terms import Term, exp, formula, short_formula, where
from jiffy.numpy._promotion import promote_args_inexact, widened
from jiffy.scipy.special import _modified_bessel as modified
from jiffy.scipy.special._arguments import reals


def _unscaled(scaled: Any, x: Term) -> Term:
    root = exp(abs(x) / 2)  # The result stays finite for a while after exp(abs(x)) has overflowed.
    return where(root == math.inf, t.sign(scaled(t.sign(x))) * root, root * scaled(x) * root)


_i0e, _i1e = t.lifted(special.bessel_i0e), t.lifted(special.bessel_i1e)


def _numpy_unscaled(name: str) -> Any:
    def evaluate(x: np.ndarray) -> Any:
        root = np.exp(np.minimum(abs(x), 1000) / 2)
        return root * getattr(scipy_special(), name)(np.clip(x, -1000, 1000)) * root

    return evaluate


@formula
def _i1_slope(x: Term) -> Term:
    return t.lifted(_i0)(x) - where(abs(x) < 0.1, i1_over_x(x), t.lifted(_i1)(x) / x)


_i1: Any = by_formula(
    "bessel_i1", _numpy_unscaled("i1e"), short_formula(lambda x: _unscaled(_i1e, x)), slope(_i1_slope)
)
_i0 = by_formula(
    "bessel_i0",
    _numpy_unscaled("i0e"),
    short_formula(lambda x: _unscaled(_i0e, x)),
    lambda g, out, x: lax.mul(g, _i1(x)),
)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0."""
    return _i0(*reals("i0", x))


def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1."""
    return _i1(*reals("i1", x))


def i0e(x: ArrayLike) -> Array:
    """`i0(x) * exp(-abs(x))`."""
    return lax.bessel_i0e(*reals("i0e", x))


def i1e(x: ArrayLike) -> Array:
    """`i1(x) * exp(-abs(x))`."""
    return lax.bessel_i1e(*reals("i1e", x))


def _miller(n: Term, x: Term, wanted: Term) -> Term:
    """Miller's backward recurrence, on the ratios of neighbouring orders so that nothing overflows.

    The scale comes from J0 + 2 J2 + 2 J4 + ... = 1.
    """
    start = t.floor(t.maximum(n, x) + 12 * x ** (1 / 3) + 20)

    def step(count: Term, ratio: Term, product: Term, total: Term) -> Sequence[Term]:
        k = start + 1 - count
        divisor = 2 * k - x * ratio
        ratio = x / where(divisor == 0, 1e-20, divisor)
        return k > 1, ratio, where(k <= n, product * ratio, product), (total + 1 + t.alternating(k)) * ratio

    _, product, total = iterate(step, (0, 1, 0), wanted)
    return product / (1 + total)


def _hankel(n: Term, x: Term, wanted: Term) -> Term:
    series = summed(
        t.complex_(1, 0), lambda k: ((), 1j * (4 * n * n - (2 * k - 1) * (2 * k - 1)) / (8 * k * x)), (), wanted
    )
    quarter_turns = n - 4 * t.floor(n / 4) + 0.5
    return t.real(series * exp(t.complex_(0, x)) * exp(t.complex_(0, quarter_turns * (-math.pi / 2)))) * t.sqrt(
        2 / math.pi / x
    )


def _turned(z: Term, quarters: Term) -> Term:
    """`z * 1j ** quarters`, exactly."""
    odd, x, y = t.alternating(quarters) < 0, t.real(z), t.imag(z)
    sign = t.alternating(t.floor(quarters / 2))
    return t.complex_(sign * where(odd, -y, x), sign * where(odd, x, y))


def _first_kind(order: Term, z: Term) -> Term:
    if z.is_complex:
        return _turned(modified.first_kind(order, _turned(z, -t.ONE)), order)
    n, x = abs(order), abs(z)
    far = x > 30 + n * n / 4
    value = where(far, _hankel(n, x, far), _miller(n, x, ~far))
    return where(x == math.inf, 0, where((order < 0) != (z < 0), t.alternating(n) * value, value))


def _second_kind(order: Term, z: Term) -> Term:
    """In the upper half plane Y is i times J, less a multiple of K at -iz (DLMF 10.27.8)."""
    n, sign = abs(order), where(order < 0, t.alternating(order), 1)
    if z.is_complex:
        side = where(t.imag(z) < 0, -1.0, 1.0)
        upper = t.complex_(t.real(z), abs(t.imag(z)))
        falling = _turned(modified.second_kind_on_right(n, _turned(upper, -t.ONE)), -n)
        value = _turned(_first_kind(n, upper), t.ONE) - falling * (2 / math.pi)
        return where(z == 0, sign * -math.inf, t.complex_(sign * t.real(value), sign * side * t.imag(value)))
    factor, exponent, _ = modified.decaying(n, t.complex_(0, -z), z > 0)
    value = modified.times_exp(t.real(_turned(factor, -n)) * (-2 / math.pi), exponent)
    overflows = (z == 0) | ~(abs(factor) < math.inf)
    return sign * t.first_of((~(z >= 0), math.nan), (z == math.inf, 0), (overflows, -math.inf), value)


def _of_whole_order(name: str, on_reals: Any, on_terms: Any, below: float, above: float) -> Any:
    """A primitive of an order and an argument, whose slope is this mix of the orders below and above."""

    def evaluate(n: np.ndarray, z: np.ndarray) -> Any:
        return getattr(scipy_special(), f"{name}v")(n.real, z) if z.dtype.kind == "c" else on_reals(n, z)

    primitive: Any = by_formula(
        f"bessel_{name}",
        evaluate,
        formula(lambda n, z: on_terms(t.real(n) if n.is_complex else n, z)),
        None,
        lambda g, out, n, z: lax.mul(g, primitive(n - 1, z) * below + primitive(n + 1, z) * above),
        kinds="fc",
    )
    return primitive


_REMOTE = 1e9  # Beyond this, SciPy's J and Y come to lose their phase, and its I and K turn to NaN.


def _numpy_waves(name: str, part: Any) -> Any:
    """J or Y. Far out they are the two parts of a Hankel function, with its phase taken to first order."""

    def evaluate(n: np.ndarray, x: np.ndarray) -> Any:
        size = abs(x)
        phase = (4 * n * n - 1) / 8 / size - (n % 4 + 0.5) * (math.pi / 2)
        far = np.where(size == np.inf, 0, part(np.exp(1j * size) * np.exp(1j * phase)) * np.sqrt(2 / math.pi / size))
        near = getattr(scipy_special(), name)(n, np.where(size > _REMOTE, np.sign(x), x))
        mirrored = np.where(n % 2, -far, far) if name == "jv" else np.nan
        return np.where(size > _REMOTE, np.where(x < 0, mirrored, far), near)

    return evaluate


_jn = _of_whole_order("j", _numpy_waves("jv", np.real), _first_kind, 0.5, -0.5)
_yn = _of_whole_order("y", _numpy_waves("yv", np.imag), _second_kind, 0.5, -0.5)
_iv = _of_whole_order(
    "i", lambda n, x: scipy_special().iv(abs(n), np.clip(x, -_REMOTE, _REMOTE)), modified.first_kind, 0.5, 0.5
)
_kn = _of_whole_order("k", lambda n, x: scipy_special().kv(n, np.minimum(x, _REMOTE)), modified.second_kind, -0.5, -0.5)


def _at_order(function: str, primitive: Any, order: Any, z: ArrayLike) -> Array:
    n = np.asarray(require_concrete(order, f"{function} needs to know its order."))
    if n.shape or not float(n).is_integer() or abs(float(n)) >= MOST_STEPS // 4:
        raise ValueError(f"{here()}: {function}'s order is one whole number below {MOST_STEPS // 4:,}, not {order}.")
    (z,) = promote_args_inexact(function, z)
    wide = widened(z)  # A narrower float could not hold the order.
    return convert(primitive(constant(n, wide.dtype), wide), z.dtype)


def jn(n: int, z: ArrayLike) -> Array:
    """The Bessel function of the first kind and a whole order, of a real or complex argument."""
    return _at_order("jn", _jn, n, z)


def yn(n: int, z: ArrayLike) -> Array:
    """The Bessel function of the second kind and a whole order. A negative real argument gives NaN."""
    return _at_order("yn", _yn, n, z)


def iv(v: int, z: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and a whole order, of a real or complex argument."""
    return _at_order("iv", _iv, v, z)


def kn(n: int, z: ArrayLike) -> Array:
    """The modified Bessel function of the second kind and a whole order. A negative real argument gives NaN."""
    return _at_order("kn", _kn, n, z)


@compiled_when_large("z", "v n_iter", cost=16)
def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of orders 0 to `v`, along a new first axis.

    The recurrence always starts high enough to converge, so it is at least as accurate as any `n_iter` asks.
    """
    (z,) = reals("bessel_jn", z)
    last, steps = (require_concrete(k, "bessel_jn needs to know v and n_iter.").__index__() for k in (v, n_iter))
    if min(last, steps) < 0:
        raise ValueError(f"{here()}: v and n_iter cannot be negative, but got {last} and {steps}.")
    return _jn(constant(np.arange(last + 1).reshape(-1, *[1] * z.ndim), z.dtype), z[None])
