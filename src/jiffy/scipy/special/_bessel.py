"""Bessel functions of the first kind, plain and modified."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.functions import special, terms as t
from jiffy._engine.primitives.functions.iteration import iterate, summed
from jiffy._engine.primitives.functions.slopes import i1_over_x
from jiffy._engine.primitives.functions.special import by_formula, scipy_special, slope
from jiffy._engine.primitives.functions.terms import Term, exp, formula, short_formula, where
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


@formula
def _first_kind(order: Term, z: Term) -> Term:
    n, x = abs(order), abs(z)
    far = x > 30 + n * n / 4
    value = where(far, _hankel(n, x, far), _miller(n, x, ~far))
    return where(x == math.inf, 0, where((order < 0) != (z < 0), t.alternating(n) * value, value))


_jn: Any = by_formula(
    "bessel_j",
    lambda n, z: np.where(np.isinf(z), 0, scipy_special().jv(n, z)),
    _first_kind,
    None,
    lambda g, out, n, z: lax.mul(g, (_jn(n - 1, z) - _jn(n + 1, z)) * 0.5),
)


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of orders 0 to `v`, along a new first axis.

    The recurrence always starts high enough to converge, so it is at least as accurate as any `n_iter` asks.
    """
    (z,) = reals("bessel_jn", z)
    last, steps = (require_concrete(k, "bessel_jn needs to know v and n_iter.").__index__() for k in (v, n_iter))
    if min(last, steps) < 0:
        raise ValueError(f"{here()}: v and n_iter cannot be negative, but got {last} and {steps}.")
    return _jn(constant(np.arange(last + 1).reshape(-1, *[1] * z.ndim), z.dtype), z[None])
