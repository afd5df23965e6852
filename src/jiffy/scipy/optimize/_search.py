"""What the methods share: their result, and a strong Wolfe line search (Nocedal and Wright, 2006, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.trees.flattening import tree_map

_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's two constants.
_GROWTH = 4  # Of the step, until a minimum is bracketed.
_MOST_NARROWINGS = 30
RUNNING, CONVERGED, OUT_OF_ITERATIONS, _NO_STEP_IN_BRACKET, _NO_BRACKET = -1, 0, 1, 3, 5

Objective = Callable[[Array], tuple[Array, Array]]


class OptimizeResults(NamedTuple):
    """Where `minimize` ended, and why.

    `status` is 0 on convergence, 1 at `maxiter`, and 3 or 5 if the line search could not narrow or find a bracket.
    For L-BFGS it is 2 at `maxfun`, 3 at `maxgrad`, 4 at `ftol` and 5 if the line search failed, and `hess_inv` is None.
    """

    x: Array
    success: Any
    status: Any
    fun: Array
    jac: Array
    hess_inv: Any
    nfev: Any
    njev: Any
    nit: Any


class _Point(NamedTuple):
    step: Array
    value: Array
    slope: Array


class _Search(NamedTuple):
    best: _Point
    bound: _Point  # The other end of the bracket, which is at infinity until there is one.
    gradient: Array  # At `best`.
    trial: Array
    count: Any
    status: Any


def either(condition: Array, if_true: Any, if_false: Any) -> Any:
    return tree_map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)


def _between(a: _Point, b: _Point) -> Array:
    """The minimum of the cubic through both points, kept away from the ends."""
    width = b.step - a.step
    d1 = a.slope + b.slope - 3 * (b.value - a.value) / width
    d2 = jnp.sign(width) * jnp.sqrt(d1**2 - a.slope * b.slope)
    share = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    return a.step + width * jnp.where(jnp.isnan(share), 0.5, jnp.clip(share, 0.1, 0.9))


def line_search(
    objective: Objective, at: OptimizeResults, direction: Array, first: Array, most_growths: int
) -> _Search:
    origin = _Point(jnp.zeros_like(at.fun), at.fun, at.jac @ direction)
    # Near the minimum, values differ by rounding alone, and only the slopes still tell better from worse.
    noise = 8 * float(dtypes.finfo(at.fun.dtype).eps) * abs(at.fun)

    def probe(search: _Search) -> _Search:
        value, gradient = objective(at.x + search.trial * direction)
        point = _Point(search.trial, value, gradient @ direction)
        ceiling = jnp.minimum(origin.value + _DECREASE * point.step * origin.slope, search.best.value) + noise
        lower = (value <= ceiling) & jnp.isfinite(point.slope)
        overshot = point.slope * (search.bound.step - search.best.step) >= 0
        bound = either(lower, either(overshot, search.best, search.bound), point)
        best, gradient = either(lower, (point, gradient), (search.best, search.gradient))
        bracketed, count = jnp.isfinite(bound.step), search.count + 1
        status = jnp.select(
            [
                lower & (abs(point.slope) <= -_CURVATURE * origin.slope),
                ~bracketed & (count >= most_growths),
                count >= most_growths + _MOST_NARROWINGS,
            ],
            [CONVERGED, _NO_BRACKET, _NO_STEP_IN_BRACKET],
            RUNNING,
        )
        trial = jnp.where(bracketed, _between(best, bound), _GROWTH * point.step)
        return _Search(best, bound, gradient, trial, count, status)

    start = _Search(origin, origin._replace(step=origin.step + math.inf), at.jac, first, 0, RUNNING)
    return lax.while_loop(lambda search: search.status == RUNNING, probe, start)
