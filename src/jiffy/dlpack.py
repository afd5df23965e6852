"""Exchanging arrays with other libraries through the DLPack protocol."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.device import first_device
from jiffy._engine.core.transfers import device_put

__all__ = ["from_dlpack", "is_supported_dtype"]

_CUDA = 2  # DLPack's number for that kind of memory.


def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Array:
    """An array with the contents of any object that has `__dlpack__`. They are copied: its owner may write."""
    if isinstance(external_array, Array):
        return device_put(external_array, device, may_alias=not copy)
    if not hasattr(external_array, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an object with __dlpack__, but got a {type(external_array).__name__}.")
    if copy is False:
        raise ValueError("from_dlpack cannot share memory (copy=False): jiffy's arrays must never change.")
    if external_array.__dlpack_device__()[0] == _CUDA:
        gpu: Any = first_device("gpu")
        return device_put(gpu.from_dlpack(external_array), device)
    return device_put(np.from_dlpack(external_array), device)


def is_supported_dtype(dtype: Any) -> bool:
    """Whether arrays of this dtype can be exchanged."""
    dtype = dtypes.to_dtype(dtype)
    return dtypes.kind(dtype) in "biufc" and dtype.name not in dtypes.ML_DTYPE_NAMES
