"""Making arrays from other data, and changing their dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy import dlpack, lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import PYTHON_SCALARS, DType
from jiffy._engine.base.source import here, warn
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import MAX_RANK
from jiffy._engine.core.concrete import ConcreteArray, as_array, constant, without_mask
from jiffy._engine.core.deferred import DeferredArray
from jiffy._engine.core.tracing import Tracer, eval_trace, is_readable, state
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.runtime.placing import transfer_guards
from jiffy._engine.runtime.placing.foreign import copied_from_gpu
from jiffy._engine.runtime.placing.placement import moved
from jiffy._engine.topology.devices import current_device, plain_calls
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import ensure_array, kind_of, with_rank


def place(x: Array, device: Any, out_sharding: Any = None) -> Array:
    """`x` on a device or sharding, if one is given."""
    if out_sharding is not None:
        if device is not None:
            raise ValueError(f"{here()}: `device` and `out_sharding` both say where the result goes. Give just one.")
        return laid_out(x, out_sharding)
    if not plain_calls[settings.call_key]:
        if state.trace is eval_trace:
            transfer_guards.check_arrivals([x])
        if device is None and type(x) in (ConcreteArray, DeferredArray):
            return moved(x, current_device(), False)
    return x if device is None else x.to_device(device)


def to_dtype(x: Array, dtype: DType) -> Array:
    """Cast to any dtype, warning if that loses imaginary parts."""
    source, target = kind_of(x), dtypes.kind(dtype)
    if source == "c" and target != "c":
        if target == "b":
            return convert(x != 0, dtype)
        warn("Casting complex numbers to a real dtype drops their imaginary parts.", np.exceptions.ComplexWarning)
        x = lax.real(x)
    elif source == "0" and target != "0":
        return lax.full(x.shape, 0, dtype)
    return convert(x, dtype)


class _Survey:
    """Walks nested sequences to learn what their leaves promote to, and whether NumPy can assemble them."""

    def __init__(self, dtype: DType | None) -> None:
        self.dtype = dtype
        self.types: dict[Any, Any] = {}
        self.needs_stacking = False

    def unwrap(self, item: Any, depth: int = 0) -> Any:
        """`item` with its concrete arrays as NumPy's."""
        if isinstance(item, (list, tuple)):
            if depth >= MAX_RANK:
                raise ValueError(f"{here()}: an array can have at most {MAX_RANK} axes, but these lists nest deeper.")
            classes = set(map(type, item))
            if classes <= PYTHON_SCALARS.keys():
                self.types.update(zip(classes, classes))
                return item
            return [self.unwrap(each, depth + 1) for each in item]
        if type(item) in PYTHON_SCALARS:
            self.types[type(item)] = type(item)
            return item
        if not isinstance(item, Array) and hasattr(item, "__jax_array__"):
            item = item.__jax_array__()
        if isinstance(item, Array):
            self.types[item.dtype, item.weak_type] = item
            if is_readable(item) and kind_of(item) != "k":
                return item._value
            self.needs_stacking = True
            return item
        value = _host_array(item, self.dtype)
        self.types[value.dtype, False] = dtypes.canonicalize_dtype(value.dtype)
        return value


def _host_array(data: Any, dtype: DType | None) -> np.ndarray:
    """Anything that NumPy can read as numbers: its own arrays, buffers, ranges, pandas columns."""
    if data is None:
        raise ValueError(f"{here()}: None cannot be an element of an array. Use jnp.nan for a missing number.")
    value = without_mask(data)
    if dtypes.kind(value.dtype) != "?":
        return value
    if dtype is not None and dtypes.kind(dtype) in "biufc":
        return quiet().run(value.astype, dtype)
    if value.ndim or isinstance(data, (np.ndarray, np.generic)):
        raise dtypes.unsupported(value.dtype)
    raise TypeError(f"{here()}: arrays hold numbers or booleans, but got a {type(data).__name__}.")


def _stack_nested(item: Any, dtype: DType) -> Array:
    if not isinstance(item, (list, tuple)):
        return to_dtype(item, dtype) if isinstance(item, Array) else constant(item, dtype)
    parts = [_stack_nested(each, dtype) for each in item]
    if len({part.shape for part in parts}) > 1:
        shapes = ", ".join(str(shape) for shape in dict.fromkeys(part.shape for part in parts))
        raise ValueError(f"{here()}: the elements of a list must have one shape to form an array, but got {shapes}.")
    return lax.stack(parts, 0) if parts else constant((), dtype)


def _from_sequence(items: Any, dtype: DType | None) -> Array:
    survey = _Survey(dtype)
    items = survey.unwrap(items)
    if dtype is None:
        dtype = dtypes.promote(*survey.types.values())[0] if survey.types else dtypes.default_float()
    return _stack_nested(items, dtype) if survey.needs_stacking else constant(items, dtype)


def _from_anything(data: Any, dtype: DType | None) -> Array:
    if isinstance(data, Array):
        return data if dtype is None else to_dtype(data, dtype)
    if type(data) in PYTHON_SCALARS:
        return as_array(data) if dtype is None else constant(data, dtype)
    if isinstance(data, (list, tuple)):
        return _from_sequence(data, dtype)
    if hasattr(data, "__jax_array__"):
        return _from_anything(data.__jax_array__(), dtype)
    if hasattr(data, "__cuda_array_interface__"):
        return _from_anything(copied_from_gpu(data), dtype)
    value = _host_array(data, dtype)
    if dtype is None:
        return constant(value, dtypes.canonicalize_dtype(value.dtype))
    if value.dtype == dtypes.float0:
        return lax.full(value.shape, 0, dtype)
    return constant(value, dtype)


def _own_copy(x: Array) -> Array:
    """An array that outlives the deletion or donation of `x`."""
    return (
        x
        if isinstance(x, Tracer)
        else x.__copy__()
        if type(x) is not ConcreteArray
        else constant(x._value, x.dtype, x.weak_type)
    )


def _check_order(function: str, order: str | None) -> None:
    if order not in (None, "K", "C", "A"):
        raise NotImplementedError(f"{here()}: {function} stores arrays in row-major order, not order={order!r}.")


def array(
    object: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Make an array from a scalar, nested lists, another array or anything that NumPy can read."""
    _check_order("array", order)
    result = _from_anything(object, None if dtype is None else dtypes.requested(dtype, "array"))
    if copy and result is object:
        result = _own_copy(result)
    return place(with_rank(result, ndmin) if ndmin > result.aval.ndim else result, device, out_sharding)


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Like `array`, but an array of the right dtype is returned as it is."""
    if dtype is device is out_sharding is order is None and not copy and isinstance(a, Array):
        return a
    _check_order("asarray", order)
    if isinstance(a, np.ndarray) and hasattr(a, "mask"):
        as_array(a)  # As in JAX, only `array` takes a masked array.
    result = _from_anything(a, None if dtype is None else dtypes.requested(dtype, "asarray"))
    return place(_own_copy(result) if copy and result is a else result, device, out_sharding)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = False, device: Any = None) -> Array:
    """Convert to a dtype. None means the default float."""
    dtype = dtypes.requested(float if dtype is None else dtype, "astype")
    if isinstance(x, np.ndarray) and not (x.dtype.kind in "fc" and dtypes.is_integer(dtype)):
        # Narrowing first would wrap 64-bit integers that the target can hold.
        return place(_from_anything(x, dtype), device)
    result = to_dtype(ensure_array("astype", x), dtype)
    return place(_own_copy(result) if copy and result is x else result, device)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An array with the same contents in memory of its own."""
    _check_order("copy", order)
    return _own_copy(ensure_array("copy", a))


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> Array:
    """Read the raw bytes of a buffer as a vector."""
    return asarray(np.frombuffer(buffer, dtypes.to_dtype(dtype), count, offset))


def fromstring(string: str, dtype: Any = float, count: int = -1, *, sep: str) -> Array:
    """Parse a vector from text in which `sep` separates the numbers."""
    return asarray(np.fromstring(string, dtypes.to_dtype(dtype), count, sep=sep))


def fromfile(*args: Any, **kwargs: Any) -> Array:
    """Read an array as `numpy.fromfile` does. Under `jit`, the file is read once, while tracing."""
    return asarray(np.fromfile(*args, **kwargs))


def fromiter(*args: Any, **kwargs: Any) -> Array:
    """Read an array as `numpy.fromiter` does. Under `jit`, the iterator is consumed once, while tracing."""
    return asarray(np.fromiter(*args, **kwargs))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """Import another library's array through DLPack. See `jax.dlpack.from_dlpack`."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    return dlpack.from_dlpack(x, device, copy)
