"""A direct sparse solver, and an iterative one for eigenvalues."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.callback_functions import pure_callback
from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array
from jiffy._naming import publish_all
from jiffy.experimental.sparse._entries import entries
from jiffy.experimental.sparse._formats import BCSR, JAXSparse

__all__ = ["lobpcg_standard", "spsolve"]

_ORDERINGS = ("NATURAL", "COLAMD", "MMD_AT_PLUS_A", "MMD_ATA")


def _factorise_and_solve(ordering: str, tol: float, *arrays: Any) -> np.ndarray:
    """The arrays lead with any axes that `vmap` added. Right-hand sides that share a matrix share its factors."""
    from scipy.sparse import csc_matrix
    from scipy.sparse.linalg import MatrixRankWarning, splu

    *parts, b = map(np.asarray, arrays)
    own, size = np.broadcast_shapes(*[part.shape[:-1] for part in parts]), b.shape[-1]
    result = np.empty((*np.broadcast_shapes(own, b.shape[:-1]), size), b.dtype)
    wide = np.complex128 if b.dtype.kind == "c" else np.float64
    for index in np.ndindex(own):
        data, rows, columns = (np.broadcast_to(part, (*own, part.shape[-1]))[index] for part in parts)
        matrix = csc_matrix((data.astype(wide), (rows, columns)), (size, size))
        matrix.eliminate_zeros()
        served = tuple([slice(None) if length == 1 else n for n, length in zip(index, own)])
        sides = np.broadcast_to(b, result.shape)[served].reshape(-1, size).T.astype(wide)
        try:
            x = splu(matrix, permc_spec=ordering).solve(sides) if np.isfinite(data).all() else np.nan * sides
            is_singular = (np.linalg.norm(matrix @ x - sides, axis=0) > tol * np.linalg.norm(sides, axis=0)).any()
        except RuntimeError:  # A pivot is exactly zero.
            x, is_singular = np.nan * sides, True
        if is_singular:
            warnings.warn(f"spsolve's matrix is singular to within tol={tol}.", MatrixRankWarning, stacklevel=1)
        result[served] = x.T.reshape(result[served].shape)
    return result


def spsolve(data: Any, indices: Any, indptr: Any, b: Any, tol: float = 1e-6, reorder: int = 1) -> Array:
    """The solution of `A @ x = b` for a square CSR matrix and a vector, by SciPy's SuperLU in double precision.

    It warns if the residual is over `tol` times `b`, and gives NaN if a pivot is zero. `reorder` chooses the order of
    the columns: 0 keeps it, 1 is COLAMD, and 2 and 3 are minimum degree on `A.T + A` and on `A.T @ A`.
    """
    data, b = jnp.asarray(data), jnp.asarray(b)
    if data.dtype != b.dtype or not dtypes.is_inexact(b.dtype):
        raise ValueError(f"{here()}: spsolve takes data and b of one inexact dtype, but got {data.dtype}, {b.dtype}.")
    if b.ndim != 1 or data.ndim != 1:
        raise ValueError(f"{here()}: spsolve takes data and b with one axis, but got {data.shape} and {b.shape}.")
    if reorder not in range(len(_ORDERINGS)):
        raise ValueError(f"{here()}: spsolve's reorder is 0, 1, 2 or 3, but got {reorder!r}.")
    matrix = BCSR((data, indices, indptr), shape=(b.size, b.size))
    if not b.size:
        return b
    values, (rows, columns), _ = entries(matrix.to_bcoo())
    on_host = partial(_factorise_and_solve, _ORDERINGS[int(reorder)], float(tol))

    def solver(*places: Array) -> Callable[[Any, Array], Array]:
        return lambda _, side: pure_callback(on_host, side, values, *places, side, vmap_method="expand_dims")

    return lax.custom_linear_solve(matrix.__matmul__, b, solver(rows, columns), solver(columns, rows))


def lobpcg_standard(A: Any, X: Any, m: int = 100, tol: Any = None) -> tuple[Array, Array, Array]:
    """The `k` largest eigenvalues of a Hermitian matrix in falling order, their vectors, and the number of steps.

    `A` is dense, sparse, or a function of a matrix of columns. `X` is an `(n, k)` guess, with `0 < 5 * k < n`. The
    search stops after `m` steps, or once each residual is below `10 * n * tol * (|value| + |A @ vector|)`. By default
    `tol` is the dtype's epsilon. That says little if `n` is large, so the residuals must then also be near rounding.

    This is Knyazev's method, with a basis that Householder's QR keeps orthonormal even as the directions vanish.
    """
    X = jnp.asarray(X)
    if X.ndim != 2 or not 0 < 5 * X.shape[1] < X.shape[0]:
        raise ValueError(f"{here()}: lobpcg_standard needs an X of shape (n, k) with 0 < 5 * k < n, but got {X.shape}.")
    n, k = X.shape
    matrix: Any = A if callable(A) or isinstance(A, JAXSparse) else jnp.asarray(A)
    if not callable(A) and matrix.shape != (n, n):
        raise ValueError(f"{here()}: for an X of shape {X.shape}, lobpcg_standard needs an A of shape {(n, n)}.")
    if not dtypes.is_inexact(X.dtype):
        raise ValueError(f"{here()}: lobpcg_standard needs an inexact X, but got {X.dtype}.")
    epsilon = float(jnp.finfo(X.dtype).eps)

    def best_in(span: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The Ritz values and vectors, their residuals and the parts that are new, and whether that will do."""
        basis = jnp.linalg.qr(span)[0]
        image = A(basis) if callable(A) else matrix @ basis
        if (image.shape, image.dtype) != (basis.shape, basis.dtype):
            raise ValueError(f"{here()}: A must keep the type of {basis.aval.str_short()}, but gave {image.aval}.")
        values, turns = jnp.linalg.eigh(basis.conj().T @ image)
        values, turns = values[::-1][:k], turns[:, ::-1][:, :k]
        vectors, image = basis @ turns, image @ turns
        residuals = image - vectors * values[None].astype(X.dtype)
        scales = jnp.abs(values) + jnp.linalg.norm(image, axis=0)
        bounds = 10 * n * (epsilon if tol is None else tol) * scales
        if tol is None:
            bounds = jnp.minimum(bounds, 10 * math.sqrt(n) * epsilon * scales.max())
        is_done = (jnp.linalg.norm(residuals, axis=0) <= bounds).all()
        return values, vectors, residuals, basis[:, k:] @ turns[k:], is_done

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        return state[0] + 1, *best_in(jnp.concatenate(state[2:5], axis=1))

    steps, values, vectors, *_ = lax.while_loop(lambda state: (state[0] < m) & ~state[5], step, (0, *best_in(X)))
    return values, vectors, steps


publish_all(globals())
