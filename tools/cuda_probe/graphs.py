"""Capturing our kernels into graphs, replaying them on other buffers, and branching and looping on the device."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_void_p
from functools import partial

import cupy
import numpy as np

from . import native
from .checks import probe, refusal, require, require_equal
from .native import call, capture, use_new_stream
from .ptx import ADD_ONE, BLOCK, THREAD_INDEX, kernel, launch

N = np.int64(BLOCK)


@probe
def replay() -> str:
    stream, add_one = use_new_stream(), kernel(ADD_ONE)
    x, middle, out = cupy.zeros((3, N), "f4")
    loaded_late = []

    def work() -> None:
        launch(add_one, N, N, middle, x)
        loaded_late.append(kernel(ADD_ONE))  # A graph does not keep its kernels alive.
        launch(loaded_late[0], N, N, middle, middle)
        out.data.copy_from_device_async(middle.data, out.nbytes)
        middle.data.memset_async(0, middle.nbytes)

    graph = capture(stream, work)
    require_equal(out, 0, "output before any replay")
    for value in (1, 5):
        x.fill(value)
        graph.launch()
        require_equal(out, value + 2, "output")
        require_equal(middle, 0, "cleared buffer")
    return "kernels, device copies and memsets replay on new contents; a module can be loaded during capture"


@probe
def refused_during_capture() -> str:
    stream, add_one, x = use_new_stream(), kernel(ADD_ONE), cupy.zeros(N, "f4")
    actions = {
        "synchronize": stream.synchronize,
        "copy to the host": x.get,
        "cudaMalloc": lambda: cupy.cuda.runtime.malloc(256),
    }
    found = []
    for what, action in actions.items():
        found.append(f"{what}: {refusal(RuntimeError, partial(capture, stream, action), what)}")
        capture(stream, partial(launch, add_one, N, N, x, x)).launch()
        require_equal(x, len(found), f"a graph captured after {what}")
    return f"{'; '.join(found)}; the stream can be captured again after each"


@probe
def pool_does_not_know_graphs() -> str:
    stream, add_one, x = use_new_stream(), kernel(ADD_ONE), cupy.ones(N, "f4")
    cupy.empty(N, "f4")  # Leaves a free block in the pool, so that the capture needs no cudaMalloc.
    graph = capture(stream, lambda: launch(add_one, N, N, cupy.empty(N, "f4"), x))
    bystander = cupy.zeros(N, "f4")
    graph.launch()
    require_equal(bystander, 2, "the array that took over the temporary's block")
    return "a temporary freed after capture is handed out again, and replay overwrites its new owner"


# out = in + 1, where the two addresses are read from device memory.
THROUGH_TABLE = f"""
define ptx_kernel void @k(ptr %table) #0 {{
  {THREAD_INDEX}
  %second = getelementptr i64, ptr %table, i64 1
  %out = load ptr addrspace(1), ptr %table
  %in = load ptr addrspace(1), ptr %second
  %from = getelementptr float, ptr addrspace(1) %in, i64 %i
  %to = getelementptr float, ptr addrspace(1) %out, i64 %i
  %x = load float, ptr addrspace(1) %from
  %y = fadd float %x, 1.0
  store float %y, ptr addrspace(1) %to
  ret void
}}"""

# The table's entries travel as arguments, which the launch copies: no host buffer has to outlive the call.
FILL_TABLE = """
define ptx_kernel void @k(ptr %table, i64 %out, i64 %in) {
  %second = getelementptr i64, ptr %table, i64 1
  store i64 %out, ptr %table
  store i64 %in, ptr %second
  ret void
}"""


def _rows(count: int = 200) -> tuple[cupy.ndarray, cupy.ndarray, np.ndarray]:
    """Inputs, outputs, and what the outputs should become."""
    x = np.arange(count * N, dtype="f4").reshape(count, N)
    return cupy.asarray(x), cupy.zeros(x.shape, "f4"), x + 1


@probe
def new_buffers_by_table() -> str:
    stream, add_one, fill = use_new_stream(), kernel(THROUGH_TABLE), kernel(FILL_TABLE)
    table, (inputs, outputs, expected) = cupy.zeros(2, "u8"), _rows()
    graph = capture(stream, lambda: launch(add_one, N, table))
    for x, out in zip(inputs, outputs):
        fill((1,), (1,), (table, out, x))
        graph.launch()
    require_equal(outputs, expected, "outputs")
    return f"{len(inputs)} replays, queued without waiting, each used its own buffers"


def update(graph: cupy.cuda.Graph, stream: cupy.cuda.Stream, work: Callable[[], object]) -> None:
    """Capture `work` again, and give its arguments to the executable graph that exists."""
    fresh, details = c_void_p(), ctypes.create_string_buffer(24)  # A CUgraphExecUpdateResultInfo.
    stream.begin_capture(native.CAPTURE_THREAD_LOCAL)
    work()
    call("cuStreamEndCapture", stream, byref(fresh))  # CuPy's end_capture would also instantiate it.
    try:
        call("cuGraphExecUpdate_v2", c_void_p(graph.graphExec), fresh, details)
    finally:
        call("cuGraphDestroy", fresh)


@probe
def new_buffers_by_update() -> str:
    stream, add_one, (inputs, outputs, expected) = use_new_stream(), kernel(ADD_ONE), _rows()
    first = partial(launch, add_one, N, N, outputs[0], inputs[0])
    graph = capture(stream, first)
    for x, out in zip(inputs, outputs):
        update(graph, stream, partial(launch, add_one, N, N, out, x))
        graph.launch()
    require_equal(outputs, expected, "outputs")
    error = refusal(native.StatusError, lambda: update(graph, stream, lambda: (first(), first())), "another topology")
    return f"{len(inputs)} updates and replays, queued without waiting, are right; an added node gives {error}"


@probe
def while_node() -> str:
    stream, add_one, count_down = use_new_stream(), kernel(ADD_ONE), kernel(native.COUNT_DOWN)
    x, counter = cupy.zeros(N, "f4"), cupy.zeros(1, "i4")
    graph = native.counted_loop(stream, count_down, counter, partial(launch, add_one, N, N, x, x))
    for steps in (1000, 0, 3):
        x.fill(0)
        counter.fill(steps)
        graph.launch()
        require_equal(x, steps, f"{steps} steps")
    return "one graph ran 1000, 0 and 3 steps, as a counter on the device said"


@probe
def branch_nodes() -> str:
    stream, add_one, choose = use_new_stream(), kernel(ADD_ONE), kernel(native.CHOOSE)
    choice = cupy.zeros(1, "i4")
    # What each choice should add to each body's row. An if node's first body is its true branch.
    cases = {native.IF: [[0, 1], [1, 0]], native.SWITCH: [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]]}
    for kind, outcomes in cases.items():
        graph, rows = native.ConditionalGraph(stream), cupy.zeros((len(outcomes[0]), N), "f4")
        bodies = [partial(launch, add_one, N, N, row, row) for row in rows]
        graph.build(kind, partial(choose, (1,), (1,), (np.uint64(graph.handle), choice)), *bodies)
        for value, outcome in enumerate(outcomes):
            rows.fill(0)
            choice.fill(value)
            graph.launch()
            require(rows.get()[:, 0].tolist() == outcome, f"node kind {kind} ran the wrong body for {value}")
    return "if/else and switch follow a value on the device; a switch past its last body runs none"
