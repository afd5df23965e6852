"""Linear systems, inverses and least squares.

Pseudo-inverses are differentiated as in Golub and Pereyra (1973). That holds wherever the rank is constant, while the
derivative of the SVD that computes them fails at repeated singular values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jiffy._engine.api.custom.custom_derivatives import custom_jvp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.linalg import lu, matrices as mx
from jiffy._engine.primitives.linalg.family import check_square, shape_error
from jiffy.numpy._comparison import where
from jiffy.numpy._promotion import as_axes, ensure_array, ensure_arrays, widened, with_rank
from jiffy.numpy.linalg._arguments import inexact, matrices, solve_broadcasting, square_matrices
from jiffy.numpy.linalg._decompositions import svd


def _solve_with_factors(a: Array, factors: Array, pivots: Array, b: Array) -> Array:
    return lu.solve(a, b, (factors, pivots))


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """Solve a @ x = b. `b` is one vector or a stack of matrices, and a singular `a` gives NaN or inf."""
    a, b = inexact("solve", a, b)
    check_square("solve", a)
    wide = widened(a)
    x = solve_broadcasting("solve", _solve_with_factors, (wide, *lu.constant_factors(wide)), widened(b), b.ndim == 1)
    return el.convert(x, a.dtype, x.weak_type)


def inv(a: ArrayLike) -> Array:
    """The inverse. To apply it to something, `solve` is quicker and more accurate."""
    a = square_matrices("inv", a)
    wide = widened(a)
    return el.convert(lu.solve(wide, mx.identity(a.shape, wide.dtype)), a.dtype)


def _inverted(s: Array, rtol: Array, dtype: Any) -> Array:
    """The reciprocals of the singular values that count, as a column, with zeros for the rest."""
    negligible = s <= with_rank(rtol[..., None], max(s.ndim, rtol.ndim + 1)) * s[..., :1]
    return mx.as_column(where(negligible, 0, 1 / where(negligible, 1, s)).astype(dtype))


def _pseudo_inverse(hermitian: bool) -> custom_jvp:
    @custom_jvp
    def invert(a: Array, rtol: Array) -> Array:
        u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
        return mx.product(mx.adjoint(vh), _inverted(s, rtol, a.dtype) * mx.adjoint(u))

    @invert.defjvp
    def jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        a, da, p = primals[0], tangents[0], invert(*primals)
        a, da = (mx.hermitian_part(a), mx.hermitian_part(da)) if hermitian else (a, da)
        # The products below are small for a tall matrix, and a wide one is the transpose of a tall one.
        turn = mx.transposed if a.shape[-2] < a.shape[-1] else lambda x: x
        a, da, q = turn(a), turn(da), turn(p)
        left, right = mx.product(q, mx.adjoint(q), mx.adjoint(da)), mx.product(mx.adjoint(da), mx.adjoint(q), q)
        return p, turn(left + right - mx.product(q @ da + left @ a, q) - mx.product(q, a, right))

    return invert


_PSEUDO_INVERSES = {hermitian: _pseudo_inverse(hermitian) for hermitian in (False, True)}


def _tolerance(function: str, given: ArrayLike | None, default: float, a: Array) -> Array:
    """A relative tolerance, whose default is in units of the rounding error."""
    tolerance = default * float(dtypes.finfo(a.dtype).eps) if given is None else ensure_array(function, given)
    return el.convert(tolerance, dtypes.to_real(a.dtype))


def pinv(
    a: ArrayLike, rtol: ArrayLike | None = None, hermitian: bool = False, *, rcond: ArrayLike | None = None
) -> Array:
    """The Moore-Penrose inverse. Singular values up to `rtol` (or `rcond`) times the largest count as zero."""
    if rtol is not None and rcond is not None:
        raise ValueError(f"{here()}: pinv takes rtol or its older name rcond, but not both.")
    a = matrices("pinv", a)
    tolerance = _tolerance("pinv", rcond if rtol is None else rtol, 10 * max(a.shape[-2:]), a)
    return _PSEUDO_INVERSES[bool(hermitian)](a, tolerance)


@custom_jvp
def _least_squares(a: Array, b: Array, rcond: Array) -> tuple[Array, Array]:
    u, s, vh = svd(a, full_matrices=False)
    return mx.adjoint(vh) @ (_inverted(s, rcond, a.dtype) * (mx.adjoint(u) @ b)), s


@_least_squares.defjvp
def _least_squares_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
    (a, b, rcond), (da, db, _) = primals, tangents
    (x, s), p, (u, _, vh) = _least_squares(a, b, rcond), pinv(a, rcond), svd(a, full_matrices=False)
    sideways = mx.adjoint(da) @ (mx.adjoint(p) @ x)
    dx = p @ (db - da @ x - a @ sideways + mx.adjoint(p) @ (mx.adjoint(da) @ (b - a @ x))) + sideways
    return (x, s), (dx, mx.real_part(mx.column_sums(mx.conjugate(u) * (da @ mx.adjoint(vh)))))


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The smallest x that minimises |a @ x - b|, the squared residuals, the rank and the singular values.

    With `numpy_resid` the residuals are empty unless `a` is tall and of full rank, which cannot be traced.
    """
    a, b = inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(f"{here()}: lstsq needs a matrix and a vector or matrix, but got shapes {a.shape}, {b.shape}.")
    if a.shape[0] != b.shape[0]:
        raise shape_error("lstsq", f"needs as many rows in b as in a, but got shapes {a.shape} and {b.shape}")
    tolerance = _tolerance("lstsq", rcond, max(a.shape), a)
    tolerance = el.select(tolerance < 0, _tolerance("lstsq", None, 1, a), tolerance)
    targets = mx.as_column(b) if b.ndim == 1 else b
    x, s = _least_squares(a, targets, tolerance)
    rank, error = (s > tolerance * s[:1]).sum(), targets - a @ x
    residuals = mx.real_part(error * mx.conjugate(error)).sum(0)
    if numpy_resid and (a.shape[0] <= a.shape[1] or rank < a.shape[1]):
        residuals = residuals[:0]
    return x.reshape(a.shape[1], *b.shape[1:]), residuals, rank, s


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` as a linear map from its axes after the first `ind` to those axes."""
    a = ensure_array("tensorinv", a)
    size = math.prod(a.shape[ind:])
    if ind <= 0 or math.prod(a.shape[:ind]) != size:
        raise shape_error("tensorinv", f"needs a positive ind that splits shape {a.shape} evenly, but got {ind}")
    return inv(a.reshape(size, size)).reshape(a.shape[ind:] + a.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: tuple[int, ...] | None = None) -> Array:
    """The x with tensordot(a, x, x.ndim) = b, after the `axes` of `a` have been moved to the end."""
    a, b = ensure_arrays("tensorsolve", a, b)
    if axes is not None:
        moved = as_axes(axes, a.ndim)
        a = a.transpose(*(axis for axis in range(a.ndim) if axis not in moved), *moved)
    if a.shape[: b.ndim] != b.shape or math.prod(a.shape[b.ndim :]) != b.size:
        raise shape_error("tensorsolve", f"cannot make a square system from shapes {a.shape} and {b.shape}")
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(a.shape[b.ndim :])
