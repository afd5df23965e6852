"""Convolutions as cuDNN's three: of an image by filters, and the gradients in each of those.

Derivatives make all three out of one primitive, so each is told by its parameters. Any would give the right result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.cuda.libraries.jobs import HALVES, Convolve, Declined, Planner
from jiffy._engine.backends.cuda.lowering.calls import call
from jiffy._engine.backends.cuda.lowering.mending import mended
from jiffy._engine.backends.cuda.lowering.products import SMALL_PRODUCT
from jiffy._engine.base import Shape, dtypes
from jiffy._engine.compiler.graph.nodes import Constant
from jiffy._engine.core import Array, ShapedArray, shaped, state
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.products.convolution import Convolution, conv_general_dilated_p, multiplies_padding
from jiffy._engine.primitives.products.windows import dilated
from jiffy._engine.topology.target import Target

IMAGE, FILTERS, CORRELATION = range(3)


def _features_last(x: Array, first: int, last: int, *spatial: int) -> Array:
    return views.transpose(x, (first, *spatial, last))


def _turned(x: Array, groups: int) -> Array:
    """From (group and a, window..., b) to (group and b, reversed window..., a)."""
    rank, (outer, *window, inner) = x.ndim - 2, x.shape
    x = views.reshape(views.rev(x, range(1, rank + 1)), (groups, outer // groups, *window, inner))
    x = views.transpose(x, (0, rank + 2, *range(2, rank + 2), 1))
    return views.reshape(x, (groups * inner, *window, outer // groups))


def _resized(image: Array, margins: Sequence[tuple[int, int]], sign: int) -> Array:
    config = [(0, 0, 0), *((sign * front, sign * back, 0) for front, back in margins), (0, 0, 0)]
    return views.pad(image, 0, config) if any(map(any, margins)) else image


def _third(planner: Planner, arrays: list[Any], strides: Shape, dilation: Shape, before: Any, tf32: bool) -> Array:
    """The one of an image, filters and their correlation that is given only as a shape.

    Most of cuDNN's engines pad both sides alike, and by less than a window. The rest is done to the image.
    """
    (unknown,) = (n for n, x in enumerate(arrays) if type(x) is tuple)
    shapes = [x if type(x) is tuple else x.shape for x in arrays]
    padding, margins = [], []
    for size, taps, count, stride, step, low in zip(*(shape[1:-1] for shape in shapes), strides, dilation, before):
        reach = dilated(taps, step)
        least = (count - 1) * stride + reach - low - size
        high = min(max(low, least), least + stride - 1)  # Any in this range gives the same windows.
        padding.append(max(min(low, high, reach - 1), 0))
        margins.append((low - padding[-1], high - padding[-1]))
    batch, *space, features = shapes[IMAGE]
    image = batch, *(size + sum(margin) for size, margin in zip(space, margins)), features
    operands = [_resized(x, margins, 1) if n == IMAGE else x for n, x in enumerate(arrays) if n != unknown]
    dtype = operands[0].dtype
    job = Convolve((image, shapes[FILTERS], shapes[CORRELATION]), unknown, dtype, strides, dilation, (*padding,), tf32)
    (result,) = call(planner, job, operands, [shaped(job.shapes[unknown], dtype)])
    return _resized(result, margins, -1) if unknown == IMAGE else result


def _by_cudnn(planner: Planner, x: Array, kernel: Array, conv: Convolution, result: ShapedArray) -> tuple[Array, Shape]:
    """The sums, and where they have their batch, their features and the other axes."""
    (lhs, rhs, out), rank = conv.dimension_numbers, x.ndim - 2
    (batch, features, *space), inner = (result.shape[axis] for axis in out), tuple(range(1, rank + 1))
    lows, ones = [low for low, _ in conv.padding], (1,) * rank
    were_narrow = all(map(dtypes.is_narrow_float, conv.widened_from or [x.dtype]))
    tf32 = x.dtype == dtypes.float32 and (conv.tf32 or were_narrow)

    def third(arrays: list[Any], strides: Shape, dilation: Shape, before: Sequence[int]) -> Array:
        return _third(planner, arrays, strides, dilation, before, tf32)

    def from_the_far_end(window: Sequence[int], dilation: Shape) -> list[int]:
        return [(taps - 1) * step - low for taps, step, low in zip(window, dilation, lows)]

    # The gradient in the filters sums over a batch, which it calls the features.
    if conv.batch_group_count > 1 or (lhs[0] > lhs[1] and conv.feature_group_count == 1):
        a, b = (_features_last(z, spec[1], spec[0], *spec[2:]) for z, spec in ((x, lhs), (kernel, rhs)))
        if conv.lhs_dilation == ones:
            filters = third([a, (features, *space, batch), b], conv.rhs_dilation, conv.window_strides, lows)
            return filters, (rank + 1, 0, *inner)
        if conv.rhs_dilation == ones:  # That of a transposed convolution, in which the two operands change places.
            shape, before = (a.shape[-1], *space, features // conv.groups), from_the_far_end(space, conv.window_strides)
            filters = third([b, shape, a], conv.lhs_dilation, conv.window_strides, before)
            return _turned(filters, conv.groups), (rank + 1, 0, *inner)
    a, b, shape = _features_last(x, *lhs), _features_last(kernel, *rhs), (batch, *space, features)
    if conv.lhs_dilation == ones:
        return third([a, b, shape], conv.window_strides, conv.rhs_dilation, lows), (0, rank + 1, *inner)
    if conv.window_strides != ones or conv.batch_group_count > 1:
        raise Declined("it has both strides and a dilated input")
    before = from_the_far_end(b.shape[1:-1], conv.rhs_dilation)
    image = third([shape, _turned(b, conv.groups), a], conv.lhs_dilation, conv.rhs_dilation, before)
    return image, (0, rank + 1, *inner)


def _is_surely_finite(x: Array) -> bool:
    builder: Any = state.trace
    node = builder.node(x).base
    return type(node) is Constant and x.size <= Target.small_constant and bool(np.isfinite(node.value).all())


def convolved(planner: Planner, x: Array, kernel: Array, **params: Any) -> Any:
    conv, result = Convolution(**params), conv_general_dilated_p.type_rule(x.aval, kernel.aval, **params)
    if result.dtype != x.dtype or x.dtype not in (*HALVES, dtypes.float32, dtypes.float64):
        return NotImplemented
    if not (x.size and kernel.size and result.size and 1 <= (rank := x.ndim - 2) <= 3):
        return NotImplemented
    numbers, is_padded = conv.dimension_numbers, multiplies_padding(conv, x.dtype)
    features = result.shape[numbers.out_spec[1]]
    if features > conv.groups and result.size * (kernel.size // features) > SMALL_PRODUCT:
        sums, spec = _by_cudnn(planner, x, kernel, conv, result)
    elif is_padded:  # These are plain sums, with nothing for a library to reuse.
        padded = views.pad(x, 0, conv.explicit_padding)
        sums, spec = conv(padded, kernel, padding=((0, 0),) * rank, lhs_dilation=(1,) * rank), numbers.out_spec
    else:
        return NotImplemented
    if is_padded and not _is_surely_finite(kernel):
        sums = mended(sums, x, kernel, conv._replace(dimension_numbers=numbers._replace(out_spec=spec)))
    return views.transpose(sums, [spec[role] for role in views.inverse_permutation(numbers.out_spec)])
