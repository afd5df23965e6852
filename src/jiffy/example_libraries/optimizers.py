"""First-order optimisers as triples of functions: `init(params)`, `update(step, grads, state)`, `get_params(state)`.

Each is written for one array, and `optimizer` extends it to pytrees. A step size is a number or a function of the step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy._engine.core.array import Array
from jiffy._engine.trees.flattening import tree_flatten, tree_leaves, tree_map
from jiffy._engine.trees.registry import register_pytree_node
from jiffy._engine.trees.structure import PyTreeDef

Schedule = Callable[[Any], Any]
Triple = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


class Optimizer(NamedTuple):
    init_fn: Callable[[Any], OptimizerState]
    update_fn: Callable[[Any, Any, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Any]


class OptimizerState(NamedTuple):
    """The leaves of each parameter's state, the parameters' structure, and the structure of each state."""

    packed_state: tuple[list[Any], ...]
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]


register_pytree_node(
    OptimizerState,
    lambda state: (state[:1], state[1:]),
    lambda structures, children: OptimizerState(*children, *structures),
)


class JoinPoint:
    """A leaf of the parameters' pytree that holds one parameter's state."""

    def __init__(self, subtree: Any) -> None:
        self.subtree = subtree

    def __iter__(self) -> Any:
        return iter((self.subtree,))


def _pack(treedef: PyTreeDef, states: Sequence[Any]) -> OptimizerState:
    flat = list(map(tree_flatten, states))
    return OptimizerState(tuple(leaves for leaves, _ in flat), treedef, tuple(structure for _, structure in flat))


def _states(state: OptimizerState) -> list[Any]:
    return list(map(PyTreeDef.unflatten, state.subtree_defs, state.packed_state))


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """The state as a pytree like the parameters, of `JoinPoint`s, which is easy to store."""
    return opt_state.tree_def.unflatten(map(JoinPoint, _states(opt_state)))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, treedef = tree_flatten(marked_pytree)
    return _pack(treedef, [point.subtree for point in points])


def optimizer(opt_maker: Callable[..., Triple]) -> Callable[..., Optimizer]:
    """Decorator: extend an optimiser of one array to pytrees of them."""

    @functools.wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        init_one, update_one, read_one = opt_maker(*args, **kwargs)

        def init(params: Any) -> OptimizerState:
            leaves, treedef = tree_flatten(params)
            return _pack(treedef, list(map(init_one, leaves)))

        def update(step: Any, grads: Any, state: OptimizerState) -> OptimizerState:
            leaves, treedef = tree_flatten(grads)
            if treedef != state.tree_def:
                raise TypeError(f"The gradients are a {treedef}, but the parameters are a {state.tree_def}.")
            updated = _pack(treedef, [update_one(step, grad, old) for grad, old in zip(leaves, _states(state))])
            if updated.subtree_defs != state.subtree_defs:
                raise TypeError(f"An update turned the states {state.subtree_defs} into {updated.subtree_defs}.")
            return updated

        return Optimizer(init, update, lambda state: state.tree_def.unflatten(map(read_one, _states(state))))

    return make


def _with_buffers(count: int, step_size: Any, advance: Callable[..., Sequence[Any]]) -> Triple:
    """An optimiser whose state is the parameter and `count` buffers like it, which start at zero.

    `advance(step, rate, grad, *buffers)` gives the amount to subtract from the parameter, then the new buffers.
    """
    rate = make_schedule(step_size)

    def update(step: Any, grad: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        change, *buffers = advance(step, rate(step), grad, *state[1:])
        return state[0] - change, *buffers

    return lambda x: (x, *[jnp.zeros_like(x) for _ in range(count)]), update, lambda state: state[0]


def _blend(decay: Any, average: Array, sample: Array) -> Array:
    return decay * average + (1 - decay) * sample


def _over_root(grad: Array, squares: Array) -> Array:
    return grad * jnp.where(squares > 0, 1 / jnp.sqrt(squares), 0)


def _unbiased(average: Array, decay: Any, step: Any) -> Array:
    return average / (1 - jnp.asarray(decay, average.dtype) ** (step + 1))


@optimizer
def sgd(step_size: Any) -> Triple:
    """Plain gradient descent."""
    rate = make_schedule(step_size)
    return lambda x: x, lambda step, grad, x: x - rate(step) * grad, lambda x: x


@optimizer
def momentum(step_size: Any, mass: float) -> Triple:
    """Gradient descent with momentum."""

    def advance(step: Any, rate: Any, grad: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = mass * velocity + grad
        return rate * velocity, velocity

    return _with_buffers(1, step_size, advance)


@optimizer
def nesterov(step_size: Any, mass: float) -> Triple:
    """Gradient descent with Nesterov's momentum, which looks one step ahead."""

    def advance(step: Any, rate: Any, grad: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = mass * velocity + grad
        return rate * (grad + mass * velocity), velocity

    return _with_buffers(1, step_size, advance)


@optimizer
def adagrad(step_size: Any, momentum: float = 0.9) -> Triple:
    """Adagrad (Duchi, Hazan and Singer, 2011), with momentum."""

    def advance(step: Any, rate: Any, grad: Array, squares: Array, velocity: Array) -> tuple[Array, ...]:
        squares = squares + grad * grad
        velocity = _blend(momentum, velocity, _over_root(grad, squares))
        return rate * velocity, squares, velocity

    return _with_buffers(2, step_size, advance)


@optimizer
def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> Triple:
    """Divide each gradient by the root of its recent mean square."""

    def advance(step: Any, rate: Any, grad: Array, squares: Array) -> tuple[Array, ...]:
        squares = _blend(gamma, squares, grad * grad)
        return rate * grad / jnp.sqrt(squares + eps), squares

    return _with_buffers(1, step_size, advance)


@optimizer
def rmsprop_momentum(step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9) -> Triple:
    """`rmsprop` with momentum."""

    def advance(step: Any, rate: Any, grad: Array, squares: Array, velocity: Array) -> tuple[Array, ...]:
        squares = _blend(gamma, squares, grad * grad)
        velocity = momentum * velocity + rate * grad / jnp.sqrt(squares + eps)
        return velocity, squares, velocity

    return _with_buffers(2, step_size, advance)


@optimizer
def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Triple:
    """Adam (Kingma and Ba, 2014)."""

    def advance(step: Any, rate: Any, grad: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        mean, squares = _blend(b1, mean, grad), _blend(b2, squares, grad * grad)
        return rate * _unbiased(mean, b1, step) / (jnp.sqrt(_unbiased(squares, b2, step)) + eps), mean, squares

    return _with_buffers(2, step_size, advance)


@optimizer
def adamax(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Triple:
    """Adam's variant that scales by the largest recent gradient."""

    def advance(step: Any, rate: Any, grad: Array, mean: Array, peak: Array) -> tuple[Array, ...]:
        mean, peak = _blend(b1, mean, grad), jnp.maximum(b2 * peak, abs(grad))
        return rate * _unbiased(mean, b1, step) / (peak + eps), mean, peak

    return _with_buffers(2, step_size, advance)


@optimizer
def sm3(step_size: Any, momentum: float = 0.9) -> Triple:
    """SM3 (Anil, Gupta, Koren and Singer, 2019): Adagrad with one accumulator for each slice, not each element."""
    rate = make_schedule(step_size)

    def slice_maxima(squares: Array) -> list[Array]:
        axes = range(squares.ndim)
        return [squares.max(tuple(other for other in axes if other != axis), keepdims=True) for axis in axes]

    def init(x: Any) -> tuple[Any, ...]:
        return x, jnp.zeros_like(x), slice_maxima(jnp.atleast_1d(jnp.zeros_like(x)))

    def update(step: Any, grad: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, velocity, maxima = state
        squares = functools.reduce(jnp.minimum, maxima) + grad * grad
        velocity = _blend(momentum, velocity, _over_root(grad, squares).reshape(velocity.shape))
        return x - rate(step) * velocity, velocity, slice_maxima(squares)

    return init, update, lambda state: state[0]


def constant(step_size: Any) -> Schedule:
    """The same step size throughout."""
    return lambda step: step_size


def exponential_decay(step_size: Any, decay_steps: Any, decay_rate: Any) -> Schedule:
    """A step size that is multiplied by `decay_rate` over each `decay_steps` steps."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(step_size: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False) -> Schedule:
    """A step size that falls as one over time, smoothly or in stairs."""
    return lambda step: step_size / (1 + decay_rate * (step // decay_steps if staircase else step / decay_steps))


def polynomial_decay(step_size: Any, decay_steps: Any, final_step_size: Any, power: float = 1.0) -> Schedule:
    """A step size that falls to `final_step_size` over `decay_steps` steps, and stays there."""
    fall = step_size - final_step_size
    return lambda step: final_step_size + fall * jnp.maximum(1 - step / decay_steps, 0) ** power


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """A step size that moves on to the next value after each boundary."""
    boundaries, values = jnp.asarray(boundaries), jnp.asarray(values)
    if boundaries.ndim != 1 or values.shape != (boundaries.size + 1,):
        raise ValueError(f"Expected a list of boundaries and one more value, but got {boundaries} and {values}.")
    return lambda step: values[jnp.count_nonzero(boundaries < step)]


def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A schedule as it is, and a number as a constant one."""
    if not callable(scalar_or_schedule) and jnp.ndim(scalar_or_schedule):
        raise TypeError(f"A step size is a number or a function of the step, but got {scalar_or_schedule!r}.")
    return scalar_or_schedule if callable(scalar_or_schedule) else constant(scalar_or_schedule)


def l2_norm(tree: Any) -> Array:
    """The Euclidean norm of all the leaves together."""
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in tree_leaves(tree)))


def clip_grads(grad_tree: Any, max_norm: Any) -> Any:
    """Scale gradients down, if need be, to a norm of `max_norm`."""
    norm = l2_norm(grad_tree)
    scale = jnp.where(norm > max_norm, max_norm / norm, 1)
    return tree_map(lambda grad: grad * scale, grad_tree)
