"""Shardings, which say how an array is laid out over devices, and the functions that place arrays."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array, ConcreteArray, as_array, attach, constant
from jiffy._engine.core.avals import Shape, ShapedArray
from jiffy._engine.core.device import CPU, Device, accelerators, cpus, devices, first_device
from jiffy._engine.core.mesh import NO_AXES, AbstractMesh, Mesh, PartitionSpec, concrete_mesh, mesh_axes, mesh_in_scope
from jiffy._engine.core.placement import PlacedArray, moved
from jiffy._engine.core.pytree import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from jiffy._engine.core.source import here
from jiffy._engine.core.tracing import Primitive, Tracer, eval_trace, state

Index = tuple[slice, ...]


class Sharding:
    """How an array is laid out over devices."""

    memory_kind: str | None = "device"

    @property
    def device_set(self) -> set[Device]:
        return {first_device()}

    @property
    def addressable_devices(self) -> set[Device]:
        return {device for device in self.device_set if device.process_index == CPU.process_index}

    @property
    def is_fully_addressable(self) -> bool:
        return self.addressable_devices == self.device_set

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

    def addressable_devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """The piece that each of this process's devices holds."""
        own = self.addressable_devices
        return {device: index for device, index in self.devices_indices_map(global_shape).items() if device in own}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both put the same pieces on the same devices."""
        shape = (self.num_devices,) * ndim
        return self.device_set == other.device_set and self.devices_indices_map(shape) == other.devices_indices_map(
            shape
        )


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

    on_host = True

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
        return set(self.mesh.devices.flat)

    @property
    def is_fully_replicated(self) -> bool:
        return all(self.mesh.shape[name] == 1 for name in self._axes)

    def shard_shape(self, global_shape: Shape) -> Shape:
        pieces = [math.prod(self.mesh.shape[name] for name in mesh_axes(entry)) for entry in self.spec]
        if any(map(mesh_axes, self.spec[len(global_shape) :])):
            raise ValueError(f"{here()}: {self.spec} has more axes than an array of shape {tuple(global_shape)}.")
        pieces += [1] * (len(global_shape) - len(pieces))
        for axis, (size, count) in enumerate(zip(global_shape, pieces)):
            if size % count:
                raise ValueError(
                    f"{here()}: axis {axis} of the shape {tuple(global_shape)} does not divide into the {count} pieces "
                    f"of the mesh axis {self.spec[axis]!r}."
                )
        return tuple(size // count for size, count in zip(global_shape, pieces))

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        assert isinstance(self.mesh, Mesh)
        mesh, lengths, found = self.mesh, self.shard_shape(global_shape), {}
        for position, device in np.ndenumerate(mesh.devices):
            index = [slice(None)] * len(lengths)
            for axis, entry in enumerate(self.spec[: len(lengths)]):
                number = 0
                for name in mesh_axes(entry):
                    number = number * mesh.shape[name] + position[mesh.axis_names.index(name)]
                if lengths[axis] != global_shape[axis]:
                    index[axis] = slice(number * lengths[axis], (number + 1) * lengths[axis])
            found[device] = tuple(index)
        return found

    @cached_property
    def cut(self) -> int | None:
        """The axis that is dealt out among all the processes in their order. With none, each keeps the whole array."""
        if not getattr(self.mesh, "is_multi_process", False):
            return None
        pieces = self.devices_indices_map((self.mesh.size,) * len(self.spec)).items()
        in_order = (
            all(index[a].start == device.process_index for device, index in pieces) for a in range(len(self.spec))
        )
        return next((axis for axis, found in enumerate(in_order) if found), None)

    def from_own_part(self, aval: ShapedArray, part: np.ndarray) -> Array:
        """An array, from what this process keeps of it."""
        return PlacedArray(aval, self, True, *((part, None) if self.cut is None else (None, part)))

    def download(self, part: np.ndarray, aval: ShapedArray) -> NoReturn:
        raise RuntimeError(
            f"{here()}: this {aval.str_short()} array spans devices that this process cannot address. "
            "Use .addressable_shards, or multihost_utils.process_allgather."
        )

    def update(self, *, mesh: Any = None, spec: Any = None, memory_kind: str | None = None) -> NamedSharding:
        spec = self.spec if spec is None else PartitionSpec(*spec)
        return NamedSharding(mesh or self.mesh, spec, memory_kind=memory_kind or self.memory_kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedSharding) and (self.mesh, self.spec, self.memory_kind) == (
            other.mesh,
            other.spec,
            other.memory_kind,
        )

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


def is_spread(placement: Any) -> bool:
    """Whether it is a sharding over several devices."""
    return isinstance(placement, NamedSharding) and placement.mesh.size > 1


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


def only_device(placements: Sequence[Any]) -> Device | None:
    """The device that these devices and shardings name, if they name one."""
    named = {each for each in placements if isinstance(each, Device)}
    for each in placements:
        if isinstance(each, Sharding) and not isinstance(getattr(each, "mesh", None), AbstractMesh):
            named |= each.device_set
    if len(named) > 1:
        raise ValueError(f"{here()}: a function runs on one device, but its options name {sorted(map(str, named))}.")
    return next(iter(named), None)


def _spread(array: Any, sharding: NamedSharding) -> Array:
    if isinstance(array, Tracer) or state.trace is not eval_trace:
        return sharding_constraint_p.bind(array, sharding=sharding)
    before = array.device.cut if isinstance(array.device, NamedSharding) else None
    if before is not None and before == sharding.cut:
        return sharding.from_own_part(array.aval, array.memory())
    whole = array._value if before is None else np.concatenate(cpus.job.gather(array.memory()), before)
    own = whole if sharding.cut is None else np.split(whole, cpus.job.size, sharding.cut)[cpus.job.rank].copy()
    return sharding.from_own_part(array.aval, own)


def check_placement(placement: Any, shape: Shape) -> Any:
    """The device or sharding, if an array of this shape can be put there. None is anywhere."""
    if isinstance(placement, PartitionSpec):
        placement = NamedSharding(mesh_in_scope(), placement)
    if isinstance(placement, Sharding):
        placement.shard_shape(shape)
    elif placement is not None and not isinstance(placement, Device):
        raise ValueError(f"{here()}: expected one of jax.devices(), a Sharding or None, but got {placement!r}.")
    return placement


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
ShapedArray.sharding = property(lambda aval: NamedSharding(NO_AXES, PartitionSpec(*[None] * aval.ndim)))
