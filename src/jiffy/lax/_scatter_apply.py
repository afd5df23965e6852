"""Applying a function at indexed places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy import lax
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.primitives.indices.index_layout import CLIP, GatherScatterMode, ScatterDimensionNumbers
from jiffy.lax._hints import laid_out


def scatter_apply(
    operand: Array,
    scatter_indices: Array,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Apply a function of scalars to the elements of each window, once for every window that covers them."""
    x, indices, shape = as_array(operand), as_array(scatter_indices), as_shape(update_shape)
    numbers = ScatterDimensionNumbers(*map(as_shape, dimension_numbers))
    mode = GatherScatterMode.from_any(mode)

    def apply(values: Array) -> Array:
        return convert(lax.reshape(vmap(func)(lax.reshape(values, (values.size,))), shape), x.dtype, x.weak_type)

    values = apply(indexing.read_back(x, indices, shape, numbers, mode))
    if (mode is CLIP or not unique_indices) and values.size > 1:
        ones = lax.full(shape, 1, dtypes.int32)
        hits = indexing.scatter_add_p(lax.full(x.shape, 0, dtypes.int32), indices, ones, numbers, mode)
        repeats = indexing.read_back(hits, indices, shape, numbers, mode)
        most = lax.reduce_max(repeats, range(len(shape)))

        def again(done: Array, values: Array) -> Array:
            return lax.select(lax.lt(convert(done, repeats.dtype), repeats), apply(values), values)

        values = lax.fori_loop(ones.dtype.type(1), most, again, values)
    return laid_out(
        indexing.scatter_p(x, indices, values, numbers, mode, bool(unique_indices), bool(indices_are_sorted)),
        out_sharding,
    )
