"""Everything that touches a real GPU. All work goes on one stream, in order, under `lock`."""

from __future__ import annotations

import ctypes
import importlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cached_property
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime

from jiffy._engine.backends.cuda import pool_settings
from jiffy._engine.backends.cuda.codegen.gpu_target import GPU

BLAS_WORKSPACE_BYTES = 32 << 20
_DATA_TYPES, _COMPUTE_TYPES, _COMPUTE_TF32, _DEFAULT_ALGORITHM = {4: 0, 8: 1}, {4: 68, 8: 70}, 77, -1


class CupyRuntime:
    def __init__(self) -> None:
        card = runtime.getDeviceProperties(0)
        self.name, total = card["name"].decode(), card["totalGlobalMem"]
        if 10 * card["major"] + card["minor"] < GPU.oldest_architecture:
            raise RuntimeError(f"{self.name} is older than sm_{GPU.oldest_architecture}")
        self.lock, self._stream = threading.RLock(), cupy.cuda.Stream(non_blocking=True)
        self._pool, self._peak_bytes = cupy.cuda.MemoryPool(), 0
        self._pool.set_limit(pool_settings.pool_limit(total))
        self.allocate(pool_settings.preallocated_bytes(total) // 512 * 512)
        self._peak_bytes = 0

    def allocate(self, nbytes: int) -> Any:
        """Memory that goes back to the pool when it is dropped. Work that is still queued runs before any reuse."""
        try:
            memory = self._pool.malloc(nbytes)
        except (MemoryError, OverflowError):
            raise pool_settings.out_of_memory(nbytes, self.memory_stats()) from None
        if nbytes >= 1 << 20:  # Asking takes microseconds.
            self._peak_bytes = max(self._peak_bytes, self._pool.used_bytes())
        return memory

    def memory_stats(self) -> dict[str, int]:
        used = self._pool.used_bytes()
        return {
            "bytes_in_use": used,
            "peak_bytes_in_use": max(used, self._peak_bytes),
            "pool_bytes": self._pool.total_bytes(),
            "bytes_limit": self._pool.get_limit(),
        }

    def upload(self, address: int, value: np.ndarray) -> None:
        """From pageable memory, the call returns only once the array has been read."""
        if value.nbytes:
            runtime.memcpyAsync(address, value.ctypes.data, value.nbytes, runtime.memcpyHostToDevice, self._stream.ptr)

    def download(self, value: np.ndarray, address: int) -> np.ndarray:
        if value.nbytes:
            runtime.memcpyAsync(value.ctypes.data, address, value.nbytes, runtime.memcpyDeviceToHost, self._stream.ptr)
            self._stream.synchronize()
        return value

    def copy(self, target: int, source: int, nbytes: int) -> None:
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDeviceToDevice, self._stream.ptr)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def is_idle(self) -> bool:
        return self._stream.done

    def load(self, text: str) -> Callable[..., Any]:
        """A function from a kernel's name and grid to its launcher, which takes the addresses of its operands."""
        from jiffy._engine.backends.cuda.ptx import to_ptx

        module, stream = cupy.cuda.Module(), self._stream
        runtime.setDevice(0)  # Makes the context current in this thread, which the driver's calls need.
        module.load(to_ptx(text))

        def launcher(name: str, blocks: int, threads: int) -> Callable[[Sequence[int]], None]:
            function = module.get_function(name)
            return lambda addresses: function((blocks,), (threads,), tuple(map(np.uint64, addresses)), 0, stream)

        return launcher

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record what `work` queues, without running it. Other threads stay free to use CUDA meanwhile."""
        stream = self._stream
        stream.begin_capture(runtime.streamCaptureModeThreadLocal)
        try:
            work()
        finally:
            graph = stream.end_capture()
        return lambda: graph.launch(stream)

    @cached_property
    def _blas(self) -> tuple[Any, c_void_p, Any]:
        """CuPy's own wrappers refuse to run during a capture. With a workspace, cuBLAS never allocates in one."""
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        library, handle, workspace = ctypes.CDLL(found.abs_path), c_void_p(), self.allocate(BLAS_WORKSPACE_BYTES)
        _check(library.cublasCreate_v2(byref(handle)))
        _check(library.cublasSetStream_v2(handle, c_void_p(self._stream.ptr)))  # This forgets any workspace.
        _check(library.cublasSetWorkspace_v2(handle, c_void_p(workspace.ptr), c_size_t(BLAS_WORKSPACE_BYTES)))
        return library, handle, workspace

    def gemm(self, matrices: Sequence[Any], dtype: np.dtype, tf32: bool) -> Callable[[Sequence[int]], None]:
        """A function of three addresses that multiplies the first two stacks of matrices into the third."""
        (library, handle, _), order, size = self._blas, (0, 1, 2), dtype.itemsize
        if not matrices[2].is_column_major:  # cuBLAS writes columns, so it is asked for the transpose.
            order, matrices = (1, 0, 2), [matrices[n].transposed() for n in (1, 0, 2)]
        (a, b, c), scalar = matrices, ctypes.c_float if size == 4 else ctypes.c_double
        head = handle, int(not a.is_column_major), int(not b.is_column_major), *c.shape[1:], a.shape[2]
        layouts = [
            (_DATA_TYPES[size], x.strides[2 if x.is_column_major else 1], c_int64(x.strides[0])) for x in matrices
        ]
        tail = c.shape[0], _COMPUTE_TF32 if tf32 else _COMPUTE_TYPES[size], _DEFAULT_ALGORITHM
        one, zero = byref(scalar(1)), byref(scalar(0))

        def run(addresses: Sequence[int]) -> None:
            x, y, z = (
                (c_void_p(addresses[n] + m.offset * size), *rest) for n, m, rest in zip(order, matrices, layouts)
            )
            _check(library.cublasGemmStridedBatchedEx(*head, one, *x, *y, zero, *z, *tail))

        return run

    @property
    def stream_address(self) -> int:
        return self._stream.ptr

    def nccl(self) -> Any:
        nccl = importlib.import_module("cupy.cuda.nccl")
        if not nccl.available:
            raise RuntimeError("GPUs in several processes need NCCL. Install nvidia-nccl-cu12 or nvidia-nccl-cu13.")
        return nccl

    @contextmanager
    def namespace(self) -> Iterator[Any]:
        """CuPy's counterparts of NumPy and `scipy.linalg`, working on this stream."""
        linalg = importlib.import_module("cupyx.scipy.linalg")
        with self._stream, cupyx.errstate(linalg="raise"):
            yield cupy, linalg

    def view(self, address: int, shape: Sequence[int], dtype: np.dtype, owner: Any = None) -> Any:
        nbytes = int(np.prod(shape)) * dtype.itemsize
        return cupy.ndarray(
            shape, dtype, cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, owner, 0), 0)
        )


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}.")
