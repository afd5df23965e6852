"""Factorisations and solves that are too large to unroll. Each rule takes non-empty operands, and gives a list."""

from __future__ import annotations

from jiffy._engine.backends.xla import syntax
from jiffy._engine.backends.xla.writing import emit
from jiffy._engine.core.array import Array
from jiffy._engine.core.tracing import Primitive, Rule
from jiffy._engine.primitives import elementwise as el
from jiffy._engine.primitives import views
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg import triangular
from jiffy._engine.primitives.linalg.family import not_a_number
from jiffy._engine.primitives.reductions import reduce_and


def _triangular_solve(a: Array, b: Array, transpose_a: bool, conjugate_a: bool, **flags: bool) -> list[Array]:
    how = syntax.choice("transpose", "TRANSPOSE" if transpose_a else "NO_TRANSPOSE")
    return [emit("triangular_solve", [mx.conjugate(a) if conjugate_a else a, b], b.aval, transpose_a=how, **flags)]


def _cholesky(x: Array, symmetrize: bool) -> list[Array]:
    # StableHLO leaves open what is above the diagonal, and what a matrix that is not definite gives.
    factor = emit("cholesky", [mx.hermitian_from(x, lower=True)], x.aval, lower=True)
    definite = reduce_and(el.gt(mx.real_part(mx.diagonal(factor)), 0), (x.ndim - 2,))
    factor = el.select(views.reshape(definite, (*definite.shape, 1, 1)), factor, not_a_number(x.dtype))
    return [mx.triangle(factor, lower=True)]


RULES: dict[Primitive, Rule] = {
    triangular.triangular_solve_p: _triangular_solve,
    triangular.cholesky_p: _cholesky,
}
