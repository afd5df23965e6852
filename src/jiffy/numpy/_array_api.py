"""What the Array API standard asks a namespace to say about itself."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import MAX_RANK
from jiffy._engine.topology.devices import devices
from jiffy._naming import stored
from jiffy.numpy._scalar_types import isdtype

VERSION = "2024.12"
_VERSIONS = ("2021.12", "2022.12", "2023.12", VERSION)
_STANDARD_DTYPES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64",
    "complex64", "complex128",
)  # fmt: skip


def array_namespace(self: Array, *, api_version: str | None = None) -> ModuleType:
    """The module that implements the Array API standard for this array."""
    if api_version is not None and api_version not in _VERSIONS:
        raise ValueError(f"The Array API is followed up to version {VERSION}, but {api_version!r} was asked for.")
    from jiffy import numpy

    return numpy


@stored
class ArrayNamespaceInfo:
    """The capabilities, devices and dtypes of `jiffy.numpy`."""

    def capabilities(self) -> dict[str, Any]:
        """Shapes that depend on data work eagerly, but not under `jit`, so they are not promised."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": MAX_RANK}

    def default_device(self) -> None:
        """None: an array that is given no device follows the arrays that it is used with."""

    def devices(self) -> list[Any]:
        return [None, *devices()]

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        return {
            "real floating": dtypes.default_float(),
            "complex floating": dtypes.default_complex(),
            "integral": dtypes.default_int(),
            "indexing": dtypes.default_int(),
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        usable = [dtype for dtype in map(dtypes.named, _STANDARD_DTYPES) if dtypes.narrow(dtype) == dtype]
        return {dtype.name: dtype for dtype in usable if kind is None or isdtype(dtype, kind)}


__array_api_version__, __array_namespace_info__ = VERSION, ArrayNamespaceInfo
