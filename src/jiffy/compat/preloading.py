"""The entries that `import jax` leaves in `sys.modules`, where libraries look to learn what a program uses.

Loading them all would slow every start, so a placeholder holds each name until it is imported or used.
"""

from __future__ import annotations

import importlib
import opcode
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any

from jiffy.compat.pickles.modules import WatchedSpec

LOADED_BY_JAX = """
    api_util core custom_batching custom_derivatives debug distributed dlpack dtypes errors experimental
    experimental.compilation_cache experimental.compilation_cache.compilation_cache export ffi image interpreters
    interpreters.ad interpreters.batching interpreters.mlir interpreters.partial_eval interpreters.pxla interpreters.xla
    lax lax.linalg lib monitoring nn nn.initializers numpy numpy.fft numpy.linalg ops profiler random ref scipy sharding
    stages tree tree_util typing version _src _src.core _src.dtypes _src.xla_bridge
""".split()


def _is_a_search(name: str, asker: FrameType) -> bool:
    """pickle and inspect ask every module for a name, some while they iterate over `sys.modules` itself."""
    if name.startswith("__"):
        return name not in ("__all__", "__path__", "__version__", "__version_info__")
    code = asker.f_code
    if "CALL" not in opcode.opname[code.co_code[asker.f_lasti]]:
        return False
    if asker.f_globals.get("__name__") == "pickle":
        return True
    return {"getattr", "hasattr"}.isdisjoint(code.co_names) or not _calls_getattr(code, asker.f_lasti)


def _calls_getattr(code: CodeType, offset: int) -> bool:
    """A call starts, in the source, where the name of its function does."""
    steps = list(importlib.import_module("dis").get_instructions(code))
    line_and_column = [step for step in steps if step.offset <= offset][-1].positions[::2]
    return any(step.argval in ("getattr", "hasattr") and step.positions[::2] == line_and_column for step in steps)


class _Placeholder(ModuleType):
    def __init__(self, name: str, load: Callable[[str], ModuleType]) -> None:
        super().__init__(name)
        # As a method, `__getattr__` would come only after Python had consulted the spec, to word its error.
        vars(self).update(_import=load, __getattr__=self._find)
        # Told that a module is still being initialised, `import_module` reads `sys.modules` again.
        vars(self)["__spec__"] = WatchedSpec(name, None, lambda: _load(self) is not self)

    def _find(self, name: str) -> Any:
        if _is_a_search(name, sys._getframe(1)):
            raise AttributeError(f"module {self.__name__!r} is not loaded yet, and has no attribute {name!r}")
        return getattr(_load(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_load(self), name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle stores, with a function, the submodules that it may use."""
        return importlib.import_module, (self.__name__,)

    def __dir__(self) -> list[str]:
        return dir(_load(self))


def _load(placeholder: _Placeholder) -> ModuleType:
    name = placeholder.__name__
    if sys.modules.get(name) is placeholder:
        sys.modules.pop(name, None)
    return placeholder._import(name)


def under_way() -> set[Any]:
    """The names whose import led here. Python would hand over whatever is put under one, without a look at its spec."""
    frames = [sys._getframe()]
    while frames[-1].f_back:
        frames.append(frames[-1].f_back)
    return {frame.f_locals.get("name") for frame in frames if frame.f_code.co_name == "_find_and_load"}


def hold(name: str, load: Callable[[str], ModuleType] = importlib.import_module) -> None:
    sys.modules.setdefault(name, _Placeholder(name, load))
