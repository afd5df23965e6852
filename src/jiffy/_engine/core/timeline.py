"""Timed spans for the profiler. Hot paths test `timeline.active` first, and then cost nothing while it is off."""

from __future__ import annotations

import threading
import time
from typing import Any, NamedTuple


class Span(NamedTuple):
    name: str
    category: str
    start_ns: int
    duration_ns: int
    thread: threading.Thread
    details: dict[str, Any]


active = False
_spans: list[Span] = []


def start() -> None:
    global active
    _spans.clear()
    active = True


def stop() -> list[Span]:
    global active
    active = False
    recorded = _spans.copy()
    _spans.clear()
    return recorded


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
            thread = threading.current_thread()
            _spans.append(Span(self.name, self.category, self.start_ns, duration, thread, self.details or {}))
