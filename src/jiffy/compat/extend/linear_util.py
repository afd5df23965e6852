"""`jax.extend.linear_util`: functions wrapped in a stack of argument and result conversions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class StoreException(Exception):
    """A side result was read before the function ran."""


class Store:
    """Holds a side result of a wrapped function."""

    def store(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        if not hasattr(self, "_value"):
            raise StoreException("This result is known only once the wrapped function has been called.")
        return self._value


class WrappedFun:
    """A function, and what is known about the user's function inside it."""

    def __init__(self, call_wrapped: Callable[..., Any], debug_info: Any = None) -> None:
        self.call_wrapped, self.debug_info = call_wrapped, debug_info


def wrap_init(f: Callable[..., Any], params: dict[str, Any] | None = None, *, debug_info: Any = None) -> WrappedFun:
    """Wrap a function, with any keyword arguments fixed."""
    return WrappedFun(functools.partial(f, **params) if params else f, debug_info)


def transformation2(wrapper: Callable[..., Any]) -> Callable[..., WrappedFun]:
    """Turn `wrapper(f, *fixed, *args)` into a function from a `WrappedFun` and the fixed arguments to a new one."""
    return lambda fun, *fixed: WrappedFun(functools.partial(wrapper, fun.call_wrapped, *fixed), fun.debug_info)


def transformation_with_aux2(wrapper: Callable[..., Any]) -> Callable[..., tuple[WrappedFun, Store]]:
    """Like `transformation2`, where `wrapper` gets a `Store` after `f`, and the caller gets that store too."""

    def wrap(fun: WrappedFun, *fixed: Any) -> tuple[WrappedFun, Store]:
        store = Store()
        return transformation2(wrapper)(fun, store, *fixed), store

    return wrap
