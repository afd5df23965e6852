"""General convolution. As in machine learning at large, the kernel is not flipped.

Padding and the holes of a dilated input are no terms of any sum, so an infinite weight that falls there has no effect.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import DType, Flush, Shape, dtypes, here
from jiffy._engine.base.sizes import min_size
from jiffy._engine.core import Array, ConcreteArray, Primitive, ShapedArray, shaped
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.tracing import eval_trace, use_trace
from jiffy._engine.kernel.forms import Contraction, Operand, Product
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import (
    bilinear_jvp,
    check_kind,
    check_same_dtype,
    is_linear,
    move_axis,
    zeros,
)
from jiffy._engine.primitives.basic.reductions import numpy_product, reduce_sum
from jiffy._engine.primitives.products import unpadded_sums, windows

_PATCH_ELEMENTS = 1 << 20  # Eager mode copies out the windows in pieces of about this size.
# A dilated input is mostly zeros. Past this many multiplications, skipping them is worth up to this many more kernels.
LEAST_PHASED_WORK, MOST_PHASES = 1 << 24, 16


class ConvDimensionNumbers(NamedTuple):
    """Where each array keeps its axes.

    lhs_spec, out_spec    (batch, feature, spatial...)
    rhs_spec              (output feature, input feature, spatial...)
    """

    lhs_spec: Shape
    rhs_spec: Shape
    out_spec: Shape


class Convolution(NamedTuple):
    """The primitive's parameters. Call it with the two operands.

    Each group of the left operand's features, or of its batch, meets its own share of the kernel's output features.
    """

    window_strides: Shape
    padding: windows.Pairs
    lhs_dilation: Shape
    rhs_dilation: Shape
    dimension_numbers: ConvDimensionNumbers
    feature_group_count: int = 1
    batch_group_count: int = 1
    preferred_element_type: Any = None
    tf32: bool = False  # Whether a GPU may round float32 operands to TF32.
    widened_from: tuple[DType, ...] | None = None  # The operands' dtypes, if expansion has changed them.

    def __call__(self, x: Any, kernel: Any, **changes: Any) -> Array:
        return conv_general_dilated_p.bind(x, kernel, **self._asdict() | changes)

    @property
    def groups(self) -> int:
        return self.feature_group_count * self.batch_group_count

    @property
    def explicit_padding(self) -> tuple[tuple[int, int, int], ...]:
        """The padding and the holes, as `pad` takes them."""
        spatial = [(low, high, step - 1) for (low, high), step in zip(self.padding, self.lhs_dilation)]
        return _place([(0, 0, 0), (0, 0, 0), *spatial], self.dimension_numbers.lhs_spec)

    def geometry(self, kernel_shape: Shape) -> tuple[Any, ...]:
        window = _pick(kernel_shape, self.dimension_numbers.rhs_spec[2:])
        return window, self.window_strides, self.padding, self.lhs_dilation, self.rhs_dilation


def _pick(values: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    return tuple([values[axis] for axis in axes])


def _place(values: Sequence[Any], spec: Shape) -> tuple[Any, ...]:
    return _pick(values, views.inverse_permutation(spec))


@lru_cache(maxsize=4096)
def _result_type(x: ShapedArray, kernel: ShapedArray, conv: Convolution) -> ShapedArray:
    name, (lhs_spec, rhs_spec, out_spec) = "conv_general_dilated", conv.dimension_numbers
    check_kind(name, check_same_dtype(name, (x, kernel)), "biufc")
    problem = (
        f"{here()}: {name} cannot convolve shape {x.shape} with shape {kernel.shape} under {conv.dimension_numbers}"
    )
    if kernel.ndim != x.ndim or any(sorted(spec) != list(range(x.ndim)) for spec in conv.dimension_numbers):
        raise ValueError(f"{problem}: the ranks must agree, and each spec must list every axis.")
    (batch, features, *space), (outputs, inputs, *_) = _pick(x.shape, lhs_spec), _pick(kernel.shape, rhs_spec)
    if min_size(conv.feature_group_count, conv.batch_group_count) != 1:
        raise ValueError(f"{problem}: the group counts must be positive, and at most one of them above 1.")
    if features != inputs * conv.feature_group_count:
        wanted = f"{conv.feature_group_count} group(s) of the kernel's {inputs}"
        raise ValueError(f"{problem}: the input has {features} features, not {wanted}.")
    if outputs % conv.groups or batch % conv.batch_group_count:
        raise ValueError(
            f"{problem}: {conv.groups} groups must divide the output features, and batch groups the batch."
        )
    windows.check_geometry(name, tuple(space), *conv.geometry(kernel.shape))
    counts = windows.window_counts(tuple(space), *conv.geometry(kernel.shape))
    shape = _place((batch // conv.batch_group_count, outputs, *counts), out_spec)
    return shaped(shape, conv.preferred_element_type or x.dtype, x.weak_type and kernel.weak_type)


def _working_dtype(given: Any, result: Any) -> Any:
    """The dtype in which products are summed."""
    sums = [
        dtypes.float32 if dtypes.is_narrow_float(t) else dtypes.int32 if t == dtypes.bool_ else t
        for t in (given, result)
    ]
    return np.result_type(*sums)


def multiplies_padding(conv: Convolution, dtype: Any) -> bool:
    """Whether taking the padding and the holes for zeros can make a NaN."""
    return dtypes.is_inexact(dtype) and any(
        max(*pair, step - 1) > 0 for pair, step in zip(conv.padding, conv.lhs_dilation)
    )


def _numpy_convolve(x: np.ndarray, kernel: np.ndarray, **params: Any) -> np.ndarray:
    conv = Convolution(**params)
    sums = _numpy_with_zeros(x, kernel, conv)
    if not multiplies_padding(conv, x.dtype) or kernel.size < sums.size and np.isfinite(kernel).all():
        return sums
    if not np.isnan(sums).any() or np.isfinite(kernel).all():
        return sums
    operands = [ConcreteArray(shaped(z.shape, sums.dtype), z.astype(sums.dtype)) for z in (x, kernel)]
    with use_trace(eval_trace):
        unpadded = unpadded_sums.by_counting(partial(conv.__call__, preferred_element_type=None), *operands)
    return np.where(np.isnan(sums), unpadded._value, sums)


def _numpy_with_zeros(x: np.ndarray, kernel: np.ndarray, conv: Convolution) -> np.ndarray:
    (lhs_spec, rhs_spec, out_spec), groups, rank = conv.dimension_numbers, conv.groups, x.ndim - 2
    result = _result_type(shaped(x.shape, x.dtype), shaped(kernel.shape, kernel.dtype), conv)
    if not (result.size and x.size and kernel.size):
        return np.zeros(result.shape, result.dtype)
    working = _working_dtype(x.dtype, result.dtype)
    x, kernel = x.astype(working, copy=False), kernel.astype(working, copy=False)
    if any(map(any, config := conv.explicit_padding)):
        x = views.pad_p.evaluate(x, 0, config)  # type: ignore[misc]
    batch, outputs, *counts = _pick(result.shape, out_spec)
    _, inputs, *window = _pick(kernel.shape, rhs_spec)
    x = x.transpose(lhs_spec[0], *lhs_spec[2:], lhs_spec[1])
    if conv.batch_group_count == 1:
        x = np.moveaxis(x.reshape(*x.shape[:-1], groups, inputs), -2, 0)
    x = np.ascontiguousarray(x.reshape(groups, batch, *x.shape[-1 - rank :]))
    geometry = [(1, 1, *sizes, 1) for sizes in (window, conv.window_strides, conv.rhs_dilation)]
    patches = windows.numpy_windows(x, *geometry).squeeze((0, 1, rank + 2))
    patches = np.moveaxis(patches, range(rank), range(-1 - rank, -1))  # (group, batch, counts..., window..., input)
    weights = kernel.transpose(rhs_spec[0], *rhs_spec[2:], rhs_spec[1]).reshape(groups, outputs // groups, -1).mT
    sums = np.empty((groups, batch, *counts, outputs // groups), working)
    _multiply_in_pieces(patches, weights, sums)
    sums = np.moveaxis(sums, 0, -2).reshape(batch, *counts, outputs)
    return sums.transpose(_place((0, rank + 1, *range(1, rank + 1)), out_spec))


def _multiply_in_pieces(patches: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    rows, (groups, terms, _) = patches.shape[1], weights.shape
    step = _PATCH_ELEMENTS * rows // patches.size
    if not step and sums.ndim > 3:
        for row in range(rows):
            _multiply_in_pieces(patches[:, row], weights, sums[:, row])
        return
    for start in range(0, rows, step or 1):
        piece = slice(start, start + (step or 1))
        products = numpy_product(np.ascontiguousarray(patches[:, piece]).reshape(groups, -1, terms), weights)
        sums[:, piece] = products.reshape(sums[:, piece].shape)


def _split_axis(x: Array, axis: int, *sizes: int) -> Array:
    """Cut an axis into axes of these sizes and one for what remains."""
    rest = x.shape[axis] // math.prod(sizes)
    return views.reshape(x, (*x.shape[:axis], *sizes, rest, *x.shape[axis + 1 :]))


def _merge_into(x: Array, source: int, axis: int, groups: int = 1) -> Array:
    """Make `source` a factor of `axis` (as numbered without `source`), just below a leading factor of `groups`."""
    x = move_axis(x, source, axis)
    merged = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
    return views.reshape(move_axis(_split_axis(x, axis + 1, groups), axis + 1, axis) if groups != 1 else x, merged)


def _swap_roles(spec: Shape) -> Shape:
    return (spec[1], spec[0], *spec[2:])


def _input_cotangent(cotangent: Array, x: ShapedArray, kernel: Array, conv: Convolution) -> Array:
    lhs_spec, rhs_spec, out_spec = conv.dimension_numbers
    if conv.groups != 1:
        kernel = _merge_into(_split_axis(kernel, rhs_spec[0], conv.groups), rhs_spec[0], rhs_spec[1])
    space, counts = _pick(x.shape, lhs_spec[2:]), _pick(cotangent.shape, out_spec[2:])
    padding = windows.transposed_padding(space, counts, *conv.geometry(kernel.shape))
    numbers = ConvDimensionNumbers(out_spec, _swap_roles(rhs_spec), lhs_spec)
    backward = Convolution(conv.lhs_dilation, padding, conv.window_strides, conv.rhs_dilation, numbers, conv.groups)
    result = backward(cotangent, views.rev(kernel, rhs_spec[2:]), tf32=conv.tf32)
    if conv.batch_group_count == 1:
        return result
    return _merge_into(_split_axis(result, lhs_spec[1], conv.groups), lhs_spec[1], lhs_spec[0])


def _kernel_cotangent(cotangent: Array, x: Array, kernel: ShapedArray, conv: Convolution) -> Array:
    lhs_spec, rhs_spec, out_spec = conv.dimension_numbers
    space, counts, padding = _pick(x.shape, lhs_spec[2:]), _pick(cotangent.shape, out_spec[2:]), []
    for size, count, window, stride, (low, _), spacing, step in zip(space, counts, *conv.geometry(kernel.shape)):
        reach = windows.dilated(count, stride) + windows.dilated(window, step) - 1
        padding.append((low, reach - low - windows.dilated(size, spacing)))
    numbers = ConvDimensionNumbers(*map(_swap_roles, (lhs_spec, out_spec, rhs_spec)))
    groups = conv.batch_group_count, conv.feature_group_count
    return Convolution(conv.rhs_dilation, tuple(padding), conv.lhs_dilation, conv.window_strides, numbers, *groups)(
        x, cotangent, tf32=conv.tf32
    )


def _conv_transpose(cotangent: Array, x: Any, kernel: Any, **params: Any) -> list[Any]:
    if is_linear(x) and is_linear(kernel):
        raise TypeError("Only a linear function can be transposed, but this one convolves its input with itself.")
    conv, wanted = Convolution(**params), x.aval if is_linear(x) else kernel.aval
    if 0 in (cotangent.size, x.aval.size, kernel.aval.size):
        result = zeros(wanted)
    elif is_linear(x):
        result = _input_cotangent(cotangent, wanted, el.convert(kernel, cotangent.dtype), conv)
    else:
        result = _kernel_cotangent(cotangent, el.convert(x, cotangent.dtype), wanted, conv)
    result = el.convert(result, wanted.dtype, wanted.weak_type)
    return [result, None] if is_linear(x) else [None, result]


def _conv_batch(operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> tuple[Array, int]:
    conv, (x, kernel), (x_dim, kernel_dim) = Convolution(**params), operands, dims
    lhs_spec, rhs_spec, out_spec = conv.dimension_numbers
    size = kernel.shape[kernel_dim] if x_dim is None else x.shape[x_dim]
    if size == 0:
        avals = [z.aval.update([n for axis, n in enumerate(z.shape) if axis != dim]) for z, dim in zip(operands, dims)]
        example = _result_type(*avals, conv)
        return zeros(example.update((0, *example.shape))), 0
    if kernel_dim is None:
        result = conv(_merge_into(x, x_dim, lhs_spec[0], conv.batch_group_count), kernel)
        return _split_axis(result, out_spec[0], size), out_spec[0]
    axis = out_spec[1]
    if x_dim is None:
        result = _split_axis(
            conv(x, _merge_into(kernel, kernel_dim, rhs_spec[0], conv.groups)), axis, conv.groups, size
        )
        return _merge_into(result, axis, axis + 1), axis
    name, grouped = ("batch_group_count", 0) if conv.batch_group_count != 1 else ("feature_group_count", 1)
    x, kernel = _merge_into(x, x_dim, lhs_spec[grouped]), _merge_into(kernel, kernel_dim, rhs_spec[0])
    return _split_axis(conv(x, kernel, **{name: conv.groups * size}), axis, size), axis


def _as_sums(x: Array, kernel: Array, conv: Convolution) -> Array:
    """One output feature per group leaves a matrix tile nothing to reuse. The result has the features last."""
    (lhs_spec, rhs_spec, _), rank = conv.dimension_numbers, x.ndim - 2
    grouped = lhs_spec[conv.batch_group_count == 1]
    spec = [axis + (axis >= grouped) for axis in lhs_spec]
    x = views.transpose(_split_axis(x, grouped, conv.groups), (spec[1], spec[0], *spec[2:], grouped))
    kernel = views.transpose(kernel, (*rhs_spec[1:], rhs_spec[0]))
    window = (kernel.shape[0], 1, *kernel.shape[1:-1], 1)
    patches = windows.sliding_windows(x, window, (1, 1, *conv.window_strides, 1), (1, 1, *conv.rhs_dilation, 1))
    weights = views.reshape(kernel, (*window, *(1,) * (rank + 2), conv.groups))
    return reduce_sum(el.mul(patches, weights), range(rank + 4))


def _by_phases(x: Array, kernel: Array, conv: Convolution, n: int, length: int) -> Array:
    """With spatial axis `n` dilated by d, every d-th result meets the input through every d-th weight only."""
    x_axis, kernel_axis, axis = (spec[n + 2] for spec in conv.dimension_numbers)
    step, low, taps = conv.lhs_dilation[n], conv.padding[n][0], kernel.shape[kernel_axis]
    count, phases = -(-length // step), []
    for phase in range(step):
        first = (low - phase) % step
        weights, before = views.slice_axis(kernel, kernel_axis, first, taps, step), (low - phase) // step
        pair = before, count + weights.shape[kernel_axis] - 1 - before - x.shape[x_axis]
        padding = (*conv.padding[:n], pair, *conv.padding[n + 1 :])
        plain = conv._replace(padding=padding, lhs_dilation=(*conv.lhs_dilation[:n], 1, *conv.lhs_dilation[n + 1 :]))
        phases.append(_split_axis(_with_zeros(x, weights, plain), axis, count))
    return views.slice_axis(_merge_into(views.concatenate(phases, axis + 1), axis, axis), axis, 0, length)


def _with_zeros(x: Array, kernel: Array, conv: Convolution) -> Array:
    """By convolutions that have no padding and no holes."""
    result, numbers, rank = _result_type(x.aval, kernel.aval, conv), conv.dimension_numbers, x.ndim - 2
    work = result.size * kernel.size // result.shape[numbers.out_spec[1]]
    if work >= LEAST_PHASED_WORK and math.prod(conv.lhs_dilation) <= MOST_PHASES:
        for n, (window, stride, _, spacing, step) in enumerate(zip(*conv.geometry(kernel.shape))):
            if window >= spacing > 1 == stride == step:
                return _by_phases(x, kernel, conv, n, result.shape[numbers.out_spec[n + 2]])
    return conv(views.pad(x, 0, conv.explicit_padding), kernel, padding=((0, 0),) * rank, lhs_dilation=(1,) * rank)


# Only the compiler sees it. Weights are so seldom infinite that code for them would not repay its compiling.
_by_numpy_p = Primitive(
    "unpadded_convolution",
    type_rule=lambda x, kernel, **params: _result_type(x, kernel, Convolution(**params)),
    evaluate=_numpy_convolve,
    flush=Flush.AROUND,
)


def _expand_conv(x: Array, kernel: Array, **params: Any) -> Any:
    conv = Convolution(**params)
    result, rank = _result_type(x.aval, kernel.aval, conv), x.ndim - 2
    if not (result.size and x.size and kernel.size):
        return zeros(result)
    working = _working_dtype(x.dtype, result.dtype)
    if {x.dtype, result.dtype} != {working}:
        wide = conv._replace(preferred_element_type=None, widened_from=(x.dtype, kernel.dtype))
        return el.convert(wide(el.convert(x, working), el.convert(kernel, working)), result.dtype)
    numbers, features_last = conv.dimension_numbers, (0, rank + 1, *range(1, rank + 1))
    if any(map(any, conv.explicit_padding)):
        sums = _with_zeros(x, kernel, conv)
        if not multiplies_padding(conv, working):
            return sums
        return unpadded_sums.repaired(sums, kernel, partial(_by_numpy_p.bind, x, kernel, **params))
    if result.shape[numbers.out_spec[1]] == conv.groups:
        return views.transpose(_as_sums(x, kernel, conv), _place(features_last, numbers.out_spec))
    if dtypes.kind(working) == "c":
        (a, b), (c, d) = ((el.real(z), el.imag(z)) for z in (x, kernel))
        real = conv._replace(preferred_element_type=None)
        return el.complex_(el.sub(real(a, c), real(b, d)), el.add(real(a, d), real(b, c)))
    if numbers.out_spec == features_last:
        return NotImplemented
    # A tile's columns are the output features, so they are stored side by side.
    sums = conv(x, kernel, dimension_numbers=numbers._replace(out_spec=features_last))
    return views.transpose(sums, _place(features_last, numbers.out_spec))


def _describe(x: Operand, kernel: Operand, **params: Any) -> Product:
    conv = Convolution(**params)
    lhs_spec, rhs_spec, _ = conv.dimension_numbers
    (batch, _, *space), (outputs, inputs, *window) = _pick(x.shape, lhs_spec), _pick(kernel.shape, rhs_spec)
    batch, outputs = batch // conv.batch_group_count, outputs // conv.groups

    def left(group: Position, row: Position, term: Position) -> Any:
        point = [i * s + w * d for i, s, w, d in zip(row[1:], conv.window_strides, term, conv.rhs_dilation)]
        if conv.batch_group_count > 1:
            return x[_place((group[0] * batch + row[0], term[-1], *point), lhs_spec)]
        return x[_place((row[0], group[0] * inputs + term[-1], *point), lhs_spec)]

    def right(group: Position, term: Position, column: Position) -> Any:
        return kernel[_place((group[0] * outputs + column[0], term[-1], *term[:-1]), rhs_spec)]

    rows = (batch, *windows.window_counts(tuple(space), *conv.geometry(kernel.shape)))
    return Product(
        (conv.groups,),
        rows,
        (outputs,),
        (*window, inputs),
        left,
        right,
        lambda group, row, column: (*row, group[0] * outputs + column[0]),
    )


def _is_large(result: ShapedArray, x: ShapedArray, kernel: ShapedArray, dimension_numbers: Any, **_: Any) -> bool:
    """NumPy writes out the windows."""
    features = max(result.shape[dimension_numbers.out_spec[1]], 1)
    return max(x.size, result.size, result.size * kernel.size // features**2 // 8) >= LARGE


conv_general_dilated_p = Primitive(
    "conv_general_dilated",
    type_rule=lambda x, kernel, **params: _result_type(x, kernel, Convolution(**params)),
    evaluate=_numpy_convolve,
    repays_compiling=_is_large,
    transpose=_conv_transpose,
    batch=_conv_batch,
    expand=_expand_conv,
    form=Contraction(_describe, windows=True),
)
conv_general_dilated_p.jvp = bilinear_jvp(conv_general_dilated_p)
