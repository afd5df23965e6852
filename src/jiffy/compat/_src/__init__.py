"""The private paths of JAX that libraries import. Those that match a public module are listed in `hook.py`."""

import importlib.util
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    alias = f"jiffy._src.{name}"
    if name.startswith("__") or importlib.util.find_spec(alias) is None:
        raise AttributeError(f"jiffy has no counterpart of jax._src.{name}")
    return importlib.import_module(alias)
