"""A kernel with its grid and its windows: the parameters of the `pallas_call` primitive."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import DType, Shape, dtypes, flagged, split
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray, shaped
from jiffy._engine.primitives.basic.families import full, zeros

ID = shaped((), dtypes.int32)  # A position along one axis of a grid.
Grid = tuple[int | None, ...]  # None for an axis whose size is known only at run time.


class Role(enum.Enum):
    READ = "The kernel only reads it."
    WRITTEN = "The kernel writes it, and it is a result."
    SCRATCH = "The kernel writes it, and nobody else sees it."


class Window(NamedTuple):
    """How a kernel sees an array of `shape`: a block of `sizes` at a time. Only a ragged last block overhangs."""

    shape: Shape
    sizes: Shape
    role: Role


class Launch(NamedTuple):
    """The operands are the grid's run-time sizes, the arrays that steer the blocks, and the contents of each window.

    A scalar stands for contents that are all equal. The results are the final contents of the WRITTEN windows.
    """

    jaxpr: ClosedJaxpr  # From the ids and a block of each window to the blocks that it writes.
    corners: ClosedJaxpr  # From the ids and the steering arrays to where each block starts, axis by axis.
    grid: Grid
    windows: tuple[Window, ...]
    promised: int  # Along this many leading axes, the user says that no step needs another's scratch.

    @staticmethod
    def of(params: dict[str, Any]) -> Launch:
        return Launch(*[params[name] for name in Launch._fields])

    @property
    def params(self) -> dict[str, Any]:
        """`length` is how often the kernel runs, for whatever counts operations."""
        return self._asdict() | {"length": math.prod(size for size in self.grid if size is not None)}

    @property
    def writes(self) -> list[bool]:
        return [window.role is not Role.READ for window in self.windows]

    def having(self, role: Role) -> list[bool]:
        return [window.role is role for window in self.windows]

    def parts(self, operands: Sequence[Any]) -> list[list[Any]]:
        """The sizes, the steering arrays and the contents."""
        return split(operands, self.grid.count(None), len(self.corners.invars) - len(self.grid))

    def by_window(self, coordinates: Sequence[Any]) -> list[list[Any]]:
        return split(coordinates, *[len(window.shape) for window in self.windows])[:-1]

    def corners_of(self, flags: Sequence[bool]) -> list[Any]:
        """The outputs of `corners` for some of the windows."""
        return sum(flagged(flags, self.by_window(self.corners.outvars)), [])


def unwritten(dtype: DType, shape: Shape = ()) -> Array:
    """What a kernel finds where nothing has been put. It is meant to be noticed, and JAX's interpreter agrees."""
    aval: ShapedArray = shaped(shape, dtype)
    if dtypes.is_inexact(dtype):
        return full(aval, np.nan)
    return full(aval, dtypes.lowest(dtype)) if dtypes.kind(dtype) == "i" else zeros(aval)
