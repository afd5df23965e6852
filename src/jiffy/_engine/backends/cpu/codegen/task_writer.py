"""LLVM text for a loop whose steps are independent, as a function that the thread pool runs like a kernel.

Its pointers are the start of the threads' arenas, the program's table, and then the buffers that the steps share.
"""

from __future__ import annotations

from jiffy._engine.backends.cpu.codegen.step_writer import StepWriter
from jiffy._engine.backends.cpu.native.functions import Function
from jiffy._engine.backends.cpu.native.support import THREAD_NUMBER_FIELD
from jiffy._engine.compiler.loops.schedule import Buffer, Loop


class TaskWriter(StepWriter):
    def __init__(self, caller: StepWriter, loop: Loop) -> None:
        super().__init__(caller.module, has_open_sizes=False)  # Blocks have one size, however many there are.
        assert loop.tasks and loop.counter
        self.tasks = loop.tasks
        self.operands: dict[Buffer, int] = {}
        scope, counter = self.scope, self._slot(loop.counter.value.home)
        scope.lines.append(f"store i64 %begin, ptr {counter}")

        def test() -> str:
            is_left = self.emit(scope, f"icmp slt i64 {self.emit(scope, f'load i64, ptr {counter}')}, %end")
            return self.emit(scope, f"zext i1 {is_left} to i8")

        with self.repeating(test):
            self._steps(loop.body, 1)

    def outside(self, home: Buffer) -> str | None:
        if home in self.tasks.private:
            return None
        position = self.operands.setdefault(home, len(self.operands) + 2)
        slot = self.emit(self.scope, f"getelementptr ptr, ptr %arrays, i64 {position}")
        return self.emit(self.scope, f"load ptr, ptr {slot}")

    def define(self) -> Function:
        head = [
            f"%buffers = alloca [{self.most_operands} x ptr]",
            "%budget = inttoptr i64 0 to ptr",
            "%table.field = getelementptr ptr, ptr %arrays, i64 1",
            "%table = load ptr, ptr %table.field",
            f"%number.field = getelementptr i8, ptr %scratch, i64 {THREAD_NUMBER_FIELD}",
            "%number = load i64, ptr %number.field",
            "%arenas = load ptr, ptr %arrays",
            f"%arena = getelementptr [{self.tasks.arena_bytes} x i8], ptr %arenas, i64 %number",
        ]
        signature = "void {}(ptr %arrays, i64 %begin, i64 %end, ptr %scratch)"
        return self.parts.define("task", signature, head, self.scope.lines)
