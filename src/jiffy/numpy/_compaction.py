"""Picking out the elements where a mask holds: what all functions with a `size=` argument share."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array, ArrayLike, constant
from jiffy._engine.core.source import here
from jiffy._engine.core.tracing import concrete_value, require_concrete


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


def as_indices(values: Any) -> Array:
    """NumPy integers as an array of the default integer type."""
    return constant(values, dtypes.default_int())


def along(vector: Array, axis: int, ndim: int) -> Array:
    """A vector shaped to broadcast along one axis of an array of this rank."""
    return jnp.reshape(vector, [vector.size if each == axis else 1 for each in range(ndim)])


def true_positions(function: str, mask: Array, size: Any) -> Array:
    """Where a boolean vector holds. With a `size`, the list is cut to it, or padded with the mask's length."""
    if size is None:
        context = f"The shape of {function}'s result depends on the data, unless you give it size=."
        return as_indices(np.flatnonzero(known(mask, context)))
    size = static_count(function, "size", size)
    contents = concrete_value(mask)
    if contents is not None:
        found = np.flatnonzero(np.asarray(contents))[:size]
        return as_indices(np.concatenate([found, np.full(size - found.size, mask.size)]))
    padding = jnp.full(size, mask.size, int)
    if not size or not mask.size:
        return padding
    slots = jnp.where(mask, jnp.cumsum(mask, dtype=int) - 1, size)
    return padding.at[slots].set(lax.iota(padding.dtype, mask.size), mode="drop")


def take_or_fill(x: Array, positions: Array, fill_value: ArrayLike) -> Array:
    """The rows of `x` at these positions, and `fill_value` for positions past the end."""
    fill = jnp.broadcast_to(jnp.asarray(fill_value, x.dtype), (positions.size, *x.shape[1:]))
    if not len(x):
        return fill
    return jnp.where(along(positions < len(x), 0, x.ndim), jnp.take(x, positions, 0, mode="clip"), fill)


def compact(function: str, x: Array, mask: Array, size: Any, fill_value: ArrayLike | None) -> Array:
    """The rows of `x` where the mask holds. Padding is `fill_value`, or by default the first such row, or else 0."""
    positions = true_positions(function, mask, size)
    if size is None:
        return jnp.take(x, positions, 0, mode="clip") if positions.size else x[:0]
    if fill_value is None:
        fill_value = take_or_fill(x, positions[:1], 0)
    return take_or_fill(x, positions, fill_value)
