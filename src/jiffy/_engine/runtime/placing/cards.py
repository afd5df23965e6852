"""Arrays that are spread over several GPUs of this process.

Each card keeps one block, as each process of a job does. The array's memory is a tuple of those, in the mesh's order.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from jiffy._engine.backends.interface import Backend, Memory, Transfer
from jiffy._engine.base import Shape, here
from jiffy._engine.core import ShapedArray
from jiffy._engine.runtime.placing.backends import backend_of
from jiffy._engine.topology.devices import Device
from jiffy._engine.topology.mesh import Line, Mesh
from jiffy._engine.topology.sharding import NamedSharding, block_index

Box = tuple[range, ...]  # Part of an array.


@lru_cache(256)
def lines_of_cards(mesh: Mesh) -> list[dict[Hashable, Line]]:
    """For each card, the cards that each mesh axis runs through with it."""
    ids, found = mesh.device_ids, []
    for position in np.ndindex(ids.shape):
        along = [tuple(ids[(*position[:n], slice(None), *position[n + 1 :])].tolist()) for n in range(ids.ndim)]
        lines = zip(mesh.axis_names, position, along)
        found.append({name: Line(len(cards), own, cards=cards) for name, own, cards in lines if len(cards) > 1})
    return found


def _slices(box: Box) -> tuple[Any, ...]:
    return (*(slice(span.start, span.stop) for span in box), ...)


class Cards:
    """A sharding's cards. For an array that they share it does what a back end does for one on a single device."""

    def __init__(self, sharding: NamedSharding) -> None:
        assert isinstance(sharding.mesh, Mesh)
        self.backends = list(map(backend_of, sharding.mesh.devices.flat))
        self._cuts = list(map(sharding.cuts_by, lines_of_cards(sharding.mesh)))

    def boxes(self, shape: Shape) -> list[Box]:
        return [tuple(range(span.start, span.stop) for span in block_index(cuts, shape)) for cuts in self._cuts]

    def block_shape(self, shape: Shape) -> Shape:
        return tuple([span.stop - span.start for span in block_index(self._cuts[0], shape)])

    def upload(self, value: np.ndarray) -> tuple[Memory, ...]:
        parts = (np.asarray(value[_slices(box)], order="C") for box in self.boxes(value.shape))
        return tuple([backend.upload(part) for backend, part in zip(self.backends, parts)])

    def download(self, blocks: Sequence[Memory], aval: ShapedArray) -> np.ndarray:
        """Where several cards have a block, the first one's counts."""
        whole, part = np.empty(aval.shape, aval.storage), aval.update(self.block_shape(aval.shape))
        for box in dict.fromkeys(boxes := self.boxes(aval.shape)):
            first = boxes.index(box)
            whole[_slices(box)] = self.backends[first].download(blocks[first], part)
        return whole

    export = download

    def wait(self, blocks: Sequence[Memory]) -> None:
        for backend, block in zip(self.backends, blocks):
            backend.wait(block)

    def is_ready(self, blocks: Sequence[Memory]) -> bool:
        return all(backend.is_ready(block) for backend, block in zip(self.backends, blocks))

    def address(self, blocks: Sequence[Memory]) -> int:
        raise ValueError(f"{here()}: this array is on several GPUs. Ask one of its addressable_shards for its address.")

    def unshared(self, array: Any) -> tuple[Memory, ...]:
        # In each count, one reference is the argument of `getrefcount` and one its owner's.
        is_own = sys.getrefcount(array._memory) == 2
        blocks = array._memory
        are_own = [is_own and sys.getrefcount(blocks[n]) == 2 and not blocks[n].is_lent for n in range(len(blocks))]
        return tuple([x if own else backend.duplicate(x) for backend, x, own in zip(self.backends, blocks, are_own)])


cards_of = lru_cache(1024)(Cards)


def _start_of_run(part: Box, box: Box) -> int | None:
    """Where a part of a box starts among that box's elements, if it is one unbroken run of them."""
    first_long = next((axis for axis, span in enumerate(part) if len(span) > 1), len(part))
    if part[first_long + 1 :] != box[first_long + 1 :]:
        return None
    lengths = list(map(len, box))
    return sum((own.start - span.start) * math.prod(lengths[n + 1 :]) for n, (own, span) in enumerate(zip(part, box)))


def _transfers(wanted: Box, sources: dict[Box, Memory], itemsize: int) -> list[Transfer] | None:
    found = []
    for box, block in sources.items():
        common = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(wanted, box))
        if count := math.prod(map(len, common)):
            start, place = _start_of_run(common, box), _start_of_run(common, wanted)
            if start is None or place is None:
                return None
            found.append(Transfer(block, start * itemsize, place * itemsize, count * itemsize))
    return found


def _layout(place: Any, shape: Shape) -> list[tuple[Backend, Box]]:
    if isinstance(place, Device):
        return [(backend_of(place), tuple(map(range, shape)))]
    return list(zip(cards_of(place).backends, cards_of(place).boxes(shape)))


def are_gpus(place: Any) -> bool:
    """Whether a device or sharding is one or several of this process's."""
    return place.platform == "gpu" if isinstance(place, Device) else not place.on_host


def laid_out_again(memory: Memory, aval: ShapedArray, old: Any, new: Any) -> Memory | None:
    """An array's memory on other GPUs, or cut in another way. A card that already has its block keeps it.

    None if that would take strided copies, which the host is left to do.
    """
    held = list(zip(_layout(old, aval.shape), [memory] if isinstance(old, Device) else memory))
    itemsize, plans = aval.storage.itemsize, []
    for backend, box in _layout(new, aval.shape):
        own = {part: block for (owner, part), block in held if owner is backend}
        transfers = _transfers(box, {part: block for (_, part), block in reversed(held)} | own, itemsize)
        if transfers is None:
            return None
        plans.append((own.get(box), backend, math.prod(map(len, box)) * itemsize, transfers))
    blocks = [kept or backend.assemble(nbytes, transfers) for kept, backend, nbytes, transfers in plans]
    return blocks[0] if isinstance(new, Device) else tuple(blocks)
