"""Operations that move the entries of a sparse array about."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import Shape, here
from jiffy._engine.core import Array
from jiffy._engine.core.avals import as_axis
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy.experimental.sparse._conversion import as_bcoo, compressed, in_one_layout, sparser
from jiffy.experimental.sparse._entries import Entries, assembled, checked, dense_type, entries, no_sharding
from jiffy.experimental.sparse._formats import BCOO, BCSR
from jiffy.experimental.sparse._indices import (
    column_of,
    counting,
    ravel,
    side_by_side,
    signed,
    stretched,
    unravel,
)


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """As `lax.transpose`. Batch and dense axes that it mixes with others become sparse."""
    mat = checked(mat, BCOO)
    shape = dense_type(lambda x: lax.transpose(x, permutation), mat).shape
    order = [as_axis(axis, mat.ndim) for axis in permutation]
    cuts = [n for n in range(mat.ndim + 1) if sorted(order[:n]) == list(range(n))]
    first = max(n for n in cuts if n <= mat.n_batch)
    last = min(n for n in cuts if n >= mat.ndim - mat.n_dense)
    mat, middle = sparser(mat, first, mat.ndim - last), [axis - first for axis in order[first:last]]
    data = views.transpose(mat.data, [*order[:first], first, *[axis - last + first + 1 for axis in order[last:]]])
    indices = views.transpose(mat.indices, [*order[:first], first, first + 1])
    if middle == sorted(middle):
        return mat._with(data=data, indices=indices, shape=shape)
    indices = side_by_side([column_of(indices, n) for n in middle], indices.shape[:-1], indices.dtype)
    return mat._with(data=data, indices=indices, shape=shape, indices_sorted=False)


def _reshaped(mat: BCOO, batch: Shape, sizes: Shape, dense: Shape) -> BCOO:
    """Each kind of axes is reshaped by itself."""

    def rebatched(x: Array, rest: Shape) -> Array:
        if math.prod(x.shape[: mat.n_batch]) == 1:
            return views.reshape(x, (*[1] * len(batch), mat.nse, *rest))
        return views.reshape(stretched(x, mat._parts[0]), (*batch, mat.nse, *rest))

    shape, old = batch + sizes + dense, mat._parts[1]
    if sizes == old:
        return mat._with(data=rebatched(mat.data, dense), indices=rebatched(mat.indices, (len(old),)), shape=shape)
    data, columns, is_real = entries(mat)
    columns = [rebatched(x, ()) for x in unravel(ravel(columns, old, is_real.shape), sizes)]
    parts = rebatched(data, dense), columns, rebatched(is_real, ())
    return assembled(*parts, shape, mat.indices.dtype, unique_indices=mat.unique_indices)


def bcoo_reshape(
    mat: BCOO, *, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None, sharding: Any = None
) -> BCOO:
    """As `lax.reshape`, without merging axes of different kinds. Leading axes of length 1 become batch axes."""
    no_sharding(sharding)
    mat = checked(mat, BCOO) if dimensions is None else bcoo_transpose(mat, permutation=dimensions)
    shape = dense_type(lambda x: lax.reshape(x, new_sizes), mat).shape
    if not mat.size:
        return BCOO((jnp.zeros(0, mat.dtype), jnp.zeros((0, len(shape)), mat.indices.dtype)), shape=shape)
    cuts = {math.prod(shape[:n]): n for n in range(len(shape) + 1)}
    first, last = (cuts.get(math.prod(mat.shape[:n])) for n in (mat.n_batch, mat.ndim - mat.n_dense))
    if first is None or last is None:
        raise ValueError(
            f"{here()}: reshaping {mat!r} to {shape} would merge its {'batch' if first is None else 'dense'} axes with "
            "sparse ones. Make them sparse first, with update_layout."
        )
    return _reshaped(mat, shape[:first], shape[first:last], shape[last:])


def bcoo_squeeze(arr: BCOO, *, dimensions: Sequence[int]) -> BCOO:
    """As `lax.squeeze`."""
    arr = checked(arr, BCOO)
    dense_type(lambda x: lax.squeeze(x, dimensions), arr)
    gone, axes = {as_axis(axis, arr.ndim) for axis in dimensions}, itertools.count()
    return _reshaped(arr, *[tuple([size for size in part if next(axes) not in gone]) for part in arr._parts])


def bcoo_broadcast_in_dim(
    mat: BCOO, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: Any = None
) -> BCOO:
    """As `lax.broadcast_in_dim`. New axes before the sparse ones are batch axes. A sparse one repeats the entries."""
    mat = checked(mat, BCOO)
    no_sharding(sharding)
    shape = dense_type(lambda x: lax.broadcast_in_dim(x, shape, broadcast_dimensions), mat).shape
    places = [*map(int, broadcast_dimensions), len(shape)]
    first, last = places[mat.n_batch], places[mat.ndim - mat.n_dense]
    own = tuple([mat.shape[places.index(axis)] if axis in places else 1 for axis in range(len(shape))])
    mat, batch, sizes = _reshaped(mat, own[:first], own[first:last], own[last:]), shape[:first], shape[first:last]
    data, indices = stretched(mat.data, (*batch, mat.nse, *shape[last:])), stretched(mat.indices, batch)
    mat = mat._with(data=data, indices=indices, shape=batch + own[first:last] + shape[last:])
    if not (grown := [n for n, size in enumerate(sizes) if size != own[first + n]]):
        return mat
    copies = math.prod(sizes[n] for n in grown)

    def repeated(x: Array) -> Array:
        return jnp.repeat(x, copies, axis=first)

    data, columns, is_real = entries(mat)
    columns, is_real = list(map(repeated, columns)), repeated(is_real)
    for n, column in zip(grown, unravel(counting(is_real.shape), [sizes[n] for n in grown])):
        columns[n] = column
    return assembled(repeated(data), columns, is_real, shape, indices.dtype, unique_indices=mat.unique_indices)


def broadcast_to(mat: BCOO, shape: Shape) -> BCOO:
    axes = range(len(shape) - mat.ndim, len(shape))
    return mat if mat.shape == shape else bcoo_broadcast_in_dim(mat, shape=shape, broadcast_dimensions=axes)


def bcoo_rev(operand: BCOO, dimensions: Sequence[int]) -> BCOO:
    """As `lax.rev`."""
    operand = checked(operand, BCOO)
    dense_type(lambda x: lax.rev(x, dimensions), operand)
    (data, columns, is_real), first, last = entries(operand), operand.n_batch, operand.ndim - operand.n_dense
    for axis in [as_axis(axis, operand.ndim) for axis in dimensions]:
        if axis < first:
            data, is_real, *columns = [views.rev(x, [axis]) for x in (data, is_real, *columns)]
        elif axis < last:
            columns[axis - first] = el.sub(operand.shape[axis] - 1, columns[axis - first])
        else:
            data = views.rev(data, [axis - last + first + 1])
    index, is_unique = operand.indices.dtype, operand.unique_indices
    return assembled(data, columns, is_real, operand.shape, index, unique_indices=is_unique)


def _padded(x: Array, axis: int, before: int, after: int) -> Array:
    widths = [(before, after, 0) if n == axis else (0, 0, 0) for n in range(x.ndim)]
    return views.pad(x, el.convert(0, x.dtype, x.weak_type), widths) if before or after else x


def joined(parts: Sequence[Entries], axis: int, shape: Shape, mats: Sequence[BCOO], is_unique: bool = False) -> BCOO:
    """Concatenate entries along a batch axis, or along the one after those. `mats` are where they came from."""
    n_batch = mats[0].n_batch

    def join(arrays: Sequence[Array]) -> Array:
        shared = np.broadcast_shapes(*[[1 if n == axis else x.shape[n] for n in range(n_batch)] for x in arrays])
        batches = [[mat.shape[n] if n == axis else shared[n] for n in range(n_batch)] for mat in mats]
        return views.concatenate(list(map(stretched, arrays, batches)), axis)

    index = max((mat.indices.dtype for mat in mats), key=lambda dtype: dtype.itemsize)
    wide = signed(jnp.zeros((), index), *shape).dtype
    columns = [join([el.convert(x, wide) for x in column]) for column in zip(*[part.columns for part in parts])]
    data, is_real = join([part.data for part in parts]), join([part.is_real for part in parts])
    return assembled(data, columns, is_real, shape, index, unique_indices=is_unique)


def bcoo_concatenate(operands: Sequence[BCOO], *, dimension: int) -> BCOO:
    """As `lax.concatenate`. The result has as few batch and dense axes as any operand."""
    mats = [checked(mat, BCOO) for mat in operands]
    shape = dense_type(lambda *xs: lax.concatenate(xs, dimension), *mats).shape
    mats, axis, start, parts = in_one_layout(*mats), as_axis(dimension, len(shape)), 0, []
    first, last, nse = mats[0].n_batch, len(shape) - mats[0].n_dense, max(mat.nse for mat in mats)
    for mat in mats:
        data, columns, is_real = entries(mat)
        if axis < first:
            data, is_real, *columns = [_padded(x, first, 0, nse - mat.nse) for x in (data, is_real, *columns)]
        elif axis < last:
            columns[axis - first] = el.add(signed(columns[axis - first], shape[axis]), start)
        else:
            data = _padded(data, axis - last + first + 1, start, shape[axis] - start - mat.shape[axis])
        parts.append(Entries(data, columns, is_real))
        start += mat.shape[axis]
    is_unique = axis < last and all(mat.unique_indices for mat in mats)
    return joined(parts, min(axis, first), shape, mats, is_unique)


def bcsr_broadcast_in_dim(
    mat: BCSR, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: Any = None
) -> BCSR:
    """As `bcoo_broadcast_in_dim`, if that leaves two sparse axes."""
    given = {"shape": shape, "broadcast_dimensions": broadcast_dimensions, "sharding": sharding}
    return compressed(bcoo_broadcast_in_dim(as_bcoo(checked(mat, BCSR)), **given))  # type: ignore[arg-type]


def bcsr_concatenate(operands: Sequence[BCSR], *, dimension: int) -> BCSR:
    """As `bcoo_concatenate`, if that leaves two sparse axes."""
    return compressed(bcoo_concatenate([as_bcoo(checked(mat, BCSR)) for mat in operands], dimension=dimension))
