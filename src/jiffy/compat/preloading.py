"""The entries that `import jax` leaves in `sys.modules`, where libraries look to learn what a program uses.

Loading them all would slow every start, so a placeholder holds each name until it is imported or used.
"""

from __future__ import annotations

import importlib
import opcode
import sys
from types import FrameType, ModuleType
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
    is_call = "CALL" in opcode.opname[asker.f_code.co_code[asker.f_lasti]]
    return is_call and {"getattr", "hasattr"}.isdisjoint(asker.f_code.co_names)


class _Placeholder(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        # Told that a module is still being initialised, `import_module` reads `sys.modules` again.
        vars(self)["__spec__"] = WatchedSpec(name, None, lambda: _load(self) is not self)

    def __getattr__(self, name: str) -> Any:
        if _is_a_search(name, sys._getframe(1)):
            raise AttributeError(f"module {self.__name__!r} is not loaded yet, and has no attribute {name!r}")
        return getattr(_load(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_load(self), name, value)

    def __dir__(self) -> list[str]:
        return dir(_load(self))


def _load(placeholder: _Placeholder) -> ModuleType:
    name = placeholder.__name__
    importlib.import_module(name.rpartition(".")[0])
    if sys.modules.get(name) is placeholder:
        sys.modules.pop(name, None)
    return importlib.import_module(name)


def hold(name: str) -> None:
    sys.modules.setdefault(name, _Placeholder(name))
