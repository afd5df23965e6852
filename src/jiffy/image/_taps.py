"""Resampling one axis by a constant matrix, touching only the few inputs that each output is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Primitive
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import linear_jvp
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.indices.index_layout import GatherDimensionNumbers
from jiffy._engine.primitives.indices.indexing import gather
from jiffy.image._weighted_sums import weighted_sum

SHORT_ROW = 64  # Along so short a last axis, a matrix product is quicker than picking single elements.


@dataclass(frozen=True, eq=False)
class Taps:
    """A matrix from inputs to outputs, by the places and values of its entries that are not 0."""

    inputs: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray
    shape: tuple[int, int]

    @cached_property
    def transposed(self) -> Taps:
        return Taps(self.outputs, self.inputs, self.weights, self.shape[::-1])

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and their weights, as (tap, output). An output with fewer than others has weights of 0."""
        order, counts = np.argsort(self.outputs, kind="stable"), np.bincount(self.outputs, minlength=self.shape[1])
        outputs = self.outputs[order]
        taps = np.arange(len(order)) - (np.cumsum(counts) - counts)[outputs]
        inputs, weights = (np.zeros((max(counts.max(), 1), self.shape[1]), dtype) for dtype in (np.uint32, float))
        inputs[taps, outputs], weights[taps, outputs] = self.inputs[order], self.weights[order]
        return inputs, weights

    def __repr__(self) -> str:
        return f"Taps{self.shape}"


def _type(x: ShapedArray, taps: Taps, axis: int, precision: Any) -> ShapedArray:
    return x.update((*x.shape[:axis], taps.shape[1], *x.shape[axis + 1 :]))


def _expand(x: Array, taps: Taps, axis: int, precision: Any) -> Array:
    if dtypes.kind(x.dtype) == "c":
        return el.complex_(*[_expand(part(x), taps, axis, precision) for part in (el.real, el.imag)])
    if axis == x.ndim - 1 and taps.shape[0] <= SHORT_ROW:
        matrix = np.zeros(taps.shape)
        matrix[taps.inputs, taps.outputs] = taps.weights
        weights = constant(np.expand_dims(matrix, tuple(range(axis))), x.dtype)
        return weighted_sum(x[..., None], weights, (axis,), precision).squeeze(axis)
    inputs, table = taps.tables
    numbers = GatherDimensionNumbers(tuple([n + 1 for n in range(x.ndim) if n != axis]), (axis,), (axis,))
    values = gather(x, constant(inputs[..., None], dtypes.uint32), numbers, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    weights = constant(np.expand_dims(table, numbers.offset_dims), x.dtype, x.weak_type)
    # A weight of 0 leaves its value out, even if that is NaN.
    return reduce_sum(el.mul(values if table.all() else el.select(el.eq(weights, 0), 0, values), weights), (0,))


def _batch(operands: Sequence[Array], dims: Sequence[Any], axis: int, **params: Any) -> tuple[Array, int]:
    return resample_p.bind(operands[0], axis=axis + (axis >= dims[0]), **params), dims[0]


resample_p: Primitive = Primitive(
    "resample",
    type_rule=_type,
    expand=_expand,
    transpose=lambda cotangent, x, taps, **params: [resample_p.bind(cotangent, taps=taps.transposed, **params)],
    batch=_batch,
)
resample_p.jvp = linear_jvp(resample_p)
