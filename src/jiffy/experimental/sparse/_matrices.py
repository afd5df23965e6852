"""`COO`, `CSR` and `CSC`: plain matrices, which convert and multiply by way of the batched formats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.base import here
from jiffy._engine.core import Array
from jiffy.experimental.sparse._conversion import as_bcoo, bcoo_fromdense, bcsr_fromdense
from jiffy.experimental.sparse._entries import checked
from jiffy.experimental.sparse._formats import BCOO, BCSR, Batched, JAXSparse
from jiffy.experimental.sparse._indices import column_of, side_by_side
from jiffy.experimental.sparse._products import bcoo_dot_general, bcsr_dot_general
from jiffy.tree_util import register_pytree_node_class


def _dense_matrix(mat: Any) -> Array:
    if (mat := jnp.asarray(mat)).ndim != 2:
        raise ValueError(f"{here()}: this format holds a matrix, but got the shape {mat.shape}. Use BCOO.")
    return mat


class Matrix(JAXSparse):
    _is_transposed = False  # Whether `_batched` gives the transpose.

    def _batched(self) -> Batched:
        raise NotImplementedError

    def _flipped(self) -> Matrix:
        raise NotImplementedError

    def _as_bcoo(self) -> BCOO:
        return as_bcoo(self._batched()).T if self._is_transposed else as_bcoo(self._batched())

    def _times(self, x: Any, transpose: bool, ranks: Sequence[int] = (1, 2)) -> Array:
        if isinstance(x, JAXSparse):
            raise NotImplementedError(f"{here()}: a {type(self).__name__} multiplies only dense arrays. Use BCOO.")
        if (x := jnp.asarray(x)).ndim not in ranks:
            wanted = " or a ".join(("vector", "matrix")[rank - 1] for rank in ranks)
            raise ValueError(f"{here()}: this sparse product takes a {wanted}, but got the shape {x.shape}.")
        mat, dtype = self._batched(), jnp.result_type(self.data, x)
        dot = bcsr_dot_general if isinstance(mat, BCSR) else bcoo_dot_general
        numbers: Any = ([int(bool(transpose) == self._is_transposed)], [0]), ([], [])
        return dot(mat, x.astype(dtype), dimension_numbers=numbers, preferred_element_type=dtype)

    def __matmul__(self, other: Any) -> Array:
        return self._times(other, False)

    def __rmatmul__(self, other: Any) -> Array:
        return self._times(jnp.asarray(other).T, True).T

    def todense(self) -> Array:
        return self._as_bcoo().todense()

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        order = jnp.transpose(np.empty((0, 1), bool), axes).shape
        return self if order == (0, 1) else self._flipped()


@register_pytree_node_class
class COO(Matrix):
    """A matrix as `(data, row, col)`."""

    _arrays, _flags = ("data", "row", "col"), ("_rows_sorted", "_cols_sorted")
    row: Array
    col: Array
    _rows_sorted: bool
    _cols_sorted: bool

    def __init__(
        self, args: Sequence[Any], *, shape: Sequence[int], rows_sorted: bool = False, cols_sorted: bool = False
    ) -> None:
        self._store(args, shape, rows_sorted, cols_sorted)

    def _fits(self) -> bool:
        return self.ndim == 2 and self.data.ndim == 1 and self.data.shape == self.row.shape == self.col.shape

    def _batched(self) -> BCOO:
        index = max(self.row.dtype, self.col.dtype, key=lambda dtype: dtype.itemsize)
        return BCOO((self.data, side_by_side([self.row, self.col], self.data.shape, index)), shape=self.shape)

    def _flipped(self) -> COO:
        flags = {"rows_sorted": self._cols_sorted, "cols_sorted": self._rows_sorted}
        return COO((self.data, self.col, self.row), shape=self.shape[::-1], **flags)

    @classmethod
    def _of(cls, mat: BCOO) -> COO:
        arrays = mat.data, column_of(mat.indices, 0), column_of(mat.indices, 1)
        return cls(arrays, shape=mat.shape, rows_sorted=mat.indices_sorted)

    @classmethod
    def fromdense(cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> COO:
        """As `bcoo_fromdense`."""
        return cls._of(bcoo_fromdense(_dense_matrix(mat), nse=nse, index_dtype=index_dtype))


class _Compressed(Matrix):
    _arrays = ("data", "indices", "indptr")
    indices: Array
    indptr: Array

    def __init__(self, args: Sequence[Any], *, shape: Sequence[int]) -> None:
        self._store(args, shape)

    def _fits(self) -> bool:
        is_matrix = self.ndim == 2 and self.data.ndim == 1 and self.data.shape == self.indices.shape
        return is_matrix and self.indptr.shape == (self.shape[self._is_transposed] + 1,)

    def _batched(self) -> BCSR:
        return BCSR(self.tree_flatten()[0], shape=self.shape[::-1] if self._is_transposed else self.shape)

    def _flipped(self) -> Matrix:
        return (CSR if self._is_transposed else CSC)(self.tree_flatten()[0], shape=self.shape[::-1])

    @classmethod
    def fromdense(cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> Any:
        """As `bcoo_fromdense`."""
        mat = _dense_matrix(mat)
        rows = bcsr_fromdense(mat.T if cls._is_transposed else mat, nse=nse, index_dtype=index_dtype)
        return cls(rows.tree_flatten()[0], shape=mat.shape)


@register_pytree_node_class
class CSR(_Compressed):
    """A matrix as `(data, indices, indptr)`, row by row."""


@register_pytree_node_class
class CSC(_Compressed):
    """A matrix as `(data, indices, indptr)`, column by column."""

    _is_transposed = True


def coo_fromdense(mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> COO:
    """As `bcoo_fromdense`."""
    return COO.fromdense(mat, nse=nse, index_dtype=index_dtype)


def coo_todense(mat: COO) -> Array:
    """The dense matrix."""
    return checked(mat, COO).todense()


def coo_matvec(mat: COO, v: Any, transpose: bool = False) -> Array:
    """The matrix, or its transpose, times a vector."""
    return checked(mat, COO)._times(v, transpose, [1])


def coo_matmat(mat: COO, B: Any, *, transpose: bool = False) -> Array:
    """The matrix, or its transpose, times a dense one."""
    return checked(mat, COO)._times(B, transpose, [2])


def csr_fromdense(mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> CSR:
    """As `bcoo_fromdense`."""
    return CSR.fromdense(mat, nse=nse, index_dtype=index_dtype)


def csr_todense(mat: CSR) -> Array:
    """The dense matrix."""
    return checked(mat, CSR).todense()


def csr_matvec(mat: CSR, v: Any, transpose: bool = False) -> Array:
    """The matrix, or its transpose, times a vector."""
    return checked(mat, CSR)._times(v, transpose, [1])


def csr_matmat(mat: CSR, B: Any, *, transpose: bool = False) -> Array:
    """The matrix, or its transpose, times a dense one."""
    return checked(mat, CSR)._times(B, transpose, [2])
