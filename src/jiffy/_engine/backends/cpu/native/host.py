"""The processor that code is generated for."""

from functools import cache
from typing import NamedTuple

from llvmlite import binding as llvm

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base.config import Option, one_of

instruction_set = Option("jiffy_instruction_set", "native", one_of("native", "avx2"))


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    target: CpuTarget

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


@cache
def processor() -> Processor:
    """Fixed by the first compilation."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    is_x86 = triple.startswith("x86_64")
    if instruction_set.value == "avx2" and features.get("avx512f"):
        return Processor(triple, "x86-64-v3", "", CpuTarget(32, 16))
    vectors = (64, 32) if features.get("avx512f") else (32 if features.get("avx") else 16, 16 if is_x86 else 32)
    target = CpuTarget(*vectors, not is_x86 or bool(features.get("fma")))
    # Intel's cores have the instruction too, but run it no faster than two float32 products.
    target.multiplies_bfloat_pairs = bool(features.get("avx512bf16")) and name.startswith("znver")
    return Processor(triple, name, features.flatten(), target)
