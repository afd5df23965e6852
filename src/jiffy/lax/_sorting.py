"""Sorting, and finding the largest or smallest few."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base.sizes import as_size
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import check_kind, type_error
from jiffy._engine.primitives.indices.sorting import sort_p, top_k_p


def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sort an array, or several together by the first `num_keys` of them. The sort is always stable, with NaN last."""
    several = isinstance(operand, Sequence)
    arrays = list(map(as_array, operand if several else (operand,)))
    if not arrays:
        raise type_error("sort", "needs at least one array")
    if not 1 <= num_keys <= len(arrays):
        raise ValueError(f"{here()}: sort's num_keys must be between 1 and {len(arrays)}, but got {num_keys}.")
    axis = as_axis(dimension, arrays[0].ndim)
    results = sort_p.bind(*arrays, dimension=axis, is_stable=bool(is_stable), num_keys=operator.index(num_keys))
    return tuple(results) if several else results[0]


def sort_key_val(keys: Array, values: ArrayLike, dimension: int = -1, is_stable: bool = True) -> tuple[Array, Array]:
    """Sort `keys`, and put `values` in the same order."""
    return sort((keys, values), dimension, is_stable)


def top_k(operand: ArrayLike, k: int, *, axis: int = -1, is_stable: bool = True) -> Sequence[Array]:
    """The `k` largest values along an axis, largest first, and their positions. Ties keep their order."""
    x = as_array(operand)
    return top_k_p.bind(x, k=as_size(k), axis=as_axis(axis, x.ndim))


def approx_max_k(
    operand: Array,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> Sequence[Array]:
    """`top_k` of floats. The answer is exact and has just `k` candidates, which meets any recall target."""
    x = as_array(operand)
    check_kind("approx_max_k and approx_min_k", x.dtype, "f")
    return top_k(x, k, axis=reduction_dimension)


def approx_min_k(
    operand: Array,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> Sequence[Array]:
    """The `k` smallest floats, smallest first, and their positions. The answer is exact."""
    negated, positions = approx_max_k(el.neg(operand), k, reduction_dimension)
    return [el.neg(negated), positions]
