"""Matrix products in which one axis is cut into groups of different sizes, or is scaled block by block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.families import check_kind, move_axis, scalar_like, type_error
from jiffy.lax._hints import laid_out


class RaggedDotDimensionNumbers(NamedTuple):
    """The dimension numbers of `dot_general`, the left operand's ragged axis, and the right one's axis of groups."""

    dot_dimension_numbers: Any
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]


def _by_group(x: Array, ragged: int, outer: Sequence[int], group_sizes: Array) -> Array:
    """A copy of `x` for each group, along a new first axis, with zeros outside that group."""
    if group_sizes.shape[:-1] not in ((), tuple([x.shape[axis] for axis in outer])) or not group_sizes.ndim:
        raise type_error(
            "ragged_dot", f"cannot cut axis {ragged} of shape {x.shape} by sizes of shape {group_sizes.shape}"
        )
    shape, sizes = (group_sizes.shape[-1], *x.shape), lax.convert_element_type(group_sizes, dtypes.default_int())
    dims = (*(axis + 1 for axis in outer[: sizes.ndim - 1]), 0)
    ends = lax.cumsum(sizes, sizes.ndim - 1)
    starts, ends = (lax.broadcast_in_dim(bound, shape, dims) for bound in (lax.sub(ends, sizes), ends))
    position = lax.broadcasted_iota(sizes.dtype, shape, ragged + 1)
    inside = lax.bitwise_and(lax.le(starts, position), lax.lt(position, ends))
    return lax.select(inside, lax.expand_dims(x, (0,)), scalar_like(0, x.dtype))


def ragged_dot_general(
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: Array | None = None,
    out_sharding: Any = None,
) -> Array:
    """`dot_general` with one axis of `lhs` cut into groups. It costs one full product per group.

    On a free axis, each group meets its own slice of `rhs`. On a summed axis, each group is summed apart, along a new
    first axis of the result. On a batch axis, the groups change nothing.
    """
    if group_offset is not None:
        raise NotImplementedError(f"{here()}: ragged_dot does not support group_offset.")
    x, y, sizes = as_array(lhs), as_array(rhs), as_array(group_sizes)
    check_kind("ragged_dot's group_sizes", sizes.dtype, "iu")
    ((x_summed, y_summed), (x_batch, y_batch)), ragged_axes, group_axes = ragged_dot_dimension_numbers
    free = [axis for axis in range(x.ndim) if axis not in (*x_summed, *x_batch)]
    if len(ragged_axes) != 1 or not 0 <= ragged_axes[0] < x.ndim or len(group_axes) != (ragged_axes[0] in free):
        wanted = "one ragged axis, and an axis of groups exactly when that is neither summed nor a batch axis"
        raise type_error("ragged_dot", f"needs {wanted}, but got {ragged_dot_dimension_numbers}")
    (ragged,), options = ragged_axes, (precision, preferred_element_type)
    if ragged in x_batch:
        return lax.dot_general(x, y, ((x_summed, y_summed), (x_batch, y_batch)), *options, out_sharding=out_sharding)
    family = free if group_axes else list(x_summed)
    x = _by_group(x, ragged, [*x_batch, *family[: family.index(ragged)]], sizes)
    summed, batch = ([axis + 1 for axis in axes] for axes in (x_summed, x_batch))
    if group_axes:
        numbers = ((0, *summed), (*group_axes, *y_summed)), (batch, y_batch)
        return lax.dot_general(x, y, numbers, *options, out_sharding=out_sharding)
    products = lax.dot_general(x, y, ((summed, y_summed), (batch, y_batch)), *options)
    return laid_out(move_axis(products, len(batch), 0), out_sharding)


def ragged_dot(
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: Array | None = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply the first `group_sizes[0]` rows of `lhs` by `rhs[0]`, the next group by `rhs[1]`, and so on."""
    numbers = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))
    return ragged_dot_general(
        lhs, rhs, group_sizes, numbers, precision, preferred_element_type, group_offset, out_sharding
    )


def _scaled(x: Array, scale: Array | None, dtype: Any) -> Array:
    x = lax.convert_element_type(x, dtype)
    if scale is None:
        return x
    scale = lax.convert_element_type(scale, dtype)
    if scale.ndim != x.ndim or any(size % blocks for size, blocks in zip(x.shape, scale.shape)):
        raise type_error("scaled_dot", f"cannot spread scales of shape {scale.shape} over shape {x.shape}")
    spread = [n for size, blocks in zip(x.shape, scale.shape) for n in (blocks, size // blocks)]
    return lax.mul(x, lax.reshape(lax.broadcast_in_dim(scale, spread, range(0, 2 * x.ndim, 2)), x.shape))


def scaled_dot(
    lhs: Array,
    rhs: Array,
    *,
    lhs_scale: Array | None = None,
    rhs_scale: Array | None = None,
    dimension_numbers: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """A matrix product of operands that are first scaled in blocks. The result is bfloat16 by default."""
    dtype = dtypes.to_dtype("bfloat16" if preferred_element_type is None else preferred_element_type)
    x, y = _scaled(lhs, lhs_scale, dtype), _scaled(rhs, rhs_scale, dtype)
    return lax.batch_matmul(x, y) if dimension_numbers is None else lax.dot_general(x, y, dimension_numbers)
