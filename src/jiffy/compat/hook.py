"""The import hook, which gives one module several names.

`jiffy.core` and the other internal paths of JAX are modules of this package. Once jiffy stands in for JAX, `jax.x` is
the very module `jiffy.x`. Only the top-level `jax`, in `standin/`, is separate, so that it can have JAX's version.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from jiffy.compat import deferring, gathering, paths, preloading, version
from jiffy.compat.pickles import earlier, modules as for_pickles

STANDIN_FOLDER = os.path.join(os.path.dirname(__file__), "standin")

# Paths under `jiffy` and `jax` whose modules live under `jiffy.compat`, with everything below them.
IN_COMPAT = (
    "_src", "ad_checkpoint", "api_util", "core", "custom_derivatives", "extend", "interpreters",
    "monitoring", "stages", "version", "experimental.colocated_python", "experimental.hijax", "experimental.shard_map",
)  # fmt: skip
# Private paths of JAX that programs import, and whose contents a public module has.
_SAME_AS = {
    "_src.api_util": "jiffy.compat.api_util",
    "_src.checkify": "jiffy.experimental.checkify",
    "_src.core": "jiffy.compat.core",
    "_src.flatten_util": "jiffy.flatten_util",
    "_src.interpreters": "jiffy.compat.interpreters",
    "_src.linear_util": "jiffy.compat.extend.linear_util",
    "_src.typing": "jiffy.typing",
}


def _home(name: str) -> str:
    """The module's own name, given any of its names."""
    path = name.partition(".")[2]
    for alias, home in _SAME_AS.items():
        if f"{path}.".startswith(f"{alias}."):
            return home + path.removeprefix(alias)
    own = os.path.join(os.path.dirname(os.path.dirname(__file__)), *path.split("."))
    has_file = os.path.exists(f"{own}.py") or os.path.exists(os.path.join(own, "__init__.py"))
    moved = (paths.has_row(path) and not has_file) or any(f"{path}.".startswith(f"{prefix}.") for prefix in IN_COMPAT)
    return f"jiffy.compat.{path}" if moved else f"jiffy.{path}"


def alias_in_jiffy(name: str) -> str:
    """A name under which a module of JAX or jaxlib is jiffy's, whether or not jiffy stands in for them."""
    package, dot, path = name.partition(".")
    return f"jiffy{dot}{path}" if package == "jax" else f"jiffy.compat.{name}"


def _spec_of(home: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(home)
    except ModuleNotFoundError:  # Its parent is missing too, or is no package.
        return None


def _has_real_jaxlib() -> bool:
    found = PathFinder.find_spec("jaxlib")
    folders = (found and found.submodule_search_locations) or ()
    return any(os.path.exists(os.path.join(folder, "xla_client.py")) for folder in folders)


def jaxlib_spec(name: str, path: Any) -> ModuleSpec | None:
    """jaxlib itself where it is installed, as the XLA back end needs it. Otherwise, jiffy's own types by its names."""
    if _has_real_jaxlib():
        return for_pickles.jaxlib_spec(name, path)
    return gathering.spec_for(name, name) or for_pickles.spec_for(name)


def _from_jaxlib(name: str) -> Any:
    """JAX loads these on import, so libraries do not."""
    if name not in ("_jax", "mlir", "version", "xla_client"):
        raise AttributeError(f"module 'jaxlib' has no attribute {name!r}")
    return importlib.import_module(f"jaxlib.{name}")


def _import_jaxlib(name: str) -> ModuleType:
    module = importlib.import_module(name)
    vars(module).setdefault("__getattr__", _from_jaxlib)
    return module


class _Aliases:
    """A finder for `sys.meta_path`, and the loader of what it finds."""

    def __init__(self) -> None:
        self.packages = {"jiffy"}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, dot, _ = name.partition(".")
        if package == "jaxlib" and "jax" in self.packages:
            return jaxlib_spec(name, path)
        if name.startswith("jiffy.compat."):
            has_file = getattr(PathFinder.find_spec(name, path), "origin", None)
            return None if has_file else gathering.spec_for(name, name.removeprefix("jiffy.compat."))
        if package not in self.packages:
            return None
        if not dot:
            standin = os.path.join(STANDIN_FOLDER, "jax", "__init__.py")
            return importlib.util.spec_from_file_location(name, standin) if name == "jax" else None
        home = _home(name)
        spec = _spec_of(home) if home != name else None
        if spec is None and name.startswith("jax._src."):
            return gathering.empty_spec(name) if deferring.is_needed(name) else for_pickles.spec_for(name)
        if spec is None:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, origin=spec.origin, is_package=spec.submodule_search_locations is not None)

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a placeholder, so that the real module's own name and spec are left as they are."""

    def exec_module(self, placeholder: ModuleType) -> None:
        module = sys.modules[placeholder.__name__] = importlib.import_module(_home(placeholder.__name__))
        for_pickles.extend(placeholder.__name__, module)
        if not isinstance(module.__spec__, for_pickles.WatchedSpec):  # A gathered one has seen to it.
            deferring.extend(placeholder.__name__, module)
        for_pickles.note_import(module)


_aliases = _Aliases()
# First, or the ordinary finder would load a second copy of a module that it reaches through an aliased package.
sys.meta_path.insert(0, _aliases)
earlier.install()


def is_standing_in() -> bool:
    return "jax" in _aliases.packages


def stand_in() -> None:
    _aliases.packages.add("jax")
    for_pickles.replace_in_extension()


def become_jax(namespace: dict[str, Any]) -> None:
    """Fill in the top-level `jax` module."""
    from jiffy.compat.passing import pass_for_jax  # Late, as it loads the tracers of every transformation.

    stand_in()
    pass_for_jax()
    jiffy = sys.modules["jiffy"]

    def from_jiffy(name: str) -> Any:
        namespace[name] = getattr(jiffy, name)
        if isinstance(namespace[name], ModuleType):
            deferring.extend(f"jax.{name}", namespace[name])
        return namespace[name]

    namespace.update(
        __getattr__=from_jiffy,
        __dir__=lambda: sorted({*namespace, *dir(jiffy)}),
        __version__=version.__version__,
        __version_info__=version.__version_info__,
        version=version,
    )
    deferring.extend("jax", sys.modules[namespace["__name__"]])
    for name in sorted({f"jax.{path}" for path in preloading.LOADED_BY_JAX} - preloading.under_way()):
        if _home(name) in sys.modules:
            _aliases.exec_module(ModuleType(name))
        else:
            preloading.hold(name)
    if "jaxlib" not in sys.modules and _has_real_jaxlib():
        preloading.hold("jaxlib", _import_jaxlib)
    else:
        _import_jaxlib("jaxlib")
