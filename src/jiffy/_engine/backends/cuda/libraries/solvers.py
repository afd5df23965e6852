"""Factorisations and triangular solves by cuBLAS and cuSOLVER, through nvmath-python's bindings.

Each routine reports failure in the card's memory, where a kernel reads it, so nothing here waits for the card.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.libraries.cublaslt import DATA_TYPES
from jiffy._engine.backends.cuda.libraries.jobs import LARGEST_JACOBI, Declined, Factorise, Plan
from jiffy._engine.base import dtypes
from jiffy._engine.primitives.linalg.family import routine_name

BLAS_WORKSPACE_BYTES = 32 << 20  # With one of its own, cuBLAS never allocates while a graph is being recorded.
_UPPER, _POINTER_BYTES, _INT_BYTES = 1, 8, 4

# Batched routines take a table of addresses. A launch has only pointers for parameters, so the numbers come as such.
TABULATE = f"""
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
define ptx_kernel void @tabulate(ptr %table, ptr %first, ptr %step, ptr %count) #0 {{
%thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
%before = mul i32 %block, {GPU.block}
%narrow = add i32 %before, %thread
%number = zext i32 %narrow to i64
%limit = ptrtoint ptr %count to i64
%inside = icmp ult i64 %number, %limit
br i1 %inside, label %write, label %done
write:
%bytes = ptrtoint ptr %step to i64
%offset = mul i64 %number, %bytes
%address = getelementptr i8, ptr %first, i64 %offset
%entry = getelementptr ptr, ptr %table, i64 %number
store ptr %address, ptr %entry
br label %done
done:
ret void
}}
attributes #0 = {{ nounwind }}
"""

Piece = Callable[..., None]  # Takes the addresses of some matrices' operands and results, their count and a workspace.


class Solvers:
    """The method named as a job's routine gives a `Piece`, its workspace, and the bytes per matrix of each array."""

    needs = "nvmath-python"

    def __init__(self, runtime: Any) -> None:
        self.runtime, self.kernels = runtime, runtime.load(TABULATE)
        self.blas, self.dense = (runtime.module(f"nvmath.bindings.{name}") for name in ("cublas", "cusolverDn"))
        self.refusals = runtime.module("nvmath.bindings.cusolver").cuSOLVERError, RuntimeError
        self.blas_handle, self.dense_handle = self.blas.create(), self.dense.create()
        self.blas_workspace = runtime.allocate(BLAS_WORKSPACE_BYTES)
        self.blas.set_stream(self.blas_handle, runtime.stream_address)  # This forgets any workspace.
        self.blas.set_workspace(self.blas_handle, self.blas_workspace.ptr, BLAS_WORKSPACE_BYTES)
        self.dense.set_stream(self.dense_handle, runtime.stream_address)

    def _blas(self, job: Factorise, suffix: str = "") -> Callable[..., Any]:
        return partial(getattr(self.blas, routine_name(job.routine, job.dtype) + suffix), self.blas_handle)

    def _dense(self, job: Factorise, suffix: str = "") -> Callable[..., Any]:
        name = routine_name(job.routine, job.dtype)
        name = name.removesuffix("d") if job.routine == "syevd" and suffix.startswith("j") else name
        return partial(getattr(self.dense, name + suffix), self.dense_handle)

    def _tabulator(self, job: Factorise) -> Callable[[int, int, int, int], int]:
        """A function that fills the workspace's table of this number, and gives its address."""
        launch = self.kernels("tabulate", -(-job.count // GPU.block), GPU.block)

        def tabulate(workspace: int, number: int, first: int, step: int) -> int:
            table = workspace + number * job.count * _POINTER_BYTES
            launch([table, first, step, job.count])
            return table

        return tabulate

    def potrf(self, job: Factorise, size: int) -> tuple[Piece, int, Sequence[int]]:
        n, steps = job.rows, (size, _INT_BYTES)
        if job.is_batched:
            factor, tabulate = self._dense(job, "_batched"), self._tabulator(job)

            def batched(a: int, info: int, count: int, work: int) -> None:
                factor(_UPPER, n, tabulate(work, 0, a, size), n, info, count)

            return batched, job.count * _POINTER_BYTES, steps
        factor, words = self._dense(job), self._dense(job, "_buffer_size")(_UPPER, n, 0, n)
        return lambda a, info, _, work: factor(_UPPER, n, a, n, work, words, info), words * job.dtype.itemsize, steps

    def trsm(self, job: Factorise, size: int) -> tuple[Piece, int, Sequence[int]]:
        m, n, one = job.rows, job.columns, np.array(1, job.dtype)
        order = n if job.options[0] else m
        steps = order * order * job.dtype.itemsize, size
        if not job.is_batched:
            solve = self._blas(job)
            return lambda a, b, *_: solve(*job.options, m, n, one.ctypes.data, a, order, b, m), 0, steps
        solve, tabulate = self._blas(job, "_batched"), self._tabulator(job)

        def batched(a: int, b: int, count: int, work: int) -> None:
            a, b = tabulate(work, 0, a, steps[0]), tabulate(work, 1, b, size)
            solve(*job.options, m, n, one.ctypes.data, a, order, b, m, count)

        return batched, 2 * job.count * _POINTER_BYTES, steps

    def getrf(self, job: Factorise, size: int) -> tuple[Piece, int, Sequence[int]]:
        m, n = job.rows, job.columns
        steps = size, min(m, n) * _INT_BYTES, _INT_BYTES
        if job.is_batched:
            factor, tabulate = self._blas(job, "_batched"), self._tabulator(job)

            def batched(a: int, pivots: int, info: int, count: int, work: int) -> None:
                factor(n, tabulate(work, 0, a, size), n, pivots, info, count)

            return batched, job.count * _POINTER_BYTES, steps
        factor, nbytes = self._dense(job), self._dense(job, "_buffer_size")(m, n, 0, m) * job.dtype.itemsize
        return lambda a, pivots, info, _, work: factor(m, n, a, m, work, pivots, info), nbytes, steps

    def geqrf(self, job: Factorise, size: int) -> tuple[Piece, int, Sequence[int]]:
        m, n = job.rows, job.columns
        steps = size, min(m, n) * job.dtype.itemsize, _INT_BYTES
        if job.is_batched:
            factor, tabulate = self._blas(job, "_batched"), self._tabulator(job)
            bad_argument = np.zeros((), np.int32)  # This routine alone reports to the host's memory.

            def batched(a: int, scales: int, _: int, count: int, work: int) -> None:
                a, scales = tabulate(work, 0, a, size), tabulate(work, 1, scales, steps[1])
                factor(m, n, a, m, scales, bad_argument.ctypes.data, count)

            return batched, 2 * job.count * _POINTER_BYTES, steps
        factor, words = self._dense(job), self._dense(job, "_buffer_size")(m, n, 0, m)
        nbytes = words * job.dtype.itemsize
        return lambda a, scales, info, _, work: factor(m, n, a, m, scales, work, words, info), nbytes, steps

    def syevd(self, job: Factorise, size: int) -> tuple[Piece, int, Sequence[int]]:
        n, real, dense = job.rows, dtypes.to_real(job.dtype), self.dense
        head, steps = (int(job.options[0]), _UPPER, n), (size, n * real.itemsize, _INT_BYTES)
        if not job.is_batched:
            solve, words = self._dense(job), self._dense(job, "_buffer_size")(*head, 0, n, 0)
            nbytes = words * job.dtype.itemsize
            return lambda a, values, info, _, work: solve(*head, a, n, values, work, words, info), nbytes, steps
        if n <= LARGEST_JACOBI:
            solve, options = self._dense(job, "j_batched"), dense.create_syevj_info()
            words = self._dense(job, "j_batched_buffer_size")(*head, 0, n, 0, options, job.count)

            def by_rotations(a: int, values: int, info: int, count: int, work: int) -> None:
                solve(*head, a, n, values, work, words, info, options, count)

            return by_rotations, words * job.dtype.itemsize, steps
        start = self.dense_handle, dense.create_params(), *head
        whole, part = DATA_TYPES[job.dtype.name], DATA_TYPES[real.name]
        counts = {job.per_call, job.count % job.per_call} - {0}
        needs = [dense.xsyev_batched_buffer_size(*start, whole, 0, n, part, 0, whole, count) for count in counts]
        nbytes, on_host = max(need[0] for need in needs), np.empty(max(need[1] for need in needs), np.uint8)

        def batched(a: int, values: int, info: int, count: int, work: int) -> None:
            room = work, nbytes, on_host.ctypes.data, on_host.size
            dense.xsyev_batched(*start, whole, a, n, part, values, whole, *room, info, count)

        return batched, nbytes, steps

    def gesvd(self, job: Factorise, size: int) -> tuple[Piece, int, Sequence[int]]:
        m, n, (wanted,), word = job.rows, job.columns, job.options, job.dtype.itemsize
        of_u, of_v = m * {"N": 0, "S": n, "A": m}[wanted] * word, n * n * (wanted != "N") * word
        steps = size, n * dtypes.to_real(job.dtype).itemsize, of_u, of_v, _INT_BYTES
        if job.is_batched:
            solve, options = self._dense(job, "j_batched"), self.dense.create_gesvdj_info()
            head = int(wanted != "N"), m, n
            words = self._dense(job, "j_batched_buffer_size")(*head, 0, m, 0, 0, m, 0, n, options, job.count)

            def batched(a: int, s: int, u: int, v: int, info: int, count: int, work: int) -> None:
                solve(*head, a, m, s, u, m, v, n, work, words, info, options, count)

            return batched, words * word, steps
        solve, words = self._dense(job), self._dense(job, "_buffer_size")(m, n)

        def single(a: int, s: int, u: int, vh: int, info: int, _: int, work: int) -> None:
            solve(ord(wanted), ord(wanted), m, n, a, m, s, u, m, vh, n, work, words, 0, info)

        return single, words * word, steps

    def plan(self, job: Factorise) -> Plan:
        size = job.rows * job.columns * job.dtype.itemsize
        try:
            piece, nbytes, steps = getattr(self, job.routine)(job, size)
        except self.refusals as error:
            raise Declined(str(error)) from None
        if nbytes < 0:
            raise Declined("the size of its workspace has wrapped round")
        last, count, per_call = int(job.routine == "trsm"), job.count, job.per_call

        def run(addresses: Sequence[int], workspace: int) -> None:
            self.runtime.copy(addresses[last + 1], addresses[last], count * size)
            arrays = *addresses[:last], *addresses[last + 1 :]
            for first in range(0, count, per_call):
                piece(*(at + first * step for at, step in zip(arrays, steps)), min(per_call, count - first), workspace)

        return Plan(run, nbytes)
