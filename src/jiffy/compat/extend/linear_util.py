"""`jax.extend.linear_util`: functions wrapped in a stack of argument and result conversions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from jiffy._engine.primitives.calls.subfuns import WrappedFun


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


def wrap_init(f: Callable[..., Any], params: dict[str, Any] | None = None, *, debug_info: Any = None) -> WrappedFun:
    """Wrap a function, with any keyword arguments fixed."""
    return WrappedFun(functools.partial(f, **params) if params else f, debug_info, f)


def _curried(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Given only its first argument, it is a decorator."""

    @functools.wraps(transform)
    def apply(wrapper: Callable[..., Any], *rest: Any) -> Any:
        return transform(wrapper, *rest) if rest else lambda *later: transform(wrapper, *later)

    return apply


@_curried
def transformation2(wrapper: Callable[..., Any], fun: WrappedFun, *fixed: Any) -> WrappedFun:
    """Put `fun` inside `wrapper(f, *fixed, *args)`."""
    return WrappedFun(functools.partial(wrapper, fun.call_wrapped, *fixed), fun.debug_info, fun.f)


@_curried
def transformation_with_aux2(wrapper: Callable[..., Any], fun: WrappedFun, *fixed: Any) -> tuple[WrappedFun, Store]:
    """Like `transformation2`, where `wrapper` gets a `Store` after `f`, and the caller gets that store too."""
    store = Store()
    return transformation2(wrapper, fun, store, *fixed), store


def _around(generator: Callable[..., Any], f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # It may yield inside a `with` block that sets the current trace, so it is always run to its end.
    with closing(generator(*args, **kwargs)) as steps:
        args, kwargs = next(steps)
        try:
            result = f(*args, **kwargs)
        except BaseException as error:
            steps.throw(error)
            raise
        return steps.send(result)


@_curried
def transformation(generator: Callable[..., Any], fun: WrappedFun, *fixed: Any) -> WrappedFun:
    """`generator(*fixed, *args)` yields the `(args, kwargs)` for `fun`, is sent its result, and yields its own."""
    return transformation2(functools.partial(_around, generator), fun, *fixed)


@_curried
def transformation_with_aux(generator: Callable[..., Any], fun: WrappedFun, *fixed: Any) -> tuple[WrappedFun, Store]:
    """Like `transformation`, where the generator ends by yielding its result and a side result."""

    def wrapper(f: Callable[..., Any], store: Store, /, *args: Any, **kwargs: Any) -> Any:
        result, side = _around(generator, f, *args, **kwargs)
        store.store(side)
        return result

    return transformation_with_aux2(wrapper, fun, *fixed)


def merge_linear_aux(aux1: Callable[[], Any], aux2: Callable[[], Any]) -> tuple[bool, Any]:
    """Of two side results of which exactly one is known, whether it is the first, and its value."""
    found = []
    for is_first, aux in ((True, aux1), (False, aux2)):
        with suppress(StoreException):
            found.append((is_first, aux()))
    if len(found) != 1:
        raise StoreException(f"Exactly one of two wrapped functions should have been called, but {len(found)} were.")
    return found[0]
