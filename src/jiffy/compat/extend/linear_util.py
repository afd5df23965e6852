"""`jax.extend.linear_util`: functions wrapped in a stack of argument and result conversions."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from jiffy._engine.base import settings
from jiffy._engine.primitives.calls.subfuns import WrappedFun
from jiffy.compat.extend.backend import ClearedWithCaches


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


class _Layered(WrappedFun):
    """It remembers what it was made of, for `cache`: the conversions around `f`, and their stores."""

    layers: tuple[Any, ...] = ()
    stores: tuple[Store, ...] = ()


def _parts(fun: WrappedFun) -> tuple[tuple[Any, ...], tuple[Store, ...]]:
    return (fun.layers, fun.stores) if isinstance(fun, _Layered) else ((), ())


def _wrapped(fun: WrappedFun, call: Callable[..., Any], layer: Any, *stores: Store) -> WrappedFun:
    outer, (layers, inner_stores) = _Layered(call, fun.debug_info, fun.f), _parts(fun)
    outer.layers, outer.stores = (*layers, layer), (*inner_stores, *stores)
    return outer


def wrap_init(f: Callable[..., Any], params: dict[str, Any] | None = None, *, debug_info: Any = None) -> WrappedFun:
    """Wrap a function, with any keyword arguments fixed."""
    fun = WrappedFun(f, debug_info)
    return _wrapped(fun, functools.partial(f, **params), tuple(sorted(params.items()))) if params else fun


def _curried(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Given only its first argument, it is a decorator."""

    @functools.wraps(transform)
    def apply(wrapper: Callable[..., Any], *rest: Any) -> Any:
        return transform(wrapper, *rest) if rest else lambda *later: transform(wrapper, *later)

    return apply


@_curried
def transformation2(wrapper: Callable[..., Any], fun: WrappedFun, *fixed: Any) -> WrappedFun:
    """Put `fun` inside `wrapper(f, *fixed, *args)`."""
    return _wrapped(fun, functools.partial(wrapper, fun.call_wrapped, *fixed), (wrapper, *fixed))


@_curried
def transformation_with_aux2(wrapper: Callable[..., Any], fun: WrappedFun, *fixed: Any) -> tuple[WrappedFun, Store]:
    """Like `transformation2`, where `wrapper` gets a `Store` after `f`, and the caller gets that store too."""
    store = Store()
    return _wrapped(fun, functools.partial(wrapper, fun.call_wrapped, store, *fixed), (wrapper, *fixed), store), store


def _around(f: Callable[..., Any], generator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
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
    return transformation2(_around, fun, generator, *fixed)


def _around_with_aux(f: Callable[..., Any], store: Store, /, *args: Any, **kwargs: Any) -> Any:
    result, side = _around(f, *args, **kwargs)
    store.store(side)
    return result


@_curried
def transformation_with_aux(generator: Callable[..., Any], fun: WrappedFun, *fixed: Any) -> tuple[WrappedFun, Store]:
    """Like `transformation`, where the generator ends by yielding its result and a side result."""
    return transformation_with_aux2(_around_with_aux, fun, generator, *fixed)


def merge_linear_aux(aux1: Callable[[], Any], aux2: Callable[[], Any]) -> tuple[bool, Any]:
    """Of two side results of which exactly one is known, whether it is the first, and its value."""
    found = []
    for is_first, aux in ((True, aux1), (False, aux2)):
        with suppress(StoreException):
            found.append((is_first, aux()))
    if len(found) != 1:
        raise StoreException(f"Exactly one of two wrapped functions should have been called, but {len(found)} were.")
    return found[0]


def cache(call: Callable[..., Any], *, explain: Callable[..., None] | None = None) -> Callable[..., Any]:
    """Remember `call(fun, *args)` while the function inside `fun` lives. A hit fills the stores as the first call did.

    With `jax_explain_cache_misses`, a miss calls `explain(fun, is_first, entries, key, seconds)`.
    """
    tables: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()

    @functools.wraps(call)
    def remembering(fun: WrappedFun, *args: Any) -> Any:
        (layers, stores), entries = _parts(fun), tables.setdefault(fun.f, {})
        key = layers, args, settings.trace_key
        if key not in entries:
            start, result = time.perf_counter(), call(fun, *args)
            if explain and settings.explain_cache_misses:
                explain(fun, not entries, entries, key, time.perf_counter() - start)
            entries[key] = result, stores
        result, first_stores = entries[key]
        for store, first in zip(stores, first_stores):
            vars(store).update(vars(first))
        return result

    vars(remembering).update(cache_clear=tables.clear, _cleared=ClearedWithCaches(tables.clear))
    return remembering
