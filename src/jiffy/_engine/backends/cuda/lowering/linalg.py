"""Linear algebra that stays on the card: a library takes the whole batch, and kernels do what is left.

Those transpose, since the libraries' matrices are column-major, and put NaN in the results of a matrix that failed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.backends.cuda.libraries.jobs import LARGEST_INT, LARGEST_JACOBI, Declined, Factorise, Planner
from jiffy._engine.backends.cuda.lowering.calls import call
from jiffy._engine.base import Shape, dtypes
from jiffy._engine.compiler.graph.nodes import compiler_primitive
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.forms import Operand, Output, Put, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import stretch
from jiffy._engine.primitives.basic.reductions import reduce_and
from jiffy._engine.primitives.indices.sorting import take_along
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import MatrixPrimitive, not_a_number
from jiffy._engine.primitives.linalg.lu import getrf_p, swap_rows, swap_rows_p
from jiffy._engine.primitives.linalg.qr import geqrf_p, householder_product_p, ormqr_p, qr_p
from jiffy._engine.primitives.linalg.spectral import eigh_p, svd_p
from jiffy._engine.primitives.linalg.triangular import cholesky_p, triangular_solve, triangular_solve_p

# A batched routine gives each matrix about one block of threads, so a few huge matrices go one by one instead.
LARGEST_ALWAYS_BATCHED, ROWS_PER_MATRIX = 1024, 128
MOST_WIDENING = 8  # How many times as large a tall matrix may be made, to get it into a batch of squares.


def _is_batch(x: Array) -> bool:
    count, side = math.prod(x.shape[:-2]), max(x.shape[-2:])
    return count > 1 and side <= max(LARGEST_ALWAYS_BATCHED, count * ROWS_PER_MATRIX)


def _job(routine: str, x: Array, is_batched: bool, *options: Any) -> Factorise:
    """The library sees each matrix of `x` as its transpose."""
    *batch, columns, rows = x.shape
    if max(math.prod(batch), rows * columns) > LARGEST_INT:
        raise Declined("it is too large")
    return Factorise(routine, x.dtype, math.prod(batch), rows, columns, is_batched, options)


def _factorised(planner: Planner, job: Factorise, x: Array, *others: ShapedArray) -> list[Array]:
    """What the routine makes of `x`, its results of these types for each matrix, and whether each matrix went well."""
    batch = x.shape[:-2]
    avals = [shaped(batch + each.shape, each.dtype) for each in (shaped(x.shape[-2:], x.dtype), *others)]
    *results, info = call(planner, job, [x], [*avals, shaped(batch, dtypes.int32)])
    return [*results, el.eq(info, 0)]


def _only_if(is_good: Array, x: Array, otherwise: Any = None) -> Array:
    flags = views.reshape(is_good, is_good.shape + (1,) * (x.ndim - is_good.ndim))
    return el.select(flags, x, not_a_number(x.dtype) if otherwise is None else otherwise)


def _is_finite(x: Array) -> Array:
    flags = el.and_(el.is_finite(el.real(x)), el.is_finite(el.imag(x))) if mx.is_complex(x) else el.is_finite(x)
    return reduce_and(flags, (x.ndim - 2, x.ndim - 1))


def _cholesky(planner: Planner, x: Array, symmetrize: bool) -> list[Array]:
    factor, is_definite = _factorised(planner, _job("potrf", x, _is_batch(x)), x)
    # A NaN may pass for a positive pivot, but it spoils all the later ones.
    corner = mx.columns(mx.rows(factor, x.shape[-1] - 1, x.shape[-1]), x.shape[-1] - 1, x.shape[-1])
    is_definite = el.and_(is_definite, el.gt(mx.real_part(views.reshape(corner, x.shape[:-2])), 0))
    return [mx.triangle(_only_if(is_definite, factor), lower=True)]


def _solve(
    planner: Planner,
    a: Array,
    b: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[Array]:
    # The transposed equation has the other side and the other triangle, which cuBLAS both numbers 1.
    options = int(left_side), int(lower), int(transpose_a) + int(conjugate_a), int(unit_diagonal)
    return call(planner, _job("trsm", b, _is_batch(a), *options), [a, b], [shaped(b.shape, b.dtype)])


def _lu(planner: Planner, x: Array) -> list[Array]:
    height, width = x.shape[-2:]
    if height < width and _is_batch(x):  # The batched routine takes only squares. The other columns just follow.
        lu, pivots = _lu(planner, mx.columns(x, 0, height))
        rest = triangular_solve(lu, swap_rows(pivots, mx.columns(x, height, width)), lower=True, unit_diagonal=True)
        return [views.concatenate([lu, rest], x.ndim - 1), pivots]
    if width < height <= max(MOST_WIDENING * width, ROWS_PER_MATRIX) and _is_batch(x):
        # Columns of zeros make it square. Whatever rows their steps exchange are put back.
        lu, pivots = _lu(planner, mx.padded(x, height, height))
        steps = views.iota(dtypes.int32, pivots.shape, pivots.ndim - 1)
        lu = swap_rows(el.select(el.lt(steps, width), steps, pivots), mx.columns(lu, 0, width), reverse=True)
        return [lu, mx.columns(pivots, 0, width)]
    x, numbers = mx.transposed(x), shaped((min(height, width),), dtypes.int32)
    lu, pivots, _ = _factorised(planner, _job("getrf", x, height == width and _is_batch(x)), x, numbers)
    return [mx.transposed(lu), el.sub(pivots, 1)]


def _write_order(out: Output, pivots: Operand, height: int, reverse: bool) -> None:
    out.region(out.shape, lambda index: Put(index, ex.index_value(index[-1], dtypes.int32)))

    def exchange(index: Position) -> list[Put]:
        *batch, step = index
        step = pivots.shape[-1] - 1 - step if reverse else step
        pivot, own = pivots[(*batch, step)], ex.index_value(step, dtypes.int32)
        pivot = ex.select((pivot > own) & (pivot < height), pivot, own)
        first, second = (*batch, step), (*batch, ex.clamped_index(pivot, height - 1))
        return [Put(first, out[second]), Put(second, out[first])]

    out.region(pivots.shape, exchange, ordered=[len(pivots.shape) - 1])


# Which row each row comes from, after the exchanges. A thread takes the pivots of one matrix in turn.
_row_order_p = compiler_primitive(
    "row_order", lambda x, height, reverse: shaped((*x.shape[:-1], height), dtypes.int32), Writer(_write_order)
)


def _swap_rows(planner: Planner, pivots: Array, b: Array, reverse: bool) -> list[Array]:
    order = _row_order_p.bind(pivots, height=b.shape[-2], reverse=reverse)
    return [take_along(b, stretch(mx.as_column(order), b.shape), b.ndim - 2)]


def _geqrf(planner: Planner, x: Array, pivoting: bool) -> list[Array]:
    if pivoting:
        raise Declined("no library pivots")
    x, scales = mx.transposed(x), shaped((min(x.shape[-2:]),), x.dtype)
    reflectors, taus, _ = _factorised(planner, _job("geqrf", x, _is_batch(x)), x, scales)
    return [mx.transposed(reflectors), taus]


def _reflectors(planner: Planner, a: Array, taus: Array) -> tuple[Array, Array]:
    """V and U such that Q = I - V inv(U) diag(taus) adjoint(V), with U's unit diagonal left out.

    No library has these products for a batch. In this form (Joffrain and others, 2006) they need only a solve.
    """
    v = mx.unit_lower(mx.columns(a, 0, taus.shape[-1]))
    coupling = el.mul(mx.as_column(taus), mx.product(mx.adjoint(v), v))
    planner.workspace_bytes(_job("trsm", coupling, False, 1, 0, 0, 1))  # Without it, LAPACK's way is better.
    return v, coupling


def _householder_product(planner: Planner, a: Array, taus: Array) -> list[Array]:
    v, coupling = _reflectors(planner, a, taus)
    scaled = el.mul(mx.as_column(taus), mx.adjoint(mx.rows(v, 0, a.shape[-1])))
    solved = triangular_solve(coupling, scaled, lower=False, unit_diagonal=True)
    return [el.sub(mx.identity(a.shape, a.dtype), mx.product(v, solved))]


def _ormqr(planner: Planner, a: Array, taus: Array, c: Array, left: bool, transpose: bool) -> list[Array]:
    (v, coupling), c = _reflectors(planner, a, taus), c if left else mx.adjoint(c)
    solve, inner = partial(triangular_solve, coupling, lower=False, unit_diagonal=True), mx.product(mx.adjoint(v), c)
    if transpose == left:
        inner = el.mul(mx.as_column(mx.conjugate(taus)), solve(inner, transpose_a=True, conjugate_a=True))
    else:
        inner = solve(el.mul(mx.as_column(taus), inner))
    result = el.sub(c, mx.product(v, inner))
    return [result if left else mx.adjoint(result)]


def _eigh(planner: Planner, x: Array, lower: bool, compute_vectors: bool) -> list[Array]:
    x, numbers = mx.conjugate(mx.hermitian_from(x, lower)), shaped(x.shape[-1:], dtypes.to_real(x.dtype))
    job, is_finite = _job("syevd", x, _is_batch(x), compute_vectors), _is_finite(x)
    # The iterations might not end on a matrix that is not finite.
    vectors, values, has_converged = _factorised(planner, job, _only_if(is_finite, x, 0), numbers)
    results = [values, mx.transposed(vectors)][: 1 + compute_vectors]
    return [_only_if(el.and_(is_finite, has_converged), result) for result in results]


def _tall_svd(planner: Planner, x: Array, full_matrices: bool, compute_uv: bool, driver: str) -> list[Array]:
    """Of finite matrices that are not wide: whether it converged, and the results."""
    height, width = x.shape[-2:]
    by_rotations = driver == "gesdd" and _is_batch(x) and width <= LARGEST_JACOBI
    if by_rotations and height > LARGEST_JACOBI:
        q, r = qr_p.bind(x, pivoting=False, full_matrices=full_matrices and compute_uv)
        has_converged, s, *vectors = _tall_svd(planner, mx.rows(r, 0, width), False, compute_uv, driver)
        if compute_uv:
            parts = mx.product(mx.columns(q, 0, width), vectors[0]), mx.columns(q, width, q.shape[-1])
            vectors[0] = views.concatenate(parts, x.ndim - 1) if full_matrices else parts[0]
        return [has_converged, s, *vectors]
    wanted = "N" if not compute_uv else "A" if full_matrices or by_rotations else "S"
    shapes: Sequence[Shape] = [(width if wanted == "S" else height, height), (width, width)]
    shapes = shapes if compute_uv or by_rotations else [(1,), (1,)]  # Jacobi's method always wants the room.
    avals = shaped((width,), dtypes.to_real(x.dtype)), *(shaped(shape, x.dtype) for shape in shapes)
    x = mx.transposed(x)
    _, s, u, v, has_converged = _factorised(planner, _job("gesvd", x, by_rotations, wanted), x, *avals)
    if not compute_uv:
        return [has_converged, s]
    u = mx.columns(mx.transposed(u), 0, height if full_matrices else width)
    return [has_converged, s, u, mx.conjugate(v) if by_rotations else mx.transposed(v)]


def _svd(planner: Planner, x: Array, **params: Any) -> list[Array]:
    is_finite, is_wide = _is_finite(x), x.shape[-2] < x.shape[-1]
    x = _only_if(is_finite, x, 0)
    has_converged, s, *vectors = _tall_svd(planner, mx.transposed(x) if is_wide else x, **params)
    vectors = list(map(mx.transposed, vectors[::-1])) if is_wide else vectors
    return [_only_if(el.and_(is_finite, has_converged), result) for result in (s, *vectors)]


def _unless_inline(primitive: MatrixPrimitive, rule: Any, planner: Planner, *operands: Array, **params: Any) -> Any:
    """The primitive's own expansion takes what is empty, tiny, narrow or made of other primitives."""
    if (expanded := primitive.expand(*operands, **params)) is not NotImplemented:
        return expanded
    results = rule(planner, *operands, **params)
    return results if primitive.multiple_results else results[0]


_RULES = {
    cholesky_p: _cholesky,
    triangular_solve_p: _solve,
    getrf_p: _lu,
    swap_rows_p: _swap_rows,
    geqrf_p: _geqrf,
    householder_product_p: _householder_product,
    ormqr_p: _ormqr,
    eigh_p: _eigh,
    svd_p: _svd,
}
RULES: dict[Primitive, Callable[..., Any]] = {p: partial(_unless_inline, p, rule) for p, rule in _RULES.items()}
