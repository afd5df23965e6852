"""The distinct elements of an array."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import Tracer
from jiffy._naming import stored
from jiffy.numpy._compaction import take_or_fill, true_positions
from jiffy.numpy._promotion import ensure_array, kind_of
from jiffy.numpy._sorting import ordering

# A compiled sort's code grows with its number of keys, so wider rows are sorted one column at a time in a loop.
_MAX_TRACED_KEYS = 8


@stored
class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


@stored
class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


@stored
class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _row_order(rows: Array) -> Array:
    order = lax.iota(dtypes.default_int(), len(rows))
    if not rows.size:
        return order
    if rows.shape[1] <= _MAX_TRACED_KEYS or not isinstance(rows, Tracer):
        return ordering(jnp.unstack(rows, axis=1), 0)

    def refine(order: Array, column: Array) -> tuple[Array, None]:
        return jnp.take(order, ordering([jnp.take(column, order, mode="clip")], 0), mode="clip"), None

    return lax.scan(refine, order, rows.T, reverse=True)[0]


def sorted_runs(x: Array, equal_nan: bool = True) -> tuple[Array, Array]:
    """The order that sorts the rows of `x`, and which rows in that order start a run of equal ones."""
    rows = jnp.reshape(lax.stop_gradient(x), (len(x), math.prod(x.shape[1:])))
    if equal_nan and kind_of(x) == "c":
        rows = jnp.where(jnp.isnan(rows), complex(math.nan, math.nan), rows)
    order = _row_order(rows)
    if not len(x):
        return order, jnp.zeros(0, bool)
    rows = jnp.take(rows, order, 0, mode="clip")
    differs = rows[1:] != rows[:-1]
    if equal_nan and dtypes.is_inexact(x.dtype):
        differs &= ~(jnp.isnan(rows[1:]) & jnp.isnan(rows[:-1]))
    return order, jnp.concatenate([jnp.ones(1, bool), jnp.any(differs, axis=1)])


@fresh_results
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements (or slices along `axis`), always in order, with their first indices, the indices that
    rebuild the input, and their counts if asked. Under jit, `size` fixes the length; padding is the least value."""
    original = ensure_array("unique", ar)
    x = jnp.ravel(original) if axis is None else jnp.moveaxis(original, as_axis(axis, original.ndim), 0)
    order, starts_run = sorted_runs(x, equal_nan)
    starts = true_positions("unique", starts_run, size)
    if not len(x) and starts.size and fill_value is None:
        raise ValueError(f"{here()}: an empty array has no least value to pad with. Give unique a fill_value.")
    first = take_or_fill(order, starts, order[0] if len(x) else 0)
    if size is None or fill_value is None:
        values = jnp.take(x, first, 0, mode="clip") if len(x) else x
    else:
        values = take_or_fill(x, jnp.where(starts < len(x), first, len(x)), fill_value)
    results = [values if axis is None else jnp.moveaxis(values, 0, axis)]
    if return_index:
        results.append(first)
    if return_inverse:
        runs = jnp.cumsum(starts_run, dtype=int) - 1
        inverse = jnp.zeros_like(order).at[order].set(runs, unique_indices=True, mode="promise_in_bounds")
        results.append(jnp.reshape(inverse, original.shape) if axis is None else inverse)
    if return_counts:
        results.append(jnp.diff(true_positions("unique", starts_run, starts.size + 1)))
    return tuple(results) if len(results) > 1 else results[0]


def unique_all(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> UniqueAllResult:
    """The distinct elements with their first indices, inverse indices and counts. Each NaN is distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value))


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """The distinct elements and how often each occurs. Each NaN is distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False, size=size, fill_value=fill_value))


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """The distinct elements and the indices into them that rebuild `x`. Each NaN is distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False, size=size, fill_value=fill_value))


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> Array:
    """The distinct elements, in order. Each NaN is distinct."""
    return unique(x, equal_nan=False, size=size, fill_value=fill_value)
