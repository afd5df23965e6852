"""The names that only an accelerator's own compiler gives meaning to. They can be imported, and raise when used."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def refusing(module: str, names: str) -> Callable[[str], Any]:
    """The `__getattr__` of one of this package's modules."""

    def find(name: str) -> Any:
        if name not in names.split():
            raise AttributeError(f"module {module!r} has no attribute {name!r}", name=name)
        # The import hook makes this module from a row of `compat/paths.py`, as it does the submodules with no file.
        return getattr(importlib.import_module(module.replace("jiffy.", "jiffy.compat.", 1)), name)

    return find
