"""Eigenvalues, singular values, and the reductions that lead to them.

Derivatives are those of first-order perturbation theory, as collected in Giles, "An extended collection of matrix
derivative results" (2008). Those of vectors need distinct values, and are not finite where two coincide.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import DType, Shape, dtypes, here
from jiffy._engine.core import Array, ShapedArray, shaped
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import check_kind, instantiate
from jiffy._engine.primitives.basic.reductions import argmax_p
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import (
    LARGEST_COUNT,
    MatrixPrimitive,
    check_square,
    check_workspace,
    routine,
    shape_error,
    workspace,
)
from jiffy._engine.primitives.linalg.lu import solve

Results = tuple[list[Array], list[Any]]


def _real_vector(length: int, like: ShapedArray) -> ShapedArray:
    return shaped((length,), dtypes.to_real(like.dtype))


def _eigh_results(x: ShapedArray, lower: bool, compute_vectors: bool) -> list[ShapedArray]:
    return [_real_vector(check_square("eigh", x), x)] + [x.strip_weak_type()] * compute_vectors


def eigh_workspace(n: int, compute_vectors: bool) -> int:
    for_vectors = compute_vectors * (2 * n * n + 6 * n)
    check_workspace("eigh", (n, n), for_vectors + 1)
    return min(workspace(n) + for_vectors, LARGEST_COUNT)


def _eigh_single(x: np.ndarray, lower: bool, compute_vectors: bool) -> Any:
    if not np.isfinite(x).all() and not np.isfinite(np.tril(x) if lower else np.triu(x)).all():
        return None
    size = eigh_workspace(len(x), compute_vectors)
    values, vectors, info = routine("syevd", x.dtype)(x, compute_v=compute_vectors, lower=lower, lwork=size)
    return None if info else [values, vectors][: 1 + compute_vectors]


def _hermitian_tangents(values: Array, vectors: Array, moved: Array, compute_vectors: bool) -> Results:
    """The results and their tangents, given `moved`: the matrix's tangent times the eigenvectors."""
    dvalues = mx.real_part(mx.column_sums(el.mul(mx.conjugate(vectors), moved)))
    if not compute_vectors:
        return [values], [dvalues]
    mixing = el.mul(el.convert(mx.reciprocal_gaps(values), vectors.dtype), mx.product(mx.adjoint(vectors), moved))
    return [values, vectors], [dvalues, mx.product(vectors, mixing)]


def _eigh_jvp(primals: Sequence[Array], tangents: Sequence[Array], lower: bool, compute_vectors: bool) -> Results:
    values, vectors = eigh_p.bind(primals[0], lower=lower, compute_vectors=True)
    moved = mx.product(mx.hermitian_from(tangents[0], lower), vectors)
    return _hermitian_tangents(values, vectors, moved, compute_vectors)


eigh_p: MatrixPrimitive = MatrixPrimitive(
    "eigh", (2,), _eigh_results, _eigh_single, multiple_results=True, jvp=_eigh_jvp
)


def _stevd_results(d: ShapedArray, e: ShapedArray, compute_vectors: bool) -> list[ShapedArray]:
    check_kind("eigh_tridiagonal", d.dtype, "f")
    if d.shape != e.shape:
        raise shape_error("eigh_tridiagonal", f"needs diagonals padded to one length, but got {d.shape} and {e.shape}")
    return [d.strip_weak_type()] + [shaped(d.shape * 2, d.dtype)] * compute_vectors


def _stevd_single(d: np.ndarray, e: np.ndarray, compute_vectors: bool) -> Any:
    results = importlib.import_module("scipy.linalg").eigh_tridiagonal(d, e[:-1], eigvals_only=not compute_vectors)
    return results if compute_vectors else [results]


def _stevd_jvp(primals: Sequence[Array], tangents: Sequence[Any], compute_vectors: bool) -> Results:
    values, vectors = eigh_tridiagonal_p.bind(*primals, compute_vectors=True)
    dd, de = (mx.as_column(instantiate(tangent)) for tangent in tangents)

    def shifted(x: Array, by: int) -> Array:
        return views.pad(x, 0, [(0, 0, 0)] * (x.ndim - 2) + [(by, -by, 0), (0, 0, 0)])

    neighbours = el.add(el.mul(de, shifted(vectors, -1)), shifted(el.mul(de, vectors), 1))
    return _hermitian_tangents(values, vectors, el.add(el.mul(dd, vectors), neighbours), compute_vectors)


# The off-diagonal has an unused last element, so that it is not empty for a 1 x 1 matrix.
eigh_tridiagonal_p: MatrixPrimitive = MatrixPrimitive(
    "eigh_tridiagonal", (1, 1), _stevd_results, _stevd_single, finite=True, multiple_results=True, jvp=_stevd_jvp
)


def _svd_results(x: ShapedArray, full_matrices: bool, compute_uv: bool, driver: str) -> list[ShapedArray]:
    (height, width), rank = x.shape, min(x.shape)
    shapes = [(height, height), (width, width)] if full_matrices else [(height, rank), (rank, width)]
    return [_real_vector(rank, x)] + [shaped(shape, x.dtype) for shape in shapes if compute_uv]


def _least_svd_workspaces(shape: Shape, dtype: DType, full_matrices: bool, compute_uv: bool, driver: str) -> list[int]:
    """What LAPACK cannot do without: of the matrix's own dtype, and then of real numbers if that is complex."""
    short, long = sorted(shape)
    is_reduced_first = long >= short * (17 / 9 if dtype.kind == "c" else 11 / 6)  # By QR, to a square.
    linear = 8 * short + (long if (full_matrices and compute_uv) or not is_reduced_first else 0)
    if driver != "gesdd" or not compute_uv:
        return [linear]
    if dtype.kind != "c":
        return [(3 + is_reduced_first) * short**2 + linear]
    real = max(5 * short, 0 if is_reduced_first else 2 * (short + long)) * short + 7 * short
    return [is_reduced_first * short**2 + linear, real]


def svd_workspace(shape: Shape, dtype: DType, full_matrices: bool, compute_uv: bool, driver: str) -> int:
    least = _least_svd_workspaces(shape, dtype, full_matrices, compute_uv, driver)
    check_workspace("svd", shape, max(least))
    query = routine(f"{driver}_lwork", dtype)
    # The size comes back as a float, which may have been rounded down. Some of its terms may have wrapped round.
    best = int(query(*shape, compute_uv=compute_uv, full_matrices=full_matrices and compute_uv)[0].real * (1 + 1e-6))
    return min(max(best, least[0]), LARGEST_COUNT)


def _svd_single(x: np.ndarray, full_matrices: bool, compute_uv: bool, driver: str) -> Any:
    size = svd_workspace(x.shape, x.dtype, full_matrices, compute_uv, driver)
    decompose = routine(driver, x.dtype)
    u, s, vh, info = decompose(x, compute_uv=compute_uv, full_matrices=full_matrices and compute_uv, lwork=size)
    return None if info else [s, u, vh] if compute_uv else [s]


def _svd_jvp(
    primals: Sequence[Array], tangents: Sequence[Array], full_matrices: bool, compute_uv: bool, driver: str
) -> Results:
    (x,), (dx,), (height, width) = primals, tangents, primals[0].shape[-2:]
    if compute_uv and full_matrices and height != width:
        raise NotImplementedError(
            f"{here()}: the extra singular vectors of a non-square matrix are not unique, so they have no derivative. "
            "Pass full_matrices=False."
        )
    s, u, vh = svd_p.bind(x, full_matrices=False, compute_uv=True, driver=driver)
    moved = mx.product(dx, mx.adjoint(vh))
    ds = mx.real_part(mx.column_sums(el.mul(mx.conjugate(u), moved)))
    if not compute_uv:
        return [s], [ds]

    def reciprocal(values: Array) -> Array:
        vanishes = el.eq(values, 0)
        return el.convert(el.select(vanishes, 0, el.div(1, el.select(vanishes, 1, values))), x.dtype)

    # The Hermitian part of `inner` turns U and V together, and the skew part turns them against each other.
    inner = mx.product(mx.adjoint(u), moved)
    together = el.mul(mx.hermitian_part(inner), el.convert(mx.reciprocal_gaps(s), x.dtype))
    against = el.mul(el.sub(inner, mx.hermitian_part(inner)), reciprocal(el.add(mx.as_row(s), mx.as_column(s))))
    du, dvh = mx.product(u, el.add(together, against)), mx.product(el.sub(against, together), vh)
    if height > width:
        du = el.add(du, el.mul(el.sub(moved, mx.product(u, inner)), mx.as_row(reciprocal(s))))
    elif height < width:
        outside = el.sub(mx.product(mx.adjoint(u), dx), mx.product(inner, vh))
        dvh = el.add(dvh, el.mul(outside, mx.as_column(reciprocal(s))))
    return [s, u, vh], [ds, du, dvh]


svd_p: MatrixPrimitive = MatrixPrimitive(
    "svd", (2,), _svd_results, _svd_single, finite=True, multiple_results=True, jvp=_svd_jvp
)


def _eig_results(x: ShapedArray, left: bool, right: bool, vector_derivatives: bool) -> list[ShapedArray]:
    dtype = dtypes.to_complex(x.dtype)
    return [shaped((check_square("eig", x),), dtype)] + [shaped(x.shape, dtype)] * (left + right)


def _eig_single(x: np.ndarray, left: bool, right: bool, vector_derivatives: bool) -> Any:
    *values, lefts, rights, info = routine("geev", x.dtype)(x, left, right, lwork=2 * workspace(len(x)))
    vectors = [lefts] * left + [rights] * right
    if info or x.dtype.kind == "c":
        return None if info else values + vectors
    # A conjugate pair of a real matrix shares two columns: the real and the imaginary part of the first vector.
    first = np.flatnonzero(values[1] > 0)
    unpacked = [packed.astype(dtypes.to_complex(x.dtype)) for packed in vectors]
    for matrix in unpacked:
        matrix[:, first] += 1j * matrix[:, first + 1]
        matrix[:, first + 1] = matrix[:, first].conj()
    return [values[0] + 1j * values[1], *unpacked]


def _eigenvector_tangent(values: Array, vectors: Array, inner: Array) -> Array:
    """The tangent of vectors that keep a norm of 1 and a real largest element, as LAPACK's do."""
    free = mx.product(vectors, el.mul(mx.reciprocal_gaps(values), inner))
    axis = vectors.ndim - 2
    largest = argmax_p.bind(el.abs_(vectors), axes=(axis,), index_dtype=dtypes.int32)
    is_largest = el.eq(views.iota(dtypes.int32, vectors.shape, axis), mx.as_row(largest))
    anchor, danchor = (mx.column_sums(el.select(is_largest, x, 0)) for x in (vectors, free))
    growth = el.real(mx.column_sums(el.mul(el.conj(vectors), free)))
    turn = el.div(el.imag(danchor), el.real(anchor))
    return el.sub(free, el.mul(vectors, mx.as_row(el.complex_(growth, turn))))


def _eig_jvp(
    primals: Sequence[Array], tangents: Sequence[Array], left: bool, right: bool, vector_derivatives: bool
) -> Results:
    if (left or right) and not vector_derivatives:
        raise NotImplementedError(
            f"{here()}: eigenvectors of a general matrix have a derivative only if the eigenvalues are distinct and "
            "each vector has a single largest element. Pass enable_eigvec_derivs=True if yours do."
        )
    values, *vectors = eig_p.bind(primals[0], left=left, right=True, vector_derivatives=True)
    dx = el.convert(tangents[0], values.dtype)
    inner = solve(vectors[-1], mx.product(dx, vectors[-1]))
    results, dresults = [values], [mx.diagonal(inner)]
    if left:
        mirrored = solve(vectors[0], mx.product(mx.adjoint(dx), vectors[0]))
        results.append(vectors[0])
        dresults.append(_eigenvector_tangent(el.conj(values), vectors[0], mirrored))
    if right:
        results.append(vectors[-1])
        dresults.append(_eigenvector_tangent(values, vectors[-1], inner))
    return results, dresults


eig_p: MatrixPrimitive = MatrixPrimitive(
    "eig", (2,), _eig_results, _eig_single, finite=True, multiple_results=True, jvp=_eig_jvp
)


def _schur_results(x: ShapedArray, compute_vectors: bool) -> list[ShapedArray]:
    check_square("schur", x)
    return [x.strip_weak_type()] * (1 + compute_vectors)


def _schur_single(x: np.ndarray, compute_vectors: bool) -> Any:
    gees = routine("gees", x.dtype)
    form, *_, vectors, _, info = gees(lambda *_: 0, x, compute_v=compute_vectors, lwork=workspace(len(x)))
    return None if info else [form, vectors][: 1 + compute_vectors]


schur_p = MatrixPrimitive("schur", (2,), _schur_results, _schur_single, finite=True, multiple_results=True)


def _hessenberg_results(x: ShapedArray) -> list[ShapedArray]:
    return [x.strip_weak_type(), shaped((max(check_square("hessenberg", x) - 1, 0),), x.dtype)]


def _hessenberg_single(x: np.ndarray) -> Any:
    return routine("gehrd", x.dtype)(x, lwork=workspace(len(x)))[:2] if len(x) > 1 else [x, x[0, :0]]


hessenberg_p = MatrixPrimitive("hessenberg", (2,), _hessenberg_results, _hessenberg_single, multiple_results=True)


def _tridiagonal_results(x: ShapedArray, lower: bool) -> list[ShapedArray]:
    n = check_square("tridiagonal", x)
    shorter = max(n - 1, 0)
    return [x.strip_weak_type(), _real_vector(n, x), _real_vector(shorter, x), shaped((shorter,), x.dtype)]


def _tridiagonal_single(x: np.ndarray, lower: bool) -> Any:
    if len(x) == 1:
        return [x.real, x[0].real, x[0, :0].real, x[0, :0]]
    return routine("sytrd", x.dtype)(x, lower=lower, lwork=workspace(len(x)))[:4]


tridiagonal_p = MatrixPrimitive("tridiagonal", (2,), _tridiagonal_results, _tridiagonal_single, multiple_results=True)
