"""Reading static arguments, and turning them into arrays that line up with the data."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import require_concrete
from jiffy.numpy._shapes import reshape


def known(value: Any, context: str) -> np.ndarray:
    """The contents of a value that decides a shape. `context` says why it cannot be traced."""
    return np.asarray(require_concrete(value, context))


def static_int(function: str, name: str, value: Any) -> int:
    """An integer argument that cannot be traced."""
    return operator.index(require_concrete(value, f"{function}'s {name} must be known while tracing."))


def static_count(function: str, name: str, value: Any) -> int:
    """An integer argument that can be neither traced nor negative."""
    count = static_int(function, name, value)
    if count < 0:
        raise ValueError(f"{here()}: {function}'s {name} cannot be negative, but is {count}.")
    return count


def check_choice(function: str, name: str, value: Any, choices: Any) -> None:
    """Refuse a value of an option that is not among its choices."""
    if value not in tuple(choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{here()}: {function}'s {name} must be one of {listed}, but is {value!r}.")


def is_sequence(value: Any) -> bool:
    """Whether an argument that may be one number or several is several."""
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0


def as_indices(values: Any) -> Array:
    """NumPy integers as an array of the default integer type."""
    return constant(values, dtypes.default_int())


def along(vector: Array, axis: int, ndim: int) -> Array:
    """A vector shaped to broadcast along one axis of an array of this rank."""
    return reshape(vector, [vector.size if each == axis else 1 for each in range(ndim)])
