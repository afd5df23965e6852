"""Linear algebra on one large matrix, through CuPy's wrappers of cuSOLVER and cuBLAS, if nvmath-python is missing.

Each function takes NumPy's and `scipy.linalg`'s counterparts, the operands and the parameters, and gives the results.
"""

from collections.abc import Callable
from typing import Any

from jiffy._engine.core import Primitive
from jiffy._engine.primitives.linalg.lu import getrf_p
from jiffy._engine.primitives.linalg.spectral import eigh_p, svd_p
from jiffy._engine.primitives.linalg.triangular import cholesky_p, triangular_solve_p


def _cholesky(xp: Any, linalg: Any, x: Any, symmetrize: bool) -> list[Any]:
    return [xp.linalg.cholesky((x + x.conj().T) / 2 if symmetrize else xp.tril(x) + xp.tril(x, -1).conj().T)]


def _triangular_solve(
    xp: Any,
    linalg: Any,
    a: Any,
    b: Any,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[Any]:
    a, flipped = a.conj() if conjugate_a else a, transpose_a == left_side
    a, b = xp.asfortranarray(a.T if flipped else a), xp.asfortranarray(b if left_side else b.T)
    x = linalg.solve_triangular(a, b, lower=lower != flipped, unit_diagonal=unit_diagonal, check_finite=False)
    return [x if left_side else x.T]


def _eigh(xp: Any, linalg: Any, x: Any, lower: bool, compute_vectors: bool) -> list[Any]:
    triangle = "L" if lower else "U"
    return list(xp.linalg.eigh(x, triangle)) if compute_vectors else [xp.linalg.eigvalsh(x, triangle)]


def _svd(xp: Any, linalg: Any, x: Any, full_matrices: bool, compute_uv: bool, driver: str) -> list[Any]:
    if not compute_uv:
        return [xp.linalg.svd(x, compute_uv=False)]
    u, s, vh = xp.linalg.svd(x, full_matrices=full_matrices)
    return [s, u, vh]


FACTORISATIONS: dict[Primitive, Callable[..., list[Any]]] = {
    cholesky_p: _cholesky,
    getrf_p: lambda xp, linalg, x: list(linalg.lu_factor(x, check_finite=False)),
    triangular_solve_p: _triangular_solve,
    eigh_p: _eigh,
    svd_p: _svd,
}
