"""LU factorisation with partial pivoting, and the solves that use it.

Pivots are LAPACK's, counted from zero: step k exchanges row k with row `pivots[k]`, which is not before it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, ShapedArray, shaped
from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import add_tangents, instantiate, type_error, zero_tangent
from jiffy._engine.primitives.linalg import matrices as mx, unrolled
from jiffy._engine.primitives.linalg.family import MatrixPrimitive, check_square, routine, shape_error
from jiffy._engine.primitives.linalg.triangular import check_linear_in_last, triangular_solve


def _check_pivots(name: str, pivots: ShapedArray, height: int) -> None:
    if pivots.dtype != dtypes.int32:
        raise type_error(name, f"takes int32 pivots, but got {pivots.dtype}")
    if pivots.shape[0] > height:
        raise shape_error(name, f"cannot apply {pivots.shape[0]} pivots to {height} rows")


def _valid(pivots: np.ndarray, height: int) -> np.ndarray:
    """A pivot out of range exchanges nothing: LAPACK would follow it out of the matrix."""
    steps = np.arange(len(pivots), dtype=np.int32)
    return np.where((pivots > steps) & (pivots < height), pivots, steps)


def _swap_results(pivots: ShapedArray, b: ShapedArray, reverse: bool) -> list[ShapedArray]:
    _check_pivots("swap_rows", pivots, b.shape[0])
    return [b]


def _swap_single(pivots: np.ndarray, b: np.ndarray, reverse: bool) -> list[np.ndarray]:
    return [routine("laswp", b.dtype)(b, _valid(pivots, len(b)), inc=-1 if reverse else 1)]


swap_rows_p: MatrixPrimitive = MatrixPrimitive(
    "swap_rows",
    (1, 2),
    _swap_results,
    _swap_single,
    indices=(0,),
    unrolled=unrolled.swap_rows,
    column_axis=lambda reverse: -1,
    jvp=lambda xs, dxs, reverse: (swap_rows(xs[0], xs[1], reverse), swap_rows(xs[0], dxs[1], reverse)),
    transpose=lambda ct, pivots, b, reverse: [None, swap_rows(pivots, ct, not reverse)],
)


def swap_rows(pivots: Array, b: Array, reverse: bool = False) -> Array:
    """Make the row exchanges that `pivots` describes, or undo them."""
    return swap_rows_p.bind(pivots, b, reverse=reverse) if pivots.shape[-1] else b


def pivots_to_permutation(pivots: Array, size: int) -> Array:
    # LAPACK moves only floats, and these hold every row number exactly.
    exact = dtypes.float32 if size <= 2**24 else dtypes.float64
    moved = swap_rows(pivots, views.iota(exact, (*pivots.shape[:-1], size, 1), pivots.ndim - 1))
    return el.convert(views.reshape(moved, moved.shape[:-1]), dtypes.int32)


def _lu_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[list[Array], list[Any]]:
    lu, pivots = getrf_p.bind(primals[0])
    (height, width), rank = lu.shape[-2:], pivots.shape[-1]
    # With L and U made square by identity blocks, inv(L) P dA inv(U) splits into inv(L) dL and dU inv(U).
    lower = mx.unit_lower(mx.padded(mx.columns(lu, 0, rank), height, height))
    upper = mx.padded(mx.triangle(mx.rows(lu, 0, rank), lower=False), width, width)
    if width > rank:
        added = el.and_(mx.mask(upper.shape, el.eq), mx.mask(upper.shape, lambda row, _: el.ge(row, rank)))
        upper = el.select(added, 1, upper)
    inner = triangular_solve(lower, swap_rows(pivots, tangents[0]), lower=True, unit_diagonal=True)
    inner = triangular_solve(upper, inner, lower=False, left_side=False)
    of_lower = mx.product(lower, mx.triangle(inner, lower=True, strict=True))
    return [lu, pivots], [el.add(of_lower, mx.product(mx.triangle(inner, lower=False), upper)), zero_tangent(pivots)]


getrf_p: MatrixPrimitive = MatrixPrimitive(
    "getrf",
    (2,),
    lambda x: [x, shaped((min(x.shape),), dtypes.int32)],
    lambda x: routine("getrf", x.dtype)(x)[:2],
    unrolled=unrolled.getrf,
    multiple_results=True,
    jvp=_lu_jvp,
)


def solve_factored(lu: Array, pivots: Array, b: Array, transpose: bool = False, conjugate: bool = False) -> Array:
    """Solve with LU factors, differentiably in the factors."""
    x = b if transpose else swap_rows(pivots, b)
    for lower in (False, True) if transpose else (True, False):
        x = triangular_solve(lu, x, lower=lower, unit_diagonal=lower, transpose_a=transpose, conjugate_a=conjugate)
    return swap_rows(pivots, x, reverse=True) if transpose else x


def _solve_results(a: ShapedArray, lu: ShapedArray, pivots: ShapedArray, b: ShapedArray, transpose: bool) -> Any:
    _check_pivots("lu_solve", pivots, b.shape[0])
    if not check_square("lu_solve", a) == check_square("lu_solve", lu) == b.shape[0] == pivots.shape[0]:
        raise shape_error("lu_solve", f"cannot solve a @ x = b for matrices of shapes {a.shape} and {b.shape}")
    return [b.update(weak_type=a.weak_type and b.weak_type)]


def _solve_single(a: np.ndarray, lu: np.ndarray, pivots: np.ndarray, b: np.ndarray, transpose: bool) -> Any:
    return routine("getrs", lu.dtype)(lu, _valid(pivots, len(b)), b, trans=transpose)[:1]


def _solve_composed(a: Array, lu: Array, pivots: Array, b: Array, transpose: bool) -> list[Array]:
    return [solve_factored(lu, pivots, b, transpose)]


def _solve_jvp(primals: Sequence[Array], tangents: Sequence[Any], transpose: bool) -> tuple[Array, Array]:
    x, da, db = lu_solve_p.bind(*primals, transpose=transpose), tangents[0], tangents[3]
    if type(da) is not Zero:
        db = add_tangents(db, el.neg(mx.product(mx.transposed(da) if transpose else da, x)))
    return x, lu_solve_p.bind(*primals[:3], instantiate(db), transpose=transpose)


def _solve_transpose(cotangent: Array, *operands: Any, transpose: bool) -> list[Any]:
    check_linear_in_last("solve", *operands)
    return [None, None, None, lu_solve_p.bind(*operands[:3], cotangent, transpose=not transpose)]


# Solves a @ x = b given a's factors. The value is computed from the factors and the derivatives are taken in `a`, so
# one factorisation serves every order of derivative and is never itself differentiated.
lu_solve_p: MatrixPrimitive = MatrixPrimitive(
    "lu_solve",
    (2, 2, 1, 2),
    _solve_results,
    _solve_single,
    indices=(2,),
    unrolled=unrolled.lu_solve,
    composed=_solve_composed,
    column_axis=lambda transpose: -1,
    jvp=_solve_jvp,
    transpose=_solve_transpose,
)


def constant_factors(a: Array) -> list[Array]:
    """The LU factors and pivots of `a`, with no derivative."""
    return getrf_p.bind(el.stop_gradient(a))


def solve(a: Array, b: Array, factors: Sequence[Array] | None = None) -> Array:
    return lu_solve_p.bind(a, *(factors or constant_factors(a)), b, transpose=False)
