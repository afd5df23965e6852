"""Shuffling, and choosing among given things."""

from __future__ import annotations

import math
import operator
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.tracing import require_concrete
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import ensure_array, with_rank
from jiffy.random._arguments import result_shape, weights
from jiffy.random._continuous import gumbel
from jiffy.random._keys import one_key
from jiffy.random._streams import children, draw_bits
from jiffy.random._uniform import randint, unit_floats


def _shuffled(key: Array, x: Array, axis: int) -> Array:
    # Sort by random words, again and again until they number size ** 3 values, which makes a lasting tie unlikely.
    for _ in range(math.ceil(3 * math.log(max(x.size, 1)) / math.log(2**32 - 1))):
        key, drawn = children(key, 2)
        x = lax.sort_key_val(draw_bits(drawn, x.shape, dtypes.uint32), x, axis)[1]
    return x


def _population_size(function: str, count: ArrayLike) -> int:
    return int(require_concrete(count, f"{function} needs the number of things to choose from."))


def permutation(
    key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False, *, out_sharding: Any = None
) -> Array:
    """An array shuffled along an axis, or for an integer, `arange(x)` shuffled.

    With `independent`, each line along the axis gets an order of its own.
    """
    key, x = one_key("permutation", key), ensure_array("permutation", x)
    axis = as_axis(axis, x.ndim or 1)
    if not x.ndim:
        if not dtypes.is_integer(x.dtype):
            raise TypeError(f"{here()}: permutation takes an integer or an array to shuffle, but got a {x.dtype}.")
        x = jnp.arange(_population_size("permutation", x))
    if (independent or x.ndim == 1) and x.dtype is not dtypes.key_dtype:
        return laid_out(_shuffled(key, x, axis), out_sharding)
    if independent:
        samples = jnp.take_along_axis(x, _shuffled(key, lax.broadcasted_iota(dtypes.int32, x.shape, axis), axis), axis)
        return laid_out(samples, out_sharding)
    return laid_out(jnp.take(x, _shuffled(key, jnp.arange(x.shape[axis]), 0), axis, mode="clip"), out_sharding)


def _chosen_positions(key: Array, size: int, shape: tuple[int, ...], replace: bool, p: Any, mode: str | None) -> Array:
    if p is None:
        if replace:
            return randint(key, shape, 0, size)
        return _shuffled(key, jnp.arange(size), 0)[: math.prod(shape)].reshape(shape)
    p = weights(ensure_array("choice", p))
    if p.shape != (size,):
        raise ValueError(
            f"{here()}: choice needs one probability for each of {size} things, but p has shape {p.shape}."
        )
    if replace:
        running = jnp.cumsum(p)
        return jnp.searchsorted(running, running[-1] * (1 - unit_floats(key, shape, p.dtype)))
    return lax.top_k(gumbel(key, (size,), p.dtype, mode) + lax.log(p), math.prod(shape))[1].reshape(shape)


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draw from the slices of `a` along an axis, or for an integer from `arange(a)`, with weights `p`."""
    key, a, shape = one_key("choice", key), ensure_array("choice", a), as_shape(shape)
    axis = as_axis(axis, a.ndim or 1)
    size, draws = a.shape[axis] if a.ndim else _population_size("choice", a), math.prod(shape)
    if not draws:
        return jnp.zeros_like(a, shape=a.shape[:axis] + shape + a.shape[axis + 1 :])
    if size <= 0 or (draws > size and not replace):
        how = "" if replace else " without replacement"
        raise ValueError(f"{here()}: choice cannot draw {draws} from {size} things{how}.")
    positions = _chosen_positions(key, size, shape, replace, p, mode)
    return jnp.take(a, positions, axis, mode="clip") if a.ndim else positions.astype(int)


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Any = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Positions along an axis, drawn with probabilities `softmax(logits, axis)`.

    Leading axes of `shape` that the logits lack are repeated draws, all different if `replace` is false.
    """
    key, logits = one_key("categorical", key), weights(ensure_array("categorical", logits))
    axis = as_axis(operator.index(axis), logits.ndim)
    classes, batch = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    shape = result_shape("categorical", shape, batch)
    repeats = len(shape) - len(batch)
    full_shape = (*shape[: repeats + axis], classes, *shape[repeats + axis :])
    if replace:
        noise = gumbel(key, full_shape, logits.dtype, mode)
        return laid_out(jnp.argmax(noise + with_rank(logits, noise.ndim), repeats + axis), out_sharding)
    draws = math.prod(shape[:repeats])
    if draws > classes:
        raise ValueError(f"{here()}: categorical cannot draw {draws} from {classes} classes without replacement.")
    scores = jnp.moveaxis(gumbel(key, full_shape[repeats:], logits.dtype, mode) + logits, axis, -1)
    return laid_out(jnp.moveaxis(lax.top_k(scores, draws)[1], -1, 0).reshape(shape), out_sharding)
