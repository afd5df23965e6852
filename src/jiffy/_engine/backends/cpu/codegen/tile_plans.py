"""Choosing how a product is tiled, from the strides that its operands and its result have in memory.

Either side's axes may be the vector, and the axes of the rows and of the sum are put in the order of memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import Shape
from jiffy._engine.compiler.loops.schedule import Load, loads_in
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.forms import Product
from jiffy._engine.kernel.index import IndexLike, Position, coefficient
from jiffy._engine.primitives.basic.views import inverse_permutation

FEW_ROWS = 64  # With so few rows, fetching a large right operand takes as long as the arithmetic.
MOST_ROWS = 12  # Of a tile. Each may need an address register.
IRREGULAR = 1 << 62  # The stride of an axis that has none.

Axes = list[tuple[int, int]]  # A length and a stride in words for each.


class Walk(NamedTuple):
    """How a matrix lies in memory: along its `first` axes and along its `second`."""

    first: Axes
    second: Axes
    computes: bool
    word_bytes: int

    @property
    def transposed(self) -> Walk:
        return self._replace(first=self.second, second=self.first)


def _walk(first: Shape, second: Shape, element: Callable[[Position, Position], Any]) -> Walk:
    index = ix.counters(0, first + second)
    at = value = element(index[: len(first)], index[len(first) :])
    computes, word_bytes = False, 4
    if isinstance(value, ex.Expr):
        loads = loads_in([value])
        largest = max(loads, key=lambda load: load.buffer.count, default=None)
        at, word_bytes = (largest.at, largest.dtype.itemsize) if largest is not None else (0, word_bytes)
        computes = type(value.args[0] if value.op == "bitcast" else value) not in (Load, ex.Const)
    found = [coefficient(at, i.loops.bit_length() - 1) if type(i) is ix.Index else 0 for i in index]
    axes = list(zip(first + second, [IRREGULAR if stride is None else stride for stride in found]))
    return Walk(axes[: len(first)], axes[len(first) :], computes, word_bytes)


def _long(axes: Axes) -> Axes:
    return [axis for axis in axes if axis[0] > 1]


def _merges(axes: Axes) -> bool:
    long = _long(axes)
    return all(outer == length * inner for (_, outer), (length, inner) in zip(long, long[1:]))


def _last_stride(axes: Axes) -> int:
    return abs(_long(axes)[-1][1]) if _long(axes) else 0


def _jumps(axes: Axes, line: int) -> int:
    """How often a walk over these axes leaves a cache line part used, for one far away."""
    run, long = 1, _long(axes)
    while long and abs(long[-1][1]) <= max(run, 1):
        run *= long.pop()[0]
    return math.prod(length for length, _ in long) if run < line and long and abs(long[-1][1]) >= 4 * line else 0


class Cut(NamedTuple):
    """Some axes in pieces of `size`. A piece runs on from the end of the last axis only if it `wraps`.

    A ragged last piece slides back to overlap its neighbour, so there is no edge code.
    """

    shape: Shape
    size: int
    wraps: bool

    @property
    def length(self) -> int:
        return _run_length(self.shape, self.wraps)

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape) // self.length * math.ceil(self.length / self.size)

    def position(self, piece: IndexLike, within: IndexLike) -> Position:
        length, size = self.length, self.size
        if length == math.prod(self.shape):
            return ix.unravel(ix.at_most(piece * size, length - size) + within, self.shape)
        outer, piece = divmod(ix.at_most(piece, self.count - 1), math.ceil(length / size))
        last = max(axis for axis, each in enumerate(self.shape) if each > 1)
        inner = ix.at_most(piece * size, length - size) + within
        return (*ix.unravel(outer, self.shape[:last]), inner, *(0,) * (len(self.shape) - last - 1))


def _run_length(shape: Shape, wraps: bool) -> int:
    return math.prod(shape) if wraps else next((length for length in shape[::-1] if length > 1), 1)


class TilePlan(NamedTuple):
    product: Product
    rows: Cut
    columns: Cut
    packs_left: bool  # In the order of the tiles.
    stores_left: bool  # As a plain matrix, because it has to be computed.
    right_is_plain: bool  # Whether a tile could read it where it is.
    in_panels: bool  # Whether that is already the order in which they read it.
    right_runs_along_sum: bool
    right_word_bytes: int
    streams_right: bool
    writes_vectors: bool
    cycles: float


def _exchanged(p: Product) -> Product:
    return p._replace(
        rows=p.columns,
        columns=p.rows,
        left=lambda b, r, k: p.right(b, k, r),
        right=lambda b, k, c: p.left(b, c, k),
        place=lambda b, r, c: p.place(b, c, r),
    )


def _pick(values: Sequence[Any], order: Sequence[int]) -> Any:
    return tuple([values[n] for n in order])


def _in_memory_order(p: Product, left: Walk, right: Walk) -> tuple[Product, Walk, Walk]:
    # With so few rows the right operand is not packed, and so decides the order of the sum.
    along_sum = right.first if math.prod(p.rows) <= min(MOST_ROWS, math.prod(p.columns) - 1) else left.second
    rows, summed = (sorted(range(len(axes)), key=lambda n: -abs(axes[n][1])) for axes in (left.first, along_sum))
    row, term = inverse_permutation(rows), inverse_permutation(summed)
    ordered = p._replace(
        rows=_pick(p.rows, rows),
        summed=_pick(p.summed, summed),
        left=lambda b, r, k: p.left(b, _pick(r, row), _pick(k, term)),
        right=lambda b, k, c: p.right(b, _pick(k, term), c),
        place=lambda b, r, c: p.place(b, _pick(r, row), c),
    )
    left = left._replace(first=_pick(left.first, rows), second=_pick(left.second, summed))
    return ordered, left, right._replace(first=_pick(right.first, summed))


def _width(length: int, lanes: int, target: CpuTarget) -> int:
    """The most whole vectors that leave registers for enough rows, unless another number wastes fewer lanes."""
    usual = target.vector_registers // 8
    if length <= lanes * usual:
        return length
    counts = (usual, 3) if length < 8 * lanes * usual else (usual,)
    return min(lanes * min(counts, key=lambda count: math.ceil(length / (lanes * count)) * (count + 0.1)), length)


def _height(length: int, most: int) -> int:
    return math.ceil(length / math.ceil(length / most))


def _plan(p: Product, left: Walk, right: Walk, out: Walk, wraps: bool, size: int, target: CpuTarget) -> TilePlan:
    m, n, k = map(math.prod, (p.rows, p.columns, p.summed))
    lanes, line = target.vector_bytes // size, target.line_bytes // size
    columns = Cut(p.columns, _width(_run_length(p.columns, wraps), lanes, target), wraps)
    vectors = math.ceil(columns.size / lanes)
    most_rows = min(MOST_ROWS, target.vector_registers * 3 // 4 // vectors)
    is_large = m * k * size > target.first_cache_bytes
    jumps = is_large and _jumps(left.second, line) >= 4 * line
    packs_left = jumps and (columns.count > 2 or _merges(left.first) and m * k * size > target.uncached_bytes)
    # Rows that do not wrap are a fixed distance apart, so that they share one address and are packed as one vector.
    last = _run_length(p.rows, False)
    rows_wrap = _merges(left.first) or not (last % most_rows == 0 or packs_left and last >= 2 * most_rows)
    rows = Cut(p.rows, _height(_run_length(p.rows, rows_wrap), most_rows), rows_wrap)

    def per_word(axes: Axes, strided: float) -> float:
        return (
            3
            if wraps and not _merges(axes) or _last_stride(axes) == IRREGULAR
            else strided
            if _last_stride(axes) > 1
            else 1 / lanes
        )

    along_sum, reading, writing = _last_stride(right.first) == 1, per_word(right.second, 1), per_word(out.second, 1.5)
    in_vectors = reading < 1
    # A step takes as long as its sums or its loads, and fewer sums than 8 wait for each other.
    cycles = k * rows.count * columns.count * max(rows.size * vectors, rows.size + vectors + 1, 8) / 2
    cycles += k * n * (0.4 if along_sum and reading == 1 else reading) + m * n * writing
    cycles += m * k * (jumps / 2 + left.computes * 3 / lanes)
    is_uncached = math.prod(p.batch) * k * n * size >= target.uncached_bytes and n * size >= target.long_row_bytes
    return TilePlan(
        p,
        rows,
        columns,
        packs_left,
        left.computes and not packs_left,
        in_vectors and not right.computes,
        _merges(right.first) and _last_stride(right.first) == columns.size,
        along_sum and not in_vectors,
        right.word_bytes,
        m <= FEW_ROWS and is_uncached and in_vectors and _last_stride(right.first) > columns.size,
        writing < 1,
        cycles,
    )


def plan_tiles(p: Product, shape: Shape, size: int, target: CpuTarget) -> TilePlan:
    """For a result of this shape, whose words have this many bytes."""
    b = (0,) * len(p.batch)
    left = _walk(p.rows, p.summed, lambda r, k: p.left(b, r, k))
    right = _walk(p.summed, p.columns, lambda k, c: p.right(b, k, c))
    out = _walk(p.rows, p.columns, lambda r, c: ix.ravel(p.place(b, r, c), shape))
    sides = (p, left, right, out), (_exchanged(p), right.transposed, left.transposed, out.transposed)
    plans = [
        _plan(*_in_memory_order(product, first, second), result, wraps, size, target)
        for product, first, second, result in sides
        for wraps in (True, False)[: 1 + (len(_long(result.second)) > 1)]
    ]
    return min(plans, key=lambda plan: plan.cycles)
