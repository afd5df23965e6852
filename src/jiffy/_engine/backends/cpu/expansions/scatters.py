"""Scatters of many updates into few places.

Updates that may collide are made one at a time. So whatever can be worked out beforehand is, in vectors, and each of
several chunks of the updates goes to a table of its own. Only the shapes decide the chunks, and so the order of adding.
"""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.backends.cpu.expansions.flat_indices import with_flat_indices
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.blocks import Corner, box, counted_loop, even_size, in_blocks
from jiffy._engine.compiler.graph.nodes import COPY
from jiffy._engine.core import Array, shaped
from jiffy._engine.kernel import expr as ex, folds
from jiffy._engine.kernel.forms import Pointwise, View
from jiffy._engine.primitives.basic import elementwise as el, reductions, views
from jiffy._engine.primitives.basic.families import full
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.primitives.indices.index_layout import CLIP, ScatterDimensionNumbers, WindowLayout, scatter_layout

BATCH = 1024  # Updates that are prepared at once. They stay in the first cache.
UPDATES_PER_PLACE = 4  # In a chunk. With fewer, clearing and adding up the tables would cost more than filling them.
MOST_TABLE_BYTES = 32 << 20
RANGE_BYTES, MOST_RANGES = 2 << 20, 2  # A larger table is shared by ranges of rows. Each range reads all the updates.
SPARE_ROWS = 8  # They take what is dropped, in turn, so that no update waits for the one before it.
FEWEST_PREPARED, CHEAP_OPERATIONS, LOOKUP_COST = 64, 3, 4

_ROWS = ScatterDimensionNumbers((1,), (0,), (0,))
_JOINS = {el.add: reductions.reduce_sum, el.max_: reductions.reduce_max, el.min_: reductions.reduce_min}


def _is_costly(updates: Any) -> bool:
    pending, cost = [updates.node] if hasattr(updates, "node") else [], 0.0
    while pending and cost <= CHEAP_OPERATIONS:
        node = pending.pop()
        if type(node.form) in (Pointwise, View) and node.primitive is not COPY:
            cost += getattr(node.form, "cost", LOOKUP_COST if getattr(node.form, "irregular", False) else 0.25)
            pending += [arg for arg in node.args if arg.aval.size >= node.aval.size]
    return cost > CHEAP_OPERATIONS


def _rows(layout: WindowLayout, indices: Array, mode: Any, spare: int) -> Array:
    """The row of the operand for each row of indices, or `spare` if it is dropped."""
    row: Any = 0
    inside: Any = True
    for axis in range(len(layout.room)):
        n = layout.numbers.start_index_map.index(axis)
        given = views.reshape(views.slice_axis(indices, 1, n, n + 1), indices.shape[:1])
        place = el.clamp(0, given, min(layout.room[n], dtypes.highest(given.dtype)))
        inside = el.and_(inside, el.eq(place, given))
        row = el.add(el.convert(place, dtypes.uint32), el.mul(row, layout.shape[axis]) if axis else 0)
    return row if mode is CLIP else el.select(inside, row, spare)


def _by_tables(scatter: indexing.Scatter, x: Array, places: Any, updates: Array, chunks: int, wide: Any) -> Array:
    """`x` and `updates` are matrices. `places(start)` gives the rows for a batch of updates."""
    join, (rows, width), count = _JOINS[scatter.pairwise], x.shape, updates.shape[0]  # type: ignore[index]
    batches = math.ceil(count / (chunks * BATCH))

    span = even_size(rows, max(RANGE_BYTES // (width * wide.itemsize), math.ceil(rows / MOST_RANGES)))
    updates = COPY.bind(updates) if span < rows and _is_costly(updates) else updates

    def chunk(corner: Corner) -> list[tuple[Array, Corner]]:
        def batch(step: Array, table: Array) -> list[Array]:
            first = el.mul(el.add(step, el.mul(corner[0], batches) if chunks > 1 else 0), BATCH)
            start, counts = el.min_(first, count - BATCH), views.iota(dtypes.uint32, (BATCH,), 0)
            is_new = el.ge(counts, el.convert(el.min_(el.sub(first, start), BATCH), dtypes.uint32))
            at = el.sub(places(start), el.convert(corner[1], dtypes.uint32) if span < rows else 0)
            at = el.select(el.and_(is_new, el.lt(at, span)), at, el.add(el.and_(counts, SPARE_ROWS - 1), span))
            values = box(updates, 0, start, BATCH)
            values = el.convert(COPY.bind(values) if width < 8 else values, wide)
            return [
                scatter(table, views.reshape(COPY.bind(at), (BATCH, 1)), values, _ROWS, CLIP, repeats=1)
            ]  # It is wide enough.

        empty = full(shaped((span + SPARE_ROWS, width), wide), folds.identity(join.op, wide))
        (table,) = counted_loop(batches, [empty], batch)
        return [(views.reshape(views.slice_axis(table, 0, 0, span), (1, span, width)), (*corner, 0))]

    (tables,) = in_blocks((chunks, rows), (1, span), [shaped((chunks, rows, width), wide)], chunk)
    start = el.convert(x, wide)
    result = join.pairwise.bind(start, join(tables, (0,)))
    # Arithmetic would flush a subnormal that no update reached.
    return el.select(el.eq(result, start), x, el.convert(result, x.dtype))


def expand_scatter(
    scatter: indexing.Scatter, target: CpuTarget, x: Array, indices: Array, updates: Any, **params: Any
) -> Any:
    if not x.size or not updates.size or ex.is_opaque(indices.dtype) or ex.is_opaque(x.dtype):
        return NotImplemented
    if (result := with_flat_indices(scatter, x, indices, updates, **params)) is not NotImplemented:
        return result
    layout = scatter_layout(x.shape, indices.shape, updates.shape, params["dimension_numbers"])
    count, steered, width = layout.windows_per_example, len(layout.room), math.prod(layout.window)
    is_narrow = width * x.itemsize < target.vector_bytes
    in_rows = sorted(layout.steered) == list(range(steered)) and layout.sizes == (1,) * steered + x.shape[steered:]
    in_rows &= layout.order == tuple(range(updates.ndim)) and count * width == updates.size and steered > 0
    in_rows &= "repeats" not in params  # Such updates come from windows, and land near each other.
    if in_rows and scatter.pairwise in _JOINS and dtypes.kind(x.dtype) in "iuf" and count >= 8 * BATCH:
        rows, wide = x.size // width, scatter.working_dtype(x, indices, updates, params)
        chunks = min(count // max(UPDATES_PER_PLACE * rows, 2 * BATCH), MOST_TABLE_BYTES // (x.size * wide.itemsize))
        if rows < 2**31 and (chunks > 1 or is_narrow and rows <= 2 * count):
            flat = views.reshape(indices, (count, steered))
            result = _by_tables(
                scatter,
                views.reshape(x, (rows, width)),
                lambda start: _rows(layout, box(flat, 0, start, BATCH), params["mode"], rows),
                views.reshape(updates, (count, width)),
                min(max(chunks, 1), target.enough_shares),
                wide,
            )
            return views.reshape(result, x.shape)
    if is_narrow and count >= FEWEST_PREPARED and any(costly := list(map(_is_costly, (indices, updates)))):
        return scatter.bind(x, *[COPY.bind(z) if flag else z for z, flag in zip((indices, updates), costly)], **params)
    return NotImplemented
