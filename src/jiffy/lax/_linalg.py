"""The functions of `lax.linalg` that stand directly on a primitive."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import check_kind
from jiffy._engine.primitives.linalg import matrices as mx, spectral, triangular
from jiffy._engine.primitives.linalg.family import check_square, shape_error
from jiffy._engine.primitives.linalg.lu import getrf_p, pivots_to_permutation
from jiffy._engine.primitives.linalg.qr import householder_product_p, ormqr_p, qr_p


class EigImplementation(enum.Enum):
    """Libraries that `eig` can be asked to use."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


class EighImplementation(enum.Enum):
    """Algorithms that `eigh` can be asked to use."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class SvdAlgorithm(enum.Enum):
    """Algorithms that `svd` can be asked to use."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


def _check_available(name: str, choice: Any, *available: enum.Enum) -> None:
    if choice is not None and choice not in available:
        listed = " or ".join(map(str, available))
        raise NotImplementedError(f"{here()}: {name} runs on LAPACK, which has {listed} but not {choice}.")


def _square(name: str, x: ArrayLike) -> Array:
    x = as_array(x)
    check_kind(name, x.dtype, "fc")
    check_square(name, x)
    return x


def _index_range(name: str, subset_by_index: Any, count: int) -> tuple[int, int]:
    if subset_by_index is None:
        return 0, count
    bounds = tuple(map(operator.index, subset_by_index))
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= count:
        raise shape_error(name, f"needs subset_by_index=(start, stop) within 0 to {count}, but got {subset_by_index}")
    return bounds


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular L with L @ L^H = x, or NaN where x is not positive definite.

    Without `symmetrize_input`, only the lower triangle of `x` is read.
    """
    return triangular.cholesky_p.bind(x, symmetrize=bool(symmetrize_input))


def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper triangular Cholesky factor of R^T R + w w^T, in quadratic time."""
    return triangular.cholesky_update_p.bind(r_matrix, w_vector)


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The eigenvalues of a general matrix, followed by the left and right eigenvectors that were asked for.

    The vectors are differentiable with `enable_eigvec_derivs`. `use_magma` has no meaning on the CPU.
    """
    _check_available("eig", implementation, EigImplementation.LAPACK)
    left, right = bool(compute_left_eigenvectors), bool(compute_right_eigenvectors)
    return spectral.eig_p.bind(x, left=left, right=right, vector_derivatives=bool(enable_eigvec_derivs))


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors (as columns) and the eigenvalues of a Hermitian matrix, always in ascending order."""
    _check_available("eigh", implementation, EighImplementation.QR)
    x = _square("eigh", x)
    start, stop = _index_range("eigh", subset_by_index, x.shape[-1])
    x = mx.hermitian_part(x) if symmetrize_input else x
    values, vectors = spectral.eigh_p.bind(x, lower=bool(lower), compute_vectors=True)
    return mx.columns(vectors, start, stop), mx.columns(values, start, stop)


def hessenberg(a: ArrayLike) -> list[Array]:
    """Reduce to upper Hessenberg form. Gives that form with the reflectors stored below it, and their scales."""
    return spectral.hessenberg_p.bind(a)


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The leading columns of the product of the reflectors that are stored below the diagonal of `a`."""
    return householder_product_p.bind(a, taus)


def lu(x: ArrayLike) -> list[Array]:
    """LU factorisation with row pivoting: both triangles in one matrix, the row exchanges, and their permutation."""
    factors, pivots = getrf_p.bind(x)
    return [factors, pivots, pivots_to_permutation(pivots, factors.shape[-2])]


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order that rows end up in after the exchanges that `lu` reports."""
    pivots = as_array(pivots)
    if not pivots.ndim:
        raise shape_error("lu_pivots_to_permutation", "needs a vector of pivots, but got a scalar")
    return pivots_to_permutation(pivots, operator.index(permutation_size))


@fresh_results
def ormqr(a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False) -> Array:
    """Multiply `c` by the Q (with `transpose`, by Q^H) that the reflectors in `a` make, without forming Q."""
    a, taus, c = as_array(a), as_array(taus), as_array(c)
    params = {"left": bool(left), "transpose": bool(transpose)}
    ormqr_p.type_rule(a.aval, taus.aval, c.aval, **params)
    return ormqr_p.bind(a, taus, c, **params) if taus.shape[-1] else c


def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, ...]:
    """Unitary Q and upper triangular R with Q @ R = x. With `pivoting`, also P, and then Q @ R = x[:, P]."""
    return tuple(qr_p.bind(x, pivoting=bool(pivoting), full_matrices=bool(full_matrices)))


def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Callable[..., Any] | None = None,
) -> list[Array]:
    """The Schur form T and, if asked for, the unitary Z with Z @ T @ Z^H = x."""
    if sort_eig_vals or select_callable is not None:
        raise NotImplementedError(f"{here()}: schur cannot reorder the eigenvalues.")
    return spectral.schur_p.bind(x, compute_vectors=bool(compute_schur_vectors))


def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """(U, s, V^H) with the singular values s in descending order, or s alone.

    `subset_by_index` counts from the smallest singular value.
    """
    _check_available("svd", algorithm, SvdAlgorithm.DEFAULT, SvdAlgorithm.QR, SvdAlgorithm.DIVIDE_AND_CONQUER)
    driver = "gesvd" if algorithm is SvdAlgorithm.QR else "gesdd"
    s, *vectors = spectral.svd_p.bind(x, full_matrices=bool(full_matrices), compute_uv=bool(compute_uv), driver=driver)
    count = s.shape[-1]
    start, stop = _index_range("svd", subset_by_index, count)
    if stop - start < count:
        if full_matrices and compute_uv:
            raise ValueError(f"{here()}: svd takes subset_by_index only with full_matrices=False.")
        s = mx.columns(s, count - stop, count - start)
        vectors = [part(v, count - stop, count - start) for part, v in zip((mx.columns, mx.rows), vectors)]
    return (vectors[0], s, vectors[1]) if compute_uv else s


def symmetric_product(
    a_matrix: ArrayLike, c_matrix: ArrayLike, *, alpha: float = 1.0, beta: float = 0.0, symmetrize_output: bool = False
) -> Array:
    """alpha * A @ A^T + beta * C. With `symmetrize_output`, the upper triangle mirrors the lower."""
    a, c = as_array(a_matrix), _square("symmetric_product", c_matrix)
    if a.shape[:-1] != c.shape[:-1]:
        raise shape_error("symmetric_product", f"cannot add a @ a.T to c for shapes {a.shape} and {c.shape}")
    result = el.add(el.mul(mx.product(a, mx.transposed(a)), alpha), el.mul(c, beta))
    return el.select(mx.mask(c.shape, el.ge), result, mx.transposed(result)) if symmetrize_output else result


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solve a @ x = b if `left_side`, and otherwise x @ a = b, reading one triangle of `a`."""
    a, b = as_array(a), as_array(b)
    matrix = b if b.ndim != a.ndim - 1 or not b.ndim else mx.as_column(b) if left_side else mx.as_row(b)
    x = triangular.triangular_solve(
        a,
        matrix,
        left_side=left_side,
        lower=lower,
        transpose_a=transpose_a,
        conjugate_a=conjugate_a,
        unit_diagonal=unit_diagonal,
    )
    return views.reshape(x, b.shape)


def tridiagonal(a: ArrayLike, *, lower: bool = True) -> list[Array]:
    """Reduce a Hermitian matrix to real tridiagonal form: the reflectors, both diagonals, and the scales."""
    return spectral.tridiagonal_p.bind(a, lower=bool(lower))


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve a tridiagonal system, with pivoting. `dl[0]` and `du[-1]` lie outside the matrix and are not read.

    A singular system gives NaN, unless `perturb_singular` lifts its pivots to about the rounding error.
    """
    return triangular.tridiagonal_solve_p.bind(dl, d, du, b, perturb_singular=bool(perturb_singular))
