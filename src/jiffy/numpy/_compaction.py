"""Picking out the elements where a mask holds: what all functions with a `size=` argument share."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.tracing import concrete_value, is_readable
from jiffy.numpy._arguments import along, as_indices, known, static_count
from jiffy.numpy._comparison import where
from jiffy.numpy._creation import full
from jiffy.numpy._cumulative import cumsum
from jiffy.numpy._promotion import broadcast_to, cast
from jiffy.numpy._take import take
from jiffy.numpy._ufunc import minimum


def true_positions(function: str, mask: Array, size: Any) -> Array:
    """Where a boolean vector holds. With a `size`, the list is cut to it, or padded with the mask's length."""
    if size is None:
        context = f"The shape of {function}'s result depends on the data, unless you give it size=."
        return as_indices(np.flatnonzero(known(mask, context)))
    size = static_count(function, "size", size)
    contents = concrete_value(mask)
    if contents is not None and is_readable(contents):
        found = np.flatnonzero(np.asarray(contents))[:size]
        return as_indices(np.concatenate([found, np.full(size - found.size, mask.size)]))
    if not size or not mask.size:
        return full(size, mask.size, int)
    # What is not wanted goes to a spare slot. Left out of range, it would fail checkify's index checks.
    slots = where(mask, minimum(cumsum(mask, dtype=int) - 1, size), size)
    return full(size + 1, mask.size, int).at[slots].set(lax.iota(slots.dtype, mask.size), mode="drop")[:size]


def take_or_fill(x: Array, positions: Array, fill_value: ArrayLike) -> Array:
    """The rows of `x` at these positions, and `fill_value` for positions past the end."""
    fill = broadcast_to(cast(fill_value, x.dtype), (positions.size, *x.shape[1:]))
    if not len(x):
        return fill
    taken = take(x, minimum(positions, len(x) - 1), 0, mode="clip")
    return where(along(positions < len(x), 0, x.ndim), taken, fill)


def compact(function: str, x: Array, mask: Array, size: Any, fill_value: ArrayLike | None) -> Array:
    """The rows of `x` where the mask holds. Padding is `fill_value`, or by default the first such row, or else 0."""
    positions = true_positions(function, mask, size)
    if size is None:
        return take(x, positions, 0, mode="clip") if positions.size else x[:0]
    if fill_value is None:
        fill_value = take_or_fill(x, positions[:1], 0)
    return take_or_fill(x, positions, fill_value)
