"""The compiled code of eager loops, by the structure of their programs, so that a fresh lambda compiles nothing."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.transforms.programs import running_parameters, structure

LOOPS_KEPT = 512
# Code that calls a Python function, or has an array built in, keeps that alive. No owner says when it is dead, so only
# the latest few of these stay.
LOOPS_WITH_OBJECTS_KEPT = 8

_plain: dict[Hashable, Any] = {}
_with_objects: dict[Hashable, Any] = {}
_lock = threading.Lock()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _holds_objects(value: Any) -> bool:
    if isinstance(value, ClosedJaxpr):
        parameters = (item for eqn in value.eqns for item in running_parameters(eqn).values())
        return bool(value.consts) or any(map(_holds_objects, parameters))
    if type(value) in (tuple, list):
        return any(map(_holds_objects, value))
    return callable(value) and not isinstance(value, type)


def find(program: ClosedJaxpr, compile_it: Callable[[], Any], variant: Hashable) -> Any:
    """The executable of an equal program that was compiled as the same `variant`, or else `compile_it()`."""
    key = structure(program), variant
    with _lock:
        for table in (_plain, _with_objects):
            if (executable := table.pop(key, None)) is not None:
                table[key] = executable
                return executable
    executable = compile_it()
    table, most = (_with_objects, LOOPS_WITH_OBJECTS_KEPT) if _holds_objects(program) else (_plain, LOOPS_KEPT)
    with _lock:
        table[key] = executable
        if len(table) > most:
            del table[next(iter(table))]
    return executable


def clear() -> None:
    with _lock:
        _plain.clear()
        _with_objects.clear()
