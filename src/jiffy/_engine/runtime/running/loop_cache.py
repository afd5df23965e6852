"""The compiled code of eager loops, by the structure of their programs, so that a fresh lambda compiles nothing."""

from collections.abc import Callable, Hashable
from typing import Any

from jiffy._engine.backends.interface import Executable
from jiffy._engine.base import BoundedCache
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.transforms.equality import running_parameters, structure

LOOPS_KEPT = 512
# Code that calls a Python function, or has an array built in, keeps that alive. No owner says when it is dead, so only
# the latest few of these stay.
LOOPS_WITH_OBJECTS_KEPT = 8

_plain: BoundedCache[Hashable, Executable] = BoundedCache(LOOPS_KEPT)
_with_objects: BoundedCache[Hashable, Executable] = BoundedCache(LOOPS_WITH_OBJECTS_KEPT)


def _holds_objects(value: Any) -> bool:
    if isinstance(value, ClosedJaxpr):
        parameters = (item for eqn in value.eqns for item in running_parameters(eqn).values())
        return bool(value.consts) or any(map(_holds_objects, parameters))
    if type(value) in (tuple, list):
        return any(map(_holds_objects, value))
    return callable(value) and not isinstance(value, type)


def find(program: ClosedJaxpr, compile_it: Callable[[], Executable], variant: Hashable) -> Executable:
    """The executable of an equal program that was compiled as the same `variant`, or else `compile_it()`."""
    key = structure(program), variant
    if found := _plain.renewed(key) or _with_objects.renewed(key):
        return found
    return (_with_objects if _holds_objects(program) else _plain).add(key, compile_it())


def clear() -> None:
    _plain.clear()
    _with_objects.clear()
