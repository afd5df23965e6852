"""From LLVM text to PTX. The driver compiles PTX for sm_80 for that card and every later one, with no toolkit."""

import hashlib
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.base import timeline
from jiffy._engine.llvm import disk_cache


@cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine(cpu=f"sm_{GPU.oldest_architecture}", opt=2)


def to_ptx(text: str) -> bytes:
    key = hashlib.sha256(f"{llvm.llvm_version_info} ptx {GPU.oldest_architecture}\n{text}".encode()).hexdigest()
    if entry := disk_cache.load(key):
        return entry.contents
    machine = _machine()
    with timeline.span("generate code", "compile"), llvm.create_context() as context:
        with llvm.parse_assembly(f'target triple = "{machine.triple}"\n{text}', context) as module:
            module.data_layout = str(machine.target_data)
            module.verify()
            code = machine.emit_assembly(module).encode()
    disk_cache.save([key], code)
    return code
