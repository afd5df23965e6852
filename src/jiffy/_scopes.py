"""Names that users give to parts of their programs. They label the profiler's timeline and change no result."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from jiffy._engine.base import timeline

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Scope:
    name: str


@dataclass(frozen=True)
class Transform:
    name: str


@dataclass(frozen=True)
class NameStack:
    """Nested names, outermost first. As text, a transform wraps what follows it: `model/jvp(layer)`."""

    stack: tuple[Scope | Transform, ...] = ()

    def extend(self, name: str) -> NameStack:
        return NameStack((*self.stack, Scope(name)))

    def transform(self, transform_name: str) -> NameStack:
        return NameStack((*self.stack, Transform(transform_name)))

    def __getitem__(self, part: slice) -> NameStack:
        return NameStack(self.stack[part])

    def __len__(self) -> int:
        return len(self.stack)

    def __add__(self, other: NameStack | str) -> NameStack:
        """An equation's `name_stack` is a string."""
        if isinstance(other, str):
            return self.extend(other) if other else self
        return NameStack(self.stack + other.stack)

    def __str__(self) -> str:
        parts: list[str] = []
        for entry in reversed(self.stack):
            parts = (
                [entry.name, *parts] if type(entry) is Scope else [f"{entry.name}({''.join(parts[:1])})", *parts[1:]]
            )
        return "/".join(parts)


class _Current(threading.local):
    names = NameStack()


current = _Current()


class named_scope(ContextDecorator):
    """A context manager, or decorator, that names the time spent running or tracing its block."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"named_scope needs a string, but got a {type(name).__name__}.")
        self._span = timeline.span(name, "scope")

    def _recreate_cm(self) -> named_scope:  # Each call of a decorated function needs its own start time.
        return named_scope(self._span.name)

    def __enter__(self) -> None:
        current.names = current.names.extend(self._span.name)
        self._span.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._span.__exit__()
        current.names = current.names[:-1]


def named_call(fun: F, *, name: str | None = None) -> F:
    """`fun`, run inside a `named_scope`."""
    label = fun.__name__ if name is None else name

    @functools.wraps(fun)
    def named(*args: Any, **kwargs: Any) -> Any:
        with named_scope(str(label)):
            return fun(*args, **kwargs)

    return cast(F, named)
