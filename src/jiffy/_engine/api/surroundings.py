"""Reusing the trace of a function that `jit` does not own, such as the body of an eager loop.

Its user expects it to see today's values of its globals and its closure. So a trace is reused only while all that the
function can name is what it was. If any of that could change unseen, the function is traced every time.
"""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from jiffy._engine.api.trace_cache import kept_on
from jiffy._engine.base import settings
from jiffy._engine.core import ConcreteArray, state
from jiffy._engine.core.deferred import DeferredArray

T = TypeVar("T")

MOST_OBJECTS = 200  # Looking at more would cost about as much as tracing.
_IMMUTABLE = {
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    CodeType,
    ConcreteArray,
    DeferredArray,
    np.ufunc,
}
_REACH_OUTSIDE = {"open", "input", "eval", "exec", "globals", "vars", "getattr", "__import__"}
_IMPORT = dis.opmap["IMPORT_NAME"]


class _Opaque(Exception):
    """The function reads something that could change unseen."""


def traced_once(function: Any, signature: Hashable, trace: Callable[[], T]) -> T:
    """`trace()`, or what it gave before for this function and signature. What tracing itself changed is no change."""
    if type(function) is not FunctionType:
        return trace()
    key = signature, settings.trace_key, state.axes, state.evaluate_constants
    traces = kept_on(function, "_jiffy_bodies")
    if (found := traces.pop(key, None)) is not None:
        now = _surroundings(function)
        if now is not None and len(now) == len(found[0]) and all(map(operator.is_, now, found[0])):
            return traces.add(key, found)[1]
    traced = trace()
    if (now := _surroundings(function)) is not None:
        traces.add(key, (now, traced))
    return traced


def _surroundings(function: FunctionType) -> list[Any] | None:
    """Every object that the function can reach by name, in a fixed order."""
    found: list[Any] = []
    entered: set[tuple[int, int]] = set()

    def visit(value: Any, names: list[str]) -> None:
        """`names` are those that the function which reached it may look up."""
        if value is not function:  # It owns the list, and must not be kept alive by it.
            found.append(value)
        if type(value) is FunctionType:
            names = []
        if _is_constant(value) or (place := (id(value), hash(tuple(names)))) in entered:
            return
        entered.add(place)
        if type(value) is FunctionType:
            names = list(dict.fromkeys(_names(value.__code__)))
            parts = [space[name] for space in (value.__globals__, vars(value)) for name in names if name in space]
            parts += [cell.cell_contents for cell in value.__closure__ or ()]
            parts += [value.__code__, value.__defaults__, value.__kwdefaults__]
        elif type(value) is ModuleType and "__getattr__" not in vars(value):
            parts = [vars(value)[name] for name in names if name in vars(value)]
        elif type(value).__module__ == "jiffy._recipes":
            parts = [value.func]
        elif type(value) in (tuple, list, dict):
            parts = [*value, *value.values()] if type(value) is dict else value
        else:
            raise _Opaque
        if len(found) + len(parts) > MOST_OBJECTS:
            raise _Opaque
        for part in parts:
            visit(part, names)
        found.append(None)

    try:
        visit(function, [])
    except (_Opaque, ValueError):  # The second is from a cell that is empty.
        return None
    return found


def _names(code: CodeType) -> Iterator[str]:
    if _IMPORT in code.co_code[::2] or not _REACH_OUTSIDE.isdisjoint(code.co_names):
        raise _Opaque
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names(constant)


def _is_constant(value: Any) -> bool:
    if type(value) in _IMMUTABLE or isinstance(value, (np.number, np.dtype)):
        return True
    if type(value) is BuiltinFunctionType:
        return value.__module__ in ("math", "_operator")
    # One of jiffy's modules, or a function that stands in one under its own name and so wraps nothing of a user's.
    home = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", None) or "")
    is_ours = home is not None and str(home.__package__).partition(".")[0] == "jiffy"
    return is_ours and (home is value or vars(home).get(getattr(value, "__name__", "")) is value)
