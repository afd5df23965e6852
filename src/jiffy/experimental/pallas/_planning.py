"""Choosing the loops of a launch: which axes threads share, and how often each block is fetched and put back.

A launch means its steps in row-major order. An axis is shared only where that gives the same bits: its steps write
different blocks, which is checked by evaluating the index maps, and they pass nothing on in scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import dtypes, flagged
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, Params, Primitive, state
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.jaxpr import call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis, Trace, evaluate_on_host, has_side_effects, use_trace
from jiffy._engine.primitives.calls.control import cond_p, custom_jvp_call_p, jit_p
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_update_slice_p
from jiffy._engine.transforms.batching import batch_flat
from jiffy._engine.transforms.editing import bind_on
from jiffy.experimental.pallas._launch import Grid, Launch, Role, Window

LARGEST_TABLE = 1 << 22  # Of blocks' positions. Nothing is proved about an index map that has more.


class _Folding(Trace):
    """Computes what is known and has at most `limit` elements, and follows known branches. The rest is recorded."""

    __slots__ = ("limit",)

    def __init__(self, limit: int) -> None:
        self.parent, self.limit = state.trace, limit

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        known = [isinstance(x, ConcreteArray) for x in args]
        if primitive is cond_p and known[0]:
            return call(params["branches"][int(args[0])], *args[1:])
        if primitive in (jit_p, custom_jvp_call_p, dynamic_update_slice_p) and primitive.expand:
            if (expanded := primitive.expand(*args, **params)) is not NotImplemented:
                return expanded
        if all(known) and primitive.evaluate and not primitive.multiple_results:
            if primitive.type_rule(*[x.aval for x in args], **params).size <= self.limit:
                return evaluate_on_host(primitive, args, params)
        return bind_on(self.parent, primitive, args, params)


class Coordinate(NamedTuple):
    """Where blocks start along one axis of an array. `table` broadcasts to the grid, and is None unless it is known."""

    axes: frozenset[int]  # Of the grid, that it changes along.
    table: np.ndarray | None


def coordinate(corners: ClosedJaxpr, position: int, grid: Grid) -> Coordinate:
    program, used = prune(corners, [n == position for n in range(len(corners.outvars))])
    axes = flagged(used, range(len(grid)))
    moving = frozenset(axis for axis in axes if grid[axis] != 1)
    shape: Any = [size if axis in axes else 1 for axis, size in enumerate(grid)]
    if any(used[len(grid) :]) or None in shape or not 0 < math.prod(shape) <= LARGEST_TABLE:
        return Coordinate(moving, None)
    count, found = math.prod(shape), list[Any]()

    def evaluate() -> list[Array]:
        ids = np.indices(shape, np.int32, sparse=True)
        columns = [constant(np.broadcast_to(ids[axis], shape).ravel(), dtypes.int32) for axis in axes]
        with use_trace(_Folding(LARGEST_TABLE)):
            found.extend(batch_flat(partial(call, program), MappedAxis(None, count), columns, [0] * len(axes))[0])
        return []

    trace_flat(evaluate, [])
    if not isinstance(found[0], ConcreteArray):
        return Coordinate(moving, None)
    return Coordinate(moving, np.broadcast_to(found[0]._value.astype(np.int64), count).reshape(shape))


def _gaps(values: np.ndarray) -> np.ndarray:
    """Between each distinct value and the next. Sorting is many times quicker than `np.unique`."""
    steps = np.diff(np.sort(values, None))
    return steps[steps > 0]


def _distinct(tables: Sequence[np.ndarray]) -> int | None:
    """How many combinations of values the tables take together, unless they are too large to tell."""
    if math.prod(np.broadcast_shapes(*[table.shape for table in tables])) > LARGEST_TABLE:
        return None
    labels = np.zeros((), np.int64)
    for table in tables:
        labels = labels * (table.max() + 1) + table
    return len(_gaps(labels)) + 1


class Route(NamedTuple):
    """How a window moves over its array."""

    axes: frozenset[int]  # Of the grid, that it moves along.
    separates: frozenset[int]  # Two steps that differ along one of these have no element in common.
    covers: bool  # Whether its blocks are known to tile the array.
    ragged: tuple[int, ...]  # The axes of the array along which a block may overhang.


def _route(window: Window, coordinates: Sequence[Coordinate], grid: Grid) -> Route:
    sides = list(zip(coordinates, window.shape, window.sizes))
    axes = frozenset[int]().union(*[each.axes for each in coordinates])
    ragged = tuple(
        axis
        for axis, (each, length, size) in enumerate(sides)
        if size and (length % size or not length) and (each.table is None or each.table.max() + size > length)
    )
    if window.role is Role.READ or 0 in window.sizes:
        return Route(axes, frozenset(), False, ragged)
    # The axes of the array along which any two blocks either coincide or are apart, with the blocks' numbers.
    apart = [
        (each, each.table // size)
        for each, _, size in sides
        if each.table is not None and (_gaps(each.table) >= size).all()
    ]

    def separates(axis: int) -> bool:
        numbers = [table for each, table in apart if axis in each.axes]
        if not numbers:
            return False
        ids = np.indices(numbers[0].shape, sparse=True)[axis]
        return _distinct(numbers) == _distinct([*numbers, ids]) is not None

    is_aligned = all(each.table is not None and not (each.table % size).any() for each, _, size in sides)
    blocks = math.prod(-(-length // size) for _, length, size in sides)
    covers = is_aligned and None not in grid and _distinct([table for _, table in apart]) == blocks
    return Route(axes, frozenset(filter(separates, axes)), covers, ragged)


def _starts_afresh(launch: Launch, leading: int) -> bool:
    """Whether a step that is the first along all but the leading axes makes no use of what is in scratch memory."""
    kernel, rank = launch.jaxpr, len(launch.grid)

    def first_step(*args: Array) -> list[Array]:
        with use_trace(_Folding(1)):
            return call(kernel, *args[:leading], *[constant(0, dtypes.int32)] * (rank - leading), *args[rank:])

    _, used = prune(trace_flat(first_step, kernel.in_avals), [True] * len(kernel.outvars))
    return not any(flagged(launch.having(Role.SCRATCH), used[rank:]))


def _independent_axes(launch: Launch, routes: Sequence[Route]) -> tuple[int, ...]:
    grid, results = launch.grid, flagged(launch.having(Role.WRITTEN), routes)
    is_free = [
        size == 1 or (size is not None and all(axis in route.separates for route in results))
        for axis, size in enumerate(grid)
    ]
    has_scratch = any(launch.having(Role.SCRATCH))
    if has_scratch or has_side_effects(launch.jaxpr.effects):  # These go from each step to the next, so order stays.
        leading = [*is_free, False].index(False)
        while has_scratch and leading > launch.promised and not _starts_afresh(launch, leading):
            leading -= 1
        is_free = is_free[:leading]
    return tuple(axis for axis in flagged(is_free, range(len(grid))) if grid[axis] != 1)


class Plan(NamedTuple):
    """A nest of loops, each over some axes of the grid. Only the first can be over several, if it `is_shared`.

    A window's block is fetched inside as many loops as its depth says, and is carried through the others.
    """

    loops: list[tuple[int, ...]]
    is_shared: bool
    routes: list[Route]
    depths: list[int]

    def visits_once(self, window: int) -> bool:
        return self.routes[window].separates.issuperset(sum(self.loops[: self.depths[window]], ()))


def plan_of(launch: Launch) -> Plan:
    grid = launch.grid
    coordinates = [coordinate(launch.corners, n, grid) for n in range(len(launch.corners.outvars))]
    routes = [_route(window, own, grid) for window, own in zip(launch.windows, launch.by_window(coordinates))]
    shared = _independent_axes(launch, routes)
    loops = [shared] * bool(shared) + [(axis,) for axis, size in enumerate(grid) if axis not in shared and size != 1]
    depths = [
        int(bool(shared))
        if window.role is Role.SCRATCH
        else max((n + 1 for n, axes in enumerate(loops) if not route.axes.isdisjoint(axes)), default=0)
        for window, route in zip(launch.windows, routes)
    ]
    return Plan(loops, bool(shared), routes, depths)
