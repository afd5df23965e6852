"""Putting arrays on devices, building them from pieces, and getting them back."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array, ConcreteArray, as_array, attach, constant
from jiffy._engine.core.avals import Shape
from jiffy._engine.core.device import CPU, Device, accelerators, cpus, devices, first_device
from jiffy._engine.core.mesh import AbstractMesh, Mesh, PartitionSpec, concrete_mesh
from jiffy._engine.core.placement import PlacedArray, moved
from jiffy._engine.core.pytree import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from jiffy._engine.core.sharding import (
    Index,
    NamedSharding,
    Shard,
    Sharding,
    SingleDeviceSharding,
    check_placement,
    is_spread,
)
from jiffy._engine.core.source import here
from jiffy._engine.core.tracing import Primitive, Tracer, eval_trace, state


class _Constraint(Primitive):
    """Its result is its operand, laid out as `sharding` says. Under `vmap` that no longer describes it."""

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return avals[0]

    def impl(self, *args: Any, **params: Any) -> Any:
        return _put(args[0], params["sharding"])

    def expand(self, x: Array, sharding: Sharding) -> Array:
        return x

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], sharding: Sharding) -> tuple[Array, Any]:
        return self.bind(*primals, sharding=sharding), tangents[0]

    def transpose(self, cotangent: Array, x: Any, sharding: Sharding) -> list[Array]:
        return [cotangent]

    def batch(self, operands: Sequence[Array], dims: Sequence[int], sharding: Sharding) -> tuple[Array, int]:
        return operands[0], dims[0]


sharding_constraint_p = _Constraint("sharding_constraint")


def _spread(array: Any, sharding: NamedSharding) -> Array:
    if isinstance(array, Tracer) or state.trace is not eval_trace:
        return sharding_constraint_p.bind(array, sharding=sharding)
    before = array.device.cut if isinstance(array.device, NamedSharding) else None
    if before is not None and before == sharding.cut:
        return sharding.from_own_part(array.aval, array.memory())
    whole = array._value if before is None else np.concatenate(cpus.job.gather(array.memory()), before)
    own = whole if sharding.cut is None else np.split(whole, cpus.job.size, sharding.cut)[cpus.job.rank].copy()
    return sharding.from_own_part(array.aval, own)


def _put(array: Array, placement: Any) -> Array:
    placement = check_placement(placement, array.shape)
    if isinstance(placement, NamedSharding) and isinstance(placement.mesh, AbstractMesh):
        mesh = concrete_mesh(placement.mesh)
        placement = NamedSharding(mesh, placement.spec) if isinstance(mesh, Mesh) else None
    if placement is not None and len(cpus.made) > 1:
        accelerators.keep_track()
    if is_spread(placement):
        return _spread(array, placement)
    if not accelerators.possible or not isinstance(array, ConcreteArray):
        return array
    if placement is not None:
        device = placement if isinstance(placement, Device) else next(iter(placement.device_set))
        if device.process_index != CPU.process_index:
            raise ValueError(
                f"{here()}: {device} belongs to process {device.process_index}, so this one cannot use it."
            )
        array = moved(array, device, True)
    if type(array) is PlacedArray and not array.device.on_host:
        array.memory()
    return array


def _is_none(value: Any) -> bool:
    return value is None


def device_put(x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None) -> Any:
    """Each leaf of `x` as an array on a device or sharding. `src` and `donate` are hints."""
    leaves, treedef = tree_flatten(x)
    arrays = list(map(as_array, leaves))
    if device is not None or accelerators.possible:
        arrays = list(map(_put, arrays, broadcast_prefix(device, x, _is_none)))
    if may_alias is not None:
        for index, allowed in enumerate(broadcast_prefix(may_alias, x, _is_none)):
            if allowed is False and isinstance(array := arrays[index], ConcreteArray) and array.is_fully_addressable:
                arrays[index] = moved(ConcreteArray(array.aval, array._value.copy()), array.device, array.committed)
    return treedef.unflatten(arrays)


def device_put_sharded(shards: Sequence[Any], devices: Sequence[Device]) -> Any:
    """Stack one pytree for each device along a new first axis, with each piece on its device."""
    if len(shards) != len(devices):
        raise ValueError(f"{here()}: there are {len(shards)} shards for {len(devices)} devices.")

    def stacked(*pieces: Any) -> Array:
        arrays: list[Any] = list(map(as_array, pieces))
        return constant(np.stack([x._value for x in arrays]), arrays[0].dtype, arrays[0].weak_type)

    return device_put(tree_map(stacked, *shards), NamedSharding(Mesh(devices, ("devices",)), PartitionSpec("devices")))


def device_put_replicated(x: Any, devices: Sequence[Device]) -> Any:
    """A copy of a pytree for each device, stacked along a new first axis."""
    return device_put_sharded([x] * len(devices), devices)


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
    return [x for x in arrays if x.devices() & set(devices(platform))]


def make_array_from_single_device_arrays(
    shape: Shape, sharding: Sharding, arrays: Sequence[Any], *, dtype: Any = None
) -> Array:
    """An array from the piece that each of this process's devices in `sharding` holds."""
    shape, indices = tuple(shape), sharding.addressable_devices_indices_map(shape)
    shapes, expected = [np.shape(piece) for piece in arrays], [sharding.shard_shape(shape)] * len(indices)
    if shapes != expected:
        raise ValueError(f"{here()}: expected pieces of the shapes {expected}, one for each device, but got {shapes}.")
    pieces: list[Any] = list(map(as_array, arrays))
    if {x.dtype for x in pieces} != {pieces[0].dtype if dtype is None else dtypes.canonicalize_dtype(dtype, True)}:
        raise ValueError(f"{here()}: the pieces have the dtypes {[x.dtype.name for x in pieces]}, with dtype={dtype}.")
    if not isinstance(sharding, NamedSharding) or not is_spread(sharding):
        return _put(pieces[0], sharding)
    aval, values = pieces[0].aval.update(shape), [x._value for x in pieces]
    if sharding.cut is not None or sharding.is_fully_replicated:
        accelerators.keep_track()
        return sharding.from_own_part(aval, values[0])
    if not sharding.is_fully_addressable:
        owners, indices, values = cpus.devices(), sharding.devices_indices_map(shape), list(cpus.job.gather(values[0]))
    else:  # Pieces that are on those devices say themselves where they belong.
        owners = [x.device for x in pieces] if {x.device for x in pieces} == indices.keys() else list(indices)
    whole = np.empty(shape, aval.storage)
    for owner, value in zip(owners, values):
        whole[indices[owner]] = value
    return _put(ConcreteArray(aval, whole), sharding)


def make_array_from_callback(
    shape: Shape, sharding: Sharding, data_callback: Callable[[Index], Any], dtype: Any = None
) -> Array:
    """An array whose pieces `data_callback` supplies, given each one's slices."""
    pieces = list(map(data_callback, sharding.addressable_devices_indices_map(shape).values()))
    return make_array_from_single_device_arrays(shape, sharding, pieces, dtype=dtype)


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Arrays from the part of them that this process has: its own piece or, as `global_shape` says, all of them."""
    leaves, tree = tree_flatten(local_data)
    shapes = [None] * len(leaves) if global_shape is None else tree.flatten_up_to(global_shape)

    def made(data: Any, layout: Sharding, shape: Any) -> Array:
        data = as_array(data)
        if layout.is_fully_addressable or data.shape == shape:
            if shape is not None and data.shape != tuple(shape):
                raise ValueError(f"{here()}: this process has every device, so its data must have the shape {shape}.")
            return _put(data, layout)
        each = layout.shard_shape((layout.num_devices,) * data.ndim)
        shape = shape or [size * layout.num_devices // part for size, part in zip(data.shape, each)]
        return make_array_from_single_device_arrays(shape, layout, [data])

    return tree.unflatten(map(made, leaves, broadcast_prefix(sharding, local_data), shapes))


def _sharding_of(array: Any) -> Sharding:
    return array.device if isinstance(array.device, Sharding) else SingleDeviceSharding(array.device)


def _shards(array: Any) -> list[Shard]:
    """Those of other processes have no data."""
    sharding = array.sharding
    shards: list[Shard] = []
    if not is_spread(sharding):
        return [Shard(array.device, (slice(None),) * array.ndim, 0, array)]
    aval = array.aval.update(sharding.shard_shape(array.shape))
    for device, index in sharding.devices_indices_map(array.shape).items():
        data: Any = None
        if device.process_index == CPU.process_index:
            value = np.asarray(array._value[index], order="C") if sharding.cut is None else array.memory()
            data = PlacedArray(aval, device, True, value)
        shards.append(Shard(device, index, sum(shard.index == index for shard in shards), data))
    return shards


# A traced value is nowhere yet, so it has none of these.
for _name, _member in {
    "device": property(lambda array: first_device()),
    "devices": lambda array: array.sharding.device_set,
    "platform": lambda array: next(iter(array.devices())).platform,
    "sharding": property(_sharding_of),
    "committed": False,
    "is_fully_addressable": property(lambda array: array.sharding.is_fully_addressable),
    "is_fully_replicated": property(lambda array: array.sharding.is_fully_replicated),
    "addressable_shards": property(lambda array: [shard for shard in _shards(array) if shard.data is not None]),
    "global_shards": property(_shards),
    "addressable_data": lambda array, index: array.addressable_shards[index].data,
    "on_device_size_in_bytes": lambda array: array.nbytes,
}.items():
    setattr(ConcreteArray, _name, _member)

attach("to_device", lambda array, device, /, *, stream=None: device_put(array, device))
