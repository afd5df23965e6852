"""The batched formats, as pytrees. Their methods are the package's functions, which are looked up when called."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np

import jiffy.experimental.sparse as sparse
import jiffy.numpy as jnp
from jiffy._engine.api.maps.vmap import vmappables
from jiffy._engine.base import DType, Shape, dtypes, here
from jiffy._engine.core import Array, ShapedArray
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy.experimental.sparse._indices import index_type, requested_index_type
from jiffy.tree_util import register_pytree_node_class

Format = TypeVar("Format", bound="JAXSparse")


class SparseEfficiencyError(ValueError):
    """A change of layout would store many zeros."""


class SparseEfficiencyWarning(UserWarning):
    """A change of layout stores many zeros."""


class CuSparseEfficiencyWarning(SparseEfficiencyWarning):
    """For code that filters it. jiffy does not use cuSPARSE, and so never warns of it."""


def is_sparse(x: Any) -> bool:
    return isinstance(x, JAXSparse)


class JAXSparse:
    """The base class of sparse arrays. `data` holds the stored elements, of which there are `nse`."""

    _arrays: ClassVar[tuple[str, ...]] = ("data",)
    _flags: ClassVar[tuple[str, ...]] = ()
    __array_ufunc__ = None  # So that NumPy's operators give ours a turn.
    data: Array
    shape: Shape

    def __init__(self, args: Sequence[Any], *, shape: Sequence[int]) -> None:
        self.shape = as_shape(shape)

    def _store(self, args: Sequence[Any], shape: Sequence[int], *flags: bool) -> None:
        if len(args := tuple(args)) != len(self._arrays):
            wanted = ", ".join(self._arrays)
            raise ValueError(f"{here()}: {type(self).__name__} takes ({wanted}), but got {len(args)} arrays.")
        self.shape = as_shape(shape)
        vars(self).update(zip(self._arrays, map(jnp.asarray, args)))
        vars(self).update(zip(self._flags, map(bool, flags)))
        self._check()

    def _fits(self) -> bool:
        return True

    def _check(self) -> None:
        """Unflattening checks nothing, so a transformation can leave arrays that no longer fit the shape."""
        arrays = {name: getattr(self, name) for name in self._arrays}
        for name in self._arrays[1:]:
            if not dtypes.is_integer(arrays[name].dtype):
                raise TypeError(f"{here()}: a sparse array's {name} must be integers, but are {arrays[name].dtype}.")
        if min(self.shape, default=0) < 0 or not self._fits():
            given = ", ".join(f"{name} {x.shape}" for name, x in arrays.items())
            raise ValueError(f"{here()}: {given} do not make a {type(self).__name__} of shape {self.shape}.")

    def _checked(self: Format) -> Format:
        """Ready for use: after `device_get`, say, it holds NumPy's arrays."""
        is_ready = all(isinstance(x, Array) for x in self.tree_flatten()[0])
        ready = self if is_ready else self._map(jnp.asarray, self.shape)
        ready._check()
        return ready

    def _with(self: Format, **changes: Any) -> Format:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _map(self: Format, function: Callable[[Any], Any], shape: Sequence[int]) -> Format:
        return self._with(shape=tuple(shape), **{name: function(getattr(self, name)) for name in self._arrays})

    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        static = tuple([getattr(self, name) for name in ("shape", *self._flags)])
        return tuple([getattr(self, name) for name in self._arrays]), static

    @classmethod
    def tree_unflatten(cls: type[Format], aux_data: Any, children: Sequence[Any]) -> Format:
        made = object.__new__(cls)
        vars(made).update(zip(("shape", *cls._flags, *cls._arrays), (*aux_data, *children), strict=True))
        return made

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nse(self) -> int:
        return self.data.shape[0]

    @property
    def T(self) -> Any:
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{here()}: a sparse array with no axes has no length.")
        return self.shape[0]

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Without this, NumPy would take it for a sequence and index every element."""
        raise TypeError(f"{here()}: a {type(self).__name__} is not a dense array. Use todense(), or sparse.sparsify.")

    def __repr__(self) -> str:
        try:
            self._check()
        except (AttributeError, TypeError, ValueError):  # A pytree may hold anything.
            parts = [f"{name}={getattr(self, name, None)!r}" for name in self._arrays]
        else:
            counts = {name: getattr(self, name, 0) for name in ("n_batch", "n_dense")}
            parts = [f"dtype={self.dtype}", f"nse={self.nse}", *[f"{k}={n}" for k, n in counts.items() if n]]
        return f"{type(self).__name__}(shape={self.shape}, {', '.join(parts)})"

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        raise NotImplementedError(f"{here()}: {type(self).__name__} does not define transpose.")

    def todense(self) -> Array:
        raise NotImplementedError(f"{here()}: {type(self).__name__} does not define todense.")

    def block_until_ready(self: Format) -> Format:
        for array in self.tree_flatten()[0]:
            array.block_until_ready()
        return self


def _as_dense_would(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return sparse.sparsify(function, use_tracer=True)(*args, **kwargs)

    return method


def _operators(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def method(flip: int) -> Callable[..., Any]:
        def apply(self: Batched, other: Any) -> Any:
            if isinstance(other, Batched | Array | np.ndarray | np.generic | int | float | complex):
                return _as_dense_would(function)(*(self, other)[::flip])
            return NotImplemented

        return apply

    return method(1), method(-1)


class Batched(JAXSparse):
    """The axes are `n_batch` batch axes, then `n_sparse` that indices count, then `n_dense` within each element."""

    _flags = ("indices_sorted", "unique_indices")
    indices: Array
    indices_sorted: bool
    unique_indices: bool
    n_batch: Any
    n_sparse: Any

    def __init__(
        self, args: Sequence[Any], *, shape: Sequence[int], indices_sorted: bool = False, unique_indices: bool = False
    ) -> None:
        self._store(args, shape, indices_sorted, unique_indices)
        index_type(self.indices.dtype, self._parts[1])

    @property
    def nse(self) -> int:
        return self.indices.shape[self.n_batch]

    @property
    def n_dense(self) -> int:
        return self.data.ndim - 1 - self.n_batch

    @property
    def _parts(self) -> tuple[Shape, Shape, Shape]:
        """The shapes of the batch, sparse and dense axes."""
        first, last = self.n_batch, self.n_batch + self.n_sparse
        return self.shape[:first], self.shape[first:last], self.shape[last:]

    @property
    def _aval(self) -> ShapedArray:
        return self.data.aval.update(shape=self.shape)

    def _fits(self) -> bool:
        if min(self.n_batch, self.n_dense) < 0 or self.n_batch + self.n_sparse + self.n_dense != self.ndim:
            return False
        batch, _, dense = self._parts
        lengths = [pair for array in self.tree_flatten()[0] for pair in zip(array.shape, batch)]
        return self.data.shape[len(batch) :] == (self.nse, *dense) and all(n in (1, size) for n, size in lengths)

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __pow__, __rpow__ = _operators(operator.pow)
    __matmul__, __rmatmul__ = _operators(operator.matmul)
    __neg__, __pos__, __abs__ = (_as_dense_would(getattr(operator, name)) for name in ("neg", "pos", "abs"))
    astype, reshape, sum = (
        _as_dense_would(lambda x, *args, name=name, **kwargs: getattr(x, name)(*args, **kwargs))
        for name in ("astype", "reshape", "sum")
    )

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        """A `BCOO`, also for a `BCSR`, whose entries would otherwise have to be sorted again."""
        return _as_dense_would(jnp.transpose)(self, axes)

    def __getitem__(self, item: Any) -> Any:
        return _as_dense_would(lambda x: x[item])(self)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def _from_scipy(mat: Any, n_batch: int, n_dense: int) -> Any:
    if n_batch or n_dense:
        raise NotImplementedError(f"{here()}: from_scipy_sparse makes no batch or dense axes. Use update_layout.")
    if not hasattr(mat, "tocoo"):
        raise TypeError(f"{here()}: from_scipy_sparse takes a SciPy sparse array, but got a {type(mat).__name__}.")
    return mat


@register_pytree_node_class
class BCOO(Batched):
    """`data` is `[*batch, nse, *dense]`, and `indices` is `[*batch, nse, n_sparse]`.

    Entries with the same indices add up. One with an index out of range is padding.
    """

    _arrays = ("data", "indices")
    n_batch = property(lambda self: self.indices.ndim - 2)
    n_sparse = property(lambda self: self.indices.shape[-1])

    @classmethod
    def fromdense(
        cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32, n_dense: int = 0, n_batch: int = 0
    ) -> BCOO:
        """As `bcoo_fromdense`."""
        return sparse.bcoo_fromdense(mat, nse=nse, index_dtype=index_dtype, n_dense=n_dense, n_batch=n_batch)

    @classmethod
    def from_scipy_sparse(cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0) -> BCOO:
        """A copy of a SciPy sparse array of any format."""
        coo = _from_scipy(mat, n_batch, n_dense).tocoo()
        indices = np.stack(getattr(coo, "coords", (coo.row, coo.col)), axis=1)
        return cls((coo.data, indices.astype(requested_index_type(index_dtype, coo.shape))), shape=coo.shape)

    def todense(self) -> Array:
        return sparse.bcoo_todense(self)

    def sort_indices(self) -> BCOO:
        return sparse.bcoo_sort_indices(self)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCOO:
        """As `bcoo_sum_duplicates`. With `remove_zeros`, entries that hold zero are dropped first."""
        mat = self._checked()
        if remove_zeros and self.n_sparse:
            is_zero = (mat.data == jnp.zeros((), mat.dtype)).all(tuple(range(self.n_batch + 1, self.data.ndim)))
            dtype = index_type(mat.indices.dtype, self._parts[1])
            padding = np.array(self._parts[1], dtype).reshape((1,) * is_zero.ndim + (-1,))
            mat = mat._with(indices=jnp.where(is_zero[..., None], padding, mat.indices.astype(dtype)))
        return sparse.bcoo_sum_duplicates(mat, nse)

    def update_layout(
        self, *, n_batch: int | None = None, n_dense: int | None = None, on_inefficient: str | None = "error"
    ) -> BCOO:
        """As `bcoo_update_layout`."""
        return sparse.bcoo_update_layout(self, n_batch=n_batch, n_dense=n_dense, on_inefficient=on_inefficient)


@register_pytree_node_class
class BCSR(Batched):
    """Two sparse axes. Row `r` has the entries from `indptr[..., r]` up to `indptr[..., r + 1]`.

    `indices` is `[*batch, nse]`, their columns. An entry in no row, or with a column out of range, is padding.
    """

    _arrays = ("data", "indices", "indptr")
    indptr: Array
    n_batch = property(lambda self: self.indices.ndim - 1)
    n_sparse = property(lambda self: 2)

    def _fits(self) -> bool:
        return super()._fits() and self.indptr.shape[self.n_batch :] == (self.shape[self.n_batch] + 1,)

    @classmethod
    def fromdense(
        cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32, n_dense: int = 0, n_batch: int = 0
    ) -> BCSR:
        """As `bcsr_fromdense`."""
        return sparse.bcsr_fromdense(mat, nse=nse, index_dtype=index_dtype, n_dense=n_dense, n_batch=n_batch)

    @classmethod
    def from_scipy_sparse(cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0) -> BCSR:
        """A copy of a SciPy sparse matrix of any format."""
        csr = _from_scipy(mat, n_batch, n_dense).tocsr()
        dtype = requested_index_type(index_dtype, (csr.shape[-1], csr.nnz))
        return cls((csr.data, csr.indices.astype(dtype), csr.indptr.astype(dtype)), shape=csr.shape)

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> BCSR:
        """This sorts the entries, unless `arr.indices_sorted` says that they are."""
        return sparse._conversion.compressed(arr)

    def to_bcoo(self) -> BCOO:
        return sparse._conversion.as_bcoo(self)

    def todense(self) -> Array:
        return sparse.bcsr_todense(self)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCSR:
        return BCSR.from_bcoo(self.to_bcoo().sum_duplicates(nse, remove_zeros))


def _batch_axis(axis: int, ndim: int, n_batch: int, which: str) -> int:
    if (position := as_axis(axis, ndim)) >= n_batch:
        raise ValueError(
            f"{here()}: vmap's {which} is {axis}, but only this sparse array's {n_batch} batch axes can be mapped. "
            "See n_batch in fromdense and update_layout."
        )
    return position


def _example(of_array: Callable[..., Any], _: Any, mat: Batched, axis: int | None) -> Batched:
    if axis is None:
        return mat
    at = _batch_axis(axis, mat.ndim, mat.n_batch, "in_axes")
    return mat._map(
        lambda x: of_array(x, at) if x.shape[at] == mat.shape[at] else jnp.squeeze(x, at),
        mat.shape[:at] + mat.shape[at + 1 :],
    )


def _gathered(of_array: Callable[..., Any], size: int, mat: Batched, axis: int | None) -> Batched:
    if axis is None:
        return mat._map(lambda x: of_array(size, x, None), mat.shape)
    at = _batch_axis(axis, mat.ndim + 1, mat.n_batch + 1, "out_axes")
    return mat._map(lambda x: of_array(size, x, at), (*mat.shape[:at], size, *mat.shape[at:]))


vmappables[BCOO] = vmappables[BCSR] = _example, _gathered
