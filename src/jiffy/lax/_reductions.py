"""Reductions along whole axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic import reductions
from jiffy.lax._hints import laid_out


def _axes(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, axes))


@fresh_results
def reduce_sum(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The sum over some axes, in the operand's dtype."""
    return laid_out(reductions.reduce_sum(operand, _axes(axes)), out_sharding)


@fresh_results
def reduce_prod(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The product over some axes."""
    return reductions.reduce_prod(operand, _axes(axes))


@fresh_results
def reduce_max(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The largest element over some axes."""
    return laid_out(reductions.reduce_max(operand, _axes(axes)), out_sharding)


@fresh_results
def reduce_min(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The smallest element over some axes."""
    return laid_out(reductions.reduce_min(operand, _axes(axes)), out_sharding)


@fresh_results
def reduce_and(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bitwise and over some axes."""
    return reductions.reduce_and(operand, _axes(axes))


@fresh_results
def reduce_or(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bitwise or over some axes."""
    return reductions.reduce_or(operand, _axes(axes))


@fresh_results
def reduce_xor(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bitwise exclusive or over some axes."""
    return reductions.reduce_xor(operand, _axes(axes))


def argmax(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first largest element along an axis, or of the first NaN."""
    return reductions.argmax_p.bind(operand, axes=_axes((axis,)), index_dtype=dtypes.canonicalize_dtype(index_dtype))


def argmin(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first smallest element along an axis, or of the first NaN."""
    return reductions.argmin_p.bind(operand, axes=_axes((axis,)), index_dtype=dtypes.canonicalize_dtype(index_dtype))
