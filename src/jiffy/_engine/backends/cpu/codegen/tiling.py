"""Matrix products and convolutions as register tiles over a packed panel (Goto and van de Geijn, 2008).

    for each batch element, block of rows and panel of columns:      shared among threads
        copy the panel of the right operand to scratch, in the order it will be read
        for each tile of rows:
            keep rows x vectors sums in registers while running down the panel

Packing goes through the operand's expression, so it absorbs any transpose, reshape or widening.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.backends.cpu.codegen.tile_plans import TilePlan
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import DType, Shape
from jiffy._engine.compiler.loops.loop_orders import region_nest
from jiffy._engine.compiler.loops.nests import Elements, word
from jiffy._engine.compiler.loops.schedule import Buffer, For, Nest, Store
from jiffy._engine.kernel import index as ix
from jiffy._engine.kernel.expr import Expr
from jiffy._engine.kernel.folds import UNROLLED_FOLD, fold
from jiffy._engine.kernel.forms import Product
from jiffy._engine.kernel.index import IndexLike, Position

STREAMED_SUM = 256  # A streamed operand is packed so many rows at a time.
FEWEST_BLOCK_ROWS = 96  # Each block of rows packs the panels again.
TILES_PACKED_AT_ONCE = 8  # Together their rows fill cache lines.

Body = list[For | Nest]
Finish = Callable[[Position, Expr], list[Store]]  # What to store for the sum at a position of the result.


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


def _part_of_sum(p: Product, axis: int, start: int, parts: int, length: int, first_slot: int) -> Product:
    """The sums over `parts` runs of `length` along a summed axis, and each value of the axes before it, kept apart."""
    count, outer = len(p.batch), (*p.summed[:axis], parts)

    def whole(b: Position, k: Position) -> Position:
        return (*b[count:-1], b[-1] * length + k[0] + start, *k[1:])

    return p._replace(
        batch=p.batch + outer,
        summed=(length, *p.summed[axis + 1 :]),
        left=lambda b, r, k: p.left(b[:count], r, whole(b, k)),
        right=lambda b, k, c: p.right(b[:count], whole(b, k), c),
        place=lambda b, r, c: (ix.ravel(b[count:], outer) + first_slot, *p.place(b[:count], r, c)),
    )


class Tiling:
    """Makes the bodies of the kernels of one product, in order."""

    def __init__(self, elements: Elements, plan: TilePlan, dtype: DType, target: CpuTarget) -> None:
        self.elements, self.plan, self.dtype, self.target = elements, plan, dtype, target
        self.kernels: list[Body] = []

    def _buffer(self, count: int, kind: Any = "temporary") -> Buffer:
        return Buffer(self.dtype, count, next(self.elements.numbers), kind)

    def _fill(self, shape: Shape, body: Callable[[Position], list[Store]]) -> None:
        nest = region_nest(shape, body, self.elements.sources, unroll=False)
        self.kernels.append(_Loops(nest.loops).around([nest]))

    def bodies(self, shape: Shape, finish: Finish) -> list[Body]:
        p = self.plan.product
        longest = STREAMED_SUM if self.plan.streams_right else self.target.longest_sum
        if self.plan.stores_left:
            p = self._with_left_stored(p)
        if math.prod(p.summed) <= longest:
            self._tiled(p, finish)
            return self.kernels
        axis = next(a for a in range(len(p.summed)) if math.prod(p.summed[a + 1 :]) <= longest)
        total, before = p.summed[axis], math.prod(p.summed[:axis])
        fewest = math.ceil(total / (longest // math.prod(p.summed[axis + 1 :])))
        # A rest needs a kernel of its own.
        length = math.ceil(total / next((count for count in range(fewest, 2 * fewest) if total % count == 0), fewest))
        parts, rest = divmod(total, length)
        layout = (slots := before * (parts + bool(rest)), *shape)
        partial = self._buffer(math.prod(layout))
        pieces = [_part_of_sum(p, axis, 0, parts, length, 0)]
        pieces += [_part_of_sum(p, axis, parts * length, 1, rest, before * parts)] if rest else []
        for piece in pieces:
            self._tiled(piece, lambda at, total: [Store(partial, ix.ravel(at, layout), total)])

        def add_up(at: Position) -> list[Store]:
            return finish(at, fold("add", (slots,), lambda slot: word(partial, ix.ravel(slot + at, layout)), at))

        self._fill(shape, add_up)
        return self.kernels

    def _with_left_stored(self, p: Product) -> Product:
        layout, rows, summed = (*p.batch, *p.rows, *p.summed), len(p.batch), len(p.batch) + len(p.rows)
        stored = self._buffer(math.prod(layout))
        self._fill(layout, lambda i: [Store(stored, ix.ravel(i, layout), p.left(i[:rows], i[rows:summed], i[summed:]))])
        return p._replace(left=lambda b, r, k: word(stored, ix.ravel(b + r + k, layout)))

    def _left(self, p: Product) -> Callable[[Position, IndexLike, IndexLike, Position], Any]:
        rows = self.plan.rows
        if not self.plan.packs_left:
            return lambda b, tile, within, term: p.left(b, rows.position(tile, within), term)
        layout = (*p.batch, rows.count, *p.summed, rows.size)
        packed, loops, at_once = self._buffer(math.prod(layout)), _Loops(), min(rows.count, TILES_PACKED_AT_ONCE)
        shapes = p.batch, (math.ceil(rows.count / at_once),), p.summed, (at_once, rows.size)
        b, (group,), term, (member, within) = map(loops.add, shapes)
        tile = ix.at_most(group * at_once, rows.count - at_once) + member
        store = Store(packed, ix.ravel((*b, tile, *term, within), layout), p.left(b, rows.position(tile, within), term))
        vector = rows.size if rows.size <= self.target.vector_bytes // self.dtype.itemsize else 1
        self.kernels.append(loops.around([Nest(loops.lengths, [store], self.elements.sources)], vector=vector))
        return lambda b, tile, within, term: word(packed, ix.ravel((*b, tile, *term, within), layout))

    def _tiled(self, p: Product, finish: Finish) -> None:
        plan, target, size, sources = self.plan, self.target, self.dtype.itemsize, self.elements.sources
        rows, columns, left = plan.rows, plan.columns, self._left(p)
        m, n, k = map(math.prod, (p.rows, p.columns, p.summed))
        width, lanes = columns.size, target.vector_bytes // size
        # LLVM takes a vector apart at the end of each block unless it is one register, or a power of two of them.
        vector = width if width <= lanes or width.bit_count() == 1 or k <= UNROLLED_FOLD else lanes
        starts = [min(start, width - vector) for start in range(0, width, vector)]
        # Hardware prefetchers follow only long runs, so a streamed operand is packed several panels at a time.
        groups = math.ceil(n * size / target.streamed_run_bytes) if plan.streams_right else columns.count
        per_group = math.ceil(columns.count / groups)
        groups = math.ceil(columns.count / per_group)
        for_threads = min(math.ceil(target.enough_shares / (groups * math.prod(p.batch))), m // FEWEST_BLOCK_ROWS)
        # If packing the panels again costs little, a block of rows stays in a nearer cache while they pass.
        is_short = 2 * FEWEST_BLOCK_ROWS * k * size <= target.most_block_bytes // 4
        block_bytes = target.most_block_bytes // 4 if is_short else target.row_block_bytes
        per_block = math.ceil(rows.count / max(math.ceil(m * k * size / block_bytes), for_threads))
        shared = _Loops()
        b, (block, group) = shared.add(p.batch), shared.add((math.ceil(rows.count / per_block), groups))
        depth, body = len(shared.lengths), []

        def right(term: Position, panel: IndexLike, lane: IndexLike) -> Any:
            return p.right(b, term, columns.position(group * per_group + panel, lane))

        if not plan.right_is_plain or per_block > 1 and k * n * size > target.first_cache_bytes and not plan.in_panels:
            packed = self._buffer(per_group * k * width, "scratch")
            packed.private_depth = depth
            # The outer counters are in the index only to keep reads of the panel inside those loops.
            anchor = ix.combine((ix.loop(d, length), 1) for d, length in enumerate(shared.lengths))
            loops = _Loops(shared.lengths)
            # Where the operand runs along the sum, a few steps are packed at once, which is a transpose in registers.
            *outer, last = p.summed
            run = min(last, target.run_words(plan.right_word_bytes)) if plan.right_runs_along_sum else 1
            (*leading, step), (panel, lane) = loops.add((*outer, math.ceil(last / run))), loops.add((per_group, vector))

            def place(term: Position, panel: IndexLike, lane: IndexLike) -> Any:
                return anchor + (panel * k + ix.ravel(term, p.summed)) * width + lane

            terms = [(*leading, ix.at_most(step * run, last - run) + within) for within in range(run)]
            stores = [
                Store(packed, place(t, panel, lane + s), right(t, panel, lane + s)) for s in starts for t in terms
            ]
            body += loops.around([Nest(loops.lengths, stores, sources)], depth, vector)

            def right(term: Position, panel: IndexLike, lane: IndexLike) -> Any:
                return word(packed, place(term, panel, lane))

        loops = _Loops(shared.lengths)
        panel, tile_in_block, lane = loops.add((per_group, per_block, vector))
        tile = ix.at_most(block * per_block + tile_in_block, rows.count - 1)
        around = (*b, block, group, panel, tile_in_block, lane)

        def sum_at(within: int, lane: IndexLike) -> list[Store]:
            total = fold("add", p.summed, lambda t: p.term(left(b, tile, within, t), right(t, panel, lane)), around)
            column = columns.position(group * per_group + panel, lane)
            return finish(p.place(b, rows.position(tile, within), column), total)

        stores = [store for within in range(rows.size) for start in starts for store in sum_at(within, lane + start)]
        body += loops.around([Nest(loops.lengths, stores, sources)], depth, vector)
        self.kernels.append(shared.around(body))
