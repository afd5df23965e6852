"""An array as its devices' pieces: building one from them, and taking one apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.core import Array, ConcreteArray, as_array
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.runtime.placing.cards import cards_of
from jiffy._engine.runtime.placing.placement import PlacedArray, from_own_part, memory_on, moved
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy._engine.topology.devices import Device, roster
from jiffy._engine.topology.sharding import NamedSharding, Sharding, Slices, is_spread, within
from jiffy._engine.trees.flattening import broadcast_prefix, tree_flatten


def _assembled(like: Array, shape: Shape, places: Sequence[Slices], values: Sequence[np.ndarray]) -> ConcreteArray:
    whole = np.empty(shape, like.aval.storage)
    for place, value in zip(places, values):
        whole[place] = value
    return ConcreteArray(like.aval.update(shape), whole)


def make_array_from_single_device_arrays(
    shape: Shape, sharding: Sharding, arrays: Sequence[Any], *, dtype: Any = None
) -> Array:
    """An array from the piece that each of this process's devices in `sharding` holds."""
    if isinstance(arrays, (Array, np.ndarray)):
        raise TypeError(f"{here()}: the pieces come in a list or a tuple, one for each device, but got one array.")
    if any(isinstance(piece, Tracer) for piece in arrays):
        raise ValueError(f"{here()}: traced values are on no device, so they cannot be pieces. Use shard_map.")
    shape, indices = tuple(shape), sharding.addressable_devices_indices_map(shape)
    shapes, expected = [np.shape(piece) for piece in arrays], [sharding.shard_shape(shape)] * len(indices)
    if shapes != expected:
        raise ValueError(f"{here()}: expected pieces of the shapes {expected}, one for each device, but got {shapes}.")
    pieces: list[Any] = list(map(as_array, arrays))
    if {x.dtype for x in pieces} != {pieces[0].dtype if dtype is None else dtypes.canonicalize_dtype(dtype, True)}:
        raise ValueError(f"{here()}: the pieces have the dtypes {[x.dtype.name for x in pieces]}, with dtype={dtype}.")
    if not isinstance(sharding, NamedSharding) or not is_spread(sharding):
        return device_put(pieces[0], sharding)
    if sharding.spec.unreduced:
        raise NotImplementedError(f"{here()}: jiffy does not make an unreduced array from its terms. Use shard_map.")
    aval, region = pieces[0].aval.update(shape), sharding.own_index(shape)
    by_device = {x.device: x for x in pieces}  # Pieces that are on those devices say themselves where they belong.
    if not sharding.on_host and by_device.keys() == indices.keys():
        if cards_of(sharding).block_shape(shape) == pieces[0].shape:
            return PlacedArray(
                aval, sharding, True, None, tuple([memory_on(each, by_device[each]) for each in indices])
            )
    own_shape = tuple([span.stop - span.start for span in region])
    if pieces[0].shape == own_shape:
        return from_own_part(sharding, aval, pieces[0])
    values = [x._value for x in (map(by_device.__getitem__, indices) if by_device.keys() == indices.keys() else pieces)]
    if sharding.keeps_only_its_devices_pieces:
        places = [within(index, region) for index in indices.values()]
        return from_own_part(sharding, aval, _assembled(pieces[0], own_shape, places, values))
    everyone = sorted(sharding.devices_indices_map(shape).items(), key=lambda pair: pair[0].process_index)
    values = list(np.concatenate(roster.job.checked_gather(np.stack(values))))
    return device_put(_assembled(pieces[0], shape, [index for _, index in everyone], values), sharding)


def make_array_from_callback(
    shape: Shape, sharding: Sharding, data_callback: Callable[[Slices], Any], dtype: Any = None
) -> Array:
    """An array whose pieces `data_callback` supplies, given each one's slices."""
    pieces = list(map(data_callback, sharding.addressable_devices_indices_map(shape).values()))
    return make_array_from_single_device_arrays(shape, sharding, pieces, dtype=dtype)


def _packed(sharding: Sharding, shape: Shape) -> tuple[list[Slices], Shape]:
    """Where this process's devices' pieces lie once the others' are left out, and the shape that they fill."""
    indices, lengths = sharding.addressable_devices_indices_map(shape).values(), sharding.shard_shape(shape)
    starts = [sorted({span.start or 0 for span in spans}) for spans in zip(*indices)]
    numbers = [[found.index(span.start or 0) for span, found in zip(index, starts)] for index in indices]
    places = [tuple([slice(n * length, (n + 1) * length) for n, length in zip(own, lengths)]) for own in numbers]
    return places, tuple([len(found) * length for found, length in zip(starts, lengths)])


def _is_shape(x: Any) -> bool:
    return x is None or (isinstance(x, (tuple, list)) and all(hasattr(size, "__index__") for size in x))


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Arrays from the part of them that this process has: its devices' pieces or, as `global_shape` says, more."""
    leaves, tree = tree_flatten(local_data)
    shapes = broadcast_prefix(global_shape, local_data, _is_shape)

    def made(data: Any, layout: Sharding, shape: Any) -> Array:
        data, shape = as_array(data), None if shape is None else tuple(shape)
        if isinstance(layout, Device) or layout.is_fully_addressable or data.shape == shape:
            if shape is not None and data.shape != shape:
                raise ValueError(f"{here()}: this process has every device, so its data must have the shape {shape}.")
            return device_put(data, layout)
        if shape is None:
            _, shares = _packed(layout, (layout.num_devices,) * data.ndim)
            shape = tuple([size * layout.num_devices // share for size, share in zip(data.shape, shares)])
        places, packed = _packed(layout, shape)
        if data.ndim != len(shape) or not all(size in pair for size, *pair in zip(data.shape, packed, shape)):
            raise ValueError(f"{here()}: of the shape {shape}, this process holds {packed}, but it got {data.shape}.")
        if data.shape == layout.shard_shape(shape):
            return make_array_from_single_device_arrays(shape, layout, [data] * len(places))
        pieces = []
        for place, index in zip(places, layout.addressable_devices_indices_map(shape).values()):
            spans = [own if size == whole else near for near, own, size, whole in zip(place, index, data.shape, shape)]
            pieces.append(constant(data._value[tuple(spans)], data.dtype, data.weak_type))
        return make_array_from_single_device_arrays(shape, layout, pieces)

    return tree.unflatten(map(made, leaves, broadcast_prefix(sharding, local_data), shapes))


def process_local_data(array: Any) -> Array:
    """The reverse of `make_array_from_process_local_data`. The result is committed to no device."""
    if array.is_fully_addressable:
        return array
    (places, shape), part = _packed(array.sharding, array.shape), array.own_part
    if part.shape != shape:
        part = _assembled(part, shape, places, [shard.data._value for shard in array.addressable_shards])
    return moved(part, array.sharding.mesh.home, False)
