"""Shardings, which say how an array is laid out over devices."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import Shape, here
from jiffy._engine.topology.devices import CPU, Device, first_device
from jiffy._engine.topology.mesh import AbstractMesh, Line, Mesh, PartitionSpec, mesh_axes, mesh_in_scope

Slices = tuple[slice, ...]


class Sharding:
    """How an array is laid out over devices."""

    memory_kind: str | None = "device"

    @property
    def plain(self) -> Sharding | None:
        """Without anything that it says of the order of elements in memory."""
        return self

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

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Slices]:
        """The piece that each device holds."""
        return {device: (slice(None),) * len(global_shape) for device in self.device_set}

    def addressable_devices_indices_map(self, global_shape: Shape) -> dict[Device, Slices]:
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

    def with_memory_kind(self, kind: str) -> SingleDeviceSharding:
        return SingleDeviceSharding(self._device, memory_kind=kind)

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
        self.mesh, self.spec = mesh, spec
        for name in self._axis_names:
            if name not in mesh.shape:
                raise ValueError(f"{here()}: {spec} names the axis {name!r}, which is not found in mesh {mesh}.")
            if self._axis_names.count(name) > 1:
                raise ValueError(f"{here()}: {spec} uses the mesh axis {name!r} more than once.")
        if others := (spec.unreduced | spec.reduced).difference(mesh.explicit_axes, mesh.manual_axes):
            raise ValueError(f"{here()}: only explicit axes can be reduced or unreduced, but {mesh} has no {others}.")
        self.memory_kind = memory_kind or ("device" if isinstance(mesh, Mesh) else None)

    @property
    def on_host(self) -> bool:
        return not (isinstance(self.mesh, Mesh) and self.mesh.is_on_cards)

    @cached_property
    def _axis_names(self) -> list[Hashable]:
        """The mesh axes that it cuts along."""
        return [name for entry in self.spec for name in mesh_axes(entry)]

    @property
    def device_set(self) -> set[Device]:
        if not isinstance(self.mesh, Mesh):
            raise ValueError("A sharding over an AbstractMesh has no devices.")
        return set(self.mesh.devices.flat)

    @property
    def is_fully_replicated(self) -> bool:
        return all(self.mesh.shape[name] == 1 for name in (*self._axis_names, *self.spec.unreduced))

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        if isinstance(other, NamedSharding) and self.spec.unreduced != other.spec.unreduced:
            return False
        if isinstance(self.mesh, Mesh) and isinstance(getattr(other, "mesh", self.mesh), Mesh):
            return super().is_equivalent_to(other, ndim)
        return isinstance(other, NamedSharding) and self._cutting(ndim) == other._cutting(ndim)

    def _cutting(self, ndim: int) -> tuple[Any, ...]:
        entries = [[name for name in mesh_axes(entry) if self.mesh.shape[name] > 1] for entry in self.spec]
        return self.mesh.shape_tuple, (entries + [[]] * ndim)[:ndim]

    def check_compatible_aval(self, aval_shape: Shape) -> None:
        """Raise unless the spec has no more entries than the shape."""
        if len(self.spec) > len(aval_shape):
            raise ValueError(f"{here()}: {self.spec} has more axes than an array of shape {tuple(aval_shape)}.")

    def _piece_counts(self) -> list[int]:
        return [math.prod(self.mesh.shape[name] for name in mesh_axes(entry)) for entry in self.spec]

    def shard_shape(self, global_shape: Shape) -> Shape:
        pieces = self._piece_counts()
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

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Slices]:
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
    def cuts(self) -> dict[Line, int]:
        return self.cuts_by(self.mesh.lines if isinstance(self.mesh, Mesh) else {})

    def cuts_by(self, lines: dict[Hashable, Line]) -> dict[Line, int]:
        """The axis that each line of processes or cards cuts. They cut in the mesh's order, each into one block
        of what the one before left. A cut that cannot be made so is left out, and a process then keeps more.
        """
        mesh, found = self.mesh, {}
        for axis, entry in enumerate(self.spec):
            last = -1
            for name in [name for name in mesh_axes(entry) if mesh.shape[name] > 1]:
                if name not in lines or mesh.axis_names.index(name) < last:
                    break
                found[name], last = axis, mesh.axis_names.index(name)
                if lines[name].pieces < mesh.shape[name]:
                    break
        return {line: found[name] for name, line in lines.items() if name in found}

    @property
    def keeps_only_its_devices_pieces(self) -> bool:
        lines = getattr(self.mesh, "lines", {})
        is_tiled = self.is_fully_addressable or bool(lines)
        return is_tiled and len(self.cuts) == sum(name in lines for name in self._axis_names)

    def own_index(self, shape: Shape) -> Slices:
        """What this process keeps of an array."""
        return block_index(self.cuts, shape)

    def with_memory_kind(self, kind: str) -> NamedSharding:
        return self.update(memory_kind=kind)

    @property
    def settled(self) -> NamedSharding:
        """With every axis that is left to the compiler whole."""
        is_open = PartitionSpec.UNCONSTRAINED in self.spec.partitions
        return self.update(spec=[mesh_axes(entry) for entry in self.spec]) if is_open else self

    def update(self, *, mesh: Any = None, spec: Any = None, memory_kind: str | None = None) -> NamedSharding:
        spec = spec if isinstance(spec, PartitionSpec) else self.spec.update(spec)
        return NamedSharding(mesh or self.mesh, spec, memory_kind=memory_kind or self.memory_kind)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("mesh", "spec", "memory_kind")}  # The rest is this process's own.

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
    index: Slices  # type: ignore[assignment]
    replica_id: int
    data: Any  # An array, or None if another process has it.


def block_index(cuts: dict[Line, int], shape: Shape) -> Slices:
    """The part of an array that these cuts leave."""
    spans = [range(length) for length in shape]
    for line, axis in cuts.items():
        length = len(spans[axis]) // line.pieces
        spans[axis] = spans[axis][line.number * length : (line.number + 1) * length]
    return tuple([slice(span.start, span.stop) for span in spans])


def within(index: Slices, region: Slices) -> Slices:
    """An index into the whole array, as one into a region of it."""
    return tuple(
        [
            span if span.start is None else slice(span.start - outer.start, span.stop - outer.start)
            for span, outer in zip(index, region)
        ]
    )


def is_spread(placement: Any) -> bool:
    """Whether it is a sharding over several devices."""
    placement = placement.plain if isinstance(placement, Sharding) else None
    return isinstance(placement, NamedSharding) and placement.mesh.size > 1


def check_placement(placement: Any, shape: Shape) -> Any:
    """The device or sharding, if an array of this shape can be put there. None is anywhere."""
    if isinstance(placement, PartitionSpec):
        placement = NamedSharding(mesh_in_scope(), placement)
    if isinstance(placement, Sharding):
        placement.shard_shape(shape)
        return placement.plain
    if placement is not None and not isinstance(placement, Device):
        raise ValueError(f"{here()}: expected one of jax.devices(), a Sharding or None, but got {placement!r}.")
    return placement


def as_far_as_it_divides(placement: Any, shape: Shape) -> Any:
    """The placement, without any cut of an axis into unequal pieces."""
    placement = NamedSharding(mesh_in_scope(), placement) if isinstance(placement, PartitionSpec) else placement
    if not isinstance(placement, NamedSharding):
        return placement
    counts = placement._piece_counts()
    kept = [None if size % count else entry for entry, size, count in zip(placement.spec, shape, counts)]
    return placement.update(spec=(*kept, *placement.spec[len(shape) :]))


def only_device(placements: Sequence[Any]) -> Device | None:
    """The device that these devices and shardings name, if they name one."""
    named = {each for each in placements if isinstance(each, Device)}
    for each in placements:
        if isinstance(each, Sharding) and not isinstance(getattr(each, "mesh", None), AbstractMesh):
            named |= each.device_set
    if len(named) > 1:
        raise ValueError(f"{here()}: a function runs on one device, but its options name {sorted(map(str, named))}.")
    return next(iter(named), None)


@dataclass(frozen=True)
class Layout:
    """The order of an array's axes in memory, slowest first."""

    major_to_minor: tuple[int, ...]
    tiling: Any = ()

    def __post_init__(self) -> None:
        if self.tiling or list(self.major_to_minor) != list(range(len(self.major_to_minor))):
            raise NotImplementedError(f"{here()}: jiffy does not support {self}. Arrays are row-major, without tiles.")


@dataclass(frozen=True)
class Format(Sharding):
    """A layout and a sharding. It places an array as that sharding does."""

    layout: Layout | None = None
    sharding: Sharding | None = None

    @property
    def plain(self) -> Sharding | None:
        return self.sharding

    @property
    def device_set(self) -> set[Device]:
        return (self.sharding or Sharding()).device_set

    def shard_shape(self, global_shape: Shape) -> Shape:
        return (self.sharding or Sharding()).shard_shape(global_shape)
