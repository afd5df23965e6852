"""Merging loop nests into kernels.

A nest joins an earlier kernel, sharing as many of its outer loops as the data allows. If it reads only the element
just computed, all loops are shared and the value stays in a register. If it reads a whole row, as the steps of a
softmax do, the outer loops are shared and the row stays in cache. Nests only ever move up, so no cycle can form.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jiffy._engine.base import round_up
from jiffy._engine.compiler.graph.nodes import Region
from jiffy._engine.compiler.loops.schedule import (
    Buffer,
    Copy,
    For,
    Kernel,
    Nest,
    Step,
    all_steps,
    nests_in,
    operation_cost,
    reads_and_writes,
)
from jiffy._engine.kernel import index as ix
from jiffy._engine.kernel.expr import Expr
from jiffy._engine.kernel.index import IndexLike, coefficient
from jiffy._engine.topology.target import Target

LARGEST_KERNEL = 600  # Expressions. LLVM's time grows faster than the size of a block.
NEIGHBOURS = 6  # How many earlier kernels are considered for a nest that only shares an operand with them.
FEWEST_ROWS, LONG_ROW = 8, 1 << 14  # Sharing so few, so long steps gains no locality and starves the threads.
MANY_ROWS, COSTLY_PER_ROW = 32, 24
ROW_WORK, MATRIX_ROW_WORK = 16, 256  # A row is short if its work is less than this many times what is done once for it.
MOST_ESTIMATED, LEAST_ESTIMATED = 8, 40_000  # A kernel's nests, and the expressions that it computes in one call.
WORK_PER_BYTE, CLEARLY = 0.06, 1.2  # Of reading an array a second time; and the margin for a rough estimate.

Body = list[For | Nest]


class Group:
    """A kernel that is still growing."""

    def __init__(self, body: list[For | Nest], runs: int, is_open: bool) -> None:
        self.kernel = Kernel(body, runs)
        self.is_open = is_open
        self.copies: list[Copy] = []  # They run just before the kernel.
        self.exprs: set[Expr] = set()
        self.buffers: set[Buffer] = set()
        # For a buffer that one nest fills in order: that nest, and the loops around it.
        self.filled: dict[Buffer, tuple[Nest, list[For]]] = {}
        self.shared_depth: dict[Buffer, int] = {}  # The fewest loops that it shares with a reader that needs memory.


def aligned_depth(nest: Nest, buffer: Buffer, at: IndexLike) -> int:
    """How many of a filling nest's loops a read at this index can share: it must stay within one step of them."""
    block = buffer.count
    for depth, length in enumerate(nest.loops):
        block //= length
        at = at - ix.loop(depth, length) * block
        low, high = ix.bounds(at)
        if low < 0 or high >= block:
            return depth
    return len(nest.loops)


def _competes_for_vectors(nests: Sequence[Nest], depth: int) -> bool:
    """Whether costly work that is done once per row would meet short rows that are read in order."""
    per_row = sum(operation_cost(e) for nest in nests for e in nest.exprs if e.args and e.loops.bit_length() == depth)
    if 2 * per_row < COSTLY_PER_ROW:
        return False
    for nest in nests:
        lengths = nest.lengths
        in_order = [load for load in nest.loads if coefficient(load.at, len(lengths) - 1) == 1]
        by_row = {load.loops >> (depth - 1) & 1 for load in in_order}
        # Rows that are multiplied by one vector are seldom read again, so little is lost by leaving them.
        is_matrix = len(nests) == 2 and nest.folds and 0 in by_row
        most = (MATRIX_ROW_WORK if is_matrix else ROW_WORK * (per_row >= COSTLY_PER_ROW)) * per_row
        if len(lengths) > depth and math.prod(lengths[depth:]) * len(nest.exprs) < most and 1 in by_row:
            return True
    return False


def _has_long_rows(nest: Nest, depth: int) -> bool:
    """Whether past `depth` it has no loop, or a long last one along which it reads in order."""
    lengths = nest.lengths
    if len(lengths) == depth:
        return True
    return lengths[-1] >= MANY_ROWS and all(coefficient(load.at, len(lengths) - 1) in (0, 1) for load in nest.loads)


def _with_nest(body: Body, path: Sequence[For], nest: Nest, depth: int = 0) -> Body:
    """A copy of `body` in which the nest shares the loops of `path`."""
    if path:
        return [*body[:-1], For(depth, path[0].length, _with_nest(path[0].body, path[1:], nest, depth + 1))]
    inner = nest if depth == len(nest.loops) else For(depth, nest.loops[depth], _with_nest([], (), nest, depth + 1))
    return [*body, inner]


class Grouper:
    """Collects the steps of one straight run of a program."""

    def __init__(self, region: Region, groups: list[Group], work: Callable[[Body, int], float] | None) -> None:
        self.runs, self.target, self.all_groups, self.work = region.runs, region.target, groups, work
        self.items: list[Any] = []
        self.first_open = 0
        self.written_at: dict[Buffer, int] = {}
        self.touched_at: dict[Buffer, int] = {}
        self.last_scalar = -1

    def add_step(self, step: Step | None, fence: bool = False) -> None:
        """Append a step that is not a kernel. No later nest moves above a fence."""
        if step is not None:
            self._note(len(self.items), *reads_and_writes(step))
            self.items.append(step)
        if fence:
            self.first_open = len(self.items)

    def add_kernel(self, body: list[For | Nest]) -> Kernel:
        """Append a kernel that nothing joins."""
        position = self._new_group(body, False, "a matrix product has loops of its own")
        for nest in nests_in(body):
            self._record(position, nest)
        return self.items[position].kernel

    def add_nest(self, nest: Nest, fills: bool, alone: bool = False, start: Buffer | None = None) -> None:
        """`fills` says that it writes a whole buffer in order. `start` is first copied to the buffer that it writes."""
        target = nest.stores[0].buffer
        needs = {load.buffer for load in nest.loads} | {target}
        earliest = max([self.first_open, *(self.written_at.get(buffer, 0) for buffer in needs)])
        if start is not None:
            earliest = max(earliest, self.touched_at.get(start, -1) + 1)
        position, path = self._place(nest, needs, earliest, alone)
        group = self.items[position]
        if start is not None:
            group.copies.append(Copy(target, start, self.runs))
            self._note(position, (start,), ())
        body = path[-1].body if path else group.kernel.body
        for depth in range(len(path), len(nest.loops)):
            path.append(For(depth, nest.loops[depth], []))
            body.append(path[-1])
            body = path[-1].body
        body.append(nest)
        for load in nest.loads:
            buffer = load.buffer
            if buffer in group.filled:
                filler, around = group.filled[buffer]
                shared = sum(a is b for a, b in zip(around, path))
                if shared < len(around) or not any(store.load is load for store in filler.stores):
                    group.shared_depth[buffer] = min(shared, group.shared_depth.get(buffer, shared))
        if fills:
            group.filled[target], nest.fills = (nest, path), True
        self._record(position, nest)

    def _place(self, nest: Nest, needs: set[Buffer], earliest: int, alone: bool) -> tuple[int, list[For]]:
        if not nest.loops and not nest.folds:
            if self.last_scalar < earliest or len(self.items[self.last_scalar].exprs) > LARGEST_KERNEL:
                self.last_scalar = self._new_group([], False, "scalar code shares no loop")
            return self.last_scalar, []
        if alone:
            return self._new_group([], False, "it updates in place, runs in order, or ends a long expression"), []
        recent = range(len(self.items) - 1, max(earliest, len(self.items) - NEIGHBOURS), -1)
        reasons = []
        for position in (earliest, *recent) if earliest < len(self.items) else ():
            group = self.items[position]
            if type(group) is not Group or not group.is_open:
                reasons.append("it follows a product, a call, an update or a full reduction")
            elif isinstance(shared := self._shared_loops(group, nest, needs, position), str):
                reasons.append(shared)
            else:
                return position, shared
        return self._new_group([], bool(nest.loops), (*reasons, "it is the first of its block")[0]), []

    def _shared_loops(self, group: Group, nest: Nest, needs: set[Buffer], position: int) -> list[For] | str:
        """The group's loops that the nest can share, or why it cannot join."""
        steps = math.prod(nest.loops)
        if not any(buffer.count * 4 >= steps for buffer in needs & group.buffers):
            return "it shares no large array with the kernels before it"
        if len(group.exprs) + sum(expr not in group.exprs for expr in nest.exprs) > LARGEST_KERNEL:
            return "together they would be slow to compile"
        if len((needs | group.buffers) - group.filled.keys()) > self.target.most_streams:
            return "together they would read too many arrays at once"
        limits: dict[For, int] = {}
        for load in nest.loads:
            buffer, at = load.access
            if self.written_at.get(buffer) == position:
                if buffer not in group.filled:
                    return "it reads an array that is written in pieces"
                filler, around = group.filled[buffer]
                depth = aligned_depth(filler, buffer, at)
                limits.update((loop, depth) for loop in around[depth:])
        path: list[For] = []
        body = group.kernel.body
        for length in nest.loops:
            last = body[-1]
            if not isinstance(last, For) or last.length != length or last in limits:
                break
            path.append(last)
            body = last.body
        rows = math.prod(loop.length for loop in path)
        longest = max(math.prod(other.loops) for other in (nest, *nests_in(group.kernel.body)))
        if not path:
            return "it reads across the rows of the kernel before it" if limits else "their outer loops differ"
        nests = [nest, *nests_in(group.kernel.body)]
        if rows >= MANY_ROWS and _competes_for_vectors(nests, len(path)):
            return "one is best vectorised along short rows and the other across them"
        if rows < FEWEST_ROWS and longest > rows * LONG_ROW:
            return "they share too few rows"
        return "each is best vectorised along another loop" if self._is_slower_together(group, nests, path) else path

    def _is_slower_together(self, group: Group, nests: Sequence[Nest], path: Sequence[For]) -> bool:
        """By the back end's estimate, which is too slow to ask for the usual kernels. The first nest is the new one."""
        nest, depth, steps = nests[0], len(path), max(math.prod(each.lengths) for each in nests)
        if self.work is None or len(nests) > MOST_ESTIMATED or steps * len(group.exprs) * self.runs < LEAST_ESTIMATED:
            return False
        if all(_has_long_rows(each, depth) for each in nests):
            return False
        fillers = [group.filled[load.buffer][0] for load in nest.loads if load.buffer in group.filled]
        keeps_rows = any(len(filler.loops) > depth for filler in fillers)
        together = self.work(_with_nest(group.kernel.body, path, nest), depth * keeps_rows)
        apart = self.work(group.kernel.body, 0) + self.work(_with_nest([], (), nest), 0)
        shared = group.buffers.intersection(load.buffer for load in nest.loads)
        again = sum(min(buffer.count, steps) * buffer.dtype.itemsize for buffer in shared)
        return together > CLEARLY * apart + again * WORK_PER_BYTE

    def _new_group(self, body: list[For | Nest], is_open: bool, why: str) -> int:
        self.items.append(Group(body, self.runs, is_open))
        self.items[-1].kernel.why_apart = why
        self.all_groups.append(self.items[-1])
        return len(self.items) - 1

    def _record(self, position: int, nest: Nest) -> None:
        group = self.items[position]
        kernel, writes = group.kernel, [store.buffer for store in nest.stores]
        reads = [load.buffer for load in nest.loads if load.buffer not in kernel.writes]
        # Continuing what an earlier step wrote keeps that alive, just as reading it would.
        reads += [buffer for buffer in writes if self.written_at.get(buffer, position) < position]
        reads += [copy.target for copy in group.copies[-1:]]
        kernel.reads.update(dict.fromkeys(reads))
        kernel.writes.update(dict.fromkeys(writes))
        group.exprs.update(nest.exprs)
        group.buffers.update(reads, writes)
        self._note(position, reads, writes)

    def _note(self, position: int, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> None:
        for buffer in (*reads, *writes):
            self.touched_at[buffer] = max(position, self.touched_at.get(buffer, position))
        self.written_at.update(dict.fromkeys(writes, position))

    def finish(self) -> list[Step]:
        steps: list[Step] = []
        for item in self.items:
            steps += [*item.copies, item.kernel] if type(item) is Group else [item]
        return steps


def keep_values_local(steps: Sequence[Step], groups: Sequence[Group], target: Target) -> None:
    """Take out of main memory each buffer that no other step reads."""
    read_elsewhere = {buffer for step in all_steps(steps) for buffer in reads_and_writes(step)[0]}
    for group in groups:
        kernel = group.kernel
        for buffer in list(kernel.writes):
            if buffer in group.filled and buffer not in read_elsewhere:
                depth = group.shared_depth.get(buffer)
                if depth is None:
                    buffer.kind = "registers"
                elif depth:
                    row = buffer.count // math.prod(group.filled[buffer][0].loops[:depth])
                    if kernel.scratch_bytes + row * buffer.dtype.itemsize <= target.row_bytes:
                        buffer.kind, buffer.count, buffer.private_depth = "scratch", row, depth
            if buffer.kind == "scratch":
                buffer.offset = kernel.scratch_bytes
                kernel.scratch_bytes += round_up(buffer.nbytes, target.line_bytes)
            if buffer.kind != "temporary":
                del kernel.writes[buffer]
