"""`checking_leaks`: finding the tracers that outlive their transformation, before anything uses them."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import wraps
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

from jiffy._engine.base import here, settings
from jiffy._engine.base.errors import UnexpectedTracerError
from jiffy._engine.core import ClosedJaxpr, state
from jiffy._engine.core.jaxpr import JaxprEqn
from jiffy._engine.core.staging import StagingTrace
from jiffy._engine.core.tracing import Trace, Tracer
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace

F = TypeVar("F", bound=Callable[..., Any])


class _Watched(threading.local):
    def __init__(self) -> None:
        self.traces: list[weakref.ref[Trace]] = []


_watched = _Watched()


def watch() -> None:
    """Call this when a user's function is about to run under the current trace."""
    if settings.check_tracer_leaks:
        _watched.traces.append(weakref.ref(state.trace))


def leak_checked(transformation: F) -> F:
    """Make a function raise if a tracer of a trace that was watched during its call is still in a user's hands."""

    @wraps(transformation)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not settings.check_tracer_leaks:
            return transformation(*args, **kwargs)
        outer, _watched.traces = _watched.traces, []
        try:
            result = transformation(*args, **kwargs)
        finally:
            own, _watched.traces = _watched.traces, outer
        if any(reference() for reference in own):
            _refuse_survivors(own)
        return result

    return cast(F, checked)


def _refuse_survivors(references: list[weakref.ref[Trace]]) -> None:
    gc.collect()
    finished = {reference() for reference in references} - {None, *_unfinished()}
    tracers = [x for x in gc.get_referrers(*finished) if isinstance(x, Tracer) and x._trace in finished]
    if not tracers:
        return
    # A recorded derivative rule may close over tracers, which are given new values when it runs.
    fields = {JaxprEqn: "params", ClosedJaxpr: "consts", StagingTrace: "constants", PartialEvalTrace: "constants"}
    rightful = _reachable(getattr(x, fields[type(x)]) for x in gc.get_objects() if type(x) in fields)
    for tracer in tracers:
        holders = [id(x) for x in gc.get_referrers(tracer) if x is not tracers]
        if not holders or not rightful.issuperset(holders):
            problem = f"{tracer._origin()} leaked out of its transformation"
            raise UnexpectedTracerError(f"{here()}: {problem}. {tracer._escape_routes()}")


def _unfinished() -> Iterable[Trace]:
    trace: Any = state.trace
    while trace is not None:
        yield trace
        trace = getattr(trace, "parent", None)


def _reachable(roots: Iterable[Any]) -> set[int]:
    """The ids of what these hold, short of traces, classes and modules' variables."""
    pending, seen = list(roots), set()
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(item, (type, ModuleType, Trace)):
            seen.add(id(item))
            is_function = type(item) is FunctionType
            pending += (item.__closure__, item.__defaults__, item.__dict__) if is_function else gc.get_referents(item)
    return seen
