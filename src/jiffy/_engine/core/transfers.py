"""Putting arrays on devices, and getting them back."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.core import dtypes, transfer_guards
from jiffy._engine.core.array import Array, ConcreteArray, as_array, attach
from jiffy._engine.core.device import CPU, Device, accelerators, cpus, devices, first_device
from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.core.mesh import AbstractMesh, Mesh, PartitionSpec, concrete_mesh, mesh_axes
from jiffy._engine.core.placement import PlacedArray, labelled, moved, own_part
from jiffy._engine.core.pytree import broadcast_prefix, is_none, tree_flatten, tree_leaves, tree_map
from jiffy._engine.core.sharding import (
    NamedSharding,
    Sharding,
    SingleDeviceSharding,
    as_far_as_it_divides,
    check_placement,
    is_spread,
)
from jiffy._engine.core.source import here
from jiffy._engine.core.tracing import MappedAxis, Primitive, Tracer, eval_trace, state


class _Constraint(Primitive):
    """Its result is its operand, laid out as `sharding` says."""

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return avals[0]

    def impl(self, *args: Any, **params: Any) -> Any:
        return _put(args[0], params["sharding"])

    def expand(self, x: Array, sharding: Sharding) -> Array:
        return x

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], sharding: Sharding) -> tuple[Array, Any]:
        return self.bind(*primals, sharding=sharding), self.bind(*tangents, sharding=sharding)

    def transpose(self, cotangent: Array, x: Any, sharding: Sharding) -> list[Array]:
        return [self.bind(cotangent, sharding=sharding)]

    def batch_with_axis(self, axis: MappedAxis, operands: Any, dims: Any, sharding: NamedSharding) -> tuple[Array, Any]:
        (x,), (dim,) = operands, dims
        if axis.is_devices:  # It describes one device's piece, and says nothing of the whole.
            return x, dim
        if dim is not None:
            entries, used = [*sharding.spec, *[None] * (dim - len(sharding.spec))], sharding._axis_names
            names = [name for name in mesh_axes(axis.spmd_name) if name in sharding.mesh.shape and name not in used]
            entries.insert(dim, names or PartitionSpec.UNCONSTRAINED)
            sharding = as_far_as_it_divides(sharding.update(spec=entries), x.shape)
        return self.bind(x, sharding=sharding), dim


sharding_constraint_p = _Constraint("sharding_constraint")


def asked_for(program: ClosedJaxpr) -> list[Any]:
    """For each result, the sharding that a constraint on it names in full, or None."""
    asked = {eqn.outvars[0]: eqn.params["sharding"] for eqn in program.eqns if eqn.primitive is sharding_constraint_p}
    return [found if (found := asked.get(atom)) and found is found.settled else None for atom in program.outvars]


def _spread(array: Any, sharding: NamedSharding) -> Array:
    if isinstance(array, Tracer) or state.trace is not eval_trace:
        return sharding_constraint_p.bind(array, sharding=sharding)
    sharding = sharding.settled
    before, part = getattr(array.device, "cuts", {}), own_part(array)
    if list(before.items()) != list(sharding.cuts.items()):
        whole = part._value
        for line, axis in reversed(before.items()):
            whole = np.concatenate(cpus.job.checked_gather(whole, line), axis)
        own = whole[sharding.own_index(array.shape)].copy() if sharding.cuts else whole
        part = ConcreteArray(array.aval.update(own.shape), own)
    return sharding.from_own_part(array.aval, part)


def _put(array: Array, placement: Any) -> Array:
    placement = check_placement(placement, array.shape)
    if isinstance(placement, NamedSharding) and isinstance(placement.mesh, AbstractMesh):
        mesh = concrete_mesh(placement.mesh)
        placement = NamedSharding(mesh, placement.spec) if isinstance(mesh, Mesh) and not mesh.empty else None
    if placement is not None and len(cpus.made) > 1:
        accelerators.keep_track()
    if accelerators.guarded and placement is not None and transfer_guards.is_argument(array):
        if isinstance(array, ConcreteArray) and array.devices() != getattr(placement, "device_set", {placement}):
            transfer_guards.report(transfer_guards.device_to_device, array)
    if is_spread(placement):
        return _spread(array, placement)
    if not isinstance(array, ConcreteArray):
        return array
    is_named = isinstance(placement, NamedSharding) and state.trace is eval_trace
    if not (accelerators.possible or is_named or (placement is not None and type(array) is PlacedArray)):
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


def device_put(x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None) -> Any:
    """Each leaf of `x` as an array on a device or sharding. `src` and `donate` are hints."""
    leaves, treedef = tree_flatten(x)
    arrays = list(map(as_array, leaves))
    if device is not None or accelerators.possible:
        arrays = list(map(_put, arrays, broadcast_prefix(device, x, is_none)))
    if may_alias is not None:
        for index, allowed in enumerate(broadcast_prefix(may_alias, x, is_none)):
            if allowed is False and isinstance(array := arrays[index], ConcreteArray) and array.is_fully_addressable:
                copy = moved(ConcreteArray(array.aval, array._value.copy()), array.device, array.committed)
                arrays[index] = labelled(copy, array._label) if hasattr(array, "_label") else copy
    # Deleting or donating a result must leave the argument alone.
    return treedef.unflatten([y.__copy__() if y is leaf else y for y, leaf in zip(arrays, leaves)])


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


def _sharding_of(array: Any) -> Sharding:
    if hasattr(array, "_label"):
        return array._label
    return array.device if isinstance(array.device, Sharding) else SingleDeviceSharding(array.device)


# A traced value is nowhere yet, so it has none of these.
for _name, _member in {
    "device": property(lambda array: first_device()),
    "devices": lambda array: array.sharding.device_set,
    "platform": lambda array: next(iter(array.devices())).platform,
    "sharding": property(_sharding_of),
    "committed": False,
    "is_fully_addressable": property(lambda array: array.sharding.is_fully_addressable),
    "is_fully_replicated": property(lambda array: array.sharding.is_fully_replicated),
    "on_device_size_in_bytes": lambda array: array.nbytes,
}.items():
    setattr(ConcreteArray, _name, _member)


def to_device(array: Array, device: Any, /, *, stream: Any = None) -> Array:
    """This array on a device or sharding."""
    return device_put(array, device)


attach("to_device", to_device)
