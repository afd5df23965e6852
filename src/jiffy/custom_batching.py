"""Functions with their own behaviour under `vmap`."""

from jiffy._engine.api.custom.custom_vmap import custom_vmap, sequential_vmap

__all__ = ["custom_vmap", "sequential_vmap"]
