"""The kinds of value that an operation's parameter can be. Each is a test of the value, given the step's operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import is_symbolic, maybe_at_most
from jiffy._engine.core import Array, ConcreteArray

Kind = Callable[[Any, Sequence[Array]], bool]
LARGEST_OFFSET = 2**48  # Kernels compute with sizes, steps and paddings in 64 bits.


def integer(least: int, most: int = LARGEST_OFFSET) -> Kind:
    return lambda value, _: type(value) is int and least <= value <= most


def size(least: int) -> Kind:
    """An integer, or until the function is called a symbolic size."""
    fixed = integer(least)
    return lambda value, operands: maybe_at_most(least, value) if is_symbolic(value) else fixed(value, operands)


def several(kind: Kind, *lengths: int) -> Kind:
    """A tuple, of one of these lengths if any are given."""
    return lambda values, operands: (
        type(values) is tuple and len(values) in (lengths or [len(values)]) and all(kind(x, operands) for x in values)
    )


def per_axis(kind: Kind) -> Kind:
    return lambda values, operands: several(kind, operands[0].ndim)(values, operands)


def optional(kind: Kind) -> Kind:
    return lambda value, operands: value is None or kind(value, operands)


def one_of(*choices: str) -> Kind:
    return lambda value, _: type(value) is str and value in choices


def dtype(kinds: str) -> Kind:
    return lambda value, _: isinstance(value, (np.dtype, dtypes.KeyDType)) and dtypes.kind(value) in kinds


def flag(value: Any, operands: Sequence[Array]) -> bool:
    return type(value) is bool


def text(value: Any, operands: Sequence[Array]) -> bool:
    return type(value) is str


def axis(value: Any, operands: Sequence[Array]) -> bool:
    """An axis of the first operand."""
    return type(value) is int and 0 <= value < operands[0].ndim


def increasing_axes(values: Any, operands: Sequence[Array]) -> bool:
    return several(axis)(values, operands) and list(values) == sorted(set(values))


def element(value: Any, operands: Sequence[Array]) -> bool:
    """A constant scalar of the first operand's dtype."""
    return isinstance(value, ConcreteArray) and (value.shape, value.dtype) == ((), operands[0].dtype)


def program(value: Any, operands: Sequence[Array]) -> bool:
    """By the time that it is tested, a program has been made a function of arrays."""
    return type(value) is partial


COUNT, SIZE, STEP, OFFSET = integer(0), size(0), size(1), size(-LARGEST_OFFSET)
AXES, SHAPE = several(COUNT), several(SIZE)
