"""Linear systems, from the matrix or from its factors."""

from __future__ import annotations

from functools import partial
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.tracing import eval_trace, state
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import check_kind
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import check_square, shape_error
from jiffy._engine.primitives.linalg.lu import solve_factored
from jiffy._engine.primitives.linalg.triangular import triangular_solve
from jiffy.numpy import linalg
from jiffy.numpy._promotion import ensure_array
from jiffy.numpy.linalg._arguments import check_choice, inexact, solve_broadcasting
from jiffy.scipy.linalg._decompositions import cho_factor

_ASYMMETRY = 100  # In rounding errors: how far apart the triangles of a matrix may be that is meant to be symmetric.


def _operation(function: str, trans: Any) -> tuple[bool, bool]:
    """Whether `trans` asks for the matrix to be transposed, and to be conjugated."""
    check_choice(function, "trans", trans, (0, 1, 2, "N", "T", "C"))
    return trans not in (0, "N"), trans in (2, "C")


def _holds_vectors(a: Array, b: Array) -> bool:
    """Whether `b` is one vector, or a vector for each matrix."""
    return b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1:] == a.shape[-1:])


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """Solve a @ x = b reading one triangle of `a`. `trans` 1 or "T" transposes `a`, and 2 or "C" also conjugates it."""
    a, b = inexact("solve_triangular", a, b)
    transpose, conjugate = _operation("solve_triangular", trans)
    solver = partial(
        triangular_solve, lower=lower, transpose_a=transpose, conjugate_a=conjugate, unit_diagonal=unit_diagonal
    )
    return solve_broadcasting("solve_triangular", solver, (a,), b, _holds_vectors(a, b))


def _cholesky_solve(c: Array, b: Array, lower: bool) -> Array:
    for adjoint in (not lower, lower):
        b = triangular_solve(c, b, lower=lower, transpose_a=adjoint, conjugate_a=adjoint)
    return b


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve a @ x = b given what `cho_factor(a)` returns."""
    c, lower = c_and_lower
    c, b = inexact("cho_solve", c, b)
    return solve_broadcasting("cho_solve", partial(_cholesky_solve, lower=bool(lower)), (c,), b, _holds_vectors(c, b))


def lu_solve(
    lu_and_piv: tuple[Array, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve a @ x = b given what `lu_factor(a)` returns. `trans` is as for `solve_triangular`."""
    factors, pivots = lu_and_piv
    (factors, b), pivots = inexact("lu_solve", factors, b), ensure_array("lu_solve", pivots)
    check_kind("lu_solve's pivots", pivots.dtype, "iu")
    if pivots.shape != factors.shape[:-1]:
        raise shape_error("lu_solve", f"needs one pivot per row, but got shapes {factors.shape} and {pivots.shape}")
    transpose, conjugate = _operation("lu_solve", trans)
    solver = partial(solve_factored, transpose=transpose, conjugate=conjugate)
    system = (factors, el.convert(pivots, dtypes.int32))
    return solve_broadcasting("lu_solve", solver, system, b, _holds_vectors(factors, b))


def _completed(a: Array, lower: bool, hermitian: bool) -> Array:
    """The matrix that one triangle of `a` stands for. If that is `a` itself, each element has its own derivative."""
    read = mx.mask(a.shape, el.ge if lower else el.le)
    whole = mx.hermitian_from(a, lower) if hermitian else el.select(read, a, mx.transposed(a))
    if state.trace is eval_trace:
        return whole
    given, meant = el.stop_gradient(a), el.stop_gradient(whole)
    gap, size = (abs(x).max((-2, -1), keepdims=True, initial=0) for x in (given - meant, meant))
    is_whole = (gap <= _ASYMMETRY * float(dtypes.finfo(a.dtype).eps) * size) & el.is_finite(size)
    return el.select(is_whole, meant + (a - given), whole)


def _definite_solve(a: Array, factor: Array, b: Array, lower: bool) -> Array:
    return lax.custom_linear_solve(
        partial(mx.product, a),
        b,
        lambda _, right: _cholesky_solve(factor, right, lower),
        lambda _, right: _cholesky_solve(mx.conjugate(factor), right, lower),
    )


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solve a @ x = b. If `assume_a` is `sym`, `her` or `pos` (positive definite), one triangle of `a` is read.

    The derivatives are those of a general solve if `a` has both triangles, and otherwise lie in the one that is read.
    """
    check_choice("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    a, b = inexact("solve", a, b)
    check_square("solve", a)
    if assume_a != "pos":
        return linalg.solve(a if assume_a == "gen" else _completed(a, lower, hermitian=assume_a == "her"), b)
    factor, _ = cho_factor(el.stop_gradient(a), lower)
    if state.trace is eval_trace:
        return solve_broadcasting("solve", partial(_cholesky_solve, lower=bool(lower)), (factor,), b, b.ndim == 1)
    system = _completed(a, lower, hermitian=True), factor
    return solve_broadcasting("solve", partial(_definite_solve, lower=bool(lower)), system, b, b.ndim == 1)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse."""
    return linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant."""
    return linalg.det(a)
