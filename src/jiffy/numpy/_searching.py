"""Finding positions: in a sorted array, and of nonzero elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import is_readable
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy import _reductions
from jiffy.numpy._arguments import along, check_choice, static_count
from jiffy.numpy._compaction import true_positions
from jiffy.numpy._comparison import isnan, where
from jiffy.numpy._conversion import astype
from jiffy.numpy._creation import zeros, zeros_like
from jiffy.numpy._cumulative import cumsum
from jiffy.numpy._joining import concatenate, stack
from jiffy.numpy._promotion import ensure_array, ensure_arrays, kind_of, promote_dtypes, refuse_complex, widened
from jiffy.numpy._shapes import ravel, reshape
from jiffy.numpy._sorting import ordering
from jiffy.numpy._take import take


def _goes_before(element: Array, query: Array, side: str) -> Array:
    """Whether the query is inserted after this element, in an order where NaN is largest."""
    if kind_of(query) != "f":
        return element < query if side == "left" else element <= query
    if side == "left":
        return ~(element >= query) & (element == element)
    return (element <= query) | isnan(query)


def _bisect(a: Array, queries: Array, side: str) -> Array:
    # The interval's length does not depend on the data, so the steps are straight-line code that fuses.
    low, remaining = zeros(queries.shape, dtypes.int32), a.size
    while remaining > 1:
        half = remaining // 2
        middle = low + half
        low = where(_goes_before(take(a, middle, mode="clip"), queries, side), middle, low)
        remaining -= half
    return low + convert(_goes_before(take(a, low, mode="clip"), queries, side), dtypes.int32)


def _compare_all(a: Array, queries: Array, side: str) -> Array:
    before = _goes_before(along(a, 0, queries.ndim + 1), queries[None], side)
    return _reductions.sum(before, axis=0, dtype=dtypes.int32)


def _merge(a: Array, queries: Array, side: str) -> Array:
    """Sort everything together, stably, and count the elements of `a` before each query."""
    flat = ravel(queries)
    left = side == "left"
    order = ordering([concatenate([flat, a] if left else [a, flat])], 0, dtypes.int32)
    counts = cumsum(order >= flat.size if left else order < a.size, dtype=dtypes.int32)
    counts = zeros_like(counts).at[order].set(counts, unique_indices=True, mode="promise_in_bounds")
    return reshape(counts[: flat.size] if left else counts[a.size :], queries.shape)


_SEARCHES = {"scan": _bisect, "scan_unrolled": _bisect, "sort": _merge, "compare_all": _compare_all}


def _search_across_integer_types(a: Array, queries: Array, side: str, method: str) -> Array:
    """Promotion can wrap an integer around, so queries beyond the range of `a`'s dtype are settled apart."""
    positions = searchsorted(a, convert(queries, a.dtype), side, method=method)
    if dtypes.lowest(queries.dtype) < dtypes.lowest(a.dtype):
        positions = where(queries < dtypes.lowest(a.dtype), 0, positions)
    if dtypes.highest(queries.dtype) > dtypes.highest(a.dtype):
        positions = where(queries > dtypes.highest(a.dtype), a.size, positions)
    return positions


@compiled_when_large("v", cost=8)
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *, method: str = "scan"
) -> Array:
    """Where each value of `v` would be inserted into the sorted vector `a`. `method` affects only the speed."""
    check_choice("searchsorted", "side", side, ("left", "right"))
    check_choice("searchsorted", "method", method, _SEARCHES)
    a, v = ensure_arrays("searchsorted", a, v)
    if a.ndim != 1:
        raise ValueError(f"{here()}: searchsorted searches a vector, but got shape {a.shape}.")
    if sorter is not None:
        sorter = ensure_array("searchsorted", sorter)
        if sorter.shape != a.shape:
            raise ValueError(f"{here()}: sorter has shape {sorter.shape}, but the array has shape {a.shape}.")
        a = a[sorter]
    if not a.size or not v.size:
        return zeros(v.shape, dtypes.int32)
    if a.dtype != v.dtype and dtypes.is_integer(a.dtype) and dtypes.is_integer(v.dtype):
        return _search_across_integer_types(a, v, side, method)
    a, v = (widened(lax.stop_gradient(x)) for x in promote_dtypes(a, v))
    if is_readable(a) and is_readable(v):
        return constant(np.asarray(a).searchsorted(np.asarray(v), side), dtypes.int32)  # type: ignore[call-overload]
    return (_merge if kind_of(a) == "c" else _SEARCHES[method])(a, v, side)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None) -> Array:
    """The number of the bin that each value falls in. The edges may increase or decrease."""
    x, bins = (refuse_complex("digitize", each) for each in ensure_arrays("digitize", x, bins))
    if bins.ndim != 1:
        raise ValueError(f"{here()}: digitize's bins must be a vector, but have shape {bins.shape}.")
    if not bins.size:
        return zeros(x.shape, dtypes.int32)
    decreasing = bins[-1] < bins[0]
    edges = where(decreasing, bins[::-1], bins)
    found = searchsorted(edges, x, "left" if right else "right", method=method or "scan")
    return where(decreasing, bins.size - found, found)


def _nonzero(function: str, x: Array, size: Any, fill_value: Any) -> tuple[Array, ...]:
    flat = true_positions(function, ravel(astype(x, bool)), size)
    fills = fill_value if isinstance(fill_value, tuple) else (0 if fill_value is None else fill_value,) * x.ndim
    if len(fills) != x.ndim or any(np.shape(fill) for fill in fills):
        raise ValueError(f"{here()}: {function}'s fill_value must be a scalar, or a tuple of one scalar for each axis.")
    coordinates, rest = [], flat
    for length in x.shape[:0:-1]:
        coordinates.append(lax.rem(rest, max(length, 1)))
        rest = lax.div(rest, max(length, 1))
    coordinates = [rest, *reversed(coordinates)]
    if size is None:
        return tuple(coordinates)
    return tuple(where(flat < x.size, found, fill) for found, fill in zip(coordinates, fills))


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The indices of the nonzero elements, one array for each axis. Under jit, `size` fixes their length."""
    x = ensure_array("nonzero", a)
    if not x.ndim:
        raise ValueError(f"{here()}: a scalar has no indices for nonzero to give. Use jnp.atleast_1d on it first.")
    return _nonzero("nonzero", x, size, fill_value)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The indices of the nonzero elements in the flattened array."""
    return _nonzero("flatnonzero", ravel(ensure_array("flatnonzero", a)), size, fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The indices of the nonzero elements, one row for each element."""
    x = ensure_array("argwhere", a)
    if x.ndim:
        return stack(_nonzero("argwhere", x, size, fill_value), axis=1)
    rows = _nonzero("argwhere", x[None], None, None)[0].size if size is None else static_count("argwhere", "size", size)
    return zeros((rows, 0), int)
