"""DLPack capsules. NumPy or CuPy makes and reads them, and carries the dtypes that it lacks as bits."""

import ctypes
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.c_api import python_api
from jiffy._engine.core.exports import as_bits, sealed

_UNSIGNED = 1
# DLPack's codes for the floats that NumPy does not have.
FLOAT_CODES = {
    "bfloat16": 4, "float8_e3m4": 7, "float8_e4m3": 8, "float8_e4m3b11fnuz": 9, "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11, "float8_e5m2": 12, "float8_e5m2fnuz": 13, "float8_e8m0fnu": 14,
}  # fmt: skip
_FLOAT_NAMES = {code: name for name, code in FLOAT_CODES.items()}
# Where the code of the dtype lies in the structure that each kind of capsule points to.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_pointer_of = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def _code(capsule: Any) -> ctypes.c_uint8:
    """The code of a capsule's dtype, in place."""
    name = _name_of(capsule)
    if name not in _CODE_OFFSETS:
        raise BufferError(f"Expected a DLPack capsule that has not been used, but got one called {name!r}.")
    return ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name])


def labelled(capsule: Any, dtype: np.dtype) -> Any:
    """A capsule of this dtype, which if NumPy lacks it was made from unsigned integers."""
    if dtype.name in FLOAT_CODES:
        _code(capsule).value = FLOAT_CODES[dtype.name]
    return capsule


def export(value: np.ndarray, max_version: Any = None, copy: bool | None = None, **options: Any) -> Any:
    """A capsule that is marked read-only. Before version 1.0 there is no such mark, so the capsule holds a copy."""
    if value.dtype.name in FLOAT_CODES:
        return labelled(export(as_bits(value), max_version, copy, **options), value.dtype)
    if max_version is not None and max_version[0] >= 1:
        return sealed(value).__dlpack__(max_version=max_version, copy=copy, **options)
    if copy is False:
        raise BufferError("DLPack before version 1.0 cannot say that memory is read-only, so it needs a copy.")
    return value.copy().__dlpack__(**options)


class AsBits:
    """Another library's array, with any float that NumPy lacks labelled as an unsigned integer."""

    dtype: Any = None

    def __init__(self, source: Any) -> None:
        self.source, self.__dlpack_device__ = source, source.__dlpack_device__

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        code = _code(capsule)
        if code.value in _FLOAT_NAMES:
            self.dtype, code.value = dtypes.named(_FLOAT_NAMES[code.value]), _UNSIGNED
        return capsule


def view_of(source: Any) -> np.ndarray:
    """The memory of any object with `__dlpack__`, not copied."""
    bits = AsBits(source)
    value = np.from_dlpack(bits)
    return value if bits.dtype is None else value.view(bits.dtype)
