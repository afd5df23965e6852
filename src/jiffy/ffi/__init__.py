"""Calling C and C++ handlers that were built against XLA's foreign function interface."""

from jiffy._naming import publish_all as _publish_all
from jiffy.ffi._calling import ffi_call
from jiffy.ffi._lowering import build_ffi_lowering_function, ffi_lowering
from jiffy.ffi._registering import (
    include_dir,
    pycapsule,
    register_ffi_target,
    register_ffi_target_as_batch_partitionable,
    register_ffi_type,
    register_ffi_type_id,
)

__all__ = [
    "build_ffi_lowering_function", "ffi_call", "ffi_lowering", "include_dir", "pycapsule", "register_ffi_target",
    "register_ffi_target_as_batch_partitionable", "register_ffi_type", "register_ffi_type_id",
]  # fmt: skip

_publish_all(globals())
