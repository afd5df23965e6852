"""BFGS, after Nocedal and Wright, "Numerical Optimization" (2006)."""

from __future__ import annotations

from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy.scipy.optimize._search import (
    CONVERGED,
    OUT_OF_ITERATIONS,
    RUNNING,
    Objective,
    OptimizeResults,
    line_search,
)


def _greatest_excess(x: Array) -> float:
    """By what factor the inverse Hessian's estimate may be too large, and an update still keep some digits."""
    return float(dtypes.finfo(x.dtype).eps) ** -0.75


def _updated_inverse(inverse: Array, step: Array, change: Array) -> Array:
    curvature, mapped = step @ change, inverse @ change
    # An estimate that is far too large would cancel in the update and leave only rounding, so it is scaled down first
    # (Oren and Luenberger, "Self-scaling variable metric algorithms", 1974).
    shrink = jnp.minimum(1, _greatest_excess(step) * curvature / (change @ mapped))
    shrink = jnp.where(shrink > 0, shrink, 1)
    inverse, mapped = inverse * shrink, mapped * shrink
    half = jnp.outer(step / curvature, (1 + change @ mapped / curvature) / 2 * step - mapped)
    return jnp.where(curvature > 0, inverse + (half + half.T), inverse)


def bfgs(
    objective: Objective, x: Array, maxiter: Any, norm: Any, gtol: Any, line_search_maxiter: int
) -> OptimizeResults:
    def status_of(gradient: Array, iterations: Any, searched: Any) -> Array:
        reasons = [jnp.linalg.norm(gradient, norm) <= gtol, jnp.asarray(searched) != CONVERGED, iterations >= maxiter]
        return jnp.select(reasons, [CONVERGED, searched, OUT_OF_ITERATIONS], RUNNING)

    def iterate(state: tuple[OptimizeResults, Array]) -> tuple[OptimizeResults, Array]:
        at, last_decrease = state
        direction = -(at.hess_inv @ at.jac)
        first = 2.02 * last_decrease / -(at.jac @ direction)
        search = line_search(
            objective, at, direction, jnp.where((first > 0) & (first < 1), first, 1), line_search_maxiter
        )
        step, calls = search.best.step * direction, at.nfev + search.count
        status = status_of(search.gradient, at.nit + 1, search.status)
        inverse = _updated_inverse(at.hess_inv, step, search.gradient - at.jac)
        moved = OptimizeResults(
            at.x + step,
            status == CONVERGED,
            status,
            search.best.value,
            search.gradient,
            inverse,
            calls,
            calls,
            at.nit + 1,
        )
        return moved, at.fun - moved.fun

    value, gradient = objective(x)
    status = status_of(gradient, 0, CONVERGED)
    # On a very steep slope, the identity would make the first slope along the search overflow.
    steepness = jnp.linalg.norm(gradient)
    inverse = jnp.eye(x.size, dtype=x.dtype) * jnp.minimum(1, _greatest_excess(x) / steepness)
    start = OptimizeResults(x, status == CONVERGED, status, value, gradient, inverse, 1, 1, 0)
    # This pretended decrease makes the first trial step about one unit long.
    return lax.while_loop(lambda state: state[0].status == RUNNING, iterate, (start, steepness / 2))[0]
