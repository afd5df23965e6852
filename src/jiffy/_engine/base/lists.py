"""Taking parallel lists apart and putting them together, as rules do with operands and their flags."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def split(values: Sequence[Any], *lengths: int) -> list[list[Any]]:
    """Cut a sequence into parts of these lengths, and the rest."""
    parts, start = [], 0
    for length in lengths:
        parts.append(list(values[start : start + length]))
        start += length
    return [*parts, list(values[start:])]


def flagged(flags: Iterable[Any], values: Iterable[T]) -> list[T]:
    return list(itertools.compress(values, flags))


def unflagged(flags: Iterable[Any], values: Iterable[T]) -> list[T]:
    return [value for flag, value in zip(flags, values) if not flag]


def merge(flags: Iterable[Any], if_set: Iterable[Any], otherwise: Iterable[Any]) -> list[Any]:
    """Undo `flagged` and `unflagged`."""
    first, second = iter(if_set), iter(otherwise)
    return [next(first if flag else second) for flag in flags]


def either(first: Iterable[Any], second: Iterable[Any]) -> list[bool]:
    return [bool(a or b) for a, b in zip(first, second)]


def fixed_point(flags: Sequence[bool], spread: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """Grow a loop's per-carry flags until one more step of the loop sets no new ones."""
    current = list(flags)
    while (grown := either(current, spread(current))) != current:
        current = grown
    return current
