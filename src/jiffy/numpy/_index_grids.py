"""Grids of coordinates, and the objects that build arrays from slice notation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import along
from jiffy.numpy._promotion import ensure_arrays, kind_of, promote_dtypes, with_rank

s_ = np.s_
index_exp = np.index_exp


def _points(span: slice) -> Array:
    """The values that a slice stands for. An imaginary step is a number of points, with the stop included."""
    if not isinstance(span, slice) or span.stop is None:
        raise TypeError(f"{here()}: a range of points is written start:stop or start:stop:step, but got {span!r}.")
    context = "The bounds of a slice decide a shape."
    start, stop, step = (require_concrete(each, context) for each in (span.start, span.stop, span.step))
    start = 0 if start is None else start
    if np.iscomplexobj(step):
        return jnp.linspace(start, stop, int(abs(step)))
    return jnp.arange(start, stop, step)


def _open_mesh(vectors: Sequence[Array]) -> list[Array]:
    return [along(vector, axis, len(vectors)) for axis, vector in enumerate(vectors)]


class _DenseGrid:
    """`mgrid[0:2, 0:1:5j]` is one array that holds the coordinates of every point of a grid."""

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        if not isinstance(key, tuple):
            return _points(key)
        return jnp.stack(jnp.broadcast_arrays(*ogrid[key])) if key else jnp.arange(0)


class _OpenGrid:
    """`ogrid[0:2, 0:1:5j]` is a list of coordinate arrays that broadcast to a grid."""

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if not isinstance(key, tuple):
            return _points(key)
        vectors = [_points(span) for span in key]
        dtype = max(
            (vector.dtype for vector in vectors), key=lambda d: (dtypes.is_inexact(d), d.itemsize), default=None
        )
        return _open_mesh([convert(vector, dtype) for vector in vectors])


class _Joiner:
    """Joins slices, scalars and arrays: `r_[...]` along the first axis, and `c_[...]` as columns.

    A first entry "axis,rank,start" names the axis to join along, the least rank of an entry, and where an entry's
    own axes start among those added. A first entry "r" or "c" makes a vector result a row or a column.
    """

    _defaults: tuple[int, int, int]

    def _layout(self, directive: str) -> tuple[int, ...]:
        if directive in ("", "r", "c"):
            return self._defaults
        fields = directive.split(",")
        if len(fields) > 3 or not all(field.strip().removeprefix("-").isdecimal() for field in fields):
            raise ValueError(f"{here()}: {directive!r} is not 'r', 'c' or up to three integers with commas between.")
        return (*map(int, fields), *self._defaults[len(fields) :])

    def __getitem__(self, key: Any) -> Array:
        entries = list(key) if isinstance(key, tuple) else [key]
        directive = entries.pop(0) if entries and isinstance(entries[0], str) else ""
        axis, rank, start = self._layout(directive)
        if any(isinstance(entry, str) for entry in entries):
            raise ValueError(f"{here()}: only the first entry can be text.")
        parts = []
        for part in promote_dtypes(*(_points(e) if isinstance(e, slice) else jnp.asarray(e) for e in entries)):
            added = rank - part.ndim
            if added > 0:
                before = start if start >= 0 else start + added + 1
                part = jnp.reshape(part, (1,) * before + part.shape + (1,) * (added - before))
            parts.append(part)
        result = jnp.concatenate(parts, axis)
        if directive in ("r", "c") and result.ndim == 1:
            return with_rank(result, 2) if directive == "r" else result[:, None]
        return result


class RClass(_Joiner):
    _defaults = 0, 1, -1


class CClass(_Joiner):
    _defaults = -1, 2, 0


mgrid = _DenseGrid()
ogrid = _OpenGrid()
r_ = RClass()
c_ = CClass()


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Index arrays that select every combination of the given indices, one vector or mask for each axis."""
    vectors = ensure_arrays("ix_", *args)
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError(f"{here()}: ix_ takes vectors, but got shapes {[vector.shape for vector in vectors]}.")
    return tuple(_open_mesh([jnp.flatnonzero(x) if kind_of(x) == "b" or not x.size else x for x in vectors]))


def indices(dimensions: Sequence[int], dtype: Any = None, sparse: bool = False) -> Any:
    """The index of every element of an array of this shape, stacked, or with `sparse` as arrays that broadcast."""
    shape, dtype = as_shape(dimensions), dtypes.requested(int if dtype is None else dtype, "indices")
    if sparse:
        return tuple(_open_mesh([lax.iota(dtype, size) for size in shape]))
    if not shape:
        return jnp.zeros(0, dtype)
    return jnp.stack([lax.broadcasted_iota(dtype, shape, axis) for axis in range(len(shape))])
