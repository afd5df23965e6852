"""Sorts and `top_k` on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, Primitive
from jiffy._engine.core.concrete import constant
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import move_axis, scalar_like
from jiffy._engine.primitives.basic.regions import loop_p
from jiffy._engine.primitives.calls.control import row
from jiffy._engine.primitives.indices import indexing, sorting
from jiffy._engine.primitives.indices.index_layout import CLIP, GatherDimensionNumbers

# Of a vector of integers, which CuPy gives to Thrust's radix sort.
radix_sort_p = Primitive("radix_sort")
radix_sort_p.def_abstract_eval(lambda x: x)
radix_sort_p.evaluate = np.sort


def _take(x: Array, positions: Array, axis: int) -> Array:
    numbers = GatherDimensionNumbers(tuple(a for a in range(x.ndim) if a != axis), (axis,), (axis,))
    sizes = tuple(1 if a == axis else size for a, size in enumerate(x.shape))
    return indexing.gather(x, views.reshape(positions, (positions.size, 1)), numbers, sizes, CLIP)


def _by_network(parts: Sequence[Array], axis: int, descending: bool) -> Array:
    """By a bitonic network (Batcher, 1968), with ties broken by position.

    In this form of it every comparison points the same way, so a partner past the end is simply left out.
    """
    shape, length = parts[0].shape, parts[0].shape[axis]
    stages = range(1, (length - 1).bit_length() + 1)
    flips = [flip for n in stages for flip in (2**n - 1, *(2**k for k in reversed(range(n - 1))))]
    table = constant(flips, dtypes.int32)

    def step(count: Array, order: Array, *values: Array) -> Any:
        def advance() -> list[Array]:
            own = views.iota(dtypes.int32, (length,), 0)
            partner = el.xor(own, row(table, count))
            partner = el.select(el.lt(partner, length), partner, own)
            their_order, *theirs = (_take(x, partner, axis) for x in (order, *values))
            is_ahead = el.lt(order, their_order)
            for mine, other in zip(values[::-1], theirs[::-1]):
                first, second = (other, mine) if descending else (mine, other)
                is_ahead = el.or_(
                    sorting.precedes(first, second), el.and_(is_ahead, el.not_(sorting.precedes(second, first)))
                )
            stays = el.eq(is_ahead, views.broadcast_in_dim(el.lt(own, partner), shape, (axis,)))
            return [
                el.add(count, 1),
                *(el.select(stays, a, b) for a, b in zip((order, *values), (their_order, *theirs))),
            ]

        return el.lt(count, len(flips)), advance

    start = scalar_like(0, dtypes.int32), views.iota(dtypes.int32, shape, axis), *parts
    return loop_p.bind(*start, step=step, trips=len(flips))[1]


def _ordered_words(x: Array) -> list[Array]:
    """Arrays of uint32, most significant first, that compare as the elements sort."""
    kind = dtypes.kind(x.dtype)
    if x.itemsize < 4:
        x = el.convert(x, dtypes.float32 if kind == "f" else dtypes.int32 if kind == "i" else dtypes.uint32)
    unsigned = np.dtype(f"u{x.itemsize}")
    top, most = (scalar_like(number, unsigned) for number in (1 << 8 * x.itemsize - 1, np.iinfo(unsigned).max))
    bits = views.bitcast_convert_type_p.bind(x, new_dtype=unsigned)
    if kind == "i":
        bits = el.xor(bits, top)
    elif kind == "f":
        bits = el.select(el.eq(x, 0), top, el.xor(bits, el.select(el.ge(bits, top), most, top)))
        bits = el.select(el.eq(x, x), bits, most)
    halves = [el.shift_right_logical(bits, 32), bits] if x.itemsize == 8 else [bits]
    return [el.convert(half, dtypes.uint32) for half in halves]


def _by_radix(parts: Sequence[Array], axis: int, descending: bool) -> Array:
    """A word at a time from the last, each packed between its row's number and its position for one flat sort."""
    last, length = parts[0].ndim - 1, parts[0].shape[axis]
    parts = [move_axis(x, axis, last) for x in parts]
    shape, bits, order = (parts[0].size // length, length), (length - 1).bit_length(), None
    rows, positions = (views.iota(dtypes.uint64, shape, n) for n in range(2))
    for word in reversed([views.reshape(word, shape) for x in parts for word in _ordered_words(x)]):
        word = word if order is None else sorting.take_along(word, order, 1)
        packed = el.or_(el.shift_left(rows, 32), el.convert(el.not_(word) if descending else word, dtypes.uint64))
        packed = radix_sort_p.bind(views.reshape(el.or_(el.shift_left(packed, bits), positions), (word.size,)))
        found = views.reshape(el.convert(el.and_(packed, 2**bits - 1), dtypes.int32), shape)
        order = found if order is None else sorting.take_along(order, found, 1)
    assert order is not None
    return move_axis(views.reshape(order, parts[0].shape), last, axis)


def sorted_order(keys: Sequence[Array], axis: int, descending: bool) -> Array:
    """The positions along the axis, in stable sorted order."""
    parts = [p for key in keys for p in ((el.real(key), el.imag(key)) if dtypes.kind(key.dtype) == "c" else (key,))]
    is_large = GPU.most_steps_in_loops < keys[0].size <= 2**30  # A smaller network stays inside one kernel.
    return (_by_radix if is_large else _by_network)(parts, axis, descending)


def can_sort(keys: Sequence[Array], axis: int) -> bool:
    x = keys[0]
    return (
        not sorting.is_short(x, axis)
        and 0 < x.size
        and x.shape[axis] <= 2**30
        and not any(is_opaque(k.dtype) for k in keys)
    )
