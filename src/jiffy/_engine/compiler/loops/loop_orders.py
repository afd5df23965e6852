"""Choosing the loops that run over a region: how its axes are split, ordered and written out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.base.source import Source
from jiffy._engine.compiler.graph.fusion import SHORT_AXIS
from jiffy._engine.compiler.loops.schedule import Nest, Store
from jiffy._engine.kernel import index as ix
from jiffy._engine.kernel.index import Derived, Index, IndexLike, LoopCounter, Position, can_collapse, coefficient
from jiffy._engine.topology.target import Target

LARGEST_TILED_NEST, FEWEST_TILED_STEPS = 48, 64  # In expressions, which a tile repeats, and in elements.


class Part(NamedTuple):
    """One loop, which adds `step` times its counter to an axis, but never more than `most`."""

    axis: int
    length: int
    step: int = 1
    most: int | None = None


def _is_known(index: IndexLike) -> bool:
    """Whether it depends on loop counters alone, and not on data."""
    return type(index) is not Index or all(type(term) in (LoopCounter, Derived) for term, _ in index.terms)


def _is_one_vector(nest: Nest, target: Target) -> bool:
    """Whether the innermost loop is short only because its words are wide."""
    depth = len(nest.loops) - 1
    is_contiguous = all(coefficient(at, depth) in (0, 1) for _, at in nest.accesses)
    return is_contiguous and nest.loops[depth] * nest.stores[0].buffer.dtype.itemsize == target.vector_bytes


def _wanted_split(nest: Nest) -> tuple[int, int] | None:
    """A loop whose counter is divided by a factor of its length, and that factor. As two loops it needs no division."""
    for index in nest.indices():
        for term, _ in index.terms if type(index) is Index else ():
            while type(term) is Derived and term.op != "min":
                inner, k = term.operand.terms[-1]
                factor = term.number // k if k > 0 and term.number % k == 0 else 0
                if type(inner) is LoopCounter and inner.depth < len(nest.loops) and 1 < factor <= inner.high:
                    if (inner.high + 1) % factor == 0:
                        return inner.depth, factor
                term = inner
    return None


def _tiles(nest: Nest, loops: list[Part], target: Target) -> tuple[list[Part], list[Part]] | None:
    """For a nest that reads across the rows that it writes: loops over tiles, and the parts to write out in each.

    The words that are written out are neighbours in memory, so that the tile is transposed in registers. The loop
    around them finishes a cache line.
    """
    last = len(loops) - 1
    if nest.folds or len(nest.exprs) > LARGEST_TILED_NEST or math.prod(nest.loops) < FEWEST_TILED_STEPS:
        return None
    across = [load for load in nest.loads if abs(coefficient(load.at, last) or 0) > target.shuffled_stride]
    if not across or loops[last].length < max(side := target.run_words(size := across[0].dtype.itemsize), 4):
        return None
    depths = {coefficient(across[0].at, depth): depth for depth in range(last)}
    words = 2 if 1 not in depths and across[0].buffer.aval and across[0].buffer.aval.dtype.kind == "c" else 1
    outer, inner, written = dict(enumerate(loops[:last])), [], []
    while words < side and words in depths:
        axis, length, step, _ = outer.pop(depth := depths[words])
        run, line = math.ceil(side / words), target.line_bytes // (words * size)
        run = length if length < 2 * run else run
        runs = max(min(line, length) // run, 1) if across[0].buffer.nbytes > target.first_cache_bytes else 1
        if length > (tile := run * runs):
            outer[depth] = Part(axis, math.ceil(length / tile), step * tile, step * (length - tile))
        inner += [Part(axis, runs, step * run)] * (runs > 1)
        written.append(Part(axis, run, step))
        words *= run
    if words < side or not (written or 2 in depths):
        return None
    return [*(outer[depth] for depth in sorted(outer)), loops[last], *inner], written


def region_nest(
    shape: Sequence[int],
    body: Callable[[Position], list[Store]],
    sources: set[Source | None],
    unroll: bool,
    ordered: Any = (),
    tile_for: Target | None = None,
) -> Nest:
    """Run `body` over a non-empty shape, with loops chosen so that the indices in it stay simple.

    With `tile_for`, steps may be repeated and taken out of order.
    """
    if unroll:
        return Nest((), [store for index in itertools.product(*map(range, shape)) for store in body(index)], sources)

    def build(looped: list[Part], written: Sequence[Part] = ()) -> Nest:
        start: list[IndexLike] = [0] * len(shape)
        for depth, (axis, length, step, most) in enumerate(looped):
            offset = ix.loop(depth, length) * step
            start[axis] += offset if most is None else ix.at_most(offset, most)
        stores = []
        for counts in itertools.product(*(range(part.length) for part in written)):
            index = list(start)
            for part, count in zip(written, counts):
                index[part.axis] += count * part.step
            stores += body(tuple(index))
        mask = sum(1 << depth for depth, part in enumerate(looped) if part.axis in ordered)
        return Nest([part.length for part in looped], stores, sources, mask)

    loops = [Part(axis, length) for axis, length in enumerate(shape) if length > 1]
    nest = build(loops)
    while (wanted := _wanted_split(nest)) is not None:
        depth, factor = wanted
        axis, length, step, _ = loops[depth]
        loops[depth : depth + 1] = [Part(axis, length // factor, step * factor), Part(axis, factor, step)]
        nest = build(loops)
    if len(loops) < 2 or ordered:
        return nest
    # A short last axis makes poor vectors. Written out, it leaves a longer axis to vectorise.
    last, written = loops[-1].length, []
    is_ragged = SHORT_AXIS < last < 2 * SHORT_AXIS and len(nest.exprs) <= 16 and math.prod(shape) >= 256 * last
    is_ragged = is_ragged and all(coefficient(at, len(loops) - 2) is not None for at in nest.indices() if _is_known(at))
    is_short = last <= SHORT_AXIS and not (tile_for and _is_one_vector(nest, tile_for))
    if (is_short or is_ragged) and not can_collapse(nest.indices(), len(loops) - 2, last):
        written.append(loops.pop())
        nest = build(loops, written)
    if tile_for and not any(load.buffer is nest.stores[0].buffer for load in nest.loads):
        if tiles := _tiles(nest, loops, tile_for):
            nest = build(tiles[0], [*tiles[1], *written])
            nest.in_order = False
    return nest
