"""What a program can ask of NVIDIA's libraries, as plain data, and the step of a schedule that asks it.

The compiler offers each job to a `Planner`, and takes another route if that declines. A call's last result is the
library's workspace, which so shares the arena with the other temporaries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import ml_dtypes
import numpy as np

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.core import Primitive, ShapedArray, shaped

LARGEST_INT = 2**31 - 1  # The libraries count rows, columns and matrices in C's `int`.
LARGEST_JACOBI = 32  # The side of the matrices that cuSOLVER's batched Jacobi methods are made for.
WORKSPACE_ALIGNMENT = 256
E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
HALVES = np.dtype(ml_dtypes.bfloat16), dtypes.float16


class Declined(Exception):
    """A library will not do a job. The argument says why."""


class Plan(NamedTuple):
    """`run(addresses, workspace)` queues the job. The addresses are those of the operands and then the results."""

    run: Callable[[Sequence[int], int], None]
    workspace_bytes: int


@dataclass(frozen=True)
class Job:
    library: ClassVar[str]

    @property
    def calls(self) -> int:
        """How often the library is entered."""
        return 1

    @property
    def can_be_recorded(self) -> bool:
        """Whether it can be part of a CUDA graph."""
        return True


class Planner(Protocol):
    def workspace_bytes(self, job: Job) -> int:
        """Raises `Declined`."""


class Routine(Primitive):
    """The primitive of a `Call` whose parameter `job` says what to do."""

    multiple_results = True

    def type_rule(self, *avals: Any, **params: Any) -> list[ShapedArray]:
        return list(params["results"])

    def evaluate(self, *values: Any, **params: Any) -> Any:  # type: ignore[override]
        raise NotImplementedError(f"{self.name} runs only on a GPU.")


ROUTINES = {name: Routine(name) for name in ("cuBLAS", "cuBLASLt", "cuDNN", "cuSOLVER")}


def workspace(planner: Planner, job: Job) -> ShapedArray:
    """With room to align it. Raises `Declined`."""
    return shaped((planner.workspace_bytes(job) + WORKSPACE_ALIGNMENT,), dtypes.uint8)


class Matrices(NamedTuple):
    """Element (b, i, j) is word `offset + b * strides[0] + i * strides[1] + j * strides[2]`."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def transposed(self) -> Matrices:
        return Matrices(self.offset, *((x[0], x[2], x[1]) for x in (self.shape, self.strides)))

    @property
    def is_column_major(self) -> bool:
        return self.strides[1] == 1 and self.strides[2] >= self.shape[1]


@dataclass(frozen=True)
class Gemm(Job):
    """(a, b, *epilogue's operands) to a @ b, which is row-major.

    The `epilogue` has any of "bias", which is added to each row, "addend", which is laid out as the result is, and
    last "relu".
    """

    library = "cuBLASLt"
    most_matrices: ClassVar[int] = 65535

    matrices: tuple[Matrices, Matrices, Matrices]
    types: tuple[DType, DType, DType]
    tf32: bool = False
    epilogue: tuple[str, ...] = ()

    @property
    def calls(self) -> int:
        return -(-self.matrices[2].shape[0] // self.most_matrices)


@dataclass(frozen=True)
class Convolve(Job):
    """Two of an image, filters and their correlation, in that order, to the third or to its gradient.

    All three have their features last. `unknown` is the position of the result, and `padding` is on both sides.
    """

    library = "cuDNN"

    shapes: tuple[Shape, Shape, Shape]
    unknown: int
    dtype: DType
    strides: Shape
    dilation: Shape
    padding: Shape
    tf32: bool


@dataclass(frozen=True)
class Attend(Job):
    """(query, key, value, bias?, query lengths?, key lengths?) to the result and each row's logsumexp.

    Backward, those two and the result's cotangent are operands as well, and the results are three cotangents. A query
    sees the keys from `before` it to `after` it, with None for no limit. The logsumexp is (batch, heads, queries).
    """

    library = "cuDNN"

    query: Shape
    key: Shape
    dtype: DType
    scale: float
    before: int | None
    after: int | None
    bias: Shape | None
    has_lengths: bool
    is_backward: bool


@dataclass(frozen=True)
class Factorise(Job):
    """A LAPACK `routine` on `count` column-major matrices. Its first result starts as a copy of its last operand.

    routine  operands  results                   options
    potrf    a         upper factor, info
    trsm     a, b      solution                  side, triangle, operation and diagonal, as cuBLAS numbers them
    getrf    a         factors, pivots, info
    geqrf    a         reflectors, scales, info
    syevd    a         vectors, values, info     whether vectors are wanted
    gesvd    a         scrap, s, u, v, info      "N", "S" or "A". A batched call gives V, and the others its adjoint.
    """

    most_spectra: ClassVar[int] = 16384  # Xsyev's batches are reported to fail from about twice this.

    routine: str
    dtype: DType
    count: int
    rows: int
    columns: int
    is_batched: bool
    options: tuple[Any, ...] = ()

    @property
    def library(self) -> str:  # type: ignore[override]
        is_blas = self.routine == "trsm" or (self.is_batched and self.routine in ("getrf", "geqrf"))
        return "cuBLAS" if is_blas else "cuSOLVER"

    @property
    def per_call(self) -> int:
        """How many matrices the library gets at a time."""
        if self.is_batched and self.routine == "syevd" and self.rows > LARGEST_JACOBI:
            return min(self.count, self.most_spectra, LARGEST_INT // self.rows**2)
        return self.count if self.is_batched else 1

    @property
    def calls(self) -> int:
        return -(-self.count // self.per_call)

    @property
    def can_be_recorded(self) -> bool:
        return self.library == "cuBLAS"  # cuSOLVER does not promise it.


class Documented(NamedTuple):
    """Plans with no card, by what NVIDIA documents for an architecture. It cannot know the workspaces."""

    architecture: int = 90

    def workspace_bytes(self, job: Job) -> int:
        if isinstance(job, Gemm) and job.types[0] in (E4M3, E5M2) and self.architecture < 89:
            raise Declined("8-bit floats need sm_89")
        if isinstance(job, Attend) and job.query[3] > (256 if self.architecture == 90 else 128):
            raise Declined("the heads have too many features")
        return 0


WITH_NO_CARD = Documented()
