"""A stand-in for a GPU, for tests: it runs the kernels' own LLVM text on the CPU, thread by thread."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from numpy.lib.stride_tricks import as_strided

from jiffy._engine.backends.cpu.native import linking
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.backends.cuda import pool_settings
from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.ptx import to_ptx
from jiffy._engine.base.config import settings

TOTAL_BYTES, STACK_BYTES, ALIGNMENT = 8 << 30, 256 << 10, 256
MOST_PARAMETERS, MOST_SHARED_BYTES = 512, 48 << 10
UNWRITTEN = 0xFF  # New memory holds NaNs, so that a read of it shows.

# Saves the registers that a call must preserve, and resumes the other fibre where it did the same.
_SAVED = ("rbp", "rbx", "r12", "r13", "r14", "r15")
_SWITCH = [
    ".globl switch_fibre",
    "switch_fibre:",
    *(f"pushq %{register}" for register in _SAVED),
    "movq %rsp, (%rdi)",
    "movq (%rsi), %rsp",
    *(f"popq %{register}" for register in reversed(_SAVED)),
    "retq",
]
_INTRINSICS = ("read.ptx.sreg.tid.x", "read.ptx.sreg.ctaid.x", "barrier0", "bar.warp.sync", "shfl.sync.bfly.i32")


class _Memory:
    def __init__(self, owner: Simulator, nbytes: int) -> None:
        self.owner, self.nbytes = owner, 0
        self.block = np.full(nbytes + ALIGNMENT, UNWRITTEN, np.uint8)
        self.ptr, self.nbytes = -(-self.block.ctypes.data // ALIGNMENT) * ALIGNMENT, nbytes
        owner.used_bytes += nbytes

    def __del__(self) -> None:
        self.owner.used_bytes -= self.nbytes


def _for_the_cpu(text: str) -> tuple[str, dict[str, tuple[int, bool]]]:
    """The module with an entry `NAME.entry(arguments)` per kernel, and each one's parameter count and if it waits."""
    kernels, entries = {}, []
    for name, parameters, body in re.findall(r"define ptx_kernel void @(\w+)\((.*?)\) #0 \{(.*?)\n\}", text, re.S):
        count = parameters.count("%")
        assert count <= MOST_PARAMETERS, "A GPU would refuse so many parameters."
        kernels[name] = count, "nvvm.bar" in body or "nvvm.shfl" in body
        loads = "".join(
            f"%at{n} = getelementptr ptr, ptr %all, i64 {n}\n%p{n} = load ptr, ptr %at{n}\n" for n in range(count)
        )
        call = f"call void @{name}({', '.join(f'ptr %p{n}' for n in range(count))})"
        entries.append(f"define void @{name}.entry(ptr %all) {{\n{loads}{call}\nret void\n}}")
    assert all(int(size) <= MOST_SHARED_BYTES for size in re.findall(r"@shared(\d+)", text)), "Too much shared memory."
    text = re.sub(r" addrspace\(\d\)|ptx_kernel ", "", text.replace("addrspacecast", "bitcast"))
    return "\n".join([text.replace("@llvm.nvvm.", "@simulated."), *entries]), kernels


class Simulator:
    name = "jiffy's CUDA simulator"
    stream_address = 0

    def __init__(self) -> None:
        if not processor().is_x86 or os.name == "nt":
            raise RuntimeError("The CUDA simulator needs an x86-64 processor, and does not run on Windows.")
        llvm.initialize_native_asmparser()
        with open(os.path.join(os.path.dirname(__file__), "fibres.ll"), encoding="utf-8") as file:
            text = "".join(f'module asm "{line}"\n' for line in _SWITCH) + file.read()
        intrinsics = [f"simulated.{name}" for name in _INTRINSICS]
        self._library = linking.load(text, 2, ["launch", "fibre", "stacks", *intrinsics], {})
        self._imports = {name: self._library[name] for name in intrinsics}
        kinds = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_bool
        self._launch = ctypes.CFUNCTYPE(None, *kinds)(self._library["launch"])
        # Each stack starts as if its fibre had been switched away from just before calling `fibre`.
        self._stacks = np.empty((GPU.block, STACK_BYTES // 8), np.uint64)
        self._stacks[:, -2] = self._library["fibre"]
        for thread, stack in enumerate(self._stacks):
            ctypes.c_void_p.from_address(self._library["stacks"] + 8 * thread).value = stack[
                -2 - len(_SAVED) :
            ].ctypes.data
        self.lock, self.limit = threading.RLock(), pool_settings.pool_limit(TOTAL_BYTES)
        self.used_bytes = self.peak_bytes = self.launches = self.replays = 0
        self._recording: list[Callable[[], Any]] | None = None

    def allocate(self, nbytes: int) -> _Memory:
        if self.used_bytes + nbytes > self.limit:
            raise pool_settings.out_of_memory(nbytes, self.memory_stats())
        self.peak_bytes = max(self.peak_bytes, self.used_bytes + nbytes)
        return _Memory(self, nbytes)

    def memory_stats(self) -> dict[str, int]:
        used = self.used_bytes
        return {
            "bytes_in_use": used,
            "peak_bytes_in_use": self.peak_bytes,
            "pool_bytes": used,
            "bytes_limit": self.limit,
        }

    def _queue(self, work: Callable[[], Any]) -> None:
        if self._recording is None:
            work()
        else:
            self._recording.append(work)

    def synchronize(self) -> None:
        assert self._recording is None, "A GPU cannot be waited for while a graph is being recorded."

    def is_idle(self) -> bool:
        return True

    def upload(self, address: int, value: np.ndarray) -> None:
        self.synchronize()
        ctypes.memmove(address, value.ctypes.data, value.nbytes)

    def download(self, value: np.ndarray, address: int) -> np.ndarray:
        self.synchronize()
        ctypes.memmove(value.ctypes.data, address, value.nbytes)
        return value

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._queue(lambda: ctypes.memmove(target, source, nbytes))

    def load(self, text: str) -> Callable[..., Any]:
        if settings.enable_checks:  # LLVM must be able to generate what a real GPU would get.
            to_ptx(text)
        text, kernels = _for_the_cpu(text)
        library = linking.load(text, 0, [f"{name}.entry" for name in kernels], self._imports)

        def launcher(name: str, blocks: int, threads: int) -> Callable[[Sequence[int]], None]:
            count, waits = kernels[name]

            def run(addresses: Sequence[int]) -> None:
                assert len(addresses) == count and 0 < threads <= GPU.block and 0 < blocks < 2**31
                self.launches += 1
                self._launch(library[f"{name}.entry"], (ctypes.c_void_p * count)(*addresses), blocks, threads, waits)

            return lambda addresses: self._queue(lambda: run(addresses))

        return launcher

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self.synchronize()
        recorded: list[Callable[[], Any]] = []
        self._recording = recorded
        try:
            work()
        finally:
            self._recording = None

        def replay() -> None:
            self.synchronize()
            self.replays += 1
            for each in recorded:
                each()

        return replay

    def gemm(self, matrices: Sequence[Any], dtype: np.dtype, tf32: bool) -> Callable[[Sequence[int]], None]:
        assert all(x.is_column_major or x.transposed().is_column_major for x in matrices)

        def run(addresses: Sequence[int]) -> None:
            starts = (
                self.view(address + x.offset * dtype.itemsize, (1,), dtype) for address, x in zip(addresses, matrices)
            )
            a, b, c = (
                as_strided(s, x.shape, [n * dtype.itemsize for n in x.strides]) for s, x in zip(starts, matrices)
            )
            with np.errstate(all="ignore"):
                c[...] = a @ b

        return lambda addresses: self._queue(lambda: run(addresses))

    def nccl(self) -> Any:
        self.synchronize()
        return importlib.import_module(f"{__package__}.nccl")

    @contextmanager
    def namespace(self) -> Iterator[Any]:
        self.synchronize()
        with np.errstate(all="ignore"):
            yield np, importlib.import_module("scipy.linalg")

    def view(self, address: int, shape: Sequence[int], dtype: np.dtype, owner: Any = None) -> np.ndarray:
        memory: Any = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(address)
        memory.owner = owner
        return np.ndarray(shape, dtype, memory)
