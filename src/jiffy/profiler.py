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
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from jiffy._engine.base import timeline
from jiffy._memory_profile import device_memory_profile, save_device_memory_profile
from jiffy._naming import publish_all as _publish_all

__all__ = [
    "ProfileOptions", "StepTraceAnnotation", "TraceAnnotation", "annotate_function", "device_memory_profile",
    "save_device_memory_profile", "start_trace", "stop_trace", "trace",
]  # fmt: skip

_destinations: list[Path] = []
_level = 2


@dataclass(slots=True)
class ProfileOptions:
    """`host_tracer_level` 0 keeps nothing, 1 annotations and scopes, and 2 or more everything. `session_id` names the
    profile's folder. The other options are for what jiffy does not record, and changing one is an error.
    """

    host_tracer_level: int = 2
    session_id: str = ""
    python_tracer_level: int = 0
    enable_hlo_proto: bool = False
    include_dataset_ops: bool = False
    duration_ms: int = 0
    advanced_configuration: dict[str, Any] = field(default_factory=dict)


def _check_options(options: ProfileOptions) -> None:
    for option in fields(ProfileOptions)[2:]:
        if getattr(options, option.name):
            raise NotImplementedError(f"The profiler does not support the option {option.name}.")


def start_trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: ProfileOptions | None = None,
) -> None:
    """Start recording. `stop_trace` writes `log_dir/plugins/profile/TIME/HOST.trace.json.gz`."""
    global _level
    if create_perfetto_link:
        raise NotImplementedError("create_perfetto_link is not supported. Open the file in ui.perfetto.dev instead.")
    _check_options(options := profiler_options or ProfileOptions())
    if timeline.active:
        raise RuntimeError("A profile is already being recorded. Call stop_trace() first.")
    # Made now, so that a folder that cannot be written is found before the work is done and not after.
    profiles = Path(log_dir).absolute() / "plugins" / "profile"
    folder = profiles / (options.session_id or time.strftime("%Y_%m_%d_%H_%M_%S"))
    if folder.exists():
        folder = profiles / f"{folder.name}_{time.time_ns() % 10**9:09}"
    folder.mkdir(parents=True)
    _destinations[:] = [folder / f"{socket.gethostname()}.trace.json.gz"]
    if create_perfetto_trace:
        _destinations.append(folder / "perfetto_trace.json.gz")
    _level = options.host_tracer_level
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
    spans = [span for span in timeline.stop() if _level >= (1 if span.category in ("user", "scope") else 2)]
    document = json.dumps({"displayTimeUnit": "ns", "traceEvents": list(_events(spans))})
    for path in _destinations:
        path.write_bytes(gzip.compress(document.encode()))


@contextmanager
def trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: ProfileOptions | None = None,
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


_publish_all(globals())
