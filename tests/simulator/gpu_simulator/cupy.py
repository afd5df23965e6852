"""The part of CuPy that jiffy uses, with CuPy's signatures. Its functions on arrays are NumPy's."""

from __future__ import annotations

import ctypes
import math
import mmap
import time
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

from gpu_simulator import hardware
from gpu_simulator.hardware import CARDS, STREAMS, CUDARuntimeError, current, this_thread, used

_CUDA = 2  # DLPack's number for that kind of memory.


def __getattr__(name):
    return getattr(np, name)


class runtime:
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3
    CUDARuntimeError = CUDARuntimeError

    def getDeviceCount():
        return len(CARDS)

    def getDeviceProperties(device):
        return {"name": b"jiffy's CUDA simulator", "totalGlobalMem": hardware.TOTAL_BYTES, "major": 9, "minor": 0}

    def getDevice():
        return current().number

    def setDevice(device):
        if not 0 <= device < len(CARDS):
            raise CUDARuntimeError(hardware.INVALID_DEVICE)
        this_thread.card = CARDS[device]
        used()

    def memGetInfo():
        return used().free_bytes, hardware.TOTAL_BYTES

    def malloc(size):
        (card := used()).refuse_while_capturing("cudaMalloc", on_any_thread=False)
        if size > card.free_bytes:
            raise CUDARuntimeError(hardware.OUT_OF_MEMORY)
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | 0x4000)  # The second is MAP_NORESERVE.
        card.allocations[address := ctypes.addressof(ctypes.c_char.from_buffer(memory))] = memory
        card.counts["mallocs"] += 1
        return address

    def free(ptr):
        (card := used()).synchronize("cudaFree", on_any_thread=False)
        del card.allocations[ptr]

    def deviceSynchronize():
        used().synchronize("cudaDeviceSynchronize")

    def memcpyAsync(dst, src, size, kind, stream):
        """The host's side is read or written only when the copy's turn comes, which is all that CUDA promises."""
        queue = STREAMS[stream]
        assert queue.card is current()
        assert queue.capture is None or kind == runtime.memcpyDeviceToDevice, "A graph would keep the host's address."
        hardware.check_addresses(queue.card, (dst, src))
        queue.card.counts[("uploaded", "downloaded", "copied")[kind - 1]] += size
        queue.queue(lambda: ctypes.memmove(dst, src, size))

    def memcpyPeerAsync(dst, dstDevice, src, srcDevice, size, stream):
        assert CARDS[dstDevice].holds(dst) and CARDS[srcDevice].holds(src)
        CARDS[dstDevice].counts["received"] += size
        STREAMS[stream].queue(lambda: ctypes.memmove(dst, src, size))


def _check_card(card, what):
    if card is not current():
        raise CUDARuntimeError(hardware.INVALID_HANDLE, f"{what} belongs to another card than the current one")


class Stream(hardware.Stream):
    def __enter__(self):
        _check_card(self.card, "the stream")
        return self

    def __exit__(self, *args):
        pass

    def synchronize(self):
        current()
        if self.capture is not None:
            self.spoil("cudaStreamSynchronize")
        self.card.counts["waits"] += 1
        self.finish()

    def wait_event(self, event):
        stream, count = event.stream, event.count
        self.queue(lambda: stream.finish(count))

    def begin_capture(self, mode=None):
        self.start_capture(hardware.Graph())

    def end_capture(self):
        return Graph(self.stop_capture())


class Graph:
    def __init__(self, graph):
        self._graph = graph

    def launch(self, stream=None):
        _check_card(stream.card, "the stream")
        stream.launch(self._graph)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.card, self.stream, self.count, self._times = used(), None, 0, None if disable_timing else []

    def __del__(self):
        self.card = None

    def record(self, stream=None):
        assert self.card, "This event has been destroyed."
        assert stream.card is self.card and stream.capture is None
        if self._times is not None:
            stream.queue(lambda: self._times.append(time.perf_counter()))
        self.stream, self.count = stream, stream.queued

    @property
    def done(self):
        self.card.refuse_while_capturing("cudaEventQuery", on_any_thread=False)
        return self.stream.finished >= self.count

    def synchronize(self):
        current()
        self.card.refuse_while_capturing("cudaEventSynchronize", on_any_thread=False)
        self.card.counts["waits"] += 1
        self.stream.finish(self.count)


def get_elapsed_time(start_event, end_event):
    assert start_event.done and end_event.done
    return 1000 * (end_event._times[-1] - start_event._times[-1])


class Module:
    """It takes LLVM text, where CuPy's takes PTX."""

    def load(self, cubin):
        from gpu_simulator.kernels import machine

        self.card, self.kernels = used(), machine().load(cubin.decode())

    def get_function(self, name):
        return Function(self, name)

    def __del__(self):
        if hasattr(self, "card"):
            self.card.counts["unloads"] += 1
            for stream in self.card.streams:
                stream.is_spoiled |= stream.capture is not None


class Function:
    def __init__(self, module, funcname):
        self.module, self._name = module, funcname

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        card, module, name, arguments = self.module.card, weakref.ref(self.module), self._name, list(map(int, args))
        _check_card(card, "the kernel")
        _check_card(stream.card, "the stream")
        hardware.check_addresses(card, arguments)

        def run():
            assert module(), "The kernel was unloaded before it ran."
            card.counts["launches"] += 1
            module().kernels[name](*grid, *block, arguments)

        stream.queue(run)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self.owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


@contextmanager
def using_allocator(allocator=None):
    before, this_thread.allocator = this_thread.allocator, allocator
    try:
        yield
    finally:
        this_thread.allocator = before


def alloc(size):
    return this_thread.allocator(size)


cuda = SimpleNamespace(
    **{
        each.__name__: each
        for each in (runtime, Stream, Graph, Event, Module, Function, UnownedMemory, MemoryPointer)
        + (get_elapsed_time, using_allocator, alloc)
    }
)


class _Shared(np.ndarray):
    """An array that other libraries see as a card's. Its capsules name the host, so that NumPy can read them."""

    card = 0

    def __dlpack_device__(self):
        return _CUDA, self.card

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy or self.dtype.kind not in "biufc":
            raise BufferError("CuPy exports only NumPy's own dtypes, and makes no copy on the card.")
        return self.view(np.ndarray).__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self):
        return {**self.__array_interface__, "version": 3, "stream": 1}


def ndarray(shape, dtype=float, memptr=None, strides=None, order="C"):
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = (ctypes.c_char * nbytes).from_address(memptr.ptr) if nbytes else (ctypes.c_char * 1)()
    memory.owner = memptr
    if memptr.mem.owner is None:
        return np.ndarray(shape, dtype, memory, strides=strides)
    array = _Shared(shape, dtype, memory, strides=strides)
    array.card = memptr.mem.device_id
    return array


def from_dlpack(array, *, device=None, copy=None):
    if array.__dlpack_device__()[0] != _CUDA:
        raise TypeError("CuPy takes only a GPU's arrays.")
    capsule = array.__dlpack__(stream=1, max_version=(1, 0), copy=copy)
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))


def asarray(a, dtype=None, order=None, *, blocking=False):
    if (interface := getattr(a, "__cuda_array_interface__", None)) is not None:
        a = SimpleNamespace(__array_interface__=interface, owner=a)
    return np.asarray(a, dtype, order)


def errstate(*, linalg=None):
    return nullcontext()


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda stream=None: None)


plans = []  # What cuFFT's cache of plans holds.
fft = SimpleNamespace(**{name: getattr(np.fft, name) for name in np.fft.__all__})
fft.config = SimpleNamespace(get_plan_cache=lambda: plans)
