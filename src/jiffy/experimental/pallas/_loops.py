"""Running a launch, as loops that take blocks out of arrays and put them back in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy import lax
from jiffy._engine.base import Shape, dtypes, flagged, merge
from jiffy._engine.compiler.graph.blocks import counted_loop
from jiffy._engine.compiler.graph.building import GraphBuilder
from jiffy._engine.core import Array, shaped, state
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.tracing import has_side_effects
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import stretch
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice
from jiffy.experimental.pallas._launch import Launch, Role, Window, unwritten
from jiffy.experimental.pallas._planning import plan_of

Corner = Sequence[Array]


def _with_extent(window: Window, ragged: Sequence[int], corner: Corner, use: Callable[[Shape], Array]) -> Array:
    """Call `use` with the sizes of the part of a block that lies in its array. Each ragged axis is a branch."""
    if not ragged:
        return use(window.sizes)
    (axis, *others), sizes = ragged, window.sizes
    length = window.shape[axis]
    short = window._replace(sizes=(*sizes[:axis], length % sizes[axis], *sizes[axis + 1 :]))
    if length < sizes[axis]:
        return _with_extent(short, others, corner, use)
    return lax.cond(
        corner[axis] > length - sizes[axis],
        lambda: _with_extent(short, others, corner, use),
        lambda: _with_extent(window, others, corner, use),
    )


def _fetched(x: Array, window: Window, ragged: Sequence[int], corner: Corner) -> Array:
    def padded(extent: Shape) -> Array:
        part = dynamic_slice(x, corner, extent)
        missing = [(0, size - length, 0) for size, length in zip(window.sizes, extent)]
        return part if extent == window.sizes else views.pad(part, unwritten(x.dtype), missing)

    return _with_extent(window, ragged, corner, padded) if x.ndim else stretch(x, window.sizes)


def _put_back(x: Array, block: Array, window: Window, ragged: Sequence[int], corner: Corner) -> Array:
    def updated(extent: Shape) -> Array:
        return dynamic_update_slice(x, views.slice_(block, (0,) * x.ndim, extent), corner)

    return _with_extent(window, ragged, corner, updated)


class _Nest:
    """The loops of one launch. What is `held` for a window is its array, and from its depth inwards its block."""

    def __init__(self, launch: Launch, operands: Sequence[Array]) -> None:
        self.launch, self.plan = launch, plan_of(launch)
        sizes, self.steering, self.contents = launch.parts(operands)
        self.sizes = merge([size is None for size in launch.grid], sizes, filter(None, launch.grid))
        # Other interpreters, and back ends with no threads to share blocks among, get plain loops.
        trace = state.trace
        self.has_threads = type(trace) is GraphBuilder and trace.top.target.most_block_bytes > 0

    def _reads_original(self, n: int) -> bool:
        """Whether a written window takes its blocks from the operand, and so never reads its own result."""
        return self.plan.visits_once(n) and (self.plan.routes[n].covers or not self.contents[n].ndim)

    def _start(self, n: int) -> Array:
        window, x = self.launch.windows[n], self.contents[n]
        if window.role is not Role.WRITTEN:
            return x
        if self.has_threads and self.plan.routes[n].covers and self._reads_original(n):
            return views.uninitialised_p.bind(aval=shaped(window.shape, x.dtype))
        return stretch(x, window.shape)

    def run(self) -> list[Array]:
        ids: list[Array] = [constant(0, dtypes.int32)] * len(self.sizes)
        held = self._at_depth(0, ids, list(map(self._start, range(len(self.contents)))))
        return flagged(self.launch.having(Role.WRITTEN), held)

    def _at_depth(self, depth: int, ids: list[Array], outside: list[Array]) -> list[Array]:
        launch, plan, held = self.launch, self.plan, list(outside)
        corners = launch.by_window(call(launch.corners, *ids, *self.steering))
        entering = [n for n, own in enumerate(plan.depths) if own == depth]
        for n in entering:
            source = self.contents[n] if self._reads_original(n) else outside[n]
            held[n] = _fetched(source, launch.windows[n], plan.routes[n].ragged, corners[n])
        if depth < len(plan.loops):
            held = self._loop(depth, ids, held)
        else:
            held = _replaced(launch.writes, held, call(launch.jaxpr, *ids, *held))
        for n in entering:
            window, ragged = launch.windows[n], plan.routes[n].ragged
            is_result = window.role is Role.WRITTEN
            held[n] = _put_back(outside[n], held[n], window, ragged, corners[n]) if is_result else outside[n]
        return held

    def _loop(self, depth: int, outer_ids: list[Array], held: list[Array]) -> list[Array]:
        axes = self.plan.loops[depth]
        is_carried = [
            window.role is Role.WRITTEN or (window.role is Role.SCRATCH and own <= depth)
            for window, own in zip(self.launch.windows, self.plan.depths)
        ]

        def step(number: Array, *carry: Array) -> list[Array]:
            ids = list(outer_ids)
            for axis in axes[:0:-1]:
                ids[axis], number = el.rem(number, self.sizes[axis]), el.div(number, self.sizes[axis])
            ids[axes[0]] = number
            ids = [el.convert(each, dtypes.int32, False) for each in ids]
            return flagged(is_carried, self._at_depth(depth + 1, ids, _replaced(is_carried, held, carry)))

        count: Any = math.prod(self.sizes[axis] for axis in axes)
        start = flagged(is_carried, held)
        if depth == 0 and self.plan.is_shared and self.has_threads and not has_side_effects(self.launch.jaxpr.effects):
            return _replaced(is_carried, held, counted_loop(count, start, step, independent=True))
        return _replaced(is_carried, held, lax.fori_loop(0, count, lambda number, carry: step(number, *carry), start))


def _replaced(flags: Sequence[bool], values: Sequence[Array], new: Sequence[Array]) -> list[Array]:
    remaining = iter(new)
    return [next(remaining) if flag else value for flag, value in zip(flags, values)]


def run(*operands: Array, **params: Any) -> list[Array]:
    launch = Launch.of(params)
    if 0 in launch.grid:
        pairs = flagged(launch.having(Role.WRITTEN), zip(launch.parts(operands)[2], launch.windows))
        return [stretch(x, window.shape) for x, window in pairs]
    return _Nest(launch, operands).run()
