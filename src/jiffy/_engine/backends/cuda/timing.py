"""Timing each step of a program on the card, between two events, for `explain` and the timeline.

A program that is timed is launched step by step, with no graphs.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from jiffy._engine.backends.cuda.actions import Action, Addresses, Pauses
from jiffy._engine.backends.cuda.codegen.launches import Launch
from jiffy._engine.base import timeline
from jiffy._engine.base.source import warn
from jiffy._engine.compiler.loops import reports
from jiffy._engine.compiler.loops.reports import RUNS_RECORDED, StepReport
from jiffy._engine.compiler.loops.schedule import Call, Kernel, Loop, all_steps, nests_in, reads_and_writes

MOST_READINGS = 50_000  # Of one program in one profile. Each holds two of the driver's events.


def _flops(steps: Sequence[Any]) -> int:
    """A loop whose length is not known counts once, and a branch as its costliest case."""
    total = 0
    for step in steps:
        if isinstance(step, Kernel):
            total += sum(map(reports.nest_flops, nests_in(step.body)))
        elif type(step) is Loop:
            total += _flops(step.test + step.body) * (1 if step.trips is None else step.trips)
        else:
            total += max(map(_flops, getattr(step, "branches", ())), default=0)
    return total


def _describe(step: Any) -> StepReport:
    steps = step.steps if type(step) is Launch else [step]
    reads, writes = ({b.home: b for each in all_steps(steps) for b in reads_and_writes(each)[n]} for n in range(2))
    moved = sum(home.nbytes for home in (*reads, *writes))
    names = reports.type_names(reads.values()), reports.type_names(writes.values())
    report = StepReport("copy", reports.step_places(*steps), *names, moved, _flops(steps), 1, 1, "")
    if type(step) is not Launch:
        return report._replace(kind=step.primitive.name) if type(step) is Call else report
    threads, why = step.blocks * step.threads, next((k.why_apart for k in reports.kernels_in(*steps)), "")
    return report._replace(kind="kernel", vector_width=step.threads, shares=threads, threads=threads, why_apart=why)


class Clock:
    """One program's."""

    def __init__(self, runtime: Any, name: str) -> None:
        self.runtime, self.name = runtime, name
        self.steps: list[StepReport] = []
        self.runs: Counter[int] = Counter()  # By step, in the latest call.
        self.readings: list[tuple[int, Any, Any]] = []
        self.missed = 0

    def timed(self, step: Any, action: Action) -> Action:
        number = len(self.steps)
        self.steps.append(_describe(step))

        def run(addresses: Addresses) -> Pauses:
            self.runs[number] += 1
            is_wanted, has_room = self.runs[number] <= RUNS_RECORDED, len(self.readings) < MOST_READINGS
            self.missed += is_wanted and not has_room
            start = self.runtime.timed_mark() if is_wanted and has_room else None
            yield from action.run(addresses) or ()
            if start is not None:
                self.readings.append((number, start, self.runtime.timed_mark()))

        return Action(run)

    def begin_call(self) -> None:
        self.runs.clear()

    def _finished_readings(self) -> list[tuple[int, Any, Any]]:
        self.runtime.synchronize()
        readings, self.readings = self.readings, []
        return readings

    def latest_call(self) -> list[StepReport]:
        """The runs that were timed stand for the others."""
        times: list[list[float]] = [[] for _ in self.steps]
        with self.runtime.lock:
            for number, start, end in self._finished_readings():
                times[number].append(self.runtime.seconds_between(start, end))
        return [
            step._replace(runs=self.runs[n], seconds=sum(times[n]) * self.runs[n] / max(len(times[n]), 1))
            for n, step in enumerate(self.steps)
        ]


class TimelineClock(Clock):
    """Puts its readings on the profiler's timeline, where each card has a row."""

    def begin_call(self) -> None:
        super().begin_call()
        _have_run[self] = None

    def spans(self) -> Iterator[timeline.Span]:
        runtime, row = self.runtime, id(self.runtime)
        timeline.thread_names[row] = f"cuda:{runtime.number}"
        if self.missed:
            warn(f"The timeline lacks the last {self.missed} kernel runs of {self.name}. Profile a shorter stretch.")
        with runtime.lock:
            readings, self.missed = self._finished_readings(), 0
            now = runtime.timed_mark()  # The card is idle, so this ties its clock to the host's.
            runtime.synchronize()
            now_ns = time.perf_counter_ns()
            times = [(runtime.seconds_between(a, now), runtime.seconds_between(a, b)) for _, a, b in readings]
        for (number, _, _), (ago, seconds) in zip(readings, times):
            step = self.steps[number]
            lines = reports.short_places(step.places)
            details = {"function": self.name, "lines": " ".join(lines), "writes": " ".join(step.writes)}
            name, start = " ".join([step.kind, *lines[:3]]), now_ns - round(ago * 1e9)
            yield timeline.Span(name, "kernel", start, round(seconds * 1e9), row, details)


_have_run: dict[TimelineClock, None] = {}


def _collect() -> list[timeline.Span]:
    clocks = list(_have_run)
    _have_run.clear()
    return [span for clock in clocks if not clock.runtime.is_lost for span in clock.spans()]


timeline.collectors.append(_collect)
