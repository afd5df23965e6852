"""Limited-memory BFGS, after Nocedal and Wright, "Numerical Optimization" (2006), section 7.2."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy.scipy.optimize._search import (
    CONVERGED,
    OUT_OF_ITERATIONS,
    RUNNING,
    Objective,
    OptimizeResults,
    either,
    line_search,
)

_OUT_OF_VALUES, _OUT_OF_GRADIENTS, _STALLED, _NO_STEP = 2, 3, 4, 5


class _History(NamedTuple):
    """The latest steps and changes of the gradient, oldest first. A row that is not filled yet has no weight."""

    steps: Array
    changes: Array
    weights: Array
    scale: Array  # The multiple of the identity that the estimate of the inverse Hessian starts from.

    def times(self, gradient: Array) -> Array:
        """The estimate's product with a vector, by the two-loop recursion."""

        def take_out(vector: Array, row: Any) -> tuple[Array, Array]:
            step, change, weight = row
            share = weight * (step @ vector)
            return vector - share * change, share

        def put_back(vector: Array, row: Any) -> tuple[Array, None]:
            step, change, weight, share = row
            return vector + (share - weight * (change @ vector)) * step, None

        rest, shares = lax.scan(take_out, gradient, self[:3], reverse=True)
        return lax.scan(put_back, self.scale * rest, (*self[:3], shares))[0]

    def after(self, step: Array, change: Array) -> _History:
        curvature = step @ change
        weight, scale = 1 / curvature, curvature / (change @ change)
        steps, changes, weights = (jnp.concatenate([x[1:], new[None]]) for x, new in zip(self, (step, change, weight)))
        is_sound = (scale > 0) & jnp.isfinite(weight) & jnp.isfinite(scale)
        return either(is_sound, _History(steps, changes, weights, scale), self)


def lbfgs(
    objective: Objective,
    x: Array,
    maxiter: Any,
    norm: Any,
    gtol: Any,
    maxcor: int,
    ftol: Any,
    maxfun: Any,
    maxgrad: Any,
    maxls: int,
) -> OptimizeResults:
    if maxcor < 1:
        raise ValueError(f"{here()}: minimize needs a maxcor of 1 or more, but got {maxcor}.")

    def judged(at: OptimizeResults, decrease: Any, searched: Any) -> OptimizeResults:
        reasons = {
            CONVERGED: jnp.linalg.norm(at.jac, norm) <= gtol,
            _NO_STEP: searched != CONVERGED,
            OUT_OF_ITERATIONS: at.nit >= maxiter,
            _OUT_OF_VALUES: at.nfev >= maxfun,
            _OUT_OF_GRADIENTS: at.njev >= maxgrad,
            _STALLED: decrease < ftol,
        }
        status = jnp.select(list(map(jnp.asarray, reasons.values())), list(reasons), RUNNING)
        return at._replace(status=status, success=status == CONVERGED)

    def iterate(state: tuple[OptimizeResults, _History]) -> tuple[OptimizeResults, _History]:
        at, history = state
        direction = -history.times(at.jac)
        search = line_search(objective, at, direction, jnp.ones_like(at.fun), maxls)
        step, calls = search.best.step * direction, at.nfev + search.count
        moved = at._replace(
            x=at.x + step, fun=search.best.value, jac=search.gradient, nfev=calls, njev=calls, nit=at.nit + 1
        )
        return judged(moved, at.fun - moved.fun, search.status), history.after(step, moved.jac - at.jac)

    value, gradient = objective(x)
    start = judged(OptimizeResults(x, False, RUNNING, value, gradient, None, 1, 1, 0), math.inf, CONVERGED)
    rows = jnp.zeros((maxcor, x.size), x.dtype)
    # The first trial step is one unit long.
    history = _History(rows, rows, jnp.zeros(maxcor, x.dtype), 1 / jnp.linalg.norm(gradient))
    return lax.while_loop(lambda state: state[0].status == RUNNING, iterate, (start, history))[0]
