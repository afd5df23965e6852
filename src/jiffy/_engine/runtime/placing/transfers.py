"""Putting arrays on devices, and getting them back."""

import gc
from typing import Any, cast

import numpy as np

from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.base.config import guards_transfers, transfer_guard_device_to_device
from jiffy._engine.core import Array, ConcreteArray, as_array, state
from jiffy._engine.core.deferred import DeferredArray
from jiffy._engine.core.jaxpr import is_computing
from jiffy._engine.core.tracing import Tracer, eval_trace
from jiffy._engine.primitives.across_devices.constraints import sharding_constraint_p
from jiffy._engine.runtime.placing import transfer_guards
from jiffy._engine.runtime.placing.placement import PlacedArray, from_own_part, labelled, moved
from jiffy._engine.topology.devices import CPU, Device, devices, roster
from jiffy._engine.topology.mesh import AbstractMesh, Mesh, concrete_mesh
from jiffy._engine.topology.sharding import (
    NamedSharding,
    check_placement,
    is_spread,
)
from jiffy._engine.topology.spaces import Space
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten, tree_leaves, tree_map


def _spread(array: Any, sharding: NamedSharding) -> Array:
    if isinstance(array, Tracer) or state.trace is not eval_trace:
        return sharding_constraint_p.bind(array, sharding=sharding)
    sharding = sharding.settled
    if not sharding.on_host:
        (result := cast(PlacedArray, moved(array, sharding, True))).memory()
        return result
    before, part = getattr(array.device, "cuts", {}), array.own_part
    if list(before.items()) != list(sharding.cuts.items()):
        whole = part._value
        for line, axis in reversed(before.items()):
            whole = np.concatenate(roster.job.checked_gather(whole, line), axis)
        own = whole[sharding.own_index(array.shape)].copy() if sharding.cuts else whole
        part = ConcreteArray(array.aval.update(own.shape), own)
    return from_own_part(sharding, array.aval, part)


def _put(array: Array, placement: Any) -> Array:
    placement = check_placement(None if type(placement) is Space else placement, array.shape)
    if isinstance(placement, NamedSharding) and isinstance(placement.mesh, AbstractMesh):
        mesh = concrete_mesh(placement.mesh)
        own = getattr(array.aval.cut or (array.device if type(array) is PlacedArray else None), "mesh", None)
        if isinstance(mesh, AbstractMesh) and own is not None and own.abstract_mesh == mesh:
            mesh = own
        if isinstance(mesh, AbstractMesh) and not is_computing():
            if mesh.explicit_axes or (mesh.size > 1 and not mesh.manual_axes):  # The arguments will bring the devices.
                return sharding_constraint_p.bind(array, sharding=placement)
        placement = NamedSharding(mesh, placement.spec) if isinstance(mesh, Mesh) and not mesh.empty else None
    if placement is not None and guards_transfers() and transfer_guards.is_argument(array):
        if isinstance(array, ConcreteArray) and array.devices() != getattr(placement, "device_set", {placement}):
            transfer_guards.report(transfer_guard_device_to_device, array)
    if is_spread(placement):
        return _spread(array, placement)
    is_named = isinstance(placement, NamedSharding) and state.trace is eval_trace and isinstance(array, ConcreteArray)
    if isinstance(placement, NamedSharding) and placement.mesh.explicit_axes and not is_named:
        return sharding_constraint_p.bind(array, sharding=placement)  # On one device, it changes only the type.
    if not isinstance(array, ConcreteArray):
        return array
    if roster.has_one_device and not (is_named or (placement is not None and type(array) is PlacedArray)):
        return array
    if placement is not None:
        device = placement if isinstance(placement, Device) else next(iter(placement.device_set))
        if device.process_index != CPU.process_index:
            raise ValueError(
                f"{here()}: {device} belongs to process {device.process_index}, so this one cannot use it."
            )
        array = labelled(array, placement) if is_named else moved(array, device, True)
    if type(array) is PlacedArray and not array.device.on_host:
        array.memory()
    return array


sharding_constraint_p.def_impl(lambda x, sharding: _put(x, sharding))


def device_put(x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None) -> Any:
    """Each leaf of `x` as an array on a device or sharding. `src` and `donate` are hints."""
    leaves, treedef = tree_flatten(x)
    arrays = list(map(as_array, leaves))
    if device is not None or roster.has_accelerator:
        arrays = list(map(_put, arrays, broadcast_prefix(device, x, is_none)))
    if may_alias is not None:
        for index, allowed in enumerate(broadcast_prefix(may_alias, x, is_none)):
            if allowed is False and isinstance(array := arrays[index], ConcreteArray) and array.is_fully_addressable:
                copy = moved(ConcreteArray(array.aval.marked(), array._value.copy()), array.device, array.committed)
                arrays[index] = labelled(copy, array._label) if hasattr(array, "_label") else copy
    # Deleting or donating a result must leave the argument alone.
    return treedef.unflatten([y.__copy__() if y is leaf else y for y, leaf in zip(arrays, leaves)])


def reshard(xs: Any, out_shardings: Any) -> Any:
    """The same values, laid out as `out_shardings` says."""
    leaves, tree = tree_flatten(xs)
    shardings = map(_as_in_types, broadcast_prefix(out_shardings, xs, is_none), map(np.shape, leaves))
    return tree.unflatten(map(device_put, leaves, shardings))


def _as_in_types(placement: Any, shape: Shape) -> Any:
    """On an explicit mesh, with an entry for each axis."""
    named = check_placement(placement, shape)
    if not isinstance(named, NamedSharding) or not named.mesh.are_all_axes_explicit:
        return placement
    return named.update(spec=[*named.spec, *[None] * len(shape)][: len(shape)])


def _to_host(leaf: Any) -> Any:
    stays = isinstance(leaf, Array) and (not isinstance(leaf, ConcreteArray) or dtypes.kind(leaf.dtype) == "k")
    return leaf.__array__() if hasattr(leaf, "__array__") and not stays else leaf


def device_get(x: Any) -> Any:
    """Each array in `x` as a read-only NumPy array. Other leaves, typed keys and traced values stay as they are."""
    return tree_map(_to_host, x)


def _call_on_leaves(method: str, tree: Any) -> Any:
    for leaf in tree_leaves(tree):
        if hasattr(leaf, method):
            getattr(leaf, method)()
    return tree


def block_until_ready(x: Any) -> Any:
    """Wait for every array in `x`, and return `x`."""
    return _call_on_leaves("block_until_ready", x)


def copy_to_host_async(x: Any) -> Any:
    """Start copying every array in `x` to host memory, and return `x`."""
    return _call_on_leaves("copy_to_host_async", x)


def live_arrays(platform: str | None = None) -> list[Array]:
    """Every array that is alive, found by asking the garbage collector."""
    arrays = [
        x for x in gc.get_objects() if type(x) in (ConcreteArray, DeferredArray, PlacedArray) and not x.is_deleted()
    ]
    return [x for x in arrays if x.devices() & set(devices(platform))]
