"""LLVM text for a whole schedule: a function with the program's loops and branches inside it.

`@program(arrays, table)` returns 0, or 1 with a Python exception set. `arrays` are NumPy array objects: the inputs,
the outputs, and then the arena unless that is on the stack. `table` holds the addresses that differ from one process
to the next, so that the code itself can be cached.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from jiffy._engine.backends.cpu import polling
from jiffy._engine.backends.cpu.codegen.kernel_writer import KernelWriter
from jiffy._engine.backends.cpu.codegen.library_calls import native_calls
from jiffy._engine.backends.cpu.codegen.parts import LONGEST_UNCUT, PART_LINES, Parts
from jiffy._engine.backends.cpu.codegen.vectorising import VectorPlan
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.support import DATA_OFFSET
from jiffy._engine.backends.host_calls import host_function
from jiffy._engine.base import round_up
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Buffer,
    Call,
    Copy,
    Counter,
    Declare,
    Kernel,
    Loop,
    Schedule,
    Step,
    Twin,
    nests_in,
    operation_cost,
)
from jiffy._engine.llvm.expressions import Module, type_of
from jiffy._engine.llvm.nest_writer import NestWriter

WORK_BETWEEN_POLLS = 50_000_000  # Instructions, roughly, between looks at Ctrl-C.
LOOP_STEP_WORK, CALL_WORK = 20, 100_000
FIRST_TABLE_ENTRY = 2  # The runtime has the first two.


class ProgramWriter(NestWriter):
    def __init__(self, schedule: Schedule, target: CpuTarget) -> None:
        super().__init__(Module(target), self._start_of)
        self.schedule, self.target = schedule, target
        self.scope = self.scopes[0]
        self.parts = Parts()
        self.plans: dict[Kernel, VectorPlan] = {}
        self.functions: dict[Kernel, tuple[str, list[Buffer]]] = {}
        self.homes: dict[Buffer, str] = {}
        self.table: list[Any] = list(schedule.constants)  # NumPy arrays, host functions and addresses.
        self.work = 0.0  # Estimated instructions per call.
        self.has_loops = self.has_unbounded_loops = self.uses_threads = False
        self.scratch_bytes = self.most_operands = 0
        self.watched: list[tuple[Counter, str]] = []  # Of the loops being written, with a slot for each one's value.
        self.has_polled = ""  # The slot that says so, for the outermost of those.
        self._steps(schedule.steps, 1)
        self.scratch_start = round_up(schedule.arena_bytes, target.line_bytes)
        self.arena_bytes = self.scratch_start + self.scratch_bytes
        self.arena_on_stack = self.arena_bytes <= target.stack_arena_bytes

    def text(self) -> str:
        if self.arena_on_stack:
            arena = [f"%arena = alloca [{self.arena_bytes} x i8], align {self.target.line_bytes}"]
        else:
            position = len(self.schedule.inputs) + sum(buffer.kind == "output" for buffer in self.schedule.outputs)
            arena = self._array_lines("%arena", position)
        head = [
            f"%buffers = alloca [{self.most_operands} x ptr]",
            "%budget = alloca i64",
            f"store i64 {WORK_BETWEEN_POLLS}, ptr %budget",
            *arena,
            f"%scratch = getelementptr i8, ptr %arena, i64 {self.scratch_start}",
        ]
        return self.module.text() + self.parts.text(head, self.scope.lines)

    def _array_lines(self, name: str, position: int) -> list[str]:
        return [
            f"{name}.slot = getelementptr ptr, ptr %arrays, i64 {position}",
            f"{name}.object = load ptr, ptr {name}.slot",
            f"{name}.field = getelementptr i8, ptr {name}.object, i64 {DATA_OFFSET}",
            f"{name} = load ptr, ptr {name}.field",
        ]

    def _table_entry(self, position: int) -> str:
        slot = self.emit(self.scope, f"getelementptr ptr, ptr %table, i64 {FIRST_TABLE_ENTRY + position}")
        return self.emit(self.scope, f"load ptr, ptr {slot}")

    def imported(self, value: Any) -> str:
        self.table.append(value)
        return self._table_entry(len(self.table) - 1)

    def workspace(self, nbytes: int) -> str:
        self.scratch_bytes = max(self.scratch_bytes, nbytes)
        return "%scratch"

    def _slot(self, home: Buffer) -> str:
        """A small temporary's stack slot, or the slot that holds a swapping buffer's address."""
        if home not in self.homes:
            if home.offset is None:
                self.homes[home] = self.parts.slot(type_of(home.dtype), home.count, home.nbytes)
            else:
                start = f"{{0}}.start = getelementptr i8, ptr %arena, i64 {home.offset}"
                self.homes[home] = self.parts.slot("ptr", 1, 8, [start, "store ptr {0}.start, ptr {0}"])
        return self.homes[home]

    def _start_of(self, buffer: Buffer) -> str:
        """Addresses are worked out again at each step, which is cheaper than keeping them all in registers."""
        home = buffer.home

        def make(scope: Any) -> str:
            if home.kind == "constant":
                return self._table_entry(home.position)
            if home.kind != "temporary":
                name = f"%v{next(self.names)}"
                scope.lines += self._array_lines(
                    name, home.position + len(self.schedule.inputs) * (home.kind == "output")
                )
                return name
            if home.offset is None:
                return self._slot(home)
            if home.swaps:
                return self.emit(scope, f"load ptr, ptr {self._slot(home)}")
            return self.emit(scope, f"getelementptr i8, ptr %arena, i64 {home.offset}")

        return self._remembered(0, home, make)

    def _steps(self, steps: Sequence[Step], runs: int) -> float:
        """Emit the steps, and return the work of running them once, inner loops aside."""
        total, start, longest = 0.0, self._here(), LONGEST_UNCUT
        for step in steps:
            self.scope.values.clear()
            if type(step) is Loop:
                self._loop(step)
            elif type(step) is Branch:
                total += self._branch(step, runs)
            elif type(step) is not Declare:
                work = self._leaf_step(step)
                self.work += work * getattr(step, "runs", runs)
                total += work
            if len(self.scope.lines) - start[0] > longest:
                self._cut(*start)
                start, longest = self._here(), PART_LINES
        self.scope.values.clear()
        return total

    def _here(self) -> tuple[int, str]:
        return len(self.scope.lines), self.scope.block

    def _cut(self, line: int, block: str) -> None:
        """Move the steps from this line on to a function of their own."""
        call = self.parts.cut(block, self.scope.lines[line:])
        del self.scope.lines[line:]
        self._checked(call)

    def _checked(self, call: str) -> None:
        succeeded, after = self.emit(self.scope, f"icmp eq i32 {self.emit(self.scope, call)}, 0"), self.label()
        self.scope.lines.append(f"br i1 {succeeded}, label %{after}, label %failed")
        self.start_block(self.scope, after)

    def _leaf_step(self, step: Kernel | Copy | Call) -> float:
        if isinstance(step, Kernel):
            return self._kernel(step)
        return self._copy(step) if isinstance(step, Copy) else self._call_step(step)

    def pass_pointers(self, operands: Sequence[Buffer | str]) -> None:
        """Fill `%buffers` with these buffers' addresses, or these pointers."""
        self.most_operands = max(self.most_operands, len(operands))
        for n, x in enumerate(operands):
            slot = self.emit(self.scope, f"getelementptr ptr, ptr %buffers, i64 {n}")
            self.scope.lines.append(f"store ptr {x if isinstance(x, str) else self._start_of(x)}, ptr {slot}")

    def _launch(self, function: str, operands: Sequence[Buffer], steps: int, shares: int) -> None:
        self.pass_pointers(operands)
        self.run_shares(function, "%buffers", steps, shares)

    def run_shares(self, function: str, argument: str, steps: int, shares: int) -> None:
        if shares < 2:
            self.scope.lines.append(f"call void {function}(ptr {argument}, i64 0, i64 {steps}, ptr %scratch)")
            return
        self.uses_threads = True
        self.module.declarations["declare void @jiffy_parallel(ptr, ptr, i64, i64, ptr)"] = None
        self.scope.lines.append(
            f"call void @jiffy_parallel(ptr {function}, ptr {argument}, i64 {steps}, i64 {shares}, ptr %scratch)"
        )

    def _kernel(self, kernel: Kernel) -> float:
        if isinstance(kernel, Twin):
            plan = self.plans[kernel] = self.plans[kernel.original]
            function, operands = self.functions[kernel.original]
            self._launch(function, [kernel.renamed.get(buffer, buffer) for buffer in operands], plan.steps, plan.shares)
            return plan.work
        if kernel.is_scalar:
            nests = list(nests_in(kernel.body))
            for nest in nests:
                self.stores(nest.stores)
            return sum(operation_cost(expr) for nest in nests for expr in nest.exprs)
        plan = self.plans[kernel] = VectorPlan(kernel, self.target)
        writer = KernelWriter(self.module, plan)
        self.workspace(kernel.scratch_bytes)
        self.functions[kernel] = writer.define(), writer.operands
        self._launch(*self.functions[kernel], plan.steps, plan.shares)
        return plan.work

    def _copy(self, copy: Copy) -> float:
        target, source, scope = self._start_of(copy.target), self._start_of(copy.source), self.scope
        size = copy.target.nbytes
        if copy.swap:
            scope.lines.append(f"store ptr {source}, ptr {self._slot(copy.target.home)}")
            scope.lines.append(f"store ptr {target}, ptr {self._slot(copy.source.home)}")
            return 2
        if size >= self.target.shared_copy_bytes:
            self.module.declarations["declare void @jiffy_copy(ptr, i64, i64, ptr)"] = None
            self._launch("@jiffy_copy", (copy.target, copy.source), size, 2 * size // self.target.shared_copy_bytes)
        elif size:
            args = [("ptr", target), ("ptr", source), ("i64", size), ("i1", "false")]
            self.intrinsic(scope, "memcpy.p0.p0.i64", "void", args)
        return size / 16

    def _call_step(self, call: Call) -> float:
        buffers = [buffer for buffer, _ in (*call.operands, *call.results)]
        native = native_calls.get(call.primitive)
        if native is None or not native(self, call, list(map(self._start_of, buffers))):
            self.pass_pointers(buffers)
            self.call_host(self.imported(host_function(call)))
        return CALL_WORK + sum(buffer.count for buffer in buffers) * 10

    def call_host(self, function: str) -> None:
        self.module.declarations["declare i32 @jiffy_call_host(ptr, ptr)"] = None
        self._checked(f"call i32 @jiffy_call_host(ptr {function}, ptr %buffers)")

    def _loop(self, loop: Loop) -> None:
        scope, works, outer, self.has_loops = self.scope, [], self.watched, True
        self.has_unbounded_loops |= loop.trips is None
        if loop.counter and not outer:
            self.has_polled = self.parts.slot("i1", 1, 1)
            scope.lines.append(f"store i1 false, ptr {self.has_polled}")

        def test() -> str:
            works.append(self._steps(loop.test, 1))
            return self.load(loop.predicate, 0, 1, scope)

        with self.repeating(test) as head:
            if loop.counter:  # It is set aside, because an inner loop may have taken over its memory when it polls.
                self.watched = [*outer, (loop.counter, slot := self.parts.slot("i64", 1, 8))]
                scope.lines.append(f"store i64 {self._integer(loop.counter.value)}, ptr {slot}")
            work = int(min(works[0] + self._steps(loop.body, 1) + LOOP_STEP_WORK, WORK_BETWEEN_POLLS))
            budget = self.emit(scope, f"sub i64 {self.emit(scope, 'load i64, ptr %budget')}, {work}")
            spent = self.emit(scope, f"icmp sle i64 {budget}, 0")
            scope.lines.append(f"store i64 {budget}, ptr %budget")
            self.seldom(scope, spent, self.label(), head)
            self._poll(loop)
        self.watched = outer
        if loop.counter and not outer:
            self.seldom(scope, self.emit(scope, f"load i1, ptr {self.has_polled}"), self.label(), after := self.label())
            self.call_host(self.imported(polling.end))
            scope.lines.append(f"br label %{after}")
            self.start_block(scope, after)

    def _integer(self, x: Buffer | int | None) -> str:
        if not isinstance(x, Buffer):
            return str(polling.NO_LIMIT if x is None else x)
        value = self.load(x, 0, 1, self.scope)
        return value if x.dtype.itemsize == 8 else self.emit(self.scope, f"sext {type_of(x.dtype)} {value} to i64")

    def _poll(self, loop: Loop) -> None:
        scope, words = self.scope, []
        scope.lines.append(f"store i64 {WORK_BETWEEN_POLLS}, ptr %budget")
        if self.watched:
            scope.lines.append(f"store i1 true, ptr {self.has_polled}")
        for counter, slot in self.watched:
            is_own = counter is loop.counter
            words += [self._integer(counter.value) if is_own else self.emit(scope, f"load i64, ptr {slot}")]
            words += [self._integer(counter.limit)]
        self.pass_pointers([self.emit(scope, f"inttoptr i64 {word} to ptr") for word in words])
        self.call_host(self.imported(partial(polling.poll, [counter.source for counter, _ in self.watched])))

    def _branch(self, branch: Branch, runs: int) -> float:
        work, first_line, before, after_dearest = 0.0, len(self.scope.lines), self.work, self.work
        for steps in self.cases(self.load(branch.chooser, 0, 1, self.scope), branch.branches):
            start, self.work = self._here(), before
            work = max(work, self._steps(steps, runs))
            after_dearest = max(after_dearest, self.work)
            if start[0] - first_line > LONGEST_UNCUT:
                self._cut(*start)
        self.work = after_dearest
        return work
