"""Which device an array is on and an operation runs on, when there is more than the CPU.

The rules are JAX's. An array that was put on a device explicitly is committed to it, and so are results made from it.
An operation runs where its committed operands are, or else on the default device, and takes the others there.
A plain `ConcreteArray` counts as uncommitted and on the first device, which is all there is to know on a CPU alone.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.backends.interface import Memory
from jiffy._engine.base import here
from jiffy._engine.base.config import (
    guards_transfers,
    transfer_guard_device_to_device,
    transfer_guard_device_to_host,
)
from jiffy._engine.core import ClosedJaxpr, ConcreteArray, ShapedArray, capsules, upper
from jiffy._engine.core.avals import explicit_part
from jiffy._engine.core.concrete import DeletedArray, deleted
from jiffy._engine.runtime.placing import cards, transfer_guards
from jiffy._engine.runtime.placing.backends import backend_of
from jiffy._engine.topology.devices import CPU, Device, current_device, first_device, roster
from jiffy._engine.topology.mesh import Mesh, PartitionSpec
from jiffy._engine.topology.sharding import NamedSharding, Shard, Sharding, is_spread, within

SMALL_ELEMENTS = 4096  # An eager operation this small, on data that the host has, is over before a launch would start.


class PlacedArray(ConcreteArray):
    """Its contents are on the host, on its device or both, and cross over when they are first needed.

    `device` is a sharding if there are several. If those span processes, and are GPUs or cut it, its memory is this
    process's part, as an array. If they are this process's GPUs, it is a block for each. `_label` is set if it is on a
    mesh of one device.
    """

    __slots__ = ("device", "committed", "_host", "_memory", "_label")
    device: Any
    _label: Any

    def __init__(self, aval: ShapedArray, device: Any, committed: bool, host: Any = None, memory: Any = None) -> None:
        self.aval = aval.marked(cut=explicit_part(device, aval.ndim) if type(device) is NamedSharding else None)
        self.device, self.committed, self._host, self._memory = device, committed, host, memory

    @property
    def _value(self) -> np.ndarray:  # type: ignore[override]
        host = self._host
        if host is None:
            if self.is_cut:
                raise RuntimeError(
                    f"{here()}: this {self.aval.str_short()} array spans devices that this process cannot address. "
                    "Use .addressable_shards, or multihost_utils.process_allgather."
                )
            memory = self.memory()
            host = self._host = memory._value if self.device.on_host else self._backend.download(memory, self.aval)
        return host

    def _numbers(self) -> np.ndarray:
        if self._host is None and not self.device.on_host:
            transfer_guards.report(transfer_guard_device_to_host, self)
        return super()._numbers()

    @property
    def _backend(self) -> Any:
        return backend_of(self.device) if isinstance(self.device, Device) else cards.cards_of(self.device)

    @property
    def own_part(self) -> ConcreteArray:
        return self._memory if isinstance(self._memory, ConcreteArray) else self

    @property
    def sharding(self) -> Sharding:
        if hasattr(self, "_label"):
            return self._label
        return self.device if isinstance(self.device, Sharding) else super().sharding

    @property
    def global_shards(self) -> list[Shard]:
        """Those of other processes have no data."""
        sharding: Any = self.sharding
        shards: list[Shard] = []
        if not is_spread(self.device):
            return super().global_shards
        aval, part = self.aval.update(sharding.shard_shape(self.shape)), self.own_part
        has_shards = not sharding.on_host and self._backend.block_shape(self.shape) == aval.shape
        for n, (device, index) in enumerate(sharding.devices_indices_map(self.shape).items()):
            data: Any = None
            if device.process_index == CPU.process_index:
                data = PlacedArray(aval, device, True, None, self.memory()[n]) if has_shards else part
                if aval.shape != data.shape:
                    place = within(index, sharding.own_index(self.shape))
                    data = ConcreteArray(aval, np.asarray(part._value[place], order="C"))
                if _holds_no_term(sharding, device):
                    data = ConcreteArray(aval, np.zeros(aval.shape, aval.storage))
                data = moved(data, device, True)
            shards.append(Shard(device, index, sum(shard.index == index for shard in shards), data))
        return shards

    @property
    def is_cut(self) -> bool:  # type: ignore[override]
        """Whether other processes have some of it."""
        return isinstance(self._memory, ConcreteArray) and self._memory.shape != self.shape

    def memory(self) -> Any:
        if self._memory is None:
            host = self._host
            if host is None and self._memory is None:
                raise deleted(self.aval)
            self._memory = self._memory or self._backend.upload(host)
            if self.aval.size > SMALL_ELEMENTS:
                self._host = None
        return self._memory

    def block_until_ready(self) -> ConcreteArray:
        if isinstance(self._memory, ConcreteArray):
            self._memory.block_until_ready()
        if self.device.on_host or (self._host is not None and self.aval.size <= SMALL_ELEMENTS):
            return self
        self._backend.wait(self.memory())
        return self

    def is_ready(self) -> bool:
        if isinstance(self._memory, ConcreteArray):
            return self._memory.is_ready()
        return self._host is not None or self.device.on_host or self._backend.is_ready(self.memory())

    def delete(self) -> None:
        self._host = self._memory = None

    def is_deleted(self) -> bool:
        return self._host is None and self._memory is None

    def unsafe_buffer_pointer(self) -> int:
        return super().unsafe_buffer_pointer() if self.device.on_host else self._backend.address(self.memory())

    def _exported(self) -> Any:
        return self._numbers() if self.device.on_host else self._backend.export(self.memory(), self.aval)

    def __dlpack__(self, **options: Any) -> Any:
        exported = self._exported()
        return capsules.export(exported, **options) if type(exported) is np.ndarray else exported.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._exported().__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._exported().__cuda_array_interface__

    def __copy__(self) -> ConcreteArray:
        copy = moved(self, self.device, self.committed)
        return labelled(copy, self._label) if hasattr(self, "_label") else copy

    def __str__(self) -> str:
        return repr(self) if self.is_cut else super().__str__()

    def __repr__(self) -> str:
        if self.is_cut:
            return f"Array(shape={self.shape}, dtype={self.dtype.name}, sharding={self.device})"
        return DeletedArray.__repr__(self) if self.is_deleted() else super().__repr__()  # type: ignore[arg-type]


def _holds_no_term(sharding: Any, device: Device) -> bool:
    """An unreduced array is kept as its sum, which counts as the first device's term."""
    mesh = sharding.mesh
    (position,) = np.argwhere(mesh.devices == device) if sharding.spec.unreduced else [()]
    return any(n and name in sharding.spec.unreduced for name, n in zip(mesh.axis_names, position))


def moved(x: Any, device: Any, committed: bool) -> ConcreteArray:
    """A new array with the same contents, which are copied only if and when the other device needs them."""
    if type(x) is PlacedArray and x.device is device and not x.is_deleted():
        return PlacedArray(x.aval, device, committed, x._host, x._memory)
    if type(x) is PlacedArray and x._memory is not None and cards.are_gpus(x.device) and cards.are_gpus(device):
        if (memory := cards.laid_out_again(x._memory, x.aval, x.device, device)) is not None:
            return PlacedArray(x.aval, device, committed, x._host, memory)
    # Programs treat a plain scalar as a literal, so scalars stay plain when that says enough.
    if not committed and device is first_device() and (device is CPU or not x.aval.shape):
        return ConcreteArray(x.aval.marked(), x._value)
    return PlacedArray(x.aval, device, committed, x._value)


class Label(NamedTuple):
    """What an array on a mesh of one device reports."""

    sharding: NamedSharding
    aval: ShapedArray

    @staticmethod
    def of(aval: ShapedArray, sharding: NamedSharding) -> "Label":
        return Label(sharding, aval.marked(cut=explicit_part(sharding, aval.ndim)))

    def array(self, device: Device, host: Any, memory: Any) -> ConcreteArray:
        x = object.__new__(PlacedArray)
        x._label, x.aval, x.device, x.committed, x._host, x._memory = *self, device, True, host, memory
        return x


def labelled(x: Any, sharding: Any) -> ConcreteArray:
    """`x`, on the one device of a sharding that it then reports as its own."""
    (device,) = sharding.device_set
    there: Any = moved(x, device, True)
    return Label.of(x.aval, sharding).array(device, there._host, there._memory)


def labels_from(args: Sequence[Any], program: ClosedJaxpr) -> Sequence[Label]:
    """Those of the results, if the arguments or the program's types bring a mesh of one device."""
    given = [getattr(x, "_label", None) if type(x) is PlacedArray else None for x in args]
    memory: Any = program.derived("labels", lambda: [(None, ())])  # Only the latest, as shardings hash slowly.
    if (latest := memory[0])[0] != given:
        latest = memory[0] = given, list(map(Label.of, program.out_avals, _result_shardings(program, given)))
    return latest[1]


def _result_shardings(program: ClosedJaxpr, given: Sequence[Any]) -> list[NamedSharding]:
    """Types tell of explicit axes. Along automatic ones, a result is laid out like an argument of its shape."""
    named = filter(None, [*given, *[aval.cut for aval in program.out_avals if type(aval) is ShapedArray]])
    mesh = next((each.mesh for each in named if isinstance(each.mesh, Mesh) and each.mesh.size == 1), None)
    if mesh is None:
        return []
    if mesh.explicit_axes:
        return [NamedSharding(mesh, typed_spec(aval, mesh)) for aval in program.out_avals]
    by_shape = {aval.shape: each for aval, each in reversed(list(zip(program.in_avals, given))) if each}
    return [by_shape.get(aval.shape) or NamedSharding(mesh, PartitionSpec()) for aval in program.out_avals]


def typed_spec(aval: ShapedArray, mesh: Mesh) -> PartitionSpec:
    return aval.cut.spec if aval.cut and aval.cut.mesh.shape == mesh.shape else PartitionSpec(*[None] * aval.ndim)


def unplaced(x: Any) -> Any:
    """An array that this process has whole, no longer committed to any of the default devices."""
    if type(x) is not PlacedArray:
        return x
    if x.device is first_device():
        return moved(x, x.device, False)
    is_here = x.device.on_host and x._host is not None and first_device() is CPU
    return ConcreteArray(x.aval.marked(), x._host) if is_here else x


def _members(device: Any) -> Any:
    return {device} if isinstance(device, Device) else device.device_set


def memory_on(device: Device, x: Any) -> Memory:
    if device.on_host:
        return x._value
    if type(x) is not PlacedArray:
        return backend_of(device).upload(x._value)
    there: Any = x if x.device is device else moved(x, device, True)
    return there.memory()


def holding(
    memory: Memory, aval: ShapedArray, device: Device, committed: bool, label: Label | None = None
) -> ConcreteArray:
    """The array whose contents are this memory of the device's."""
    if label is None and device.on_host:
        return moved(ConcreteArray(aval, memory), device, committed)
    contents = (memory, None) if device.on_host else (None, memory)
    return PlacedArray(aval, device, committed, *contents) if label is None else label.array(device, *contents)


def from_own_part(sharding: NamedSharding, aval: ShapedArray, part: ConcreteArray) -> ConcreteArray:
    assert isinstance(sharding.mesh, Mesh)
    if sharding.mesh.is_on_cards or (sharding.mesh.home is CPU and not sharding.cuts):
        return PlacedArray(aval, sharding, True, part._value)
    return PlacedArray(aval, sharding, True, None, moved(part, sharding.mesh.home, True))


def choose_device(args: Sequence[Any]) -> tuple[Any, bool]:
    """Where an operation runs, and whether its results are committed."""
    chosen = None
    for x in args:
        if type(x) is PlacedArray and x.committed:
            if chosen not in (None, x.device) and _members(chosen) != _members(x.device):
                raise ValueError(
                    f"{here()}: incompatible devices: one argument is committed to {chosen} and another to {x.device}. "
                    "Move one with jax.device_put."
                )
            chosen = chosen or x.device
    if guards_transfers():
        transfer_guards.check_arrivals(args)
        for x in args if chosen is not None and not isinstance(chosen, Device) else ():
            if isinstance(x.device, Device) and transfer_guards.is_argument(x):
                transfer_guards.report(transfer_guard_device_to_device, x)
    return chosen or current_device(), chosen is not None and not roster.has_one_device


def _on_default_device(x: ConcreteArray) -> ConcreteArray:
    transfer_guards.note_new(x)
    return moved(x, current_device(), False)


def _on_its_gpu(x: ConcreteArray) -> ConcreteArray:
    """It lasts as long as `x`, since a reader of `__cuda_array_interface__` holds only that."""
    placed = PlacedArray(x.aval, x.device, False, x._value)
    weakref.finalize(x, placed.delete)
    return placed


def _on_device(x: ConcreteArray, device: Device) -> ConcreteArray:
    return x if len(x.devices()) == 1 else moved(x, device, True)


upper.place_new_array, upper.on_its_gpu, upper.on_device = _on_default_device, _on_its_gpu, _on_device
