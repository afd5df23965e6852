"""Cutting an array into pieces. As one primitive its transpose is one concatenation, not a sum of padded arrays."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import Shape, here
from jiffy._engine.base.sizes import has_negative
from jiffy._engine.core import Array, Primitive, ShapedArray
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import instantiate, linear_jvp


def _spans(sizes: Shape) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(itertools.accumulate(sizes, initial=0))


def _split_type(x: ShapedArray, sizes: Shape, axis: int) -> list[ShapedArray]:
    if has_negative(sizes) or sum(sizes) != x.shape[axis]:
        raise ValueError(f"{here()}: split cannot cut axis {axis} of shape {x.shape} into the sizes {sizes}.")
    return [x.update((*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes]


def _numpy_split(x: np.ndarray, sizes: Shape, axis: int) -> list[np.ndarray]:
    return [x[(*(slice(None),) * axis, slice(*span))] for span in _spans(sizes)]


def _split_batch(operands: Sequence[Array], dims: Sequence[Any], sizes: Shape, axis: int) -> Any:
    return split_p.bind(operands[0], sizes=sizes, axis=axis + (axis >= dims[0])), [dims[0]] * len(sizes)


split_p = Primitive(
    "split",
    multiple_results=True,
    type_rule=_split_type,
    evaluate=_numpy_split,
    transpose=lambda cts, x, sizes, axis: [views.concatenate(list(map(instantiate, cts)), axis)],
    batch=_split_batch,
    expand=lambda x, sizes, axis: [views.slice_axis(x, axis, *span) for span in _spans(sizes)],
)
split_p.jvp = linear_jvp(split_p)
