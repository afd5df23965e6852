"""LLVM text for a whole schedule: a function with the program's loops and branches inside it.

`@program(arrays, table)` returns 0, or 1 with a Python exception set. `arrays` are NumPy array objects: the inputs,
the outputs, and then the arena unless that is on the stack. `table` holds the addresses and the sizes that differ from
one program or process to the next, so that the code itself can be cached.
"""

from __future__ import annotations

from functools import partial

from jiffy._engine.backends.cpu import polling
from jiffy._engine.backends.cpu.codegen.efforts import CALL_WORK
from jiffy._engine.backends.cpu.codegen.kernel_writer import KernelWriter
from jiffy._engine.backends.cpu.codegen.library_calls import native_calls
from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.backends.cpu.codegen.step_writer import LeafStep, StepWriter
from jiffy._engine.backends.cpu.codegen.task_writer import TaskWriter
from jiffy._engine.backends.cpu.image import Address
from jiffy._engine.backends.cpu.native.functions import Function
from jiffy._engine.backends.cpu.native.support import DATA_OFFSET, THREAD_NUMBER_FIELD
from jiffy._engine.backends.cpu.native.threads import threads_up_to
from jiffy._engine.backends.host_calls import HostFunction
from jiffy._engine.base import round_up
from jiffy._engine.compiler.loops.schedule import (
    Buffer,
    Call,
    Counter,
    Loop,
    all_steps,
)
from jiffy._engine.llvm.expressions import type_of

WORK_BETWEEN_POLLS = 50_000_000  # Instructions, roughly, between looks at Ctrl-C.
LOOP_STEP_WORK = 20
ARENAS_FIELD = THREAD_NUMBER_FIELD - 8  # Beside it, the caller notes where the threads' arenas start.


class ProgramWriter(StepWriter):
    """The arena has the temporaries, the caller's scratch memory, and then `private_bytes` for each thread."""

    def __init__(self, module: ProgramModule) -> None:
        self.schedule = schedule = module.schedule
        loops = [step for step in all_steps(schedule.steps) if type(step) is Loop]
        # Inside a loop, each number that is read costs time at every step.
        super().__init__(module, has_open_sizes=all(loop.tasks for loop in loops))
        self.has_loops = self.uses_threads = False
        self.task_shares: dict[int, int] = {}  # By the id of the loop.
        self.private_bytes = 0
        self.watched: list[tuple[Counter, str]] = []  # Of the loops being written, with a slot for each one's value.
        self.has_polled = ""  # The slot that says so, for the outermost of those.
        # The longest first, so that other threads have most of their work soon, and end together.
        for plan in sorted(dict.fromkeys(module.plans.values()), key=lambda plan: -plan.size):
            module.launches[plan.kernel] = KernelWriter(module, plan).define()
        self._steps(schedule.steps, 1)
        line = self.target.line_bytes
        self.scratch_start = round_up(schedule.arena_bytes, line) + line * bool(self.task_shares)
        self.arena_bytes = self.scratch_start + round_up(self.scratch_bytes, line)
        self.arena_on_stack = self.arena_bytes <= self.target.stack_arena_bytes and not self.private_bytes

    def define(self) -> Function:
        body, self.scope.lines = self.scope.lines, []
        if self.arena_on_stack:
            size = self.arena_bytes and self.target.stack_arena_bytes if self.has_open_sizes else self.arena_bytes
            arena = [f"%arena = alloca [{size} x i8], align {self.target.line_bytes}"]
        else:
            position = len(self.schedule.inputs) + sum(buffer.kind == "output" for buffer in self.schedule.outputs)
            arena = self._array_lines("%arena", position)
        head = [
            f"%buffers = alloca [{self.most_operands} x ptr]",
            "%budget = alloca i64",
            f"store i64 {WORK_BETWEEN_POLLS}, ptr %budget",
            *arena,
            f"%scratch = getelementptr i8, ptr %arena, i64 {self.extent(self.scratch_start)}",
        ]
        if self.task_shares:
            head += [
                f"%number = getelementptr i8, ptr %scratch, i64 {THREAD_NUMBER_FIELD}",
                "store i64 0, ptr %number",
                f"%arenas.field = getelementptr i8, ptr %scratch, i64 {ARENAS_FIELD}",
                f"%arenas = getelementptr i8, ptr %arena, i64 {self.extent(self.arena_bytes)}",
                "store ptr %arenas, ptr %arenas.field",
            ]
        return self.parts.define("program", "i32 {}(ptr %arrays, ptr %table)", self.scope.lines + head, body)

    def _array_lines(self, name: str, position: int) -> list[str]:
        return [
            f"{name}.slot = getelementptr ptr, ptr %arrays, i64 {position}",
            f"{name}.object = load ptr, ptr {name}.slot",
            f"{name}.field = getelementptr i8, ptr {name}.object, i64 {DATA_OFFSET}",
            f"{name} = load ptr, ptr {name}.field",
        ]

    def outside(self, home: Buffer) -> str | None:
        if home.kind == "constant":
            return self.table_entry(home.position)
        if home.kind == "temporary":
            return None
        name = f"%v{next(self.names)}"
        self.scope.lines += self._array_lines(name, home.position + len(self.schedule.inputs) * (home.kind == "output"))
        return name

    def is_shared(self, loop: Loop) -> bool:
        return loop.tasks is not None and loop.tasks.can_share

    def _leaf_step(self, step: LeafStep) -> float:
        if type(step) is Loop:
            return self._tasks(step)
        return self._call_step(step) if type(step) is Call else super()._leaf_step(step)

    def _tasks(self, loop: Loop) -> float:
        assert loop.tasks and loop.trips
        writer = TaskWriter(self, loop)
        self.workspace(writer.scratch_bytes)
        self.private_bytes = max(self.private_bytes, loop.tasks.arena_bytes)
        self.work += writer.work
        work = writer.work / loop.tasks.runs
        self.task_shares[id(loop)] = shares = (
            self.target.shares(work, loop.trips) if work >= self.target.blocks_worth_sharing else 1
        )
        arenas = self.emit(self.scope, f"getelementptr i8, ptr %scratch, i64 {ARENAS_FIELD}")
        operands: list[Buffer | str] = [self.emit(self.scope, f"load ptr, ptr {arenas}"), "%table", *writer.operands]
        self._launch(self.imported(writer.define()), operands, loop.trips, shares)
        return work

    def run_shares(self, function: str, argument: str, steps: int, shares: int) -> None:
        if shares < 2:
            return super().run_shares(function, argument, steps, shares)
        self._share_out(function, argument, self.extent(steps), self.extent(shares))

    def run_on_each_thread(self, function: str, argument: str, steps: int, shares: int) -> None:
        """For a job in which each share has a cost of its own, and whose result does not depend on the shares."""
        if shares < 2:
            return self.run_shares(function, argument, steps, shares)
        self._share_out(function, argument, self.extent(steps), self.imported(Address(threads_up_to, (shares,)), "i64"))

    def _share_out(self, function: str, argument: str, steps: int | str, shares: int | str) -> None:
        self.uses_threads = True
        self.module.declarations["declare void @jiffy_parallel(ptr, ptr, i64, i64, ptr)"] = None
        sizes = f"i64 {steps}, i64 {shares}"
        self.scope.lines.append(f"call void @jiffy_parallel(ptr {function}, ptr {argument}, {sizes}, ptr %scratch)")

    def _call_step(self, call: Call) -> float:
        buffers = [buffer for buffer, _ in (*call.operands, *call.results)]
        native = native_calls.get(call.primitive)
        if native is None or not native(self, call, list(map(self._start_of, buffers))):
            self.pass_pointers(buffers)
            self.call_host(self.imported(HostFunction.of(call)))
        return CALL_WORK + sum(buffer.count for buffer in buffers) * 10

    def call_host(self, function: str) -> None:
        self.module.declarations["declare i32 @jiffy_call_host(ptr, ptr)"] = None
        self._checked(f"call i32 @jiffy_call_host(ptr {function}, ptr %buffers)")

    def _loop(self, loop: Loop) -> None:
        scope, works, outer, self.has_loops = self.scope, [], self.watched, True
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
