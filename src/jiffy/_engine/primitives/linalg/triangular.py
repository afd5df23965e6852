"""Triangular and tridiagonal solves, and the Cholesky factorisation.

The derivative of Cholesky's factor follows Murray, "Differentiation of the Cholesky decomposition" (2016).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.core import Array, ShapedArray
from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import add_tangents, check_kind, instantiate, is_linear, type_error
from jiffy._engine.primitives.linalg import matrices as mx, unrolled
from jiffy._engine.primitives.linalg.family import MatrixPrimitive, check_square, not_a_number, routine, shape_error


def check_linear_in_last(name: str, *operands: Any) -> None:
    """For a transpose rule: a solve is linear in its right-hand side alone."""
    if any(map(is_linear, operands[:-1])):
        raise type_error(name, "is linear only in its last operand, so it cannot be transposed in the others")


def _solve_results(a: ShapedArray, b: ShapedArray, left_side: bool, **_: bool) -> list[ShapedArray]:
    if check_square("triangular_solve", a) != b.shape[0 if left_side else 1]:
        equation = "a @ x = b" if left_side else "x @ a = b"
        raise type_error("triangular_solve", f"cannot solve {equation} for matrices of shapes {a.shape} and {b.shape}")
    return [b.update(weak_type=a.weak_type and b.weak_type)]


def _solve_single(
    a: np.ndarray,
    b: np.ndarray,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[np.ndarray]:
    # To Fortran a row-major matrix is its own transpose, so the transposed equation is solved and nothing is reordered.
    a = a.conj() if conjugate_a else a
    trsm = routine("trsm", a.dtype, "blas")
    return [trsm(1.0, a.T, b.T, side=left_side, lower=not lower, trans_a=transpose_a, diag=unit_diagonal).T]


def _solve_composed(a: Array, b: Array, conjugate_a: bool, **params: bool) -> Any:
    """BLAS conjugates only as it transposes."""
    if not conjugate_a or params["transpose_a"]:
        return NotImplemented
    return [triangular_solve_p.bind(el.conj(a), b, conjugate_a=False, **params)]


def _solve_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: bool) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    x = triangular_solve_p.bind(a, b, **params)
    if type(da) is not Zero:
        da = mx.triangle(da, params["lower"], strict=params["unit_diagonal"])
        da = mx.transposed(da) if params["transpose_a"] else da
        da = mx.conjugate(da) if params["conjugate_a"] else da
        db = add_tangents(db, el.neg(mx.product(da, x) if params["left_side"] else mx.product(x, da)))
    return x, triangular_solve_p.bind(a, db, **params)


def _solve_transpose(cotangent: Array, a: Array, b: Any, transpose_a: bool, **params: bool) -> list[Any]:
    check_linear_in_last("triangular_solve", a, b)
    return [None, triangular_solve_p.bind(a, cotangent, transpose_a=not transpose_a, **params)]


triangular_solve_p: MatrixPrimitive = MatrixPrimitive(
    "triangular_solve",
    (2, 2),
    _solve_results,
    _solve_single,
    unrolled=unrolled.triangular_solve,
    composed=_solve_composed,
    column_axis=lambda left_side, **_: -1 if left_side else -2,
    jvp=_solve_jvp,
    transpose=_solve_transpose,
)


def triangular_solve(
    a: Array,
    b: Array,
    *,
    lower: bool,
    left_side: bool = True,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    return triangular_solve_p.bind(
        a,
        b,
        left_side=bool(left_side),
        lower=bool(lower),
        transpose_a=bool(transpose_a),
        conjugate_a=bool(conjugate_a) and mx.is_complex(a),
        unit_diagonal=bool(unit_diagonal),
    )


def _cholesky_results(x: ShapedArray, symmetrize: bool) -> list[ShapedArray]:
    check_square("cholesky", x)
    return [x]


def _cholesky_single(x: np.ndarray, symmetrize: bool) -> list[np.ndarray]:
    x = (x + x.conj().T) * 0.5 if symmetrize else x
    factor, info = routine("potrf", x.dtype)(x.T, lower=False, clean=True)
    if info or not factor[-1, -1].real > 0:
        return [np.tril(np.full_like(x, not_a_number(x.dtype)))]
    return [factor.T]


def _factor_tangent(factor: Array, hermitian_tangent: Array) -> Array:
    inner = triangular_solve(factor, hermitian_tangent, lower=True)
    inner = triangular_solve(factor, inner, lower=True, left_side=False, transpose_a=True, conjugate_a=True)
    return mx.product(factor, mx.halved_triangle(inner, lower=True))


def _cholesky_composed(x: Array, symmetrize: bool) -> Any:
    return [cholesky_p.bind(mx.hermitian_part(x), symmetrize=False)] if symmetrize else NotImplemented


def _cholesky_jvp(primals: Sequence[Array], tangents: Sequence[Array], symmetrize: bool) -> tuple[Array, Array]:
    factor, (dx,) = cholesky_p.bind(primals[0], symmetrize=symmetrize), tangents
    return factor, _factor_tangent(factor, mx.hermitian_part(dx) if symmetrize else mx.hermitian_from(dx, lower=True))


# Reads the lower triangle, or averages it with the upper: done here, that takes no trip through memory when unrolled.
# The result is zero above the diagonal, and NaN elsewhere if the matrix is not definite.
cholesky_p: MatrixPrimitive = MatrixPrimitive(
    "cholesky",
    (2,),
    _cholesky_results,
    _cholesky_single,
    unrolled=unrolled.cholesky,
    composed=_cholesky_composed,
    jvp=_cholesky_jvp,
)


def _update_results(r: ShapedArray, w: ShapedArray) -> list[ShapedArray]:
    check_kind("cholesky_update", r.dtype, "f")
    if check_square("cholesky_update", r) != w.shape[0]:
        raise shape_error("cholesky_update", f"needs a vector of length {r.shape[0]}, but got shape {w.shape}")
    return [r.strip_weak_type()]


def _update_single(r: np.ndarray, w: np.ndarray) -> list[np.ndarray]:
    # The QR factorisation of a triangle with one more row below it.
    upper = np.triu(routine("tpqrt", r.dtype)(0, 1, r, w[None])[0])
    return [np.where(upper.diagonal()[:, None] < 0, 0 - upper, upper)]


def _update_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    (r, w), (dr, dw) = primals, map(instantiate, tangents)
    updated = cholesky_update_p.bind(r, w)
    half = mx.product(mx.transposed(mx.triangle(r, lower=False)), mx.triangle(dr, lower=False))
    half = el.add(half, el.mul(mx.as_column(w), mx.as_row(dw)))
    return updated, mx.transposed(_factor_tangent(mx.transposed(updated), el.add(half, mx.transposed(half))))


cholesky_update_p: MatrixPrimitive = MatrixPrimitive(
    "cholesky_update", (2, 1), _update_results, _update_single, jvp=_update_jvp
)


def _tridiagonal_results(*avals: ShapedArray, perturb_singular: bool) -> list[ShapedArray]:
    if len({aval.shape[0] for aval in avals}) > 1:
        shapes = ", ".join(str(aval.shape) for aval in avals)
        raise type_error("tridiagonal_solve", f"needs three diagonals of length m and m rows of b, but got {shapes}")
    return [avals[-1].strip_weak_type()]


def _tridiagonal_single(dl: np.ndarray, d: np.ndarray, du: np.ndarray, b: np.ndarray, perturb_singular: bool) -> Any:
    n, below, above = len(d), dl[1:], du[:-1]
    if n < 3:  # SciPy's wrappers take no smaller system, so it gets two independent equations more.
        below, above, b = np.pad(below, (0, 2)), np.pad(above, (0, 2)), np.pad(b, ((0, 2), (0, 0)))
        d = np.pad(d, (0, 2), constant_values=np.abs(d).max() or 1)
    below, d, above, second, pivots, info = routine("gttrf", d.dtype)(below, d, above)
    if perturb_singular:
        least = np.finfo(d.dtype).eps * (np.abs(np.concatenate([d, above, second])).max() or 1)
        d = np.where(np.abs(d) < least, np.where(d.real < 0, -least, least), d).astype(d.dtype)
    elif info:
        return None
    return [routine("gttrs", d.dtype)(below, d, above, second, pivots, b)[0][:n]]


def _shifted(x: Array, axis: int, by: int) -> Array:
    return views.pad(x, 0, [(by, -by, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)])


def _tridiagonal_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: bool) -> tuple[Array, Array]:
    x, residual = tridiagonal_solve_p.bind(*primals, **params), tangents[3]
    for tangent, by in zip(tangents, (1, 0, -1)):
        if type(tangent) is not Zero and x.size:
            residual = add_tangents(residual, el.mul(mx.as_column(tangent), el.neg(_shifted(x, x.ndim - 2, by))))
    return x, tridiagonal_solve_p.bind(*primals[:3], instantiate(residual), **params)


def _tridiagonal_transpose(cotangent: Array, dl: Array, d: Array, du: Array, b: Any, **params: bool) -> list[Any]:
    check_linear_in_last("tridiagonal_solve", dl, d, du, b)
    below, above = _shifted(du, d.ndim - 1, 1), _shifted(dl, d.ndim - 1, -1)
    return [None, None, None, tridiagonal_solve_p.bind(below, d, above, cotangent, **params)]


tridiagonal_solve_p: MatrixPrimitive = MatrixPrimitive(
    "tridiagonal_solve",
    (1, 1, 1, 2),
    _tridiagonal_results,
    _tridiagonal_single,
    column_axis=lambda **_: -1,
    jvp=_tridiagonal_jvp,
    transpose=_tridiagonal_transpose,
)
