"""The indices of diagonals and triangles, and conversion between flat indices and coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import as_indices, check_choice, is_sequence, known, static_count, static_int
from jiffy.numpy._promotion import ensure_array, ensure_arrays


@fresh_results
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array with `ndim` sides of length `n`."""
    return (jnp.arange(static_count("diag_indices", "n", n)),) * static_count("diag_indices", "ndim", ndim)


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array with equal sides."""
    shape = ensure_array("diag_indices_from", arr).shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"{here()}: diag_indices_from needs two or more equal sides, but got shape {shape}.")
    return diag_indices(shape[0], len(shape))


def _triangle(numpy_function: Any, n: int, k: int, m: int | None) -> tuple[Array, Array]:
    name = numpy_function.__name__
    sizes = static_count(name, "n", n), static_int(name, "k", k), static_count(name, "m", n if m is None else m)
    rows, columns = numpy_function(*sizes)
    return as_indices(rows), as_indices(columns)


def _matrix_shape(function: str, arr: ArrayLike) -> tuple[int, ...]:
    shape = ensure_array(function, arr).shape
    if len(shape) != 2:
        raise ValueError(f"{here()}: {function} takes a matrix, but got shape {shape}.")
    return shape


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns of the elements on and below diagonal `k` of an n by m matrix."""
    return _triangle(np.tril_indices, n, k, m)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns of the elements on and above diagonal `k` of an n by m matrix."""
    return _triangle(np.triu_indices, n, k, m)


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """The rows and columns of a matrix's elements on and below diagonal `k`."""
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """The rows and columns of a matrix's elements on and above diagonal `k`."""
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def mask_indices(n: int, mask_func: Callable[..., Array], k: int = 0, *, size: int | None = None) -> tuple[Array, ...]:
    """The indices that a function such as `triu` keeps in an n by n matrix. Under jit, `size` fixes their number."""
    return jnp.nonzero(mask_func(jnp.ones((n, n), int), k), size=size)


def _check_integers(function: str, *arrays: Array) -> None:
    for x in arrays:
        if not dtypes.is_integer(x.dtype):
            raise TypeError(f"{here()}: {function} takes integer indices, but got {x.dtype}.")


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """The coordinates of flat indices. Negative ones count from the end, and those out of range are clipped."""
    rest = ensure_array("unravel_index", indices)
    _check_integers("unravel_index", rest)
    listed = shape if is_sequence(shape) else (shape,)
    sizes = [size if isinstance(size, Tracer) else static_count("unravel_index", "shape", size) for size in listed]
    if rest.size and any(not isinstance(size, Tracer) and size == 0 for size in sizes):
        raise ValueError(f"{here()}: an array of shape {tuple(sizes)} has no elements for unravel_index to find.")
    if rest.itemsize < 4 and any(isinstance(size, Tracer) or size > dtypes.highest(rest.dtype) for size in sizes):
        rest = convert(rest, dtypes.default_int())
    coordinates = []
    for size in reversed(sizes):
        rest, coordinate = jnp.divmod(rest, size)
        coordinates.append(coordinate)
    # What is left is 0 for an index in range, and -1 for one that counts from the end.
    past_end, before_start = rest > 0, (rest < 0) & (rest + 1 != 0)
    return tuple(
        jnp.where(past_end, size - 1, jnp.where(before_start, 0, coordinate))
        for size, coordinate in zip(sizes, reversed(coordinates))
    )


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: Sequence[int], mode: str = "raise", order: str = "C", *, dtype: Any = None
) -> Array:
    """The flat indices of coordinates. Under jit, `mode` must be "clip", "wrap" or "ignore"."""
    check_choice("ravel_multi_index", "mode", mode, ("raise", "clip", "wrap", "ignore"))
    check_choice("ravel_multi_index", "order", order, ("C", "F"))
    coordinates, shape = ensure_arrays("ravel_multi_index", *multi_index), as_shape(dims)
    _check_integers("ravel_multi_index", *coordinates)
    if len(coordinates) != len(shape):
        raise ValueError(f"{here()}: ravel_multi_index got {len(coordinates)} coordinates for shape {shape}.")
    last = math.prod(shape) - 1
    if dtype is None:
        dtype = dtypes.result_type(*coordinates, int)
        dtype = dtype if dtypes.is_integer(dtype) and last <= dtypes.highest(dtype) else dtypes.default_int()
    dtype = dtypes.requested(dtype, "ravel_multi_index")
    if not dtypes.is_integer(dtype) or last > dtypes.highest(dtype):
        raise ValueError(f"{here()}: the flat indices of shape {shape} do not fit in {dtype}.")
    flat = jnp.zeros((), dtype)
    for x, size in list(zip(coordinates, shape))[:: 1 if order == "C" else -1]:
        if mode == "raise":
            values = known(x, "With mode='raise', ravel_multi_index checks its indices. Choose another mode.")
            if values.size and not 0 <= int(values.min()) <= int(values.max()) < size:
                raise ValueError(f"{here()}: ravel_multi_index got a coordinate outside shape {shape}.")
        elif mode != "ignore":
            x = x if x.itemsize >= 4 else convert(x, dtypes.int32)
            x = x % size if mode == "wrap" else jnp.clip(x, 0, size - 1)
        flat = flat * size + convert(x, dtype)
    return flat
