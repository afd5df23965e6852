"""Gather and scatter."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import alike
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.primitives.indices.index_layout import (
    FILL_OR_DROP,
    PROMISE_IN_BOUNDS,
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
)
from jiffy.lax._hints import laid_out


def _as_tuples(kind: Any, numbers: Any) -> Any:
    return kind(*[tuple(map(operator.index, axes)) for axes in numbers])


def _mode(mode: Any) -> GatherScatterMode:
    mode = GatherScatterMode.from_any(mode)
    if mode is GatherScatterMode.ONE_HOT:
        raise ValueError(f"{here()}: mode='one_hot' is for take_along_axis, and not for gather or scatter.")
    return mode


def _fill_number(fill_value: Any, dtype: Any) -> Any:
    kind = dtypes.kind(dtype)
    if fill_value is None:
        if kind in "iu":
            return int(dtypes.lowest(dtype) if kind == "i" else dtypes.highest(dtype))
        return {"b": True, "k": 2**64 - 1, "0": 0}.get(kind, np.nan)
    if kind == "k" and type(fill_value) is int:
        return fill_value
    value = el.convert(require_concrete(fill_value, "gather's fill_value is fixed when it is traced."), dtype)
    if value.shape:
        raise ValueError(f"{here()}: gather's fill_value must be a scalar, but has shape {value.shape}.")
    return value._value.item()


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Any = None,
    fill_value: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Read one window of shape `slice_sizes` for each corner in `start_indices`.

    A window that does not fit is moved inside, unless `mode` is "fill": then it holds `fill_value`, which by default is
    NaN, the most negative signed integer, the largest unsigned integer, or True.
    """
    x, mode = as_array(operand), PROMISE_IN_BOUNDS if mode is None else _mode(mode)
    fill = _fill_number(fill_value, x.dtype) if mode is FILL_OR_DROP else None
    numbers, sizes = _as_tuples(GatherDimensionNumbers, dimension_numbers), as_shape(slice_sizes)
    return laid_out(
        indexing.gather(x, start_indices, numbers, sizes, mode, fill, bool(unique_indices), bool(indices_are_sorted)),
        out_sharding,
    )


def _scatter(name: str, primitive: indexing.Scatter, verb: str) -> Callable[..., Array]:
    def scatter(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        out_sharding: Any = None,
    ) -> Array:
        x, updates = alike((operand, updates))
        numbers, mode = _as_tuples(ScatterDimensionNumbers, dimension_numbers), _mode(mode)
        return laid_out(
            primitive(x, scatter_indices, updates, numbers, mode, bool(unique_indices), bool(indices_are_sorted)),
            out_sharding,
        )

    scatter.__name__ = scatter.__qualname__ = name
    scatter.__doc__ = f"{verb}, one window for each corner. One that does not fit is dropped, unless `mode` is 'clip'."
    return scatter


scatter = _scatter("scatter", indexing.scatter_p, "Write `updates` into `operand`, the last over the first")
scatter_add = _scatter("scatter_add", indexing.scatter_add_p, "Add `updates` to `operand`")
scatter_sub = _scatter("scatter_sub", indexing.scatter_sub_p, "Subtract `updates` from `operand`")
scatter_mul = _scatter("scatter_mul", indexing.scatter_mul_p, "Multiply `operand` by `updates`")
scatter_min = _scatter("scatter_min", indexing.scatter_min_p, "Lower `operand` to `updates`")
scatter_max = _scatter("scatter_max", indexing.scatter_max_p, "Raise `operand` to `updates`")


def index_take(src: Array, idxs: Any, axes: Sequence[int]) -> Array:
    """Index each of `axes` by one of the vectors `idxs`, wrapping around. The shared axis comes first."""
    x, columns = as_array(src), []
    for index, axis in zip(idxs, axes, strict=True):
        size = x.shape[axis]
        columns.append(views.reshape(el.rem(el.add(el.rem(index, size), size), size), (len(index), 1)))
    numbers = GatherDimensionNumbers(tuple(range(1, x.ndim - len(axes) + 1)), tuple(axes), tuple(axes))
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return gather(x, views.concatenate(columns, 1), numbers, sizes)
