"""Prefix scans, and mapping by a loop."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from jiffy import lax
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.ownership import renewed
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.cumulative import scan_by_pairs
from jiffy._engine.primitives.functions import log_sums
from jiffy._engine.trees.flattening import tree_flatten, tree_leaves, tree_map, tree_unflatten


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """log(cumsum(exp(operand))), without overflow."""
    return log_sums.cumlogsumexp(operand, axis, reverse)


def _common_length(name: str, leaves: list[Array], axis: int) -> int:
    lengths = {x.shape[axis] if axis < x.ndim else -1 for x in leaves}
    if len(lengths) != 1 or -1 in lengths:
        shapes = [x.shape for x in leaves]
        raise ValueError(f"{here()}: {name} needs arrays of one length along axis {axis}, but got shapes {shapes}.")
    return lengths.pop()


def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Every prefix of `elems` combined by `fn`, which must be associative and work on whole slices of the axis."""
    if not callable(fn):
        raise TypeError(f"{here()}: associative_scan needs a function, but got a {type(fn).__name__}.")
    leaves, structure = tree_flatten(elems)
    arrays = [as_array(leaf) for leaf in leaves]
    axis = as_axis(axis, arrays[0].ndim) if arrays else axis
    _common_length("associative_scan", arrays, axis)

    def combine(a: list[Array], b: list[Array]) -> list[Array]:
        results = tree_leaves(fn(tree_unflatten(structure, a), tree_unflatten(structure, b)))
        if len(results) != len(a):
            raise TypeError(f"{here()}: associative_scan's function must return {len(a)} arrays, not {len(results)}.")
        return [as_array(result) for result in results]

    return tree_unflatten(structure, renewed(scan_by_pairs(combine, arrays, axis, reverse)))


def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Apply `f` to each slice of the first axis in a loop: `batch_size` slices at a time, or all of them if it is 0."""
    if batch_size is None:
        return lax.scan(lambda _, x: ((), f(x)), (), xs)[1]
    if operator.index(batch_size) < 0:
        raise ValueError(f"{here()}: map's batch_size cannot be negative, but got {batch_size}.")
    xs = tree_map(as_array, xs)
    length = _common_length("map", tree_leaves(xs), 0)
    if not 0 < batch_size < length:
        return vmap(f)(xs)
    steps = length // batch_size
    whole = steps * batch_size
    batches = tree_map(lambda x: views.reshape(views.slice_axis(x, 0, 0, whole), (steps, batch_size, *x.shape[1:])), xs)
    results = tree_map(lambda y: views.reshape(y, (whole, *y.shape[2:])), map(vmap(f), batches))
    if whole == length:
        return results
    rest = vmap(f)(tree_map(lambda x: views.slice_axis(x, 0, whole, length), xs))
    return tree_map(lambda a, b: views.concatenate([a, b], 0), results, rest)
