"""What pickles name, where it has no other public path. Stored data depends on these names: none may change or go.

They are for unpicklers, and not for programs to call. Arrays name `jiffy._restore_array`, which is as permanent.
"""

from typing import Any

from jiffy._engine.base.dtypes import KeyDType, key_dtype, key_dtype_of
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import ConcreteArray
from jiffy._engine.topology.devices import DeviceMemory, _cpu_device as cpu_device, first_device
from jiffy._engine.topology.mesh import _Unconstrained as Unconstrained
from jiffy._engine.trees.registry import _Unmerged as Unmerged
from jiffy._naming import publish_all

__all__ = [
    "ConcreteArray", "DeviceMemory", "KeyDType", "ShapedArray", "Unconstrained", "Unmerged", "cpu_device",
    "first_device", "key_dtype", "key_dtype_of",
]  # fmt: skip

publish_all(globals())


def __getattr__(name: str) -> Any:
    """The classes of what functions return, which few programs load."""
    if not name.startswith("_"):
        from jiffy import _result_classes

        if hasattr(_result_classes, name):
            return getattr(_result_classes, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
