"""The modified Bessel functions I and K of whole order, as formulas for real or complex arguments.

K0 and K1 come from a series or an integral, and higher orders from the recurrence, which is stable upwards. I follows
from the Wronskian. All of that is for the right half plane, and DLMF 10.27 and 10.34 give the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jiffy._engine.primitives.functions import terms as t
from jiffy._engine.primitives.functions.iteration import iterate, summed
from jiffy._engine.primitives.functions.terms import Term, exp, first_of, where

_SERIES_WITHIN, _SERIES_TERMS = 2, 13
# Beyond the series, the integrand's branch points are at least sqrt(2) from the real axis, so the trapezoid rule with
# this spacing is wrong by about exp(-2 pi sqrt(2) / spacing).
_SPACING, _NODES = 0.22, 30
_RESCALING = 200.0  # The logarithm of what is taken out of a value that threatens to overflow.


def _real_part(z: Term) -> Term:
    return t.real(z) if z.is_complex else z


def _like(z: Term, value: float) -> Term:
    return t.complex_(value, 0) if z.is_complex else t.ONE * value


def _first_two(z: Term, wanted: Term) -> tuple[Term, Term]:
    """K0(z) and z K1(z), each times exp(z)."""
    near, logarithm = abs(z) <= _SERIES_WITHIN, t.log(z) + (np.euler_gamma - math.log(2))

    def add_term(k: Term, term: Term, weight: Term, k0: Term, k1: Term) -> Sequence[Term]:
        term, weight = term * (z * z) / (4 * k * k), weight + 1 / k
        return k < _SERIES_TERMS, term, weight, k0 + term * weight, k1 + term * (1 - 2 * k * weight)

    def add_node(k: Term, k0: Term, k1: Term) -> Sequence[Term]:
        square = k * k * _SPACING**2
        root = t.sqrt(1 + square / 2 / z)
        return k < _NODES, k0 + exp(-square) / root, k1 + 2 * square * exp(-square) * root

    *_, series0, series1 = iterate(add_term, (_like(z, 1), -logarithm, -logarithm, _like(z, 1)), wanted & near)
    sum0, sum1 = iterate(add_node, (_like(z, 0.5), _like(z, 0)), wanted & ~near)
    scale = _SPACING * math.sqrt(2) / t.sqrt(z)
    return where(near, series0 * exp(z), sum0 * scale), where(near, series1 * exp(z), sum1 * scale * z)


def decaying(n: Term, z: Term, wanted: Term) -> tuple[Term, Term, Term]:
    """K_n(z) as a factor and a real exponent, then z K_(n+1) / K_n. The real part of z is not negative."""
    k0, k1 = _first_two(z, wanted)

    def raise_order(k: Term, value: Term, exponent: Term, ratio: Term) -> Sequence[Term]:
        value = value * (ratio / z)
        taken = where(abs(value) > math.exp(_RESCALING), _RESCALING, 0.0)
        return k < n, value * exp(-taken), exponent + taken, 2 * k + z * (z / ratio)

    value, exponent, ratio = iterate(raise_order, (k0, 0, k1 / k0), wanted & (n > 0))
    return value * exp(t.complex_(0, -t.imag(z))) if z.is_complex else value, exponent - _real_part(z), ratio


def times_exp(value: Term, exponent: Term) -> Term:
    """`value * exp(exponent)`, which can be finite when the exponential is not."""
    root = exp(exponent / 2)
    return value * root * root


def _growing_far(n: Term, z: Term, wanted: Term) -> Term:
    """Hankel's expansion of I_n(z). Near the imaginary axis, its exponentially small part counts too."""

    def part(w: Term) -> Term:
        total = summed(_like(z, 1), lambda k: ((), (2 * k - 1 - 2 * n) * (2 * k - 1 + 2 * n) / (8 * k) / w), (), wanted)
        return times_exp(total / (t.sqrt(z) * math.sqrt(2 * math.pi)), w)

    return part(z) + t.complex_(0, t.sign(t.imag(z)) * t.alternating(n)) * part(-z) if z.is_complex else part(z)


def _growing_near(n: Term, z: Term, wanted: Term) -> Term:
    size = abs(z)
    # The downward recurrence forgets its start within these orders.
    reach = t.maximum(n, size) + 12 * size ** (1 / 3) if z.is_complex else t.sqrt(n * n + 50 * size)
    start = t.floor(reach + 20)

    def lower_order(count: Term, ratio: Term) -> Sequence[Term]:
        k = start + 1 - count
        divisor = 2 * k + z * ratio
        return k > n + 1, z / where(divisor == 0, 1e-20, divisor)

    (following,) = iterate(lower_order, (_like(z, 0),), wanted)
    value, exponent, ratio = decaying(n, z, wanted)
    overflowed = wanted & ~(abs(value) < math.inf)
    return where(overflowed, 0, times_exp(1 / (value * (ratio + z * following)), -exponent))


def first_kind(order: Term, z: Term) -> Term:
    """I, of any whole order and anywhere."""
    n, left = abs(order), _real_part(z) < 0
    w, size = where(left, -z, z), abs(z)
    far = size > 30 + n * n / 4
    near = _growing_near(n, w, ~far & (size > 0))
    value = first_of((size == 0, where(n == 0, 1.0, 0.0)), (w == math.inf, w), (far, _growing_far(n, w, far)), near)
    return where(left & (t.alternating(n) < 0), -value, value)


def second_kind_on_right(n: Term, z: Term) -> Term:
    """K, of an order and a real part that are not negative."""
    value = times_exp(*decaying(n, z, abs(z) > 0)[:2])
    return first_of((z == 0, math.inf), (z == math.inf, 0), value)


def second_kind(order: Term, z: Term) -> Term:
    """K, of any whole order. It is cut along the negative real axis, where a real argument gives NaN."""
    n = abs(order)
    if not z.is_complex:
        return where(z < 0, math.nan, second_kind_on_right(n, abs(z)))
    left = t.real(z) < 0
    value = second_kind_on_right(n, where(left, -z, z))
    turn = t.complex_(0, where(t.imag(z) < 0, math.pi, -math.pi))
    return where(left, t.alternating(n) * value + turn * first_kind(n, where(left, -z, 0)), value)
