"""The processor that code is generated for."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from llvmlite import binding as llvm

from jiffy._engine.base.config import Option, one_of
from jiffy._engine.compiler.loops.schedule import Target

SCRATCH_BYTES = 1 << 20  # Each thread's own memory for packed panels and rows.

instruction_set = Option("jiffy_instruction_set", "native", one_of("native", "avx2"))


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    target: Target

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.name == "x86-64-v3" or "+fma" in self.features


@cache
def processor() -> Processor:
    """Fixed by the first compilation."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if instruction_set.value == "avx2" and features.get("avx512f"):
        return Processor(triple, "x86-64-v3", "", Target(32, 16, SCRATCH_BYTES))
    if features.get("avx512f"):
        target = Target(64, 32, SCRATCH_BYTES)
    else:
        target = Target(32 if features.get("avx") else 16, 16 if triple.startswith("x86_64") else 32, SCRATCH_BYTES)
    return Processor(triple, name, features.flatten(), target)
