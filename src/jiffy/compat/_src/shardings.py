"""The helper of `jax._src.sharding_impls` with which libraries read an `out_sharding`."""

from jiffy._engine.base.source import here
from jiffy.sharding import NamedSharding, PartitionSpec, get_abstract_mesh


def canonicalize_sharding(
    sharding: NamedSharding | PartitionSpec | None, api_name: str, check_mesh_consistency: bool = True
) -> NamedSharding | None:
    """The sharding on an abstract mesh, or None if it has no mesh."""
    if sharding is None or (isinstance(sharding, NamedSharding) and sharding.mesh.empty):
        return None
    current = get_abstract_mesh()
    if isinstance(sharding, PartitionSpec):
        if current.empty:
            raise ValueError(f"{here()}: {api_name} takes a PartitionSpec only inside jax.set_mesh.")
        return NamedSharding(current, sharding)
    mesh = sharding.mesh.abstract_mesh
    if check_mesh_consistency and not current.empty and mesh != current:
        raise ValueError(f"{here()}: {api_name} got a sharding on {mesh}, but the current mesh is {current}.")
    return NamedSharding(mesh, sharding.spec)


UNSPECIFIED = None  # What `jit` takes for a sharding that is left to it.
