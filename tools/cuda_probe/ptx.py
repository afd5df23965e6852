"""LLVM IR text to PTX to a kernel that CuPy launches. No part of the CUDA toolkit is involved."""

from typing import Any

import cupy
import llvmlite.binding as llvm
import numpy as np

BLOCK = 256

# Kernels carry the attribute group #0. NVPTX can flush float32 subnormals only.
FLUSH_TO_ZERO = 'attributes #0 = { "denormal-fp-math-f32"="preserve-sign,preserve-sign" }'

# Defines %thread and %block (i32), and %i (i64), the thread's place in a one-dimensional grid.
THREAD_INDEX = """
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %width = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %first = mul i32 %block, %width
  %i.narrow = add i32 %first, %thread
  %i = zext i32 %i.narrow to i64
"""


def to_ptx(ir: str, features: str = "") -> str:
    """Code generation alone, with no optimiser pass. The driver compiles PTX for sm_80 for any later card too."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    machine = target.create_target_machine(cpu="sm_80", features=features, opt=2)
    module = llvm.parse_assembly(f'target triple = "{target.triple}"\n{ir}\n{FLUSH_TO_ZERO}')
    module.data_layout = str(machine.target_data)
    module.verify()
    return machine.emit_assembly(module)


def load(image: bytes) -> Any:
    """The kernel named `k` in PTX text or a cubin. It keeps its module alive."""
    module = cupy.cuda.Module()
    module.load(image)
    return module.get_function("k")


def kernel(ir: str, features: str = "") -> Any:
    return load(to_ptx(ir, features).encode())


def launch(function: Any, threads: int, *args: Any) -> None:
    """Launch at least `threads` threads on the current stream."""
    function((-(-threads // BLOCK),), (BLOCK,), args)


def ir_type(dtype: Any) -> str:
    dtype = np.dtype(dtype)
    return {"f4": "float", "f8": "double"}.get(dtype.str[1:], f"i{8 * dtype.itemsize}")


def elementwise_ir(body: str, result: Any, operands: list[Any], extra: str = "") -> str:
    """A kernel (n, out, a, b, c) around `body`, which computes %r from %a, %b and %c, of the given dtypes."""
    named = list(zip("abc", map(ir_type, operands)))
    parameters = "".join(f", ptr %{name}.all" for name, _ in named)
    loads = "".join(
        f"%{name}.at = getelementptr {kind}, ptr %{name}.all, i64 %i\n%{name} = load {kind}, ptr %{name}.at\n"
        for name, kind in named
    )
    return f"""{extra}
define ptx_kernel void @k(i64 %n, ptr %out{parameters}) #0 {{
  {THREAD_INDEX}
  %inside = icmp ult i64 %i, %n
  br i1 %inside, label %work, label %done
work:
  {loads}
  {body}
  %out.at = getelementptr {ir_type(result)}, ptr %out, i64 %i
  store {ir_type(result)} %r, ptr %out.at
  br label %done
done:
  ret void
}}"""


def apply(function: Any, result: Any, *operands: np.ndarray) -> np.ndarray:
    """Run a kernel from `elementwise_ir` on host arrays."""
    out = cupy.empty(operands[0].size, result)
    launch(function, out.size, np.int64(out.size), out, *map(cupy.asarray, operands))
    return out.get()


def evaluate(body: str, result: Any, *operands: np.ndarray, extra: str = "") -> np.ndarray:
    return apply(kernel(elementwise_ir(body, result, [x.dtype for x in operands], extra)), result, *operands)


# out = a + 1 in float32, for the probes that only need some kernel.
ADD_ONE = elementwise_ir("%r = fadd float %a, 1.0", "f4", ["f4"])
