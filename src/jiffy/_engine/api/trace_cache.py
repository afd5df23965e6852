"""Where a function's traces are kept, so that they last as long as the function and no longer.

Traces belong to the function, not to one wrapper of it, so `jit(f)(x)` in a loop compiles once. A trace can refer back
to its function, through a callback, a derivative rule or a static argument. A table with weak keys would then keep both
for ever, so where it can the function itself owns its traces, and the garbage collector sees an ordinary cycle.

A method or a callable object may have changed since it was last wrapped. Each wrapper of one traces it anew, and takes
over only the compiled code of an earlier trace that came out the same.
"""

import weakref
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from jiffy._engine.base import BoundedCache
from jiffy._engine.core import ShapedArray
from jiffy._engine.trees.structure import PyTreeDef

SIGNATURES_KEPT = 2048  # Per function. The oldest is dropped first.


class Signature(NamedTuple):
    """Everything that a trace depends on, apart from the function."""

    in_tree: PyTreeDef
    avals: tuple[ShapedArray, ...]
    statics: tuple[Any, ...]  # Of `Static`.
    trace_key: int
    axes: Any


class Traces(BoundedCache[Any, Any]):
    """One function's traces by signature, oldest first."""

    __slots__ = ("owner", "misses", "__weakref__")

    def __init__(self, owner: weakref.ref[Any] | None = None) -> None:
        super().__init__(SIGNATURES_KEPT)
        self.owner, self.misses = owner, 0
        _everything[id(self)] = self

    def clear(self) -> None:
        super().clear()
        self.misses = 0

    def __reduce__(self) -> Any:
        return type(None), ()  # A function that is pickled by value leaves its traces behind.


_everything: weakref.WeakValueDictionary[int, Traces] = weakref.WeakValueDictionary()
_of_methods: weakref.WeakValueDictionary[tuple[int, int], Traces] = weakref.WeakValueDictionary()
_of_objects: weakref.WeakKeyDictionary[Any, Traces] = weakref.WeakKeyDictionary()


def kept_on(function: Any, attribute: str) -> Traces:
    traces = vars(function).get(attribute)
    if traces is None or traces.owner() is not function:  # `functools.wraps` copies attributes.
        traces = vars(function)[attribute] = Traces(weakref.ref(function))
    return traces


def has_state(function: Any) -> bool:
    """Whether it is a method or a user's object, whose attributes a new wrapper must read afresh."""
    if type(function) is partial:
        return has_state(function.func)
    return type(function) is not FunctionType and type(function).__module__.partition(".")[0] != "jiffy"


def traces_of(function: Any) -> Traces:
    """The caller must keep `function` alive for as long as it keeps the result."""
    home = getattr(type(function).__call__, "__module__", "")  # A class's own `__module__` is its public path.
    is_our_wrapper = home.startswith("jiffy._engine.api.") and not has_state(function) and hasattr(function, "__dict__")
    if type(function) in (FunctionType, partial) or is_our_wrapper:
        return kept_on(function, "_jiffy_traces")
    fresh = Traces()
    if type(function) is MethodType:  # A new object at each access, so its traces live while some wrapper does.
        return _of_methods.setdefault((id(function.__self__), id(function.__func__)), fresh)
    with suppress(TypeError):  # It cannot be hashed or weakly referenced.
        return _of_objects.setdefault(function, fresh)
    return fresh


def forget_all() -> None:
    for reference in _everything.valuerefs():
        if (traces := reference()) is not None:
            traces.clear()
