"""Compiling a scatter that may combine many updates into one place, in a wider dtype than its own.

An operand of about the updates' size is widened whole. A larger one must stay in place and cost nothing, so the updates
that share a place are found by sorting, and combined in a table of their own size.
"""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.core import Array, Params, shaped
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.cumulative import LONGEST_PLAIN_SUM, cummax
from jiffy._engine.primitives.basic.families import batch_at, full, move_axis, zeros
from jiffy._engine.primitives.basic.reductions import reduce_max
from jiffy._engine.primitives.basic.regions import branch_p
from jiffy._engine.primitives.indices.index_layout import (
    CLIP,
    FILL_OR_DROP,
    GatherDimensionNumbers,
    ScatterDimensionNumbers,
    scatter_layout,
)
from jiffy._engine.primitives.indices.indexing import Scatter, gather, read_back, scatter_add_p, scatter_p
from jiffy._engine.primitives.indices.sorting import sort_p

NARROW_WIDENING = (
    16  # Narrow dtypes always pay for the sort, so widening this many elements for each update is quicker.
)
# Updates that may collide are made in order, so threads can share only the columns: in blocks of two cache lines or
# more, once there are this many windows. `benchmarks/workloads/message_passing.py` measures it.
COLUMN_BLOCK_BYTES, COLUMN_BLOCKS, FEWEST_BLOCKED_WINDOWS = 128, (4, 2), 1024
_ELEMENTS, _ROWS = ScatterDimensionNumbers((), (0,), (0,)), ScatterDimensionNumbers((1,), (0,), (0,))


def _column(x: Array) -> Array:
    return views.reshape(x, (x.size, 1))


class _Rows:
    """The updates as a matrix whose rows land either on the same elements or on different ones altogether."""

    def __init__(self, x: Array, indices: Array, updates: Array, numbers: Any, mode: Any) -> None:
        thin, shape = scatter_layout(x.shape, indices.shape, updates.shape, numbers).thinned()
        self.order = sorted(range(updates.ndim), key=lambda dim: shape[dim] == 1)
        self.shape: Shape = tuple([updates.shape[dim] for dim in self.order])
        places = views.reshape(views.iota(dtypes.index_dtype(size := math.prod(thin)), (size,), 0), thin)
        sizes, mode = scatter_layout(thin, indices.shape, shape, numbers).sizes, CLIP if mode is CLIP else FILL_OR_DROP
        found = gather(places, indices, GatherDimensionNumbers(*numbers), sizes, mode, -1)
        self.keys = views.reshape(found, (found.size,))  # Where each row lands, or -1 if it is dropped.

    def matrix(self, windows: Array, dtype: DType) -> Array:
        shape = self.keys.size, windows.size // self.keys.size
        return el.convert(views.reshape(views.transpose(windows, self.order), shape), dtype)

    def windows(self, matrix: Array, dtype: DType) -> Array:
        windows = views.reshape(el.convert(matrix, dtype), self.shape)
        return views.transpose(windows, views.inverse_permutation(self.order))

    def leaders(self) -> Array:
        """For each row, as a column, the first row with the same key."""
        counts = views.iota(dtypes.index_dtype(self.keys.size), self.keys.shape, 0)
        keys, order = sort_p.bind(self.keys, counts, dimension=0, is_stable=True, num_keys=1)
        run_starts = cummax(el.select(el.ne(keys, views.pad(keys, 0, [(1, -1, 0)])), counts, 0), 0)
        firsts = read_back(order, _column(run_starts), order.shape, _ELEMENTS, CLIP)
        return _column(scatter_p(zeros(counts.aval), _column(order), firsts, _ELEMENTS, unique_indices=True))

    def may_be_crowded(self) -> Array:
        """True if too many rows share a key for a plain sum, and now and then when they only share a bucket."""
        buckets, counter = self.keys.size | 1, dtypes.index_dtype(self.keys.size)  # Odd, because strides seldom are.
        ones = full(shaped(self.keys.shape, counter), 1)
        counts = scatter_add_p(zeros(shaped((buckets,), counter)), _column(el.rem(self.keys, buckets)), ones, _ELEMENTS)
        return el.gt(reduce_max(counts, (0,)), LONGEST_PLAIN_SUM)


def _by_column_blocks(scatter: Scatter, x: Array, indices: Array, updates: Array, params: Params) -> Array:
    """The scatter, with each block of the last axis in a table of its own that one thread can keep in its cache."""
    layout = scatter_layout(x.shape, indices.shape, updates.shape, params["dimension_numbers"])
    last, has_examples = x.ndim - 1, bool(layout.numbers.operand_batching_dims)
    in_rows = layout.window_axes[-1:] == (last,) and last not in layout.steered and layout.order[-1] == updates.ndim - 1
    row = x.shape[-1] * x.itemsize if in_rows and x.shape[-1] == updates.shape[-1] else 1
    blocks = next((count for count in COLUMN_BLOCKS if row % (count * COLUMN_BLOCK_BYTES) == 0), 1)
    if blocks == 1 or has_examples or layout.windows_per_example < FEWEST_BLOCKED_WINDOWS:
        return scatter.bind(x, indices, updates, **params)
    tables, parts = (views.reshape(z, (*z.shape[:-1], blocks, z.shape[-1] // blocks)) for z in (x, updates))
    result, _ = scatter.batch((tables, batch_at(indices, None, blocks), parts), (last, 0, updates.ndim - 1), **params)
    return views.reshape(move_axis(result, 0, last), x.shape)


def widened(scatter: Scatter, x: Array, indices: Array, updates: Array, wide: DType, params: Params) -> Array:
    if x.size <= updates.size * (NARROW_WIDENING if x.itemsize < 4 else 1):
        start = el.convert(x, wide)
        result = _by_column_blocks(scatter, start, indices, el.convert(updates, wide), params)
        if x.itemsize < 4:
            return el.convert(result, x.dtype)
        # The way there and back would flush a subnormal that no update reached.
        return el.select(el.eq(result, start), x, el.convert(result, x.dtype))
    rows = _Rows(x, indices, updates, params["dimension_numbers"], params["mode"])
    if x.itemsize < 4:
        # So few digits can afford only one rounding, so the table starts from the operand and its rows replace it.
        leaders, old = rows.leaders(), rows.matrix(read_back(x, indices, updates.shape, **params), wide)
        table = scatter(old, leaders, rows.matrix(updates, wide), _ROWS)
        return scatter_p.bind(
            x, indices, rows.windows(read_back(table, leaders, old.shape, _ROWS, CLIP), x.dtype), **params
        )

    def summed() -> list[Array]:
        terms = rows.matrix(updates, wide)
        return [rows.windows(scatter_add_p(zeros(terms.aval), rows.leaders(), terms, _ROWS), x.dtype)]

    crowded = el.convert(rows.may_be_crowded(), dtypes.int32)
    (terms,) = branch_p.bind(crowded, branches=[lambda: [updates], summed], avals=[updates.aval])
    return scatter.bind(x, indices, terms, **params | {"repeats": LONGEST_PLAIN_SUM})
