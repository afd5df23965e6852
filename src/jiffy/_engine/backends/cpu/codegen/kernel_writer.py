"""LLVM text for a kernel's loops and folds.

A kernel with loops is a function `(buffers, begin, end, scratch)` that runs the steps from `begin` to `end` of its
shared loops. It names no buffer, and reads most of its lengths and strides at run time. So kernels that
differ only in those are one function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.codegen.program_module import Launch, ProgramModule
from jiffy._engine.backends.cpu.codegen.transposing import together
from jiffy._engine.backends.cpu.codegen.vectorising import WORTH_UNROLLING, VectorPlan
from jiffy._engine.base import DType
from jiffy._engine.base.dtypes import int32, int64
from jiffy._engine.compiler.loops.schedule import Buffer, For, Load, Nest, Store, nests_in
from jiffy._engine.kernel.expr import Const, Expr, Fold
from jiffy._engine.kernel.index import coefficient
from jiffy._engine.llvm.expressions import Scope, lane_list, type_of
from jiffy._engine.llvm.nest_writer import NestWriter

WORTH_OPEN_SIZES = 20_000  # A kernel with less work than this, inside a loop, would notice the time to read them.
MOST_OPEN_FLOATS = 6  # More are a polynomial's, unless more than a few kernels are alike: those are an unrolled loop.
FEW_ALIKE = 3


class _Fixed(str):
    """The name of a number that is read at run time, and then does not change."""


def _may_follow_a_size(expr: Expr) -> bool:
    """Whether it is a float from the program, such as a mean's divisor. Powers of two simplify, and so stay."""
    return type(expr) is Const and expr.is_given and math.isfinite(expr.value) and abs(math.frexp(expr.value)[0]) > 0.5


def _limits_of_indices(exprs: Sequence[Expr]) -> list[Expr]:
    """The integers that are compared with once, before any loop. That is how a scan's counter is kept in range."""
    compared = [arg for expr in exprs if expr.op == "lt" and not expr.loops for arg in expr.args]
    return [arg for arg in compared if type(arg) is Const and arg.dtype.kind == "i" and arg.value > 1]


def _handed_on(loop: For) -> dict[Load, Expr]:
    """The loads that give what the step before stored, with that value. It is several times quicker in a register."""
    nest = loop.body[0]
    if len(loop.body) > 1 or not isinstance(nest, Nest) or not nest.ordered >> loop.depth & 1 or len(nest.stores) > 1:
        return {}
    buffer, at, value, _ = nest.stores[0]
    step = coefficient(at, loop.depth)
    return {load: value for load in nest.loads if step and load.buffer is buffer and at - load.at == step}


class KernelWriter(NestWriter):
    module: ProgramModule

    def __init__(self, module: ProgramModule, plan: VectorPlan) -> None:
        super().__init__(module, self._start_of, inline_routines=plan.work * plan.kernel.runs >= WORTH_UNROLLING)
        self.plan = plan
        self.operands: list[Buffer | None] = []
        self.streams, self.updates_in_place = False, not all(nest.may_repeat for nest in plan.nests)
        self.numbers: list[bytes] = []
        self.has_open_sizes = plan.work >= WORTH_OPEN_SIZES or plan.kernel.runs == 1
        exprs = [expr for nest in plan.nests for expr in nest.exprs]
        floats = set(filter(_may_follow_a_size, exprs))
        is_worth_it = self.has_open_sizes and (len(floats) <= MOST_OPEN_FLOATS or module.sizes[plan.size] > FEW_ALIKE)
        self.open_constants = {*(floats if is_worth_it else ()), *_limits_of_indices(exprs)}

    def _start_of(self, buffer: Buffer | None) -> str:
        def make(scope: Scope) -> str:
            if buffer and buffer.kind == "scratch":
                offset = buffer.offset and self.extent(buffer.offset)
                return self.emit(scope, f"getelementptr i8, ptr %scratch, i64 {offset}")
            slot = self.emit(scope, f"getelementptr ptr, ptr %buffers, i64 {len(self.operands)}")
            self.operands.append(buffer)
            return self.emit(scope, f"load ptr, ptr {slot}")

        return self._remembered(0, buffer, make)

    def _read_at_run_time(self, number: Any, dtype: DType) -> str:
        scope = self.scopes[0]
        slot = self.emit(scope, f"getelementptr i64, ptr {self._start_of(None)}, i64 {len(self.numbers)}")
        self.numbers.append(dtype.type(number).tobytes().ljust(8, b"\0"))
        return _Fixed(self.emit(scope, f"load {type_of(dtype)}, ptr {slot}"))

    def extent(self, number: int) -> Any:
        return self._read_at_run_time(number, int64) if self.has_open_sizes else number

    def constant(self, expr: Const, width: int) -> str:
        if expr not in self.open_constants:
            return super().constant(expr, width)
        name = self._remembered(0, expr, lambda _: self._read_at_run_time(expr.value, expr.dtype))
        return name if width == 1 else self.splat(self.scopes[0], name, expr.dtype, width)

    def advance(self, name: str, counter: str, step: int, body: Scope, carries: bool) -> list[str]:
        """Strength reduction takes a fifth of LLVM's time, and pays only in an innermost sum or a very short kernel.

        It passes over a counter that it cannot analyse, and the `xor` is gone before any instruction is chosen.
        """
        if not self.has_open_sizes or (carries and not any(" = phi i64" in line for line in body.lines)):
            return super().advance(name, counter, step, body, carries)
        return [*super().advance(f"{name}.sum", counter, step, body, carries), f"{name} = xor i64 {name}.sum, 0"]

    def define(self) -> Launch:
        shared = self.plan.shared
        if len(shared) > 1:
            steps, scope = self.plan.steps_of(shared[-1]), self.scopes[0]
            ends = "%begin", self.emit(scope, f"add i64 %end, {self.extent(steps - 1)}")
            rows = [self.emit(scope, f"udiv i64 {end}, {self.extent(steps)}") for end in ends]
            self.loop([loop.depth for loop in shared[:-1]], (rows[0], rows[1], 1), self._shared_row)
        elif shared:
            self._last_shared("%begin", "%end")
        else:
            self._body(self.plan.kernel.body)
        signature = "void {}(ptr %buffers, i64 %begin, i64 %end, ptr %scratch) nounwind"
        body = self.body_text("fence seq_cst\n" * self.streams + "ret void")
        function = self.module.function("kernel", signature, body, self.module.effort(self.plan.kernel))
        return Launch(function, self.operands, np.frombuffer(b"".join(self.numbers), np.uint64))

    def _shared_row(self, row: str, _: Any) -> Sequence[str]:
        """One step of the shared loops but the last, and the part of the last that is within this share."""
        plan, scope, (*outer, last) = self.plan, self.scopes[-1], self.plan.shared
        stepping, step = [loop for loop in outer if plan.steps_of(loop) > 1], row
        for loop in reversed(outer):
            counter: Any = 0
            if loop in stepping:
                counter = step
                if loop is not stepping[0]:
                    steps = self.extent(plan.steps_of(loop))
                    counter, step = (self.emit(scope, f"{op} i64 {step}, {steps}") for op in ("urem", "udiv"))
            self._enter(loop, counter)
        start = self.emit(scope, f"mul nuw nsw i64 {row}, {(steps := self.extent(plan.steps_of(last)))}")
        begin, end = (
            self.intrinsic(
                scope, f"{bound}.i64", "i64", [("i64", self.emit(scope, f"sub i64 {x}, {start}")), ("i64", limit)]
            )
            for bound, x, limit in (("smax", "%begin", 0), ("smin", "%end", steps))
        )
        self._last_shared(begin, end)
        return ()

    def _last_shared(self, begin: str, end: str) -> None:
        last = self.plan.shared[-1]

        def step(counter: Any, _: Any) -> Sequence[str]:
            self._enter(last, counter)
            self._body(last.body)
            return ()

        def tail(*_: Any) -> Sequence[str]:
            self.vector_mask, self.width = (1 << last.depth, ragged) if ragged > 1 else (0, 1)
            self.counters[last.depth] = length - ragged and self.extent(length - ragged)
            self._body(last.body)
            return ()

        length, width, scope = self.plan.lengths[last], self.plan.widths.get(last, 1), self.scopes[-1]
        if not (ragged := length % width) or all(nest.may_repeat for nest in self.plan.nests):
            self.loop([last.depth], (begin, end, 1), step)
            return
        whole = self.intrinsic(scope, "smin.i64", "i64", [("i64", end), ("i64", self.extent(length // width))])
        self.loop([last.depth], (begin, whole, 1), step, may_be_empty=True)
        self.loop([last.depth], (whole, end, 1), tail, may_be_empty=True)

    def _enter(self, loop: For, step: Any) -> None:
        if (width := self.plan.widths.get(loop, 1)) > 1:
            self.vector_mask, self.width = 1 << loop.depth, width
            step = step and self._slid(
                self.emit(self.scopes[-1], f"mul nuw nsw i64 {step}, {width}"), self.plan.lengths[loop]
            )
        self.counters[loop.depth] = step

    def _slid(self, counter: Any, length: int) -> Any:
        """A last vector that would overrun starts earlier instead, and repeats some lanes."""
        if length % self.width == 0:
            return counter
        last = self.extent(length - self.width)
        return self.intrinsic(self.scopes[-1], "smin.i64", "i64", [("i64", counter), ("i64", last)])

    def _body(self, body: Sequence[For | Nest]) -> None:
        for item in body:
            if isinstance(item, Nest):
                self._nest(item)
                continue
            length, width = self.plan.lengths[item], self.plan.widths.get(item, 1)
            ragged = length % width if not all(nest.may_repeat for nest in nests_in(item.body)) else 0
            self._for(item, 0, length - ragged, width)
            if ragged:
                self._for(item, length - ragged, length, ragged)

    def _nest(self, nest: Nest) -> None:
        depth, self.outer_loops = self.vector_mask.bit_length() - 1, len(nest.lengths) - bool(nest.folds)
        if self.width == 1:
            self._folds(nest)
            self.read_first(nest)
            self.stores(nest.stores)
            return
        ready = [load for load in nest.loads if nest.repeatable and load.loops >> len(nest.loops) == 0]
        loads = {load.access: load for load in ready if load not in self.scopes[load.loops.bit_length()].values}
        for run, load_all, _ in together(loads, depth, self.width):
            scope = self.scopes[run[0][1].loops.bit_length()]
            scope.values.update(zip(map(loads.__getitem__, run), load_all(self, *run[0], scope)))
        self._folds(nest)
        self.read_first(nest)
        stores = {(store.buffer, store.at): store for store in nest.stores if store.buffer.kind != "registers"}
        runs = together(stores, depth, self.width) if nest.repeatable and len(stores) == len(nest.stores) else []
        for run, _, store_all in runs:
            store_all(self, *run[0], [self.value(stores[access].value, self.width) for access in run], self.scopes[-1])
        self.stores(nest.stores, {access for run, _, _ in runs for access in run})

    def _for(self, loop: For, start: int, stop: int, width: int) -> None:
        outer, handed = (self.vector_mask, self.width), _handed_on(loop) if width == 1 else {}

        def first(counter: Any, _: Any) -> Sequence[str]:
            self.counters[loop.depth] = counter
            return [self.value(load, self.width) for load in handed]

        def step(counter: Any, values: Sequence[str]) -> Sequence[str]:
            if width > 1:
                self.vector_mask, self.width = 1 << loop.depth, width
            self.counters[loop.depth] = self._slid(counter, stop) if width > 1 and not start else counter
            self.scopes[-1].values.update(zip(handed, values))
            self._body(loop.body)
            return [self.value(value, self.width) for value in handed.values()]

        starts = self.loop([loop.depth], (start, start + 1, 1), first) if handed else ()
        carried = [(type_of(load.dtype, self.width), value) for load, value in zip(handed, starts)]
        self.loop([loop.depth], (start, stop, width), step, carried)
        self.vector_mask, self.width = outer

    def is_streamed(self, store: Store) -> bool:
        buffer, plan = store.buffer, self.plan
        if (
            buffer.nbytes < plan.target.streamed_bytes
            or store.load is None
            or len(plan.nests) > 1
            or buffer.home.kind == "input"
        ):
            return False
        # The vectors must be aligned: the innermost loop is the vector one, and divides evenly.
        depth = len(plan.nests[0].loops) - 1
        loop = next((loop for loop in plan.widths if isinstance(loop, For) and loop.depth == depth), None)
        aligned = loop is not None and self.width.bit_count() == 1 and plan.lengths[loop] % self.width == 0
        self.streams |= (
            streamed := aligned and len(plan.nests[0].stores) == 1 and self.width * buffer.dtype.itemsize >= 16
        )
        return streamed

    def _folds(self, nest: Nest) -> None:
        """Run the nest's folds, together where they can share a loop."""
        for folds in self.pending_folds(nest):
            outer, first = (self.scopes, self.vector_mask, self.width), folds[0]
            self.scopes, is_vector = self.scopes[: first.loops.bit_length() + 1], first.loops & self.vector_mask
            if not is_vector:
                self.vector_mask, self.width = 0, 1
            is_planned = (nest.folds[0].depth, nest.folds[0].lengths) == (first.depth, first.lengths)
            lengths = self.plan.fold_lengths[nest] if is_planned else first.lengths
            totals = self._fold(folds, first.depth, lengths, 1 if is_vector else self.plan.widths.get(nest, 1))
            self.scopes[-1].values.update(zip(folds, totals))
            self.scopes, self.vector_mask, self.width = outer

    def _fold(self, folds: list[Fold], first: int, lengths: Sequence[int], own_width: int) -> Sequence[str]:
        width, last = max(own_width, self.width), first + len(lengths) - 1
        types = [type_of(fold.dtype, width) for fold in folds]
        if own_width > 1:
            self.vector_mask, self.width = 1 << last, own_width

        def add_terms(totals: Sequence[str]) -> list[str]:
            return [
                self.combine(fold, [total, *(self.value(x, width) for x in fold.args)], width)
                for fold, total in zip(folds, totals)
            ]

        def run(depth: int, bounds: tuple[int, int, int], body: Callable[..., Any], totals: Sequence[str]) -> Any:
            def step(counter: Any, totals: list[str]) -> Sequence[str]:
                self.counters[depth] = counter
                return body(totals)

            return self.loop([depth], bounds, step, list(zip(types, totals)))

        def add_last_terms(totals: Sequence[str]) -> list[str]:
            seen, lanes = width - lengths[-1] % width, lane_list(range(width))
            limit = self.splat(self.scopes[0], self._read_at_run_time(seen, int32), int32, width)
            fresh = f"<{width} x i1> {self.emit(self.scopes[-1], f'icmp sge {lanes}, {limit}')}"
            choices = zip(types, add_terms(totals), totals)
            return [self.emit(self.scopes[-1], f"select {fresh}, {t} {new}, {t} {old}") for t, new, old in choices]

        def from_depth(depth: int, totals: Sequence[str]) -> Sequence[str]:
            length = lengths[depth - first]
            if depth < last:
                return run(depth, (0, length, 1), lambda totals: from_depth(depth + 1, totals), totals)
            totals = run(depth, (0, length - length % own_width, own_width), add_terms, totals)
            return (
                run(depth, (length - own_width, length, own_width), add_last_terms, totals)
                if length % own_width
                else totals
            )

        totals = from_depth(first, [self.identity(f, width) for f in folds])
        return totals if own_width == 1 else [self._across_lanes(f, total, width) for f, total in zip(folds, totals)]

    def _across_lanes(self, fold: Fold, total: str, width: int) -> str:
        scope = self.scopes[-1]
        while width > 1:
            vector = type_of(fold.dtype, width)
            part = width // (2 if width % 2 == 0 else width)
            if part == 1:
                parts = [self.emit(scope, f"extractelement {vector} {total}, i32 {lane}") for lane in range(width)]
            else:
                part = part if width.bit_count() == 1 else width & -width
                picks = (lane_list(range(start, start + part)) for start in range(0, width, part))
                parts = [self.emit(scope, f"shufflevector {vector} {total}, {vector} poison, {pick}") for pick in picks]
            total, width = parts[0], part
            for other in parts[1:]:
                total = self.combine(fold, [total, other], width)
        return total
