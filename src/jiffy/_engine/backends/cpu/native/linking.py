"""From LLVM text to code in memory.

Kernels arrive already vectorised, with common expressions merged and invariants hoisted, so LLVM's optimiser is not
run: only code generation, and the one pass that turns small stack slots into registers.
"""

import hashlib
import itertools
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding as llvm

from jiffy._engine.backends.cpu.native import memory
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.base import forks, timeline
from jiffy._engine.llvm import disk_cache

# LLVM ends the process when it runs out of memory, so it starts only if this much can be had.
_FIXED_HEADROOM, _HEADROOM_PER_CHARACTER = 16 << 20, 100
# A linker keeps about 20 KB for each library that it has ever loaded, so a new one takes over now and then.
_LIBRARIES_PER_LINKER = 64

_library_numbers = itertools.count()

forks.locks.append(llvm.ffi.lib._lock)  # A child that was forked while another thread was in LLVM could never use it.


def _require_headroom(nbytes: int) -> None:
    try:
        memory.untouched_block(nbytes)
    except MemoryError:
        raise MemoryError(f"Compiling this program may take {nbytes >> 20} MiB, and less is left.") from None


@cache
def _machine(effort: int) -> Any:
    cpu = processor()
    placement = {"reloc": "pic", "codemodel": "small"} if "windows" not in cpu.triple else {"jit": True}
    return llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features, effort, **placement)


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # The older linker places each section by itself, which on Arm can put them beyond the reach of a relocation.
    return llvm.create_lljit_compiler(use_jit_link=not processor().is_x86)


@cache
def _passes() -> Any:
    passes = llvm.create_new_module_pass_manager()  # Made once, because llvmlite never frees one.
    passes.add_sroa_pass()
    return passes


class Library:
    """Code in memory. It maps exported names to addresses, and the code is unloaded when it is dropped."""

    def __init__(self, tracker: Any, linker: Any) -> None:
        self._tracker = tracker
        # The finaliser owns both, since the garbage collector might otherwise free the linker before its code.
        weakref.finalize(self, lambda linker: tracker.close(), linker).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]


def generate_code(text: str, effort: int) -> bytes:
    machine = _machine(effort)
    with timeline.span("generate code", "compile"), llvm.create_context() as context:
        with llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            if effort:
                _passes().run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            return machine.emit_object(module)


def load(text: str, effort: int, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    """Compile and link."""
    key = hashlib.sha256(f"{llvm.llvm_version_info} {processor()[:3]} {effort}\n{text}".encode()).hexdigest()
    code = disk_cache.load(key)
    _require_headroom(_FIXED_HEADROOM + (_HEADROOM_PER_CHARACTER * len(text) if code is None else 2 * len(code)))
    if code is None:
        code = generate_code(text, effort)
        disk_cache.save(key, code)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_PER_LINKER)
    return Library(builder.link(linker, f"jiffy{number}"), linker)
