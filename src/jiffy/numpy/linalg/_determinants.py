"""Determinants, always by a pivoted factorisation: cofactor formulas lose every digit to a large common offset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jiffy.numpy as jnp
from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives import elementwise as el
from jiffy._engine.primitives import views
from jiffy._engine.primitives.linalg import lu
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.qr import geqrf_p
from jiffy._engine.primitives.reductions import reduce_prod, reduce_sum, reduce_xor
from jiffy._engine.transforms.custom_derivatives import custom_jvp
from jiffy.numpy._promotion import widened
from jiffy.numpy.linalg._arguments import check_choice, square_matrices

_LARGEST_BY_COFACTORS = 3


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _with_parity(value: Array, pivots: Array) -> Array:
    last = pivots.ndim - 1
    odd = reduce_xor(el.ne(pivots, views.iota(pivots.dtype, pivots.shape, last)), (last,))
    return el.select(odd, el.sub(0, value), value)


def _sign_and_log(factors: Array) -> tuple[Array, Array]:
    """Of the product along the last axis."""
    last = (factors.ndim - 1,)
    return reduce_prod(el.sign(factors), last), reduce_sum(jnp.log(el.abs_(factors)), last)


def _from_factors(factors: Array, pivots: Array) -> Array:
    diagonal = mx.diagonal(factors)
    product = reduce_prod(diagonal, (diagonal.ndim - 1,))
    if diagonal.shape[-1] > _LARGEST_BY_COFACTORS:
        # A long product can leave the range of floats on the way to a result within it.
        sign, log = _sign_and_log(diagonal)
        in_range = el.and_(el.is_finite(el.abs_(product)), el.ne(product, 0))
        product = el.select(in_range, product, el.mul(sign, el.convert(jnp.exp(log), sign.dtype)))
    return _with_parity(product, pivots)


def _inverse_transpose(a: Array, factors: Sequence[Array]) -> Array:
    return mx.transposed(lu.solve(a, mx.identity(a.shape, a.dtype), factors))


def _cofactors(a: Array, determinant: Array) -> Array:
    """The determinant's gradient, which exists for singular matrices too."""
    n = a.shape[-1]
    if n < 2:
        return jnp.ones_like(a)
    if n == 2:
        return jnp.where(mx.mask(a.shape, el.eq), 1, -1).astype(a.dtype) * jnp.flip(a, (-2, -1))
    if n == _LARGEST_BY_COFACTORS:
        p, q, r, s = (jnp.roll(a, shift, (-2, -1)) for shift in ((-1, -1), (1, 1), (-1, 1), (1, -1)))
        return p * q - r * s
    # det(A) inv(A) is accurate however nearly singular A is (Stewart, "On the adjugate matrix", 1998), so a pivot
    # that is exactly zero only has to be moved by a rounding error.
    factors, pivots = lu.constant_factors(a)
    info = dtypes.finfo(a.dtype)
    nudge = jnp.maximum(info.eps * abs(factors).max((-2, -1), keepdims=True), info.tiny).astype(a.dtype)
    factors = jnp.where(mx.mask(a.shape, el.eq) & (factors == 0), nudge, factors)
    nudged = _from_factors(factors, pivots) + (determinant - el.stop_gradient(determinant))
    return nudged[..., None, None] * _inverse_transpose(a, (factors, pivots))


@custom_jvp
def _det(a: Array) -> Array:
    return _from_factors(*lu.getrf_p.bind(a))


@_det.defjvp
def _det_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    determinant = _det(primals[0])
    return determinant, (_cofactors(primals[0], determinant) * tangents[0]).sum((-2, -1))


def det(a: ArrayLike) -> Array:
    """The determinant."""
    a = square_matrices("det", a)
    return el.convert(_det(widened(a)), a.dtype)


@custom_jvp
def _slogdet_by_lu(a: Array) -> tuple[Array, Array]:
    factors, pivots = lu.getrf_p.bind(a)
    sign, log = _sign_and_log(mx.diagonal(factors))
    return _with_parity(sign, pivots), log


@custom_jvp
def _slogdet_by_qr(a: Array) -> tuple[Array, Array]:
    reflectors, taus = geqrf_p.bind(a, pivoting=False)
    sign, log = _sign_and_log(mx.diagonal(reflectors))
    # The determinant of a reflector with scale t is -t / conj(t), and a scale of zero stands for the identity.
    return sign * jnp.where(taus == 0, 1, -(jnp.sign(taus) ** 2)).prod(-1), log


def _differentiate_slogdet(function: custom_jvp) -> None:
    def jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (a,), (da,) = primals, tangents
        sign, log = function(a)
        trace = (_inverse_transpose(a, lu.constant_factors(a)) * da).sum((-2, -1))
        dsign = sign * el.complex_(0, el.imag(trace)) if mx.is_complex(a) else jnp.zeros_like(sign)
        return (sign, log), (dsign, mx.real_part(trace))

    function.defjvp(jvp)


_differentiate_slogdet(_slogdet_by_lu)
_differentiate_slogdet(_slogdet_by_qr)


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The determinant's sign and the logarithm of its size, by method `lu` (the default) or `qr`."""
    check_choice("slogdet", "method", method, (None, "lu", "qr"))
    a = square_matrices("slogdet", a)
    sign, log = (_slogdet_by_qr if method == "qr" else _slogdet_by_lu)(widened(a))
    return SlogdetResult(el.convert(sign, a.dtype), el.convert(log, dtypes.to_real(a.dtype)))
