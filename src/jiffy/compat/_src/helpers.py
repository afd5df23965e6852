"""`jax._src.util`: the small functions on sequences and callables that libraries borrow."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jiffy._engine.base import lists, settings
from jiffy._engine.core.avals import as_axis as canonicalize_axis


def safe_zip(*columns: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*columns, strict=True))


def safe_map(f: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    return list(itertools.starmap(f, safe_zip(*columns)))


def foreach(f: Callable[..., Any], *columns: Iterable[Any]) -> None:
    safe_map(f, *columns)


def _unzip(width: int, rows: Iterable[Iterable[Any]]) -> tuple[tuple[Any, ...], ...]:
    return tuple(column[1:] for column in zip([None] * width, *rows, strict=True))


unzip2, unzip3 = functools.partial(_unzip, 2), functools.partial(_unzip, 3)


def split_list(args: Iterable[Any], ns: Iterable[int]) -> list[list[Any]]:
    return lists.split(list(args), *ns)


def partition_list(bs: Sequence[Any], l: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    return lists.unflagged(bs, l), lists.flagged(bs, l)


def merge_lists(bs: Sequence[Any], l0: Sequence[Any], l1: Sequence[Any]) -> list[Any]:
    return lists.merge(bs, l1, l0)


def concatenate(xs: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(xs))


flatten = concatenate


def subvals(lst: Iterable[Any], replace: Iterable[tuple[int, Any]]) -> tuple[Any, ...]:
    changed = list(lst)
    for position, value in replace:
        changed[position] = value
    return tuple(changed)


def tuple_update(t: tuple[Any, ...], idx: int, val: Any) -> tuple[Any, ...]:
    return subvals(t, [(idx, val)])


def tuple_insert(t: tuple[Any, ...], idx: int, val: Any) -> tuple[Any, ...]:
    return (*t[:idx], val, *t[idx:])


def tuple_delete(t: tuple[Any, ...], idx: int) -> tuple[Any, ...]:
    return t[:idx] + t[idx:][1:]


def ceil_of_ratio(x: int, y: int) -> int:
    return (x + y - 1) // y


def fun_name(fun: Any, default_name: str = "<unnamed function>") -> str:
    inner = fun.func if isinstance(fun, functools.partial) else fun
    return getattr(fun, "__name__", getattr(inner, "__name__", default_name))


def curry(f: Callable[..., Any]) -> Callable[..., Any]:
    """`curry(f)(a)(b)` is `f(a, b)`."""
    return functools.wraps(f)(lambda *args, **kwargs: functools.partial(f, *args, **kwargs))


def wraps(wrapped: Any, namestr: str | None = None, docstr: str | None = None, **kwargs: Any) -> Callable[[Any], Any]:
    """`functools.wraps`, with templates for the name and the docstring where `{fun}` and `{doc}` are the old ones."""

    def decorate(wrapper: Any) -> Any:
        functools.update_wrapper(wrapper, wrapped)
        old = {"fun": fun_name(wrapped), "doc": wrapped.__doc__ or "", **kwargs}
        wrapper.__name__, wrapper.__doc__ = (namestr or "{fun}").format(**old), (docstr or "{doc}").format(**old)
        return wrapper

    return decorate


def cache(max_size: int | None = 4096, trace_context_in_key: bool = True) -> Callable[[Any], Any]:
    """A decorator that remembers results, by default separately for each state of the settings that shape programs."""

    def decorate(f: Callable[..., Any]) -> Any:
        remembered = functools.lru_cache(max_size)(lambda _, /, *args, **kwargs: f(*args, **kwargs))

        @functools.wraps(f)
        def cached(*args: Any, **kwargs: Any) -> Any:
            return remembered(trace_context_in_key and settings.trace_key, *args, **kwargs)

        vars(cached).update(cache_clear=remembered.cache_clear, cache_info=remembered.cache_info)
        return cached

    return decorate


memoize = cache(None)


class HashablePartial:
    """Like `functools.partial`, but equal to another with the same code and arguments."""

    def __init__(self, f: Any, *args: Any, **kwargs: Any) -> None:
        self.f, self.args, self.kwargs = f, args, kwargs

    def _key(self) -> tuple[Any, ...]:
        return self.f.__code__, self.args, frozenset(self.kwargs.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HashablePartial) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.f(*self.args, *args, **self.kwargs, **kwargs)
