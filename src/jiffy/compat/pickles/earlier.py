"""Opening the pickles that jiffy 0.1 wrote. They name the engine's modules as they then were.

Later pickles name public paths. When a module moves again, the tables here must still lead from its first place.
"""

from __future__ import annotations

import importlib
import sys
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any

from jiffy._engine.base.caches import BoundedCache
from jiffy._engine.primitives.basic.families import Elementwise
from jiffy._engine.topology.devices import roster
from jiffy.compat.pickles.modules import spec_for

_ENGINE = "jiffy._engine."

# The folders that each folder's files went to.
_FOLDERS = {
    "core": ("base", "topology", "api", "runtime.placing"),
    "primitives": tuple(
        f"primitives.{name}" for name in ("basic", "calls", "functions", "indices", "products", "across_devices")
    ),
    "primitives.kernel": ("kernel",),
    "primitives.kernel.maths": ("kernel.maths",),
    "primitives.series": ("primitives.functions",),
    "transforms": (
        "api", "api.compiling", "api.custom", "api.derivatives", "api.maps", "transforms.calls", "transforms.control",
        "transforms.derivatives",
    ),
}  # fmt: skip
# The files that changed their names or were divided. A leading dot leads out of the engine.
_FILES = {
    "backends.cpu.threads": ("backends.cpu.native.threads",),
    "core.array": ("core.concrete", "core.types_of"),
    "core.avals": ("core.types_of",),
    "core.device": ("topology.devices",),
    "core.naming": ("._scopes",),
    "core.pytree": ("trees.flattening",),
    "core.pytree_def": ("trees.structure",),
    "core.pytree_registry": ("trees.registry", ".tree_util"),
    "core.transfers": ("runtime.placing.transfers", "primitives.across_devices.constraints"),
    "transforms.autodiff": ("api.derivatives.autodiff", "api.derivatives.jacobians"),
    "transforms.callbacks": ("api.callback_functions",),
    "transforms.explain": ("._explaining",),
    "transforms.jit": ("api.compiling.jit", "api.compiling.call_plans"),
    "transforms.programs": ("transforms.editing", "base.lists"),
    "transforms.spmd": ("api.maps.device_maps",),
    "jiffy.compat.hook": (".compat.installing",),
}
_STILL_THERE = (f"{_ENGINE}core.array", f"{_ENGINE}core.avals", "jiffy.compat.hook")
_NEW_NAMES = {
    "core.device.Memory": "DeviceMemory",
    **{
        f"transforms.autodiff._{name}": name
        for name in "Differentiated check_kinds check_reverse_inputs check_reverse_outputs select_arguments".split()
    },
    "transforms.jit.Traced": "TracedFunction",
    "transforms.programs.where": "flagged",
    "transforms.programs.where_not": "unflagged",
}


class _Elementwise(Elementwise):
    """cloudpickle stores a traced program with copies of its primitives, whose tables of types were plain dicts."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _types=BoundedCache(1024))
        self.__class__ = Elementwise  # type: ignore[assignment]


class _Accelerators:
    possible = property(lambda self: not roster.has_one_device)


# What is no longer as the code in a pickle expects it.
_ADAPTED = {"core.device.accelerators": _Accelerators(), "primitives.families.Elementwise": _Elementwise}


def _look_up(module: str, name: str) -> Any:
    path = module.removeprefix(_ENGINE)
    if f"{path}.{name}" in _ADAPTED:
        return _ADAPTED[f"{path}.{name}"]
    folder, _, file = path.rpartition(".")
    successors = _FILES.get(path) or [f"{each}.{file}" for each in _FOLDERS.get(folder, ())]
    for successor in () if name.startswith("__") else successors:
        with suppress(ModuleNotFoundError, KeyError):
            found = importlib.import_module("." + successor, "jiffy._engine")
            return vars(found)[_NEW_NAMES.get(f"{path}.{name}", name)]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Finder:
    """The last on `sys.meta_path`, so it is asked only for modules that are not there."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return spec_for(name, _look_up) if name.startswith(_ENGINE) else None


def install() -> None:
    sys.meta_path.append(_Finder)
    for module in _STILL_THERE:
        vars(importlib.import_module(module))["__getattr__"] = partial(_look_up, module)
