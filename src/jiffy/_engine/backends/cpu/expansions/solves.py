"""A triangular solve with many right-hand sides, as a stack of narrower ones that threads share."""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.backends.cpu.lapack.recipes import WORTH_OPENBLAS_THREADS
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import batch_at, move_axis
from jiffy._engine.primitives.linalg.triangular import triangular_solve_p

SMALLEST_ORDER, FEWEST_SIDES = 24, 64  # With less of either, moving the pieces costs about what solving them does.
WORK_PER_PIECE = 400_000  # Multiplications.


def expand_triangular_solve(target: CpuTarget, a: Array, b: Array, **params: Any) -> Any:
    axis, order = int(params["left_side"]), a.shape[-1]
    if b.ndim > 2 or order < SMALLEST_ORDER or (work := order * b.size) >= WORTH_OPENBLAS_THREADS:
        return NotImplemented
    sides = b.shape[axis]
    # Each piece has its own copy of the triangle.
    most = min(sides // max(FEWEST_SIDES, order // 2), work // WORK_PER_PIECE, target.enough_shares)
    if most < 2:
        return NotImplemented
    pieces = 1 << most.bit_length() - 1
    size = math.ceil(sides / pieces)
    padded = views.pad(b, 0, [(0, (pieces * size - sides) * (n == axis), 0) for n in range(2)])
    stack = move_axis(views.reshape(padded, (*b.shape[:axis], pieces, size, *b.shape[axis + 1 :])), axis, 0)
    solved = triangular_solve_p.bind(batch_at(a, None, pieces), stack, **params)
    return views.slice_axis(views.reshape(move_axis(solved, 0, axis), padded.shape), axis, 0, sides)
