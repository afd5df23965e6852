"""Modules made from the rows of `paths.py`. Each looks a name up only when it is asked for."""

from __future__ import annotations

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from jiffy.compat import deferring, paths, unsupported
from jiffy.compat.pickles import modules as for_pickles


def _module(path: str) -> ModuleType:
    return importlib.import_module(f"jiffy.{path}".rstrip("."))


class _Gatherer:
    """The loader of one module, and what answers for its names."""

    def __init__(self, path: str) -> None:
        self.path, self.is_jaxlib = path, path.startswith("jaxlib")
        self.public_name = path if self.is_jaxlib else f"jax.{path}"
        entries = paths.GATHERED.get(path, "").split()
        self.homes = [entry for entry in entries if "=" not in entry]
        self.single = dict(entry.split("=") for entry in entries if "=" in entry)
        self.refused = paths.REFUSED_NAMES.get(path, "").split()

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: ModuleType) -> None:
        self.own_name = module.__name__
        vars(module).update(__getattr__=self.find, __dir__=self.names)
        if self.is_jaxlib or self.path.startswith("_src."):
            deferring.extend(self.public_name, module)
            for_pickles.share(self.public_name, module)

    def names(self) -> list[str]:
        gathered = [name for home in self.homes for name in dir(_module(home)) if not name.startswith("_")]
        return sorted({*gathered, *self.single, *self.refused})

    def find(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in self.names() if not each.startswith("_")]
        if name in self.single:
            path, _, attribute = self.single[name].partition(":")
            return getattr(_module(path), attribute) if attribute else _module(path)
        if name in self.refused:
            return unsupported.anything(f"{self.public_name}.{name}", paths.NO_JAXLIB if self.is_jaxlib else "")
        advice = paths.advice_on(self.path)
        if advice is None and paths.has_row(f"{self.path}.{name}"):
            return importlib.import_module(f"{self.own_name}.{name}")
        if not name.startswith("_"):
            for home in map(_module, self.homes):
                if hasattr(home, name):
                    return getattr(home, name)
        if advice is not None and not name.startswith("__"):
            return unsupported.anything(f"{self.public_name}.{name}", advice)
        raise AttributeError(f"jiffy has no counterpart of {self.public_name}.{name}", name=name)


def spec_for(name: str, path: str) -> ModuleSpec | None:
    """For the module called `name`, if its path has a row."""
    if not paths.has_row(path):
        return None
    loader: Any = _Gatherer(path)
    return ModuleSpec(name, loader, is_package=True)


def empty_spec(name: str) -> ModuleSpec:
    """For a private module of JAX that has no row."""
    loader: Any = _Gatherer(name.removeprefix("jax."))
    return ModuleSpec(name, loader, is_package=True)
