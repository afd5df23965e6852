"""Functions with their own behaviour under `vmap`."""

from jiffy._engine.api.custom.custom_vmap import custom_vmap, sequential_vmap
from jiffy._naming import publish_all as _publish_all
from jiffy._recipes import pickled_as_call as _pickled_as_call

__all__ = ["custom_vmap", "sequential_vmap"]

sequential_vmap = _pickled_as_call(sequential_vmap)

_publish_all(globals())
