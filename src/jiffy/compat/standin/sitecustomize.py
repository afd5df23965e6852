"""Python runs this at start-up under `jiffy run`, and in the children of `jiffy.install()`.

It makes the `jax` beside it win, whatever later happens to sys.path: pytest, for one, puts site-packages first to
import an installed library's tests. jiffy itself is not imported here, because the program may yet set variables that
it reads on import, and because a child may be an unrelated tool on an older Python.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

_FOLDER = os.path.dirname(__file__)


class _StandIn:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # A pickle may name jaxlib before anything has imported jax, and then needs the finder that jiffy brings.
        is_from_jaxlib = name.startswith("jaxlib.") or (name == "jaxlib" and not PathFinder.find_spec(name))
        if is_from_jaxlib and "jax" not in sys.modules:
            import_module("jax")
            from jiffy.compat.hook import jaxlib_spec

            return jaxlib_spec(name, path)
        return PathFinder.find_spec(name, [_FOLDER]) if name == "jax" else None


sys.meta_path.insert(0, _StandIn)

# Python runs only the first module of this name, so run the one that this hides.
_hidden = PathFinder.find_spec(__name__, sys.path[sys.path.index(_FOLDER) + 1 :])
if _hidden is not None and _hidden.loader is not None:
    sys.modules[__name__] = module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
