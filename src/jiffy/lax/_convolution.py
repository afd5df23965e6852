"""Convolutions, and the arithmetic of their shapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy._engine.primitives.basic.families import check_same_dtype, scalar_like, type_error
from jiffy._engine.primitives.products import windows
from jiffy._engine.primitives.products.convolution import ConvDimensionNumbers, Convolution
from jiffy._naming import publish
from jiffy.lax._custom_reductions import window_geometry
from jiffy.lax._hints import laid_out
from jiffy.lax._precision import allows_tf32, with_precision
from jiffy.lax._products import dot_general

ConvGeneralDilatedDimensionNumbers = tuple[str, str, str] | ConvDimensionNumbers | None
Sizes = Sequence[int]


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Shape, ...]:
    """The axes that three layouts such as ("NHWC", "HWIO", "NHWC") name. Spatial axes follow the kernel's order."""
    spatial = [letter for letter in dimension_numbers[1] if letter not in "OI"]
    specs = []
    for layout, roles in zip(dimension_numbers, ("NC", "OI", "NC")):
        if sorted(layout) != sorted({*roles, *spatial}) or len(layout) != len(spatial) + 2:
            wanted = f"{roles[0]}, {roles[1]} and the spatial letters {spatial} once each"
            raise type_error("convolution", f"needs a layout with {wanted}, but got {layout!r} in {dimension_numbers}")
        specs.append(tuple(map(layout.index, (*roles, *spatial))))
    return tuple(specs)


def conv_dimension_numbers(lhs_shape: Sizes, rhs_shape: Sizes, dimension_numbers: Any) -> ConvDimensionNumbers:
    """Three layout strings, or None for ("NCHW", "OIHW", "NCHW") at any rank, as `ConvDimensionNumbers`."""
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        specs = tuple(map(as_shape, dimension_numbers))
    elif dimension_numbers is None:
        specs = (tuple(range(len(lhs_shape))),) * 3
    elif isinstance(dimension_numbers, (tuple, list)) and list(map(type, dimension_numbers)) == [str] * 3:
        specs = conv_general_permutations(dimension_numbers)
    else:
        raise type_error("convolution", f"takes three strings as dimension_numbers, but got {dimension_numbers!r}")
    if len({*map(len, (lhs_shape, rhs_shape, *specs))}) > 1 or len(lhs_shape) < 2:
        given = f"{lhs_shape}, {rhs_shape} and {dimension_numbers}"
        raise type_error("convolution", f"needs shapes and layouts of one rank, at least 2, but got {given}")
    return ConvDimensionNumbers(*specs)


def _spatial(shape: Sizes, spec: Shape) -> Shape:
    return tuple([shape[axis] for axis in spec[2:]])


def _geometry(space: Shape, window: Any, strides: Any, padding: Any, lhs_dilation: Any, rhs_dilation: Any) -> Any:
    geometry = window_geometry(space, window, strides, padding, lhs_dilation, rhs_dilation)
    if isinstance(padding, str) and set(geometry[3]) - {1}:
        raise ValueError(
            f"{here()}: padding={padding!r} is ambiguous with lhs_dilation. Give pairs, or use conv_transpose."
        )
    return geometry


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sizes,
    padding: Any,
    lhs_dilation: Sizes | None = None,
    rhs_dilation: Sizes | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Slide the kernel `rhs`, unflipped, over `lhs`. Dilation spreads out the elements of either."""
    x, kernel = as_array(lhs), as_array(rhs)
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    space, window = _spatial(x.shape, numbers.lhs_spec), _spatial(kernel.shape, numbers.rhs_spec)
    geometry = _geometry(space, window, window_strides, padding, lhs_dilation, rhs_dilation)
    given = check_same_dtype("conv_general_dilated", (x.aval, kernel.aval))
    dtype = None if preferred_element_type is None else dtypes.canonicalize_dtype(preferred_element_type)
    if precision is not None:
        x, kernel = (convert(z, given, z.weak_type) for z in with_precision(x, kernel, precision))
    groups = operator.index(feature_group_count), operator.index(batch_group_count)
    result = Convolution._make((*geometry[1:], numbers, *groups, dtype, allows_tf32(precision), None))(x, kernel)
    return laid_out(result, out_sharding)


def conv(
    lhs: Array,
    rhs: Array,
    window_strides: Sizes,
    padding: str,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` in the default layout, without dilation."""
    return conv_with_general_padding(lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type)


def conv_with_general_padding(
    lhs: Array,
    rhs: Array,
    window_strides: Sizes,
    padding: Any,
    lhs_dilation: Sizes | None,
    rhs_dilation: Sizes | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` in the default layout."""
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation, **options)


def _transposed_padding(window: Sizes, strides: Sizes, padding: Any, of_forward: bool = False) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return (
            [(size - 1 - low, size - 1 - high) for size, (low, high) in zip(window, padding)] if of_forward else padding
        )
    if padding.upper() == "VALID":
        return [(size - 1, max(size, stride) - 1) for size, stride in zip(window, strides)]
    if padding.upper() != "SAME":
        raise ValueError(f"{here()}: conv_transpose's padding must be 'SAME', 'VALID' or pairs, but got {padding!r}.")
    forward_lows = [max(size - stride, 0) // 2 for size, stride in zip(window, strides)]
    return [(size - 1 - low, stride - 1 + low) for size, stride, low in zip(window, strides, forward_lows)]


def _features_last(rank: int) -> ConvDimensionNumbers:
    data = (0, rank - 1, *range(1, rank - 1))
    return ConvDimensionNumbers(data, (rank - 1, rank - 2, *range(rank - 2)), data)


def conv_transpose(
    lhs: Array,
    rhs: Array,
    strides: Sizes,
    padding: Any,
    rhs_dilation: Sizes | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Array:
    """Upsample by `strides`, by convolving a dilated input. The default layout is ("NHWC", "HWIO", "NHWC").

    A padding string describes the convolution that this one undoes, and so do pairs with `use_consistent_padding`.
    With `transpose_kernel` the result is that convolution's gradient.
    """
    x, kernel = as_array(lhs), as_array(rhs)
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers or _features_last(x.ndim))
    (outputs, inputs, *spatial), ones = numbers.rhs_spec, (1,) * (x.ndim - 2)
    dilation = ones if rhs_dilation is None else rhs_dilation
    window = list(map(windows.dilated, _spatial(kernel.shape, numbers.rhs_spec), dilation))
    pairs = _transposed_padding(window, strides, padding, use_consistent_padding)
    if transpose_kernel:
        kernel, numbers = views.rev(kernel, spatial), numbers._replace(rhs_spec=(inputs, outputs, *spatial))
    return conv_general_dilated(
        x, kernel, ones, pairs, strides, dilation, numbers, 1, 1, precision, preferred_element_type
    )


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sizes,
    window_strides: Sizes,
    padding: Any,
    lhs_dilation: Sizes | None = None,
    rhs_dilation: Sizes | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """What a convolution's kernel would see at each place, flattened into the features: feature first, then window."""
    x = as_array(lhs)
    lhs_spec, _, out_spec = conv_dimension_numbers(x.shape, (1, 1, *filter_shape), dimension_numbers)
    x = views.transpose(x, lhs_spec)
    geometry = _geometry(x.shape[2:], filter_shape, window_strides, padding, lhs_dilation, rhs_dilation)
    windows.check_geometry("conv_general_dilated_patches", x.shape[2:], *geometry)
    neutral: Any = (1, 1, (0, 0), 1, 1)
    window, strides, pairs, spacing, dilation = ((n, n, *axes) for axes, n in zip(geometry, neutral))
    patches = windows.sliding_windows(
        windows.spread(x, scalar_like(0, x.dtype), pairs, spacing), window, strides, dilation
    )
    patches = views.transpose(patches, (x.ndim, x.ndim + 1, *range(x.ndim), *range(x.ndim + 2, 2 * x.ndim)))
    patches = views.reshape(patches, (x.shape[0], x.shape[1] * math.prod(window), *patches.shape[x.ndim + 2 :]))
    patches = views.transpose(patches, views.inverse_permutation(out_spec))
    return (
        patches
        if preferred_element_type is None
        else convert(patches, dtypes.canonicalize_dtype(preferred_element_type))
    )


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sizes,
    padding: Any,
    filter_shape: Sizes,
    lhs_dilation: Sizes | None = None,
    rhs_dilation: Sizes | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: Any = None,
) -> Array:
    """A convolution with its own weights at each place: `rhs` has the result's spatial axes, and patches as inputs."""
    x, weights = as_array(lhs), as_array(rhs)
    numbers = _, rhs_spec, out_spec = conv_dimension_numbers(x.shape, weights.shape, dimension_numbers)
    patches = conv_general_dilated_patches(
        x, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, numbers
    )
    if dtypes.is_inexact(weights.dtype):
        # A weight that meets only padding has no effect, even if it is not finite.
        example = [1 if axis == numbers.lhs_spec[0] else size for axis, size in enumerate(x.shape)]
        geometry = filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, numbers
        inside = conv_general_dilated_patches(views.broadcast_in_dim(True, example, ()), *geometry)
        inside = views.transpose(views.transpose(inside, out_spec), views.inverse_permutation(rhs_spec))
        weights = select(inside, weights, 0)
    sums = dot_general(patches, weights, ((out_spec[1:2], rhs_spec[1:2]), (out_spec[2:], rhs_spec[2:])), precision)
    return views.transpose(sums, views.inverse_permutation(out_spec[2:] + out_spec[:2]))


def conv_shape_tuple(
    lhs_shape: Sizes, rhs_shape: Sizes, strides: Sizes, pads: Any, batch_group_count: int = 1
) -> Shape:
    """The shape of a convolution's result, in the default layout."""
    space = as_shape(lhs_shape[2:])
    geometry = window_geometry(space, rhs_shape[2:], strides, pads, None, None)
    windows.check_geometry("convolution", space, *geometry)
    return (lhs_shape[0] // batch_group_count, rhs_shape[0], *windows.window_counts(space, *geometry))


def conv_general_shape_tuple(
    lhs_shape: Sizes, rhs_shape: Sizes, window_strides: Sizes, padding: Any, dimension_numbers: Any
) -> Shape:
    """The shape of a convolution's result, in any layout."""
    numbers = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    lhs, rhs = ([shape[axis] for axis in spec] for shape, spec in zip((lhs_shape, rhs_shape), numbers))
    shape = conv_shape_tuple(lhs, rhs, window_strides, padding)
    return tuple([shape[axis] for axis in views.inverse_permutation(numbers.out_spec)])


def conv_transpose_shape_tuple(
    lhs_shape: Sizes, rhs_shape: Sizes, window_strides: Sizes, padding: Any, dimension_numbers: Any
) -> Shape:
    """The shape that `conv_transpose` gives."""
    numbers, spread = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers), list(lhs_shape)
    for axis, stride in zip(numbers.lhs_spec[2:], window_strides):
        spread[axis] = windows.dilated(spread[axis], stride)
    pairs = _transposed_padding(_spatial(rhs_shape, numbers.rhs_spec), window_strides, padding)
    return conv_general_shape_tuple(spread, rhs_shape, (1,) * len(window_strides), pairs, numbers)


publish("jiffy.lax", "ConvDimensionNumbers", ConvDimensionNumbers)  # `conv_dimension_numbers` returns one.
