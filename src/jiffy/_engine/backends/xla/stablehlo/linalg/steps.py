"""Loops, and the rows and columns that their counters pick. These keep both axes, so that they broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.reductions import argmax_p
from jiffy._engine.primitives.basic.regions import loop_p
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice
from jiffy._engine.primitives.linalg import matrices as mx


def repeat(count: int, body: Callable[..., Sequence[Array]], *init: Array, reverse: bool = False) -> list[Array]:
    """`body(k, *carry)` gives the next carry, for each k below `count`."""

    def step(n: Array, *carry: Array) -> Any:
        return el.lt(n, count), lambda: [el.add(n, 1), *body(el.sub(count - 1, n) if reverse else n, *carry)]

    return loop_p.bind(constant(0, dtypes.int32), *init, step=step, trips=count)[1:] if count else list(init)


def row_numbers(x: Array) -> Array:
    return views.iota(dtypes.int32, (*(1,) * (x.ndim - 2), x.shape[-2], 1), x.ndim - 2)


def column_numbers(x: Array) -> Array:
    return views.iota(dtypes.int32, (*(1,) * (x.ndim - 1), x.shape[-1]), x.ndim - 1)


def row(x: Array, k: Any) -> Array:
    return dynamic_slice(x, (*(0,) * (x.ndim - 2), k, 0), (*x.shape[:-2], 1, x.shape[-1]))


def column(x: Array, k: Any) -> Array:
    return dynamic_slice(x, (*(0,) * (x.ndim - 1), k), (*x.shape[:-1], 1))


def with_row(x: Array, k: Any, value: Array) -> Array:
    return dynamic_update_slice(x, value, (*(0,) * (x.ndim - 2), k, 0))


def as_vector(x: Array) -> Array:
    """A row or a column without its axis of length 1."""
    return views.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))


def largest_from(sizes: Array, k: Array) -> Array:
    """Which row of a column is largest, among row k and those below it."""
    candidates = el.select(el.ge(row_numbers(sizes), k), sizes, -1)
    return mx.as_row(argmax_p.bind(candidates, axes=(sizes.ndim - 2,), index_dtype=dtypes.int32))


def exchanged(x: Array, k: Array, other: Array) -> Array:
    """Swap row k with a row that may differ from matrix to matrix."""
    is_other = el.eq(row_numbers(x), other)
    moved_up = mx.as_row(mx.column_sums(el.select(is_other, x, 0)))
    return el.select(el.eq(row_numbers(x), k), moved_up, el.select(is_other, row(x, k), x))
