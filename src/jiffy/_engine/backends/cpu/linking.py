"""From LLVM text to code in memory.

Kernels arrive already vectorised, with common expressions merged and invariants hoisted, so LLVM's optimiser is not
run: only code generation, and the one pass that turns small stack slots into registers.
"""

from __future__ import annotations

import ctypes
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from jiffy._engine.backends.cpu import disk_cache
from jiffy._engine.backends.cpu.host import processor
from jiffy._engine.core import timeline

_library_numbers = itertools.count()


@cache
def _machine(effort: int) -> Any:
    cpu = processor()
    placement = {"reloc": "pic", "codemodel": "small"} if "windows" not in cpu.triple else {"jit": True}
    return llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features, effort, **placement)


def immortal(value: Any) -> Any:
    """Keep an object even while the interpreter shuts down, when parked threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@cache
def _jit() -> Any:
    processor()
    return immortal(llvm.create_lljit_compiler())


def generate_code(text: str, effort: int) -> bytes:
    machine = _machine(effort)
    with timeline.span("generate code", "compile"), llvm.create_context() as context:
        with llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            if effort:
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
                passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            return machine.emit_object(module)


def load(text: str, effort: int, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """Compile and link. The result maps exported names to addresses, and unloads the code when it is dropped."""
    key = hashlib.sha256(f"{llvm.llvm_version_info} {processor()} {effort}\n{text}".encode()).hexdigest()
    code = disk_cache.load(key)
    if code is None:
        code = generate_code(text, effort)
        disk_cache.save(key, code)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    return builder.link(_jit(), f"jiffy{next(_library_numbers)}")
