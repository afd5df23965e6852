"""Functions that normalise along axes, and `one_hot`."""

from __future__ import annotations

import math
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import as_size
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import named_axis_size, require_concrete
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy._engine.primitives.basic.reductions import reduce_max, reduce_sum
from jiffy.lax._hints import laid_out
from jiffy.numpy._moments import is_seen_to_be_moderate, largest_part, moderating_factor
from jiffy.numpy._promotion import INEXACT, as_axes, promote_args_inexact, promote_one, widened

Axes = tuple[int, ...]


def _kept(reduced: Array, shape: tuple[int, ...], axes: Axes) -> Array:
    """A reduction's result with its axes back, at size 1."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return views.broadcast_in_dim(reduced, [1 if axis in axes else size for axis, size in enumerate(shape)], others)


def _operand(function: str, x: ArrayLike, where: ArrayLike | None) -> Array:
    x = promote_one(function, x, INEXACT)
    return x if where is None else jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, jnp.shape(where)))


def _less_its_maximum(x: Array, axes: Axes, where: ArrayLike | None) -> Array:
    """`x` shifted so that exp cannot overflow, and -inf where it is masked. The shift cancels in any derivative."""
    x = widened(x) if where is None else jnp.where(where, widened(x), -math.inf)
    top = _kept(reduce_max(lax.stop_gradient(x), axes), x.shape, axes)
    return x - top if where is None else jnp.where(where, x - top, -math.inf)


def _total(weights: Array, axes: Axes, where: ArrayLike | None) -> Array:
    total = _kept(reduce_sum(weights, axes), weights.shape, axes)
    return total if where is None else select(total == 0, 1, total)


@compiled_when_large("x", "axis")
def softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """exp(x), scaled to sum to 1 along the axes. Elements outside `where` take no part and give 0."""
    x = _operand("softmax", x, where)
    axes = as_axes(axis, x.ndim)
    weights = lax.exp(_less_its_maximum(x, axes, where))
    result = weights / _total(weights, axes, where)
    return convert(result if where is None else jnp.where(where, result, 0), x.dtype)


@compiled_when_large("x", "axis")
def log_softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, without its underflow. Elements outside `where` give -inf."""
    x = _operand("log_softmax", x, where)
    axes = as_axes(axis, x.ndim)
    shifted = _less_its_maximum(x, axes, where)
    result = shifted - lax.log(_total(lax.exp(shifted), axes, where))
    return convert(result if where is None else jnp.where(where, result, -math.inf), x.dtype)


@compiled_when_large("a", "axis")
def logsumexp(
    a: ArrayLike,
    axis: Any = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """log(sum(b * exp(a))) along the axes, without overflow.

    With `return_sign`, the logarithm is of the sum's magnitude, and its sign is a second result.
    """
    if b is None:
        a = promote_one("logsumexp", a, INEXACT)
    else:
        a, b = jnp.broadcast_arrays(*promote_args_inexact("logsumexp", a, b))
    dtype, a = a.dtype, widened(a)
    if where is not None:
        a = jnp.where(where, a, -math.inf)
    axes = as_axes(axis, a.ndim)
    size = lax.stop_gradient(jnp.real(a))
    top = reduce_max(size if b is None else jnp.where(b == 0, -math.inf, size), axes)
    top = convert(select(lax.is_finite(top), top, 0), a.dtype)
    shifted = a - _kept(top, a.shape, axes)
    if b is None:
        terms = lax.exp(shifted)
    else:
        # A term of weight 0 adds nothing even if it would overflow. Otherwise it stays, for the derivative in b.
        unusable = (b == 0) & ~(jnp.real(shifted) < math.log(dtypes.finfo(a.dtype).max) - 1)
        terms = lax.exp(jnp.where(unusable, -math.inf, shifted)) * widened(
            b if where is None else jnp.where(where, b, 0)
        )
    total = reduce_sum(terms, axes)
    if keepdims:
        top, total = _kept(top, a.shape, axes), _kept(total, a.shape, axes)
    if return_sign:
        return convert(lax.log(abs(total)) + jnp.real(top), dtypes.to_real(dtype)), convert(lax.sign(total), dtype)
    return convert(lax.log(total) + top, dtype)


def logmeanexp(x: ArrayLike, axis: Any = None, where: ArrayLike | None = None, keepdims: bool = False) -> Array:
    """log(mean(exp(x))) along the axes, without overflow."""
    x = promote_one("logmeanexp", x, INEXACT)
    total = logsumexp(widened(x), axis, keepdims=keepdims, where=where)
    counted = jnp.broadcast_to(True if where is None else where, x.shape)
    return convert(total - lax.log(jnp.sum(counted, axis, dtype=total.dtype, keepdims=keepdims)), x.dtype)


def _in_moderate_units(x: Array, mean: Any, epsilon: Array, axis: Any, where: Any) -> tuple[Array, Any, Array]:
    """The first three arguments in units where squares neither overflow nor vanish, which `standardize` cancels."""
    sizes = x if mean is None else jnp.maximum(abs(x), abs(mean))
    size = largest_part(sizes, as_axes(axis, sizes.ndim), where)
    if is_seen_to_be_moderate(size):
        return x, mean, epsilon
    floor = convert(jnp.sqrt(abs(lax.stop_gradient(epsilon))), size.dtype, size.weak_type)
    factor = convert(moderating_factor(jnp.maximum(size, floor)), x.dtype, x.weak_type)
    epsilon = epsilon * factor * factor
    epsilon = jnp.where((epsilon == 0) & (floor > 0), float(dtypes.finfo(x.dtype).tiny), epsilon)
    return x * factor, None if mean is None else mean * factor, epsilon


@compiled_when_large("x", "axis")
def standardize(
    x: ArrayLike,
    axis: Any = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """(x - mean) / sqrt(variance + epsilon), with whichever statistics are not given taken along the axes.

    Both algorithms take the variance about the mean, which does not cancel. They differ only if `mean` is given and
    `variance` is not: "fast" then uses mean(x * x) - mean * mean.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"{here()}: standardize's algorithm is 'fast' or 'stable', not {algorithm!r}.")
    x = promote_one("standardize", x, INEXACT)
    wide = widened(x)

    def average(values: Array) -> Array:
        return jnp.mean(values, axis, keepdims=True, where=where)

    centre, slack = None if mean is None else widened(as_array(mean)), widened(as_array(epsilon))
    if variance is None:
        wide, centre, slack = _in_moderate_units(wide, centre, slack, axis, where)
    centred = wide - (average(wide) if centre is None else centre)
    if variance is not None:
        spread = widened(as_array(variance))
    elif centre is not None and algorithm == "fast":
        spread = jnp.maximum(average(wide * wide) - jnp.square(centre), 0)
    else:
        spread = average(centred * centred)
    # The derivative of a reciprocal would leave the range sooner than that of the quotient.
    result = centred / lax.sqrt(promote_one("standardize", spread + slack, INEXACT))
    if not dtypes.is_narrow_float(x.dtype):
        return result
    return convert(result, jnp.result_type(x, epsilon, *(given for given in (mean, variance) if given is not None)))


def one_hot(x: ArrayLike, num_classes: int, *, dtype: Any = None, axis: Any = -1, out_sharding: Any = None) -> Array:
    """A new axis of `num_classes` with a 1 at each index in `x`. An index out of range gives all zeros.

    `axis` may instead name a mapped axis, whose position is then the class.
    """
    x = jnp.asarray(x)
    classes = as_size(require_concrete(num_classes, "one_hot needs num_classes for the result's shape."))
    dtype = dtypes.default_float() if dtype is None else dtypes.requested(dtype, "one_hot")
    if x.dtype.itemsize < 4:  # Counting the classes in a narrow dtype would wrap around.
        x = convert(x, dtypes.float32 if dtypes.is_inexact(x.dtype) else dtypes.int32)
    if not hasattr(axis, "__index__"):
        if named_axis_size(axis) != classes:
            raise ValueError(f"{here()}: one_hot has {classes} classes, but axis {axis} has {named_axis_size(axis)}.")
        return laid_out(convert(x == convert(lax.axis_index(axis), x.dtype), dtype), out_sharding)
    axis = as_axis(axis, x.ndim + 1)
    positions = views.iota(x.dtype, [classes if each == axis else 1 for each in range(x.ndim + 1)], axis)
    return laid_out(convert(jnp.expand_dims(x, axis) == positions, dtype), out_sharding)
