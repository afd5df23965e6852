"""Making a library's handlers and types known."""

import ctypes
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from jiffy._engine.backends.cpu.foreign import registry
from jiffy._engine.base import here
from jiffy._engine.base.c_api import address_of, immortal, python_api


def include_dir() -> str:
    """The folder of XLA's headers, to build a handler with. They come with jaxlib, which is not imported."""
    found = PathFinder.find_spec("jaxlib")
    for folder in (found and found.submodule_search_locations) or ():
        if Path(folder, "include", "xla", "ffi", "api", "c_api.h").exists():
            return str(Path(folder, "include"))
    raise FileNotFoundError(
        f"{here()}: XLA's headers come with jaxlib, which is not installed. Install it to build a handler. "
        "One that is already built runs without it."
    )


def pycapsule(funcptr: Any) -> Any:
    """A capsule that holds the address of a ctypes function, which is then kept for ever."""
    new_capsule = python_api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return new_capsule(address_of(immortal(funcptr)), None, None)


def _opened(capsule: Any, what: str) -> int:
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(
            f"{here()}: {what} must be a PyCapsule, but is a {type(capsule).__name__}. "
            "jax.ffi.pycapsule makes one of a ctypes function."
        )
    name = python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(immortal(capsule))
    return python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name)


def register_ffi_target(name: str, fn: Any, platform: str = "cpu", api_version: int = 1, **kwargs: Any) -> None:
    """Name a handler: a capsule, or a dictionary of one for each stage, such as "instantiate" and "execute".

    `api_version` is 1 for the typed interface, and 0 for the older one. Only the CPU's handlers are ever called.
    """
    if unknown := kwargs.keys() - {"traits"}:  # Those say what a GPU's command buffers may do with the handler.
        raise TypeError(f"{here()}: register_ffi_target has no option {min(unknown)!r}.")
    if api_version not in (0, 1):
        raise ValueError(f"{here()}: api_version must be 0 or 1, but got {api_version!r}.")
    bundle = fn if isinstance(fn, Mapping) else {"execute": fn}
    stages = registry.STAGES if api_version else ("execute",)
    if "execute" not in bundle or bundle.keys() - stages:
        raise ValueError(f"{here()}: the stages must be among {stages} and include the last, but got {list(bundle)}.")
    addresses = [_opened(bundle[stage], "a handler") if stage in bundle else 0 for stage in registry.STAGES]
    registry.add_handlers(name, platform, registry.Handlers(tuple(addresses), bool(api_version)))


def register_ffi_target_as_batch_partitionable(name: str) -> None:
    """Permit a call to be split along its leading axes. Outside `shard_map`, jiffy always passes whole arrays."""


def register_ffi_type(name: str, type_registration: Mapping[str, Any], platform: str = "cpu") -> None:
    """Number a type of state, given capsules for its "type_id" and, so that states can be freed, its "type_info"."""
    info = type_registration.get("type_info")
    registry.add_type(name, _opened(type_registration["type_id"], "type_id"), info and _opened(info, "type_info"))


def register_ffi_type_id(name: str, obj: Any, platform: str = "cpu") -> None:
    """Like `register_ffi_type`, given only the capsule for the type's id."""
    register_ffi_type(name, obj if isinstance(obj, Mapping) else {"type_id": obj}, platform)
