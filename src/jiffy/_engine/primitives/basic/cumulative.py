"""Running sums, products and extremes along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import Flush, dtypes
from jiffy._engine.core import Array, Primitive, ShapedArray, as_array
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.forms import Operand, Output, Put, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import check_kind, linear_jvp, scalar_like

# A longer float32 sum restarts after each block, so that its rounding error does not grow with its length.
# Blocks are short so that the processor can overlap their chains of additions. One that divides the length is best.
LONGEST_PLAIN_SUM, SUM_BLOCKS = 256, (16, 32, *range(17, 32), *range(15, 7, -1))

Combine = Callable[[list[Array], list[Array]], Sequence[Array]]


def _interleave(even: Array, odd: Array, axis: int) -> Array:
    pairs, before, after = odd.shape[axis], odd.shape[:axis], odd.shape[axis + 1 :]
    columns = [views.reshape(x, (*before, pairs, 1, *after)) for x in (views.slice_axis(even, axis, 0, pairs), odd)]
    merged = views.reshape(views.concatenate(columns, axis + 1), (*before, 2 * pairs, *after))
    if even.shape[axis] == pairs:
        return merged
    return views.concatenate([merged, views.slice_axis(even, axis, pairs, pairs + 1)], axis)


def scan_by_pairs(combine: Combine, arrays: Sequence[Array], axis: int, reverse: bool = False) -> list[Array]:
    """Every prefix under an associative `combine`, in linear work and logarithmic depth (Ladner and Fischer, 1980)."""
    if reverse:
        return [views.rev(x, (axis,)) for x in scan_by_pairs(combine, [views.rev(x, (axis,)) for x in arrays], axis)]
    length = arrays[0].shape[axis]
    if length < 2:
        return list(arrays)

    def part(values: Sequence[Array], start: int, stop: int, step: int = 1) -> list[Array]:
        return [views.slice_axis(x, axis, start, stop, step) for x in values]

    odd = scan_by_pairs(combine, combine(part(arrays, 0, length - 1, 2), part(arrays, 1, length, 2)), axis)
    even = part(arrays, 0, 1)
    if length > 2:
        rest = combine(part(odd, 0, (length - 1) // 2), part(arrays, 2, length, 2))
        even = [views.concatenate(pair, axis) for pair in zip(even, rest)]
    return [_interleave(a, b, axis) for a, b in zip(even, odd)]


class Cumulative(Primitive):
    """Combines each element with all that come before it. Call it with an array, the axis and the direction."""

    def __init__(self, name: str, kinds: str, pairwise: Any, ufunc: np.ufunc) -> None:
        super().__init__(name, form=pairwise.form and Writer(self._write), flush=Flush.IN_PLACE)
        self.kinds, self.pairwise, self.ufunc = kinds, pairwise, ufunc

    def __call__(self, x: Any, axis: int, reverse: bool = False) -> Array:
        x = as_array(x)
        return self.bind(x, axis=as_axis(axis, x.ndim), reverse=bool(reverse))

    def type_rule(self, x: ShapedArray, axis: int, reverse: bool) -> ShapedArray:  # type: ignore[override]
        check_kind(self.name, x.dtype, self.kinds)
        return x

    def evaluate(self, x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
        if dtypes.is_narrow_float(x.dtype):
            x = x.astype(np.float32)
        widen = self.ufunc in (np.add, np.logaddexp) and x.dtype.char in "fF"
        running = x.astype(np.promote_types(x.dtype, np.float64) if widen else x.dtype)
        ordered = np.flip(running, axis) if reverse else running
        self.ufunc.accumulate(ordered, axis, running.dtype, ordered)
        return running

    def repays_compiling(self, result: ShapedArray, *_: Any, **params: Any) -> bool:
        return result.size >= LARGE

    def batch(self, operands: Sequence[Array], dims: Sequence[Any], axis: int, reverse: bool) -> tuple[Array, int]:
        return self(operands[0], axis + (axis >= dims[0]), reverse), dims[0]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array], axis: int, reverse: bool) -> tuple[Array, Array]:
        def combine(a: list[Array], b: list[Array]) -> Sequence[Array]:
            return self.pairwise.jvp((a[0], b[0]), (a[1], b[1]))

        return self(primals[0], axis, reverse), scan_by_pairs(combine, [*primals, *tangents], axis, reverse)[1]

    def expand(self, x: Array, axis: int, reverse: bool) -> Any:
        if x.shape[axis] < 2:
            return x
        if dtypes.is_narrow_float(x.dtype) or ex.is_opaque(x.dtype):
            wide = dtypes.float32 if dtypes.is_inexact(x.dtype) else dtypes.int32
            return el.convert(self(el.convert(x, wide), axis, reverse), x.dtype)
        if self.form is None:
            return scan_by_pairs(lambda a, b: [self.pairwise(*a, *b)], [x], axis, reverse)[0]
        if not self.is_rounded_sum(x) or x.shape[axis] <= LONGEST_PLAIN_SUM:
            return NotImplemented
        return in_blocks(self, x, axis, reverse, next((n for n in SUM_BLOCKS if x.shape[axis] % n == 0), SUM_BLOCKS[0]))

    def is_rounded_sum(self, x: Array) -> bool:
        return self.pairwise is el.add and x.dtype.char in "fF"

    def _write(self, out: Output, x: Operand, axis: int, reverse: bool) -> None:
        length, combine = x.shape[axis], self.pairwise.form.element

        def at(index: Position, step: Any) -> Position:
            return (*index[:axis], length - 1 - step if reverse else step, *index[axis + 1 :])

        def advance(index: Position) -> Put:
            place = at(index, index[axis] + 1)
            return Put(place, combine(out[at(index, index[axis])], x[place]))

        before, after = x.shape[:axis], x.shape[axis + 1 :]
        out.region((*before, 1, *after), lambda index: Put(at(index, 0), x[at(index, 0)]))
        out.region((*before, length - 1, *after), advance, (axis,))


def in_blocks(scan: Cumulative, x: Array, axis: int, reverse: bool, block: int) -> Array:
    """Scan within each block, scan the blocks' totals, and bring each total into the block after it."""
    if reverse:
        return views.rev(in_blocks(scan, views.rev(x, (axis,)), axis, False, block), (axis,))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count = -(-length // block)

    def padded(values: Array, low: int, high: int) -> Array:
        config = [(low, high, 0) if a == axis else (0, 0, 0) for a in range(values.ndim)]
        return views.pad(values, scalar_like(0, values.dtype), config)

    within = scan(views.reshape(padded(x, 0, count * block - length), (*before, count, block, *after)), axis + 1)
    totals = views.slice_axis(within, axis + 1, block - 1, block)
    if scan.is_rounded_sum(x):
        # In double precision a block ends on exactly the value that the next starts from, so a sum of
        # non-negative numbers never steps down, which sampling and searching rely on.
        wide = np.promote_types(x.dtype, np.float64)
        starts = scan(padded(el.convert(totals, wide), 1, -1), axis)
        result = el.convert(el.add(el.convert(within, wide), starts), x.dtype)
    else:
        is_first = el.eq(views.iota(dtypes.int32, within.shape, axis), 0)
        result = el.select(is_first, within, scan.pairwise(padded(scan(totals, axis), 1, -1), within))
    return views.slice_axis(views.reshape(result, (*before, count * block, *after)), axis, 0, length)


cumsum = Cumulative("cumsum", el.NUMBERS, el.add, np.add)
cumprod = Cumulative("cumprod", el.NUMBERS, el.mul, np.multiply)
cummax = Cumulative("cummax", "biufc", el.max_, np.maximum)
cummin = Cumulative("cummin", "biufc", el.min_, np.minimum)

cumsum.jvp = linear_jvp(cumsum)  # type: ignore[method-assign]
cumsum.transpose = lambda cotangent, x, axis, reverse: [cumsum(cotangent, axis, not reverse)]
