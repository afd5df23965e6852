"""Recording launches as a CUDA graph, with conditional nodes for the loops and branches that the card decides."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from jiffy._engine.backends.cuda import environment
from jiffy._engine.base.source import warn

FIRST_DRIVER_WITH_CONDITIONS = 12040
_CAPTURE_INVALIDATED = 901  # CUDA's status, in the driver and the runtime alike.

Work = Callable[[], Any]

# The driver supplies the declared function when it loads the module. Every parameter is passed as 64 bits.
STEERING = """
declare void @cudaGraphSetConditional(i64, i32)

define ptx_kernel void @if_set(ptr %condition, ptr %flag) #0 {
  %handle = ptrtoint ptr %condition to i64
  %byte = load i8, ptr %flag
  %value = zext i8 %byte to i32
  call void @cudaGraphSetConditional(i64 %handle, i32 %value)
  ret void
}

define ptx_kernel void @if_chosen(ptr %condition, ptr %chooser, ptr %case) #0 {
  %handle = ptrtoint ptr %condition to i64
  %number = ptrtoint ptr %case to i32
  %chosen = load i32, ptr %chooser
  %is_chosen = icmp eq i32 %chosen, %number
  %value = zext i1 %is_chosen to i32
  call void @cudaGraphSetConditional(i64 %handle, i32 %value)
  ret void
}

define ptx_kernel void @note(ptr %word, ptr %value) #0 {
  %number = ptrtoint ptr %value to i32
  store i32 %number, ptr %word
  ret void
}

attributes #0 = { nounwind }
"""


class DriverError(RuntimeError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} failed with status {status}.")
        self.status = status


def driver_call(function: Callable[..., Any], *args: Any) -> list[Any]:
    """What a function of `cuda.bindings.driver` gives after its status."""
    status, *results = function(*args)
    if status:
        raise DriverError(function.__name__, int(status))
    return results


class _Instance:
    """A graph that the driver's own functions made, which can be launched."""

    def __init__(self, driver: Any, graph: Any) -> None:
        (self._ready,) = driver_call(driver.cuGraphInstantiate, graph, 0)
        self._driver, self._graph = driver, graph

    def launch(self, stream: Any) -> None:
        driver_call(self._driver.cuGraphLaunch, self._ready, stream.ptr)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if hasattr(self, "_graph") and not is_finalizing():
            self._driver.cuGraphExecDestroy(self._ready)
            self._driver.cuGraphDestroy(self._graph)


class Graphs:
    """A card's. Call it under the card's lock."""

    def __init__(self, runtime: Any) -> None:
        self._runtime, self._driver = runtime, runtime.driver
        self.is_recording = self.was_disturbed = False
        self._graph: Any = None  # The one that is being filled.
        self._unfilled: list[tuple[Any, Work]] = []

    @cached_property
    def has_conditions(self) -> bool:
        return driver_call(self._driver.cuDriverGetVersion)[0] >= FIRST_DRIVER_WITH_CONDITIONS

    def _is_safe(self) -> bool:
        """Waiting for the whole card is an error, on any thread, while something is being recorded there."""
        torch: Any = sys.modules.get("torch.cuda")
        might_be_disturbed = self.was_disturbed or (hasattr(torch, "is_initialized") and torch.is_initialized())
        return not (might_be_disturbed and threading.active_count() > 1)

    def may_record(self) -> bool:
        return self._is_safe() and environment.allows_graphs()

    def record(self, work: Work, has_conditions: bool) -> Work | None:
        """A function that queues what `work` would. None if recording failed, in which case nothing has run."""
        stream, was_collecting = self._runtime.stream, gc.isenabled()
        gc.disable()  # Other libraries' finalisers free memory and unload code, which would spoil the recording.
        try:
            self.is_recording = True
            graph = self._runtime.held(self._with_conditions(work) if has_conditions else self._straight(work))
        except Exception as error:
            self.was_disturbed |= getattr(error, "status", None) == _CAPTURE_INVALIDATED
            warn(f"A CUDA graph could not be recorded, so its kernels are launched one by one: {error!r}")
            return None
        finally:
            self.is_recording = False
            if was_collecting:
                gc.enable()
        return lambda: graph.value.launch(stream)

    def _straight(self, work: Work) -> Any:
        stream = self._runtime.stream
        stream.begin_capture(int(self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        try:
            work()
        finally:
            graph = stream.end_capture()
        return graph

    def _with_conditions(self, work: Work) -> _Instance:
        """The libraries know only one stream, so a node's body is recorded after the graph around it is finished."""
        driver, stream = self._driver, self._runtime.stream_address
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._runtime.bind_context()
        assert self._kernels  # They must be loaded before anything is being recorded.
        # After a failure the driver may have destroyed this itself, so it is left alone then.
        (whole,) = driver_call(driver.cuGraphCreate, 0)
        self._unfilled = [(whole, work)]
        while self._unfilled:
            self._graph, fill = self._unfilled.pop()
            driver_call(driver.cuStreamBeginCaptureToGraph, stream, self._graph, None, None, 0, mode)
            try:
                fill()
            finally:
                driver_call(driver.cuStreamEndCapture, stream)
        return _Instance(driver, whole)

    @cached_property
    def _kernels(self) -> dict[str, Callable[[Sequence[int]], None]]:
        launcher = self._runtime.load(STEERING)
        return {name: launcher(name, 1, 1) for name in ("if_set", "if_chosen", "note")}

    def _condition(self, kernel: str, *operands: int) -> tuple[Any, Work]:
        """A new handle, and a function that queues the kernel that sets it. That has been called once."""
        (context,) = driver_call(self._driver.cuCtxGetCurrent)
        (handle,) = driver_call(self._driver.cuGraphConditionalHandleCreate, self._graph, context, 0, 0)
        decide = partial(self._kernels[kernel], [int(handle), *operands])
        decide()
        return handle, decide

    def _add_node(self, kind: str, handle: Any, body: Work) -> None:
        driver, stream, node = self._driver, self._runtime.stream_address, self._driver.CUgraphNodeParams()
        node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.type = getattr(driver.CUgraphConditionalNodeType, f"CU_GRAPH_COND_TYPE_{kind}")
        node.conditional.handle, node.conditional.size = handle, 1
        (node.conditional.ctx,) = driver_call(driver.cuCtxGetCurrent)
        # In CUDA 13, all three functions have a list of the edges' properties after the list of nodes.
        _, _, graph, last, *edges, count = driver_call(driver.cuStreamGetCaptureInfo, stream)
        no_edges = [None] * len(edges)
        added = driver_call(driver.cuGraphAddNode, graph, last, *no_edges, count, node)
        replace = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        driver_call(driver.cuStreamUpdateCaptureDependencies, stream, added, *no_edges, 1, replace)
        self._unfilled.append((node.conditional.phGraph_out[0], body))

    # These are for the `work` of a recording with conditions. They call `body` later.

    def repeat_while(self, flag: int, body: Work) -> None:
        """`flag` is the address of a byte."""
        handle, decide = self._condition("if_set", flag)
        self._add_node("WHILE", handle, lambda: (body(), decide()))

    def only_if(self, flag: int, body: Work) -> None:
        self._add_node("IF", self._condition("if_set", flag)[0], body)

    def switch(self, chooser: int, bodies: dict[int, Work]) -> None:
        """All the conditions are set first, since a branch may write over the chooser."""
        handles = [self._condition("if_chosen", chooser, case)[0] for case in bodies]
        for handle, body in zip(handles, bodies.values()):
            self._add_node("IF", handle, body)

    def note(self, word: int, number: int) -> None:
        self._kernels["note"]([word, number])
