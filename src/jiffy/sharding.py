"""Describing how arrays are laid out over devices."""

from jiffy._engine.api.maps.mesh_axes import auto_axes, explicit_axes
from jiffy._engine.runtime.placing.transfers import reshard
from jiffy._engine.topology.mesh import (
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

__all__ = [
    "AbstractMesh", "AxisType", "Mesh", "NamedSharding", "PartitionSpec", "Sharding", "SingleDeviceSharding",
    "auto_axes", "explicit_axes", "get_abstract_mesh", "get_mesh", "make_single_device_sharding", "reshard", "set_mesh",
    "use_abstract_mesh",
]  # fmt: skip

make_single_device_sharding = SingleDeviceSharding
