"""Threads working together: shuffles, shared memory, barriers and atomics."""

from typing import Any

import cupy
import numpy as np

from .checks import probe, refusal, require, require_equal
from .ptx import BLOCK, THREAD_INDEX, evaluate, ir_type, kernel, launch

BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"
MAX_DYNAMIC_SHARED_BYTES = 8  # A CUfunction_attribute.


def _warp_sum(value: str, total: str) -> str:
    """IR that leaves the sum of the warp's float %value in every lane's %total."""
    lines = []
    for distance in (16, 8, 4, 2, 1):
        other, result = f"{total}.other{distance}", total if distance == 1 else f"{total}.{distance}"
        lines += [
            f"%{other} = call float @llvm.nvvm.shfl.sync.bfly.f32(i32 -1, float %{value}, i32 {distance}, i32 31)",
            f"%{result} = fadd float %{value}, %{other}",
        ]
        value = result
    return "\n".join(lines)


# Shuffles move 32 bits, so a wider value goes as two halves.
SWAP_DOUBLES = """
  %halves = bitcast double %a to <2 x i32>
  %low = extractelement <2 x i32> %halves, i32 0
  %high = extractelement <2 x i32> %halves, i32 1
  %low.other = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %low, i32 1, i32 31)
  %high.other = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %high, i32 1, i32 31)
  %one = insertelement <2 x i32> poison, i32 %low.other, i32 0
  %both = insertelement <2 x i32> %one, i32 %high.other, i32 1
  %r = bitcast <2 x i32> %both to double
"""


@probe
def warp_shuffles() -> str:
    x = np.random.default_rng(0).integers(1, 100, (16, 32)).astype("f4")
    require_equal(evaluate(_warp_sum("a", "r"), "f4", x.ravel()), np.repeat(x.sum(1), 32), "warp sum")
    up = evaluate("%r = call float @llvm.nvvm.shfl.sync.up.f32(i32 -1, float %a, i32 1, i32 0)", "f4", x.ravel())
    require_equal(up, np.hstack([x[:, :1], x[:, :-1]]).ravel(), "shuffle up")
    wide = x.astype("f8").ravel() / 7
    require_equal(evaluate(SWAP_DOUBLES, "f8", wide), wide.reshape(-1, 2)[:, ::-1].ravel(), "float64 shuffle")
    vote = "%p = fcmp ogt float %a, 50.0\n%r = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %p)"
    require_equal(evaluate(vote, "u4", x.ravel()), np.repeat((x > 50) @ 2 ** np.arange(32), 32), "ballot")
    return "butterfly sum, shuffle up, float64 in two halves and ballot are right"


# Divides each row of 1024 by its sum: a reduction and its consumer in one kernel, as in softmax.
NORMALISE_ROWS = f"""
@sums = internal addrspace(3) global [32 x float] undef, align 4
define ptx_kernel void @k(ptr %rows) #0 {{
  {THREAD_INDEX}
  %at = getelementptr float, ptr %rows, i64 %i
  %x = load float, ptr %at
  {_warp_sum("x", "partial")}
  %warp = lshr i32 %thread, 5
  %lane = and i32 %thread, 31
  %leads = icmp eq i32 %lane, 0
  br i1 %leads, label %publish, label %gather
publish:
  %mine = getelementptr float, ptr addrspace(3) @sums, i32 %warp
  store float %partial, ptr addrspace(3) %mine
  br label %gather
gather:
  {BARRIER}
  %theirs = getelementptr float, ptr addrspace(3) @sums, i32 %lane
  %other = load float, ptr addrspace(3) %theirs
  {_warp_sum("other", "total")}
  %r = fdiv float %x, %total
  store float %r, ptr %at
  ret void
}}"""


@probe
def block_reduction() -> str:
    x = np.random.default_rng(0).integers(1, 100, (2000, 1024)).astype("f4")
    rows = cupy.asarray(x)
    kernel(NORMALISE_ROWS)((len(x),), (1024,), (rows,))
    require_equal(rows, x / x.sum(1, keepdims=True), "normalised rows")
    return "shuffles, static shared memory and a barrier reduce 2000 rows of 1024 exactly"


# Reverses a block's elements through the shared words that end at %last.
REVERSE = f"""
@tile = external addrspace(3) global [0 x i32], align 16
define ptx_kernel void @k(ptr %data, i32 %last) {{
  {THREAD_INDEX}
  %at = getelementptr i32, ptr %data, i64 %i
  %x = load i32, ptr %at
  %put = sub i32 %last, %thread
  %to = getelementptr i32, ptr addrspace(3) @tile, i32 %put
  store i32 %x, ptr addrspace(3) %to
  {BARRIER}
  %start = sub i32 %last, {BLOCK - 1}
  %take = add i32 %start, %thread
  %from = getelementptr i32, ptr addrspace(3) @tile, i32 %take
  %y = load i32, ptr addrspace(3) %from
  store i32 %y, ptr %at
  ret void
}}"""


@probe
def dynamic_shared_memory() -> str:
    reverse = kernel(REVERSE)

    def run(size: int) -> None:
        data = cupy.arange(BLOCK, dtype=np.int32)
        reverse((1,), (BLOCK,), (data, np.int32(size // 4 - 1)), shared_mem=size)
        require_equal(data, np.arange(BLOCK)[::-1], f"{size} shared bytes")

    run(48 * 1024)
    refusal(cupy.cuda.driver.CUDADriverError, lambda: run(49 * 1024), "49 KiB")
    most = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
    cupy.cuda.driver.funcSetAttribute(reverse.ptr, MAX_DYNAMIC_SHARED_BYTES, most)
    run(most)
    return f"48 KiB works and 49 KiB is refused; {most // 1024} KiB works after funcSetAttribute"


def _scatter_ir(operation: str, dtype: Any) -> str:
    kind = ir_type(dtype)
    return f"""
define ptx_kernel void @k(ptr %bins, ptr %values) #0 {{
  {THREAD_INDEX}
  %from = getelementptr {kind}, ptr %values, i64 %i
  %x = load {kind}, ptr %from
  %bin = and i64 %i, 15
  %to = getelementptr {kind}, ptr %bins, i64 %bin
  %old = atomicrmw {operation} ptr %to, {kind} %x syncscope("device") monotonic
  ret void
}}"""


def _scatter(operation: str, values: np.ndarray) -> np.ndarray:
    """Combine element i into bin i % 16, starting from zero."""
    bins = cupy.zeros(16, values.dtype)
    launch(kernel(_scatter_ir(operation, values.dtype)), values.size, bins, cupy.asarray(values))
    return bins.get()


@probe
@np.errstate(invalid="ignore")
def atomics() -> str:
    random = np.random.default_rng(0)
    x = random.integers(-100, 100, (256, 16))
    for_integers = {"add": np.add, "min": np.minimum, "max": np.maximum, "xor": np.bitwise_xor}
    for_floats = {"fadd": np.add, "fmaximum": np.maximum, "fminimum": np.minimum}
    for code in ("i1", "i2", "i4", "i8", "f4", "f8"):
        values = x.astype(code)
        if code[0] == "f":
            values[100, 3] = np.nan
        for name, function in (for_floats if code[0] == "f" else for_integers).items():
            require_equal(_scatter(name, values), function.reduce(values, dtype=code, initial=0), f"{code} {name}")
    noise = random.normal(size=2**20).astype("f4")
    outcomes = len({_scatter("fadd", noise).tobytes() for _ in range(5)})
    require(outcomes > 1, "float sums came out the same every time")
    names = f"{', '.join(for_integers)} at 8 to 64 bits and {', '.join(for_floats)}"
    return f"{names} are right; 5 float sums of the same numbers gave {outcomes} results"
