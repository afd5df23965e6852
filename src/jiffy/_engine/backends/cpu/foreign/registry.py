"""The handlers and the types that libraries have registered in this process."""

import ctypes
import itertools
from typing import NamedTuple

from jiffy._engine.base import here
from jiffy._engine.base.errors import JaxRuntimeError

STAGES = ("instantiate", "prepare", "initialize", "execute")


class Handlers(NamedTuple):
    addresses: tuple[int, ...]  # One for each stage, or 0.
    is_typed: bool


_handlers: dict[tuple[str, str], Handlers] = {}
_types: dict[str, int] = {}
_type_numbers = itertools.count(1)
deleters: dict[int, int] = {}  # By the number of a type, the address of the function that frees a state of it.


def add_handlers(name: str, platform: str, handlers: Handlers) -> None:
    """Compiled programs hold on to a handler, so a name never changes its meaning."""
    platform = "cpu" if platform.lower() == "host" else platform.lower()
    if _handlers.setdefault((name, platform), handlers) != handlers:
        raise ValueError(f"{here()}: the FFI target {name!r} is already registered for {platform}, as other code.")


def handlers_of(name: str) -> Handlers:
    if (name, "cpu") in _handlers:
        return _handlers[name, "cpu"]
    if others := ", ".join(platform for known, platform in _handlers if known == name):
        raise JaxRuntimeError(
            f"UNIMPLEMENTED: the FFI target {name!r} is registered only for {others}. jiffy calls only CPU handlers."
        )
    raise JaxRuntimeError(f"NOT_FOUND: no FFI target is called {name!r}. Call jax.ffi.register_ffi_target first.")


def add_type(name: str, id_address: int, info_address: int | None) -> None:
    """Number a type, by writing to the library's `XLA_FFI_TypeId`. A name has one number on all platforms."""
    type_id = ctypes.c_int64.from_address(id_address)
    if name not in _types:
        _types[name] = type_id.value or next(n for n in _type_numbers if n not in _types.values())
    if type_id.value not in (0, _types[name]):
        raise ValueError(f"{here()}: the FFI type {name!r} is already registered, as another type.")
    type_id.value = _types[name]
    if info_address:
        deleters[type_id.value] = (ctypes.c_uint64 * 3).from_address(info_address)[2]
