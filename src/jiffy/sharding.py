"""Describing how arrays are laid out over devices."""

from typing import TYPE_CHECKING, Any

from jiffy._engine.core.avals import ManualAxisType
from jiffy._engine.runtime.placing.transfers import reshard
from jiffy._engine.topology.mesh import (
    AbstractDevice,
    AbstractMesh,
    AxisType,
    Mesh,
    PartitionSpec,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
    use_abstract_mesh,
)
from jiffy._engine.topology.sharding import NamedSharding, Sharding, SingleDeviceSharding
from jiffy._naming import publish as _publish, publish_all as _publish_all

__all__ = [
    "AbstractDevice", "AbstractMesh", "AxisType", "ManualAxisType", "Mesh", "NamedSharding", "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding", "auto_axes", "explicit_axes", "get_abstract_mesh", "get_mesh", "is_single_device_sharding",
    "make_single_device_sharding", "reshard", "set_mesh", "use_abstract_mesh",
]  # fmt: skip

make_single_device_sharding = SingleDeviceSharding


def is_single_device_sharding(sharding: Any) -> bool:
    """Whether this is what `make_single_device_sharding` makes."""
    return isinstance(sharding, SingleDeviceSharding)


_publish_all(globals())

if TYPE_CHECKING:
    from jiffy._engine.api.maps.mesh_axes import auto_axes, explicit_axes
else:

    def __getattr__(name: str) -> Any:
        """These two would load the maps over devices at every `import jiffy`."""
        if name not in ("auto_axes", "explicit_axes"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from jiffy._engine.api.maps import mesh_axes

        _publish(__name__, name, globals().setdefault(name, getattr(mesh_axes, name)))
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
