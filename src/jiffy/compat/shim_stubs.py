"""The shim's stubs, which show editors and type checkers what each `jax.x` is. They do not run the import hook."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from pathlib import Path

from jiffy._engine.base.source import PACKAGE_FOLDER
from jiffy.compat import paths
from jiffy.compat.hook import IN_COMPAT


def _is_public(path: str) -> bool:
    return "._" not in f".{path}"


def _is_under(path: str, packages: Iterable[str]) -> bool:
    return any(f"{path}.".startswith(f"{package}.") for package in packages)


def _of_files(package: str, is_served: Callable[[str], bool]) -> dict[str, str]:
    """For each public module of one of jiffy's packages, if `is_served` its dotted path there."""
    root, found = Path(PACKAGE_FOLDER, *package.split(".")[1:]), {}
    for file in sorted([*root.rglob("*.py"), *root.rglob("*.pyi")]):
        module = file.relative_to(root).with_suffix("")
        parts = module.parent.parts if module.name == "__init__" else module.parts
        if _is_public(path := ".".join(parts)) and is_served(path):
            found[f"jax/{module.as_posix()}.pyi"] = f"from {'.'.join([package, *parts])} import *\n"
    return found


def _of_row(path: str) -> str:
    """Such a module has no file to point to, so its stub gives names without types."""
    lines = [f"{name}: Any" for name in dir(importlib.import_module(f"jiffy.compat.{path}"))]
    if paths.advice_on(path) is not None:
        lines.append("def __getattr__(name: str) -> Any: ...")
    return "\n".join(["from typing import Any", *lines, ""])


def for_jax() -> dict[str, str]:
    """The text of each, by its path in site-packages."""
    found = _of_files("jiffy", lambda path: not _is_under(path, ["cli", "compat", *IN_COMPAT]))
    found |= _of_files("jiffy.compat", lambda path: _is_under(path, IN_COMPAT))
    found["jax/__init__.pyi"] += "\n__version__: str\n__version_info__: tuple[int, ...]\n"
    for path in paths.GATHERED | paths.REFUSED | paths.REFUSED_NAMES:
        if _is_public(path) and not _is_under(path, ["jaxlib"]):
            found[f"jax/{path.replace('.', '/')}/__init__.pyi"] = _of_row(path)
    return found | {"jax/py.typed": ""}
