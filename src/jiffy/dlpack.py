"""Exchanging arrays with other libraries through the DLPack protocol."""

from __future__ import annotations

from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core import capsules
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import ConcreteArray, as_array
from jiffy._engine.core.types_of import typeof
from jiffy._engine.runtime.placing.foreign import copied_from_gpu
from jiffy._engine.runtime.placing.placement import moved
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy._engine.topology.devices import CPU

__all__ = ["from_dlpack", "is_supported_dtype"]

_CUDA_MEMORY = 2, 13  # DLPack's numbers for a card's own, and for managed memory.


def _cannot_share(reason: str) -> ValueError:
    return ValueError(f"{here()}: from_dlpack needs a copy, because {reason}. Drop copy=False.")


def _shared(value: Any, device: Any) -> Array:
    aval = typeof(value)
    if aval.dtype != value.dtype:
        raise _cannot_share(f"{value.dtype} becomes {aval.dtype} while 64-bit types are off")
    if not (value.flags.c_contiguous and value.flags.aligned):
        raise _cannot_share("the memory is not aligned and in row-major order")
    if not all(each.on_host for each in getattr(device, "device_set", [device or CPU])):
        raise _cannot_share(f"the memory is on the host, and not on {device}")
    return device_put(moved(ConcreteArray(aval, value), CPU, False), device)


def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Array:
    """An array with the contents of any object that has `__dlpack__`.

    They are copied, since their owner may write. With `copy=False` they are shared, and the owner must not.
    """
    if isinstance(external_array, Array):
        return device_put(external_array, device, may_alias=not copy)
    if not hasattr(external_array, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an object with __dlpack__, but got a {type(external_array).__name__}.")
    if external_array.__dlpack_device__()[0] in _CUDA_MEMORY:
        if copy is False:
            raise _cannot_share("jiffy manages its own memory on a GPU")
        return device_put(copied_from_gpu(external_array), device)
    value = capsules.view_of(external_array)
    if copy is False:
        return _shared(value, device)
    return device_put(moved(as_array(value), CPU, False)) if device is None else device_put(value, device)


def is_supported_dtype(dtype: Any) -> bool:
    """Whether arrays of this dtype can be exchanged."""
    dtype = dtypes.to_dtype(dtype)
    return dtype.name in capsules.FLOAT_CODES or dtype in dtypes.NUMPY_DTYPES
