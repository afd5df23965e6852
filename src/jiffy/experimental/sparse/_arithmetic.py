"""Sums, and elementwise products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.base import DType, dtypes, here
from jiffy._engine.core import Array
from jiffy._engine.core.avals import as_axis
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy.experimental.sparse._conversion import in_one_layout, sparser, values_at
from jiffy.experimental.sparse._entries import (
    assembled,
    checked,
    dense_type,
    entries,
    groups,
    without_duplicates,
)
from jiffy.experimental.sparse._formats import BCOO
from jiffy.experimental.sparse._indices import add_at, masked, stretched, take
from jiffy.experimental.sparse._shapes import bcoo_transpose, broadcast_to, joined


def keeps_sums(old: DType, new: DType) -> bool:
    """Whether duplicates can be converted one by one: otherwise their sum might wrap, round or overflow."""
    return old == new or (dtypes.is_inexact(old) and dtypes.is_inexact(new) and np.can_cast(old, new))


def converted(mat: BCOO, dtype: DType, weak_type: bool = False) -> BCOO:
    mat = mat if keeps_sums(mat.dtype, dtype) else without_duplicates(mat)
    return mat._with(data=el.convert(mat.data, dtype, weak_type))


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over some axes. Entries that meet are kept as duplicates."""
    mat = checked(mat, BCOO)
    gone = {as_axis(axis, mat.ndim) for axis in axes}
    shape = dense_type(lambda x: x.sum(tuple(axes)), mat).shape
    if not gone:
        return mat
    # The batch axes that go are put last among those, and made sparse.
    order = [*sorted(range(mat.n_batch), key=gone.__contains__), *range(mat.n_batch, mat.ndim)]
    first, last = sum(axis not in gone for axis in range(mat.n_batch)), mat.ndim - mat.n_dense
    data, columns, is_real = entries(sparser(bcoo_transpose(mat, permutation=order), first, mat.n_dense))
    data = data.sum([axis - last + first + 1 for axis in gone if axis >= last], dtype=data.dtype)
    columns = [column for column, axis in zip(columns, order[first:]) if axis not in gone]
    return assembled(data, columns, is_real, shape, mat.indices.dtype)


def added(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The entries of both, unless they have the very same indices."""
    if lhs.indices is rhs.indices and lhs.shape == rhs.shape:
        return lhs._with(data=lhs.data + rhs.data)
    shape = np.broadcast_shapes(lhs.shape, rhs.shape)
    mats = in_one_layout(broadcast_to(lhs, shape), broadcast_to(rhs, shape))
    return joined(list(map(entries, mats)), mats[0].n_batch, shape, mats)


def factors_at(mat: BCOO, x: Array, padding: int) -> Array:
    """A dense operand, laid out to broadcast against `mat.data`."""
    if x.size == 1:
        return views.reshape(x, ())
    return masked(values_at(mat, views.reshape(x, (1,) * (mat.ndim - x.ndim) + x.shape)), entries(mat).is_real, padding)


def bcoo_multiply_dense(sp_mat: BCOO, v: Any) -> Array:
    """The `data` of `sp_mat * v`, for a dense `v` that broadcasts to its shape."""
    sp_mat = checked(sp_mat, BCOO)
    v = jnp.asarray(v)
    if np.broadcast_shapes(sp_mat.shape, v.shape) != sp_mat.shape:
        raise ValueError(f"{here()}: an array of shape {v.shape} does not broadcast to the sparse {sp_mat.shape}.")
    return sp_mat.data * factors_at(sp_mat, v, 0)


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The elementwise product. It has the entries of one operand, which are looked up in the other by sorting."""
    lhs, rhs = checked(lhs, BCOO), checked(rhs, BCOO)
    shape = np.broadcast_shapes(lhs.shape, rhs.shape)
    if rhs.shape == shape and (lhs.shape != shape or _stored(rhs) < _stored(lhs)):
        lhs, rhs = rhs, lhs
    lhs, rhs = in_one_layout(broadcast_to(lhs, shape), broadcast_to(rhs, (1,) * (len(shape) - rhs.ndim) + rhs.shape))
    ours, theirs, sizes, axis = entries(lhs), entries(rhs), rhs._parts[1], lhs.n_batch
    batch = np.broadcast_shapes(ours.is_real.shape[:-1], theirs.is_real.shape[:-1])

    def both(left: Array, right: Array) -> Array:
        dtype = max(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
        return views.concatenate([stretched(el.convert(x, dtype), batch) for x in (left, right)], axis)

    columns = [both(el.mul(a, int(size != 1)), b) for a, b, size in zip(ours.columns, theirs.columns, sizes)]
    found = groups(columns, both(ours.is_real, theirs.is_real), sizes)
    wanted, offered = jnp.split(found.unsorted(found.numbers), [lhs.nse], axis)
    return lhs._with(data=ours.data * take(add_at(theirs.data, offered, lhs.nse + rhs.nse), wanted))


def _stored(mat: BCOO) -> int:
    batch, _, dense = mat._parts
    return math.prod((*batch, mat.nse, *dense))
