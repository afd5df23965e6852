"""Storing what `jit(f).lower(...).compile()` gives. The bytes are those of `jax.export`, and hold no machine code."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.api.compiling.stages import Compiled
from jiffy._engine.base import here
from jiffy._engine.core.types_of import ShapeDtypeStruct
from jiffy._engine.topology.devices import current_device, default_backend, devices
from jiffy._engine.topology.mesh import Mesh
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.structure import PyTreeDef
from jiffy.export._exported import default_export_platform, deserialize
from jiffy.export._exporting import export_stage
from jiffy.lax._hints import with_sharding_constraint

__all__ = ["deserialize_and_load", "serialize"]


def serialize(compiled: Compiled) -> tuple[bytes, PyTreeDef, PyTreeDef]:
    """The bytes, and the structures of the arguments and the result, which are not in them."""
    if not isinstance(compiled, Compiled):
        raise TypeError(f"{here()}: serialize takes the result of .lower(...).compile(), but got {compiled!r}.")
    flat: dict[str, Any] = {
        "in_tree": tree_flatten(((0,) * compiled.in_tree.num_leaves, {}))[1],
        "out_tree": tree_flatten([0] * compiled.out_tree.num_leaves)[1],
    }
    blob = export_stage(compiled, (default_export_platform(),), **flat).serialize()
    return bytes(blob), compiled.in_tree, compiled.out_tree


def _mesh_for(function: Any, chosen: Sequence[Any] | None) -> Mesh | None:
    layout = next(filter(None, function.in_layouts + function.out_layouts), None)
    if layout is None:
        if chosen is not None and list(chosen) != [current_device()]:
            raise NotImplementedError(
                f"{here()}: a function for one device is loaded on {current_device()}, and not on {list(chosen)}. "
                "It runs wherever its arguments are."
            )
        return None
    names, sizes, _ = layout
    found = list(devices()[: math.prod(sizes)] if chosen is None else chosen)
    if len(found) != math.prod(sizes):
        raise ValueError(f"{here()}: {function.name} was compiled for {math.prod(sizes)} devices, not {len(found)}.")
    return Mesh(np.array(found).reshape(sizes), names)


def deserialize_and_load(
    serialized: bytes,
    in_tree: PyTreeDef,
    out_tree: PyTreeDef,
    backend: Any = None,
    execution_devices: Sequence[Any] | None = None,
) -> Compiled:
    """Compile again what `serialize` gave. The result donates no argument."""
    platform = getattr(backend, "platform", backend)
    if platform not in (None, default_backend(), default_export_platform()):
        raise NotImplementedError(f"{here()}: jiffy loads only for the platform in use, but got {platform!r}.")
    loaded = deserialize(serialized)
    if (in_tree.num_leaves, out_tree.num_leaves) != (len(loaded.in_avals), len(loaded.out_avals)):
        raise ValueError(f"{here()}: {in_tree} and {out_tree} are not the structures of {loaded}.")
    mesh = _mesh_for(loaded._function, execution_devices)

    def function(*args: Any, **kwargs: Any) -> Any:
        results = loaded.call(*tree_flatten((args, kwargs))[0])
        return out_tree.unflatten(with_sharding_constraint(results, list(loaded.out_shardings_jax(mesh))))

    function.__name__ = loaded.fun_name
    args, kwargs = in_tree.unflatten(
        ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)
        for aval, sharding in zip(loaded.in_avals, loaded.in_shardings_jax(mesh))
    )
    return jit(function).lower(*args, **kwargs).compile()
