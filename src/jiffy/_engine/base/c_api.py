"""Python's own C interface."""

import ctypes
from typing import Any


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """One of its functions, called with the GIL held. Unlike those of `ctypes.pythonapi`, its signature is its own."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def immortal(value: Any) -> Any:
    """Keep an object even while the interpreter shuts down, when parked threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
