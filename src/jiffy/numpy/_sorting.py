"""Sorting. NaNs go last whatever their sign, and complex numbers follow NumPy's order."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._comparison import isnan
from jiffy.numpy._creation import zeros
from jiffy.numpy._promotion import ensure_array, ensure_arrays, kind_of, refuse_complex
from jiffy.numpy._shapes import ravel


def sort_keys(x: Array) -> list[Array]:
    """Real arrays that order the elements of `x`, the most significant first."""
    if kind_of(x) != "c":
        return [x]
    real, imag = lax.real(x), lax.imag(x)
    nan_parts = 2 * convert(isnan(real), dtypes.int8) + convert(isnan(imag), dtypes.int8)
    return [nan_parts, real, imag]


def ordering(keys: Sequence[Array], axis: int, dtype: Any = None, stable: bool = True) -> Array:
    """The positions that sort along `axis` by these keys, the most significant first."""
    parts = [part for key in keys for part in sort_keys(lax.stop_gradient(key))]
    positions = lax.broadcasted_iota(dtypes.default_int() if dtype is None else dtype, parts[0].shape, axis)
    return lax.sort((*parts, positions), dimension=axis, is_stable=stable, num_keys=len(parts))[-1]


def _array_and_axis(function: str, a: ArrayLike, axis: Any, kind: Any = None, order: Any = None) -> tuple[Array, int]:
    if kind is not None:
        raise TypeError(f"{here()}: {function} has no `kind`. Choose with stable=True or stable=False.")
    if order is not None:
        raise TypeError(f"{here()}: {function} has no `order`, as arrays have no fields.")
    x = ensure_array(function, a)
    return (ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim))


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The elements in order along an axis, or flattened if `axis` is None."""
    x, axis = _array_and_axis("sort", a, axis, kind, order)
    if descending:
        # Reversing before as well as after keeps equal elements in their first order.
        return lax.rev(sort(lax.rev(x, (axis,)), axis, stable=stable), (axis,))
    if kind_of(x) == "c":
        keys = sort_keys(x)
        return lax.sort((*keys, x), dimension=axis, is_stable=stable, num_keys=len(keys))[-1]
    return lax.sort(x, dimension=axis, is_stable=stable)


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: Any = None,
) -> Array:
    """The indices that would sort an array along an axis."""
    x, axis = _array_and_axis("argsort", a, axis, kind, order)
    last = x.shape[axis] - 1
    if dtype is not None:
        dtype = dtypes.requested(dtype, "argsort")
        if not dtypes.is_integer(dtype) or last > dtypes.highest(dtype):
            raise ValueError(f"{here()}: argsort cannot give the indices of {last + 1} elements as {dtype}.")
    if descending and last > 0:
        return last - lax.rev(ordering([lax.rev(x, (axis,))], axis, dtype, stable), (axis,))
    return ordering([x], axis, dtype, stable)


def sort_complex(a: ArrayLike) -> Array:
    """Sort along the last axis by real part, then imaginary part, and give a complex array."""
    x = sort(ensure_array("sort_complex", a))
    return convert(x, dtypes.to_complex(x.dtype))


def lexsort(keys: ArrayLike | Sequence[ArrayLike], axis: int = -1, *, batch_size: int = 16) -> Array:
    """The indices that sort by several keys. The last key is the most significant."""
    arrays = ensure_arrays("lexsort", *keys)
    if not arrays:
        raise TypeError(f"{here()}: lexsort needs at least one key.")
    if len({key.shape for key in arrays}) > 1:
        raise ValueError(f"{here()}: lexsort's keys must share one shape, but got {[key.shape for key in arrays]}.")
    if not arrays[0].ndim:
        return zeros((), int)
    return ordering(arrays[::-1], as_axis(axis, arrays[0].ndim))


def _to_partition(function: str, a: ArrayLike, kth: int, axis: int | None) -> tuple[Array, int]:
    x, axis = _array_and_axis(function, a, axis)
    if not -x.shape[axis] <= operator.index(kth) < x.shape[axis]:
        raise ValueError(f"{here()}: {function}'s kth is {kth}, but the axis has {x.shape[axis]} elements.")
    return x, axis


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Put element `kth` in its sorted place, with nothing larger before it and nothing smaller after it."""
    return sort(*_to_partition("partition", a, kth, axis))


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The indices that would partition an array around element `kth`."""
    x, axis = _to_partition("argpartition", a, kth, axis)
    return ordering([x], axis, dtypes.int32)


def top_k(
    a: ArrayLike, k: int, /, *, axis: int = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along an axis, the most extreme first, and their indices.

    NaN counts as the largest number, and equal elements keep their order.
    """
    x = refuse_complex("top_k", ensure_array("top_k", a), ValueError)
    if mode == "largest":
        values, positions = lax.top_k(x, k, axis=axis)
        return values, positions
    if mode != "smallest":
        raise ValueError(f"{here()}: top_k's mode is 'largest' or 'smallest', but got {mode!r}.")
    axis = as_axis(axis, x.ndim)
    if not 0 <= operator.index(k) <= x.shape[axis]:
        raise ValueError(f"{here()}: top_k cannot take {k} of {x.shape[axis]} elements.")
    values, positions = lax.sort_key_val(x, lax.broadcasted_iota(dtypes.int32, x.shape, axis), axis)
    return lax.slice_in_dim(values, 0, k, axis=axis), lax.slice_in_dim(positions, 0, k, axis=axis)
