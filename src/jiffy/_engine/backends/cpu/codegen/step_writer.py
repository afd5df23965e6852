"""LLVM text for the steps of a schedule, within one function: kernels, copies, loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.backends.cpu.codegen.efforts import scalar_work
from jiffy._engine.backends.cpu.codegen.parts import FIRST_TABLE_ENTRY, LONGEST_UNCUT, PART_LINES, Parts
from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Buffer,
    Call,
    Copy,
    Declare,
    Kernel,
    Loop,
    Step,
    Twin,
    nests_in,
)
from jiffy._engine.llvm.expressions import type_of
from jiffy._engine.llvm.nest_writer import NestWriter

LeafStep = Kernel | Copy | Call | Loop  # Such a loop is one whose steps threads share.


class StepWriter(NestWriter):
    """By itself it runs everything on one thread. `%arena` holds the temporaries that `outside` does not claim."""

    module: ProgramModule

    def __init__(self, module: ProgramModule, has_open_sizes: bool) -> None:
        super().__init__(module, self._start_of)
        self.target, self.scope, self.parts = module.target, self.scopes[0], Parts(module)
        self.has_open_sizes = has_open_sizes
        self.homes: dict[Buffer, str] = {}
        self.work = 0.0  # Estimated instructions per call.
        self.scratch_bytes = self.most_operands = 0

    def outside(self, home: Buffer) -> str | None:
        """The address of a buffer, unless it is this function's own."""
        raise NotImplementedError

    def table_entry(self, position: int, kind: str = "ptr") -> str:
        slot = self.emit(self.scope, f"getelementptr ptr, ptr %table, i64 {FIRST_TABLE_ENTRY + position}")
        return self.emit(self.scope, f"load {kind}, ptr {slot}")

    def imported(self, value: Any, kind: str = "ptr") -> str:
        self.module.table.append(value)
        return self.table_entry(len(self.module.table) - 1, kind)

    def extent(self, number: int) -> Any:
        return self.imported(number, "i64") if self.has_open_sizes else number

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
            if address := self.outside(home):
                return address
            if home.offset is None:
                return self._slot(home)
            if home.swaps:
                return self.emit(scope, f"load ptr, ptr {self._slot(home)}")
            return self.emit(scope, f"getelementptr i8, ptr %arena, i64 {self.extent(home.offset)}")

        return self._remembered(0, home, make)

    def _steps(self, steps: Sequence[Step], runs: int) -> float:
        """Emit the steps, and return the work of running them once, inner loops aside."""
        total, start, longest = 0.0, self._here(), LONGEST_UNCUT
        for step in steps:
            self.scope.values.clear()
            if type(step) is Loop and not self.is_shared(step):
                self._loop(step)
            elif type(step) is Branch:
                total += self._branch(step, runs)
            elif type(step) is not Declare:
                work = self._leaf_step(step)
                self.work += 0 if type(step) is Loop else work * getattr(step, "runs", runs)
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
        *self.scope.lines[line:], call = self.parts.cut(block, self.scope.lines[line:])
        self._checked(call)

    def _checked(self, call: str) -> None:
        succeeded, after = self.emit(self.scope, f"icmp eq i32 {self.emit(self.scope, call)}, 0"), self.label()
        self.scope.lines.append(f"br i1 {succeeded}, label %{after}, label %failed")
        self.start_block(self.scope, after)

    def _leaf_step(self, step: LeafStep) -> float:
        assert isinstance(step, Kernel | Copy)
        return self._kernel(step) if isinstance(step, Kernel) else self._copy(step)

    def pass_pointers(self, operands: Sequence[Buffer | str]) -> None:
        """Fill `%buffers` with these buffers' addresses, or these pointers."""
        self.most_operands = max(self.most_operands, len(operands))
        for n, x in enumerate(operands):
            slot = self.emit(self.scope, f"getelementptr ptr, ptr %buffers, i64 {n}")
            self.scope.lines.append(f"store ptr {x if isinstance(x, str) else self._start_of(x)}, ptr {slot}")

    def _launch(self, function: str, operands: Sequence[Buffer | str], steps: int, shares: int) -> None:
        self.pass_pointers(operands)
        self.run_shares(function, "%buffers", steps, shares)

    def run_shares(self, function: str, argument: str, steps: int, shares: int) -> None:
        end = self.extent(steps) if steps > 1 else steps
        self.scope.lines.append(f"call void {function}(ptr {argument}, i64 0, i64 {end}, ptr %scratch)")

    def _kernel(self, kernel: Kernel) -> float:
        if kernel.is_scalar:
            for nest in nests_in(kernel.body):
                self.read_first(nest)
                self.stores(nest.stores)
            return scalar_work(kernel)
        plan, renamed = self.module.plans[kernel], kernel.renamed if isinstance(kernel, Twin) else {}
        function, buffers, numbers = self.module.launches[plan.kernel]
        operands: list[Buffer | str] = [self.imported(numbers) if x is None else renamed.get(x, x) for x in buffers]
        self.workspace(plan.kernel.scratch_bytes)
        self._launch(self.imported(function), operands, plan.steps, plan.shares)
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
            self._launch("@jiffy_copy", (copy.target, copy.source), size, self.target.copy_shares(size))
        elif size:
            args = [
                ("ptr", target),
                ("ptr", source),
                ("i64", self.extent(size) if size > self.target.register_bytes else size),
                ("i1", "false"),
            ]
            self.intrinsic(scope, "memcpy.p0.p0.i64", "void", args)
        return size / 16

    def is_shared(self, loop: Loop) -> bool:
        return False

    def _loop(self, loop: Loop) -> None:
        def test() -> str:
            self._steps(loop.test, 1)
            return self.load(loop.predicate, 0, 1, self.scope)

        with self.repeating(test):
            self._steps(loop.body, 1)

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
