"""Making NumPy treat subnormal numbers as compiled code does: as zero, going into arithmetic and coming out of it.

There are two ways. The processor does it for nothing in a mode that takes three calls of the C library to enter and
leave. Searching operands and results takes ten times as long for a small array, but works anywhere. NumPy's underflow
callback is no third way: it hears neither of operands nor of exact results.

Only float32, float64, bfloat16 and the complex types have such numbers. The others are normal once they are float32.
"""

import contextvars
import ctypes
import enum
import platform
import sys
import threading
from typing import Any

import numpy as np

SMALLEST = 5e-324  # It is not above zero for a thread that flushes.
# Where glibc's `femode_t` has the control register, in 32-bit words, and the bits that make the processor flush.
_CONTROL_BITS = {"x86_64": (1, 0x8040), "aarch64": (0, 1 << 24)}
_SEARCHED_AT_ONCE = 1 << 15  # Words. A piece stays in the cache from one pass to the next.


# NumPy keeps its floating-point error mode in a context variable. Entering a copy of a prepared context is
# ten times cheaper than `np.errstate`: call `quiet().run(function, *args)`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
quiet = _quiet.copy


class Flush(enum.Enum):
    """How a NumPy rule is made to agree with compiled code."""

    NEVER = "It only moves numbers, sees to subnormals itself, or is the user's code."
    IN_PLACE = "It is plain NumPy on the calling thread, so the processor's mode can do it."
    AROUND = "It may import a library or use threads, which would miss the mode or inherit it."
    PRODUCT = "It is a sum of products, which BLAS shares among threads once it is large."


def _mode_functions() -> tuple[Any, Any, Any]:
    """`fegetmode`, `fesetmode` and the mode that flushes, or three Nones where they are missing or have no effect."""
    if sys.platform != "linux" or platform.machine() not in _CONTROL_BITS:
        return None, None, None
    word, bits = _CONTROL_BITS[platform.machine()]
    try:
        library = ctypes.PyDLL("libm.so.6")  # Unlike CDLL it keeps the GIL, which halves the cost of a call.
        get_mode, set_mode = library.fegetmode, library.fesetmode
    except (OSError, AttributeError):
        return None, None, None
    get_mode.restype = set_mode.restype = None
    before, flushing = (ctypes.c_uint32 * 2)(), (ctypes.c_uint32 * 2)()
    get_mode(before), get_mode(flushing)
    flushing[word] |= bits
    try:
        set_mode(flushing)
        works = not SMALLEST > 0 and (sys.float_info.min / 2).hex() == "0x0.0p+0"
    finally:
        set_mode(before)
    return (get_mode, set_mode, ctypes.byref(flushing)) if works else (None, None, None)


get_mode, set_mode, FLUSHING = _mode_functions()
has_mode = set_mode is not None


class _Saved(threading.local):
    def __init__(self) -> None:
        self.mode = ctypes.byref((ctypes.c_uint32 * 2)())


saved = _Saved()


def _words(x: np.ndarray) -> tuple[np.ndarray, int] | None:
    """The floats of a C-contiguous array as unsigned integers, and the least normal one. None for other dtypes."""
    char = x.dtype.char
    if char in "fF":
        return x.reshape(-1).view(np.uint32), 1 << 23
    if char in "dD":
        return x.reshape(-1).view(np.uint64), 1 << 52
    return (x.reshape(-1).view(np.uint16), 1 << 7) if char == "E" and x.itemsize == 2 else None


def flushed(x: np.ndarray) -> np.ndarray:
    """A C-contiguous array with its subnormals made zeros of the same sign. One that has none is not copied."""
    found = _words(x)
    if found is None:
        return x
    (words, least), result = found, x
    for start in range(0, len(words), _SEARCHED_AT_ONCE):
        piece = slice(start, start + _SEARCHED_AT_ONCE)
        sizes = words[piece] << 1
        sizes -= 1  # Zero wraps round to the top.
        if sizes[sizes.argmin()] < 2 * least - 1:
            result = x.copy() if result is x else result
            target = result.reshape(-1).view(words.dtype)[piece]
            target[sizes < 2 * least - 1] &= 1 << 8 * words.itemsize - 1
    return result
