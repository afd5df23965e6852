"""Matrices with a name. Those that depend only on their size are worked out exactly and rounded once."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import shape_error
from jiffy.numpy._promotion import broadcast_shapes, broadcast_to, check_arraylike, promote_dtypes
from jiffy.numpy.linalg._arguments import check_choice, inexact


def block_diag(*arrs: ArrayLike) -> Array:
    """Place matrices along the diagonal of a matrix of zeros. A vector counts as a row."""
    check_arraylike("block_diag", *arrs)
    blocks = [jnp.atleast_2d(x) for x in promote_dtypes(*arrs or [jnp.zeros((1, 0))])]
    if any(block.ndim > 2 for block in blocks):
        raise shape_error("block_diag", f"takes at most two axes each, but got {[block.shape for block in blocks]}")
    strips, before, width = [], 0, sum(block.shape[1] for block in blocks)
    for block in blocks:
        zero = jnp.zeros((), block.dtype)
        strips.append(views.pad(block, zero, [(0, 0, 0), (before, width - before - block.shape[1], 0)]))
        before += block.shape[1]
    return views.concatenate(strips, 0)


def _vectors(function: str, *args: ArrayLike) -> list[Array]:
    """Stacks of vectors with one dtype and batch shape."""
    check_arraylike(function, *args)
    stacks = [jnp.atleast_1d(x) for x in promote_dtypes(*args)]
    batch = broadcast_shapes(*[x.shape[:-1] for x in stacks])
    return [broadcast_to(x, batch + x.shape[-1:]) for x in stacks]


def _windows(line: Array, height: int, width: int) -> Array:
    """The matrix whose row i is `line[i : i + width]`, for a line of height + width - 1 elements."""
    batch, length = line.shape[:-1], height + width
    if not height or not width:
        return jnp.zeros((*batch, height, width), line.dtype)
    # Repeating the line and cutting it into rows that are one longer starts each row one element later.
    repeated = broadcast_to(mx.as_row(line), (*batch, height + 1, length - 1)).reshape(
        *batch, (height + 1) * (length - 1)
    )
    return repeated[..., : height * length].reshape(*batch, height, length)[..., :width]


def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant anti-diagonals, first column `c` and last row `r` (zeros by default) after r[0]."""
    c, r = _vectors("hankel", c, jnp.zeros_like(c) if r is None else r)
    return _windows(jnp.concatenate([c, r[..., 1:]], -1), c.shape[-1], r.shape[-1])


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals, first column `c` and first row `r` (conj(c) by default) after r[0]."""
    c, r = _vectors("toeplitz", c, jnp.conj(c) if r is None else r)
    return _windows(jnp.concatenate([c[..., ::-1], r[..., 1:]], -1), c.shape[-1], r.shape[-1])[..., ::-1, :]


def circulant(c: ArrayLike) -> Array:
    """The matrix whose columns are `c`, rolled by one more each time."""
    (c,) = _vectors("circulant", c)
    return toeplitz(c, jnp.concatenate([c[..., :1], c[..., :0:-1]], -1))


def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix whose product with a vector of length `n` is that vector's convolution with `a`."""
    check_choice("convolution_matrix", "mode", mode, ("full", "same", "valid"))
    (a,), n = _vectors("convolution_matrix", jnp.asarray(a)), _size("convolution_matrix", n, least=1)
    if not a.shape[-1]:
        raise shape_error("convolution_matrix", "needs at least one coefficient")
    zeros = jnp.zeros((*a.shape[:-1], n), a.dtype)
    full = toeplitz(jnp.concatenate([a, zeros[..., 1:]], -1), zeros)
    overlap = min(a.shape[-1], n) - 1
    skipped, dropped = {"full": (0, 0), "same": (overlap // 2, overlap - overlap // 2)}.get(mode, (overlap, overlap))
    return mx.rows(full, skipped, full.shape[-2] - dropped)


def _row_over_diagonal(row: Array, below: Array) -> Array:
    n = row.shape[-1]
    return jnp.concatenate([mx.as_row(row), mx.padded(mx.diagonal_matrix(below), n - 1, n)], -2)


def companion(a: ArrayLike) -> Array:
    """The matrix whose eigenvalues are the roots of the polynomial with coefficients `a`, highest power first."""
    (a,) = _vectors("companion", *inexact("companion", a))
    if a.shape[-1] < 2:
        raise shape_error("companion", f"needs at least two coefficients, but got shape {a.shape}")
    return _row_over_diagonal(-a[..., 1:] / a[..., :1], jnp.ones_like(a[..., 2:]))


def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """The population matrix with fecundities `f` in its first row and survival rates `s` below its diagonal."""
    f, s = _vectors("leslie", f, s)
    if f.shape[-1] < 2 or s.shape[-1] != f.shape[-1] - 1:
        raise shape_error("leslie", f"needs lengths n and n - 1 with n >= 2, but got shapes {f.shape} and {s.shape}")
    return _row_over_diagonal(f, s)


def fiedler(a: ArrayLike) -> Array:
    """The matrix of distances |a[i] - a[j]|."""
    (a,) = _vectors("fiedler", a)
    row, column = mx.as_row(a), mx.as_column(a)
    return jnp.maximum(row, column) - jnp.minimum(row, column) if dtypes.kind(a.dtype) == "u" else abs(column - row)


def fiedler_companion(a: ArrayLike) -> Array:
    """A pentadiagonal matrix whose eigenvalues are the roots of the polynomial with coefficients `a`."""
    (a,) = _vectors("fiedler_companion", *inexact("fiedler_companion", a))
    n = a.shape[-1] - 1
    if n < 0:
        raise shape_error("fiedler_companion", "needs at least one coefficient")
    # Each place holds the number of its coefficient, where the first stands for 1 and one past the last for 0.
    places = np.full((n, n), n + 1, np.int32)
    for row in range(n):
        if row % 2:
            places[row, max(row - 2, 0)] = 0
            continue
        entries = {max(row - 1, 0): row + 1, row + 1: row + 2, row + 2: 0}
        for column in entries.keys() & range(n):
            places[row, column] = entries[column]
    ones = jnp.ones_like(a[..., :1])
    return jnp.concatenate([ones, -a[..., 1:] / a[..., :1], jnp.zeros_like(ones)], -1)[..., places]


def _size(function: str, n: int, least: int = 0) -> int:
    n = operator.index(n)
    if n < least:
        raise ValueError(f"{here()}: {function} needs a size of at least {least}, but got {n}.")
    return n


def hilbert(n: int) -> Array:
    """The matrix of 1 / (i + j + 1)."""
    n = _size("hilbert", n)
    return 1 / el.convert(mx.mask((n, n), el.add) + 1, dtypes.default_float())


def _rounded(n: int, entry: Callable[[int, int], int]) -> Array:
    def nearest(value: int) -> float:
        return float(value) if abs(value) <= sys.float_info.max else math.inf if value > 0 else -math.inf

    entries = [nearest(entry(i, j)) for i in range(n) for j in range(n)]
    return constant(np.reshape(entries, (n, n)), dtypes.default_float())


def invhilbert(n: int) -> Array:
    """The inverse of the Hilbert matrix, whose entries are whole numbers."""
    n = _size("invhilbert", n)
    factors = [(-1) ** i * n * math.comb(n - 1, i) * math.comb(n + i, i) for i in range(n)]
    return _rounded(n, lambda i, j: factors[i] * factors[j] // (i + j + 1))


def _pascal_triangle(function: str, n: int, kind: str | None) -> np.ndarray:
    """Binomial coefficients by addition, which is exact for as long as float64 can hold them."""
    check_choice(function, "kind", kind, (None, "symmetric", "lower", "upper"))
    lower = np.eye(_size(function, n))
    lower[:, :1] = 1
    with np.errstate(over="ignore"):
        for row in range(2, n):
            lower[row, 1:] = lower[row - 1, 1:] + lower[row - 1, :-1]
    return lower


def _gram(factor: np.ndarray) -> np.ndarray:
    """factor @ factor.T for non-negative entries, where an overflowed one times zero is still zero."""
    factor = np.minimum(factor, sys.float_info.max)
    with np.errstate(over="ignore"):
        return factor @ factor.T


def pascal(n: int, kind: str | None = None) -> Array:
    """The matrix of binomial coefficients: `symmetric` (the default), `lower` or `upper`."""
    lower = _pascal_triangle("pascal", n, kind)
    return constant(lower if kind == "lower" else lower.T if kind == "upper" else _gram(lower), dtypes.default_float())


def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`."""
    lower = _pascal_triangle("invpascal", n, kind)
    sizes = lower if kind == "lower" else lower.T if kind == "upper" else _gram(lower.T)
    return constant(np.where(np.indices((n, n)).sum(0) % 2, 0 - sizes, sizes), dtypes.default_float())


def hadamard(n: int, dtype: Any = int) -> Array:
    """Sylvester's matrix of 1 and -1 with orthogonal rows. `n` is a power of two."""
    n = operator.index(n)
    if n < 1 or n & (n - 1):
        raise ValueError(f"{here()}: hadamard needs a size that is a power of two, but got {n}.")
    return el.convert(1 - 2 * (el.population_count(mx.mask((n, n), el.and_)) & 1), dtypes.requested(dtype, "hadamard"))


def helmert(n: int, full: bool = False) -> Array:
    """The orthonormal contrasts among `n` levels, as rows. With `full`, the constant row comes first."""
    n = _size("helmert", n, least=1)
    levels = np.arange(1.0, n)[:, None]
    contrasts = (np.tri(n - 1, n) - levels * np.eye(n - 1, n, 1)) / np.sqrt(levels * (levels + 1))
    return constant(np.vstack([np.full(n, n**-0.5), contrasts]) if full else contrasts, dtypes.default_float())


def dft(n: int, scale: str | None = None, *, dtype: Any = None) -> Array:
    """The matrix of the discrete Fourier transform, divided by `sqrtn` or `n` if `scale` says so."""
    check_choice("dft", "scale", scale, (None, "sqrtn", "n"))
    n, dtype = _size("dft", n), dtypes.default_complex() if dtype is None else dtypes.requested(dtype, "dft")
    if dtypes.kind(dtype) != "c":
        raise ValueError(f"{here()}: dft needs a complex dtype, but got {dtype}.")
    steps, period = np.arange(n), max(n, 1)
    roots = np.exp(-2j * np.pi * steps / period) / (1 if scale is None else period if scale == "n" else period**0.5)
    return constant(roots[np.outer(steps, steps) % period], dtype)
