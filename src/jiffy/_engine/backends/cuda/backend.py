"""A GPU as a back end, and finding it."""

import ctypes
import os
from typing import Any

import numpy as np

from jiffy._engine.backends.interface import Backend, Executable, Memory
from jiffy._engine.base import dtypes
from jiffy._engine.core import ClosedJaxpr, ShapedArray, shaped


class CudaBackend(Backend):
    """`runtime` does all that touches the card. It is a `CupyRuntime`, or anything with the same methods."""

    def __init__(self, runtime: Any) -> None:
        self.runtime, self.device_kind = runtime, runtime.name

    def memory_stats(self) -> dict[str, int]:
        """The bytes that arrays use, that the pool holds, and that it may hold."""
        return self.runtime.memory_stats()

    def upload(self, value: np.ndarray) -> Any:
        with self.runtime.lock:
            memory = self.runtime.allocate(value.nbytes)
            self.runtime.upload(memory.ptr, value)
        return memory

    def download(self, memory: Any, aval: ShapedArray) -> np.ndarray:
        with self.runtime.lock:
            return self.runtime.download(np.empty(aval.shape, aval.storage), memory.ptr)

    def export(self, memory: Any, aval: ShapedArray) -> Any:
        """An array of the runtime's own that shares the memory, for other libraries to read."""
        self.synchronize()
        return self.runtime.view(memory.ptr, aval.shape, aval.storage, memory)

    def from_dlpack(self, external: Any) -> tuple[Memory, ShapedArray]:
        """The copy is complete on return, so the owner may write again."""
        with self.runtime.lock, self.runtime.namespace() as (xp, _):
            theirs = xp.from_dlpack(external)
            aval = shaped(theirs.shape, dtypes.canonicalize_dtype(theirs.dtype))
            memory = self.runtime.allocate(aval.size * aval.storage.itemsize)
            self.runtime.view(memory.ptr, aval.shape, aval.storage)[...] = theirs
            self.runtime.synchronize()
        return memory, aval

    def synchronize(self) -> None:
        with self.runtime.lock:
            self.runtime.synchronize()

    def is_idle(self) -> bool:
        with self.runtime.lock:
            return self.runtime.is_idle()

    def compile(self, program: ClosedJaxpr, name: str, donated: tuple[int, ...]) -> Executable:
        from jiffy._engine.backends.cuda.executable import CudaExecutable  # Listing the devices loads no compiler.

        return CudaExecutable(self, program, name)


def open_cuda() -> CudaBackend | str:
    """The back end, or what is missing."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver found no usable card (status {status})"
    try:
        from jiffy._engine.backends.cuda.cupy_runtime import CupyRuntime

        return CudaBackend(CupyRuntime())
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy cannot use this driver and card ({' '.join(str(error).split())[:300]})"
