"""Stable sorting by one digit of the key after another, least significant first.

Each chunk of a row counts its own digits, and so can be placed by a thread of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.blocks import counted_loop
from jiffy._engine.compiler.graph.nodes import COPY, compiler_primitive
from jiffy._engine.core import Array, shaped
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.forms import Operand, Output, Put, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.cumulative import cumsum
from jiffy._engine.primitives.basic.reductions import reduce_sum

CHUNK = 1 << 15
DIGIT_BITS = 8  # With more, the places that are being written no longer stay in the first cache.


def _write_ranks(out: Output, digits: Operand, buckets: int) -> None:
    """For each chunk: how often it has each digit, and then for each element how many before it have the same."""

    def count(index: Position) -> list[Put]:
        counter = (*index[:2], ex.clamped_index(digits[index], buckets - 1))
        return [Put((*index[:2], index[2] + buckets), out[counter]), Put(counter, out[counter] + 1)]

    out.region((*digits.shape[:2], buckets), lambda index: Put(index, ex.const(0, dtypes.uint32)))
    out.region(digits.shape, count, ordered=(2,))


def _write_placed(out: Output, digits: Operand, ranks: Operand, starts: Operand, *words: Operand) -> None:
    length, buckets = out.shape[1], starts.shape[2]

    def place(index: Position) -> list[Put]:
        start = starts[(*index[:2], ex.clamped_index(digits[index], buckets - 1))]
        at = ex.clamped_index(start + ranks[(*index[:2], index[2] + buckets)], length - 1)
        return [Put((index[0], at, n), plane[index]) for n, plane in enumerate(words)]

    out.region(digits.shape, place, ordered=(2,))


_ranks_p = compiler_primitive(
    "ranks",
    type_rule=lambda digits, buckets: shaped((*digits.shape[:2], buckets + digits.shape[2]), dtypes.uint32),
    form=Writer(_write_ranks),
)
_placed_p = compiler_primitive(
    "placed",
    type_rule=lambda digits, _, __, *words: shaped(
        (digits.shape[0], math.prod(digits.shape[1:]), len(words)), words[0].dtype
    ),
    form=Writer(_write_placed),
)


def padded_length(length: int) -> int:
    chunks = math.ceil(length / CHUNK)
    return chunks * math.ceil(length / chunks)


def sorted_records(records: Array, key: Callable[[Array], Array]) -> Array:
    """Sort [rows, a padded length, words] by `key(first word)`."""
    rows, length, count = records.shape
    chunks, buckets = math.ceil(length / CHUNK), 1 << DIGIT_BITS
    shape = rows, chunks, length // chunks

    def one_pass(step: Array, records: Array) -> list[Array]:
        words = [views.reshape(views.slice_axis(records, 2, n, n + 1), shape) for n in range(count)]
        shifted = el.shift_right_logical(key(words[0]), el.convert(el.mul(step, DIGIT_BITS), records.dtype))
        digits = COPY.bind(el.convert(el.and_(shifted, buckets - 1), dtypes.uint16))
        ranks = _ranks_p.bind(digits, buckets=buckets)
        counts = views.slice_axis(ranks, 2, 0, buckets)
        totals = reduce_sum(counts, (1,))
        starts = views.reshape(el.sub(cumsum(totals, 1), totals), (rows, 1, buckets))
        starts = el.add(starts, el.sub(cumsum(counts, 1), counts)) if chunks > 1 else starts
        return [_placed_p.bind(digits, ranks, COPY.bind(starts), *words)]

    return counted_loop(8 * records.itemsize // DIGIT_BITS, [records], one_pass)[0]
