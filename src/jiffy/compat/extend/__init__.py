"""`jax.extend`: the interface for libraries that define primitives or walk programs."""

import importlib
from types import ModuleType

from jiffy.compat import paths
from jiffy.compat.extend import backend, core, linear_util, random, source_info_util


def __getattr__(name: str) -> ModuleType:
    if not paths.has_row(f"extend.{name}"):
        raise AttributeError(f"jiffy has no counterpart of jax.extend.{name}")
    return importlib.import_module(f"{__name__}.{name}")
