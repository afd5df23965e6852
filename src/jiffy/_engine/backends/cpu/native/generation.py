"""From LLVM text to object code, on any number of threads at once.

Kernels arrive already vectorised, with common expressions merged and invariants hoisted, so LLVM's optimiser is not
run: only code generation, and the one pass that turns small stack slots into registers. No option of LLVM's is set,
because those are the whole process's, and would change Numba's code too.
"""

from __future__ import annotations

import ctypes
import mmap
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from jiffy._engine.backends.cpu.native import memory
from jiffy._engine.backends.cpu.native.host import Processor, processor
from jiffy._engine.base import forks, timeline

# LLVM ends the process when it runs out of memory, so it starts only if this much can be had.
_FIXED_HEADROOM, _HEADROOM_PER_CHARACTER = 16 << 20, 100

_idle_machines: dict[tuple[Processor, int], list[Any]] = defaultdict(list)

forks.locks.append(llvm.ffi.lib._lock)  # A child that was forked while another thread was in LLVM could never use it.


def require_headroom(nbytes: int) -> None:
    nbytes += _FIXED_HEADROOM
    with suppress(OSError):  # NumPy would ask for huge pages, which the heap would then keep.
        return mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY).close()
    try:
        memory.untouched_block(nbytes)
    except MemoryError:
        raise MemoryError(f"Compiling this program may take {nbytes >> 20} MiB, and less is left.") from None


def _new_machine(cpu: Processor, effort: int) -> Any:
    placement = {"reloc": "pic", "codemodel": "small"} if "windows" not in cpu.triple else {"jit": True}
    return llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features, effort, **placement)


@cache
def _preparation(cpu: Processor) -> tuple[Any, str, Any]:
    """What is used only under llvmlite's lock. The passes are made once, because llvmlite never frees them."""
    machine, passes = _new_machine(cpu, 2), llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    return machine, str(machine.target_data), passes


def _dispose(module: Any, context: Any, buffers: list[Any]) -> None:
    for buffer in buffers:
        llvm.ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    module.close()
    context.close()


class Unit:
    """A module on its way to object code. Only `generate` is slow, and it needs the GIL only to start and to end."""

    def __init__(self, text: str, effort: int) -> None:
        require_headroom(_HEADROOM_PER_CHARACTER * len(text))
        self._kind = cpu, _ = processor(), effort
        (machine, layout, passes), context = _preparation(cpu), llvm.create_context()
        self._module, self._buffers = llvm.parse_assembly(text, context), list[Any]()
        # The garbage collector might otherwise free the context before its module.
        weakref.finalize(self, _dispose, self._module, context, self._buffers).atexit = False
        self._module.triple, self._module.data_layout = cpu.triple, layout
        if effort and " = alloca " in text:
            passes.run(self._module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))

    def generate(self) -> None:
        """llvmlite has one lock for all of LLVM. A context and a machine that no other thread has need none."""
        idle, emit = _idle_machines[self._kind], llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        try:
            machine = idle.pop()
        except IndexError:
            machine = _new_machine(*self._kind)
        error = ctypes.c_char_p()
        with timeline.span("generate code", "compile"):
            buffer = forks.undisturbed(emit, machine, self._module, 1, ctypes.byref(error))
        if not buffer:
            raise RuntimeError(f"LLVM could not generate code: {error.value!r}.")
        self._buffers.append(buffer)
        idle.append(machine)

    def code(self) -> bytes:
        library, (buffer,) = llvm.ffi.lib, self._buffers
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))


def generate_code(text: str, effort: int) -> bytes:
    unit = Unit(text, effort)
    unit.generate()
    return unit.code()
