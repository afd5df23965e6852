"""Package attributes that load on first use, so that a program pays at start-up only for what it calls."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def lazy_attributes(
    namespace: dict[str, Any], submodules: str, names_by_module: dict[str, str] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. Names are separated by spaces, and `new=old` renames one."""
    sources: dict[str, tuple[str, str]] = {name: (f"{namespace['__name__']}.{name}", "") for name in submodules.split()}
    for module, names in (names_by_module or {}).items():
        for name in names.split():
            sources[name.partition("=")[0]] = f"jiffy.{module}", name.rpartition("=")[2]

    def load(name: str) -> Any:
        if name == "__all__":  # What `import *` asks for.
            return [each for each in {*namespace, *sources} if not each.startswith("_")]
        if name not in sources:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module_name, attribute = sources[name]
        module = importlib.import_module(module_name)
        namespace[name] = getattr(module, attribute) if attribute else module
        return namespace[name]

    return load, lambda: sorted({*namespace, *sources})
