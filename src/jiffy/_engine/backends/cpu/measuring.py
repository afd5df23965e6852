"""Compiling a program with a clock around each step."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

import numpy as np

from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.codegen.step_writer import LeafStep
from jiffy._engine.backends.cpu.compiling import compile_program
from jiffy._engine.backends.cpu.executable import CpuExecutable
from jiffy._engine.backends.cpu.native.threads import num_threads
from jiffy._engine.compiler.loops.reports import (
    Measurement,
    StepReport,
    fastest,
    kernels_in,
    nest_flops,
    step_places,
    type_names,
)
from jiffy._engine.compiler.loops.schedule import (
    Buffer,
    Call,
    Copy,
    Kernel,
    Loop,
    Step,
    all_steps,
    nests_in,
    reads_and_writes,
)
from jiffy._engine.core import ClosedJaxpr


def outside_buffers(step: Step) -> Sequence[Collection[Buffer]]:
    """What a step reads and writes. A loop that threads share counts as one step, with its own buffers left out."""
    if type(step) is not Loop or not step.tasks:
        return reads_and_writes(step)
    private, sides = step.tasks.private, zip(*map(reads_and_writes, all_steps(step.body)))
    reads, writes = ({b.home: b for each in side for b in each if b.home not in private} for side in sides)
    return [buffer for home, buffer in reads.items() if home not in writes], list(writes.values())


class _TimedWriter(ProgramWriter):
    def __init__(self, module: ProgramModule) -> None:
        self.reports: list[StepReport] = []
        self.clocks: list[np.ndarray] = []  # Per step: ticks, and runs.
        super().__init__(module)

    def _now(self) -> str:
        return self.intrinsic(self.scope, "readcyclecounter", "i64", [])

    def _leaf_step(self, step: LeafStep) -> float:
        start = self._now()
        work = super()._leaf_step(step)
        ticks = self.emit(self.scope, f"sub i64 {self._now()}, {start}")
        self.clocks.append(np.zeros(2, np.int64))
        clock = self.imported(self.clocks[-1])
        for field, amount in enumerate((ticks, 1)):
            place = self.emit(self.scope, f"getelementptr i64, ptr {clock}, i64 {field}")
            total = self.emit(self.scope, f"add i64 {self.emit(self.scope, f'load i64, ptr {place}')}, {amount}")
            self.scope.lines.append(f"store i64 {total}, ptr {place}")
        self.reports.append(self._describe(step))
        return work

    def _describe(self, step: LeafStep) -> StepReport:
        reads, writes = outside_buffers(step)
        moved = 0 if type(step) is Copy and step.swap else sum(buffer.nbytes for buffer in (*reads, *writes))
        report = StepReport("copy", step_places(step), type_names(reads), type_names(writes), moved, 0, 1, 1, "")
        if type(step) is Loop:
            assert step.tasks
            kernels = kernels_in(step)
            flops = sum(nest_flops(nest) * kernel.runs for kernel in kernels for nest in nests_in(kernel.body))
            widths = [
                width
                for kernel in kernels
                if kernel in self.module.plans
                for width in self.module.plans[kernel].widths.values()
            ]
            return report._replace(
                kind="blocks",
                flops=flops // step.tasks.runs,
                vector_width=max(widths, default=1),
                shares=self.task_shares[id(step)],
            )
        if not isinstance(step, Kernel):
            if type(step) is Call:
                return report._replace(kind=step.primitive.name)
            return report._replace(shares=max(self.target.copy_shares(moved // 2), 1))
        report = report._replace(
            kind="kernel", flops=sum(map(nest_flops, nests_in(step.body))), why_apart=step.why_apart
        )
        if (plan := self.module.plans.get(step)) is None:
            return report
        return report._replace(vector_width=max(plan.widths.values(), default=1), shares=max(plan.shares, 1))


def measure(program: ClosedJaxpr, name: str, values: Sequence[np.ndarray], repeat: bool) -> Measurement:
    """Compile and run. With `repeat`, the fastest of several calls counts."""
    writers: list[_TimedWriter] = []

    def write(module: ProgramModule) -> _TimedWriter:
        writers.append(_TimedWriter(module))
        return writers[-1]

    start = time.perf_counter()
    executable = CpuExecutable(compile_program(program, name, write=write), program.out_avals)
    compile_seconds, writer = time.perf_counter() - start, writers[-1]

    def call() -> tuple[float, list[list[int]]]:
        for clock in writer.clocks:
            clock[:] = 0
        start = time.perf_counter()
        executable.run(list(values))
        return time.perf_counter() - start, [clock.tolist() for clock in writer.clocks]

    seconds, clocks = fastest(call, repeat)
    # The counter's rate is unknown, so the call's time is shared out in proportion to it.
    per_tick = seconds / max(sum(ticks for ticks, _ in clocks), 1)
    steps = [
        report._replace(runs=runs, seconds=ticks * per_tick, threads=min(report.shares, num_threads()))
        for report, (ticks, runs) in zip(writer.reports, clocks)
    ]
    return Measurement(steps, compile_seconds, seconds, executable.temporary_bytes)
