"""Library functions of many steps, which eager mode compiles whole when their operands are large."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from jiffy._engine.base import settings
from jiffy._engine.core import Array
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.jaxpr import is_computing

F = TypeVar("F", bound=Callable[..., Any])

_SETTINGS = (str, bool, type, np.dtype, type(None))
_DATA = (Array, np.ndarray, np.number, int, float, complex)


def _size(value: Any) -> int:
    first = value[0] if type(value) in (list, tuple) and value else value
    return first.size if isinstance(first, (Array, np.ndarray)) else 0


def _is_data(value: Any) -> bool:
    return all(isinstance(x, _DATA) for x in (value if type(value) in (list, tuple) else [value]))


def _is_fixed(value: Any) -> bool:
    return all(map(_is_fixed, value)) if type(value) is tuple else isinstance(value, (*_SETTINGS, int, float))


def compiled_when_large(measured: str, static: str = "", cost: int = 1) -> Callable[[F], F]:
    """`measured` names the argument whose size counts, `cost` times over, and `static` those that tracing must know.

    Only the types of the arguments decide, so that one call always gives the same bits.
    """
    smallest, known = LARGE // cost, static.split()

    def decorate(function: F) -> F:
        position = function.__code__.co_varnames.index(measured)

        @cache
        def compiled() -> tuple[inspect.Signature, Callable[..., Any]]:
            from jiffy._engine.api.compiling.jit import jit

            signature = inspect.signature(function)

            def run(fixed: tuple[tuple[str, Any], ...], data: dict[str, Any]) -> Any:
                given = inspect.BoundArguments(signature, dict(fixed) | data)  # type: ignore[arg-type]
                return function(*given.args, **given.kwargs)

            run.__name__ = function.__name__
            return signature, jit(run, static_argnums=0)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            size = _size(args[position] if position < len(args) else kwargs.get(measured))
            if type(size) is not int or size < smallest or not (settings.defer and is_computing()):
                return function(*args, **kwargs)
            signature, jitted = compiled()
            given = signature.bind(*args, **kwargs).arguments
            data = {name: x for name, x in given.items() if name not in known and not isinstance(x, _SETTINGS)}
            fixed = tuple([(name, x) for name, x in given.items() if name not in data])
            if not (all(map(_is_data, data.values())) and _is_fixed(fixed)):
                return function(*args, **kwargs)
            return jitted(fixed, data)

        return cast(F, call)

    return decorate
