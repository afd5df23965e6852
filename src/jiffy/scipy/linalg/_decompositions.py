"""Factorisations and spectra, in SciPy's conventions."""

from __future__ import annotations

import operator
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.api.custom.custom_derivatives import custom_jvp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import check_square, shape_error
from jiffy._engine.primitives.linalg.lu import getrf_p, swap_rows
from jiffy._engine.primitives.linalg.spectral import eigh_p, eigh_tridiagonal_p
from jiffy._engine.primitives.linalg.triangular import triangular_solve
from jiffy.lax import linalg as lax_linalg
from jiffy.numpy import linalg
from jiffy.numpy._promotion import broadcast_arrays, promote_dtypes_complex
from jiffy.numpy.linalg._arguments import check_choice, inexact, matrices, square_matrices


def cholesky(a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The upper (or lower) Cholesky factor, from that triangle of `a`. It is NaN if `a` is not positive definite."""
    return linalg.cholesky(a, upper=not lower, symmetrize_input=False)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factor and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """Both LU factors in one matrix and the row exchanges, as `lu_solve` takes them."""
    factors, pivots = getrf_p.bind(matrices("lu_factor", a))
    return factors, pivots


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """(P, L, U) with P @ L @ U = a, or with `permute_l` (P @ L, U)."""
    factors, pivots = getrf_p.bind(matrices("lu", a))
    rank = pivots.shape[-1]
    lower, upper = mx.unit_lower(mx.columns(factors, 0, rank)), mx.triangle(mx.rows(factors, 0, rank), lower=False)
    if permute_l:
        return swap_rows(pivots, lower, reverse=True), upper
    unpermuted = mx.identity((*factors.shape[:-1], factors.shape[-2]), factors.dtype)
    return swap_rows(pivots, unpermuted, reverse=True), lower, upper


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """(Q, R), followed with `pivoting` by the order of the columns. Mode `economic` trims both, and `r` omits Q."""
    check_choice("qr", "mode", mode, ("full", "r", "economic"))
    a = matrices("qr", a)
    q, r, *order = lax_linalg.qr(a, pivoting=pivoting, full_matrices=mode == "full")
    return (mx.padded(r, *a.shape[-2:]), *order) if mode == "r" else (q, r, *order)


def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """Factor `a` economically and give (c @ Q, R), or in mode `left` (Q @ c, R). `conjugate` conjugates Q."""
    check_choice("qr_multiply", "mode", mode, ("left", "right"))
    a, c = inexact("qr_multiply", a, c)
    a = matrices("qr_multiply", a)
    if not c.ndim or c.shape[-2 if mode == "left" and c.ndim > 1 else -1] != (
        min(a.shape[-2:]) if mode == "left" else a.shape[-2]
    ):
        raise shape_error("qr_multiply", f"cannot multiply shape {c.shape} on the {mode} by the Q of shape {a.shape}")
    q, *rest = lax_linalg.qr(a, pivoting=pivoting, full_matrices=False)
    q = mx.conjugate(q) if conjugate else q
    return q @ c if mode == "left" else c @ q, *rest


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """The singular value decomposition (U, s, Vh), or s alone."""
    check_choice("svd", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    algorithm = lax_linalg.SvdAlgorithm.QR if lapack_driver == "gesvd" else None
    return lax_linalg.svd(matrices("svd", a), full_matrices=full_matrices, compute_uv=compute_uv, algorithm=algorithm)


def _selected(function: str, spectrum: list[Array], bounds: Any) -> Any:
    """The eigenvalues (and vectors, if there are any) from one index to another, both included."""
    if bounds is not None:
        (first, last), count = map(operator.index, bounds), spectrum[0].shape[-1]
        if not 0 <= first <= last < count:
            raise shape_error(function, f"needs indices (first, last) from 0 to {count - 1}, but got {bounds}")
        spectrum = [mx.columns(part, first, last + 1) for part in spectrum]
    return tuple(spectrum) if len(spectrum) > 1 else spectrum[0]


def _generalised_eigh(a: Array, b: Array, kind: int, lower: bool, compute_vectors: bool) -> list[Array]:
    """With b = L L^H, each kind of problem is an ordinary one for a matrix made from `a` and L."""
    a, factor = broadcast_arrays(mx.hermitian_from(a, lower), cholesky(b if lower else mx.adjoint(b), lower=True))
    if kind == 1:
        reduced = triangular_solve(factor, mx.adjoint(triangular_solve(factor, a, lower=True)), lower=True)
    else:
        reduced = mx.product(mx.adjoint(factor), a, factor)
    values, *vectors = eigh_p.bind(reduced, lower=True, compute_vectors=compute_vectors)
    if kind == 3:
        return [values, *(factor @ v for v in vectors)]
    return [values, *(triangular_solve(factor, v, lower=True, transpose_a=True, conjugate_a=True) for v in vectors)]


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The ascending eigenvalues and the eigenvectors of the Hermitian matrix that one triangle of `a` stands for.

    With a positive definite `b`, `type` 1, 2 or 3 solves a v = w b v, a b v = w v or b a v = w v.
    `eigvals` gives the indices of the first and last eigenvalue that are wanted.
    """
    check_choice("eigh", "type", type, (1, 2, 3))
    a = square_matrices("eigh", a)
    if b is None:
        return _selected("eigh", eigh_p.bind(a, lower=bool(lower), compute_vectors=not eigvals_only), eigvals)
    a, b = inexact("eigh", a, b)
    if check_square("eigh", b) != a.shape[-1]:
        raise shape_error("eigh", f"needs two matrices of one size, but got shapes {a.shape} and {b.shape}")
    return _selected("eigh", _generalised_eigh(a, b, type, lower, not eigvals_only), eigvals)


def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Any = None,
) -> Any:
    """The spectrum of the Hermitian matrix with diagonal `d` and `e` below it: all, or with `select="i"` a range.

    The results have full precision whatever `tol` allows, and need no random `key`.
    """
    if select == "v":
        raise NotImplementedError(f"{here()}: with select='v' the result's shape would depend on the values. Use 'i'.")
    check_choice("eigh_tridiagonal", "select", select, ("a", "i"))
    if select == "i" and select_range is None:
        raise ValueError(f"{here()}: eigh_tridiagonal needs a select_range with select='i'.")
    d, e = inexact("eigh_tridiagonal", d, e)
    if d.ndim != 1 or e.shape != (max(d.size - 1, 0),):
        raise shape_error("eigh_tridiagonal", f"needs vectors of lengths n and n - 1, but got {d.shape} and {e.shape}")
    below = jnp.append(e, jnp.ones(d.size - e.size, e.dtype))
    spectrum = eigh_tridiagonal_p.bind(
        mx.real_part(d), abs(below) if mx.is_complex(e) else below, compute_vectors=not eigvals_only
    )
    if mx.is_complex(e) and not eigvals_only:
        phases = jnp.cumprod(jnp.roll(jnp.where(below == 0, 1, jnp.sign(below)), 1))
        spectrum[1] = mx.as_column(phases) * spectrum[1].astype(e.dtype)
    return _selected("eigh_tridiagonal", spectrum, select_range if select == "i" else None)


def hessenberg(a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The upper Hessenberg H, and with `calc_q` also the unitary Q, with Q @ H @ Q^H = a."""
    packed, taus = lax_linalg.hessenberg(square_matrices("hessenberg", a))
    form = jnp.triu(packed, -1)
    if not calc_q:
        return form
    q = mx.identity(packed.shape, packed.dtype)
    return form, q.at[..., 1:, 1:].set(lax_linalg.householder_product(packed[..., 1:, :-1], taus))


def schur(a: ArrayLike, output: str = "real") -> tuple[Array, Array]:
    """(T, Z) with Z @ T @ Z^H = a. T is triangular, but for 2 x 2 blocks in the `real` form of a real matrix."""
    check_choice("schur", "output", output, ("real", "complex", "r", "c"))
    a = square_matrices("schur", a)
    form, vectors = lax_linalg.schur(a if output[0] == "r" else el.convert(a, dtypes.to_complex(a.dtype)))
    return form, vectors


def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """Turn a real Schur decomposition into a complex one, whose T is triangular."""
    t, z = promote_dtypes_complex(square_matrices("rsf2csf", T), square_matrices("rsf2csf", Z))
    if t.shape[-1] != z.shape[-1]:
        raise shape_error("rsf2csf", f"needs two matrices of one size, but got shapes {t.shape} and {z.shape}")
    if t.shape[-1] < 2:
        return t, z
    # The 2 x 2 blocks are disjoint, so one matrix holds the rotation that makes each of them triangular.
    first, second = mx.diagonal(t)[..., :-1], mx.diagonal(t)[..., 1:]
    above, below = mx.diagonal(t[..., 1:]), mx.diagonal(t[..., 1:, :])
    is_block = abs(below) > float(dtypes.finfo(t.dtype).eps) * (abs(first) + abs(second))
    half_gap = (first - second) / 2
    root = jnp.sqrt(half_gap**2 + above * below)
    shift = half_gap + jnp.where(root.imag < 0, -root, root)
    length = jnp.hypot(abs(shift), abs(below)).astype(t.dtype)
    cosine, sine = jnp.where(is_block, shift / length, 1), jnp.where(is_block, below / length, 0)
    one, zero = jnp.ones_like(cosine[..., :1]), jnp.zeros_like(sine[..., :1])
    cosines = jnp.concatenate([cosine.conj(), one], -1) * jnp.concatenate([one, cosine], -1)
    sines = jnp.roll(mx.diagonal_matrix(jnp.concatenate([sine, zero], -1)), 1, -1)
    rotation = mx.diagonal_matrix(cosines) + sines - mx.transposed(sines)
    return jnp.triu(rotation @ t @ mx.adjoint(rotation)), z @ mx.adjoint(rotation)


@custom_jvp
def _nearest_orthonormal(a: Array) -> Array:
    left, _, right = lax_linalg.svd(a, full_matrices=False)
    return left @ right


@_nearest_orthonormal.defjvp
def _nearest_orthonormal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Divides by sums of singular values. Each factor's own derivative divides by their gaps, which may be zero."""
    (a,), (change,) = primals, tangents
    left, values, right = lax_linalg.svd(a, full_matrices=False)
    values = el.convert(values, a.dtype)
    inner = mx.product(mx.adjoint(left), change, mx.adjoint(right))
    turn = mx.product(left, (inner - mx.adjoint(inner)) / (mx.as_row(values) + mx.as_column(values)), right)
    if a.shape[-2] > a.shape[-1]:
        turn += (change @ mx.adjoint(right) - left @ inner) / mx.as_row(values) @ right
    elif a.shape[-2] < a.shape[-1]:
        turn += left @ ((mx.adjoint(left) @ change - inner @ right) / mx.as_column(values))
    return left @ right, turn


@compiled_when_large("a", "eps max_iterations", cost=8)
def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """(u, p), with u orthonormal and p positive semidefinite, such that `a` is u @ p, or on the `left` p @ u."""
    check_choice("polar", "side", side, ("right", "left"))
    check_choice("polar", "method", method, ("qdwh", "svd"))
    a = matrices("polar", a)
    if method == "svd":
        u = _nearest_orthonormal(a)
    else:
        orient = mx.adjoint if a.shape[-2] < a.shape[-1] else lambda x: x
        unitary_factor = jnp.vectorize(
            lambda x: lax_linalg.qdwh(x, eps=eps, max_iterations=max_iterations)[0], signature="(m,n)->(m,n)"
        )
        u = orient(unitary_factor(orient(a)))
    return u, mx.hermitian_part(mx.adjoint(u) @ a if side == "right" else a @ mx.adjoint(u))
