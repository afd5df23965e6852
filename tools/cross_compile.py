"""Compile the runtime and every jitted benchmark workload for Arm, to object code that is not run.

Run with: python -m jiffy run tools/cross_compile.py
Besides generating code, it checks that the code calls nothing that only a compiler's support library would supply.
"""

from __future__ import annotations

import re
import runpy
import sys
from pathlib import Path

import jax
from llvmlite import binding as llvm

from jiffy._engine.backends.cpu.codegen.cpu_lowering import CpuLowering
from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.lapack import recipes  # noqa: F401 (it registers its calls)
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.support import support_text
from jiffy._engine.compiler.driver import make_schedule
from jiffy._engine.kernel.index import interning

WORKLOADS = Path(__file__).resolve().parent.parent / "benchmarks" / "workloads"
PROCESSORS = {"aarch64-unknown-linux-gnu": "neoverse-n1", "arm64-apple-darwin": "apple-m1"}
NEON = CpuTarget(16, 32)
C_LIBRARY = {"memcpy", "memset", "memmove", "bzero", "fmod", "fmodf"}


def problems_of(text: str, triple: str) -> list[str]:
    machine = llvm.Target.from_triple(triple).create_target_machine(PROCESSORS[triple], "", 2, "pic", "small")
    with llvm.parse_assembly(text) as module:
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        known = C_LIBRARY | {function.name for function in module.functions}
        code, assembly = machine.emit_object(module.clone()), machine.emit_assembly(module)
    prefix = "_" * ("apple" in triple)
    called = set(re.findall(rf"^\s+bl\s+{prefix}([\w.]+)", assembly, re.MULTILINE))
    return [f"calls {name}" for name in sorted(called - known)] + ["gives no code"] * (not code)


def workload_text(path: Path) -> str | None:
    """None for the workloads that are about eager mode."""
    workload = runpy.run_path(str(path))
    if workload["KIND"] == "eager":
        return None
    with jax.enable_x64(workload["X64"]):
        function, args = workload["build"]()
        program = jax.jit(function).trace(*args).jaxpr
        with interning():
            ProgramWriter(module := ProgramModule(make_schedule(program, CpuLowering(NEON)), NEON)).define()
            return module.text()


def main() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    texts = {"runtime": support_text(is_x86=False)}
    texts |= {path.stem: text for path in sorted(WORKLOADS.glob("*.py")) if (text := workload_text(path))}
    failed = False
    for triple in PROCESSORS:
        problems = [f"{name} {problem}" for name, text in texts.items() for problem in problems_of(text, triple)]
        print(f"{triple}: the runtime and {len(texts) - 1} workloads compiled", *problems, sep="\n  ", flush=True)
        failed |= bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
