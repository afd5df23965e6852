"""Sliding windows, and the sums and extremes over them that pooling needs."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jiffy._engine.base import Flush, Shape, dtypes, here
from jiffy._engine.base.sizes import has_negative, max_size, min_size
from jiffy._engine.core import Array, Primitive, ShapedArray
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.tracing import Tracer, UndefinedPrimal
from jiffy._engine.kernel import folds
from jiffy._engine.kernel.forms import Operand, View
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import (
    check_kind,
    full,
    linear_jvp,
    move_axis,
    scalar_like,
    type_error,
    zeros,
)
from jiffy._engine.primitives.basic.reductions import Reduce, reduce_max, reduce_min, reduce_sum
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.primitives.indices.index_layout import GatherDimensionNumbers, ScatterDimensionNumbers

Pairs = tuple[tuple[int, int], ...]
Contest = tuple[Array, ...]  # The leading values, and the places that they came from.
MOST_COMPARED = 16  # Compiled, a window this small is quickest searched for its extreme. NumPy would copy every window.
_MOST_SLICES = 32  # NumPy is quicker at combining a few slices than at reducing a short axis.


def dilated(size: int, dilation: int) -> int:
    return size if dilation == 1 else max_size((size - 1) * dilation + 1, 0)


def window_counts(
    shape: Shape, window: Shape, strides: Shape, padding: Pairs, base_dilation: Shape, window_dilation: Shape
) -> Shape:
    """How many windows fit along each axis."""
    axes = zip(shape, window, strides, padding, base_dilation, window_dilation)
    return tuple([max_size((dilated(n, d) + sum(pad) - dilated(w, e)) // s + 1, 0) for n, w, s, pad, d, e in axes])


def check_geometry(name: str, shape: Shape, *geometry: Any) -> None:
    """Check the arguments of `window_counts`."""
    window, strides, padding, base_dilation, window_dilation = geometry
    if any(len(part) != len(shape) for part in geometry) or any(
        step < 1 for step in strides + base_dilation + window_dilation
    ):
        raise type_error(
            name,
            f"needs a window size, two paddings, and a positive stride and dilations for each of the axes {shape}, "
            f"but got window {window}, strides {strides}, padding {padding} and dilations {base_dilation} and "
            f"{window_dilation}",
        )
    if has_negative([dilated(size, d) + sum(pad) for size, pad, d in zip(shape, padding, base_dilation)]):
        raise ValueError(f"{here()}: the padding {padding} of {name} cuts off more than the axes {shape} have.")


def spread(x: Array, fill: Any, padding: Pairs, dilation: Shape) -> Array:
    """Make padding and dilation explicit."""
    return views.pad(x, fill, [(low, high, step - 1) for (low, high), step in zip(padding, dilation)])


def _counts(shape: Shape, window: Shape, strides: Shape, dilation: Shape) -> Shape:
    return window_counts(shape, window, strides, ((0, 0),) * len(shape), (1,) * len(shape), dilation)


def numpy_windows(x: np.ndarray, window: Shape, strides: Shape, dilation: Shape) -> np.ndarray:
    """`sliding_windows` as a view, which copies nothing."""
    steps = [stride * step for factors in (dilation, strides) for stride, step in zip(x.strides, factors)]
    shape = window + _counts(x.shape, window, strides, dilation)
    return as_strided(x.view(f"V{x.itemsize}"), shape, steps, writeable=False).view(x.dtype)


def _places(shape: Shape) -> Array:
    """The row-major position of each element."""
    size = math.prod(shape)
    return views.reshape(views.iota(dtypes.index_dtype(size), (size,), 0), shape)


def _overlap(window: Shape, strides: Shape, dilation: Shape) -> int:
    """The most windows that one element can be in."""
    return math.prod(min_size(w, -(-dilated(w, e) // s)) for w, s, e in zip(window, strides, dilation))


def _windows_transpose(cotangent: Array, x: UndefinedPrimal, **geometry: Shape) -> list[Array]:
    places = views.reshape(sliding_windows(_places(x.aval.shape), **geometry), (*cotangent.shape, 1))
    flat, numbers = zeros(x.aval.update((x.aval.size,))), ScatterDimensionNumbers((), (0,), (0,))
    sums = indexing.scatter_add_p(flat, places, cotangent, numbers, repeats=_overlap(**geometry))
    return [views.reshape(sums, x.aval.shape)]


def _windows_batch(operands: Sequence[Array], dims: Sequence[Any], **geometry: Shape) -> tuple[Array, int]:
    x = move_axis(operands[0], dims[0], 0)
    result = sliding_windows_p.bind(x, **{name: (1, *sizes) for name, sizes in geometry.items()})
    return views.reshape(result, result.shape[1:]), x.ndim - 1


def _windows_element(index: Position, x: Operand, window: Shape, strides: Shape, dilation: Shape) -> Any:
    return x[tuple([w * e + i * s for w, e, i, s in zip(index, dilation, index[len(window) :], strides)])]


sliding_windows_p = Primitive(
    "sliding_windows",
    type_rule=lambda x, window, strides, dilation: x.update(window + _counts(x.shape, window, strides, dilation)),
    evaluate=lambda x, **geometry: numpy_windows(x, **geometry).copy(),
    transpose=_windows_transpose,
    batch=_windows_batch,
    form=View(_windows_element),
)
sliding_windows_p.jvp = linear_jvp(sliding_windows_p)


def sliding_windows(x: Array, window: Shape, strides: Shape, dilation: Shape) -> Array:
    """Every window that fits. The first half of the result's axes run over a window, and the rest over the windows."""
    return sliding_windows_p.bind(x, window=window, strides=strides, dilation=dilation)


_PARAMETERS = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")


def _geometry(params: dict[str, Any]) -> tuple[Any, ...]:
    return tuple([params[name] for name in _PARAMETERS])


class ReduceWindow(Primitive):
    """Reduces each window. Padding and the gaps of a dilated operand hold the reduction's identity."""

    def __init__(self, name: str, whole: Reduce) -> None:
        super().__init__(name, flush=Flush.IN_PLACE)
        self.whole = whole

    def __call__(self, x: Array, *geometry: Any) -> Array:
        """`geometry` is as for `window_counts`."""
        return self.bind(x, **dict(zip(_PARAMETERS, geometry)))

    def type_rule(self, *avals: Any, **params: Any) -> ShapedArray:
        (x,) = avals
        check_kind(self.name, x.dtype, self.whole.kinds)
        check_geometry(self.name, x.shape, *_geometry(params))
        return x.update(window_counts(x.shape, *_geometry(params)))

    def repays_compiling(self, result: ShapedArray, x: ShapedArray, **_: Any) -> bool:
        return x.size >= LARGE

    def evaluate(self, x: np.ndarray, **params: Any) -> np.ndarray:
        window, strides, padding, base_dilation, window_dilation = geometry = _geometry(params)
        x, ufunc = x.astype(np.float32) if dtypes.is_narrow_float(x.dtype) else x, self.whole.ufunc
        identity = np.array(folds.identity(self.whole.op, x.dtype), x.dtype)
        if 0 in (shape := window_counts(x.shape, *geometry)) + window:
            return np.full(shape, identity)
        config = tuple([(low, high, step - 1) for (low, high), step in zip(padding, base_dilation)])
        if any(map(any, config)):
            x = views.pad_p.evaluate(x, identity, config)  # type: ignore[misc]
        for axis, sizes in enumerate(zip(window, strides, window_dilation)):
            if sizes[:2] != (1, 1):
                along = [tuple([size if other == axis else 1 for other in range(x.ndim)]) for size in sizes]
                slices = numpy_windows(x, *along)[tuple([slice(None) if n == axis else 0 for n in range(x.ndim)])]
                x = reduce(ufunc, slices) if len(slices) <= _MOST_SLICES else self.whole.evaluate(slices, (0,))
        return x

    def batch(self, operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> tuple[Array, int]:
        dim, neutral = dims[0], (1, 1, (0, 0), 1, 1)
        return self(operands[0], *[(*axes[:dim], n, *axes[dim:]) for axes, n in zip(_geometry(params), neutral)]), dim

    def _padded(self, x: Array, params: dict[str, Any]) -> Array:
        identity = scalar_like(folds.identity(self.whole.op, x.dtype), x.dtype)
        return spread(x, identity, params["padding"], params["base_dilation"])

    def expand(self, x: Array, **params: Any) -> Array:
        window, strides, _, _, dilation = _geometry(params)
        return self.whole(sliding_windows(self._padded(x, params), window, strides, dilation), range(x.ndim))

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array], **params: Any) -> tuple[Array, Array]:
        """An extreme takes the tangent of the first element of its window that attains it."""
        (x,), (dx,), result = primals, tangents, self.bind(*primals, **params)
        if self.whole is reduce_sum:
            return result, self.bind(dx, **params)
        window, strides, padding, base_dilation, window_dilation = _geometry(params)
        dx = spread(dx, 0, padding, base_dilation)
        if 0 in (result.size, dx.size, *window):
            return result, full(result.aval, 0)
        values, places = self._padded(el.stop_gradient(x), params), _places(dx.shape)
        if isinstance(x, Tracer) and math.prod(window) <= MOST_COMPARED:
            values, places = (sliding_windows(z, window, strides, window_dilation) for z in (values, places))
            found = el.or_(el.eq(values, views.reshape(result, (1,) * x.ndim + result.shape)), el.ne(values, values))
            places = reduce_min(el.select(found, places, dx.size), range(x.ndim))
        else:
            holds = el.ge if self.whole is reduce_max else el.le
            for axis, sizes in reversed(list(enumerate(zip(window, strides, window_dilation)))):
                values, places = _first_extremes(holds, (values, places), axis, *sizes)
        flat, indices = views.reshape(dx, (dx.size,)), views.reshape(places, (*result.shape, 1))
        numbers, repeats = GatherDimensionNumbers((), (0,), (0,)), _overlap(window, strides, window_dilation)
        return result, indexing.gather(flat, indices, numbers, (1,), repeats=repeats)


def _first_extremes(holds: Any, best: Contest, axis: int, window: int, stride: int, step: int) -> Contest:
    """The winner of each window along one axis. `holds(a, b)` says that a number `a` keeps its lead over a later `b`.

    A window is two that are half as long, and may overlap, so memory does not grow with it and time only as its log.
    """
    if window == 1:
        return tuple([views.slice_axis(x, axis, 0, x.shape[axis], stride) for x in best])
    half = (window + 1) // 2
    shift, halves = (window - half) * step, _first_extremes(holds, best, axis, half, 1, step)
    length = halves[0].shape[axis] - shift
    (a, at_a), (b, at_b) = ([views.slice_axis(x, axis, n, n + length, stride) for x in halves] for n in (0, shift))
    stays = el.or_(holds(a, b), el.ne(a, a))
    return el.select(stays, a, b), el.select(stays, at_a, at_b)


reduce_window_sum = ReduceWindow("reduce_window_sum", reduce_sum)
reduce_window_max = ReduceWindow("reduce_window_max", reduce_max)
reduce_window_min = ReduceWindow("reduce_window_min", reduce_min)


def transposed_padding(shape: Shape, counts: Shape, *geometry: Any) -> Pairs:
    """The padding with which windows over a result, strides and dilation exchanged, give the operand's shape."""
    pairs = []
    for size, count, window, stride, (low, _), base_dilation, window_dilation in zip(shape, counts, *geometry):
        before = dilated(window, window_dilation) - 1 - low
        pairs.append((before, dilated(size, base_dilation) + low - dilated(count, stride)))
    return tuple(pairs)


def _sum_transpose(cotangent: Array, x: UndefinedPrimal, **params: Any) -> list[Array]:
    window, strides, padding, base_dilation, window_dilation = geometry = _geometry(params)
    shape, counts = x.aval.shape, cotangent.shape
    if 0 in shape + counts + window:
        return [zeros(x.aval)]
    if window == strides and set(base_dilation + window_dilation) <= {1}:
        # The windows tile the operand, so each element has one cotangent and nothing needs adding.
        tiles = views.broadcast_in_dim(
            cotangent, [n for pair in zip(counts, window) for n in pair], range(0, 2 * len(shape), 2)
        )
        covered = [count * size for count, size in zip(counts, window)]
        trim = [(-low, size + low - length, 0) for size, length, (low, _) in zip(shape, covered, padding)]
        return [views.pad(views.reshape(tiles, covered), 0, trim)]
    padding = transposed_padding(shape, counts, *geometry)
    return [reduce_window_sum(cotangent, window, base_dilation, padding, strides, window_dilation)]


reduce_window_sum.transpose = _sum_transpose
