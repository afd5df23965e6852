"""Counting values in bins. Counts are kept as integers and weights in at least float32, so neither saturates."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._arguments import along, is_sequence, known, static_count
from jiffy.numpy._promotion import (
    ensure_array,
    ensure_arrays,
    kind_of,
    promote_dtypes_inexact,
    refuse_complex,
    to_numeric,
    widened,
)
from jiffy.numpy._searching import searchsorted


def _tally(bins: Array, weights: Array | None, length: int) -> Array:
    """The count or total weight in each bin. Bin numbers from `length` up are left out."""
    # They go to a spare bin. Left out of range, they would fail checkify's index checks.
    bins = jnp.clip(bins, max=length)
    if weights is None:
        return jnp.zeros(length + 1, int).at[bins].add(1, mode="drop")[:length]
    weights = widened(convert(weights, to_numeric(weights.dtype)))
    return jnp.zeros(length + 1, weights.dtype).at[bins].add(weights, mode="drop")[:length]


def _checked_weights(function: str, weights: ArrayLike, shape: tuple[int, ...]) -> Array:
    w = ensure_array(function, weights)
    if w.shape != shape:
        raise ValueError(f"{here()}: {function} needs weights of shape {shape}, but got shape {w.shape}.")
    return w


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> Array:
    """How often each integer occurs. Negative values count as 0, and values from `length` up are left out."""
    x = ensure_array("bincount", x)
    if kind_of(x) not in "biu":
        raise TypeError(f"{here()}: bincount counts integers, but got {x.dtype}.")
    if x.ndim != 1:
        raise ValueError(f"{here()}: bincount takes a vector, but got shape {x.shape}.")
    if length is None:
        values = known(x, "The length of bincount's result depends on the data, unless you give it length=.")
        length = max(static_count("bincount", "minlength", minlength), int(values.max(initial=0)) + 1 if x.size else 0)
    length = static_count("bincount", "length", length)
    bins = jnp.maximum(convert(x, to_numeric(x.dtype)), 0)
    if weights is None:
        return laid_out(_tally(bins, None, length), out_sharding)
    w = _checked_weights("bincount", weights, x.shape)
    return laid_out(convert(_tally(bins, w, length), to_numeric(w.dtype)), out_sharding)


@fresh_results
def _edges(function: str, x: Array, bins: Any, range: Any) -> Array:
    if isinstance(bins, str):
        raise NotImplementedError(f"{here()}: {function} has no rule {bins!r}. Give a number of bins, or their edges.")
    if is_sequence(bins):
        edges = jnp.asarray(bins, x.dtype)
        if edges.ndim != 1 or not edges.size:
            raise ValueError(f"{here()}: {function}'s bin edges must be a vector, but have shape {edges.shape}.")
        return edges
    count = static_count(function, "number of bins", bins)
    if not count:
        raise ValueError(f"{here()}: {function} needs at least one bin.")
    if range is None:
        range = (jnp.min(x), jnp.max(x)) if x.size else (0, 1)
    if len(range) != 2:
        raise ValueError(f"{here()}: {function}'s range must be a pair of a lower and an upper limit.")
    if all(isinstance(limit, (int, float)) for limit in range) and not -math.inf < range[0] <= range[1] < math.inf:
        raise ValueError(f"{here()}: {function}'s range must be finite and in order, but is {range}.")
    low, high = (jnp.asarray(limit, x.dtype) for limit in range)
    margin = convert(low == high, x.dtype) * 0.5
    return jnp.linspace(low - margin, high + margin, count + 1, dtype=x.dtype)


def _histogram(columns: Sequence[Array], edges: Sequence[Array], weights: Array | None, density: Any) -> Array:
    shape = [each.size - 1 for each in edges]
    cell, inside = jnp.zeros(columns[0].shape, dtypes.int32), jnp.ones(columns[0].shape, bool)
    for x, each in zip(columns, edges):
        # Leaving out the last edge closes the last bin on the right.
        cell = cell * (each.size - 1) + (searchsorted(each[:-1], x, "right") - 1)
        inside &= (x >= each[0]) & (x <= each[-1])
    cells = math.prod(shape)
    totals = jnp.reshape(_tally(jnp.where(inside, cell, cells), weights, cells), shape)
    if density:
        totals = convert(totals, widened(edges[0]).dtype) if weights is None else totals
        totals = totals / jnp.sum(totals)
        for axis, each in enumerate(edges):
            totals = totals / along(convert(jnp.diff(widened(each)), totals.dtype), axis, len(shape))
    return totals


def _samples_and_weights(function: str, x: Array, weights: Any, shape: tuple[int, ...]) -> tuple[Array, Array | None]:
    refuse_complex(function, x)
    if weights is None:
        return promote_dtypes_inexact(x)[0], None
    x, w = promote_dtypes_inexact(x, _checked_weights(function, weights, shape))
    return jnp.real(x), jnp.ravel(w)


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None) -> Array:
    """The edges that `histogram` would use. They do not depend on `weights`."""
    x = refuse_complex("histogram_bin_edges", ensure_array("histogram_bin_edges", a))
    return _edges("histogram_bin_edges", promote_dtypes_inexact(x)[0], bins, range)


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    *,
    out_sharding: Any = None,
) -> tuple[Array, Array]:
    """The count (as a float), total weight or density in each bin, and the bins' edges."""
    x = ensure_array("histogram", a)
    x, w = _samples_and_weights("histogram", x, weights, x.shape)
    edges = _edges("histogram", x, bins, range)
    counts = convert(_histogram([jnp.ravel(x)], [edges], w, density), (x if w is None else w).dtype)
    return laid_out(counts, out_sharding), edges


def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None, density: bool | None = None
) -> tuple[Array, list[Array]]:
    """The histogram of points given as the rows of a matrix, and the bins' edges along each axis."""
    x = ensure_array("histogramdd", sample)
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(f"{here()}: histogramdd takes a matrix with a row for each point, but got shape {x.shape}.")
    x, w = _samples_and_weights("histogramdd", x, weights, x.shape[:1])
    rank = x.shape[1]
    bins = bins if is_sequence(bins) else [bins] * rank
    range = [None] * rank if range is None else range
    if len(bins) != rank or len(range) != rank:
        raise ValueError(f"{here()}: the points have {rank} coordinates, so bins and range need {rank} entries each.")
    columns = [x[:, axis] for axis in builtins.range(rank)]
    edges = [_edges("histogramdd", *each) for each in zip(columns, bins, range)]
    totals = _histogram(columns, edges, w, density)
    return (totals if w is None and not density else convert(totals, (x if w is None else w).dtype)), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """The histogram of points in the plane, and the bins' edges along each axis."""
    if is_sequence(bins) and len(bins) != 2:
        bins = [bins, bins]
    points = jnp.stack(ensure_arrays("histogram2d", x, y), axis=-1)
    totals, (x_edges, y_edges) = histogramdd(points, bins, range, weights, density)
    return totals, x_edges, y_edges
