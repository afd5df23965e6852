"""What the stand-ins share: the card's memory as arrays, handles, and a count of the calls."""

import ctypes
from collections import Counter
from functools import partial

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpu_simulator.hardware import STREAMS, current

DATA_TYPES = {
    0: np.float32, 1: np.float64, 2: np.float16, 3: np.int8, 4: np.complex64, 5: np.complex128, 10: np.int32,
    14: ml_dtypes.bfloat16, 28: ml_dtypes.float8_e4m3fn, 29: ml_dtypes.float8_e5m2,
}  # fmt: skip
PREFIXES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}

calls = Counter()  # Of the routines that have run, by name.
objects = [None]  # A handle or a descriptor is its position here.


def register(thing):
    objects.append(thing)
    return len(objects) - 1


def array(address, dtype, shape=(), strides=None):
    """`strides` are in elements. Without them the array is dense and row-major."""
    dtype = np.dtype(dtype)
    assert address and address % dtype.alignment == 0, "A pointer is null or misaligned."
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), f"V{dtype.itemsize}")
    strides = [int(np.prod(shape[n + 1 :])) for n in range(len(shape))] if strides is None else strides
    return as_strided(first, shape, [step * dtype.itemsize for step in strides]).view(dtype)


def matrix(address, dtype, rows, columns, leading):
    assert leading >= max(rows, 1), "A leading dimension is too small."
    return array(address, dtype, (rows, columns), (1, leading))


def table(address, count):
    return array(address, np.uint64, (count,)).tolist()


def check_ints(*numbers):
    """As the bindings do for C's `int`."""
    if not all(-(2**31) <= number < 2**31 for number in numbers):
        raise OverflowError("This does not fit in an int.")


def as_tf32(x):
    return ((x.astype(np.float32).view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def launch(name, stream, work, workspace=0, nbytes=0):
    """The workspace is scribbled on, as it may be."""

    def run():
        calls[name] += 1
        if nbytes:
            array(workspace, np.uint8, (nbytes,))[...] = 0xFF
        with np.errstate(all="ignore"):
            work()

    assert STREAMS[stream].card is current()
    STREAMS[stream].queue(run)


def typed_routines(routines, complex_names=()):
    """Four functions for each routine, by name. A routine first takes the dtype that the prefix stands for."""
    found = {}
    for prefix, dtype in PREFIXES.items():
        for routine in routines:
            name = routine.__name__
            for real, other in dict(complex_names if prefix in "cz" else ()).items():
                name = name.replace(real, other)
            found[prefix + name] = partial(routine, dtype)
    return found
