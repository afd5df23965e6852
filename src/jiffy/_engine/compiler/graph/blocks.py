"""Loops over the blocks of arrays, whose steps are independent. Threads share them, and a block stays in cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import Shape, dtypes
from jiffy._engine.core import Array, ShapedArray
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import scalar_like
from jiffy._engine.primitives.basic.regions import loop_p
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice

Corner = Sequence[Any]  # An integer or an integer array for each axis.


def even_size(length: int, most: int, multiple: int = 1) -> int:
    """A size of about `most` at most, such that blocks cover an axis with little overlap."""
    size = math.ceil(length / math.ceil(length / max(most, 1)))
    return min(math.ceil(size / multiple) * multiple, length)


def corner_of(step: Array, shape: Shape, sizes: Shape) -> Corner:
    """Where a block starts. A ragged last one slides back over its neighbour."""
    corner: list[Any] = []
    for length, size in zip(shape[::-1], sizes[::-1]):
        count = math.ceil(length / size)
        corner.append(el.min_(el.mul(el.rem(step, count), size), length - size) if count > 1 else 0)
        step = el.div(step, count)
    return corner[::-1]


def box(x: Array, axis: int, start: Any, size: int) -> Array:
    """A part of one axis."""
    corner = [start if n == axis else 0 for n in range(x.ndim)]
    return dynamic_slice(x, corner, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def block_count(shape: Shape, sizes: Shape) -> int:
    return math.prod(math.ceil(length / size) for length, size in zip(shape, sizes))


def counted_loop(
    count: int, init: Sequence[Array], body: Callable[..., Sequence[Array]], independent: bool = False
) -> list[Array]:
    """A loop whose steps each do a part of one job. `body(step, *carry)` gives the next carry."""
    if count == 1:
        return list(body(scalar_like(0, dtypes.int64), *init))

    def step(done: Array, *carry: Array) -> Any:
        def advance() -> list[Array]:
            after = body(done, *carry)  # The count changes last, so that it can change in place.
            return [el.add(done, 1), *after]

        return el.lt(done, count), advance

    return loop_p.bind(
        scalar_like(0, dtypes.int64), *init, step=step, trips=count, divides=True, independent=independent
    )[1:]


def in_blocks(
    shape: Shape, sizes: Shape, results: Sequence[ShapedArray], body: Callable[[Corner], Sequence[tuple[Array, Corner]]]
) -> list[Array]:
    """Cover `shape` with blocks. From the corner of one, `body` gives a piece of each result and where that goes."""

    def step(number: Array, *wholes: Array) -> list[Array]:
        pieces = body(corner_of(number, shape, sizes))
        return [dynamic_update_slice(whole, piece, corner) for whole, (piece, corner) in zip(wholes, pieces)]

    empty = [views.uninitialised_p.bind(aval=aval) for aval in results]
    return counted_loop(block_count(shape, sizes), empty, step, independent=True)
