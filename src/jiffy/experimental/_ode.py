"""The Dormand-Prince 5(4) method with its dense output and step control, and the adjoint equation.

See Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I", and for the adjoint Chen et al., "Neural
Ordinary Differential Equations" (2018). Here a state is the list of a pytree's leaves.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.custom.custom_derivatives import custom_vjp
from jiffy._engine.api.derivatives.autodiff import vjp
from jiffy._engine.api.functions import flatten_arrays, name_of
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import numpy_dtype_promotion
from jiffy._engine.base.lists import flagged, merge, unflagged
from jiffy._engine.base.source import api_boundary, here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import concrete_value
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.trees.flattening import tree_map

State = list[Array]
Field = Callable[[State, Array], State]

# The last stage is the step itself, and its slope is the first of the next step.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_DENSE = (
    -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
    701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
)  # fmt: skip
_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.2, 10.0


class _Limits(NamedTuple):
    rtol: Any
    atol: Any
    mxstep: Any
    hmax: Any


class _Step(NamedTuple):
    """The last accepted step, from time `start` to `end`, and the size to try next."""

    start: Array
    end: Array
    before: State
    after: State
    first_slope: State
    last_slope: State
    bulge: State  # The quartic term of the interpolant.
    proposed: Array


def _increment(size: Array, weights: Sequence[float], slopes: Sequence[State]) -> State:
    sums = [reduce(operator.add, [w * k for w, k in zip(weights, ks) if w]) for ks in zip(*slopes)]
    return [size.astype(total.dtype) * total for total in sums]


def _plus(y: State, change: State) -> State:
    return list(map(operator.add, y, change))


def _relative_size(x: State, y: Sequence[State], limits: _Limits) -> Array:
    """The root mean square of `x`, in units of the tolerance around the states `y`."""
    scales = [limits.atol + limits.rtol * reduce(jnp.maximum, map(abs, values)) for values in zip(*y)]
    squares = [jnp.square(jnp.where(leaf == 0, 0, abs(leaf) / scale)).sum() for leaf, scale in zip(x, scales)]
    return jnp.sqrt(reduce(operator.add, squares) / max(sum(leaf.size for leaf in x), 1))


def _first_step(field: Field, y: State, t: Array, limits: _Limits) -> _Step:
    slope = field(y, t)
    height, speed = _relative_size(y, [y], limits), _relative_size(slope, [y], limits)
    usable = (jnp.minimum(height, speed) >= 1e-5) & jnp.isfinite(speed)
    probe = jnp.where(usable, 0.01 * height / speed, 1e-6).astype(t.dtype)
    turned = field(_plus(y, _increment(probe, [1], [slope])), t + probe)
    change = jnp.maximum(speed, _relative_size(list(map(operator.sub, turned, slope)), [y], limits) / probe)
    size = jnp.minimum(100 * probe, jnp.where((change > 1e-15) & (change < math.inf), (0.01 / change) ** 0.2, probe))
    return _Step(t, t, y, y, slope, slope, list(map(jnp.zeros_like, y)), size.astype(t.dtype))


def _attempt(field: Field, step: _Step, limits: _Limits) -> _Step:
    # A step is at least long enough to advance the time, and exactly as long as the time advances.
    shortest = float(dtypes.finfo(step.end.dtype).eps) * abs(step.end)
    end = step.end + jnp.maximum(jnp.minimum(step.proposed, limits.hmax), shortest).astype(step.end.dtype)
    size, slopes = end - step.end, [step.last_slope]
    for fraction, weights in _STAGES:
        y = _plus(step.after, _increment(size, weights, slopes))
        slopes.append(field(y, step.end + fraction * size))
    error = _relative_size(_increment(size, _ERROR, slopes), [step.after, y], limits).astype(size.dtype)
    factor = jnp.where(
        jnp.isnan(error), _LEAST_FACTOR, jnp.clip(_SAFETY * error**-0.2, _LEAST_FACTOR, _GREATEST_FACTOR)
    )
    at_limit = step.proposed <= shortest
    accepted = (error <= 1) | (at_limit & jnp.isfinite(error))
    taken = _Step(step.end, end, step.after, y, slopes[0], slopes[-1], _increment(size, _DENSE, slopes), size)
    proposed = factor * jnp.where(accepted, size, jnp.where(at_limit, 0, jnp.minimum(size, step.proposed)))
    return tree_map(partial(jnp.where, accepted), taken, step)._replace(proposed=proposed)


def _interpolate(step: _Step, t: Array) -> State:
    size = step.end - step.start
    share = jnp.where(t <= step.end, (t - step.start) / jnp.where(size == 0, 1, size), math.nan)

    def leaf(before: Array, after: Array, first: Array, last: Array, bulge: Array) -> Array:
        h, s, rise = size.astype(before.dtype), share.astype(before.dtype), after - before
        bend = h * first - rise
        value = before + s * (rise + (1 - s) * (bend + s * (rise - h * last - bend + (1 - s) * bulge)))
        return jnp.where(share == 0, before, value)

    return list(map(leaf, step.before, step.after, step.first_slope, step.last_slope, step.bulge))


def _integrate(field: Callable[..., State], y0: State, times: Array, args: Any, limits: _Limits) -> State:
    def bound(y: State, t: Array) -> State:
        return field(y, t, args)

    def advance(step: _Step, target: Array) -> tuple[_Step, State]:
        def unfinished(state: tuple[_Step, Array]) -> Array:
            return (state[0].end < target) & (state[0].proposed > 0) & (state[1] < limits.mxstep)

        step, _ = lax.while_loop(unfinished, lambda state: (_attempt(bound, state[0], limits), state[1] + 1), (step, 0))
        return step, _interpolate(step, target)

    return lax.scan(advance, _first_step(bound, y0, times[0], limits), times)[1]


_solution = custom_vjp(_integrate, nondiff_argnums=(0,))


def _forward(field: Any, y0: State, times: Array, args: Any, limits: _Limits) -> tuple[State, Any]:
    ys = _solution(field, y0, times, args, limits)
    return ys, (ys, times, args, limits)


def _backward(field: Callable[..., State], saved: Any, cotangents: State) -> tuple[Any, ...]:
    (ys, times, args, limits), count = saved, len(cotangents)
    inexact = [dtypes.is_inexact(x.dtype) for x in args]

    def adjoint_field(state: State, minus_t: Array, args: Sequence[Array]) -> State:
        """In reversed time: the state, its cotangent, and the running cotangents of the arguments."""

        def of_inexact(y: State, chosen: State) -> State:
            return field(y, -minus_t, merge(inexact, chosen, unflagged(inexact, args)))

        slope, pull = vjp(of_inexact, state[:count], flagged(inexact, args))
        of_y, of_args = pull(state[count : 2 * count])
        return [-leaf for leaf in slope] + of_y + of_args

    def time_cotangent(y: State, t: Array, cotangent: State) -> Array:
        products = [(k * ct).sum().real.astype(t.dtype) for k, ct in zip(field(y, t, args), cotangent)]
        return reduce(operator.add, products)

    def step_back(carry: tuple[State, State], observed: Any) -> Any:
        (of_y, of_args), (y, cotangent, t, earlier) = carry, observed
        start = y + _plus(of_y, cotangent) + of_args
        end = [leaf[1] for leaf in _solution(adjoint_field, start, -jnp.stack([t, earlier]), args, limits)]
        return (end[count : 2 * count], end[2 * count :]), time_cotangent(y, t, cotangent)

    first, later = ([[leaf[part] for leaf in x] for x in (ys, cotangents)] for part in (0, slice(1, None)))
    nothing = [list(map(jnp.zeros_like, x)) for x in (first[0], flagged(inexact, args))]
    (of_y, of_args), of_times = lax.scan(step_back, tuple(nothing), (*later, times[1:], times[:-1]), reverse=True)
    of_times = jnp.concatenate([-time_cotangent(first[0], times[0], of_y)[None], of_times])
    return _plus(of_y, first[1]), of_times, merge(inexact, of_args, [None] * len(args)), None


_solution.defvjp(_forward, _backward)


def _regrouped(leaves: State, sizes: Sequence[int]) -> State:
    """The same elements in the same order, in vectors of these sizes."""
    with numpy_dtype_promotion("standard"):
        return list(lax.split(jnp.concatenate([leaf.ravel() for leaf in leaves]), sizes))


@api_boundary
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: ArrayLike,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """Solve dy/dt = func(y, t, *args) from `y0` at t[0], and stack the pytree y at each of the increasing times `t`.

    Steps are at most `hmax` long. A time that cannot be reached, in `mxstep` more steps or at all, gives NaN.
    """
    times = jnp.asarray(t)
    if dtypes.kind(times.dtype) != "f" or times.ndim != 1 or not times.size:
        raise TypeError(f"{here()}: odeint needs a non-empty vector of floats for t, but got {times.aval.str_short()}.")
    known = concrete_value(times)
    if known is not None and (np.diff(np.asarray(known)) < 0).any():
        raise ValueError(f"{here()}: odeint needs increasing times. To go backward, negate the times and the function.")
    (leaves, tree), (given, arg_tree) = flatten_arrays(y0, "y0"), flatten_arrays(args, "args")
    start, times = [el.convert(x, dtypes.to_inexact(x.dtype)) for x in leaves], el.convert(times, times.dtype)

    def flat_func(time: Array, *y: Array) -> State:
        slope, _ = flatten_arrays(func(tree.unflatten(y), time, *arg_tree.unflatten(given)), "func's result")
        sizes = [leaf.size for leaf in y]
        if [k.size for k in slope] != sizes and sum(k.size for k in slope) == sum(sizes):
            # A list of rates may stand for an array, and an array for a list.
            slope = _regrouped(slope, sizes)
        if [k.size for k in slope] != sizes:
            shapes = f"{[k.shape for k in slope]}, where y0 has {[leaf.shape for leaf in y]}"
            raise TypeError(f"{here()}: odeint's func must return arrays like its state, but gave shapes {shapes}.")
        if any(jnp.iscomplexobj(k) and not jnp.iscomplexobj(leaf) for k, leaf in zip(slope, y)):
            raise TypeError(f"{here()}: odeint's func gave a complex slope for a real state. Make y0 complex.")
        return [el.convert(k, leaf.dtype).reshape(leaf.shape) for k, leaf in zip(slope, y)]

    # The arguments and whatever else `func` reads become one list, so that the adjoint covers them all.
    avals = [times.aval.update(shape=()), *(x.aval for x in start)]
    program = trace_flat(flat_func, avals, name_of(func))
    program, inputs = hoist_constants(program, only_tracers=True)
    limits = _Limits(rtol, atol, mxstep, hmax)
    return tree.unflatten(_solution(lambda y, time, args: call(program, *args, time, *y), start, times, inputs, limits))
