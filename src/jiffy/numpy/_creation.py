"""Arrays filled with one value, or with a function of the index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape, shaped
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.primitives.across_devices.replication import varying_like
from jiffy._engine.primitives.basic import families
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.basic.views import broadcast_in_dim_p
from jiffy.lax._hints import placed_like
from jiffy.numpy._conversion import asarray, place
from jiffy.numpy._promotion import broadcast_to, check_arraylike, ensure_arrays, scalar


def filled(shape: Shape, value: Any, dtype: DType, weak_type: bool = False) -> Array:
    """An array of one Python number, in exactly this dtype."""
    if dtypes.kind(dtype) == "0":
        return families.zeros(shaped(shape, dtype))
    if dtypes.kind(dtype) == "k":
        return lax.full(shape, value, dtype)
    element = scalar(value, dtype, weak_type)
    return broadcast_in_dim_p.bind(element, shape=shape, broadcast_dimensions=()) if shape else element


def _new(function: str, shape: Any, value: int, dtype: Any, device: Any, out_sharding: Any) -> Array:
    if dtype is None:
        dtype = dtypes.default_float()
    elif type(dtype) is int:
        raise TypeError(f"{here()}: {function} takes the shape as one tuple: {function}(({shape}, {dtype})).")
    else:
        dtype = dtypes.requested(dtype, function)
    return place(filled(as_shape(shape), value, dtype), device, out_sharding)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """An array of zeros."""
    return _new("zeros", shape, 0, dtype, device, out_sharding)


def ones(shape: Any, dtype: Any = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """An array of ones."""
    return _new("ones", shape, 1, dtype, device, out_sharding)


def empty(shape: Any, dtype: Any = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """An array whose contents do not matter. They are zeros."""
    return _new("empty", shape, 0, dtype, device, out_sharding)


def _fill_with(shape: Shape, fill_value: Any, dtype: DType, weak_type: bool) -> Array:
    if type(fill_value) in (bool, int) or (type(fill_value) is float and dtypes.is_inexact(dtype)):
        return filled(shape, fill_value, dtype, weak_type)
    # A float bound for an integer dtype goes through `convert`, which saturates.
    value = fill_value if type(fill_value) is float else asarray(fill_value, dtype)
    return broadcast_to(convert(value, dtype, weak_type), shape)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """An array filled with a value, or with copies of a smaller array."""
    if dtype is None:
        return place(broadcast_to(asarray(fill_value), shape), device, out_sharding)
    return place(_fill_with(as_shape(shape), fill_value, dtypes.requested(dtype, "full"), False), device, out_sharding)


def _like(function: str, a: Any, fill_value: Any, dtype: Any, shape: Any, device: Any, out_sharding: Any) -> Array:
    if isinstance(a, (Array, np.ndarray)) or not (hasattr(a, "shape") and hasattr(a, "dtype")):
        check_arraylike(function, a)
    elif not isinstance(a, ShapeDtypeStruct):
        a = ShapeDtypeStruct(a.shape, a.dtype, weak_type=getattr(a, "weak_type", False))
    aval = typeof(a)
    shape = aval.shape if shape is None else as_shape(shape)
    kind = (aval.dtype, aval.weak_type) if dtype is None else (dtypes.requested(dtype, function), False)
    device = placed_like(a, shape) if device is None and out_sharding is None else device
    return place(varying_like(_fill_with(shape, fill_value, *kind), a), device, out_sharding)


def zeros_like(a: Any, dtype: Any = None, shape: Any = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """Zeros with the shape and dtype of an array."""
    return _like("zeros_like", a, 0, dtype, shape, device, out_sharding)


def ones_like(a: Any, dtype: Any = None, shape: Any = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """Ones with the shape and dtype of an array."""
    return _like("ones_like", a, 1, dtype, shape, device, out_sharding)


def empty_like(prototype: Any, dtype: Any = None, shape: Any = None, *, device: Any = None) -> Array:
    """An array with the shape and dtype of another, whose contents do not matter. They are zeros."""
    return _like("empty_like", prototype, 0, dtype, shape, device, None)


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, shape: Any = None, *, device: Any = None, out_sharding: Any = None
) -> Array:
    """One value in the shape and dtype of an array."""
    return _like("full_like", a, fill_value, dtype, shape, device, out_sharding)


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Array:
    """Call a function of scalar indices at every position of a shape."""
    sizes, dtype = as_shape(shape), dtypes.requested(dtype, "fromfunction")

    def mapped(*indices: Array) -> Any:
        return function(*indices, **kwargs)

    for axis in reversed(range(len(sizes))):
        mapped = vmap(mapped, in_axes=tuple(0 if each == axis else None for each in range(len(sizes))))
    return mapped(*[lax.iota(dtype, size) for size in sizes])


def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Array]:
    """Coordinate arrays for the grid that some vectors span. With "xy", the first two axes are swapped."""
    vectors = ensure_arrays("meshgrid", *xi)
    if indexing not in ("xy", "ij"):
        raise ValueError(f"{here()}: meshgrid's indexing is 'xy' or 'ij', but got {indexing!r}.")
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError(f"{here()}: meshgrid takes vectors, but got shapes {[vector.shape for vector in vectors]}.")
    axes = list(range(len(vectors)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    sizes = [vectors[axis].size for axis in axes]
    return [
        lax.broadcast_in_dim(
            vector, tuple(1 if sparse and each != axis else size for each, size in enumerate(sizes)), (axis,)
        )
        for vector, axis in zip(vectors, axes)
    ]
