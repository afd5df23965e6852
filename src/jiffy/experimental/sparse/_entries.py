"""A `BCOO` taken apart and put together again, so that operations need not each deal with padding."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import DType, dtypes, here
from jiffy._engine.core import Array, ShapedArray, as_array, shaped
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import full
from jiffy.experimental.sparse._formats import BCOO, Batched, JAXSparse
from jiffy.experimental.sparse._indices import (
    add_at,
    column_of,
    counting,
    in_range,
    index_type,
    masked,
    ravel,
    side_by_side,
    signed,
    take,
)

Format = TypeVar("Format", bound=JAXSparse)


class Entries(NamedTuple):
    """`columns` are the indices along each sparse axis. They and `data` are zero wherever `is_real` is false."""

    data: Array
    columns: list[Array]
    is_real: Array


def checked(mat: Any, kind: type[Format]) -> Format:
    if not isinstance(mat, kind):
        raise TypeError(f"{here()}: this function takes a {kind.__name__}, but got a {type(mat).__name__}.")
    return mat._checked()


def no_sharding(sharding: Any) -> None:
    if sharding is not None:
        raise NotImplementedError(f"{here()}: jiffy does not support choosing the sharding of a sparse operation.")


def dense_type(function: Callable[..., Array], *operands: Any) -> ShapedArray:
    """What an operation would give for dense operands. This also makes all of its checks."""
    avals = [x._aval if isinstance(x, Batched) else as_array(x).aval for x in operands]
    return trace_flat(lambda *xs: [function(*xs)], avals).out_avals[0]


def entries(mat: BCOO) -> Entries:
    sizes = mat._parts[1]
    columns = [signed(column_of(mat.indices, n), *sizes) for n in range(len(sizes))]
    is_real = full(shaped(mat.indices.shape[:-1], dtypes.bool_), True)
    for column, size in zip(columns, sizes):
        is_real = el.and_(is_real, in_range(column, size))
    return Entries(masked(mat.data, is_real), [masked(column, is_real) for column in columns], is_real)


def assembled(
    data: Array, columns: Sequence[Array], is_real: Array, shape: Sequence[int], index: DType, **flags: bool
) -> BCOO:
    """Padding holds zero, and its indices are the lengths of the axes. The type `index` is widened if it must be."""
    sizes = shape[is_real.ndim - 1 :][: len(columns)]
    index = index_type(index, sizes)
    padded = [masked(el.convert(column, index), is_real, size) for column, size in zip(columns, sizes)]
    leading = np.broadcast_shapes(is_real.shape, *[column.shape for column in columns])
    if not columns and is_real.shape[-1] > 1:  # With no index to mark it, padding is a duplicate.
        flags["unique_indices"] = False
    return BCOO((masked(data, is_real), side_by_side(padded, leading, index)), shape=shape, **flags)


def stored_count(nse: Any, counts: Callable[[], Array], function: str) -> int:
    """`nse`, or if it is None the largest of the counts."""
    if nse is None:
        nse = jnp.max(counts(), initial=0)
    count = operator.index(require_concrete(nse, f"Give {function} a static nse: the number of elements to store."))
    if count < 0:
        raise ValueError(f"{here()}: nse cannot be negative, but is {count}.")
    return count


class Groups(NamedTuple):
    """The entries in the order of their indices, with padding last. A group is those that have the same ones."""

    order: Array
    columns: list[Array]
    is_real: Array
    is_first: Array

    @property
    def numbers(self) -> Array:
        """Each entry's group, or -1 for padding."""
        return masked(lax.cumsum(self.is_first.astype(self.order.dtype), self.order.ndim - 1) - 1, self.is_real, -1)

    def unsorted(self, x: Array) -> Array:
        return add_at(x, self.order, self.order.shape[-1])


def groups(columns: Sequence[Array], is_real: Array, sizes: Sequence[int]) -> Groups:
    places = counting(is_real.shape)
    if math.prod(sizes) <= dtypes.highest(dtypes.int64):
        keys = [masked(ravel(columns, sizes, is_real.shape), is_real, math.prod(sizes))]
    else:
        keys = [masked(column, is_real, size) for column, size in zip(columns, sizes)]
    *keys, order = lax.sort((*keys, places), num_keys=len(keys))
    is_first, is_real = places == 0, take(is_real, order)
    for key in keys:
        is_first |= el.ne(key, take(key, places - 1))
    return Groups(order, [take(column, order) for column in columns], is_real, is_first & is_real)


def bcoo_sort_indices(mat: BCOO) -> BCOO:
    """The same entries in the order of their indices, with padding last."""
    mat = checked(mat, BCOO)
    data, columns, is_real = entries(mat)
    order, columns, is_real, _ = groups(columns, is_real, mat._parts[1])
    flags = {"indices_sorted": True, "unique_indices": mat.unique_indices}
    return assembled(take(data, order), columns, is_real, mat.shape, mat.indices.dtype, **flags)


def bcoo_sum_duplicates(mat: BCOO, nse: int | None = None) -> BCOO:
    """One entry for each place, in order. Under `jit`, `nse` must be given. If it is too small, the last are lost."""
    mat = checked(mat, BCOO)
    data, columns, is_real = entries(mat)
    found = groups(columns, is_real, mat._parts[1])
    counts, numbers = found.is_first.sum(-1, keepdims=True, dtype=found.order.dtype), found.numbers
    nse = stored_count(nse, lambda: counts, "sum_duplicates")
    columns = [add_at(column, masked(numbers, found.is_first, -1), nse) for column in found.columns]
    is_real = counting((*counts.shape[:-1], nse)) < counts
    data, flags = add_at(take(data, found.order), numbers, nse), {"indices_sorted": True, "unique_indices": True}
    return assembled(data, columns, is_real, mat.shape, mat.indices.dtype, **flags)


def without_duplicates(mat: BCOO) -> BCOO:
    return mat if mat.unique_indices else bcoo_sum_duplicates(mat, min(mat.nse, math.prod(mat._parts[1])))


def compact(mat: BCOO) -> BCOO:
    """With no more entries than places."""
    places = math.prod(mat._parts[1])
    return bcoo_sum_duplicates(mat, places) if mat.nse > places else mat
