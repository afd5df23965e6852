"""Loads `services.ll`, and makes the table of services that a handler is given."""

import ctypes
import re
from functools import cache
from pathlib import Path

import numpy as np

from jiffy._engine.backends.cpu.native import linking
from jiffy._engine.base.c_api import address_of, immortal, python_api
from jiffy._engine.base.errors import JaxRuntimeError

OLDEST_VERSION, VERSION = (0, 1), (0, 3)  # Of the interface.

_CODES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS "
    "UNAUTHENTICATED"
).split()
_IN_TABLE_ORDER = (
    "Error_Create Error_GetMessage Error_Destroy Handler_Register Stream_Get Type_Register ExecutionContext_Get "
    "State_Set State_Get DeviceMemory_Allocate DeviceMemory_Free ThreadPool_Schedule ThreadPool_NumThreads "
    "Future_Create Future_SetAvailable Future_SetError RunId_Get DeviceOrdinal_Get"
).split()
_OWN_ERRORS = {
    "other_state": ("UNIMPLEMENTED", "jiffy keeps only the instantiate stage's state, for version 0.3 of the header"),
    "missing_state": ("NOT_FOUND", "no instantiate stage has made a state of this type"),
    "failed_status": ("INTERNAL", "the handler set its status to a failure"),
}


def _failing(name: str, code: str, message: str) -> str:
    return (
        f'@{name}.text = internal constant [{len(message) + 1} x i8] c"{message}\\00"\n'
        f"define ptr @{name}(ptr %request) {{\n"
        f"  %error = call ptr @new_error(i32 {_CODES.index(code)}, ptr @{name}.text)\n"
        "  ret ptr %error\n}\n"
    )


@cache
def _library() -> linking.Library:
    text = Path(__file__).with_suffix(".ll").read_text(encoding="utf-8")
    refused = [name for name in _IN_TABLE_ORDER if f"@{name}(" not in text]
    errors = {name: ("UNIMPLEMENTED", f"jiffy does not offer XLA_FFI_{name}") for name in refused} | _OWN_ERRORS
    text += "".join(_failing(name, *error) for name, error in errors.items())
    imports = {name: address_of(getattr(ctypes.pythonapi, name)) for name in re.findall(r"declare \w+ @(Py\w+)", text)}
    return immortal(linking.load(text, 0, [*_IN_TABLE_ORDER, "invoke", "run_stage"], imports))


@cache
def api_address() -> int:
    """That of an `XLA_FFI_Api`."""
    version = [24, 0, VERSION[0] | VERSION[1] << 32]
    table = np.array([0, 0, *version, 0, *[_library()[name] for name in _IN_TABLE_ORDER]], np.uint64)
    table[0] = table.nbytes
    return immortal(table).ctypes.data


def invoke_address() -> int:
    return _library()["invoke"]


def check(error: int | None, target_name: str) -> None:
    """Raise a handler's error, if it gave one, and free it."""
    if not error:
        return
    code, message = ctypes.c_uint32.from_address(error).value, ctypes.string_at(error + 8).decode(errors="replace")
    python_api("PyMem_RawFree", None, ctypes.c_void_p)(error)
    name = _CODES[code] if code < len(_CODES) else "UNKNOWN"
    raise JaxRuntimeError(f"{name}: {message} (from the FFI target {target_name!r})")


def run_stage(handler: int, frame: int, target_name: str) -> None:
    address = ctypes.c_void_p
    check(ctypes.CFUNCTYPE(address, address, address)(_library()["run_stage"])(handler, frame), target_name)
