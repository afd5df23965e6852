"""Triangular solves, Cholesky's factorisation, and elimination with partial pivoting."""

from __future__ import annotations

from typing import Any

from jiffy._engine.backends.xla.stablehlo import syntax
from jiffy._engine.backends.xla.stablehlo.linalg import steps
from jiffy._engine.backends.xla.stablehlo.linalg.steps import column, column_numbers, repeat, row, row_numbers
from jiffy._engine.backends.xla.stablehlo.writing import emit
from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, Primitive, shaped
from jiffy._engine.core.tracing import Rule
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import stretch, zeros
from jiffy._engine.primitives.basic.reductions import reduce_and
from jiffy._engine.primitives.indices import sorting
from jiffy._engine.primitives.linalg import lu, matrices as mx, triangular
from jiffy._engine.primitives.linalg.family import not_a_number


def _triangular_solve(a: Array, b: Array, transpose_a: bool, conjugate_a: bool, **flags: bool) -> list[Array]:
    how = syntax.choice("transpose", "TRANSPOSE" if transpose_a else "NO_TRANSPOSE")
    return [emit("triangular_solve", [mx.conjugate(a) if conjugate_a else a, b], b.aval, transpose_a=how, **flags)]


def _cholesky(x: Array, symmetrize: bool) -> list[Array]:
    # StableHLO leaves open what is above the diagonal, and what a matrix that is not definite gives.
    factor = emit("cholesky", [mx.hermitian_from(x, lower=True)], x.aval, lower=True)
    definite = reduce_and(el.gt(mx.real_part(mx.diagonal(factor)), 0), (x.ndim - 2,))
    factor = el.select(views.reshape(definite, (*definite.shape, 1, 1)), factor, not_a_number(x.dtype))
    return [mx.triangle(factor, lower=True)]


def _pivot_size(x: Array) -> Array:
    """LAPACK's measure, so that the pivots are the same as on the CPU."""
    return el.add(el.abs_(el.real(x)), el.abs_(el.imag(x))) if mx.is_complex(x) else el.abs_(x)


def _getrf(x: Array) -> list[Array]:
    rank = min(x.shape[-2:])

    def eliminate(k: Array, a: Array, pivots: Array) -> list[Array]:
        pivot = steps.largest_from(_pivot_size(column(a, k)), k)
        a = steps.exchanged(a, k, pivot)
        divisor = column(row(a, k), k)
        # Below a zero pivot there are only zeros, and they stay.
        factors = el.div(column(a, k), el.select(el.eq(divisor, 0), 1, divisor))
        below = el.select(el.gt(column_numbers(a), k), el.sub(a, el.mul(factors, row(a, k))), a)
        below = el.select(el.eq(column_numbers(a), k), factors, below)
        return [el.select(el.gt(row_numbers(a), k), below, a), steps.with_row(pivots, k, pivot)]

    factored, pivots = repeat(rank, eliminate, x, zeros(shaped((*x.shape[:-2], rank, 1), dtypes.int32)))
    return [factored, steps.as_vector(pivots)]


def _swap_rows(pivots: Array, b: Array, reverse: bool) -> list[Array]:
    def exchange(k: Array, order: Array) -> list[Array]:
        other = row(mx.as_column(pivots), k)
        is_valid = el.and_(el.gt(other, k), el.lt(other, b.shape[-2]))
        return [steps.exchanged(order, k, el.select(is_valid, other, k))]

    (order,) = repeat(pivots.shape[-1], exchange, stretch(row_numbers(b), (*b.shape[:-1], 1)), reverse=reverse)
    return [sorting.take_along(b, stretch(order, b.shape), b.ndim - 2)]


def _tridiagonal_solve(dl: Array, d: Array, du: Array, b: Array, perturb_singular: bool) -> Any:
    if perturb_singular:
        return NotImplemented
    n, last = b.shape[-2], b.ndim - 1
    above = mx.as_column(du)
    above = el.select(el.lt(row_numbers(above), n - 1), above, 0)
    # A row holds three neighbouring coefficients, from the first that is not yet eliminated, and its right-hand sides.
    equations = views.concatenate([mx.as_column(dl), mx.as_column(d), above, b], last)

    def advanced(equation: Array) -> Array:
        sides = mx.columns(equation, 3, equation.shape[-1])
        return views.concatenate([mx.padded(mx.columns(equation, 1, 3), 1, 3), sides], last)

    def eliminate(k: Array, upper: Array, current: Array) -> list[Array]:
        following = row(equations, el.add(k, 1))
        swap = el.gt(_pivot_size(column(following, 0)), _pivot_size(column(current, 0)))
        top, bottom = el.select(swap, following, current), el.select(swap, current, following)
        reduced = el.sub(bottom, el.mul(el.div(column(bottom, 0), column(top, 0)), top))
        return [steps.with_row(upper, k, top), advanced(reduced)]

    upper, final = repeat(n - 1, eliminate, equations, advanced(row(equations, 0)))
    upper = steps.with_row(upper, n - 1, final)

    def substitute(k: Array, x: Array, below: Array, further: Array) -> list[Array]:
        equation = row(upper, k)
        known = el.add(el.mul(column(equation, 1), below), el.mul(column(equation, 2), further))
        found = el.div(el.sub(mx.columns(equation, 3, equation.shape[-1]), known), column(equation, 0))
        return [steps.with_row(x, k, found), found, below]

    nothing = zeros(row(b, 0).aval)
    x = repeat(n, substitute, b, nothing, nothing, reverse=True)[0]
    is_regular = reduce_and(el.ne(column(upper, 0), 0), (last - 1,))
    return [el.select(mx.as_row(is_regular), x, not_a_number(x.dtype))]


RULES: dict[Primitive, Rule] = {
    triangular.triangular_solve_p: _triangular_solve,
    triangular.cholesky_p: _cholesky,
    triangular.tridiagonal_solve_p: _tridiagonal_solve,
    lu.getrf_p: _getrf,
    lu.swap_rows_p: _swap_rows,
}
