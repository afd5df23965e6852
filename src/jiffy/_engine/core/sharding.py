"""Shardings, which say how an array is laid out over devices, and the functions that place arrays.

A platform has one device, so a sharding is checked against its array, and only its device is stored.
"""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array, ConcreteArray, as_array, attach
from jiffy._engine.core.avals import Shape, ShapedArray
from jiffy._engine.core.device import Device, accelerators, devices, first_device
from jiffy._engine.core.mesh import NO_AXES, AbstractMesh, Mesh, PartitionSpec, mesh_axes, mesh_in_scope
from jiffy._engine.core.placement import PlacedArray, device_of, moved
from jiffy._engine.core.pytree import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from jiffy._engine.core.source import here

Index = tuple[slice, ...]


class Sharding:
    """How an array is laid out over devices."""

    is_fully_addressable = True
    memory_kind: str | None = "device"

    @property
    def device_set(self) -> set[Device]:
        return {first_device()}

    @property
    def addressable_devices(self) -> set[Device]:
        return self.device_set

    _addressable_device_assignment = addressable_devices  # orbax's name for them.

    @property
    def num_devices(self) -> int:
        return len(self.device_set)

    @property
    def is_fully_replicated(self) -> bool:
        return True

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of the piece that each device holds."""
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """The piece that each device holds."""
        return {device: (slice(None),) * len(global_shape) for device in self.device_set}

    addressable_devices_indices_map = devices_indices_map

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both put the same pieces on the same devices."""
        return self.device_set == other.device_set


class SingleDeviceSharding(Sharding):
    """The whole array on one device."""

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        if not isinstance(device, Device):
            raise TypeError(f"SingleDeviceSharding needs one of jax.devices(), but got {device!r}.")
        self._device, self.memory_kind = device, memory_kind or "device"

    @property
    def device_set(self) -> set[Device]:
        return {self._device}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SingleDeviceSharding) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.memory_kind)

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self._device!r}, memory_kind={self.memory_kind})"


class NamedSharding(Sharding):
    """An array split over the axes of a mesh as `spec` says, and repeated along the others."""

    def __init__(self, mesh: Mesh | AbstractMesh, spec: PartitionSpec, *, memory_kind: str | None = None) -> None:
        if not isinstance(mesh, (Mesh, AbstractMesh)) or not isinstance(spec, PartitionSpec):
            raise TypeError(f"NamedSharding needs a Mesh and a PartitionSpec, but got {mesh!r} and {spec!r}.")
        self._axes = [name for entry in spec for name in mesh_axes(entry)]
        for name in self._axes:
            if name not in mesh.shape:
                raise ValueError(f"{spec} names the axis {name!r}, which is not found in mesh {mesh}.")
            if self._axes.count(name) > 1:
                raise ValueError(f"{spec} uses the mesh axis {name!r} more than once.")
        self.mesh, self.spec = mesh, spec
        self.memory_kind = memory_kind or ("device" if isinstance(mesh, Mesh) else None)

    @property
    def device_set(self) -> set[Device]:
        if not isinstance(self.mesh, Mesh):
            raise ValueError("A sharding over an AbstractMesh has no devices.")
        return set(self.mesh.local_devices)

    @property
    def is_fully_replicated(self) -> bool:
        return all(self.mesh.shape[name] == 1 for name in self._axes)

    def shard_shape(self, global_shape: Shape) -> Shape:
        pieces = [math.prod(self.mesh.shape[name] for name in mesh_axes(entry)) for entry in self.spec]
        if any(map(mesh_axes, self.spec[len(global_shape) :])):
            raise ValueError(f"{here()}: {self.spec} has more axes than an array of shape {tuple(global_shape)}.")
        pieces += [1] * (len(global_shape) - len(pieces))
        if any(size % count for size, count in zip(global_shape, pieces)):
            raise ValueError(f"{here()}: the shape {tuple(global_shape)} does not divide into {tuple(pieces)} pieces.")
        return tuple(size // count for size, count in zip(global_shape, pieces))

    def update(self, *, mesh: Any = None, spec: Any = None, memory_kind: str | None = None) -> NamedSharding:
        spec = self.spec if spec is None else PartitionSpec(*spec)
        return NamedSharding(mesh or self.mesh, spec, memory_kind=memory_kind or self.memory_kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedSharding) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.mesh, self.spec))

    def __repr__(self) -> str:
        memory = f", memory_kind={self.memory_kind}" if self.memory_kind else ""
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}{memory})"


class Shard(NamedTuple):
    """The piece of an array that one device holds."""

    device: Device
    index: Index  # type: ignore[assignment]
    replica_id: int
    data: Array


def check_placement(placement: Any, shape: Shape) -> None:
    """Raise unless an array of this shape can be put on this device, sharding or `PartitionSpec`. None is anywhere."""
    if isinstance(placement, PartitionSpec):
        placement = NamedSharding(mesh_in_scope(), placement)
    if isinstance(placement, Sharding):
        placement.shard_shape(shape)
    elif placement is not None and not isinstance(placement, Device):
        raise ValueError(f"{here()}: expected one of jax.devices(), a Sharding or None, but got {placement!r}.")


def only_device(placements: Sequence[Any]) -> Device | None:
    """The device that these devices and shardings name, if they name one."""
    named = {each for each in placements if isinstance(each, Device)}
    for each in placements:
        if isinstance(each, Sharding) and not isinstance(getattr(each, "mesh", None), AbstractMesh):
            named |= each.device_set
    if len(named) > 1:
        raise ValueError(f"{here()}: a function runs on one device, but its options name {sorted(map(str, named))}.")
    return next(iter(named), None)


def _put(array: Array, placement: Any) -> Array:
    if not isinstance(array, ConcreteArray):
        return array
    if placement is None:
        placed = array
    elif isinstance(placement, PartitionSpec):
        placed = moved(array, device_of(array), True)
    else:
        placed = moved(array, placement if isinstance(placement, Device) else next(iter(placement.device_set)), True)
    if type(placed) is PlacedArray and placed.device.platform != "cpu":
        placed.memory()
    return placed


def _is_none(value: Any) -> bool:
    return value is None


def device_put(x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None) -> Any:
    """Each leaf of `x` as an array on a device or sharding. `src` and `donate` are hints."""
    leaves, treedef = tree_flatten(x)
    arrays = list(map(as_array, leaves))
    if device is not None:
        for placement, array in zip(broadcast_prefix(device, x, _is_none), arrays):
            check_placement(placement, array.shape)
    if accelerators.possible:
        arrays = list(map(_put, arrays, broadcast_prefix(device, x, _is_none)))
    if may_alias is not None:
        for index, allowed in enumerate(broadcast_prefix(may_alias, x, _is_none)):
            if allowed is False and isinstance(array := arrays[index], ConcreteArray):
                arrays[index] = moved(ConcreteArray(array.aval, array._value.copy()), array.device, array.committed)
    return treedef.unflatten(arrays)


def reshard(xs: Any, out_shardings: Any) -> Any:
    """The same values, laid out as `out_shardings` says."""
    return device_put(xs, out_shardings)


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
    arrays = [x for x in gc.get_objects() if type(x) in (ConcreteArray, PlacedArray) and not x.is_deleted()]
    return [x for x in arrays if x.device in devices(platform)]


def make_array_from_single_device_arrays(
    shape: Shape, sharding: Sharding, arrays: Sequence[Any], *, dtype: Any = None
) -> Array:
    """An array from the piece that each device of `sharding` holds."""
    shapes, expected = [np.shape(piece) for piece in arrays], [sharding.shard_shape(shape)] * sharding.num_devices
    if shapes != expected:
        raise ValueError(f"{here()}: expected pieces of the shapes {expected}, one for each device, but got {shapes}.")
    array = as_array(arrays[0])
    if dtype is not None and array.dtype != dtypes.canonicalize_dtype(dtype, True):
        raise ValueError(f"{here()}: the pieces have dtype {array.dtype}, but dtype={dtype} was given.")
    return array


def make_array_from_callback(
    shape: Shape, sharding: Sharding, data_callback: Callable[[Index], Any], dtype: Any = None
) -> Array:
    """An array whose pieces `data_callback` supplies, given each one's slices."""
    pieces = list(map(data_callback, sharding.devices_indices_map(shape).values()))
    return make_array_from_single_device_arrays(shape, sharding, pieces, dtype=dtype)


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Arrays from the part of them that this process has, which with one process is all of them."""
    if global_shape is not None and tree_map(np.shape, local_data) != global_shape:
        raise ValueError(f"{here()}: there is one process, so its data must have the whole shape {global_shape}.")
    return device_put(local_data, sharding)


def _shards(array: Array) -> list[Shard]:
    return [Shard(array.device, (slice(None),) * array.ndim, 0, array)]


# A traced value is nowhere yet, so it has none of these.
for _name, _member in {
    "device": property(lambda array: first_device()),
    "devices": lambda array: {array.device},
    "platform": lambda array: array.device.platform,
    "sharding": property(lambda array: SingleDeviceSharding(array.device)),
    "committed": False,
    "is_fully_addressable": True,
    "is_fully_replicated": True,
    "addressable_shards": property(_shards),
    "global_shards": property(_shards),
    "addressable_data": lambda array, index: _shards(array)[index].data,
    "on_device_size_in_bytes": lambda array: array.nbytes,
}.items():
    setattr(ConcreteArray, _name, _member)

attach("to_device", lambda array, device, /, *, stream=None: device_put(array, device))
ShapedArray.sharding = property(lambda aval: NamedSharding(NO_AXES, PartitionSpec(*[None] * aval.ndim)))
