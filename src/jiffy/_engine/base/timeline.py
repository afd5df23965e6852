"""Timed spans for the profiler. Hot paths test `timeline.active` first, and then cost nothing while it is off."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Span(NamedTuple):
    name: str
    category: str
    start_ns: int
    duration_ns: int
    thread: int  # As from `threading.get_ident`.
    details: dict[str, Any]


active = False
thread_names: dict[int, str] = {}
collectors: list[Callable[[], Iterable[Span]]] = []  # Each gives, and forgets, what a back end has logged by itself.
_spans: list[Span] = []


def _take_spans() -> list[Span]:
    recorded = _spans.copy()
    _spans.clear()
    return recorded + [span for collect in collectors for span in collect()]


def start() -> None:
    global active
    _take_spans()
    thread_names.clear()
    active = True


def stop() -> list[Span]:
    global active
    active = False
    return _take_spans()


class span:
    """Record how long a `with` block takes, if a profile is being taken."""

    __slots__ = ("name", "category", "details", "start_ns")

    def __init__(self, name: str, category: str, details: dict[str, Any] | None = None) -> None:
        self.name, self.category, self.details = name, category, details

    def __enter__(self) -> span:
        self.start_ns = time.perf_counter_ns()
        return self

    def __exit__(self, *exception: object) -> None:
        if active:
            duration = time.perf_counter_ns() - self.start_ns
            thread = threading.get_ident()
            thread_names[thread] = threading.current_thread().name
            _spans.append(Span(self.name, self.category, self.start_ns, duration, thread, self.details or {}))
