"""`jax._src.xla_bridge`: the devices and their clients."""

from jiffy._engine.topology.devices import (
    default_backend,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
    process_indices,
)
from jiffy.compat.extend.backend import backends, get_backend

# chex reads this to learn whether the number of CPU devices is already fixed. It never is.
_backends: dict[str, object] = {}
