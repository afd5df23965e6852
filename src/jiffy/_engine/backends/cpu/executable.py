"""A compiled program, and the Python side of calling it."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from jiffy._engine.backends.cpu.image import Loaded
from jiffy._engine.backends.cpu.native import memory, support
from jiffy._engine.backends.interface import Executable
from jiffy._engine.base.dtypes import uint8
from jiffy._engine.base.unrolling import unrolled
from jiffy._engine.core import ShapedArray
from jiffy._engine.core.concrete import ConcreteArray

_NO_MEMORY = np.empty(0)


def _arena(shared_bytes: int, private_bytes: int) -> np.ndarray:
    nbytes = shared_bytes + (private_bytes and private_bytes * support.most_threads())
    return memory.allocate((nbytes,), uint8, nbytes)


def _allocator(aval: ShapedArray) -> Callable[[], np.ndarray]:
    nbytes = aval.size * aval.storage.itemsize
    if nbytes >= memory.POOLED_BYTES:
        return partial(memory.allocate, aval.shape, aval.storage, nbytes)
    return partial(np.empty, aval.shape, aval.storage)


class CpuExecutable(Executable):
    def __init__(self, loaded: Loaded, out_avals: list[ShapedArray]) -> None:
        image, self._libraries, self._held = loaded.image, loaded.libraries, loaded.image.table
        if image.uses_threads:
            support.start_pool()
        self._enter = support.as_builtin(np.array(loaded.words, np.uint64))
        self.temporary_bytes = image.arena_bytes + image.private_bytes * support.most_threads()
        # An output that took over a donated input still has its place in the call, with no memory.
        self._allocators = [_allocator(out_avals[n]) if is_new else _NO_MEMORY.view for n, is_new in image.outputs]
        if not image.arena_on_stack:
            self._allocators.append(partial(_arena, image.arena_bytes, image.private_bytes))
        self._call_each = unrolled("fs: [...]", "fs[{n}]()", len(self._allocators))
        self._places = [(*place, aval.shape) for place, aval in zip(image.places, out_avals)]
        self._is_plain = all(kind == "output" for kind, _ in image.places)
        self.overwrites, self._has_arena = image.overwritten, not image.arena_on_stack

    def run(self, inputs: list[np.ndarray], donated: Iterable[ConcreteArray] = ()) -> list[np.ndarray]:
        fresh = self._call_each(self._allocators)
        for array in donated:
            array.delete()
        self._enter(*inputs, *fresh)
        if self._is_plain:
            return fresh[:-1] if self._has_arena else fresh
        arrays, results = {"output": fresh, "input": inputs, "constant": self._held}, []
        for kind, position, shape in self._places:
            x = arrays[kind][position]
            results.append(x if x.shape == shape else x.reshape(shape))
        return results
