"""The addresses of the LAPACK and BLAS routines that SciPy ships, on the library's threads or on the caller's alone.

OpenBLAS has one thread count for the whole process, and its rounding depends on that count. Lowering it for one call
would change what other threads compute meanwhile, in the user's own SciPy calls too. So calls that should stay on
one thread go to a second instance of the library, which has no threads and which nothing else can see.
"""

import ctypes
import importlib
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from jiffy._engine.base.c_api import address_of, python_api

_BLAS = ("trsm", "trsv")


def _module(library: str) -> Any:
    return importlib.import_module(f"scipy.linalg.cython_{library}")


def shared_routine(name: str) -> int | None:
    """SciPy's own routine, unless its integers are not 32 bits wide."""
    capsule = _module("blas" if name[1:] in _BLAS else "lapack").__pyx_capi__[name]
    signature = python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    if not re.search(rb"(\(|, )int \*", signature):
        return None
    return python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, signature)


class _OpenBlas(NamedTuple):
    prefix: str  # Of all its public names.
    thread_count: Callable[[], int]
    has_own_threads: bool  # As against OpenMP's, whose count a second instance would share.


@cache
def _openblas() -> _OpenBlas | None:
    linked = ctypes.CDLL(_module("lapack").__file__)  # Names are looked up in the libraries that it needs, too.
    for prefix in ("scipy_", ""):
        with suppress(AttributeError):
            count, kind = (getattr(linked, f"{prefix}openblas_get_{what}") for what in ("num_threads", "parallel"))
            return _OpenBlas(prefix, count, kind() == 1)
    return None


def _file_with(function: Any) -> bytes:
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address_of(function)), found)
    return found[0] or b""


@cache
def _threadless_instance() -> ctypes.CDLL | None:
    """The loader gives a file only one instance, so this is a copy in memory. That takes Linux."""
    openblas = _openblas()
    if openblas is None or not openblas.has_own_threads:
        return None
    with suppress(OSError, AttributeError):
        cores, mode = os.sched_getaffinity(0), os.RTLD_LOCAL | os.RTLD_DEEPBIND
        number = os.memfd_create("lapack")  # It stays open: the loader would take its next user for this library.
        with open(_file_with(openblas.thread_count), "rb") as source, open(number, "wb", closefd=False) as copy:
            shutil.copyfileobj(source, copy)
        os.sched_setaffinity(0, [min(cores)])  # It starts a thread for each further core that this thread has.
        try:
            instance = ctypes.CDLL(f"/proc/self/fd/{number}", mode)
        finally:
            os.sched_setaffinity(0, cores)
        getattr(instance, f"{openblas.prefix}openblas_set_num_threads")(1)
        return instance
    return None


def serial_routine(name: str) -> int | None:
    """The routine in a library that starts no threads, if there is one."""
    openblas = _openblas()
    if openblas is None:
        return None
    if openblas.thread_count() == 1:
        return shared_routine(name)
    function = getattr(_threadless_instance(), f"{openblas.prefix}{name}_", None)
    return function and address_of(function)


def is_openblas() -> bool:
    return _openblas() is not None


class Kind(NamedTuple):
    """What code that calls a routine depends on."""

    is_serial: bool
    is_openblas: bool


def kind_of(name: str, wants_threads: bool) -> Kind:
    return Kind(not wants_threads and bool(serial_routine(name)), is_openblas())


def routine(name: str, wants_threads: bool, kind: Kind, is_serial: bool) -> int | None:
    """Its address, unless the library is no longer of the kind that the code was made for."""
    if not shared_routine(name) or kind != kind_of(name, wants_threads):
        return None
    return serial_routine(name) if is_serial else shared_routine(name)
