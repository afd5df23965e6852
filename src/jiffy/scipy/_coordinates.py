"""Reading an array between its elements."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.image._weighted_sums import weighted_sum
from jiffy.numpy._promotion import ensure_array, ensure_arrays, promote_dtypes_inexact, widened

_FAR = 2.0**30  # Coordinates are held within this, so that an index and its neighbour fit in int32.


def _bounced(index: Array, period: int, turn: int) -> Array:
    index = index % max(period, 1)
    return jnp.minimum(index, turn - index)


# How each mode brings an index into an axis of some size.
_FOLDS: dict[str, Any] = {
    "constant": lambda index, size: jnp.clip(index, 0, size - 1),
    "nearest": lambda index, size: jnp.clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "mirror": lambda index, size: _bounced(index, 2 * size - 2, 2 * size - 2),
    "reflect": lambda index, size: _bounced(index, 2 * size, 2 * size - 1),
}


def _neighbours(coordinate: Array, order: int, dtype: Any) -> list[tuple[Array, Any]]:
    """The indices that a coordinate reads along one axis, each with its weight."""
    if not dtypes.is_inexact(coordinate.dtype):
        return [(coordinate if coordinate.itemsize >= 4 else convert(coordinate, dtypes.int32), 1)]
    coordinate = jnp.clip(widened(coordinate), -_FAR, _FAR)
    if order == 0:
        return [(convert(lax.round(coordinate), dtypes.int32), 1)]
    below = jnp.floor(coordinate)
    index, fraction = convert(below, dtypes.int32), convert(coordinate - below, dtype)
    return [(index, 1 - fraction), (index + 1, fraction)]


@compiled_when_large("coordinates", "order", cost=8)
def map_coordinates(
    input: ArrayLike, coordinates: Sequence[ArrayLike], order: int, mode: str = "constant", cval: ArrayLike = 0.0
) -> Array:
    """The values at fractional coordinates, one array of them for each axis: nearest (order 0) or linear (order 1).

    The modes "constant" and "wrap" are those that SciPy calls "grid-constant" and "grid-wrap".
    """
    x, given = ensure_array("map_coordinates", input), list(coordinates)
    if len(given) != x.ndim or not x.ndim:
        raise ValueError(f"{here()}: map_coordinates got {len(given)} coordinates for an array of shape {x.shape}.")
    points = ensure_arrays("map_coordinates", *given)
    if not x.size:
        raise ValueError(f"{here()}: map_coordinates has nothing to read in an empty array of shape {x.shape}.")
    if order not in (0, 1):
        raise NotImplementedError(f"{here()}: map_coordinates has orders 0 and 1, but not {order}.")
    if mode not in _FOLDS:
        raise NotImplementedError(f"{here()}: map_coordinates has modes {', '.join(_FOLDS)}, but not {mode!r}.")
    values = widened(promote_dtypes_inexact(x)[0]) if order else x
    outside = convert(jnp.asarray(cval, x.dtype), values.dtype)

    terms = []
    axes = [_neighbours(each, order, dtypes.to_real(values.dtype)) for each in jnp.broadcast_arrays(*points)]
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner)
        weight = functools.reduce(operator.mul, weights)
        folded = tuple(map(_FOLDS[mode], indices, x.shape))
        value = values.at[folded].get(mode="promise_in_bounds", wrap_negative_indices=False)
        if mode == "constant":
            inside = functools.reduce(operator.and_, map(operator.eq, indices, folded))
            value = jnp.where(inside, value, outside)
        # A point on an element gives no weight to the next one, even if that is NaN.
        terms.append(weighted_sum(value, weight) if isinstance(weight, Array) else value)
    result = functools.reduce(operator.add, terms)
    return convert(lax.round(result) if order and not dtypes.is_inexact(x.dtype) else result, x.dtype)
