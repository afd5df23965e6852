"""Recording where time goes, as a timeline that https://ui.perfetto.dev opens."""

from __future__ import annotations

import functools
import gzip
import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jiffy._engine.base import timeline

__all__ = ["StepTraceAnnotation", "TraceAnnotation", "annotate_function", "start_trace", "stop_trace", "trace"]

_destinations: list[Path] = []


def start_trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: Any = None,
) -> None:
    """Start recording. `stop_trace` writes `log_dir/plugins/profile/TIME/HOST.trace.json.gz`."""
    if create_perfetto_link:
        raise NotImplementedError("create_perfetto_link is not supported. Open the file in ui.perfetto.dev instead.")
    if profiler_options is not None:
        raise NotImplementedError("The profiler has no options.")
    if timeline.active:
        raise RuntimeError("A profile is already being recorded. Call stop_trace() first.")
    # Made now, so that a folder that cannot be written is found before the work is done and not after.
    profiles = Path(log_dir).absolute() / "plugins" / "profile"
    folder = profiles / time.strftime("%Y_%m_%d_%H_%M_%S")
    if folder.exists():
        folder = profiles / f"{folder.name}_{time.time_ns() % 10**9:09}"
    folder.mkdir(parents=True)
    _destinations[:] = [folder / f"{socket.gethostname()}.trace.json.gz"]
    if create_perfetto_trace:
        _destinations.append(folder / "perfetto_trace.json.gz")
    timeline.start()


def _events(spans: list[timeline.Span]) -> Iterator[dict[str, Any]]:
    """The spans in Chrome's trace event format, whose times are microseconds."""
    pid = os.getpid()
    origin = min((span.start_ns for span in spans), default=0)
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "jiffy"}}
    # Viewers want small numbers.
    numbers = {thread: n for n, thread in enumerate(dict.fromkeys(span.thread for span in spans), 1)}
    for thread, number in numbers.items():
        name = timeline.thread_names.get(thread, f"thread {number}")
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": number, "args": {"name": name}}
    for span in sorted(spans, key=lambda span: span.start_ns):
        yield {
            "ph": "X",
            "name": span.name,
            "cat": span.category,
            "pid": pid,
            "tid": numbers[span.thread],
            "ts": (span.start_ns - origin) / 1e3,
            "dur": span.duration_ns / 1e3,
            "args": {name: str(value) for name, value in span.details.items()},
        }


def stop_trace() -> None:
    """Stop recording and write the timeline."""
    if not timeline.active:
        raise RuntimeError("No profile is being recorded. Call start_trace() first.")
    document = json.dumps({"displayTimeUnit": "ns", "traceEvents": list(_events(timeline.stop()))})
    for path in _destinations:
        path.write_bytes(gzip.compress(document.encode()))


@contextmanager
def trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: Any = None,
) -> Iterator[None]:
    """Record a `with` block, between `start_trace` and `stop_trace`."""
    start_trace(log_dir, create_perfetto_link, create_perfetto_trace, profiler_options)
    try:
        yield
    finally:
        stop_trace()


class TraceAnnotation(timeline.span):
    """A context manager that puts its block on the timeline, with a name and any details."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        super().__init__(str(name), "user", kwargs)


class StepTraceAnnotation(TraceAnnotation):
    """An annotation for one step of a loop. Give it `step_num`."""


def annotate_function(func: Callable[..., Any], name: str | None = None, **decorator_kwargs: Any) -> Callable[..., Any]:
    """Wrap a function so that each call is on the timeline."""
    label = name or getattr(func, "__qualname__", None) or repr(func)

    @functools.wraps(func)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        with TraceAnnotation(label, **decorator_kwargs):
            return func(*args, **kwargs)

    return annotated
