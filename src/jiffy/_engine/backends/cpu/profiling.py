"""Kernels on the profiler's timeline.

While a profile is being taken, programs run as a second compilation in which every share of a kernel logs its thread
and its times. The ordinary code has no trace of this.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.codegen.step_writer import LeafStep
from jiffy._engine.backends.cpu.compiling import compile_program
from jiffy._engine.backends.cpu.executable import CpuExecutable
from jiffy._engine.backends.cpu.measuring import outside_buffers
from jiffy._engine.backends.cpu.native import linking, support
from jiffy._engine.base import timeline
from jiffy._engine.base.c_api import address_of, immortal
from jiffy._engine.base.source import warn
from jiffy._engine.compiler.loops.reports import RUNS_RECORDED, short_places, step_places
from jiffy._engine.compiler.loops.schedule import Buffer, Call, Copy
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.core.concrete import ConcreteArray

MOST_RECORDS = 250_000

_LOG = f"""
declare i64 @llvm.readcyclecounter()
declare i64 @PyThread_get_thread_ident()
@log = external global [{MOST_RECORDS} x [4 x i64]]
@count = external global i64

define i64 @ticks() {{
  %now = call i64 @llvm.readcyclecounter()
  ret i64 %now
}}

; A null label records nothing.
define void @record(ptr %label, i64 %start) {{
  %is_wanted = icmp ne ptr %label, null
  br i1 %is_wanted, label %claim, label %done
claim:
  %end = call i64 @llvm.readcyclecounter()
  %number = atomicrmw add ptr @count, i64 1 seq_cst
  %fits = icmp ult i64 %number, {MOST_RECORDS}
  br i1 %fits, label %write, label %done
write:
  %thread = call i64 @PyThread_get_thread_ident()
  %first = getelementptr [4 x i64], ptr @log, i64 %number, i64 0
  %second = getelementptr i64, ptr %first, i64 1
  %third = getelementptr i64, ptr %first, i64 2
  %fourth = getelementptr i64, ptr %first, i64 3
  store i64 %thread, ptr %second
  store i64 %start, ptr %third
  store i64 %end, ptr %fourth
  store atomic ptr %label, ptr %first release, align 8
  br label %done
done:
  ret void
}}

; A kernel whose job is three pointers: another kernel, its buffers and its label.
define void @timed(ptr %job, i64 %begin, i64 %end, ptr %scratch) {{
  %kernel = load ptr, ptr %job
  %buffers_field = getelementptr ptr, ptr %job, i64 1
  %buffers = load ptr, ptr %buffers_field
  %label_field = getelementptr ptr, ptr %job, i64 2
  %label = load ptr, ptr %label_field
  %start = call i64 @llvm.readcyclecounter()
  call void %kernel(ptr %buffers, i64 %begin, i64 %end, ptr %scratch)
  call void @record(ptr %label, i64 %start)
  ret void
}}
"""


class _Label(NamedTuple):
    name: str
    details: dict[str, Any]


class _Log:
    def __init__(self) -> None:
        self.rows, self.count = np.zeros((MOST_RECORDS, 4), np.uint64), np.zeros(1, np.uint64)
        thread = address_of(ctypes.pythonapi.PyThread_get_thread_ident)
        imports = {"log": self.rows.ctypes.data, "count": self.count.ctypes.data, "PyThread_get_thread_ident": thread}
        self.library = linking.load(_LOG, 2, ["ticks", "record", "timed"], imports)
        self._ticks = ctypes.PYFUNCTYPE(ctypes.c_uint64)(self.library["ticks"])
        self.labels: dict[int, _Label] = {}  # By address, for the programs that have run during this profile.
        self._origin = self._now()
        timeline.collectors.append(self.collect)

    def _now(self) -> tuple[int, int]:
        """The counter and the clock at one moment: of a few tries, the one that was least interrupted."""
        tries = [(time.perf_counter_ns(), self._ticks(), time.perf_counter_ns()) for _ in range(5)]
        before, ticks, after = min(tries, key=lambda reading: reading[2] - reading[0])
        return ticks, (before + after) // 2

    def collect(self) -> Iterator[timeline.Span]:
        """Empty the log."""
        count, labels = int(self.count[0]), self.labels
        rows = self.rows[:count].tolist()
        self.rows[:count], self.count[0], self.labels = 0, 0, {}
        (first_tick, first_ns), (last_tick, last_ns) = self._origin, self._now()
        self._origin, ns_per_tick = (last_tick, last_ns), (last_ns - first_ns) / max(last_tick - first_tick, 1)
        if count > MOST_RECORDS:
            warn(f"The timeline has only the first {MOST_RECORDS} of {count} kernel runs. Profile a shorter stretch.")
        timeline.thread_names.update(support.worker_names)
        for address, thread, start, end in rows:
            if (label := labels.get(address)) is not None:
                times = first_ns + round((start - first_tick) * ns_per_tick), round((end - start) * ns_per_tick)
                # The identifier is a C long, which on Windows fills only half of the register.
                yield timeline.Span(label.name, "kernel", *times, ctypes.c_ulong(thread).value, label.details)


@cache
def _log() -> _Log:
    return immortal(_Log())


class _LoggingWriter(ProgramWriter):
    def __init__(self, module: ProgramModule, name: str, labels: list[_Label]) -> None:
        self.program_name, self.labels = name, labels
        super().__init__(module)

    def _leaf_step(self, step: LeafStep) -> float:
        self.current = step
        if not isinstance(step, Call):
            return super()._leaf_step(step)
        label = self._label_or_null()
        start = self.emit(self.scope, f"call i64 {self.imported(_log().library['ticks'])}()")
        work = super()._leaf_step(step)
        self.scope.lines.append(f"call void {self.imported(_log().library['record'])}(ptr {label}, i64 {start})")
        return work

    def _label_or_null(self) -> str:
        step, scope = self.current, self.scope
        kind = step.primitive.name if isinstance(step, Call) else "copy" if isinstance(step, Copy) else "kernel"
        lines = short_places(step_places(step))
        writes = " ".join(buffer.aval.str_short(True) for buffer in outside_buffers(step)[1] if buffer.aval)
        details = {"function": self.program_name, "lines": " ".join(lines), "writes": writes}
        self.labels.append(_Label(" ".join([kind, *lines[:3]]), details))
        counter = self.parts.slot("i64", 1, 8, ["store i64 0, ptr {0}"])
        runs = self.emit(scope, f"add i64 {self.emit(scope, f'load i64, ptr {counter}')}, 1")
        scope.lines.append(f"store i64 {runs}, ptr {counter}")
        wanted = self.emit(scope, f"icmp ule i64 {runs}, {RUNS_RECORDED}")
        return self.emit(scope, f"select i1 {wanted}, ptr {self.imported(self.labels[-1])}, ptr null")

    def _launch(self, function: str, operands: Sequence[Buffer | str], steps: int, shares: int) -> None:
        self.pass_pointers(operands)
        job = self.parts.slot("ptr", 3, 24)
        for field, value in enumerate((function, "%buffers", self._label_or_null())):
            place = self.emit(self.scope, f"getelementptr ptr, ptr {job}, i64 {field}")
            self.scope.lines.append(f"store ptr {value}, ptr {place}")
        self.run_shares(self.imported(_log().library["timed"]), job, steps, shares)


class LoggingExecutable(CpuExecutable):
    """An executable that puts its kernels and library calls on the timeline."""

    def __init__(self, program: ClosedJaxpr, name: str, donated: tuple[int, ...] = ()) -> None:
        labels: list[_Label] = []
        loaded = compile_program(program, name, donated, lambda module: _LoggingWriter(module, name, labels))
        super().__init__(loaded, program.out_avals)
        self._labels = {id(label): label for label in labels}

    def run(self, inputs: list[np.ndarray], donated: Iterable[ConcreteArray] = ()) -> list[np.ndarray]:
        _log().labels.update(self._labels)
        return super().run(inputs, donated)
