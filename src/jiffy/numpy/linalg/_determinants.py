"""Determinants, always by a pivoted factorisation: cofactor formulas lose every digit to a large common offset."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from jiffy._engine.api.custom.custom_derivatives import custom_jvp
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.tracing import Primitive, Zero
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import batch_at, broadcast_shape, is_linear, unbroadcast, zeros
from jiffy._engine.primitives.basic.reductions import reduce_prod, reduce_sum, reduce_xor
from jiffy._engine.primitives.linalg import lu, matrices as mx
from jiffy._engine.primitives.linalg.qr import geqrf_p
from jiffy._naming import stored
from jiffy.numpy import _arithmetic, _elementary
from jiffy.numpy._comparison import where
from jiffy.numpy._creation import ones_like, zeros_like
from jiffy.numpy._elementary import exp
from jiffy.numpy._promotion import widened
from jiffy.numpy._shapes import flip, roll
from jiffy.numpy._ufunc import maximum
from jiffy.numpy.linalg._arguments import check_choice, square_matrices
from jiffy.numpy.linalg._cofactors import cofactor_derivative

_LARGEST_BY_COFACTORS = 3


@stored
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
    return reduce_prod(el.sign(factors), last), reduce_sum(_elementary.log(el.abs_(factors)), last)


def _product(diagonal: Array) -> Array:
    product = reduce_prod(diagonal, (diagonal.ndim - 1,))
    if diagonal.shape[-1] > _LARGEST_BY_COFACTORS:
        # A long product can leave the range of floats on the way to a result within it.
        sign, log = _sign_and_log(diagonal)
        in_range = el.and_(el.is_finite(el.abs_(product)), el.ne(product, 0))
        product = el.select(in_range, product, el.mul(sign, el.convert(exp(log), sign.dtype)))
    return product


def _inverse_transpose(a: Array, factors: Sequence[Array]) -> Array:
    return mx.transposed(lu.solve(a, mx.identity(a.shape, a.dtype), factors))


def _by_inverse(a: Array) -> Array:
    """det(A) inv(A) is accurate however nearly singular A is (Stewart, "On the adjugate matrix", 1998), so a pivot
    that is exactly zero only has to be moved by a rounding error."""
    factors, pivots = lu.constant_factors(a)
    info = dtypes.finfo(a.dtype)
    nudge = maximum(info.eps * abs(factors).max((-2, -1), keepdims=True), info.tiny).astype(a.dtype)
    factors = where(mx.mask(a.shape, el.eq) & (factors == 0), nudge, factors)
    # The least pivot goes with the inverse, since the determinant may be out of range where its gradient is not.
    diagonal = mx.diagonal(factors)
    is_least = views.iota(dtypes.int32, diagonal.shape, diagonal.ndim - 1) == el.convert(
        abs(diagonal).argmin(-1, keepdims=True), dtypes.int32
    )
    least = el.select(is_least, diagonal, 0).sum(-1)[..., None, None]
    shrunk = lu.solve(a, mx.identity(a.shape, a.dtype) * least, (factors, pivots))
    return _with_parity(_product(el.select(is_least, 1, diagonal)), pivots)[..., None, None] * mx.transposed(shrunk)


def _expand_cofactors(a: Array, *directions: Array) -> Array:
    if not directions:
        return _by_inverse(a)
    if len(directions) >= a.shape[-1]:
        return zeros(_cofactors_type(a.aval, *[direction.aval for direction in directions]))
    return el.convert(cofactor_derivative(a, directions, _det, _product), a.dtype, a.weak_type)


def _cofactors_type(*avals: ShapedArray) -> ShapedArray:
    return avals[0].update(broadcast_shape("cofactors", avals))


def _cofactors_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    terms = [
        cofactors_p.bind(*primals[:k], tangent, *primals[k + 1 :]) if k else cofactors_p.bind(*primals, tangent)
        for k, tangent in enumerate(tangents)
        if type(tangent) is not Zero
    ]
    return cofactors_p.bind(*primals), reduce(el.add, terms)


def _cofactors_transpose(cotangent: Array, *operands: Any) -> list[Any]:
    """The cotangent is one more direction of a derivative of the determinant, which is symmetric in them all."""
    result = cofactors_p.bind(*[cotangent if is_linear(x) else x for x in operands])
    return [unbroadcast(result, x.aval) if is_linear(x) else None for x in operands]


def _cofactors_batch(operands: Sequence[Array], dims: Sequence[int | None]) -> tuple[Array, int]:
    return cofactors_p.bind(
        *[batch_at(x, dim, 1 if dim is None else x.shape[dim]) for x, dim in zip(operands, dims)]
    ), 0


# The cofactors of the first operand, differentiated along each of the others in turn. Batch axes broadcast.
cofactors_p: Primitive = Primitive(
    "cofactors",
    type_rule=_cofactors_type,
    expand=_expand_cofactors,
    jvp=_cofactors_jvp,
    transpose=_cofactors_transpose,
    batch=_cofactors_batch,
)


def _cofactors(a: Array) -> Array:
    """The determinant's gradient, which exists for singular matrices too."""
    n = a.shape[-1]
    if n < 2:
        return ones_like(a)
    if n == 2:
        return where(mx.mask(a.shape, el.eq), 1, -1).astype(a.dtype) * flip(a, (-2, -1))
    if n == _LARGEST_BY_COFACTORS:
        p, q, r, s = (roll(a, shift, (-2, -1)) for shift in ((-1, -1), (1, 1), (-1, 1), (1, -1)))
        return p * q - r * s
    return cofactors_p.bind(a)


@custom_jvp
def _det(a: Array) -> Array:
    factors, pivots = lu.getrf_p.bind(a)
    return _with_parity(_product(mx.diagonal(factors)), pivots)


@_det.defjvp
def _det_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _det(primals[0]), (_cofactors(primals[0]) * tangents[0]).sum((-2, -1))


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
    return sign * where(taus == 0, 1, -(_arithmetic.sign(taus) ** 2)).prod(-1), log


def _differentiate_slogdet(function: custom_jvp) -> None:
    def jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (a,), (da,) = primals, tangents
        sign, log = function(a)
        trace = (_inverse_transpose(a, lu.constant_factors(a)) * da).sum((-2, -1))
        dsign = sign * el.complex_(0, el.imag(trace)) if mx.is_complex(a) else zeros_like(sign)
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
