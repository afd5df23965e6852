"""Loading PTX and passing arguments."""

import multiprocessing
import os

import cupy
import numpy as np

from .checks import probe, refusal, require, require_equal
from .ptx import THREAD_INDEX, elementwise_ir, kernel, launch, to_ptx


def _store_parameters(types: list[str]) -> str:
    """A kernel that writes each of its scalar parameters to an 8-byte slot."""
    parameters = "".join(f", {kind} %p{n}" for n, kind in enumerate(types))
    stores = "".join(
        f"%at{n} = getelementptr i64, ptr %out, i64 {n}\nstore {kind} %p{n}, ptr %at{n}\n"
        for n, kind in enumerate(types)
    )
    return f"define ptx_kernel void @k(ptr %out{parameters}) {{\n{stores}ret void\n}}"


@probe
def scalar_arguments() -> str:
    values = [np.int8(-3), np.float64(np.pi), np.uint16(65000), np.float32(1.5), np.bool_(True), np.int64(-(2**40))]
    out = cupy.zeros((len(values), 8), np.uint8)
    kernel(_store_parameters(["i8", "double", "i16", "float", "i8", "i64"]))((1,), (1,), (out, *values))
    for slot, value in zip(out.get(), values):
        require_equal(slot.view(value.dtype)[0], value, f"{value.dtype} argument")
    kernel(_store_parameters(["float"]))((1,), (1,), (out, 1.5))
    require_equal(out.get()[0].view(np.float32)[0], 0.0, "the low half of a Python float")
    return "NumPy scalars of mixed widths arrive intact; a Python 1.5 given for a float arrives as 0.0, with no error"


@probe
def pointer_arguments() -> str:
    copy = kernel(elementwise_ir("%r = add i32 %a, 0", "i4", ["i4"]))
    x, out = cupy.arange(2000, dtype=np.int32), cupy.zeros(1000, np.int32)
    for what, argument, start in [("view", x[7:], 7), ("address", np.uint64(x.data.ptr + 12), 3), ("step", x[::2], 0)]:
        launch(copy, 1000, np.int64(1000), out, argument)
        require_equal(out, np.arange(1000) + start, what)
    return "an array, or a uint64 address, passes as a bare pointer; strides are dropped silently"


@probe
def launch_limits() -> str:
    def run(count: int, features: str) -> None:
        out = cupy.zeros(count - 1, np.int64)
        kernel(_store_parameters(["i64"] * out.size), features)((1,), (1,), (out, *np.arange(out.size)))
        require_equal(out, np.arange(out.size), f"{count} parameters")

    error = cupy.cuda.driver.CUDADriverError
    run(512, "")
    too_many = refusal(error, lambda: run(600, ""), "600 parameters")
    run(4095, "+ptx81")
    nothing = kernel("define ptx_kernel void @k() {\nret void\n}")
    for grid, block in [((0,), (1,)), ((1, 65536), (1,)), ((1,), (1025,))]:
        refusal(error, lambda: nothing(grid, block, ()), f"grid {grid} of {block}")  # noqa: B023
    nothing((1, 65535), (1024,), ())
    cupy.cuda.Device().synchronize()
    return (
        f"512 8-byte parameters work, 600 give {too_many}, 4095 work with +ptx81; "
        "an empty grid, a grid 65536 high and 1025 threads are refused, and the next launch works"
    )


VECTOR_COPY = f"""
define ptx_kernel void @k(ptr noalias %out, ptr noalias readonly %in) #0 {{
  {THREAD_INDEX}
  %from = getelementptr <4 x float>, ptr %in, i64 %i
  %to = getelementptr <4 x float>, ptr %out, i64 %i
  %x = load <4 x float>, ptr %from, align 16
  %y = fadd <4 x float> %x, splat (float 1.0)
  store <4 x float> %y, ptr %to, align 16
  ret void
}}"""


@probe
def vector_access() -> str:
    def accesses(ir: str) -> list[str]:
        return [word for word in to_ptx(ir).split() if word.startswith(("ld.global", "st.global"))]

    wide, narrow = accesses(VECTOR_COPY), accesses(VECTOR_COPY.replace("align 16", "align 4"))
    require((len(wide), len(narrow)) == (2, 8), f"the accesses are {wide} and {narrow}")
    x, out = cupy.arange(4096, dtype=np.float32), cupy.empty(4096, np.float32)
    launch(kernel(VECTOR_COPY), 1024, out, x)
    require_equal(out, np.arange(4096) + 1, "vector add")
    return f"`align 16` gives {' and '.join(wide)}; `align 4` gives four of each"


def _compile_sine() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    to_ptx(elementwise_ir("%r = call float @llvm.sin.f32(float %a)", "f4", ["f4"]))


@probe
def no_c_library() -> str:
    process = multiprocessing.get_context("spawn").Process(target=_compile_sine)
    process.start()
    process.join()
    require(process.exitcode == -6, f"compiling llvm.sin ended with status {process.exitcode}, not SIGABRT")
    ir = elementwise_ir("%r = call double @sin(double %a)", "f8", ["f8"], "declare double @sin(double)")
    error = refusal(cupy.cuda.driver.CUDADriverError, lambda: kernel(ir), "a call to sin")
    return f"llvm.sin aborts the process; a call to sin gives {error} at load"
