"""Matrix products and convolutions as register tiles over a packed panel (Goto and van de Geijn, 2008).

    for each batch element, block of rows and panel of columns:      shared among threads
        copy the panel of the right operand to scratch, in the order it will be read
        for each tile of rows:
            keep rows x vectors sums in registers while running down the panel

Packing goes through the operand's expression, so it absorbs any transpose or reshape. A ragged last tile or panel
slides back to overlap its neighbour, so there is no edge code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import Shape
from jiffy._engine.compiler.graph.nodes import ArrayNode
from jiffy._engine.compiler.loops.loop_orders import coefficient, region_nest
from jiffy._engine.compiler.loops.nests import Elements, word, write
from jiffy._engine.compiler.loops.schedule import Buffer, For, Nest, Store, loads_in
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.forms import Product
from jiffy._engine.kernel.index import IndexLike, Position

FEW_ROWS, STREAMED_SUM = 64, 256  # With so few rows the right operand is streamed, and packed so many rows at a time.
FEWEST_SHARES = 8  # Pieces of work that a large product is cut into, at least.

Body = list[For | Nest]


class _Loops:
    """A stack of loops under construction."""

    def __init__(self, lengths: Sequence[int] = ()) -> None:
        self.lengths = list(lengths)

    def add(self, shape: Sequence[int]) -> Position:
        index = ix.counters(len(self.lengths), shape)
        self.lengths += [length for length in shape if length > 1]
        return index

    def around(self, body: Body, outside: int = 0, vector: int = 1) -> Body:
        """Wrap `body` in the loops from depth `outside` on. The last is one vector if `vector` is its length."""
        for depth in reversed(range(outside, len(self.lengths))):
            is_vector = vector > 1 and depth == len(self.lengths) - 1
            body = [For(depth, self.lengths[depth], body, vector if is_vector else None)]
        return body


def _is_contiguous(shape: Shape, element: Callable[[Position], Any]) -> bool:
    """Whether stepping the last long axis steps every load by at most one word."""
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if not long_axes:
        return True
    index = tuple(ix.loop(0, length) if axis == long_axes[-1] else 0 for axis, length in enumerate(shape))
    value = element(index)
    indices = [load.at for load in loads_in([value])] if isinstance(value, ex.Expr) else [value]
    return all(coefficient(at, 0) in (0, 1) for at in indices)


def _origin(shape: Shape) -> Position:
    return (0,) * len(shape)


def _exchanged(p: Product) -> Product:
    return Product(
        p.batch,
        p.columns,
        p.rows,
        p.summed,
        lambda b, r, k: p.right(b, k, r),
        lambda b, k, c: p.left(b, c, k),
        lambda b, r, c: p.place(b, c, r),
    )


def _right_is_contiguous(p: Product) -> bool:
    return _is_contiguous(p.columns, lambda c: p.right(_origin(p.batch), _origin(p.summed), c))


def _left_is_contiguous(p: Product) -> bool:
    return _is_contiguous(p.summed, lambda term: p.left(_origin(p.batch), _origin(p.rows), term))


def _streams_right(p: Product, size: int, target: CpuTarget) -> bool:
    """Whether so few rows meet so large a right operand that fetching it takes as long as the arithmetic."""
    m, n, k = map(math.prod, (p.rows, p.columns, p.summed))
    is_large = math.prod(p.batch) * k * n * size >= target.uncached_bytes and n * size >= target.long_row_bytes
    return m <= FEW_ROWS and is_large and _right_is_contiguous(p)


def _cycles(p: Product, shape: Shape, lanes: int) -> float:
    """A rough cost with the columns as the vector axis."""
    m, n, k = map(math.prod, (p.rows, p.columns, p.summed))
    in_order = _is_contiguous(p.columns, lambda c: ix.ravel(p.place(_origin(p.batch), _origin(p.rows), c), shape))
    packing = k * n / (lanes if _right_is_contiguous(p) else 3) + (0 if _left_is_contiguous(p) else m * k / 4)
    return m * k * math.ceil(n / lanes) / 2 + packing + m * n / (lanes if in_order else 1)


def _columns_merge(p: Product, shape: Shape) -> bool:
    """Whether the axes of the columns act as one, in the operand and in the result."""
    column, b = ix.unravel(ix.loop(0, math.prod(p.columns)), p.columns), _origin(p.batch)
    loads = [load.at for load in loads_in([p.right(b, _origin(p.summed), column)])]
    return all(coefficient(at, 0) is not None for at in (*loads, ix.ravel(p.place(b, _origin(p.rows), column), shape)))


def _with_columns_as_batch(p: Product) -> Product:
    """Keep only the last axis of the columns, which is sure to be evenly spaced in memory."""
    count, kept = len(p.batch), len(p.columns) - 1
    return Product(
        p.batch + p.columns[:kept],
        p.rows,
        p.columns[kept:],
        p.summed,
        lambda b, r, k: p.left(b[:count], r, k),
        lambda b, k, c: p.right(b[:count], k, b[count:] + c),
        lambda b, r, c: p.place(b[:count], r, b[count:] + c),
    )


def _part_of_sum(p: Product, axis: int, start: int, parts: int, length: int, first_slot: int) -> Product:
    """The sums over `parts` runs of `length` along a summed axis, and each value of the axes before it, kept apart."""
    count, outer = len(p.batch), (*p.summed[:axis], parts)

    def whole(b: Position, k: Position) -> Position:
        return (*b[count:-1], b[-1] * length + k[0] + start, *k[1:])

    return Product(
        p.batch + outer,
        p.rows,
        p.columns,
        (length, *p.summed[axis + 1 :]),
        lambda b, r, k: p.left(b[:count], r, whole(b, k)),
        lambda b, k, c: p.right(b[:count], whole(b, k), c),
        lambda b, r, c: (ix.ravel(b[count:], outer) + first_slot, *p.place(b[:count], r, c)),
    )


def product_kernels(elements: Elements, node: ArrayNode, buffer: Buffer, target: CpuTarget) -> list[Body]:
    """The bodies of the kernels, in order, that fill `buffer`."""
    p: Product = node.form.describe(*elements.operands(node), **node.params)
    elements.sources.add(node.source)
    shape, lanes = node.aval.shape, target.vector_bytes // buffer.dtype.itemsize
    p = min((p, _exchanged(p)), key=lambda choice: _cycles(choice, shape, lanes))
    if len(p.columns) > 1 and p.columns[-1] >= lanes and not _columns_merge(p, shape):
        p = _with_columns_as_batch(p)
    longest = STREAMED_SUM if _streams_right(p, buffer.dtype.itemsize, target) else target.longest_sum
    if math.prod(p.summed) <= longest:
        return _tiled(elements, p, buffer, shape, target)

    axis = next(a for a in range(len(p.summed)) if math.prod(p.summed[a + 1 :]) <= longest)
    total, before = p.summed[axis], math.prod(p.summed[:axis])
    length = math.ceil(total / math.ceil(total / (longest // math.prod(p.summed[axis + 1 :]))))
    parts, rest = divmod(total, length)
    slots = before * (parts + bool(rest))
    partial = Buffer(buffer.dtype, slots * buffer.count, next(elements.numbers))
    pieces = [_part_of_sum(p, axis, 0, parts, length, 0)]
    pieces += [_part_of_sum(p, axis, parts * length, 1, rest, before * parts)] if rest else []
    kernels = [body for piece in pieces for body in _tiled(elements, piece, partial, (slots, *shape), target)]

    def add_up(index: Position) -> list[Store]:
        total = ex.fold("add", (slots,), lambda slot: word(partial, slot[0] * buffer.count + index[0]), index)
        return write(buffer, node.aval.dtype, index[0], total)

    nest = region_nest((buffer.count,), add_up, elements.sources, unroll=False)
    return [*kernels, _Loops(nest.loops).around([nest])]


def _tiled(elements: Elements, p: Product, out: Buffer, shape: Shape, target: CpuTarget) -> list[Body]:
    m, n, k = map(math.prod, (p.rows, p.columns, p.summed))
    size = out.dtype.itemsize
    lanes = target.vector_bytes // size
    width = min(n, lanes * target.vector_registers // 8)
    most_rows = min(m, 12, target.vector_registers * 3 // 4 // math.ceil(width / lanes))
    tiles = math.ceil(m / most_rows)
    height, panels = math.ceil(m / tiles), math.ceil(n / width)
    blocks = max(
        math.ceil(m * k * size / target.row_block_bytes),
        min(FEWEST_SHARES // (panels * math.prod(p.batch)), tiles // 16),
    )
    per_block = math.ceil(tiles / blocks)
    blocks = math.ceil(tiles / per_block)
    kernels: list[Body] = []

    def row(tile: IndexLike, within: IndexLike) -> Position:
        return ix.unravel(ix.at_most(tile * height, m - height) + within, p.rows)

    def left(b: Position, tile: IndexLike, within: IndexLike, term: Position) -> Any:
        return p.left(b, row(tile, within), term)

    if not _left_is_contiguous(p) and panels > 2 and m * k * size > target.first_cache_bytes:
        layout = (*p.batch, tiles, *p.summed, height)
        packed_left = Buffer(out.dtype, math.prod(layout), next(elements.numbers))
        loops = _Loops()
        b, (tile,), term, (within,) = map(loops.add, (p.batch, (tiles,), p.summed, (height,)))
        store = Store(packed_left, ix.ravel((*b, tile, *term, within), layout), left(b, tile, within, term))
        kernels.append(loops.around([Nest(loops.lengths, [store], elements.sources)], vector=height))

        def left(b: Position, tile: IndexLike, within: IndexLike, term: Position) -> Any:
            return word(packed_left, ix.ravel((*b, tile, *term, within), layout))

    shared = _Loops()
    # Hardware prefetchers follow only long runs, so a streamed operand is packed several panels at a time.
    groups = math.ceil(panels * width * size / target.streamed_run_bytes) if _streams_right(p, size, target) else panels
    per_group = math.ceil(panels / groups)
    b, (block, group) = shared.add(p.batch), shared.add((blocks, math.ceil(panels / per_group)))
    depth, body = len(shared.lengths), []

    def column(panel: IndexLike, lane: IndexLike) -> Position:
        return ix.unravel(ix.at_most((group * per_group + panel) * width, n - width) + lane, p.columns)

    def right(term: Position, panel: IndexLike, lane: IndexLike) -> Any:
        return p.right(b, term, column(panel, lane))

    if (
        per_block > 1
        and not (k * n * size <= target.first_cache_bytes and _right_is_contiguous(p))
        or not _right_is_contiguous(p)
    ):
        packed = Buffer(out.dtype, per_group * k * width, next(elements.numbers), "scratch")
        packed.private_depth = depth
        # The outer counters are in the index only to keep reads of the panel inside those loops.
        anchor = ix.combine((ix.loop(d, length), 1) for d, length in enumerate(shared.lengths))
        loops = _Loops(shared.lengths)
        # Where the operand runs along the sum, a few steps are packed at once, which is a transpose in registers.
        *outer, last = p.summed
        run = 1 if _right_is_contiguous(p) else min(last, target.run_bytes // size)
        (*leading, step), (panel, lane) = loops.add((*outer, math.ceil(last / run))), loops.add((per_group, width))

        def place(term: Position, panel: IndexLike, lane: IndexLike) -> Any:
            return anchor + (panel * k + ix.ravel(term, p.summed)) * width + lane

        terms = [(*leading, ix.at_most(step * run, last - run) + within) for within in range(run)]
        stores = [Store(packed, place(t, panel, lane), right(t, panel, lane)) for t in terms]
        body += loops.around([Nest(loops.lengths, stores, elements.sources)], depth, width)

        def right(term: Position, panel: IndexLike, lane: IndexLike) -> Any:
            return word(packed, place(term, panel, lane))

    loops = _Loops(shared.lengths)
    panel, tile_in_block, lane = loops.add((per_group, per_block, width))
    tile = ix.at_most(block * per_block + tile_in_block, tiles - 1)
    around = (*b, block, group, panel, tile_in_block, lane)

    def sum_of_row(within: int) -> Store:
        total = ex.fold("add", p.summed, lambda term: (left(b, tile, within, term), right(term, panel, lane)), around)
        return Store(out, ix.ravel(p.place(b, row(tile, within), column(panel, lane)), shape), total)

    nest = Nest(loops.lengths, list(map(sum_of_row, range(height))), elements.sources)
    body += loops.around([nest], depth, width)
    return [*kernels, shared.around(body)]
