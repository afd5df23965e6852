"""LLVM text for a kernel's loops and folds, as run by teams of GPU threads."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.teams import Collision, TeamPlan, merged_lengths, perfect_chain
from jiffy._engine.backends.cuda.codegen.thread_writer import ThreadWriter
from jiffy._engine.base import round_up
from jiffy._engine.compiler.loops.schedule import Buffer, For, Load, Nest, loads_in, nests_in
from jiffy._engine.kernel.expr import Expr, Fold, walk
from jiffy._engine.kernel.index import Index, IndexLike, LoopCounter, coefficient
from jiffy._engine.llvm.expressions import type_of
from jiffy._engine.llvm.modules import Module

LARGEST_REPEATED = 200  # Expressions. A larger body is not written out several times for the sake of wide accesses.
# For a transpose: a block's warps down and along, and then a warp's threads. With runs of four words, a warp's reads
# and its writes both fill whole 32-byte sectors, so nothing has to pass through shared memory.
TILE, SHORTEST_TILED = (4, 2, 8, 4), 16


def _is_aligned(buffer: Buffer, at: IndexLike, depth: int, run: int, counters: dict[int, Any]) -> bool:
    """Whether `run` steps of the loop at `depth`, from a multiple of `run`, are one aligned access."""
    if type(at) is not Index or coefficient(at, depth) != 1 or run * buffer.dtype.itemsize > GPU.access_bytes:
        return False
    others = [
        k for atom, k in at.terms if type(atom) is not LoopCounter or (atom.depth != depth and counters[atom.depth])
    ]
    return buffer.kind != "registers" and all(k % run == 0 for k in (at.offset, *others))


def _run_length(nests: Sequence[Nest], depth: int, length: int) -> int:
    """How many neighbouring steps of the innermost loop one thread should take."""
    sizes = [buffer.dtype.itemsize for nest in nests for buffer, at in nest.accesses if coefficient(at, depth) == 1]
    if not sizes or sum(len(nest.exprs) for nest in nests) > LARGEST_REPEATED or any(n.ordered for n in nests):
        return 1
    return math.gcd(length, 4, GPU.access_bytes // max(sizes))


def _transposed_loop(plan: TeamPlan) -> int | None:
    """Which outer loop of the grid walks word by word through an array that the innermost one strides through."""
    if any(nest.ordered for nest in plan.nests) or plan.lengths[-1] < SHORTEST_TILED:
        return None
    for at in (at for nest in plan.nests for at in nest.indices()):
        if abs(coefficient(at, plan.grid[-1].depth) or 0) > 1:
            for n, loop in enumerate(plan.grid[:-1]):
                if coefficient(at, loop.depth) == 1 and plan.lengths[n] >= SHORTEST_TILED:
                    return n
    return None


def _in_tiles(lengths: Sequence[int], across: int) -> list[int]:
    """The lengths of the loops over tiles, and then of those within one."""
    sides = {across: math.prod(TILE[0::2]), len(lengths) - 1: math.prod(TILE[1::2])}
    return [*(-(-length // sides.get(n, 1)) for n, length in enumerate(lengths)), *TILE]


class TeamWriter(ThreadWriter):
    """Emits kernels into the function being written. `address` gives a buffer's memory."""

    def __init__(self, module: Module, address: Callable[[Buffer], str]) -> None:
        super().__init__(module, self._start_of)
        self.address, self.scratch = address, ""
        self.team, self.lane = 1, "0"
        self.handed_on: set[Buffer] = set()
        self.private_depth = 0

    def _start_of(self, buffer: Buffer) -> str:
        if buffer.kind != "scratch":
            return self.address(buffer)
        return self._remembered(
            0, buffer, lambda scope: self.emit(scope, f"getelementptr i8, ptr {self.scratch}, i64 {buffer.offset}")
        )

    def rows(self, plan: TeamPlan, thread: str, threads: int | None, row: Callable[[], None] | None = None) -> int:
        """Run the kernel on `threads`, of which this is number `thread`. None is as many as it can use.

        Returns how many that is. `row` replaces the body of a kernel that is a single nest.
        """
        self.team, self.handed_on = plan.team, plan.handed_on
        self.lane = self.here(f"urem i32 {thread}, {plan.team}")
        stored = (store.buffer for nest in plan.nests for store in nest.stores)
        self.private_depth = max(buffer.private_depth for buffer in stored)
        depths, lengths, run = [loop.depth for loop in plan.grid], list(plan.lengths), 1
        inside = plan.grid[-1].body if plan.grid else plan.kernel.body
        is_flat = bool(plan.grid) and all(isinstance(item, Nest) and not item.folds for item in inside)
        if is_flat and plan.team == 1 and plan.rows >= 4 * GPU.fewest_runs:
            run = _run_length(plan.nests, depths[-1], lengths[-1])
            lengths[-1] //= run
        is_large = is_flat and plan.team == 1 and plan.rows >= 4 * GPU.fewest_runs and threads is None and row is None
        across = _transposed_loop(plan) if is_large else None
        rows = math.prod(lengths if across is None else _in_tiles(lengths, across))
        teams = threads // plan.team if threads else min(rows, GPU.most_blocks * GPU.block // plan.team)
        launched = threads or round_up(teams * plan.team, GPU.block)

        def step(number: str, _: Any) -> Sequence[str]:
            with self.only_if(self._place_thread(number, depths, lengths, across)):
                if run > 1:
                    self._in_runs(plan.nests, depths[-1], run)
                elif row is not None:
                    self.scopes = self.scopes + [self.scopes[-1]] * len(depths)
                    row()
                else:
                    self._body(plan.kernel.body, plan.team, set(plan.grid))
            if launched // plan.team < rows and plan.kernel.scratch_bytes:
                self.barrier(plan.team)
            return ()

        # The rows' scope stands for the leading loops of the grid. Those inside an ordered loop join that loop's.
        leading = next((n for n, depth in enumerate(depths) if n != depth), len(depths))
        bounds = self.here(f"udiv i32 {thread}, {plan.team}"), rows, launched // plan.team
        if leading:
            self.strided(depths[:leading], bounds, step)
        else:
            self._at_outermost_level(bounds, step)
        return launched

    def _place_thread(self, number: str, depths: list[int], lengths: list[int], across: int | None) -> str | None:
        """Set the grid's counters. Tiles can overhang, so with those it gives whether this thread is inside."""
        if across is None:
            self.unflatten(number, depths, lengths)
            return None
        within = list(range(-len(TILE), 0))  # Counters that are no loop's.
        self.unflatten(number, depths + within, _in_tiles(lengths, across))
        inside = []
        for side, n in enumerate((across, len(depths) - 1)):
            counter = self.counters[depths[n]]
            for depth, length in zip(within[side::2], TILE[side::2]):
                scaled = self.here(f"mul nuw nsw i64 {counter}, {length}")
                counter = self.here(f"add nuw nsw i64 {scaled}, {self.counters.pop(depth)}")
            self.counters[depths[n]] = counter
            inside.append(self.here(f"icmp ult i64 {counter}, {lengths[n]}"))
        return self.here(f"and i1 {inside[0]}, {inside[1]}")

    def _at_outermost_level(self, bounds: tuple[Any, int, int], step: Callable[..., Sequence[str]]) -> None:
        """With no leading loop for the rows' scope to stand for, it takes the place of the function's own."""

        def as_outermost(number: str, carried: Any) -> Sequence[str]:
            self.scopes = self.scopes[-1:]
            return step(number, carried)

        self.strided([0], bounds, as_outermost)

    def _body(self, body: Sequence[For | Nest], team: int, grid: set[For]) -> None:
        for item in body:
            if isinstance(item, Nest):
                self._folds(item, team)
                self.read_first(item)
                self.stores(item.stores)
            elif item in grid:
                outer = self.scopes
                self.scopes = outer + [outer[-1]] * (item.depth + 2 - len(outer))
                self._body(item.body, team, grid)
                self.scopes = outer
            elif team > 1 and item.depth >= self.private_depth:
                self._share_out(item, team)
            else:
                self._in_order(item, team, grid)

    def _in_order(self, loop: For, team: int, grid: set[For]) -> None:
        def step(counter: Any, _: Any) -> Sequence[str]:
            self.counters[loop.depth] = counter
            self._body(loop.body, team, grid)
            self.barrier(team)
            return ()

        self.loop([loop.depth], (0, loop.length, 1), step)

    def _share_out(self, loop: For, team: int) -> None:
        chain, nests = perfect_chain(loop), list(nests_in(loop.body))
        depths, inside = [each.depth for each in chain], chain[-1].body
        lengths, run = merged_lengths(nests, loop.depth, [each.length for each in chain]), 1
        if all(isinstance(item, Nest) and not item.folds for item in inside) and math.prod(lengths) >= 2 * team:
            run = _run_length(nests, depths[-1], lengths[-1])
            lengths[-1] //= run

        def step(number: str, _: Any) -> Sequence[str]:
            self.unflatten(number, depths, lengths)
            if run > 1:
                self._in_runs(nests, depths[-1], run)
            else:
                self._body(inside, 1, set())
            return ()

        self.strided(depths, (self.lane, math.prod(lengths), team), step)
        if any(store.buffer in self.handed_on for nest in nests for store in nest.stores):
            self.barrier(team)

    def _each_of_run(self, loads: Sequence[Load], depth: int, run: int, each: Callable[[], Any]) -> list[Any]:
        """Call `each` for `run` neighbouring steps of the innermost loop, with their aligned loads done as one."""
        scope = self.scopes[-1]
        first = self.counters[depth] = self.here(f"mul nuw nsw i64 {self.counters[depth]}, {run}")
        wide = {}
        for load in loads:
            buffer, at = load.access
            if load.loops >> depth == 1 and _is_aligned(buffer, at, depth, run, self.counters):
                kind, pointer = type_of(load.dtype, run), self.locate(buffer, at, 1, scope)[0]
                wide[load] = kind, self.here(f"load {kind}, ptr {pointer}, align {run * load.dtype.itemsize}")
        results, shared = [], scope.values
        invariant = {key: name for key, name in shared.items() if isinstance(key, Expr) and not key.loops >> depth & 1}
        for n in range(run):
            scope.values = dict(invariant)
            self.counters[depth] = self.here(f"add nuw nsw i64 {first}, {n}")
            for load, (kind, name) in wide.items():
                scope.values[load] = self.here(f"extractelement {kind} {name}, i32 {n}")
            results.append(each())
            invariant |= {
                k: name for k, name in scope.values.items() if isinstance(k, Expr) and not k.loops >> depth & 1
            }
        scope.values, self.counters[depth] = shared, first
        return results

    def _in_runs(self, nests: Sequence[Nest], depth: int, run: int) -> None:
        stores = [store for nest in nests for store in nest.stores]
        made_here = {store.load for store in stores}
        wide = [store for store in stores if _is_aligned(store.buffer, store.at, depth, run, self.counters)]
        # A read that is not served from a register needs the word to be in memory by then.
        reread = {load.buffer for nest in nests for load in nest.loads if load not in made_here}
        wide = [store for store in wide if store.buffer not in reread]
        written = {store.buffer for store in stores}

        def each() -> list[str]:
            for nest in nests:
                self.read_first(nest)
                self.stores(nest.stores, {(store.buffer, store.at) for store in wide})
            return [self.value(store.value) for store in wide]

        loads = dict.fromkeys(load for nest in nests for load in nest.loads if load.buffer not in written)
        for store, values in zip(wide, zip(*self._each_of_run(list(loads), depth, run, each))):
            dtype, vector = store.buffer.dtype, "poison"
            kind = type_of(dtype, run)
            for n, value in enumerate(values):
                vector = self.here(f"insertelement {kind} {vector}, {type_of(dtype)} {value}, i32 {n}")
            pointer = self.locate(store.buffer, store.at, 1, self.scopes[-1])[0]
            self.scopes[-1].lines.append(f"store {kind} {vector}, ptr {pointer}, align {run * dtype.itemsize}")

    def _folds(self, nest: Nest, team: int) -> None:
        for folds in self.pending_folds(nest):
            outer, counters, depth, lengths = self.scopes, dict(self.counters), folds[0].depth, folds[0].lengths
            self.scopes = outer[: folds[0].loops.bit_length() + 1]
            if team > 1 and self.scopes[-1] is outer[-1]:
                totals = self._shared_fold(nest, folds, depth, lengths, team)
            else:
                totals = self._own_fold(folds, depth, lengths, [self.identity(fold) for fold in folds])
            self.scopes[-1].values.update(zip(folds, totals))
            self.scopes, self.counters = outer, counters

    def _add_terms(self, folds: list[Fold], totals: Sequence[str]) -> list[str]:
        return [self.combine(f, [total, *map(self.value, f.args)]) for f, total in zip(folds, totals)]

    def _own_fold(self, folds: list[Fold], depth: int, lengths: Sequence[int], totals: Any) -> Sequence[str]:
        if not lengths:
            return self._add_terms(folds, totals)

        def step(counter: Any, totals: list[str]) -> Sequence[str]:
            self.counters[depth] = counter
            return self._own_fold(folds, depth + 1, lengths[1:], totals)

        return self.loop([depth], (0, lengths[0], 1), step, [(type_of(f.dtype), t) for f, t in zip(folds, totals)])

    def _shared_fold(self, nest: Nest, folds: list[Fold], depth: int, given: Any, team: int) -> Sequence[str]:
        depths, lengths = list(range(depth, depth + len(given))), merged_lengths([nest], depth, given)
        run = _run_length([nest], depths[-1], lengths[-1]) if math.prod(lengths) >= 2 * team else 1
        lengths[-1] //= run
        loads = loads_in([x for fold in folds for x in fold.args])

        def step(number: str, totals: list[str]) -> Sequence[str]:
            def add_terms() -> None:
                totals[:] = self._add_terms(folds, totals)

            totals = list(totals)
            self.unflatten(number, depths, lengths)
            self._each_of_run(loads if run > 1 else (), depths[-1], run, add_terms)
            return totals

        carried = [(type_of(fold.dtype), self.identity(fold)) for fold in folds]
        totals = self.strided(depths, (self.lane, math.prod(lengths), team), step, carried)
        return [self.across_team(fold, total, team) for fold, total in zip(folds, totals)]

    def where_any(self, guards: Sequence[Expr], nest: Nest) -> None:
        """Run the nest on this thread alone, unless all the guards are false."""
        with self.only_if(self.value(reduce(operator.or_, guards))):
            self._body([nest], 1, set())

    def atomically(self, collision: Collision) -> None:
        """Combine a value into a word that other threads may be changing."""
        store, guard, value, old = collision
        assert old is not None
        scope, kind, bits = self.scopes[-1], type_of(value.dtype), f"i{8 * value.dtype.itemsize}"
        pointer, order = self.locate(store.buffer, store.at, 1, scope)[0], 'syncscope("device") monotonic'
        for load in loads_in([value]):
            if load is not old:
                self.value(load)
        with self.only_if(None if guard is None else self.value(guard)):
            term = next((x for x in value.args if x is not old), None)
            if value.op == "add" and old in value.args and term is not None and old not in walk([term]):
                add = "fadd" if value.dtype.kind == "f" else "add"
                self.here(f"atomicrmw {add} ptr {pointer}, {kind} {self.value(term)} {order}")
                return
            start, retry, after = self.here(f"load volatile {bits}, ptr {pointer}"), self.label(), self.label()
            before = scope.block
            scope.lines.append(f"br label %{retry}")
            self.start_block(scope, retry)
            scope.lines.append("")
            phi_line = len(scope.lines) - 1
            scope.values[old] = self.here(f"bitcast {bits} %{retry}.seen to {kind}")
            wanted = self.here(f"bitcast {kind} {self.value(value)} to {bits}")
            attempt = self.here(f"cmpxchg ptr {pointer}, {bits} %{retry}.seen, {bits} {wanted} {order} monotonic")
            found, done = (self.here(f"extractvalue {{{bits}, i1}} {attempt}, {n}") for n in range(2))
            scope.lines[phi_line] = f"%{retry}.seen = phi {bits} [{start}, %{before}], [{found}, %{scope.block}]"
            scope.lines.append(f"br i1 {done}, label %{after}, label %{retry}")
            self.start_block(scope, after)
