"""`progress`: bars for the compiled loops that are running."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jiffy._engine.backends.cpu import polling
from jiffy._engine.base.source import file_and_line


class _Run:
    """One run of one loop. It gets a bar once it has lasted long enough."""

    def __init__(self, first: polling.Reading) -> None:
        self.first = self.latest = first
        self.start = time.monotonic()
        self.bar: Any = None

    def is_continued_by(self, reading: polling.Reading) -> bool:
        source, value, limit = self.latest
        return reading.source is source and reading.limit == limit and reading.value >= value


class _Display:
    def __init__(self, make_bar: Any, delay: float, options: dict[str, Any]) -> None:
        self.make_bar, self.delay, self.options = make_bar, delay, options
        self.runs: dict[int, list[_Run]] = {}  # By thread, outermost first.

    def __call__(self, readings: Sequence[polling.Reading]) -> None:
        runs, kept = self.runs.setdefault(threading.get_ident(), []), 0
        for run, reading in zip(runs, readings):
            if not run.is_continued_by(reading):
                break
            kept += 1
            if reading.value != run.latest.value:  # The loops inside it have started again.
                break
        # An outermost loop that gives way to another without having ended was stopped by an exception.
        self._close(runs, kept, finished=kept > 0 or not readings)
        runs += map(_Run, readings[kept:])
        for depth, (run, reading) in enumerate(zip(runs, readings)):
            run.latest = reading
            if run.bar is None and time.monotonic() - run.start >= self.delay:
                run.bar = self._bar(run, depth)
            if run.bar is not None:
                run.bar.update(reading.value - run.bar.n)

    def _bar(self, run: _Run, depth: int) -> Any:
        source, value, limit = run.latest
        file, line = file_and_line(source) if source else ("loop", 0)
        own = {"desc": f"{os.path.basename(file)}:{line}", "unit": "step", "leave": depth == 0, "miniters": 0}
        return self.make_bar(**own | self.options, total=limit, initial=value)

    def _close(self, runs: list[_Run], kept: int, finished: bool) -> None:
        while len(runs) > kept:
            if (bar := runs.pop().bar) is not None:
                if finished and bar.total is not None:
                    bar.update(bar.total - bar.n)
                bar.close()

    def abandon(self) -> None:
        for runs in list(self.runs.values()):
            self._close(runs, 0, finished=False)


@contextmanager
def progress(*, delay: float = 0.5, **options: Any) -> Iterator[None]:
    """Show a bar for each compiled `scan` or `fori_loop` on the CPU that runs for longer than `delay` seconds.

    It covers every thread, and compiles nothing again. Other options, such as `desc` or `file`, go to tqdm.
    """
    from tqdm.auto import tqdm

    # tqdm refuses a bad option now, and not in the middle of a loop.
    tqdm(**options | {"delay": float("inf"), "leave": False}, total=0, initial=0).close()
    display = _Display(tqdm, float(delay), options)
    polling.listeners.append(display)
    try:
        yield
    finally:
        polling.listeners.remove(display)
        display.abandon()
