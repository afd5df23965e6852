"""Modules of JAX and jaxlib that exist only for an unpickler. Their names come from `objects.py`.

An `import` statement still fails for them, so that a library which tries a private module takes its other path.
"""

from __future__ import annotations

import opcode
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

# What pickles name in modules that jiffy does have, and so cannot answer for every name.
_ALSO_NAMED = {
    "jax._src.api_util": "_ensure_index_tuple",
    "jax._src.core": "ManualAxisType MemorySpace ShapeDtypeStruct canonicalize_shape",
    "jax._src.custom_derivatives": "_sum_tangents _zeros_like_pytree",
    "jax._src.dtypes": "default_float_dtype",
    "jax._src.interpreters.pxla": "JitGlobalCppCacheKeys cc_shard_arg",
    "jax._src.traceback_util": "UnfilteredStackTrace _add_call_stack_frames _add_tracebackhide_to_hidden_frames "
    "_filtering_mode _is_under_reraiser filter_traceback format_exception_only",
    "jax._src.tree_util": "_HashableCallableShim dispatch_registry none_leaf_registry",
    "jax._src.typing": "DeprecatedArg",
    "jax.errors": "SimplifiedTraceback",
}
# The same for jaxlib's own extension, if a program or the XLA back end loads that. Neither uses these.
_EXTENSION = "jaxlib._jax"
_REPLACED = {
    _EXTENSION: "ArrayMeta PjitFunctionCache UNCONSTRAINED_PARTITION",
    f"{_EXTENSION}.pytree": "DictKey FlattenedIndexKey GetAttrKey PyTreeDef SequenceKey",
}
_COMPAT_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_IMPORT_STATEMENT = opcode.opmap["IMPORT_NAME"]


def _look_up(module: str, name: str) -> Any:
    if name.startswith("__") and name != "__array_namespace__":
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    from jiffy.compat.pickles import objects

    return objects.look_up(module, name)


def _is_for_an_unpickler() -> bool:
    """Unpicklers call `__import__`, where programs have a statement or use `importlib`."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name == "find_spec" or _is_machinery(frame)):
        if frame.f_globals.get("__name__") == "importlib.util":
            return False
        frame = frame.f_back
    if frame is None:
        return True
    is_statement = frame.f_code.co_code[frame.f_lasti] == _IMPORT_STATEMENT
    return not is_statement and frame.f_globals.get("__name__") != "importlib"


def _is_machinery(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(("<frozen importlib._bootstrap", _COMPAT_FOLDER))


class _LastImport(threading.local):
    by_an_unpickler: ModuleType | None = None


_last_import = _LastImport()


def note_import(module: ModuleType) -> None:
    _last_import.by_an_unpickler = module if _is_for_an_unpickler() else None


class WatchedSpec(ModuleSpec):
    """Calls a function at each import of a module that is in `sys.modules` already, and gives Python its answer.

    No finder hears of such an import. Python only asks the module's spec whether it is still being initialised.
    """

    def __init__(self, name: str, loader: Any, on_import: Callable[[], bool | None]) -> None:
        super().__init__(name, loader, is_package=True)
        self.on_import = on_import

    @property
    def _initializing(self) -> bool:
        return bool(self.on_import())

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        """Python sets this around loading a module."""


def share(name: str, module: ModuleType) -> None:
    """Let a module that has only a `__getattr__` serve unpicklers too, who may need another object by the same name.

    An unpickler imports the module, and at once asks it for one name.
    """
    for_programs = vars(module)["__getattr__"]

    def find(attribute: str) -> Any:
        if _last_import.by_an_unpickler is not module or attribute in ("__path__", "__file__"):
            return for_programs(attribute)
        _last_import.by_an_unpickler = None
        frame = sys._getframe(1)
        is_from_code = opcode.opname[frame.f_code.co_code[frame.f_lasti]] in ("LOAD_ATTR", "LOAD_METHOD")
        return for_programs(attribute) if is_from_code else _look_up(name, attribute)

    vars(module).update(
        __getattr__=find, __spec__=WatchedSpec(module.__name__, module.__loader__, partial(note_import, module))
    )
    note_import(module)


class _Empty:
    """The loader of a module that only an unpickler has asked for."""

    def __init__(self, look_up: Callable[[str, str], Any]) -> None:
        self.look_up = look_up

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(self.look_up, module.__name__)


def spec_for(name: str, look_up: Callable[[str, str], Any] = _look_up) -> ModuleSpec | None:
    """For a private module that jiffy does not have. `look_up(module, name)` gives its contents."""
    loader: Any = _Empty(look_up)
    return ModuleSpec(name, loader, is_package=True) if _is_for_an_unpickler() else None


def jaxlib_spec(name: str, path: Any) -> ModuleSpec | None:
    """For an installed jaxlib. A pickle does not load its extension."""
    if name == "jaxlib":
        return None if PathFinder.find_spec(name) else spec_for(name)
    if spec := spec_for(name):
        return spec
    real: Any = PathFinder.find_spec(name, path)
    if real is None:
        return None
    _forget_empty_modules()
    if name == _EXTENSION:
        real.loader.exec_module = partial(_load_extension, real.loader.exec_module)
    return real


def _load_extension(execute: Any, module: ModuleType) -> None:
    execute(module)
    replace_in_extension()


def _forget_empty_modules() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("jaxlib.") and isinstance(getattr(module, "__loader__", None), _Empty):
            del sys.modules[name]
            vars(sys.modules["jaxlib"]).pop(name.removeprefix("jaxlib."), None)


def replace_in_extension() -> None:
    for module in _REPLACED.keys() & sys.modules.keys():
        vars(sys.modules[module]).update({name: _look_up(module, name) for name in _REPLACED[module].split()})
    if _EXTENSION in sys.modules and vars(sys.modules[_EXTENSION]).pop("PjitFunction", None):
        vars(sys.modules[_EXTENSION])["__getattr__"] = _class_of_jit
        share(_EXTENSION, sys.modules[_EXTENSION])


def _class_of_jit(name: str) -> type:
    """Libraries test for this class, and so need jiffy's own."""
    if name != "PjitFunction":
        raise AttributeError(f"module {_EXTENSION!r} has no attribute {name!r}")
    return sys.modules["jiffy"].stages.Wrapped


def extend(alias: str, module: ModuleType) -> None:
    """Let one of jiffy's modules answer for the other names that pickles expect under this alias."""
    if alias not in _ALSO_NAMED:
        return
    names, before = _ALSO_NAMED[alias].split(), vars(module).get("__getattr__")

    def find(name: str) -> Any:
        if name in names:
            return _look_up("jax", name)
        if before is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return before(name)

    vars(module)["__getattr__"] = find
