"""Runs the kernels' own LLVM text on the CPU, thread by thread."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from llvmlite import binding as llvm

from jiffy._engine.backends.cpu.native import linking
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.backends.cuda.codegen.gpu_target import GPU

STACK_BYTES = 256 << 10
MOST_PARAMETERS, MOST_SHARED_BYTES = 512, 48 << 10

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


class _Machine:
    """Every card's kernels take turns on it."""

    def __init__(self) -> None:
        if not processor().is_x86 or os.name == "nt":
            raise RuntimeError("The CUDA simulator needs an x86-64 processor, and does not run on Windows.")
        llvm.initialize_native_asmparser()
        with open(os.path.join(os.path.dirname(__file__), "fibres.ll"), encoding="utf-8") as file:
            text = "".join(f'module asm "{line}"\n' for line in _SWITCH) + file.read()
        intrinsics = [f"simulated.{name}" for name in _INTRINSICS]
        self._library = linking.load(text, 2, ["launch", "fibre", "stacks", "cudaGraphSetConditional", *intrinsics], {})
        self._imports = {name: self._library[name] for name in (*intrinsics, "cudaGraphSetConditional")}
        kinds = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_bool
        self._launch = ctypes.CFUNCTYPE(None, *kinds)(self._library["launch"])
        # Each stack starts as if its fibre had been switched away from just before calling `fibre`.
        self._stacks = np.empty((GPU.block, STACK_BYTES // 8), np.uint64)
        self._stacks[:, -2] = self._library["fibre"]
        for thread, stack in enumerate(self._stacks):
            ctypes.c_void_p.from_address(self._library["stacks"] + 8 * thread).value = stack[
                -2 - len(_SAVED) :
            ].ctypes.data
        self._turn = threading.Lock()

    def load(self, text: str) -> dict[str, Callable[[int, int, Sequence[int]], None]]:
        """Each kernel, as a function of its blocks, their threads and its arguments."""
        text, kernels = _for_the_cpu(text)
        library = linking.load(text, 0, [f"{name}.entry" for name in kernels], self._imports)

        def launcher(name: str, count: int, waits: bool) -> Callable[[int, int, Sequence[int]], None]:
            def run(blocks: int, threads: int, arguments: Sequence[int]) -> None:
                assert len(arguments) == count and 0 < threads <= GPU.block and 0 < blocks < 2**31
                with self._turn:
                    self._launch(
                        library[f"{name}.entry"], (ctypes.c_void_p * count)(*arguments), blocks, threads, waits
                    )

            return run

        return {name: launcher(name, *details) for name, details in kernels.items()}


machine = cache(_Machine)
