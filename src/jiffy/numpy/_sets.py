"""Arrays as sets. Under jit, `size=` fixes the length of a result, and `fill_value` pads it."""

from __future__ import annotations

from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._arguments import along, check_choice
from jiffy.numpy._compaction import compact, take_or_fill, true_positions
from jiffy.numpy._promotion import ensure_arrays, promote_dtypes
from jiffy.numpy._searching import searchsorted
from jiffy.numpy._sorting import ordering, sort
from jiffy.numpy._unique import sorted_runs, unique

# Up to this many candidates, comparing with each takes fewer operations than two binary searches.
_FEW_CANDIDATES = 32
_SEARCH_METHODS = {"auto": "scan", "binary_search": "scan", "compare_all": "compare_all", "sort": "sort"}


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element occurs in `test_elements`. `assume_unique` and `method` never change the result."""
    check_choice("isin", "method", method, _SEARCH_METHODS)
    x, candidates = ensure_arrays("isin", element, test_elements)
    candidates = jnp.ravel(candidates)
    may_wrap = x.dtype != candidates.dtype and dtypes.is_integer(x.dtype) and dtypes.is_integer(candidates.dtype)
    if not may_wrap and (method == "compare_all" or (method == "auto" and candidates.size <= _FEW_CANDIDATES)):
        found = jnp.any(along(candidates, 0, x.ndim + 1) == x[None], axis=0)
    else:
        candidates = sort(candidates)
        start, stop = (searchsorted(candidates, x, side, method=_SEARCH_METHODS[method]) for side in ("left", "right"))
        found = (stop > start) & ~jnp.isnan(x)
    return ~found if invert else found


def _vectors(function: str, ar1: ArrayLike, ar2: ArrayLike) -> list[Array]:
    return [jnp.ravel(x) for x in promote_dtypes(*ensure_arrays(function, ar1, ar2))]


def _in_order(x: Array) -> tuple[Array, Array, Array]:
    """A vector sorted, the order that sorts it, and which sorted elements are the first of their value."""
    order, is_first = sorted_runs(x)
    return x[order], order, is_first


def union1d(ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None) -> Array:
    """The sorted values that are in either array."""
    return unique(jnp.concatenate(_vectors("union1d", ar1, ar2)), size=size, fill_value=fill_value)


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The sorted values that are in both arrays, and if asked where each first occurs in each array."""
    x, y = _vectors("intersect1d", ar1, ar2)
    values, order, is_first = _in_order(x)
    shared = is_first & isin(values, y)
    result = compact("intersect1d", values, shared, size, fill_value)
    if not return_indices:
        return result
    positions = true_positions("intersect1d", shared, size)
    y_order = ordering([y], 0)
    in_y = take_or_fill(y_order, searchsorted(y[y_order], values), y.size)
    return result, take_or_fill(order, positions, x.size), take_or_fill(in_y, positions, y.size)


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The values of `ar1` that are not in `ar2`: sorted, or in their own order with `assume_unique`."""
    x, y = map(jnp.ravel, ensure_arrays("setdiff1d", ar1, ar2))
    if assume_unique:
        kept = isin(x, y, invert=True)
    else:
        x, _, is_first = _in_order(x)
        kept = is_first & isin(x, y, invert=True)
    return compact("setdiff1d", x, kept, size, 0 if fill_value is None else fill_value)


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The sorted values that are in exactly one of the arrays."""
    (x, _, first_in_x), (y, _, first_in_y) = map(_in_order, _vectors("setxor1d", ar1, ar2))
    values = jnp.concatenate([x, y])
    kept = jnp.concatenate([first_in_x & isin(x, y, invert=True), first_in_y & isin(y, x, invert=True)])
    order = ordering([values], 0)
    return compact("setxor1d", values[order], kept[order], size, fill_value)
