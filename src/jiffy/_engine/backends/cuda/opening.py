"""Finding the GPU, and the device that stands for it."""

from __future__ import annotations

import ctypes
import importlib
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from jiffy._engine.core import device, dtypes
from jiffy._engine.core.avals import ShapedArray, shaped
from jiffy._engine.core.config import settings
from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.core.placement import PlacedArray
from jiffy._engine.core.staging import operation_key, trace_operation
from jiffy._engine.core.tracing import Params, Primitive
from jiffy._engine.primitives.fourier import fft_p

EAGER_PROGRAMS_KEPT = 4096


def _module(name: str) -> Any:
    """Imported late, so that listing the devices loads no compiler."""
    return importlib.import_module(f"{__package__}.{name}")


class CudaDevice(device.Device):
    __slots__ = ("runtime", "_eager_program")
    platform = "gpu"

    def __init__(self, runtime: Any) -> None:
        super().__init__(0)
        self.runtime = runtime
        self._eager_program = lru_cache(EAGER_PROGRAMS_KEPT)(self._compile_operation)

    @property
    def device_kind(self) -> str:  # type: ignore[override]
        return self.runtime.name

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

    def from_dlpack(self, external: Any) -> PlacedArray:
        """A copy of another library's array on this device. It is complete on return, so the owner may write again."""
        with self.runtime.lock, self.runtime.namespace() as (xp, _):
            theirs = xp.from_dlpack(external)
            aval = shaped(theirs.shape, dtypes.canonicalize_dtype(theirs.dtype))
            memory = self.runtime.allocate(aval.size * aval.storage.itemsize)
            self.runtime.view(memory.ptr, aval.shape, aval.storage)[...] = theirs
            self.runtime.synchronize()
        return PlacedArray(aval, self, False, None, memory)

    def synchronize(self) -> None:
        with self.runtime.lock:
            self.runtime.synchronize()

    def is_idle(self) -> bool:
        with self.runtime.lock:
            return self.runtime.is_idle()

    def compile(self, program: ClosedJaxpr, name: str) -> Any:
        return _module("executable").Executable(self, program, name)

    def implements(self, primitive: Primitive) -> bool:
        """Whether an eager operation can run here. Any other is evaluated on the host."""
        is_compiled = primitive.kernel or primitive.expand or primitive is fft_p
        return bool(is_compiled) and primitive.effects is None

    def _compile_operation(self, primitive: Primitive, *signature: Any) -> Any:
        return self.compile(trace_operation(primitive, *signature), primitive.name)

    def evaluate(self, primitive: Primitive, args: Sequence[Any], params: Params, committed: bool) -> list[Any]:
        return self._eager_program(*operation_key(primitive, args, params)).call(args, committed)

    def __str__(self) -> str:
        return f"cuda:{self.id}"

    def __repr__(self) -> str:
        return f"CudaDevice(id={self.id})"

    def __reduce__(self) -> Any:
        return device.first_device, (self.platform,)


def open_device() -> CudaDevice | str:
    """The device, or what is missing."""
    if settings.cuda_simulator:
        return CudaDevice(_module("simulator").Simulator())
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver found no usable card (status {status})"
    try:
        return CudaDevice(_module("cupy_runtime").CupyRuntime())
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy cannot use this driver and card ({' '.join(str(error).split())[:300]})"
