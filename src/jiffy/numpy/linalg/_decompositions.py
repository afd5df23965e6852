"""Factorisations and spectra."""

from __future__ import annotations

from typing import Any, NamedTuple

from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.qr import geqrf_p
from jiffy._engine.primitives.linalg.spectral import eigh_p
from jiffy._naming import stored
from jiffy.lax import _linalg
from jiffy.numpy._comparison import where
from jiffy.numpy._shapes import flip
from jiffy.numpy._sorting import argsort
from jiffy.numpy._take import take_along_axis
from jiffy.numpy.linalg._arguments import check_choice, matrices, square_matrices


@stored
class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@stored
class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@stored
class QRResult(NamedTuple):
    Q: Array
    R: Array


@stored
class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangular L with L @ L^H = a (with `upper`, L^H), or NaN where `a` is not positive definite."""
    a = square_matrices("cholesky", a)
    factor = _linalg.cholesky(mx.adjoint(a) if upper else a, symmetrize_input=symmetrize_input)
    return mx.adjoint(factor) if upper else factor


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues and right eigenvectors of a general matrix, both complex."""
    return EigResult(
        *_linalg.eig(square_matrices("eig", a), compute_left_eigenvectors=False, enable_eigvec_derivs=True)
    )


def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of a general matrix, as complex numbers."""
    a = square_matrices("eigvals", a)
    return _linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def _hermitian_spectrum(function: str, a: ArrayLike, triangle: str | None, symmetrize: bool, vectors: bool) -> Any:
    check_choice(function, "UPLO", triangle, (None, "L", "U", "l", "u"))
    a = square_matrices(function, a)
    lower = triangle not in ("U", "u")
    return eigh_p.bind(mx.hermitian_part(a) if symmetrize else a, lower=lower, compute_vectors=vectors)


def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix. Unsymmetrised, `UPLO` picks a triangle."""
    return EighResult(*_hermitian_spectrum("eigh", a, UPLO, symmetrize_input, vectors=True))


def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return _hermitian_spectrum("eigvalsh", a, UPLO, symmetrize_input, vectors=False)[0]


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and upper triangular R. Mode `r` gives R alone, and `raw` LAPACK's reflectors."""
    check_choice("qr", "mode", mode, ("reduced", "complete", "r", "raw", "full"))
    a = matrices("qr", a)
    if mode == "raw":
        reflectors, taus = geqrf_p.bind(a, pivoting=False)
        return QRResult(mx.transposed(reflectors), taus)
    q, r = _linalg.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def _hermitian_svd(a: Array, compute_uv: bool) -> Any:
    values, *vectors = _hermitian_spectrum("svd", a, "L", symmetrize=True, vectors=compute_uv)
    order = flip(argsort(abs(values), axis=-1), -1)
    values = take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = take_along_axis(vectors[0], mx.as_row(order), -1)
    return u, abs(values), mx.adjoint(where(mx.as_row(values) < 0, -u, u))


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """The singular value decomposition (U, S, Vh), or with `compute_uv=False` the descending singular values."""
    a = matrices("svd", a)
    if hermitian and subset_by_index is not None:
        raise ValueError(f"{here()}: svd takes hermitian or subset_by_index, but not both.")
    if hermitian:
        result = _hermitian_svd(a, bool(compute_uv))
    else:
        result = _linalg.svd(a, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index)
    return SVDResult(*result) if compute_uv else result


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, in descending order."""
    return _linalg.svd(matrices("svdvals", x), compute_uv=False)
