"""Batcher's bitonic sort (1968), with one row in each vector lane.

In this variant every comparison puts the lesser first, so a length need not be a power of two: a comparison that
reaches past the end does nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.blocks import counted_loop
from jiffy._engine.compiler.graph.nodes import compiler_primitive
from jiffy._engine.core import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.forms import Operand, Output, Put, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.calls.control import row


def _write_exchanges(out: Output, words: Operand, masks: Operand) -> None:
    length, planes, lanes = words.shape

    def exchange(index: Position) -> list[Put]:
        pair, lane = ex.index_value(index[0]), index[1]
        low = pair + (pair & masks[(0,)])  # The pair's number, with a 0 put in at the bit in which the two differ.
        places = [
            ex.clamped_index(at, length - 1)
            for at in (low, ex.select((low ^ masks[(1,)]) < length, low ^ masks[(1,)], low))
        ]
        first, second = ([out[at, plane, lane] for plane in range(planes)] for at in places)
        swaps: Any = second[-1] < first[-1]
        for a, b in zip(first[-2::-1], second[-2::-1]):
            swaps = (b < a) | (b.eq(a) & swaps)
        sides = zip(places, (first, second), (second, first))
        return [
            Put((at, n, lane), ex.select(swaps, other[n], own[n])) for at, own, other in sides for n in range(planes)
        ]

    out.start_from(words)
    out.region((min(1 << (length - 1).bit_length() - 1, length), lanes), exchange, ordered=(0,))


_exchanges_p = compiler_primitive(
    "exchanges", type_rule=lambda words, masks: words, form=Writer(_write_exchanges, updates=True)
)


def sorted_lanes(words: Array) -> Array:
    """Sort [length, planes, lanes] along its first axis, by the first plane and then by the next."""
    masks = [
        (-(1 << bit), (2 << bit) - 1 if bit == level else 1 << bit)
        for level in range((words.shape[0] - 1).bit_length())
        for bit in range(level, -1, -1)
    ]
    table = constant(np.array(masks), dtypes.int64)
    return counted_loop(len(masks), [words], lambda step, words: [_exchanges_p.bind(words, row(table, step))])[0]
