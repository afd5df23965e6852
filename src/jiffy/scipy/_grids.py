"""Reading values between the nodes of a rectangular grid, whose spacing may vary."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.trees.registry import register_pytree_node
from jiffy.image._weighted_sums import weighted_sum
from jiffy.numpy._promotion import promote_dtypes_inexact, refuse_complex, with_rank

_NAME = "RegularGridInterpolator"


def _checked_method(method: str) -> str:
    if method not in ("linear", "nearest"):
        raise ValueError(f"{here()}: {_NAME} has the methods 'linear' and 'nearest', but not {method!r}.")
    return method


def _neighbours(nodes: Array, x: Array) -> tuple[Array, Array, Array]:
    """The indices of the nodes below and above each `x`, and how far it is from the first to the second."""
    last = len(nodes) - 1
    if not last:
        index = jnp.zeros(x.shape, "int32")
        return index, index, jnp.where(jnp.isnan(x), x, 0)
    descends = nodes[0] > nodes[-1]
    rank = jnp.clip(jnp.searchsorted(jnp.where(descends, nodes[::-1], nodes), x) - 1, 0, last - 1)
    below, above = (jnp.where(descends, last - each, each) for each in (rank, rank + 1))
    return below, above, (x - nodes[below]) / (nodes[above] - nodes[below])


class RegularGridInterpolator:
    """A function that interpolates `values`, given at the nodes whose coordinates on each axis are in `points`.

    Each axis ascends or descends strictly. Further axes of `values` are carried along. Outside the grid the result is
    `fill_value`, or is extrapolated if that is None. It is a pytree.
    """

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = math.nan,
    ) -> None:
        if bounds_error:
            raise NotImplementedError(f"{here()}: compiled code cannot raise for `bounds_error`. Use `fill_value`.")
        self.method, self.bounds_error = _checked_method(method), False
        self.grid = tuple(refuse_complex(_NAME, jnp.asarray(axis)) for axis in points)
        (self.values,) = promote_dtypes_inexact(jnp.asarray(values))
        self.fill_value = None if fill_value is None else jnp.asarray(fill_value)
        shapes, sizes = [axis.shape for axis in self.grid], self.values.shape[: len(self.grid)]
        if not shapes or shapes != [(size,) for size in sizes] or 0 in sizes:
            raise ValueError(
                f"{here()}: {_NAME} needs a vector of points for each leading axis of the values, none of them empty, "
                f"but got points of shapes {shapes} and values of shape {self.values.shape}."
            )
        if self.fill_value is not None and jnp.iscomplexobj(self.fill_value) and not jnp.iscomplexobj(self.values):
            raise ValueError(f"{here()}: {_NAME} cannot fill real values with a complex number.")

    def _coordinates(self, xi: Any) -> list[Array]:
        """One array of coordinates for each axis of the grid, all of one shape."""
        rank = len(self.grid)
        if isinstance(xi, tuple) and len(xi) == 1:
            (xi,) = xi
        if isinstance(xi, tuple):
            xi = jnp.stack(jnp.broadcast_arrays(*map(jnp.asarray, xi)), axis=-1)
        else:
            xi = jnp.asarray(xi)
            if xi.ndim == 0:
                xi = xi[None]
            elif xi.ndim == 1 and xi.size % rank == 0:
                xi = xi.reshape(xi.size // rank, rank)
        if xi.shape[-1] != rank:
            raise ValueError(f"{here()}: the grid has {rank} axes, but the points have {xi.shape[-1]} coordinates.")
        return list(jnp.unstack(refuse_complex(_NAME, xi), axis=-1))

    def __call__(self, xi: Any, method: str | None = None) -> Array:
        """The values at points whose coordinates run along the last axis of `xi`, or are the arrays of a tuple."""
        method = _checked_method(self.method if method is None else method)
        axes = [promote_dtypes_inexact(nodes, x) for nodes, x in zip(self.grid, self._coordinates(xi))]
        carried = (..., *[None] * (self.values.ndim - len(axes)))
        outside = functools.reduce(operator.or_, ((x < nodes.min()) | (x > nodes.max()) for nodes, x in axes))
        if self.fill_value is not None:  # What is filled in is read at a node, so no infinity reaches a derivative.
            axes = [[nodes, jnp.where(outside, nodes[0], x)] for nodes, x in axes]
        cells = [_neighbours(nodes, x) for nodes, x in axes]
        if method == "nearest":
            result = self.values[tuple(jnp.where(share <= 0.5, below, above) for below, above, share in cells)]
            unknown = functools.reduce(operator.or_, (jnp.isnan(x) for _, x in axes))
            result = jnp.where(unknown[carried], math.nan, result)
        else:
            terms = []
            for corner in itertools.product(*[((below, 1 - share), (above, share)) for below, above, share in cells]):
                indices, weights = zip(*corner)
                weight = functools.reduce(operator.mul, weights)[carried]
                # A point on a node gives no weight to the next one, even if that is NaN.
                terms.append(weighted_sum(promote_dtypes_inexact(self.values[indices], weight)[0], weight))
            result = functools.reduce(operator.add, terms)
        if self.fill_value is None:
            return result
        return jnp.where(outside[carried], with_rank(self.fill_value.astype(result.dtype), result.ndim), result)


def _rebuilt(settings: tuple[str, bool], parts: Sequence[Any]) -> RegularGridInterpolator:
    made = object.__new__(RegularGridInterpolator)
    (made.method, made.bounds_error), (made.grid, made.values, made.fill_value) = settings, parts
    return made


register_pytree_node(
    RegularGridInterpolator, lambda it: ((it.grid, it.values, it.fill_value), (it.method, it.bounds_error)), _rebuilt
)
