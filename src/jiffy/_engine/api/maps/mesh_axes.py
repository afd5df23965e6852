"""Running a function with some of the current mesh's axes taken in another way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jiffy._engine.api.maps.device_maps import shard_map, spec_along
from jiffy._engine.base import here
from jiffy._engine.runtime.placing.transfers import device_put, reshard
from jiffy._engine.topology.mesh import (
    AxisType,
    PartitionSpec,
    mesh_axes,
    mesh_in_scope,
    use_abstract_mesh,
)
from jiffy._engine.topology.sharding import NamedSharding
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten, tree_map

FROM_SHARDINGS: Any = object()


def smap(
    f: Callable[..., Any] | None = None, /, *, in_axes: Any = FROM_SHARDINGS, out_axes: Any, axis_name: Hashable
) -> Any:
    """`shard_map` along one axis of the current mesh, with positions in place of specs."""
    if f is None:
        return functools.partial(smap, in_axes=in_axes, out_axes=out_axes, axis_name=axis_name)

    def out_spec(axis: int | None) -> PartitionSpec:
        if axis is not None and axis < 0:
            raise ValueError(f"{here()}: smap's out_axes cannot count from the end, but has {axis}.")
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, axis_name)

    @functools.wraps(f)
    def mapped(*args: Any) -> Any:
        in_specs, (leaves, tree) = None, tree_flatten(args)
        if in_axes is not FROM_SHARDINGS:
            axes = broadcast_prefix(in_axes, args, is_none)
            in_specs = tree.unflatten([spec_along(axis_name, axis, np.ndim(x)) for x, axis in zip(leaves, axes)])
        out_specs = tree_map(out_spec, out_axes, is_leaf=is_none)
        return shard_map(f, in_specs=in_specs, out_specs=out_specs, axis_names={axis_name})(*args)

    return mapped


def _retyped(axes: Any, kind: AxisType, shardings: Any) -> Any:
    named = [each.mesh for each in tree_flatten(shardings)[0] if isinstance(each, NamedSharding)]
    mesh = (named[0] if named and mesh_in_scope().empty else mesh_in_scope()).abstract_mesh
    names = mesh.axis_names if axes is None else mesh_axes(axes)
    return use_abstract_mesh(mesh.update_axis_types({name: kind for name in names if name not in mesh.manual_axes}))


def auto_axes(f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """Call `f` with these axes automatic, and lay out its results as `out_sharding` says, here or in the call."""
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @functools.wraps(f)
    def call(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        with _retyped(axes, AxisType.Auto, out_sharding):
            result = f(*args, **kwargs)
        return reshard(result, out_sharding)

    return call


def explicit_axes(f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: Any = None) -> Any:
    """Call `f` with these axes explicit, and its arguments laid out as `in_sharding` says, here or in the call."""
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)

    @functools.wraps(f)
    def call(*args: Any, in_sharding: Any = in_sharding, **kwargs: Any) -> Any:
        with _retyped(axes, AxisType.Explicit, in_sharding):
            return f(*device_put(args, in_sharding), **kwargs)

    return call
