"""cuBLAS, cuSOLVER and cuFFT: their results, and which of their calls a graph can hold."""

from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t
from functools import partial
from typing import Any

import cupy
import numpy as np

from . import native
from .checks import PROBES, probe, refusal, require, require_close
from .native import call, capture, created, use_new_stream
from .ptx import ADD_ONE, kernel, launch

FLOAT32, BFLOAT16 = 0, 14  # cudaDataType
COMPUTE_FLOAT32, COMPUTE_TF32 = 68, 77  # cublasComputeType_t
DEFAULT_ALGORITHM, LOWER, WITH_VECTORS = -1, 0, 1
WORKSPACE_BYTES = 32 * 2**20


class Blas:
    """A cuBLAS handle bound to one stream, with a workspace so that it never allocates inside a graph."""

    def __init__(self, stream: Any) -> None:
        self.handle, self.workspace = created("cublasCreate_v2"), cupy.empty(WORKSPACE_BYTES, "u1")
        call("cublasSetStream_v2", self.handle, stream)  # This forgets the workspace, so it comes first.
        call("cublasSetWorkspace_v2", self.handle, self.workspace, c_size_t(WORKSPACE_BYTES))

    def matmul(self, out: Any, a: Any, b: Any, compute: int = COMPUTE_FLOAT32) -> None:
        """out = a @ b for stacks of row-major matrices. A uint16 array holds bfloat16, and a stack of 1 is repeated."""

        def matrix(x: Any) -> tuple[Any, ...]:
            stride = x.shape[1] * x.shape[2] if len(x) > 1 else 0
            return x, BFLOAT16 if x.dtype == np.uint16 else FLOAT32, x.shape[2], c_int64(stride)

        # cuBLAS is column-major, so it is asked for the transpose, b.T @ a.T.
        (batch, m, n), k = out.shape, a.shape[2]
        operands = (byref(c_float(1)), *matrix(b), *matrix(a), byref(c_float(0)), *matrix(out))
        call("cublasGemmStridedBatchedEx", self.handle, 0, 0, n, m, k, *operands, batch, compute, DEFAULT_ALGORITHM)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


@probe
def batched_gemm() -> str:
    blas, a, b = Blas(use_new_stream()), _normal(8, 192, 256), _normal(8, 256, 320)
    out, exact = cupy.empty((8, 192, 320), "f4"), a.astype("f8") @ b
    blas.matmul(out, cupy.asarray(a), cupy.asarray(b[:1]))
    full = require_close(out, a.astype("f8") @ b[:1], 1e-6, "float32 with a stride of 0")
    blas.matmul(out, cupy.asarray(a), cupy.asarray(b), COMPUTE_TF32)
    tf32 = require_close(out, exact, 1e-3, "TF32")
    require(tf32 > 1e-5, "TF32 was as accurate as float32, so it was not used")

    def widened(words: np.ndarray) -> np.ndarray:
        return (words.astype("u4") << 16).view("f4").astype("f8")

    a, b = ((x.view("u4") >> 16).astype("u2") for x in (a, b))
    narrow, exact = cupy.empty(out.shape, "u2"), widened(a) @ widened(b)
    for result in (out, narrow):
        blas.matmul(result, cupy.asarray(a), cupy.asarray(b))
    mixed = require_close(out, exact, 1e-6, "bfloat16 to float32")
    half = require_close(widened(narrow.get()), exact, 4e-3, "bfloat16")
    return f"relative errors: float32 {full:.0e}, TF32 {tf32:.0e}, bfloat16 to float32 {mixed:.0e}, bfloat16 {half:.0e}"


@probe
def cupy_wrappers_during_capture() -> str:
    stream, x = use_new_stream(), cupy.eye(64, dtype="f4")
    found = []
    for what, action in {"matmul": lambda: x @ x, "cholesky": lambda: cupy.linalg.cholesky(x)}.items():
        action()
        found.append(f"{what}: {refusal(NotImplementedError, partial(capture, stream, action), what)}")
    return "; ".join(found)


@probe
def gemm_in_graphs() -> str:
    stream, add_one, count_down = use_new_stream(), kernel(ADD_ONE), kernel(native.COUNT_DOWN)
    blas, start, weights = Blas(stream), _normal(4, 128, 128), _normal(4, 128, 128) / 16
    x, w, product, counter = (
        cupy.asarray(start),
        cupy.asarray(weights),
        cupy.empty(start.shape, "f4"),
        cupy.ones(1, "i4"),
    )

    def step() -> None:
        blas.matmul(product, x, w, COMPUTE_TF32)
        launch(add_one, x.size, np.int64(x.size), x, product)

    graphs = {1: capture(stream, step), 5: native.counted_loop(stream, count_down, counter, step)}
    for steps, graph in graphs.items():
        x.set(start)
        counter.fill(steps)
        graph.launch()
        expected = start.astype("f8")
        for _ in range(steps):
            expected = expected @ weights + 1
        require_close(x, expected, 5e-3, f"{steps} steps")
    return "called through ctypes with no warm-up, GEMM and our kernel replay in a graph and in a while node"


@probe
def fft_in_graphs() -> str:
    from cupy.cuda import cufft

    stream, count_down, counter = use_new_stream(), kernel(native.COUNT_DOWN), cupy.zeros(1, "i4")
    for length in (1024, 1009, 2**18):  # A power of two, a prime, and one that takes several passes.
        signal = _normal(4, 2 * length).view("c8")
        x, out = cupy.zeros((2, *signal.shape), "c8")
        plan = cufft.Plan1d(length, cufft.CUFFT_C2C, len(signal))  # It owns its work area, so it must be kept.
        transform = partial(plan.fft, x, out, cufft.CUFFT_FORWARD)
        for graph in (capture(stream, transform), native.counted_loop(stream, count_down, counter, transform)):
            x.set(signal)
            out.fill(0)
            counter.fill(1)
            graph.launch()
            require_close(out, np.fft.fft(signal.astype("c16")), 1e-5, f"length {length}")
    return "CuPy's Plan1d, made beforehand, replays in a graph and in a while node at lengths 1024, 1009 and 2**18"


class Factorisation:
    """Buffers for factoring one float64 matrix in place. Each routine returns its call, and what to compare."""

    def __init__(self, stream: Any, n: int) -> None:
        self.stream, self.n, self.handle = stream, n, created("cusolverDnCreate")
        call("cusolverDnSetStream", self.handle, stream)
        # Symmetric, so that row and column order agree, and dominated by its diagonal, so that LU swaps no rows.
        noise = _normal(n, n).astype("f8")
        self.matrix = noise + noise.T + 4 * n * np.eye(n)
        self.a, self.vector, self.info = cupy.asarray(self.matrix), cupy.zeros(n), cupy.zeros(1, "i4")

    def _solver(self, name: str, query: tuple[Any, ...], arguments: Callable[[Any], tuple[Any, ...]]) -> Any:
        size = c_int()
        call(f"cusolverDnD{name}_bufferSize", self.handle, *query, byref(size))
        return partial(call, f"cusolverDnD{name}", self.handle, *arguments(cupy.empty(max(size.value, 1))))

    def _upper(self) -> np.ndarray:
        return np.triu(self.a.get().T)

    def potrf(self) -> tuple[Any, Any]:
        shared = (LOWER, self.n, self.a, self.n)
        run = self._solver("potrf", shared, lambda work: (*shared, work, work.size, self.info))
        return run, lambda: (np.tril(self.a.get().T), np.linalg.cholesky(self.matrix))

    def _lu_product(self) -> tuple[np.ndarray, np.ndarray]:
        return (np.tril(self.a.get().T, -1) + np.eye(self.n)) @ self._upper(), self.matrix

    def getrf(self) -> tuple[Any, Any]:
        shared, pivots = (self.n, self.n, self.a, self.n), cupy.zeros(self.n, "i4")
        return self._solver("getrf", shared, lambda work: (*shared, work, pivots, self.info)), self._lu_product

    def geqrf(self) -> tuple[Any, Any]:
        shared = (self.n, self.n, self.a, self.n)
        run = self._solver("geqrf", shared, lambda work: (*shared, self.vector, work, work.size, self.info))
        return run, lambda: (self._upper().T @ self._upper(), self.matrix @ self.matrix)

    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        return np.sort(self.vector.get()), np.linalg.eigvalsh(self.matrix)

    def syevd(self) -> tuple[Any, Any]:
        shared = (WITH_VECTORS, LOWER, self.n, self.a, self.n, self.vector)
        return self._solver("syevd", shared, lambda work: (*shared, work, work.size, self.info)), self._spectrum

    def syevjBatched(self) -> tuple[Any, Any]:
        shared = (WITH_VECTORS, LOWER, self.n, self.a, self.n, self.vector)
        batch = (created("cusolverDnCreateSyevjInfo"), 1)
        run = self._solver("syevjBatched", shared + batch, lambda work: (*shared, work, work.size, self.info, *batch))
        return run, self._spectrum

    def gesvd(self) -> tuple[Any, Any]:
        n, (u, vt) = self.n, cupy.zeros((2, self.n, self.n))
        shared = (ord("A"), ord("A"), n, n, self.a, n, self.vector, u, n, vt, n)
        return self._solver("gesvd", (n, n), lambda work: (*shared, work, work.size, None, self.info)), self._spectrum

    def gesvdjBatched(self) -> tuple[Any, Any]:
        n, (u, v) = self.n, cupy.zeros((2, self.n, self.n))
        shared = (WITH_VECTORS, n, n, self.a, n, self.vector, u, n, v, n)
        batch = (created("cusolverDnCreateGesvdjInfo"), 1)
        run = self._solver("gesvdjBatched", shared + batch, lambda work: (*shared, work, work.size, self.info, *batch))
        return run, self._spectrum

    def getrfBatched(self) -> tuple[Any, Any]:
        self.blas, addresses = Blas(self.stream), cupy.array([self.a.data.ptr], "u8")
        arguments = (self.n, addresses, self.n, cupy.zeros(self.n, "i4"), self.info, 1)
        return partial(call, "cublasDgetrfBatched", self.blas.handle, *arguments), self._lu_product

    def trsm(self) -> tuple[Any, Any]:
        self.blas, n = Blas(self.stream), self.n
        arguments = (0, LOWER, 0, 0, n, n, byref(c_double(1)), cupy.asarray(self.matrix), n, self.a, n)
        run = partial(call, "cublasDtrsm_v2", self.blas.handle, *arguments)
        return run, lambda: (np.tril(self.matrix) @ self.a.get().T, self.matrix)


# How each routine may run, at the sizes tried. Those that wait for the device cannot be captured.
DIRECT, GRAPH, LOOP = "directly", "in a graph", "in a while node"
ROUTINES = {
    "potrf": {32: LOOP, 1024: LOOP},
    "getrf": {32: LOOP, 1024: LOOP},
    "geqrf": {32: LOOP, 1024: LOOP},
    "syevd": {32: DIRECT, 1024: DIRECT},
    "syevjBatched": {32: LOOP},
    "gesvd": {32: DIRECT, 1024: DIRECT},
    "gesvdjBatched": {32: LOOP},
    "getrfBatched": {32: LOOP},
    "trsm": {32: LOOP, 1024: LOOP},
}


def _furthest_use(name: str, n: int) -> tuple[str, str]:
    """Run a routine directly, in a graph, then in a while node. Return the last that works, and what stopped it."""
    stream, count_down, counter = use_new_stream(), kernel(native.COUNT_DOWN), cupy.ones(1, "i4")
    problem = Factorisation(stream, n)
    run, compared = getattr(problem, name)()
    builders = {
        DIRECT: lambda: run,
        GRAPH: lambda: capture(stream, run).launch,
        LOOP: lambda: native.counted_loop(stream, count_down, counter, run).launch,
    }
    reached = ""
    for use, build in builders.items():
        try:
            start = build()
        except RuntimeError as error:
            return reached, f" ({use}: {error})"
        problem.a.set(problem.matrix)
        problem.vector.fill(0)
        start()
        require_close(*compared(), 1e-11, f"{name} of size {n} {use}")
        require(problem.info.item() == 0, f"{name} of size {n} {use} reported failure")
        reached = use
    return reached, ""


def _factorisation_probe(name: str) -> str:
    outcomes = {n: _furthest_use(name, n) for n in ROUTINES[name]}
    summary = "; ".join(f"size {n} is right {use}{obstacle}" for n, (use, obstacle) in outcomes.items())
    require({n: use for n, (use, _) in outcomes.items()} == ROUTINES[name], f"expected {ROUTINES[name]}, but {summary}")
    return summary


PROBES.update({f"libraries.{name}": partial(_factorisation_probe, name) for name in ROUTINES})
