"""The old home and signature of `jax.shard_map`."""

from collections.abc import Callable
from typing import Any

from jiffy._engine.api.maps import device_maps as spmd
from jiffy._recipes import pickled_as_call


def shard_map(f: Callable[..., Any], mesh: Any, in_specs: Any, out_specs: Any, check_rep: bool = True) -> Any:
    """See `jax.shard_map`."""
    return pickled_as_call(spmd.shard_map)(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)
