"""Questions about dtypes, including the ones that NumPy does not have."""

from __future__ import annotations

from typing import Any

from jiffy._engine.base import dtypes as _dtypes
from jiffy._engine.base.dtypes import (
    canonicalize_dtype,
    extended,
    finfo,
    float0,
    iinfo,
    issubdtype,
    prng_key,
    result_type,
)
from jiffy._engine.base.errors import TypePromotionError
from jiffy._naming import publish_all as _publish_all

__all__ = [
    "TypePromotionError", "canonicalize_dtype", "extended", "finfo", "float0", "iinfo", "issubdtype", "itemsize_bits",
    "prng_key", "result_type", "scalar_type_of",
]  # fmt: skip

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def itemsize_bits(dtype: Any) -> int:
    """The bits in one element, which for the tiny types is less than the byte that stores it."""
    if dtype is None:
        raise ValueError("itemsize_bits needs a dtype, but got None.")
    dtype = _dtypes.to_dtype(dtype)
    kind = _dtypes.kind(dtype)
    return finfo(dtype).bits if kind == "f" else iinfo(dtype).bits if kind in "iu" else 8 * dtype.itemsize


def scalar_type_of(x: Any) -> type:
    """The Python type (bool, int, float or complex) of a value's elements."""
    dtype = _dtypes.dtype_and_weakness(x)[0]
    if _dtypes.kind(dtype) not in _PYTHON_TYPES:
        raise TypeError(f"Elements of {dtype} are not numbers, so they have no Python scalar type.")
    return _PYTHON_TYPES[_dtypes.kind(dtype)]


def __getattr__(name: str) -> Any:
    if name == "bfloat16":  # On demand, because ml_dtypes is slow to import.
        return _dtypes.named(name).type
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "bfloat16"]


_publish_all(globals())
