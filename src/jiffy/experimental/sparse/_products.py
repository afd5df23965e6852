"""Contractions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import DType, dtypes, here
from jiffy._engine.core import Array, ShapedArray
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy.experimental.sparse._arithmetic import converted, keeps_sums
from jiffy.experimental.sparse._conversion import as_bcoo, sparser
from jiffy.experimental.sparse._entries import checked, dense_type, entries, no_sharding
from jiffy.experimental.sparse._formats import BCOO, BCSR, Batched
from jiffy.experimental.sparse._indices import masked, ravel, side_by_side, signed, stretched, take
from jiffy.experimental.sparse._pairs import Numbers, sparse_times_sparse
from jiffy.experimental.sparse._primitives import product


def _numbers(given: Any) -> Numbers:
    summed, batch = ((tuple(map(int, left)), tuple(map(int, right))) for left, right in given)
    return summed, batch


def _others(ndim: int, *used: Sequence[int]) -> list[int]:
    return [axis for axis in range(ndim) if not any(axis in axes for axes in used)]


def _grouped(x: Array, *groups: Sequence[int]) -> Array:
    """With one axis for each group of axes."""
    moved = views.transpose(x, [axis for group in groups for axis in group])
    return views.reshape(moved, [math.prod(x.shape[axis] for axis in group) for group in groups])


def _sparse_times_dense(mat: Batched, x: Array, numbers: Numbers) -> Array:
    """For operands of one dtype."""
    (summed, x_summed), (batch, x_batch) = numbers
    partner, x_free = dict(zip(summed + batch, x_summed + x_batch)), _others(x.ndim, x_summed, x_batch)
    first = next(n for n in range(mat.n_batch + 1) if n not in batch or n == mat.n_batch)
    kept = [axis for axis in range(first, mat.ndim) if axis not in summed]
    read = [axis for axis in range(first, mat.ndim) if axis in partner]
    rows, is_matrix = math.prod(mat.shape[axis] for axis in kept), len(kept) == len(read) == 1 and kept != read
    if not is_matrix or first != mat.n_batch or mat.n_dense:
        mat = sparser(as_bcoo(mat), first)
    data, *structure = mat.tree_flatten()[0]
    if not is_matrix:
        _, columns, is_real = entries(mat)  # type: ignore[arg-type]
        places = [
            ravel([columns[axis - first] for axis in axes], [mat.shape[axis] for axis in axes], is_real.shape)
            for axes in (kept, read)
        ]
        index = signed(places[0], x.size).dtype
        structure = [side_by_side([masked(places[0], is_real, -1), places[1]], is_real.shape, index)]

    def flat_batch(a: Array) -> Array:
        a = a if math.prod(a.shape[:first]) == 1 else stretched(a, mat.shape[:first])
        return views.reshape(a, (math.prod(a.shape[:first]), *a.shape[first:]))

    matrix = _grouped(x, [partner[axis] for axis in range(first)], [partner[axis] for axis in read], x_free)
    result = product(flat_batch(data), matrix, list(map(flat_batch, structure)), rows, is_matrix and kept > read)
    own = [*range(first), *kept]
    result = views.reshape(result, [mat.shape[axis] for axis in own] + [x.shape[axis] for axis in x_free])
    order = [own.index(axis) for axis in (*batch, *_others(mat.ndim, summed, batch))]
    return views.transpose(result, [*order, *range(len(own), result.ndim)])


def _as(x: Any, dtype: DType) -> Any:
    if isinstance(x, Batched) and not keeps_sums(x.dtype, dtype):
        return converted(as_bcoo(x), dtype)
    return x._with(data=el.convert(x.data, dtype)) if isinstance(x, Batched) else el.convert(x, dtype)


def contracted(lhs: Any, rhs: Any, dimension_numbers: Any, result: ShapedArray) -> Any:
    """Of operands of which at least one is sparse. `result` is the type of the same product of dense arrays."""
    (summed, batch), dtype = _numbers(dimension_numbers), result.dtype
    if any(dtypes.is_inexact(x.dtype) and x.dtype.itemsize > dtype.itemsize for x in (lhs, rhs)):
        dtype = max(lhs.dtype, rhs.dtype, key=lambda own: (dtypes.is_inexact(own), own.itemsize))  # Round once.
    lhs, rhs = _as(lhs, dtype), _as(rhs, dtype)
    if isinstance(lhs, Batched) and isinstance(rhs, Batched):
        both = sparse_times_sparse(as_bcoo(lhs), as_bcoo(rhs), (summed, batch))
        return converted(both, result.dtype, result.weak_type)
    if isinstance(lhs, Batched):
        dense = _sparse_times_dense(lhs, rhs, (summed, batch))
    else:
        dense = _sparse_times_dense(rhs, lhs, ((summed[1], summed[0]), (batch[1], batch[0])))
        first, last = len(batch[0]), rhs.ndim - len(summed[0])
        dense = views.transpose(dense, [*range(first), *range(last, dense.ndim), *range(first, last)])
    return el.convert(dense, result.dtype, result.weak_type)


def _dot_general(kind: type[Batched], lhs: Any, rhs: Any, numbers: Any, precision: Any, preferred: Any) -> Any:
    lhs, rhs = (checked(x, kind) if isinstance(x, Batched) else jnp.asarray(x) for x in (lhs, rhs))
    if not isinstance(lhs, Batched) and not isinstance(rhs, Batched):
        return lax.dot_general(lhs, rhs, numbers, precision, preferred)
    result = dense_type(lambda a, b: lax.dot_general(a, b, numbers, precision, preferred), lhs, rhs)
    return contracted(lhs, rhs, numbers, result)


def bcoo_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Any:
    """As `lax.dot_general`, always at full precision. The result is a `BCOO` if both operands are, and else dense."""
    no_sharding(out_sharding)
    return _dot_general(BCOO, lhs, rhs, dimension_numbers, precision, preferred_element_type)


def bcsr_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Any:
    """As `bcoo_dot_general`, for operands that are `BCSR` or dense."""
    no_sharding(out_sharding)
    return _dot_general(BCSR, lhs, rhs, dimension_numbers, precision, preferred_element_type)


def bcoo_dot_general_sampled(A: Any, B: Any, indices: Any, *, dimension_numbers: Any) -> Array:
    """The `data` that `lax.dot_general(A, B)` has at the `indices` of a `BCOO`. The rest of it is not computed."""
    A, B, indices = map(jnp.asarray, (A, B, indices))
    result = dense_type(lambda a, b: lax.dot_general(a, b, dimension_numbers), A, B)
    if indices.ndim < 2:
        raise ValueError(f"{here()}: the indices of a BCOO have at least two axes, but these have {indices.shape}.")
    first = indices.ndim - 2
    shape = (*result.shape[:first], indices.shape[first], *result.shape[first + indices.shape[-1] :])
    _, columns, is_real = entries(sparser(BCOO((jnp.zeros(shape, bool), indices), shape=result.shape)))
    summed, batch = _numbers(dimension_numbers)
    shared, rest, factors = columns[: len(batch[0])], columns[len(batch[0]) :], []
    for side, x in enumerate((A, B)):
        free = _others(x.ndim, summed[side], batch[side])
        axes, own, rest = [*batch[side], *free], rest[: len(free)], rest[len(free) :]
        at = masked(ravel(shared + own, [x.shape[axis] for axis in axes], is_real.shape), is_real, -1)
        factors.append(take(_grouped(el.convert(x, result.dtype), axes, summed[side]), at))
    return views.reshape((factors[0] * factors[1]).sum(1, dtype=result.dtype), shape)
