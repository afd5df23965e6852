"""Names that users give to parts of their programs. They label the profiler's timeline and change no result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, TypeVar, cast

from jiffy._engine.base import timeline

F = TypeVar("F", bound=Callable[..., Any])


class named_scope(ContextDecorator):
    """A context manager, or decorator, that names the time spent running or tracing its block."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"named_scope needs a string, but got a {type(name).__name__}.")
        self._span = timeline.span(name, "scope")

    def _recreate_cm(self) -> named_scope:  # Each call of a decorated function needs its own start time.
        return named_scope(self._span.name)

    def __enter__(self) -> None:
        self._span.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._span.__exit__()


def named_call(fun: F, *, name: str | None = None) -> F:
    """`fun`, run inside a `named_scope`."""
    label = fun.__name__ if name is None else name

    @functools.wraps(fun)
    def named(*args: Any, **kwargs: Any) -> Any:
        with timeline.span(label, "scope"):
            return fun(*args, **kwargs)

    return cast(F, named)
