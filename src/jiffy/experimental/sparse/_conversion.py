"""Between dense arrays, the batched formats, and the layouts of a `BCOO`."""

from __future__ import annotations

import math
import operator
import warnings
from functools import partial
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy.experimental.sparse._entries import (
    assembled,
    bcoo_sort_indices,
    bcoo_sum_duplicates,
    checked,
    entries,
    groups,
    stored_count,
)
from jiffy.experimental.sparse._formats import BCOO, BCSR, Batched, SparseEfficiencyError, SparseEfficiencyWarning
from jiffy.experimental.sparse._indices import (
    add_at,
    column_of,
    counting,
    index_type,
    masked,
    ravel,
    requested_index_type,
    side_by_side,
    signed,
    stretched,
    take,
    unravel,
    with_rank,
)
from jiffy.experimental.sparse._primitives import entry_rows


def layout(shape: Shape, n_batch: int, n_dense: int) -> tuple[Shape, Shape, Shape]:
    """The shapes of the batch, sparse and dense axes."""
    first, last = operator.index(n_batch), len(shape) - operator.index(n_dense)
    if not 0 <= first <= last <= len(shape):
        raise ValueError(f"{here()}: the shape {shape} cannot have {n_batch} batch axes and {n_dense} dense ones.")
    return shape[:first], shape[first:last], shape[last:]


def bcoo_fromdense(
    mat: Any, *, nse: int | None = None, n_batch: int = 0, n_dense: int = 0, index_dtype: Any = np.int32
) -> BCOO:
    """The elements that are not zero. Under `jit`, `nse` must be given. If it is too small, the last are lost."""
    mat = jnp.asarray(mat)
    batch, sizes, dense = layout(mat.shape, n_batch, n_dense)
    index, places = requested_index_type(index_dtype, sizes), math.prod(sizes)
    flat = views.reshape(mat, (*batch, places, *dense))
    is_kept = (flat != jnp.zeros((), mat.dtype)).any(tuple(range(len(batch) + 1, flat.ndim)))
    nse = stored_count(nse, lambda: is_kept.sum(-1), "fromdense")
    if sizes:
        find: Any = partial(jnp.flatnonzero, size=nse, fill_value=places)
        for _ in batch:
            find = vmap(find)
        at = find(is_kept)
    else:
        at = counting((*batch, nse))
    flags = {"indices_sorted": True, "unique_indices": True}
    return assembled(take(flat, at), unravel(at, sizes), at < places, mat.shape, index, **flags)


def bcoo_todense(mat: BCOO) -> Array:
    """The dense array."""
    mat = checked(mat, BCOO)
    (data, columns, is_real), (batch, sizes, _) = entries(mat), mat._parts
    at = masked(ravel(columns, sizes, is_real.shape), is_real, -1)
    return views.reshape(stretched(add_at(data, at, math.prod(sizes)), batch), mat.shape)


def values_at(mat: BCOO, x: Array) -> Array:
    """The elements of `x` at the entries, and zero for padding. Its axes are those of `mat`, or have length 1."""
    _, columns, is_real = entries(mat)
    batch, sizes, dense = layout(x.shape, mat.n_batch, mat.n_dense)
    long = [n for n, size in enumerate(sizes) if size != 1]
    at = ravel([columns[n] for n in long], [sizes[n] for n in long], is_real.shape)
    return take(views.reshape(x, (*batch, math.prod(sizes), *dense)), masked(at, is_real, -1))


def bcoo_extract(sparr: BCOO, arr: Any, *, assume_unique: bool | None = None) -> BCOO:
    """`arr` at the entries of `sparr`. Unless they are taken to be unique, a repeated entry gets zero."""
    sparr = checked(sparr, BCOO)
    arr = jnp.asarray(arr)
    if arr.shape != sparr.shape:
        raise ValueError(f"{here()}: cannot read the entries of shape {sparr.shape} from an array of {arr.shape}.")
    data = values_at(sparr, arr)
    if not (sparr.unique_indices if assume_unique is None else assume_unique):
        found = groups(*entries(sparr)[1:], sparr._parts[1])
        data = masked(data, found.unsorted(found.is_first))
    return sparr._with(data=data)


def as_bcoo(mat: Batched) -> BCOO:
    if not isinstance(mat, BCSR):
        return checked(mat, BCOO)
    mat = checked(mat, BCSR)
    rows = entry_rows(mat.indptr, mat.nse)
    shape, index = np.broadcast_shapes(rows.shape, mat.indices.shape), index_type(mat.indices.dtype, mat._parts[1])
    flags = {"indices_sorted": mat.indices_sorted, "unique_indices": mat.unique_indices}
    return BCOO((mat.data, side_by_side([rows, mat.indices], shape, index)), shape=mat.shape, **flags)


def compressed(mat: BCOO) -> BCSR:
    mat = checked(mat, BCOO)
    if mat.n_sparse != 2:
        raise NotImplementedError(f"{here()}: a BCSR has 2 sparse axes, but this array has {mat.n_sparse}.")
    mat, rows = mat if mat.indices_sorted else bcoo_sort_indices(mat), mat.shape[mat.n_batch]
    # Each entry comes before the start of every later row.
    following = el.add(el.clamp(-1, signed(column_of(mat.indices, 0), dtypes.highest(mat.indices.dtype)), rows), 1)
    index = index_type(mat.indices.dtype, [mat.nse])
    starts = lax.cumsum(add_at(jnp.ones(following.shape, index), following, rows + 1), mat.n_batch)
    columns = el.convert(column_of(mat.indices, 1), index)
    return BCSR((mat.data, columns, starts), shape=mat.shape, indices_sorted=True, unique_indices=mat.unique_indices)


def bcsr_fromdense(
    mat: Any, *, nse: int | None = None, n_batch: int = 0, n_dense: int = 0, index_dtype: Any = np.int32
) -> BCSR:
    """As `bcoo_fromdense`, for an array that is left with two sparse axes."""
    mat = jnp.asarray(mat)
    if len(layout(mat.shape, n_batch, n_dense)[1]) != 2:
        raise ValueError(f"{here()}: n_batch and n_dense must leave a BCSR 2 sparse axes of the shape {mat.shape}.")
    return compressed(bcoo_fromdense(mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype))


def bcsr_todense(mat: BCSR) -> Array:
    """The dense array."""
    return bcoo_todense(as_bcoo(checked(mat, BCSR)))


def bcsr_extract(indices: Any, indptr: Any, mat: Any) -> Array:
    """The `data` of a `BCSR` with this structure, from a dense array."""
    indices, mat = jnp.asarray(indices), jnp.asarray(mat)
    blank = jnp.zeros(indices.shape + mat.shape[indices.ndim + 1 :], dtypes.bool_)
    return values_at(as_bcoo(BCSR((blank, indices, indptr), shape=mat.shape)), mat)


def bcsr_sum_duplicates(mat: BCSR, nse: int | None = None) -> BCSR:
    """As `bcoo_sum_duplicates`."""
    return compressed(bcoo_sum_duplicates(as_bcoo(checked(mat, BCSR)), nse))


def sparser(mat: BCOO, n_batch: int = 0, n_dense: int = 0) -> BCOO:
    """With no more batch and dense axes than these. The others become sparse, and the elements keep their order."""
    n_batch, n_dense = min(n_batch, mat.n_batch), min(n_dense, mat.n_dense)
    if (n_batch, n_dense) == (mat.n_batch, mat.n_dense):
        return mat
    (data, columns, is_real), (batch, _, dense) = entries(mat), mat._parts
    moved, kept = dense[: len(dense) - n_dense], dense[len(dense) - n_dense :]
    grid = (*batch[n_batch:], mat.nse, *moved)

    def flat(x: Array, rest: Shape = ()) -> Array:
        whole = stretched(with_rank(x, n_batch + len(grid) + len(rest)), x.shape[:n_batch] + grid)
        return views.reshape(whole, (*x.shape[:n_batch], math.prod(grid), *rest))

    counters = [counting(is_real.shape[:n_batch] + grid, n_batch + axis) for axis in range(len(grid))]
    middle = mat.n_batch - n_batch
    columns = list(map(flat, [*counters[:middle], *columns, *counters[middle + 1 :]]))
    return assembled(
        flat(data, kept), columns, flat(is_real), mat.shape, mat.indices.dtype, unique_indices=mat.unique_indices
    )


def _with_one_more_axis(mat: BCOO, is_batch: bool) -> BCOO:
    """The first sparse axis becomes a batch axis, or the last one a dense axis."""
    (data, columns, is_real), axis = entries(mat), mat.n_batch + (not is_batch)
    column, size = columns.pop(0 if is_batch else -1), mat._parts[1][0 if is_batch else -1]
    column = jnp.expand_dims(column, axis)
    is_here = column == counting((*column.shape[:axis], size, *column.shape[axis + 1 :]), axis).astype(column.dtype)
    if is_batch:
        columns, is_real = [jnp.expand_dims(x, axis) for x in columns], jnp.expand_dims(is_real, axis) & is_here
    return assembled(masked(jnp.expand_dims(data, axis), is_here), columns, is_real, mat.shape, mat.indices.dtype)


def bcoo_update_layout(
    mat: BCOO, *, n_batch: int | None = None, n_dense: int | None = None, on_inefficient: str | None = "error"
) -> BCOO:
    """The same array with other numbers of batch and dense axes.

    A new one of either multiplies the storage by its length. That is an "error", or to "warn" of, or with None allowed.
    """
    mat = checked(mat, BCOO)
    if on_inefficient not in ("error", "warn", None):
        raise ValueError(f"{here()}: on_inefficient is 'error', 'warn' or None, but got {on_inefficient!r}.")
    n_batch = mat.n_batch if n_batch is None else n_batch
    n_dense = mat.n_dense if n_dense is None else n_dense
    batch, _, dense = layout(mat.shape, n_batch, n_dense)
    growth = math.prod(batch[mat.n_batch :] + dense[: max(n_dense - mat.n_dense, 0)])
    if growth > 1 and on_inefficient:
        message = f"This layout stores {growth} elements for each one now. on_inefficient=None allows it."
        if on_inefficient == "error":
            raise SparseEfficiencyError(f"{here()}: {message}")
        warnings.warn(message, SparseEfficiencyWarning, stacklevel=2)
    mat = sparser(mat, n_batch, n_dense)
    while mat.n_batch < n_batch or mat.n_dense < n_dense:
        mat = _with_one_more_axis(mat, is_batch=mat.n_batch < n_batch)
    return mat


def in_one_layout(*mats: BCOO) -> list[BCOO]:
    n_batch, n_dense = min(mat.n_batch for mat in mats), min(mat.n_dense for mat in mats)
    return [sparser(mat, n_batch, n_dense) for mat in mats]
