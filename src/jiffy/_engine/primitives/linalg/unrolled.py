"""Small real factorisations and solves as straight-line code on their entries.

Each entry is an array of the batch shape, and pivoting is done by selection. There is no loop, gather or scatter, so
the compiler keeps the entries in registers and vectorises across the batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import Shape, dtypes
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import scalar_like
from jiffy._engine.primitives.linalg import matrices as mx

# Compile time is proportional to the number of equations, so each limit keeps an expansion to a few hundred.
LARGEST_CHOLESKY = LARGEST_TRIANGLE = 8
LARGEST_LU = 6
# Past this many steps of substitution, the right-hand side is handled by whole rows instead of by entries.
MOST_STEPS_BY_ENTRY = 80

Grid = list[list[Array]]


class _Entries(dict[tuple[int, int], Array]):
    """A matrix's entries by (row, column). Only those that are asked for are sliced out."""

    def __init__(self, x: Array) -> None:
        # Flat, as `_matrix` joins them, so that the compiler hands one operation's entries straight to the next.
        self.batch, self.width = x.shape[:-2], x.shape[-1]
        self.flat = views.reshape(x, (*self.batch, x.shape[-2] * self.width))

    def __missing__(self, at: tuple[int, int]) -> Array:
        place = at[0] * self.width + at[1]
        self[at] = views.reshape(mx.columns(self.flat, place, place + 1), self.batch)
        return self[at]


def _vector(entries: Sequence[Array], batch: Shape) -> Array:
    places = {id(x): views.broadcast_in_dim(x, (*batch, 1), range(x.ndim)) for x in entries}
    return views.concatenate([places[id(x)] for x in entries], len(batch))


def _matrix(grid: Grid, batch: Shape) -> Array:
    return views.reshape(_vector([x for row in grid for x in row], batch), (*batch, len(grid), len(grid[0])))


class _RightSide:
    """A right-hand side as `rows` of operands: its entries if they are few, and otherwise its whole rows."""

    def __init__(self, b: Array) -> None:
        self.batch, (height, width) = b.shape[:-2], b.shape[-2:]
        self.by_entry = width * height * (height + 1) // 2 <= MOST_STEPS_BY_ENTRY and width <= LARGEST_TRIANGLE
        entries = _Entries(b)
        self.rows: Grid = [
            [entries[i, j] for j in range(width)] if self.by_entry else [mx.rows(b, i, i + 1)] for i in range(height)
        ]

    def fit(self, coefficient: Array) -> Array:
        """An array of the batch shape, made to combine with the operands in `rows`."""
        return coefficient if self.by_entry or not self.batch else views.reshape(coefficient, (*self.batch, 1, 1))

    def substitute(self, a: _Entries, lower: bool, transpose: bool, unit_diagonal: bool) -> None:
        order = list(range(len(self.rows)))[:: 1 if lower != transpose else -1]
        for done, i in enumerate(order):
            row = self.rows[i]
            for k in order[:done]:
                factor = self.fit(a[(k, i) if transpose else (i, k)])
                row = [el.sub(x, el.mul(factor, known)) for x, known in zip(row, self.rows[k])]
            self.rows[i] = row if unit_diagonal else [el.div(x, self.fit(a[i, i])) for x in row]

    def swap(self, pivots: Array, reverse: bool) -> None:
        """Apply LU's row exchanges, in which row k only ever changes places with a later one."""
        entries = _Entries(mx.as_row(pivots))
        for k in list(range(min(pivots.shape[-1], len(self.rows) - 1)))[:: -1 if reverse else 1]:
            _exchange(self.rows, k, self.fit(entries[0, k]))

    def joined(self) -> Array:
        if self.by_entry:
            return _matrix(self.rows, self.batch)
        return views.concatenate([row for (row,) in self.rows], len(self.batch))


def _exchange(grid: Grid, k: int, pivot: Array) -> None:
    """Swap row `k` with row `pivot`, if that is a later one."""
    old = grid[k]
    for i in range(k + 1, len(grid)):
        chosen = el.eq(pivot, i)
        grid[k] = [el.select_n(chosen, x, y) for x, y in zip(grid[k], grid[i])]
        grid[i] = [el.select_n(chosen, x, y) for x, y in zip(grid[i], old)]


def cholesky(x: Array, symmetrize: bool) -> Any:
    n = x.shape[-1]
    if n > LARGEST_CHOLESKY or mx.is_complex(x):
        return NotImplemented
    a = _Entries(x)
    factor: dict[tuple[int, int], Array] = {}
    for j in range(n):
        for i in range(j, n):
            rest = el.mul(el.add(a[i, j], a[j, i]), 0.5) if symmetrize and i != j else a[i, j]
            for k in range(j):
                rest = el.sub(rest, el.mul(factor[i, k], factor[j, k]))
            factor[i, j] = el.sqrt(rest) if i == j else el.div(rest, factor[j, j])
    # A pivot that is not positive spoils every later one, so the last tells whether the matrix was definite.
    definite, nan, zero = el.gt(rest, 0), scalar_like(np.nan, x.dtype), scalar_like(0, x.dtype)
    grid = [[el.select_n(definite, nan, factor[i, j]) if j <= i else zero for j in range(n)] for i in range(n)]
    return [_matrix(grid, a.batch)]


def triangular_solve(
    a: Array, b: Array, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Any:
    if a.shape[-1] > LARGEST_TRIANGLE or mx.is_complex(a):
        return NotImplemented
    side = _RightSide(b if left_side else mx.transposed(b))
    side.substitute(_Entries(a), lower, transpose_a == left_side, unit_diagonal)
    return [side.joined() if left_side else mx.transposed(side.joined())]


def getrf(x: Array) -> Any:
    height, width = x.shape[-2:]
    if max(height, width) > LARGEST_LU or mx.is_complex(x):
        return NotImplemented
    a, pivots = _Entries(x), []
    grid = [[a[i, j] for j in range(width)] for i in range(height)]
    for k in range(min(height, width)):
        pivot, largest = scalar_like(k, dtypes.int32, False), el.abs_(grid[k][k])
        for i in range(k + 1, height):
            size = el.abs_(grid[i][k])
            larger = el.gt(size, largest)
            pivot, largest = el.select(larger, i, pivot), el.select_n(larger, largest, size)
        pivots.append(pivot)
        _exchange(grid, k, pivot)
        # Below a zero pivot there are only zeros, and they stay.
        divisor = el.select(el.eq(largest, 0), 1, grid[k][k])
        for row in grid[k + 1 :]:
            row[k] = el.div(row[k], divisor)
            row[k + 1 :] = [el.sub(y, el.mul(row[k], above)) for y, above in zip(row[k + 1 :], grid[k][k + 1 :])]
    return [_matrix(grid, a.batch), _vector(pivots, a.batch)]


def swap_rows(pivots: Array, b: Array, reverse: bool) -> Any:
    if b.shape[-2] > LARGEST_TRIANGLE:
        return NotImplemented
    side = _RightSide(b)
    side.swap(pivots, reverse)
    return [side.joined()]


def lu_solve(a: Array, lu: Array, pivots: Array, b: Array, transpose: bool) -> Any:
    if lu.shape[-1] > LARGEST_TRIANGLE or mx.is_complex(lu):
        return NotImplemented
    side, factors = _RightSide(b), _Entries(lu)
    if not transpose:
        side.swap(pivots, reverse=False)
    for lower in (False, True) if transpose else (True, False):
        side.substitute(factors, lower, transpose, unit_diagonal=lower)
    if transpose:
        side.swap(pivots, reverse=True)
    return [side.joined()]
