"""Rearranging the axes and elements of one array."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base.sizes import Shape, as_size, has_negative, maybe_at_most, surely_at_most
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.jaxpr import is_computing
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.basic.views import reshape_p, transpose_p
from jiffy.lax._hints import laid_out
from jiffy.numpy._conversion import asarray
from jiffy.numpy._promotion import as_axes, ensure_array, ensure_arrays


def shape(a: Any) -> Shape:
    """The shape of an array, a scalar or nested lists."""
    if hasattr(a, "shape"):
        return tuple(a.shape)
    if isinstance(a, (list, tuple)):
        return asarray(a).shape
    return typeof(a).shape if hasattr(a, "__jax_array__") else np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Any = None) -> int:
    """The number of elements, in all or along some axes."""
    sizes = shape(a)
    return math.prod(sizes[each] for each in as_axes(axis, len(sizes)))


def reshaped(x: Array, sizes: Shape) -> Array:
    """`lax.reshape`, which is skipped if it would change nothing."""
    return x if x.aval.shape == sizes else reshape_p.bind(x, new_sizes=sizes)


def permuted(x: Array, order: tuple[int, ...]) -> Array:
    """`lax.transpose`, which is skipped if it would change nothing."""
    return x if order == tuple(range(len(order))) else transpose_p.bind(x, permutation=order)


def _resolve_shape(x: Array, wanted: Any) -> Shape:
    sizes = as_shape(wanted)
    if sizes.count(-1) == 1:
        known = -math.prod(sizes)
        if maybe_at_most(1, known):
            sizes = tuple([x.aval.size // known if each == -1 else each for each in sizes])
    if math.prod(sizes) != x.aval.size or has_negative(sizes):
        raise TypeError(f"{here()}: cannot reshape array of shape {x.shape} (size {x.size}) to {as_shape(wanted)}.")
    return sizes


@fresh_results
def reshape(a: ArrayLike, shape: Any, order: str = "C", *, copy: bool | None = None, out_sharding: Any = None) -> Array:
    """The same elements in another shape. One size may be -1, to take up what is left.

    While a function is traced, a NumPy array gives a NumPy array, so that programs can go on using it as a constant.
    """
    x = ensure_array("reshape", a)
    sizes = _resolve_shape(x, shape)
    if type(a) is np.ndarray and out_sharding is None and order in ("C", "F") and not is_computing():
        return a.reshape(sizes, order=order)  # type: ignore[call-overload]
    if order == "C":
        return laid_out(reshaped(x, sizes), out_sharding)
    if order == "F":
        return laid_out(transpose(reshaped(transpose(x), sizes[::-1])), out_sharding)
    error = NotImplementedError if order in ("A", "K") else ValueError
    raise error(f"{here()}: the order of a reshape is 'C' or 'F', but got {order!r}.")


@fresh_results
def ravel(a: ArrayLike, order: str = "C", *, out_sharding: Any = None) -> Array:
    """All the elements as a vector."""
    x = ensure_array("ravel", a)
    return laid_out(reshaped(x, (x.aval.size,)) if order == "C" else reshape(x, x.size, order), out_sharding)


@fresh_results
def transpose(a: ArrayLike, axes: Any = None) -> Array:
    """Put the axes in the given order, by default reversed."""
    x = ensure_array("transpose", a)
    rank = x.aval.ndim
    if axes is None:
        return permuted(x, tuple(range(rank - 1, -1, -1)))
    order = tuple([as_axis(axis, rank) for axis in as_shape(axes)])
    if sorted(order) != list(range(rank)):
        raise TypeError(f"{here()}: {axes} is not an ordering of the axes of an array of shape {x.shape}.")
    return permuted(x, order)


def permute_dims(a: ArrayLike, /, axes: Any) -> Array:
    """Put the axes in the given order."""
    return transpose(a, axes)


@fresh_results
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = ensure_array("swapaxes", a)
    order = list(range(x.ndim))
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return permuted(x, tuple(order))


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    x = ensure_array("matrix_transpose", x)
    if x.ndim < 2:
        raise ValueError(f"{here()}: a matrix transpose needs at least two axes, but got shape {x.shape}.")
    return swapaxes(x, -1, -2)


@fresh_results
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    """Move axes to new positions, keeping the others in order."""
    x = ensure_array("moveaxis", a)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"{here()}: moveaxis needs a destination for each source, but got {source} and {destination}.")
    moved = dict(zip(destinations, sources))
    rest = (axis for axis in range(x.ndim) if axis not in sources)
    return permuted(x, tuple([moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)]))


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move an axis to just before the one that is now at `start`."""
    x = ensure_array("rollaxis", a)
    axis, start = as_axis(axis, x.ndim), operator.index(start)
    start = start if start == x.ndim else as_axis(start, x.ndim)
    return moveaxis(x, axis, start - (start > axis))


@fresh_results
def squeeze(a: ArrayLike, axis: Any = None) -> Array:
    """Remove the given axes of size 1, or all of them."""
    x = ensure_array("squeeze", a)
    # Unlike `== 1`, this raises an error for a symbolic size that may be 1.
    axes = tuple([each for each in range(x.ndim) if not x.shape[each] - 1]) if axis is None else as_axes(axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"{here()}: only axes of size 1 can be squeezed out, but got axis {axis} of shape {x.shape}.")
    return lax.squeeze(x, axes) if axes else x


@fresh_results
def expand_dims(a: ArrayLike, axis: Any) -> Array:
    """Insert axes of size 1 at these positions of the result."""
    x = ensure_array("expand_dims", a)
    new = as_shape(axis)
    rank = x.ndim + len(new)
    new, sizes = as_axes(new, rank), iter(x.shape)
    return reshaped(x, tuple([1 if each in new else next(sizes) for each in range(rank)]))


@fresh_results
def _one_or_all(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis."""
    return _one_or_all([reshaped(x, x.shape or (1,)) for x in ensure_arrays("atleast_1d", *arys)])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes. A vector becomes a row."""
    return _one_or_all([reshaped(x, (1,) * (2 - x.ndim) + x.shape) for x in ensure_arrays("atleast_2d", *arys)])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each argument with at least three axes. A vector gets shape (1, n, 1), and a matrix (m, n, 1)."""
    matrices = [atleast_2d(x) for x in ensure_arrays("atleast_3d", *arys)]
    return _one_or_all([reshaped(x, x.shape + (1,) * (3 - x.ndim)) for x in matrices])


@fresh_results
def flip(m: ArrayLike, axis: Any = None) -> Array:
    """Reverse the elements along some axes, or all of them."""
    x = ensure_array("flip", m)
    axes = tuple([each for each in sorted(as_axes(axis, x.ndim)) if maybe_at_most(2, x.shape[each])])
    return lax.rev(x, axes) if axes else x


def fliplr(m: ArrayLike) -> Array:
    """Reverse the second axis."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """Reverse the first axis."""
    return flip(m, 0)


def _roll_one_axis(x: Array, shift: Any, axis: int) -> Array:
    length = x.shape[axis]
    if surely_at_most(length, 1):
        return x
    if isinstance(shift, Tracer):
        wide = shift if shift.itemsize >= 4 else shift.astype(int)
        return lax.dynamic_slice_in_dim(lax.concatenate([x, x], axis), length - wide % length, length, axis)
    cut = -as_size(shift) % length
    if cut == 0:
        return x
    return lax.concatenate([lax.slice_in_dim(x, cut, length, axis=axis), lax.slice_in_dim(x, 0, cut, axis=axis)], axis)


@fresh_results
def roll(a: ArrayLike, shift: Any, axis: Any = None) -> Array:
    """Shift elements along axes, wrapping around. With no axis, the array is rolled as if it were flat."""
    x = ensure_array("roll", a)
    if axis is None:
        return reshaped(roll(ravel(x), shift, 0), x.shape)
    shifts = list(shift) if isinstance(shift, (list, tuple)) or ndim(shift) else [shift]
    axes = [as_axis(each, x.ndim) for each in as_shape(axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"{here()}: roll got {len(shifts)} shifts for {len(axes)} axes.")
    for each_shift, each_axis in zip(shifts * len(axes), axes * len(shifts) if len(axes) == 1 else axes):
        x = _roll_one_axis(x, each_shift, each_axis)
    return x
