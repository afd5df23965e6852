"""QR factorisation and products of Householder reflectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, ShapedArray, shaped
from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import add_tangents, instantiate, zero_tangent
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import MatrixPrimitive, routine, shape_error, workspace
from jiffy._engine.primitives.linalg.triangular import check_linear_in_last, triangular_solve


def _geqrf_results(x: ShapedArray, pivoting: bool) -> list[ShapedArray]:
    return [x, x.update(shape=(min(x.shape),))] + [shaped(x.shape[1:], dtypes.int32)] * pivoting


def _geqrf_single(x: np.ndarray, pivoting: bool) -> Any:
    if not pivoting:
        return routine("geqrf", x.dtype)(x, lwork=workspace(x.shape[1]))[:2]
    reflectors, order, taus = routine("geqp3", x.dtype)(x, lwork=workspace(x.shape[1]))[:3]
    return [reflectors, taus, order - 1]


# R on and above the diagonal with the reflectors below it, their scales, and with pivoting the order of the columns.
geqrf_p = MatrixPrimitive("geqrf", (2,), _geqrf_results, _geqrf_single, multiple_results=True)


def _reflector_tangent(primals: Sequence[Array], tangents: Sequence[Any], c: Array, adjoint: bool) -> Array:
    """The tangent of Q @ c or adjoint(Q) @ c for a fixed c, through the compact form Q = I - V T adjoint(V)."""
    (a, taus), (da, dtaus), count = primals, map(instantiate, tangents), primals[1].shape[-1]
    v, dv = mx.unit_lower(mx.columns(a, 0, count)), mx.triangle(mx.columns(da, 0, count), lower=True, strict=True)
    overlap, half = mx.product(mx.adjoint(v), v), mx.product(mx.adjoint(dv), v)
    overlap, doverlap = (mx.triangle(x, lower=False, strict=True) for x in (overlap, el.add(half, mx.adjoint(half))))
    coupling = el.mul(mx.as_column(taus), overlap)
    dcoupling = el.add(el.mul(mx.as_column(dtaus), overlap), el.mul(mx.as_column(taus), doverlap))
    t = triangular_solve(coupling, mx.diagonal_matrix(taus), lower=False, unit_diagonal=True)
    dt = el.sub(mx.diagonal_matrix(dtaus), mx.product(dcoupling, t))
    dt = triangular_solve(coupling, dt, lower=False, unit_diagonal=True)
    t, dt = (mx.adjoint(t), mx.adjoint(dt)) if adjoint else (t, dt)
    projected = mx.product(mx.adjoint(v), c)
    inner = el.add(mx.product(dt, projected), mx.product(t, mx.product(mx.adjoint(dv), c)))
    return el.neg(el.add(mx.product(dv, mx.product(t, projected)), mx.product(v, inner)))


def _product_results(a: ShapedArray, taus: ShapedArray) -> list[ShapedArray]:
    if not a.shape[0] >= a.shape[1] >= taus.shape[0]:
        raise shape_error("householder_product", f"needs m >= n >= k, but got shapes {a.shape} and {taus.shape}")
    return [a]


def _product_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    q = householder_product_p.bind(*primals)
    return q, _reflector_tangent(primals, tangents, mx.identity(q.shape, q.dtype), adjoint=False)


householder_product_p: MatrixPrimitive = MatrixPrimitive(
    "householder_product",
    (2, 1),
    _product_results,
    lambda a, taus: routine("orgqr", a.dtype)(a, taus, lwork=workspace(a.shape[1]))[:1],
    jvp=_product_jvp,
)


def _ormqr_results(a: ShapedArray, taus: ShapedArray, c: ShapedArray, left: bool, transpose: bool) -> Any:
    if taus.shape[0] > min(a.shape) or c.shape[0 if left else 1] != a.shape[0]:
        problem = f"cannot apply {taus.shape[0]} reflectors from shape {a.shape} to the {'left' if left else 'right'}"
        raise shape_error("ormqr", f"{problem} of shape {c.shape}")
    return [c]


def _ormqr_single(a: np.ndarray, taus: np.ndarray, c: np.ndarray, left: bool, transpose: bool) -> Any:
    operation = "N" if not transpose else "C" if a.dtype.kind == "c" else "T"
    reflectors = a[:, : len(taus)].copy("F")  # LAPACK overwrites their diagonal while it works.
    return routine("ormqr", a.dtype)("L" if left else "R", operation, reflectors, taus, c, workspace(*c.shape))[:1]


def _ormqr_jvp(primals: Sequence[Array], tangents: Sequence[Any], left: bool, transpose: bool) -> tuple[Array, Array]:
    (a, taus, c), tangent = primals, tangents[2]
    if type(tangent) is not Zero:
        tangent = ormqr_p.bind(a, taus, tangent, left=left, transpose=transpose)
    if any(type(each) is not Zero for each in tangents[:2]):
        turned = _reflector_tangent((a, taus), tangents[:2], c if left else mx.adjoint(c), transpose == left)
        tangent = add_tangents(tangent, turned if left else mx.adjoint(turned))
    return ormqr_p.bind(*primals, left=left, transpose=transpose), tangent


def _ormqr_transpose(cotangent: Array, a: Array, taus: Array, c: Any, left: bool, transpose: bool) -> list[Any]:
    check_linear_in_last("ormqr", a, taus, c)
    return [
        None,
        None,
        mx.conjugate(ormqr_p.bind(a, taus, mx.conjugate(cotangent), left=left, transpose=not transpose)),
    ]


ormqr_p: MatrixPrimitive = MatrixPrimitive(
    "ormqr",
    (2, 1, 2),
    _ormqr_results,
    _ormqr_single,
    column_axis=lambda left, transpose: -1 if left else -2,
    jvp=_ormqr_jvp,
    transpose=_ormqr_transpose,
)


def _qr_results(x: ShapedArray, pivoting: bool, full_matrices: bool) -> list[ShapedArray]:
    inner = x.shape[0] if full_matrices else min(x.shape)
    factors = [x.update(shape=(x.shape[0], inner)), x.update(shape=(inner, x.shape[1]))]
    return factors + _geqrf_results(x, pivoting)[2:]


def _qr_composed(x: Array, pivoting: bool, full_matrices: bool) -> list[Array]:
    reflectors, taus, *order = geqrf_p.bind(x, pivoting=pivoting)
    inner = x.shape[-2] if full_matrices else taus.shape[-1]
    q = householder_product_p.bind(mx.padded(reflectors, x.shape[-2], inner), taus)
    return [q, mx.triangle(mx.rows(reflectors, 0, inner), lower=False), *order]


def _qr_jvp(primals: Sequence[Array], tangents: Sequence[Array], pivoting: bool, full_matrices: bool) -> Any:
    (x,), (dx,), rank = primals, tangents, min(primals[0].shape[-2:])
    if full_matrices and x.shape[-2] > rank:
        raise NotImplementedError(
            f"{here()}: the extra columns of a tall matrix's full Q are not unique, so they have no derivative. "
            "Ask for the reduced factorisation."
        )
    q, r, *order = results = qr_p.bind(x, pivoting=pivoting, full_matrices=full_matrices)
    if pivoting:
        places = views.iota(dtypes.int32, mx.as_column(order[0]).shape, x.ndim - 2)
        dx = mx.product(dx, el.convert(el.eq(places, mx.as_row(order[0])), x.dtype))
    scaled = triangular_solve(mx.columns(r, 0, rank), mx.columns(dx, 0, rank), lower=False, left_side=False)
    # adjoint(Q) dX inv(R) is a skew-Hermitian part that turns Q, plus a triangle with a real diagonal that scales R.
    inner = mx.product(mx.adjoint(q), scaled)
    stretching = mx.halved_triangle(el.add(inner, mx.adjoint(inner)), lower=False)
    dq = el.sub(scaled, mx.product(q, stretching))
    if x.shape[-1] == rank:
        dr = mx.product(stretching, r)
    else:
        dr = mx.triangle(el.sub(mx.product(mx.adjoint(q), dx), mx.product(el.sub(inner, stretching), r)), lower=False)
    return results, [dq, dr, *map(zero_tangent, order)]


qr_p: MatrixPrimitive = MatrixPrimitive(
    "qr", (2,), _qr_results, composed=_qr_composed, multiple_results=True, jvp=_qr_jvp
)
