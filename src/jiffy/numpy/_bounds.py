"""The check that `jiffy_check_bounds` puts on indices, in eager and compiled code alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.tracing import Effect, Primitive, is_readable


class BoundsCheckEffect(Effect):
    """The equation may raise an IndexError."""

    raises = True


_EFFECTS = frozenset([BoundsCheckEffect()])


def _raise_if_outside(index: np.ndarray, *, axis: int, size: int, lowest: int, line: str) -> list[Any]:
    outside = index[(index < lowest) | (index >= size)]
    if outside.size:
        raise IndexError(f"{line}: index {outside[0]} is out of bounds for axis {axis} with size {size}.")
    return []


def _batch(operands: Sequence[Array], dims: Sequence[int], **params: Any) -> tuple[list[Any], list[Any]]:
    return report_bounds.bind(*operands, **params), []


report_bounds = Primitive(
    "report_bounds",
    multiple_results=True,
    type_rule=lambda index, **params: [],
    evaluate=_raise_if_outside,
    effects=lambda *avals, **params: _EFFECTS,
    batch=_batch,
)


def check_in_bounds(index: Any, axis: int, size: int, allow_negative: bool) -> None:
    """Raise an IndexError if an integer array is out of range: now if it is known, and otherwise when it is."""
    lowest = -size if allow_negative else 0
    params: dict[str, Any] = {"axis": axis, "size": size, "lowest": lowest, "line": here()}
    if is_readable(index):
        _raise_if_outside(index, **params)
        return

    def report() -> None:
        report_bounds.bind(index, **params)

    # The test is compiled, so only a failure leaves native code. The report tests again, to find the index.
    lax.cond(((index < lowest) | (index >= size)).any(), report, lambda: None)
