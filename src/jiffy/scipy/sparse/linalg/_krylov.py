"""Krylov methods, after Saad, "Iterative Methods for Sparse Linear Systems" (2003).

All the methods stop on the residual of the original system.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.functions import differences, flatten_arrays
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import numpy_dtype_promotion, settings
from jiffy._engine.base.source import api_boundary, here
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import is_array_like
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic import elementwise as el
from jiffy.numpy.linalg._arguments import check_choice
from jiffy.scipy.sparse.linalg._vectors import Operator, Space, Vector, plus, scaled, space_of


def _ratio(top: Any, bottom: Array) -> Array:
    """Zero where a method breaks down, which leaves the iterate as it is."""
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))


def _iterate(space: Space, unfinished: Callable[[Any], Array], step: Callable[[Any], Any], state: Any) -> Vector:
    """The final iterate, from a state that starts with (x, residual). A NaN ends the loop, and must not go unseen."""
    x, residual, *_ = lax.while_loop(unfinished, step, state)
    spoiled = jnp.isnan(space.norm(residual))
    return [jnp.where(spoiled, jnp.nan, leaf) for leaf in x]


def _conjugate_gradients(
    space: Space, a: Operator, m: Operator, b: Vector, x: Vector, goal: Array, maxiter: Any
) -> Vector:
    def step(state: Any) -> Any:
        x, residual, direction, energy, count = state
        image = a(direction)
        length = energy / space.inner(direction, image).real
        residual = plus(residual, -length, image)
        conditioned = m(residual)
        following = space.inner(residual, conditioned).real
        return (
            plus(x, length, direction),
            residual,
            plus(conditioned, following / energy, direction),
            following,
            count + 1,
        )

    def unfinished(state: Any) -> Array:
        return (space.inner(state[1], state[1]).real > goal**2) & (state[3] != 0) & (state[4] < maxiter)

    residual = plus(b, -1, a(x))
    direction = m(residual)
    return _iterate(space, unfinished, step, (x, residual, direction, space.inner(residual, direction).real, 0))


def _stabilised_biconjugate(
    space: Space, a: Operator, m: Operator, b: Vector, x: Vector, goal: Array, maxiter: Any
) -> Vector:
    shadow = plus(b, -1, a(x))

    def step(state: Any) -> Any:
        x, residual, direction, rho, count = state
        conditioned = m(direction)
        image = a(conditioned)
        alpha = _ratio(rho, space.inner(shadow, image))
        x, residual = plus(x, alpha, conditioned), plus(residual, -alpha, image)
        smoothing = m(residual)
        smoothed = a(smoothing)
        omega = _ratio(space.inner(smoothed, residual), space.inner(smoothed, smoothed))
        x, residual = plus(x, omega, smoothing), plus(residual, -omega, smoothed)
        following = jnp.where(omega == 0, 0, space.inner(shadow, residual))
        beta = _ratio(following, rho) * _ratio(alpha, omega)
        return x, residual, plus(residual, beta, plus(direction, -omega, image)), following, count + 1

    def unfinished(state: Any) -> Array:
        return (space.inner(state[1], state[1]).real > goal**2) & (state[3] != 0) & (state[4] < maxiter)

    return _iterate(space, unfinished, step, (x, shadow, shadow, space.inner(shadow, shadow), 0))


def _combination(weights: Array, basis: Vector) -> Vector:
    return [el.convert(jnp.tensordot(weights, leaf, 1), leaf.dtype) for leaf in basis]


def _gmres_cycle(
    space: Space, a: Operator, m: Operator, residual: Vector, size: Array, goal: Array, restart: int
) -> Vector:
    """The correction, within `restart` dimensions, that leaves the least residual.

    `rotations` is the product of the Givens rotations so far, which make the Hessenberg matrix into `triangle`.
    """
    dtype = jnp.result_type(*residual)
    eps = float(dtypes.finfo(dtype).eps)

    def step(state: Any) -> Any:
        basis, triangle, rotations, k, _ = state
        w = a(m([lax.dynamic_index_in_dim(leaf, k, keepdims=False) for leaf in basis]))
        before, column = space.norm(w), jnp.zeros(restart + 1, dtype)
        for _ in range(2):  # Twice is enough to make classical Gram-Schmidt orthogonal.
            overlaps = space.total(jnp.tensordot(v, leaf.conj(), leaf.ndim).conj() for v, leaf in zip(basis, w))
            w, column = plus(w, -1, _combination(overlaps, basis)), column + overlaps
        below = space.norm(w)
        below = jnp.where(below > eps * before, below, 0)
        basis = [v.at[k + 1].set(leaf) for v, leaf in zip(basis, scaled(_ratio(1, below), w))]
        column = rotations @ column
        length = jnp.hypot(abs(column[k]), below).astype(dtype)
        cosine, sine, upper, lower = (
            _ratio(column[k], length),
            _ratio(below.astype(dtype), length),
            rotations[k],
            rotations[k + 1],
        )
        rotations = (
            rotations.at[k].set(cosine.conj() * upper + sine * lower).at[k + 1].set(cosine * lower - sine * upper)
        )
        triangle = triangle.at[:, k].set(column.at[k].set(jnp.where(length == 0, 1, length)))
        return basis, triangle, rotations, k + 1, (abs(rotations[k + 1, 0]) * size > goal) & (k + 1 < restart)

    first = scaled(1 / size, residual)
    basis = [jnp.zeros((restart + 1, *leaf.shape), leaf.dtype).at[0].set(leaf) for leaf in first]
    identity = jnp.eye(restart + 1, dtype=dtype)
    basis, triangle, rotations, k, _ = lax.while_loop(
        lambda state: state[-1], step, (basis, identity, identity, 0, True)
    )
    target = jnp.where(jnp.arange(restart + 1) < k, rotations[:, 0], 0) * size.astype(dtype)
    return m(_combination(lax.linalg.triangular_solve(triangle, target, left_side=True), basis))


def _restarted_gmres(
    space: Space,
    a: Operator,
    m: Operator,
    b: Vector,
    x: Vector,
    goal: Array,
    maxiter: Any,
    restart: int,
    ends_early: bool,
) -> Vector:
    restart = min(restart, space.size)

    def with_residual(x: Vector, count: Any) -> Any:
        residual = plus(b, -1, a(x))
        return x, residual, space.norm(residual), count

    def cycle(state: Any) -> Any:
        x, residual, size, count = state
        return with_residual(
            plus(x, 1, _gmres_cycle(space, a, m, residual, size, goal * ends_early, restart)), count + 1
        )

    return _iterate(space, lambda state: (state[2] > goal) & (state[3] < maxiter), cycle, with_residual(x, 0))


def _as_function(name: str, linear_map: Any) -> Callable[[Any], Any]:
    if callable(linear_map):
        return linear_map
    shape = getattr(linear_map, "shape", None)
    if shape is not None and (len(shape) != 2 or shape[0] != shape[1]):
        raise ValueError(f"{here()}: {name} must be a square matrix, but has shape {shape}.")
    if not hasattr(linear_map, "__matmul__"):
        raise TypeError(f"{here()}: {name} must be a matrix or a function, but is a {type(linear_map).__name__}.")
    return partial(operator.matmul, jnp.asarray(linear_map) if is_array_like(linear_map) else linear_map)


def _solve(
    method: Callable[..., Vector], A: Any, b: Any, x0: Any, tol: Any, atol: Any, maxiter: Any, M: Any, hermitian: bool
) -> tuple[Any, None]:
    right, tree = flatten_arrays(b, "b")
    # A matrix may be wider in type than b. A function is taken to keep the types that it is given.
    widest = [A] if is_array_like(A) else []
    types = [dtypes.promote(leaf, *widest) for leaf in right]
    right = [el.convert(leaf, dtypes.to_inexact(dtype)) for leaf, (dtype, _) in zip(right, types)]

    def like_b(value: Any, name: str) -> Vector:
        leaves, found = flatten_arrays(value, name)
        if found == tree:
            leaves = [el.convert(x, y.dtype) if jnp.result_type(x, y) == y.dtype else x for x, y in zip(leaves, right)]
        sides = (found, [x.aval for x in leaves]), (tree, [x.aval for x in right])
        if problem := differences(name, *sides, "{}, where b has {}"):
            raise ValueError(f"{here()}: {problem}.")
        return leaves

    def flat(name: str, linear_map: Any) -> Operator:
        function, rule = _as_function(name, linear_map), settings.numpy_dtype_promotion

        def apply(x: Vector) -> Vector:
            with numpy_dtype_promotion(rule):
                image = function(tree.unflatten(x))
            return like_b(image, f"{name}(x)")

        return apply

    start, conditioner = None if x0 is None else like_b(x0, "x0"), list if M is None else flat("M", M)
    forward = flat("A", A)
    space = space_of(right, [forward, conditioner])

    def run(matvec: Operator, b: Vector) -> Vector:
        # In units of b's norm, so that squared residuals neither overflow nor vanish at any scale.
        unit = space.norm(b)
        shrink = _ratio(1, unit)
        x = list(map(jnp.zeros_like, b)) if start is None else scaled(shrink, start)
        limit = 10 * space.size if maxiter is None else maxiter
        return scaled(
            unit, method(space, matvec, conditioner, scaled(shrink, b), x, jnp.maximum(tol, atol * shrink), limit)
        )

    if not space.size:
        return tree.unflatten(right), None
    symmetric = hermitian and not any(map(jnp.iscomplexobj, right))
    # The methods mix real and complex numbers, and leaves of any dtypes. The user's rule holds for the operators.
    with numpy_dtype_promotion("standard"):
        x = lax.custom_linear_solve(forward, right, run, None if symmetric else run, symmetric)
    return tree.unflatten([el.convert(leaf, leaf.dtype, weak) for leaf, (_, weak) in zip(x, types)]), None


@api_boundary
@fresh_results
def cg(
    A: Any, b: Any, x0: Any = None, *, tol: float = 1e-5, atol: float = 0.0, maxiter: int | None = None, M: Any = None
) -> tuple[Any, None]:
    """Solve A x = b by conjugate gradients, for a Hermitian positive definite matrix or function `A`.

    Stops at a residual norm of max(tol * |b|, atol). `M` approximates the inverse of `A`. Returns (x, None).
    Inside a map, there is one system along each named axis over which `A` or `M` sends its argument.
    """
    return _solve(_conjugate_gradients, A, b, x0, tol, atol, maxiter, M, hermitian=True)


@api_boundary
@fresh_results
def bicgstab(
    A: Any, b: Any, x0: Any = None, *, tol: float = 1e-5, atol: float = 0.0, maxiter: int | None = None, M: Any = None
) -> tuple[Any, None]:
    """Solve a general A x = b by stabilised biconjugate gradients. The arguments are as for `cg`."""
    return _solve(_stabilised_biconjugate, A, b, x0, tol, atol, maxiter, M, hermitian=False)


@api_boundary
@fresh_results
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, None]:
    """Solve a general A x = b by up to `maxiter` cycles of GMRES, each of `restart` steps. Otherwise as `cg`.

    With `solve_method="incremental"` a cycle ends as soon as the tolerance is met.
    """
    check_choice("gmres", "solve_method", solve_method, ("batched", "incremental"))
    if operator.index(restart) < 1:
        raise ValueError(f"{here()}: gmres needs a restart of at least 1, but got {restart}.")
    method = partial(_restarted_gmres, restart=operator.index(restart), ends_early=solve_method == "incremental")
    return _solve(method, A, b, x0, tol, atol, maxiter, M, hermitian=False)
