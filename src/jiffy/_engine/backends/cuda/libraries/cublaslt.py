"""Matrix products by cuBLASLt, through nvmath-python's bindings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.cuda.libraries.jobs import Declined, Gemm, Matrices, Plan
from jiffy._engine.base import DType, dtypes

MOST_WORKSPACE_BYTES = 32 << 20  # What NVIDIA recommends from Hopper on.
ALIGNMENT = 16  # Of every buffer, and all that any kernel of the library asks for.

# The values of cudaDataType, cublasComputeType_t and cublasOperation_t.
DATA_TYPES = {
    "float32": 0, "float64": 1, "float16": 2, "int8": 3, "complex64": 4, "complex128": 5, "int32": 10, "bfloat16": 14,
    "float8_e4m3fn": 28, "float8_e5m2": 29,
}  # fmt: skip
_COMPUTE_TYPES, _COMPUTE_TF32 = {"float32": 68, "float64": 70, "int32": 72}, 77
_AS_IT_IS, _TRANSPOSED = 0, 1


def _alignment(x: Matrices, dtype: DType) -> int:
    steps = x.offset, x.strides[0] * (x.shape[0] > 1), max(x.strides[1:])
    return math.gcd(ALIGNMENT, *(step * dtype.itemsize for step in steps))


def _extent(x: Matrices, dtype: DType) -> int:
    return (x.offset + 1 + sum((n - 1) * step for n, step in zip(x.shape, x.strides))) * dtype.itemsize


class Products:
    needs = "nvmath-python"

    def __init__(self, runtime: Any) -> None:
        self.runtime, self.lt = runtime, runtime.module("nvmath.bindings.cublasLt")
        self.handle = self.lt.create()

    def _set(self, kind: str, owner: int, attribute: int, value: int) -> None:
        held = np.array(value, getattr(self.lt, f"get_{kind}_attribute_dtype")(attribute))
        getattr(self.lt, f"{kind}_set_attribute")(owner, attribute, held.ctypes.data, held.nbytes)

    def _layout(self, x: Matrices, dtype: DType, count: int) -> int:
        x, names = x if x.is_column_major else x.transposed(), self.lt.MatrixLayoutAttribute
        layout = self.lt.matrix_layout_create(DATA_TYPES[dtype.name], *x.shape[1:], x.strides[2])
        if count > 1:
            self._set("matrix_layout", layout, names.BATCH_COUNT, count)
            self._set("matrix_layout", layout, names.STRIDED_BATCH_OFFSET, x.strides[0])
        return layout

    def _operation(self, job: Gemm, sums: DType, factors: Sequence[Matrices]) -> int:
        lt, names = self.lt, self.lt.MatmulDescAttribute
        compute = _COMPUTE_TF32 if job.tf32 else _COMPUTE_TYPES[sums.name]
        operation = lt.matmul_desc_create(compute, DATA_TYPES[sums.name])
        for name, x in zip((names.TRANSA, names.TRANSB), factors):
            self._set("matmul_desc", operation, name, _AS_IT_IS if x.is_column_major else _TRANSPOSED)
        if epilogue := "_".join(part.upper() for part in ("relu", "bias") if part in job.epilogue):
            self._set("matmul_desc", operation, names.EPILOGUE, lt.Epilogue[epilogue])
        if "bias" in job.epilogue:  # Only its alignment matters to the choice of a kernel.
            self._set("matmul_desc", operation, names.BIAS_POINTER, ALIGNMENT)
        return operation

    def _choose(self, operation: int, layouts: Sequence[int], alignments: Sequence[int]) -> Any:
        lt, names = self.lt, self.lt.MatmulPreferenceAttribute
        preference, choice, count = lt.matmul_preference_create(), lt.MatmulHeuristicResult(1), np.zeros((), np.int32)
        self._set("matmul_preference", preference, names.MAX_WORKSPACE_BYTES, MOST_WORKSPACE_BYTES)
        # The other schemes round partial sums to the result's type.
        self._set("matmul_preference", preference, names.REDUCTION_SCHEME_MASK, lt.ReductionScheme.COMPUTE_TYPE)
        for letter, alignment in zip("ABCD", alignments):
            self._set("matmul_preference", preference, names[f"MIN_ALIGNMENT_{letter}_BYTES"], alignment)
        try:
            lt.matmul_algo_get_heuristic(self.handle, operation, *layouts, preference, 1, choice.ptr, count.ctypes.data)
        except lt.cuBLASLtError as error:
            raise Declined(str(error)) from None
        finally:
            lt.matmul_preference_destroy(preference)
        if not count:
            raise Declined("cuBLASLt has no kernel for it")
        return choice

    def _piece(self, job: Gemm, first: int, count: int) -> Plan:
        """Of `count` matrices of the batch. cuBLASLt writes columns, so it is asked for the transposed product."""
        order = 1, 0, 2, 2
        matrices, types = [job.matrices[n].transposed() for n in order], [job.types[n] for n in order]
        sums = dtypes.float32 if types[3].itemsize < 4 else types[3]
        operation = self._operation(job, sums, matrices[:2])
        layouts = [self._layout(x, dtype, count) for x, dtype in zip(matrices, types)]
        choice = self._choose(operation, layouts, list(map(_alignment, matrices, types)))
        starts = [(x.offset + first * x.strides[0]) * dtype.itemsize for x, dtype in zip(matrices, types)]
        places = {part: 2 + n for n, part in enumerate(job.epilogue)}
        alpha, beta, nbytes = np.array(1, sums), np.array("addend" in places, sums), int(choice.workspace_size)

        def run(addresses: Sequence[int], workspace: int) -> None:
            if "bias" in places:
                self._set("matmul_desc", operation, self.lt.MatmulDescAttribute.BIAS_POINTER, addresses[places["bias"]])
            chosen = addresses[1], addresses[0], addresses[places.get("addend", -1)], addresses[-1]
            a, b, c, d = ((address + start, layout) for address, start, layout in zip(chosen, starts, layouts))
            algorithm = choice.ptr  # It is the first member of the choice.
            rest = algorithm, workspace, nbytes, self.runtime.stream_address
            self.lt.matmul(self.handle, operation, alpha.ctypes.data, *a, *b, beta.ctypes.data, *c, *d, *rest)

        return Plan(run, nbytes)

    def _keeps_nans(self, job: Gemm, plan: Plan) -> bool:
        """NVIDIA does not say what its ReLU makes of a NaN, so the chosen kernel is tried on nothing else."""
        runtime, sizes = self.runtime, list(map(_extent, job.matrices, job.types))
        try:
            nans, result, workspace = map(runtime.allocate, (max(sizes), sizes[2], plan.workspace_bytes))
        except MemoryError:
            return False
        with runtime.namespace():
            runtime.view(nans.ptr, (max(sizes),), dtypes.uint8).fill(0xFF)
        plan.run([nans.ptr] * (2 + len(job.epilogue)) + [result.ptr], workspace.ptr)
        first = runtime.download(np.empty(1, job.types[2]), result.ptr + job.matrices[2].offset * job.types[2].itemsize)
        return bool(np.isnan(first).all())

    def plan(self, job: Gemm) -> Plan:
        count, most = job.matrices[2].shape[0], job.most_matrices
        pieces = [self._piece(job, first, min(most, count - first)) for first in range(0, count, most)]
        if "relu" in job.epilogue and not (len(pieces) == 1 and self._keeps_nans(job, pieces[0])):
            raise Declined("its ReLU may turn NaN into zero")

        def run(addresses: Sequence[int], workspace: int) -> None:
            for piece in pieces:
                piece.run(addresses, workspace)

        return Plan(run, max(piece.workspace_bytes for piece in pieces))
