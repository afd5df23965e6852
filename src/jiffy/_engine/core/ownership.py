"""Results that are the caller's own, so that deleting or donating one touches no other array.

Library functions skip work that would change nothing, and so may end up with an operand as their result. It then needs
an object of its own. It needs no memory of its own: compiled code overwrites only memory that nothing else shares.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from sys import getrefcount
from typing import Any, TypeVar, cast

from jiffy._engine.core.concrete import ConcreteArray, deleted
from jiffy._engine.core.deferred import DeferredArray
from jiffy._engine.core.tracing import eval_trace, state

F = TypeVar("F", bound=Callable[..., Any])


def _references_to_a_local() -> int:
    """What `getrefcount` gives for an object that one local variable holds. It depends on the version of Python."""
    local = object()
    return getrefcount(local)


_UNSHARED = _references_to_a_local()
_ON_THE_CPU = ConcreteArray, DeferredArray


def renewed(result: Any) -> Any:
    """An array, or lists and tuples of them, with a new object for each array."""
    if isinstance(result, ConcreteArray):
        if result.is_deleted():
            raise deleted(result.aval)
        # A program that is being recorded tells its constants apart by identity, and would hold this one twice.
        return result.__copy__() if state.trace is eval_trace or state.evaluate_constants else result
    if isinstance(result, (list, tuple)):
        return getattr(result, "_make", type(result))(map(renewed, result))
    return result


def fresh_results(function: F) -> F:
    """Make a function return no array that is an operand, is kept elsewhere, or is another of its results."""

    @wraps(function)
    def with_fresh_results(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        # Counting references costs less than searching the arguments, and sees into lists and closures too.
        if type(result) in _ON_THE_CPU and getrefcount(result) <= _UNSHARED:
            return result
        return renewed(result)

    return cast(F, with_fresh_results)
