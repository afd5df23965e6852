"""A GPU as a back end, and finding those that there are."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.cuda import sharing
from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.cupy_runtime import CupyRuntime
from jiffy._engine.backends.cuda.pool import Block
from jiffy._engine.backends.interface import Backend, Executable, Memory, Transfer
from jiffy._engine.base import timeline
from jiffy._engine.core import ClosedJaxpr, ConcreteArray, ShapedArray


class CudaBackend(Backend):
    """`runtime` does all that touches the card."""

    survives_fork = False

    def __init__(self, runtime: CupyRuntime) -> None:
        self.runtime, self.device_kind, self.number = runtime, runtime.name, runtime.number

    def memory_stats(self) -> dict[str, int]:
        """The bytes that arrays use, that the pool holds, and that it may hold."""
        return self.runtime.memory_stats()

    def upload(self, value: np.ndarray) -> Block:
        with self.runtime.lock:
            block = self.runtime.allocate(value.nbytes)
            block.ready = self.runtime.upload(block.ptr, value)
        return block

    def download(self, memory: Block, aval: ShapedArray) -> np.ndarray:
        self.runtime.wait(memory, value := np.empty(aval.shape, aval.storage))
        return value

    def wait(self, memory: Block) -> None:
        self.runtime.wait(memory)

    def is_ready(self, memory: Block) -> bool:
        return self.runtime.is_ready(memory)

    def export(self, memory: Block, aval: ShapedArray) -> sharing.Export:
        return sharing.Export(self, memory, aval)

    def copy_of(self, external: Any) -> tuple[Memory, ShapedArray]:
        return sharing.copy_of(self.runtime, external)

    def assemble(self, nbytes: int, transfers: Sequence[Transfer]) -> Block:
        runtime = self.runtime
        with runtime.lock:
            block = runtime.allocate(nbytes)
        for source, start, place, length in transfers:
            if (sender := source.pool.card) is not runtime:
                sender.send(runtime, block.ptr + place, source.ptr + start, length)
            elif length:
                with runtime.lock:
                    runtime.copy(block.ptr + place, source.ptr + start, length)
        with runtime.lock:
            block.ready = runtime.mark()
        return block

    def unshared(self, array: ConcreteArray) -> Block:
        block = getattr(array, "_memory", None)
        if type(block) is not Block or block.pool.card is not self.runtime:
            return self.upload(array._value)
        # The array, this function and `getrefcount` have a reference each.
        return block if sys.getrefcount(block) == 3 and not block.is_lent else self.duplicate(block)

    def compile(self, program: ClosedJaxpr, name: str, donated: tuple[int, ...]) -> Executable:
        """The imports are late, so that listing the devices loads no compiler."""
        from jiffy._engine.backends.cuda.executable import CudaExecutable
        from jiffy._engine.backends.cuda.timing import TimelineClock

        clock = TimelineClock(self.runtime, name) if timeline.active else None
        return CudaExecutable(self, program, name, donated, clock)

    def compile_with_clocks(self, program: ClosedJaxpr, name: str) -> Executable:
        from jiffy._engine.backends.cuda.executable import CudaExecutable
        from jiffy._engine.backends.cuda.timing import Clock

        return CudaExecutable(self, program, name, (), Clock(self.runtime, name))


def open_cards(kind: type[CupyRuntime]) -> list[Backend] | str:
    cards = list(map(kind, range(kind.count())))
    usable: list[Backend] = [CudaBackend(card) for card in cards if card.architecture >= GPU.oldest_architecture]
    return usable or f"none of the cards, {[card.name for card in cards]}, is sm_{GPU.oldest_architecture} or later"


def open_cuda() -> list[Backend] | str:
    """A back end for each card, or what is missing."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver found no usable card (status {status})"
    try:
        return open_cards(CupyRuntime)
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy cannot use this driver and card ({' '.join(str(error).split())[:300]})"
