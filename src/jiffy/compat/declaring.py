"""What libraries call on import to declare things for features that jiffy lacks. Using what was declared raises."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from jiffy.compat import paths, unsupported

T = TypeVar("T")

cuda_versions = None  # As in a jaxlib without a CUDA plug-in.
jet_rules: dict[Any, Any] = {}


def _refusal(path: str, name: str) -> Callable[..., Any]:
    return unsupported.function(f"jax.{path}.{name}", paths.REFUSED[path])


def serializable(nodetype: T, **ways: Any) -> T:
    """The type as it was. Nothing is exported, so nothing asks how to store it."""
    return nodetype


def register(name: str, *args: Any, **kwargs: Any) -> None:
    """Declare a foreign function or type, which only `ffi_call` could use."""


def pycapsule(funcptr: Any) -> Any:
    """A capsule that holds the address of a ctypes function."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.cast(funcptr, ctypes.c_void_p), None, None)


def ffi_lowering(call_target_name: str, **options: Any) -> Callable[..., Any]:
    """A lowering rule that raises."""
    return _refusal("ffi", "ffi_lowering")


def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., Any]:
    """A function that raises."""
    return _refusal("experimental.sparse", "sparsify")


class custom_partitioning:
    """A function that can be given its rules, and raises when it is called."""

    def __init__(self, fun: Callable[..., Any], static_argnums: Any = ()) -> None:
        self.fun = fun

    def def_partition(self, partition: T, *args: Any, **kwargs: Any) -> T:
        return partition

    __call__ = _refusal("experimental.custom_partitioning", "custom_partitioning")


# These put the refusal off until their result is called.
LATE_REFUSALS = (custom_partitioning, ffi_lowering, sparsify)
