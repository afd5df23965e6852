"""Random bits from an explicit state of 128 bits, in the order in which XLA gives them on a CPU.

The state is two 64-bit numbers: a key, which never changes, and a counter. Leading axes hold separate states.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.base.dtypes import uint32, uint64
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.tracing import MappedAxis
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.ciphers import philox4x32
from jiffy._engine.primitives.basic.families import constant_jvp, move_axis, type_error
from jiffy._engine.primitives.basic.threefry import threefry2x32


class RandomAlgorithm(enum.IntEnum):
    """The cipher behind `rng_bit_generator`. The default is Philox."""

    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2


def halves(wide: Array) -> tuple[Array, Array]:
    """The low and high words of uint64 elements."""
    return el.convert(wide, uint32), el.convert(el.shift_right_logical(wide, 32), uint32)


def joined(low: Array, high: Array) -> Array:
    """The reverse of `halves`."""
    return el.or_(el.convert(low, uint64), el.shift_left(el.convert(high, uint64), 32))


def stacked_at(parts: Sequence[Array], axis: int) -> Array:
    shape = parts[0].shape
    return views.concatenate([views.reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


def _counters(first: Array, count: int) -> Array:
    return el.add(first, views.iota(uint64, (*first.shape[:-1], count), first.ndim - 1))


def _philox(key: Array, first: Array, shape: Shape, dtype: DType) -> tuple[Array, int]:
    """The bits, and how many counters they took. The counter's upper 64 bits start as the key."""
    size, lead = math.prod(shape), key.shape[:-1]
    count = -(-size // (2 if dtype == uint64 else 4))
    low = _counters(first, count)
    high = el.add(key, el.convert(el.lt(low, first), uint64))
    words = philox4x32(*halves(key), *halves(low), *halves(high))
    parts = [joined(*words[:2]), joined(*words[2:])] if dtype == uint64 else [el.convert(x, dtype) for x in words]
    bits = views.reshape(stacked_at(parts, key.ndim), (*lead, count * len(parts)))
    return views.slice_axis(bits, len(lead), 0, size), count


def _threefry(key: Array, first: Array, shape: Shape, dtype: DType) -> tuple[Array, int]:
    """A counter's two words are neighbours along the first even axis, or else along the longest."""
    if dtype == uint64:
        return joined(*threefry2x32(*halves(key), *halves(_counters(first, math.prod(shape))))), math.prod(shape)
    shape, lead = shape or (1,), key.shape[:-1]
    axis = next((n for n, size in enumerate(shape) if size % 2 == 0), shape.index(max(shape)))
    half = (*shape[:axis], (shape[axis] + 1) // 2, *shape[axis + 1 :])
    words = threefry2x32(*halves(key), *halves(_counters(first, math.prod(half))))
    pairs = stacked_at([views.reshape(el.convert(x, dtype), lead + half) for x in words], len(lead) + axis + 1)
    bits = views.reshape(pairs, (*lead, *half[:axis], 2 * half[axis], *half[axis + 1 :]))
    return views.slice_axis(bits, len(lead) + axis, 0, shape[axis]), math.prod(half)


def _generate(state: Array, shape: Shape, dtype: DType, algorithm: RandomAlgorithm) -> list[Array]:
    lead, axis = state.shape[:-1], state.ndim - 1
    wide = state if state.dtype == uint64 else views.bitcast(views.reshape(state, (*lead, 2, 2)), uint64)
    key, first = views.slice_axis(wide, axis, 0, 1), views.slice_axis(wide, axis, 1, 2)
    bits, count = (_threefry if algorithm == RandomAlgorithm.RNG_THREE_FRY else _philox)(key, first, shape, dtype)
    after = views.bitcast(views.concatenate([key, el.add(first, count)], axis), state.dtype)
    return [views.reshape(after, state.shape), views.reshape(bits, lead + shape)]


def _type(state: ShapedArray, shape: Shape, dtype: DType, algorithm: RandomAlgorithm) -> list[ShapedArray]:
    if (state.dtype, state.shape[-1:]) not in ((uint32, (4,)), (uint64, (2,))):
        raise type_error("rng_bit_generator", f"needs a state of uint32[4] or uint64[2], but got {state.str_short()}")
    if dtype not in (dtypes.uint8, dtypes.uint16, uint32, uint64):
        raise type_error("rng_bit_generator", f"makes uint8, uint16, uint32 or uint64, but was asked for {dtype}")
    return [state.strip_weak_type(), shaped(state.shape[:-1] + tuple(shape), dtype)]


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Any], shape: Shape, **params: Any) -> Any:
    """Under `vmap` the first state makes the whole batch, which is how JAX defines it.

    Devices each use their own. So do examples where the first may be idle: a loop would never see new bits.
    """
    (states,), (dim,) = operands, dims
    if dim is None:
        return rng_bit_generator_p.bind(states, shape=shape, **params), [None, None]
    if axis.is_devices or axis.has_idle or not axis.size:
        return rng_bit_generator_p.bind(move_axis(states, dim, 0), shape=shape, **params), [0, 0]
    states = move_axis(states, dim, at := states.ndim - 2)
    first = views.slice_axis(states, at, 0, 1)
    alone = views.reshape(first, (*states.shape[:at], states.shape[-1]))
    after, bits = rng_bit_generator_p.bind(alone, shape=(axis.size, *shape), **params)
    others = views.slice_axis(states, at, 1, axis.size)
    return [views.concatenate([views.reshape(after, first.shape), others], at), bits], [at, at]


rng_bit_generator_p: Primitive = Primitive(
    "rng_bit_generator", type_rule=_type, expand=_generate, batch_with_axis=_batch, multiple_results=True
)
rng_bit_generator_p.jvp = constant_jvp(rng_bit_generator_p)
