"""The polar decomposition by dynamically weighted Halley iteration (Nakatsukasa, Bai and Gygi, 2010)."""

from __future__ import annotations

from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import check_kind, scalar_like
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import shape_error
from jiffy._engine.primitives.linalg.norm import euclidean_norm_p
from jiffy._engine.primitives.linalg.qr import qr_p

_DEFAULT_ITERATIONS = 10  # Six are enough for any matrix that is not singular to working precision.


def _weights(bound: float, steps: int) -> list[tuple[float, float, float]]:
    """Halley's weights for each step, given a lower bound on the singular values, until that bound reaches 1."""
    weights: list[tuple[float, float, float]] = []
    while len(weights) < steps and bound < 1 - 1e-15:
        gamma = (4 * (1 - bound**2) / bound**4) ** (1 / 3)
        root = (1 + gamma) ** 0.5
        a = root + (2 - gamma + 2 * (2 - bound**2) / (bound**2 * root)) ** 0.5
        b = (a - 1) ** 2 / 4
        weights.append((a, b, a + b - 1))
        bound = min(bound * (a + b * bound**2) / (1 + (a + b - 1) * bound**2), 1.0)
    return weights


def _frobenius(x: Array) -> Array:
    return euclidean_norm_p.bind(el.abs_(el.stop_gradient(x)), axes=(0, 1))


def _halley_step(x: Array, a: float, b: float, c: float) -> Array:
    height, width = x.shape
    stacked = views.concatenate([el.mul(x, c**0.5), mx.identity((width, width), x.dtype)], 0)
    q, _ = qr_p.bind(stacked, pivoting=False, full_matrices=False)
    damped = mx.product(mx.rows(q, 0, height), mx.adjoint(mx.rows(q, height, height + width)))
    return el.add(el.mul(x, b / c), el.mul(damped, (a - b / c) / c**0.5))


def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[int, int] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Factor a full-rank matrix, no wider than tall, as u @ h. Also gives the steps taken and whether they converged.

    With `dynamic_shape`, whatever lies outside that many rows and columns counts as zero.
    """
    x = as_array(x)
    check_kind("qdwh", x.dtype, "fc")
    if x.ndim != 2 or x.shape[0] < x.shape[1]:
        raise shape_error("qdwh", f"needs one matrix with at least as many rows as columns, but got shape {x.shape}")
    if dynamic_shape is not None:
        height, width = (el.convert(size, dtypes.int32) for size in dynamic_shape)
        x = el.select(mx.mask(x.shape, lambda row, column: el.and_(el.lt(row, height), el.lt(column, width))), x, 0)
    precision = float(dtypes.finfo(x.dtype).eps)
    limit = _DEFAULT_ITERATIONS if max_iterations is None else max_iterations
    tolerance = (4 * (precision if eps is None else eps)) ** (1 / 3)

    def advance(u: Array, weights: tuple[float, float, float]) -> tuple[Array, Array]:
        following = _halley_step(u, *weights)
        return following, el.le(_frobenius(el.sub(following, u)), el.mul(_frobenius(following), tolerance))

    # The weights depend only on the precision, so the weighted steps are known in advance.
    size, schedule = _frobenius(x), _weights(precision, limit)
    u, converged = el.div(x, el.convert(el.select(el.eq(size, 0), 1, size), x.dtype)), as_array(False)
    for weights in schedule:
        u, converged = advance(u, weights)

    def unfinished(state: Any) -> Array:
        return el.and_(el.not_(state[1]), el.lt(state[2], limit))

    def plain_step(state: Any) -> Any:
        return *advance(state[0], (3.0, 1.0, 3.0)), el.add(state[2], 1)

    state = (u, converged, scalar_like(len(schedule), dtypes.default_int()))
    u, converged, steps = lax.while_loop(unfinished, plain_step, state)
    return u, mx.hermitian_part(mx.product(mx.adjoint(u), x)), steps, converged
