"""Arithmetic on sizes. While a function is traced for export they may be symbolic, though they are typed as `int`.

A shortcut asks `surely_at_most`. A check of a type rule asks `maybe_at_most`, since the rule runs again on each call's
integers. Any other comparison raises an error if the answer depends on the sizes' values.
"""

import operator
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base.errors import InconclusiveDimensionOperation
from jiffy._engine.base.symbolic.size import SymbolicSize

Shape = tuple[int, ...]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def is_symbolic(size: Any) -> bool:
    return type(size) is SymbolicSize


def as_size(size: Any) -> int:
    """`operator.index`, which lets a symbolic size through."""
    return size if type(size) is SymbolicSize else operator.index(size)  # type: ignore[return-value]


def as_sizes(sizes: Any) -> Shape:
    sizes = tuple(sizes)
    try:
        return tuple(map(operator.index, sizes))
    except InconclusiveDimensionOperation:
        return tuple(map(as_size, sizes))


def max_size(a: Any, b: Any) -> int:
    """The larger of two sizes, which may be symbolic."""
    excess = a - b
    return b + (excess.positive_part() if type(excess) is SymbolicSize else excess if excess > 0 else 0)


def min_size(a: Any, b: Any) -> int:
    """The smaller of two sizes, which may be symbolic."""
    excess = a - b
    return a - (excess.positive_part() if type(excess) is SymbolicSize else excess if excess > 0 else 0)


def surely_at_most(a: int, b: int) -> bool:
    try:
        return a <= b
    except InconclusiveDimensionOperation:
        return False


def maybe_at_most(a: int, b: int) -> bool:
    try:
        return a <= b
    except InconclusiveDimensionOperation:
        return True


def has_negative(sizes: Sequence[int]) -> bool:
    """Whether one of them is surely negative."""
    try:
        return min(sizes, default=0) < 0
    except InconclusiveDimensionOperation:
        return not all(maybe_at_most(0, size) for size in sizes)
