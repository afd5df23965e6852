"""One card, through CuPy. All work goes on one stream, in order, under `lock`."""

from __future__ import annotations

import ctypes
import importlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cached_property
from typing import Any

import numpy as np

from jiffy._engine.backends.cuda import environment
from jiffy._engine.backends.cuda.card_lock import CardLock
from jiffy._engine.backends.cuda.graphs import Graphs, driver_call
from jiffy._engine.backends.cuda.pool import Block, Pool
from jiffy._engine.base import forks
from jiffy._engine.base.c_api import immortal

BLAS_WORKSPACE_BYTES = 32 << 20
_DATA_TYPES, _COMPUTE_TYPES, _COMPUTE_TF32, _DEFAULT_ALGORITHM = {4: 0, 8: 1}, {4: 68, 8: 70}, 77, -1
_OUT_OF_MEMORY = 2  # CUDA's status.


class Held:
    """Something of CUDA's that must not be destroyed just anywhere. When this is dropped, it joins a queue instead.

    The runtime refers to the value as well. Otherwise the collector, finding both in a cycle, would finalise both.
    """

    __slots__ = ("value", "_queue")

    def __init__(self, value: Any, queue: deque[Any]) -> None:
        self.value, self._queue = value, queue

    def __del__(self) -> None:
        self._queue.append(self.value)


class CupyRuntime:
    """The driver makes a context on the card, which takes time and memory, only when that is first used."""

    module = staticmethod(importlib.import_module)

    def __init__(self, number: int) -> None:
        self._cupy = self.module("cupy")
        self._cuda, self._api = self._cupy.cuda, self._cupy.cuda.runtime
        self.driver = self.module("cuda.bindings.driver")
        card = self._api.getDeviceProperties(number)
        self.number, self.name, self._total_bytes = number, card["name"].decode(), card["totalGlobalMem"]
        self.architecture = 10 * card["major"] + card["minor"]
        self.lock, self.graphs, self.is_lost = CardLock(self), Graphs(self), False
        self._spare_events: deque[Any] = deque()
        self._dropped: deque[Any] = deque()
        self._alive: dict[int, Any] = {}  # Every value that is `Held`, by its id.
        self._in_use: deque[tuple[Held, Any]] = deque()  # What queued work needs, with a mark after that work.
        forks.in_child(self._lose)

    @classmethod
    def count(cls) -> int:
        return cls.module("cupy").cuda.runtime.getDeviceCount()

    def _lose(self) -> None:
        """Even destroying something would be a call to CUDA."""
        self.is_lost, self.lock = True, CardLock(immortal(self))

    def select(self) -> int:
        """Make this the thread's current card. Gives the one that was."""
        if self.is_lost:
            raise RuntimeError(
                "CUDA does not work in a process that was forked after it started. Copy arrays to the host before "
                "the fork, or start workers with multiprocessing's 'spawn' method."
            )
        if (before := self._api.getDevice()) != self.number:
            self._api.setDevice(self.number)
        return before

    def unselect(self, before: int) -> None:
        """Every thread starts on card 0. Going back to a card that nobody uses would make a context there."""
        if before != self.number and driver_call(self.driver.cuDevicePrimaryCtxGetState, before)[1]:
            self._api.setDevice(before)

    def bind_context(self) -> None:
        """The driver's own calls need this on a thread that has made none of the runtime's."""
        self._api.setDevice(self.number)

    @cached_property
    def stream(self) -> Any:
        """Call it under the lock."""
        return self._cuda.Stream(non_blocking=True)

    @cached_property
    def _download_stream(self) -> Any:
        return self._cuda.Stream(non_blocking=True)

    @property
    def stream_address(self) -> int:
        with self.lock:
            return self.stream.ptr

    # Memory

    @cached_property
    def pool(self) -> Pool:
        pool = Pool(self, environment.pool_limit(self._total_bytes), environment.keeps_freed_memory())
        pool.preallocate(environment.preallocated_bytes(self._total_bytes))
        return pool

    def allocate(self, nbytes: int) -> Block:
        """Call it under the lock. Work that is still queued on the stream runs before any reuse."""
        if self.graphs.is_recording:
            raise RuntimeError("A graph would go on using this memory after it was freed.")
        return self.pool.allocate(nbytes)

    def memory_stats(self) -> dict[str, int]:
        with self.lock:
            return self.pool.stats()

    def malloc(self, nbytes: int) -> int | None:
        try:
            return self._api.malloc(nbytes)
        except self._api.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            return None

    def free(self, address: int) -> None:
        self.stream.synchronize()
        self._api.free(address)

    def empty_library_caches(self) -> None:
        """cuFFT's plans keep their workspaces, and CuPy keeps what the user's own arrays had."""
        self._cupy.fft.config.get_plan_cache().clear()
        self._cupy.get_default_memory_pool().free_all_blocks()

    def held(self, value: Any) -> Held:
        """Unloading code would spoil a graph that is being recorded, and queued work may still need it."""
        self._alive[id(value)] = value
        return Held(value, self._dropped)

    def tidy(self) -> None:
        if self._dropped:
            ids = [id(self._dropped.popleft()) for _ in range(len(self._dropped))]
            self._in_use.append((self.mark(), list(map(self._alive.pop, ids))))
        while self._in_use and self._in_use[0][0].value.done:
            self._in_use.popleft()
        pool = vars(self).get("pool")
        if pool and pool.returned and not pool.keeps_freed:
            pool.shrink()

    # Waiting

    def mark(self) -> Held:
        """An event after all the work so far. Call it under the lock."""
        event = self._spare_events.pop() if self._spare_events else self._cuda.Event(disable_timing=True)
        event.record(self.stream)
        self._alive[id(event)] = event
        return Held(event, self._spare_events)

    def timed_mark(self) -> Any:
        event = self._cuda.Event()
        event.record(self.stream)
        return event

    def seconds_between(self, first: Any, last: Any) -> float:
        return self._cuda.get_elapsed_time(first, last) / 1000

    def is_ready(self, block: Block) -> bool:
        before = self.select()
        try:
            return block.ready.value.done
        finally:
            self.unselect(before)

    def wait(self, block: Block, copy_to: np.ndarray | None = None) -> None:
        """For the work that fills it and for nothing later. Other threads can queue more meanwhile."""
        before = self.select()
        try:
            block.ready.value.synchronize()
            if copy_to is not None:
                self._to_host(copy_to, block.ptr, self._download_stream)
        finally:
            self.unselect(before)
        if self._in_use:
            self.lock.tidy_if_free()

    def synchronize(self) -> None:
        with self.lock:
            self.stream.synchronize()

    def wait_for_every_stream(self) -> None:
        self._api.deviceSynchronize()

    # Copies

    def upload(self, address: int, value: np.ndarray) -> Held:
        """CUDA does not promise to have read the array when it returns, so that is kept until it has."""
        with self.lock:
            if value.nbytes:
                kind = self._api.memcpyHostToDevice
                self._api.memcpyAsync(address, value.ctypes.data, value.nbytes, kind, self.stream.ptr)
            self._in_use.append((mark := self.mark(), value))
        return mark

    def download(self, value: np.ndarray, address: int) -> np.ndarray:
        """After all the work so far."""
        with self.lock:
            self._to_host(value, address, self.stream)
        return value

    def _to_host(self, value: np.ndarray, address: int, stream: Any) -> None:
        if value.nbytes:
            self._api.memcpyAsync(value.ctypes.data, address, value.nbytes, self._api.memcpyDeviceToHost, stream.ptr)
            stream.synchronize()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._api.memcpyAsync(target, source, nbytes, self._api.memcpyDeviceToDevice, self.stream.ptr)

    def send(self, receiver: CupyRuntime, target: int, source: int, nbytes: int) -> None:
        """Copy to another card. Both streams wait for it, and it for both, since each pool knows only its own."""
        with receiver.lock:
            is_free = receiver.mark()
        with self.lock:
            self.stream.wait_event(is_free.value)
            self._api.memcpyPeerAsync(target, receiver.number, source, self.number, nbytes, self.stream.ptr)
            is_sent = self.mark()
        with receiver.lock:
            receiver.stream.wait_event(is_sent.value)

    # Code

    def _code(self, text: str) -> bytes:
        from jiffy._engine.backends.cuda.ptx import to_ptx

        return to_ptx(text)

    def load(self, text: str) -> Callable[..., Any]:
        """A function from a kernel's name and grid to its launcher, which takes the addresses of its operands."""
        code = self._code(text)
        with self.lock:
            self.bind_context()
            module, stream = self.held(self._cuda.Module()), self.stream
            module.value.load(code)

        def launcher(name: str, blocks: int, threads: int) -> Callable[[Sequence[int]], None]:
            function = self.held(module.value.get_function(name))
            return lambda addresses: function.value((blocks,), (threads,), tuple(map(np.uint64, addresses)), 0, stream)

        return launcher

    # Libraries

    @cached_property
    def _blas(self) -> tuple[Any, c_void_p, Any]:
        """CuPy's own wrappers refuse to run during a capture. With a workspace, cuBLAS never allocates in one."""
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        library, handle, workspace = ctypes.CDLL(found.abs_path), c_void_p(), self.allocate(BLAS_WORKSPACE_BYTES)
        _check(library.cublasCreate_v2(byref(handle)))
        _check(library.cublasSetStream_v2(handle, c_void_p(self.stream.ptr)))  # This forgets any workspace.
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

    def nccl(self) -> Any:
        nccl = self.module("cupy.cuda.nccl")
        if not nccl.available:
            raise RuntimeError("Work on several GPUs needs NCCL. Install nvidia-nccl-cu12 or nvidia-nccl-cu13.")
        return nccl

    @contextmanager
    def namespace(self) -> Iterator[Any]:
        """CuPy's counterparts of NumPy and `scipy.linalg`, working on this stream and in this pool."""
        linalg, refusals = self.module("cupyx.scipy.linalg"), []

        def allocate(nbytes: int) -> Any:
            try:
                block = self.allocate(nbytes)
            except MemoryError as error:
                refusals.append(error)
                raise
            return self._pointer(block.ptr, nbytes, block)

        with self.lock, self.stream, self._cuda.using_allocator(allocate):
            with self.module("cupyx").errstate(linalg="raise"):
                yield self._cupy, linalg
        if refusals:  # An exception cannot always pass back through a library's C++, which then carries on.
            raise refusals[0]

    def _pointer(self, address: int, nbytes: int, owner: Any) -> Any:
        return self._cuda.MemoryPointer(self._cuda.UnownedMemory(address, nbytes, owner, self.number), 0)

    def view(self, address: int, shape: Sequence[int], dtype: np.dtype, owner: Any = None) -> Any:
        return self._cupy.ndarray(shape, dtype, self._pointer(address, int(np.prod(shape)) * dtype.itemsize, owner))


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}.")
