"""The CPU as a back end. Its memory is NumPy's, and its work is done when a call returns."""

import sys

import numpy as np

from jiffy._engine.backends.cpu.native.memory import is_sole_owner
from jiffy._engine.backends.interface import Backend, Executable
from jiffy._engine.base import timeline
from jiffy._engine.core import ClosedJaxpr, ConcreteArray, ShapedArray


class CpuBackend(Backend):
    device_kind = "cpu"

    def compile(self, program: ClosedJaxpr, name: str, donated: tuple[int, ...]) -> Executable:
        """The imports are late, so that a program which compiles nothing never loads LLVM."""
        if timeline.active:
            from jiffy._engine.backends.cpu.profiling import LoggingExecutable

            return LoggingExecutable(program, name, donated)
        from jiffy._engine.backends.cpu.executable import CpuExecutable
        from jiffy._engine.backends.cpu.stored_images import load_or_compile

        return CpuExecutable(load_or_compile(program, name, donated), program.out_avals)

    def forget_code(self) -> None:
        if functions := sys.modules.get("jiffy._engine.backends.cpu.native.functions"):
            functions.forget()

    def upload(self, value: np.ndarray) -> np.ndarray:
        return value

    def download(self, memory: np.ndarray, aval: ShapedArray) -> np.ndarray:
        return memory

    def wait(self, memory: np.ndarray) -> None:
        """There is never anything to wait for."""

    def is_ready(self, memory: np.ndarray) -> bool:
        return True

    def address(self, memory: np.ndarray) -> int:
        return memory.ctypes.data

    def unshared(self, array: ConcreteArray) -> np.ndarray:
        return array._value if is_sole_owner(array) else array._value.copy()
