"""Gathers and scatters whose indices were joined from one array for each axis.

Joined, the coordinates would be stored side by side and checked one at a time. Here one that only counts becomes a
batching axis, which threads can share, and the others become one position, which is computed in vectors.
"""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.nodes import ArrayNode
from jiffy._engine.compiler.graph.rewrites import number_in
from jiffy._engine.core import Array, Primitive
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.kernel.forms import View
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.indices.index_layout import CLIP, FILL_OR_DROP
from jiffy._engine.primitives.indices.indexing import gather_p

FEWEST_WINDOWS = 64


def _counted_axis(node: ArrayNode) -> int | None:
    """The axis along which each element is its own place, if that is plain from how the node was made."""
    primitive = node.primitive
    if primitive is views.iota_p:
        return node.params["dimension"] if node.aval.dtype in (dtypes.int32, dtypes.int64) else None
    if primitive is el.select_n:  # An index that counts from the end where it is negative.
        test, usual = node.args[:2]
        is_sign = test.primitive is el.lt and test.args[0] is usual and number_in(test.args[1]) == 0
        return _counted_axis(usual) if is_sign else None
    if primitive not in (views.broadcast_in_dim_p, views.reshape_p, views.transpose_p, el.convert_element_type):
        return None
    if (axis := _counted_axis(source := node.args[0])) is None:
        return None
    if primitive is views.reshape_p:
        old, new = ([(math.prod(x.aval.shape[:a]), n) for a, n in enumerate(x.aval.shape)] for x in (source, node))
        return new.index(old[axis]) if old[axis] in new else None
    if primitive is views.broadcast_in_dim_p:
        moved = node.params["broadcast_dimensions"][axis]
        return moved if node.aval.shape[moved] == source.aval.shape[axis] else None
    if primitive is views.transpose_p:
        return node.params["permutation"].index(axis)
    return axis if node.aval.dtype in (dtypes.int32, dtypes.int64) else None


def _is_joined(indices: Any) -> bool:
    node = getattr(indices, "node", None)
    while node is not None and node.primitive in (views.reshape_p, views.transpose_p):
        node = node.args[0]
    return node is not None and node.primitive is views.concatenate_p


def with_flat_indices(primitive: Primitive, x: Array, indices: Array, *updates: Array, **params: Any) -> Any:
    """The same operation with at most one coordinate, or NotImplemented."""
    window, collapsed, mapped, batch, index_batch = numbers = params["dimension_numbers"]
    grid, last = indices.shape[:-1], indices.ndim - 1
    if len(mapped) < 2 or math.prod(grid) < FEWEST_WINDOWS or not set(mapped) <= set(collapsed):
        return NotImplemented
    if not 0 < x.size < 2**31 or is_opaque(indices.dtype) or not _is_joined(indices):
        return NotImplemented
    if primitive is gather_p and hasattr(x, "node") and type(x.node.base.form) is View:
        return NotImplemented  # Reading it would take the position apart again.
    columns: dict[int, Any] = {axis: views.slice_axis(indices, last, n, n + 1) for n, axis in enumerate(mapped)}
    pairs = dict(zip(batch, index_batch))
    for axis, column in list(columns.items()):
        along = _counted_axis(column.node) if len(columns) > 1 and hasattr(column, "node") else None
        if along is not None and along < last and along not in pairs.values() and grid[along] == x.shape[axis]:
            pairs[axis] = along
            del columns[axis]
    first, end = min(columns), max(columns) + 1
    if end - first != len(columns):
        return NotImplemented
    is_checked = params["mode"] is FILL_OR_DROP if primitive is gather_p else params["mode"] is not CLIP
    position: Any = 0
    inside: Any = True
    for axis in range(first, end):
        place = el.clamp(0, columns[axis], min(x.shape[axis] - 1, dtypes.highest(indices.dtype)))
        inside = el.and_(inside, el.eq(place, columns[axis]))
        position = el.add(el.convert(place, dtypes.int32), el.mul(position, x.shape[axis]) if axis > first else 0)

    def merged(axes: Any) -> tuple[int, ...]:
        return tuple([axis if axis <= first else axis - (end - first - 1) for axis in axes if not first < axis < end])

    collapsed = merged(axis for axis in collapsed if axis not in pairs)
    numbers = type(numbers)(window, collapsed, (first,), merged(pairs), tuple(pairs.values()))
    params |= {"dimension_numbers": numbers, "indices_are_sorted": False}
    if primitive is gather_p:
        params["slice_sizes"] = params["slice_sizes"][: first + 1] + params["slice_sizes"][end:]
    flat = views.reshape(x, (*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:]))
    result = primitive.bind(flat, el.select(inside, position, -1) if is_checked else position, *updates, **params)
    return result if primitive is gather_p else views.reshape(result, x.shape)
