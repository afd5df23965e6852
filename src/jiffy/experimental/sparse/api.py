"""Functions for sparse arrays of any format."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.base import here
from jiffy._engine.core import Array, as_array
from jiffy._engine.core.avals import as_shape
from jiffy.experimental.sparse._conversion import bcoo_fromdense, bcoo_update_layout, compressed, layout
from jiffy.experimental.sparse._entries import assembled, stored_count
from jiffy.experimental.sparse._formats import BCOO, JAXSparse
from jiffy.experimental.sparse._indices import counting, requested_index_type
from jiffy.experimental.sparse._matrices import COO, CSR
from jiffy.experimental.sparse._primitives import todense_p

_FLAGS = {"indices_sorted": True, "unique_indices": True}


def todense(arr: Any) -> Array:
    """A sparse array as a dense one, also inside `sparsify`. A dense one is left as it is."""
    return arr.todense() if isinstance(arr, JAXSparse) else todense_p.bind(as_array(arr))


def _in_format(mat: BCOO, name: str) -> Any:
    if name not in ("bcoo", "bcsr", "coo", "csr", "csc"):
        raise ValueError(f"{here()}: sparse_format is 'bcoo', 'bcsr', 'coo', 'csr' or 'csc', but got {name!r}.")
    if name in ("bcoo", "bcsr"):
        return mat if name == "bcoo" else compressed(mat)
    if mat.ndim != 2 or mat.n_sparse != 2:
        raise ValueError(f"{here()}: the format {name!r} holds a plain matrix, which {mat!r} is not.")
    if name == "coo":
        return COO._of(mat)
    rows = compressed(mat.T if name == "csc" else mat)
    matrix = CSR(rows.tree_flatten()[0], shape=rows.shape)
    return matrix.T if name == "csc" else matrix


def _empty(shape: Sequence[int], dtype: Any, index: Any, n_batch: int = 0, n_dense: int = 0, nse: int = 0) -> BCOO:
    batch, sizes, dense = layout(shape := as_shape(shape), n_batch, n_dense)
    index, leading = requested_index_type(index, sizes), (*batch, stored_count(nse, lambda: jnp.zeros(0, int), "empty"))
    columns = [jnp.zeros(leading, index)] * len(sizes)
    return assembled(jnp.zeros(leading + dense, dtype), columns, jnp.zeros(leading, bool), shape, index, **_FLAGS)


def empty(
    shape: Sequence[int], dtype: Any = None, index_dtype: Any = "int32", sparse_format: str = "bcoo", **kwds: int
) -> Any:
    """A sparse array of zeros. The keywords are `n_batch`, `n_dense`, and `nse` for entries of padding."""
    return _in_format(_empty(shape, dtype, index_dtype, **kwds), sparse_format)


def _eye(shape: tuple[int, int], k: int, dtype: Any, index: Any, n_batch: int = 0, n_dense: int = 0) -> BCOO:
    sizes, first = layout(shape, n_batch, n_dense)[1], max(-k, 0)
    if not sizes:
        return bcoo_fromdense(jnp.eye(*shape, k, dtype), n_batch=n_batch, n_dense=n_dense, index_dtype=index)
    count, index = max(min(shape[0], shape[1] - k) - first, 0), requested_index_type(index, sizes)
    k, first = (k, first) if count else (0, 0)
    if n_batch:
        column = counting((shape[0], min(count, 1)), 0) + k
        is_real = (column >= 0) & (column < shape[1])
        return assembled(jnp.ones(column.shape, dtype), [column], is_real, shape, index, **_FLAGS)
    row = counting((count,)) + first
    mat = assembled(jnp.ones(count, dtype), [row, row + k], jnp.ones(count, bool), shape, index)
    return bcoo_update_layout(mat, n_dense=n_dense, on_inefficient=None)._with(**_FLAGS)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    **kwds: int,
) -> Any:
    """A sparse matrix with ones on diagonal `k`. The keywords are `n_batch` and `n_dense`."""
    rows, columns = as_shape((N, N if M is None else M))
    return _in_format(_eye((rows, columns), operator.index(k), dtype, index_dtype, **kwds), sparse_format)
