"""What launches, replays and loops cost, as ratios within one run. A probe fails on a wrong result, never on a time."""

import ctypes
import statistics
import time
from collections.abc import Callable
from ctypes import c_int64, c_void_p
from functools import partial
from typing import Any

import cupy
import numpy as np

from . import graphs, native
from .checks import probe, require_equal
from .launching import VECTOR_COPY
from .native import capture, use_new_stream
from .ptx import ADD_ONE, BLOCK, THREAD_INDEX, elementwise_ir, kernel, launch, load, to_ptx

N, ROUNDS = np.int64(BLOCK), 9


def race(ways: dict[str, Callable[[], Any]], reset: Callable[[], Any], check: Callable[[str], Any]) -> str:
    """Median times relative to the first way, each until the device is idle. The ways take turns, after a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + ROUNDS):
        for name, way in ways.items():
            reset()
            cupy.cuda.Device().synchronize()
            start = time.perf_counter()
            way()
            cupy.cuda.Device().synchronize()
            times[name].append(time.perf_counter() - start)
            check(name)
    (first, unit), *rest = [(name, statistics.median(seconds[1:])) for name, seconds in times.items()]
    return f"{first} 1 ({unit * 1e3:.3g} ms), " + ", ".join(f"{name} {seconds / unit:.3g}" for name, seconds in rest)


def repeated(count: int, action: Callable[[], Any]) -> Callable[[], None]:
    def run() -> None:
        for _ in range(count):
            action()

    return run


@probe
def launches() -> str:
    """2000 tiny kernels, each of which depends on the last."""
    stream, add_one, x, count = use_new_stream(), kernel(ADD_ONE), cupy.zeros(N, "f4"), 2000
    one = partial(add_one, (1,), (BLOCK,), (N, x, x))
    values = [c_int64(N), c_void_p(x.data.ptr), c_void_p(x.data.ptr)]
    packed = (c_void_p * 3)(*map(ctypes.addressof, values))
    arguments = (c_void_p(add_one.ptr), 1, 1, 1, BLOCK, 1, 1, 0, c_void_p(stream.ptr), packed, None)
    ten = repeated(10, one)
    single, small, large = (capture(stream, repeated(size, one)) for size in (1, 10, 100))
    through_table, fill, table = kernel(graphs.THROUGH_TABLE), kernel(graphs.FILL_TABLE), cupy.zeros(2, "u8")
    indirect = capture(stream, repeated(10, partial(launch, through_table, N, table)))
    ways = {
        "CuPy launch": repeated(count, one),
        "CuPy ufunc": repeated(count, partial(cupy.add, x, np.float32(1), x)),
        "ctypes launch": repeated(count, partial(native.library("driver").cuLaunchKernel, *arguments)),
        "graphs of 1": repeated(count, single.launch),
        "graphs of 10": repeated(count // 10, small.launch),
        "graphs of 100": repeated(count // 100, large.launch),
        "10 with a table": repeated(count // 10, lambda: (fill((1,), (1,), (table, x, x)), indirect.launch())),
        "10 with an update": repeated(count // 10, lambda: (graphs.update(small, stream, ten), small.launch())),
        "10 captured anew": repeated(count // 10, lambda: capture(stream, ten).launch()),
    }
    return race(ways, partial(x.fill, 0), partial(require_equal, x, count))


# The logistic map, one lane per thread. It is chaotic, so a single wrong or missing step shows.
LOGISTIC_STEPS = f"""
define ptx_kernel void @k(ptr %state, i32 %steps) #0 {{
entry:
  {THREAD_INDEX}
  %at = getelementptr float, ptr %state, i64 %i
  %start = load float, ptr %at
  br label %loop
loop:
  %x = phi float [%start, %entry], [%next, %loop]
  %done = phi i32 [0, %entry], [%count, %loop]
  %rest = fsub float 1.0, %x
  %scaled = fmul float %x, 3.875
  %next = fmul float %scaled, %rest
  %count = add i32 %done, 1
  %more = icmp slt i32 %count, %steps
  br i1 %more, label %loop, label %finish
finish:
  store float %next, ptr %at
  ret void
}}"""


@probe
def loops() -> str:
    """10,000 steps on 256 lanes."""
    stream, advance, count_down, steps = use_new_stream(), kernel(LOGISTIC_STEPS), kernel(native.COUNT_DOWN), 10_000
    start = expected = np.linspace(0.1, 0.9, BLOCK, dtype="f4")
    for _ in range(steps):
        expected = expected * 3.875 * (1 - expected)
    x, counter = cupy.asarray(start), cupy.zeros(1, "i4")
    step = partial(advance, (1,), (BLOCK,), (x, np.int32(1)))
    ways = {
        "a launch a step": repeated(steps, step),
        "with a read by the host": repeated(steps, lambda: (step(), counter.get())),
        "while node": native.counted_loop(stream, count_down, counter, step).launch,
        "graphs of 100 steps": repeated(steps // 100, capture(stream, repeated(100, step)).launch),
        "one kernel": partial(advance, (1,), (BLOCK,), (x, np.int32(steps))),
    }
    return race(ways, lambda: (x.set(start), counter.fill(steps)), partial(require_equal, x, expected))


@probe
def bandwidth() -> str:
    """Reading and writing 1 GiB."""
    _, scalar, vector = use_new_stream(), kernel(ADD_ONE), kernel(VECTOR_COPY)
    x, out = cupy.ones((2, 2**28), "f4")
    ways = {
        "device copy": partial(out.data.copy_from_device_async, x.data, x.nbytes),
        "4 bytes a thread": partial(launch, scalar, x.size, np.int64(x.size), out, x),
        "16 bytes a thread": partial(launch, vector, x.size // 4, out, x),
    }

    def check(name: str) -> None:
        require_equal(cupy.stack([out.min(), out.max()]), 1 if name == "device copy" else 2, name)

    return race(ways, partial(out.fill, 0), check)


@probe
def compilation() -> str:
    """A new kernel each time, from source to its first result. The random constant defeats every cache."""
    x, random = cupy.zeros(N, "i8"), np.random.default_rng()
    state: dict[str, Any] = {}

    def ir() -> str:
        return elementwise_ir(f"%r = add i64 %a, {state['constant']}", "i8", ["i8"])

    def prepare() -> None:
        x.fill(0)
        state["constant"] = int(random.integers(2**40, 2**50))
        state["ptx"] = to_ptx(ir()).encode()

    def with_nvrtc() -> None:
        source = f'extern "C" __global__ void k(long long* x) {{ x[threadIdx.x] += {state["constant"]}LL; }}'
        cupy.RawKernel(source, "k")((1,), (BLOCK,), (x,))

    ways = {
        "from IR": lambda: launch(kernel(ir()), N, N, x, x),
        "from PTX": lambda: launch(load(state["ptx"]), N, N, x, x),
        "CuPy from C++": with_nvrtc,
    }
    return race(ways, prepare, lambda name: require_equal(x, state["constant"], name))
