"""Running totals along an axis."""

from __future__ import annotations

from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic import cumulative


def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running sums, from the far end if `reverse`."""
    return cumulative.cumsum(operand, axis, reverse)


def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running products, from the far end if `reverse`."""
    return cumulative.cumprod(operand, axis, reverse)


def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running maxima, from the far end if `reverse`."""
    return cumulative.cummax(operand, axis, reverse)


def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running minima, from the far end if `reverse`."""
    return cumulative.cummin(operand, axis, reverse)
