"""BFGS with a strong Wolfe line search, after Nocedal and Wright, "Numerical Optimization" (2006)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.derivatives.autodiff import value_and_grad
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import api_boundary, here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.trees.flattening import tree_map
from jiffy.numpy._promotion import INEXACT, promote_one, refuse_complex
from jiffy.numpy.linalg._arguments import check_choice

_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's two constants.
_GROWTH = 4  # Of the step, until a minimum is bracketed.
_MOST_NARROWINGS = 30
_RUNNING, _CONVERGED, _OUT_OF_ITERATIONS, _NO_STEP_IN_BRACKET, _NO_BRACKET = -1, 0, 1, 3, 5

Objective = Callable[[Array], tuple[Array, Array]]


class OptimizeResults(NamedTuple):
    """Where `minimize` ended, and why.

    `status` is 0 on convergence, 1 at `maxiter`, and 3 or 5 if the line search could not narrow or find a bracket.
    """

    x: Array
    success: Any
    status: Any
    fun: Array
    jac: Array
    hess_inv: Array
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


def _either(condition: Array, if_true: Any, if_false: Any) -> Any:
    return tree_map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)


def _between(a: _Point, b: _Point) -> Array:
    """The minimum of the cubic through both points, kept away from the ends."""
    width = b.step - a.step
    d1 = a.slope + b.slope - 3 * (b.value - a.value) / width
    d2 = jnp.sign(width) * jnp.sqrt(d1**2 - a.slope * b.slope)
    share = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    return a.step + width * jnp.where(jnp.isnan(share), 0.5, jnp.clip(share, 0.1, 0.9))


def _line_search(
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
        bound = _either(lower, _either(overshot, search.best, search.bound), point)
        best, gradient = _either(lower, (point, gradient), (search.best, search.gradient))
        bracketed, count = jnp.isfinite(bound.step), search.count + 1
        status = jnp.select(
            [
                lower & (abs(point.slope) <= -_CURVATURE * origin.slope),
                ~bracketed & (count >= most_growths),
                count >= most_growths + _MOST_NARROWINGS,
            ],
            [_CONVERGED, _NO_BRACKET, _NO_STEP_IN_BRACKET],
            _RUNNING,
        )
        trial = jnp.where(bracketed, _between(best, bound), _GROWTH * point.step)
        return _Search(best, bound, gradient, trial, count, status)

    start = _Search(origin, origin._replace(step=origin.step + math.inf), at.jac, first, 0, _RUNNING)
    return lax.while_loop(lambda search: search.status == _RUNNING, probe, start)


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


def _bfgs(
    objective: Objective, x: Array, maxiter: Any, norm: Any, gtol: Any, line_search_maxiter: int
) -> OptimizeResults:
    def status_of(gradient: Array, iterations: Any, searched: Any) -> Array:
        reasons = [jnp.linalg.norm(gradient, norm) <= gtol, jnp.asarray(searched) != _CONVERGED, iterations >= maxiter]
        return jnp.select(reasons, [_CONVERGED, searched, _OUT_OF_ITERATIONS], _RUNNING)

    def iterate(state: tuple[OptimizeResults, Array]) -> tuple[OptimizeResults, Array]:
        at, last_decrease = state
        direction = -(at.hess_inv @ at.jac)
        first = 2.02 * last_decrease / -(at.jac @ direction)
        search = _line_search(
            objective, at, direction, jnp.where((first > 0) & (first < 1), first, 1), line_search_maxiter
        )
        step, calls = search.best.step * direction, at.nfev + search.count
        status = status_of(search.gradient, at.nit + 1, search.status)
        inverse = _updated_inverse(at.hess_inv, step, search.gradient - at.jac)
        moved = OptimizeResults(
            at.x + step,
            status == _CONVERGED,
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
    status = status_of(gradient, 0, _CONVERGED)
    # On a very steep slope, the identity would make the first slope along the search overflow.
    steepness = jnp.linalg.norm(gradient)
    inverse = jnp.eye(x.size, dtype=x.dtype) * jnp.minimum(1, _greatest_excess(x) / steepness)
    start = OptimizeResults(x, status == _CONVERGED, status, value, gradient, inverse, 1, 1, 0)
    # This pretended decrease makes the first trial step about one unit long.
    return lax.while_loop(lambda state: state[0].status == _RUNNING, iterate, (start, steepness / 2))[0]


@api_boundary
def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimise the scalar `fun(x, *args)` over the vector x, from `x0`. The only `method` is BFGS.

    The options are `maxiter`, `gtol` (by default `tol`, or 1e-5), the gradient's `norm` and `line_search_maxiter`.
    """
    check_choice("minimize", "method", str(method).upper(), ("BFGS",))
    if not isinstance(args, tuple):
        raise TypeError(f"{here()}: minimize takes its args as a tuple, but got a {type(args).__name__}.")
    x = refuse_complex("minimize", promote_one("minimize", x0, INEXACT))
    if x.ndim != 1:
        raise ValueError(f"{here()}: minimize needs a vector for x0, but got shape {x.shape}.")
    chosen: dict[str, Any] = {
        "maxiter": 200 * x.size,
        "norm": math.inf,
        "gtol": 1e-5 if tol is None else tol,
        "line_search_maxiter": 10,
    }
    for name, value in (options or {}).items():
        check_choice("minimize", "option", name, tuple(chosen))
        chosen[name] = chosen[name] if value is None else value

    def objective(at: Array) -> tuple[Array, Array]:
        value, gradient = value_and_grad(fun)(at, *args)
        return value.astype(x.dtype), gradient

    return _bfgs(objective, x.astype(x.dtype), **chosen)
