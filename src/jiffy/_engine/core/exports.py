"""Showing an array's memory to other libraries, so that none can write to it and it stays as long as they look.

Every export holds a reference to the NumPy array behind it. That keeps the memory through `delete`, and tells a
donating call that it is shared.
"""

from __future__ import annotations

import ctypes
import opcode
import sys
import weakref
from typing import Any, NoReturn

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.base.c_api import python_api
from jiffy._engine.base.dtypes import NUMPY_DTYPES

# The flags of a request for a buffer.
_WRITABLE, _FORMAT, _ALL_FLAGS = 0x1, 0x4, 0x1FF


class _Seal:
    __slots__ = ("__array_struct__",)
    __array_struct__: Any


def as_bits(value: np.ndarray) -> np.ndarray:
    """An array of one of ml_dtypes' types, as unsigned integers of that width."""
    return value.view(np.uint8 if value.itemsize == 1 else np.uint16)


def sealed(value: np.ndarray) -> np.ndarray:
    """A read-only view that cannot be made writable, and whose `base` does not lead to `value`."""
    if value.dtype in NUMPY_DTYPES:
        view, seal = value.view(), _Seal()
        view.setflags(write=False)
        seal.__array_struct__ = view.__array_struct__  # An opaque capsule, which owns the view.
        return np.asarray(seal)
    if not value.itemsize:
        return np.ndarray(value.shape, value.dtype, b"")
    if value.dtype.names:  # A record of a key's words.
        return sealed(value.reshape(-1).view(np.uint32)).view(value.dtype).reshape(value.shape)
    return sealed(as_bits(value)).view(value.dtype)  # The capsule can name only NumPy's own dtypes.


# Some readers, such as `np.ndarray(buffer=x)`, give the buffer back at once and keep only the array and an address.
_lent: dict[int, tuple[Any, np.ndarray]] = {}


def _for_request(array: Any, flags: int) -> np.ndarray:
    """What answers a request for a buffer."""
    if flags & _WRITABLE:
        raise BufferError(f"{here()}: arrays are immutable, so they have no writable buffer. np.array(x) is a copy.")
    value = array._numbers()
    if not flags & _FORMAT:
        key = id(array)
        _lent[key] = weakref.ref(array, lambda _: _lent.pop(key, None)), value
        value = value if value.dtype in NUMPY_DTYPES else value.reshape(-1).view(np.uint8)
    elif value.dtype not in NUMPY_DTYPES:
        name = value.dtype.type.__name__  # `np.asarray` comes this way first, and a dtype is slow to print.
        raise BufferError(f"The buffer protocol has no format for {name}. Use x.tobytes() or np.asarray(x).")
    return sealed(value)


def refuse_deletion() -> NoReturn:
    raise TypeError(f"{here()}: arrays are immutable, so `del x[i]` cannot work. jnp.delete gives a shorter array.")


if sys.version_info >= (3, 12):

    class Exporter:
        """Gives a subclass with `_numbers()` the buffer protocol."""

        __slots__ = ()

        def __buffer__(self, flags: int) -> memoryview:
            return memoryview(_for_request(self, flags))

        def __release_buffer__(self, view: memoryview) -> None:
            """Having this makes `np.frombuffer` keep the buffer, and not only the array."""

else:
    # Python 3.11 takes buffers only from a C function, `int get(object, Py_buffer *view, int flags)`. A ctypes callback
    # cannot raise, and one that Ctrl-C interrupts returns garbage. `PySequence_DelSlice(object, start, stop)` has that
    # signature and passes errors on, so it stands in, and a request arrives as `del object[view:flags]`.
    _GET_BUFFER_SLOT, _RELEASE_BUFFER_SLOT, _BASE_TYPE_FLAG = 1, 2, 1 << 10
    _LOWEST_ADDRESS, _C_INT_BITS, _DEL_STATEMENT = 1 << 16, 0xFFFFFFFF, opcode.opmap["DELETE_SUBSCR"]
    _get_buffer = python_api("PyObject_GetBuffer", ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)

    class _Slot(ctypes.Structure):
        _fields_ = (("number", ctypes.c_int), ("function", ctypes.c_void_p))

    class _Spec(ctypes.Structure):
        _fields_ = (
            ("name", ctypes.c_char_p),
            ("size", ctypes.c_int),
            ("item_size", ctypes.c_int),
            ("flags", ctypes.c_uint),
            ("slots", ctypes.POINTER(_Slot)),
        )

    def _slot(number: int, function: str) -> _Slot:
        return _Slot(number, ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p))

    # A buffer belongs to the sealed view, so the second function is never called. Having one makes `np.frombuffer` keep
    # the buffer, and not only the array.
    _slots = (_Slot * 3)(
        _slot(_GET_BUFFER_SLOT, "PySequence_DelSlice"), _slot(_RELEASE_BUFFER_SLOT, "PyCallable_Check")
    )
    _spec = _Spec(b"jiffy.BufferSlots", 0, 0, _BASE_TYPE_FLAG, _slots)
    _BufferSlots: Any = python_api("PyType_FromSpec", ctypes.py_object, ctypes.POINTER(_Spec))(_spec)

    class Exporter(_BufferSlots):
        """Gives a subclass with `_numbers()` the buffer protocol."""

        __slots__ = ()

        def __delitem__(self, index: Any) -> None:
            if type(index) is slice and type(address := index.start) is type(index.stop) is int and index.step is None:
                flags, caller = index.stop & _C_INT_BITS, sys._getframe().f_back
                is_statement = caller is not None and caller.f_code.co_code[caller.f_lasti] == _DEL_STATEMENT
                if address >= _LOWEST_ADDRESS and flags <= _ALL_FLAGS and not is_statement:
                    _get_buffer(_for_request(self, flags), address, flags)
                    return
            refuse_deletion()
