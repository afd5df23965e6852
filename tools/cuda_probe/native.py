"""The driver and the vendor libraries through ctypes, for what CuPy does not wrap or will not do during a capture."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib  # A dependency of CuPy, which finds its own libraries with it.

CAPTURE_THREAD_LOCAL = 1  # Refuses unsafe calls from this thread, and leaves other threads free.
IF, WHILE, SWITCH = range(3)
_CONDITIONAL_NODE, _RESET_ON_EVERY_LAUNCH = 13, 1


class StatusError(RuntimeError):
    """A C function returned a status other than 0."""


@functools.cache
def library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1" if name == "driver" else load_nvidia_dynamic_lib(name).abs_path)


def call(name: str, *args: Any) -> None:
    """Call a function by its C name. An array or a stream passes as its address, and a Python int as a C int."""
    owner = next((prefix for prefix in ("cublas", "cusolver") if name.startswith(prefix)), "driver")
    status = getattr(library(owner), name)(*map(_as_argument, args))
    if status:
        raise StatusError(f"{name} returned {status}")


def _as_argument(value: Any) -> Any:
    if isinstance(value, cupy.ndarray):
        return c_void_p(value.data.ptr)
    return c_void_p(value.ptr) if isinstance(value, cupy.cuda.Stream) else value


def created(name: str, *args: Any) -> c_void_p:
    """The handle that a function writes through its first parameter."""
    handle = c_void_p()
    call(name, byref(handle), *args)
    return handle


def use_new_stream() -> Any:
    """Make a stream current. The default stream cannot be captured."""
    cupy.cuda.runtime.free(0)  # Makes the context current, which direct calls to the driver need.
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.use()
    return stream


def capture(stream: Any, work: Callable[[], Any]) -> Any:
    """The launches of `work` as a CuPy graph. The stream leaves capture mode whatever happens."""
    stream.begin_capture(CAPTURE_THREAD_LOCAL)
    try:
        work()
    except Exception:
        # This reports the same failure again if the capture was invalidated, so its status is of no use.
        library("driver").cuStreamEndCapture(c_void_p(stream.ptr), byref(c_void_p()))
        raise
    return stream.end_capture()


class _ConditionalNode(ctypes.Structure):
    """CUgraphNodeParams (256 bytes), with its union read as CUDA_CONDITIONAL_NODE_PARAMS."""

    _fields_ = [
        ("node_type", c_int),
        ("reserved", c_int * 3),
        ("handle", c_uint64),
        ("kind", c_int),
        ("body_count", c_uint),
        ("bodies", ctypes.POINTER(c_void_p)),
        ("context", c_void_p),
        ("rest", c_uint64 * 26),
    ]


class ConditionalGraph:
    """A graph that is one conditional node, with optional work before it. Kernels steer it through `handle`."""

    def __init__(self, stream: Any, default: int = 0) -> None:
        self.stream, self.graph, self.context = stream, created("cuGraphCreate", 0), created("cuCtxGetCurrent")
        handle = c_uint64()
        call("cuGraphConditionalHandleCreate", byref(handle), self.graph, self.context, default, _RESET_ON_EVERY_LAUNCH)
        self.handle = handle.value

    def build(self, kind: int, before: Callable[[], Any], *bodies: Callable[[], Any]) -> None:
        """`before` launches at most one kernel."""
        with self._capturing(self.graph):
            before()
        nodes, count = (c_void_p * 1)(), c_size_t(1)
        call("cuGraphGetNodes", self.graph, nodes, byref(count))
        node = _ConditionalNode(_CONDITIONAL_NODE, handle=self.handle, kind=kind, body_count=len(bodies))
        node.context = self.context
        created("cuGraphAddNode", self.graph, nodes, count, byref(node))
        for number, body in enumerate(bodies):
            with self._capturing(c_void_p(node.bodies[number])):
                body()
        self.executable = created("cuGraphInstantiateWithFlags", self.graph, c_uint64(0))

    def launch(self) -> None:
        call("cuGraphLaunch", self.executable, self.stream)

    @contextmanager
    def _capturing(self, graph: c_void_p) -> Iterator[None]:
        call("cuStreamBeginCaptureToGraph", self.stream, graph, None, None, c_size_t(0), CAPTURE_THREAD_LOCAL)
        try:
            yield
        finally:
            call("cuStreamEndCapture", self.stream, byref(c_void_p()))


# The driver resolves this symbol when it loads the module. Nothing has to be linked.
_SET_CONDITIONAL = "declare void @cudaGraphSetConditional(i64, i32)"

# Selects the body whose number is in device memory.
CHOOSE = f"""{_SET_CONDITIONAL}
define ptx_kernel void @k(i64 %handle, ptr %choice) {{
  %value = load i32, ptr %choice
  call void @cudaGraphSetConditional(i64 %handle, i32 %value)
  ret void
}}"""

# Takes one from a counter in device memory, and lets the loop go on if it was positive.
COUNT_DOWN = f"""{_SET_CONDITIONAL}
define ptx_kernel void @k(i64 %handle, ptr %counter) {{
  %left = load i32, ptr %counter
  %next = sub i32 %left, 1
  store i32 %next, ptr %counter
  %more = icmp sgt i32 %left, 0
  %value = zext i1 %more to i32
  call void @cudaGraphSetConditional(i64 %handle, i32 %value)
  ret void
}}"""


def counted_loop(stream: Any, count_down: Any, counter: Any, body: Callable[[], Any]) -> ConditionalGraph:
    """A while node that runs `body` as many times as `counter` says at launch. `count_down` is the loaded kernel."""
    graph = ConditionalGraph(stream)

    def test() -> None:
        count_down((1,), (1,), (cupy.uint64(graph.handle), counter))

    graph.build(WHILE, test, lambda: (body(), test()))
    return graph
