"""The private paths of JAX that libraries import. Those with no file here are in `hook.py` and `paths.py`."""

import importlib.util
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    alias = f"jiffy._src.{name}"
    if name.startswith("__") or importlib.util.find_spec(alias) is None:
        raise AttributeError(f"jiffy has no counterpart of jax._src.{name}")
    return importlib.import_module(alias)
