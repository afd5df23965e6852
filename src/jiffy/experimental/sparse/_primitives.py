"""The product of a sparse matrix and a dense one, to which every such contraction is reduced.

Its operands each lead with a batch axis, whose length may be 1 for all to share:

    data        [batch, nse]
    x           [batch, n, width]
    structure   pairs [batch, nse, 2], or else columns [batch, nse] and the starts of the rows [batch, rows + 1]

The CPU has loops of its own for these primitives (`backends/cpu/sparse/`). Other back ends take `expand`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from jiffy import lax
from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.base import dtypes, here, settings
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic import elementwise as el, reductions, views
from jiffy._engine.primitives.basic.families import (
    Elementwise,
    add_tangents,
    batch_at,
    batch_size,
    constant_jvp,
    full,
    is_linear,
    move_axis,
    unbroadcast,
)
from jiffy.experimental.sparse._indices import (
    add_at,
    column_of,
    counting,
    in_range,
    masked,
    ravel,
    side_by_side,
    signed,
    stretched,
    take,
    with_rank,
)

WORTH_COMPILING = 1 << 14  # Elements. Eager mode leaves smaller jobs to NumPy, so that a new shape costs nothing.
_INDEX_TYPES = (dtypes.int32, dtypes.int64)


def _compiled_if_large(primitive: Primitive, static: Sequence[str]) -> None:
    def sparse_operation(*args: Array, **params: Any) -> Array:
        return primitive.bind(*args, **params)

    compiled = jit(sparse_operation, static_argnames=tuple(static))

    @primitive.def_impl
    def run(*args: Array, **params: Any) -> Array:
        size = max(args[0].size, params.get("count", 0)) * (args[1].shape[2] if len(args) > 1 else 1)
        is_large = size >= WORTH_COMPILING and not settings.disable_jit
        return (compiled if is_large else primitive.expand)(*args, **params)  # type: ignore[misc]


def _rows_type(starts: ShapedArray, count: int) -> ShapedArray:
    if starts.ndim != 2 or not starts.shape[1] or starts.dtype not in _INDEX_TYPES:
        raise TypeError(f"{here()}: {starts.str_short()} cannot be the starts of a sparse matrix's rows.")
    return shaped((starts.shape[0], count), starts.dtype)


def _expand_rows(starts: Array, count: int) -> Array:
    begun = lax.cumsum(add_at(full(starts.aval, 1), starts, count), axis=1)
    return el.sub(masked(begun, el.gt(begun, 0), starts.shape[1]), 1)


def _batch_rows(operands: Sequence[Array], dims: Sequence[int], count: int) -> tuple[Array, int]:
    return entry_rows(move_axis(operands[0], dims[0], 0), count), 0


entry_rows_p: Primitive = Primitive("sparse_entry_rows", type_rule=_rows_type, expand=_expand_rows, batch=_batch_rows)
entry_rows_p.jvp = constant_jvp(entry_rows_p)
_compiled_if_large(entry_rows_p, ["count"])


def entry_rows(starts: Array, count: int) -> Array:
    """The row of each of `count` entries. For one that is in no row, it is the number of rows."""
    *batch, length = starts.shape
    flat = views.reshape(signed(starts, length, count), (math.prod(batch), length))
    return views.reshape(entry_rows_p.bind(flat, count=count), (*batch, count))


def _batch_of(operands: Sequence[Any]) -> int:
    return next((x.shape[0] for x in operands if x.shape[0] != 1), 1)


def _type(data: ShapedArray, x: ShapedArray, *structure: ShapedArray, rows: int, transposed: bool) -> ShapedArray:
    """Native code trusts these shapes."""
    operands = data, x, *structure
    fits = data.ndim == 2 and x.ndim == 3 and x.dtype == data.dtype and x.dtype.itemsize >= 4
    if fits:
        count, starts = data.shape[1], (x.shape[1] if transposed else rows) + 1
        fits = [part.shape[1:] for part in structure] in ([(count, 2)], [(count,), (starts,)])
    if not (
        fits
        and all(part.dtype == structure[0].dtype and part.dtype in _INDEX_TYPES for part in structure)
        and max(rows, x.shape[1]) <= dtypes.highest(structure[0].dtype)
        and all(part.shape[0] in (1, _batch_of(operands)) for part in operands)
    ):
        given = ", ".join(part.str_short() for part in operands)
        raise TypeError(f"{here()}: the parts of a sparse product with {rows} rows do not fit together: {given}.")
    return shaped((_batch_of(operands), rows, x.shape[2]), x.dtype)


def _places(structure: Sequence[Array], rows: int, limit: int, transposed: bool) -> tuple[Array, Array, Array]:
    """For each entry: the row that it adds to, the row that it reads, and whether both exist."""
    if len(structure) == 1:
        places = [column_of(structure[0], 0), column_of(structure[0], 1)]
    else:
        places = [entry_rows(structure[1], structure[0].shape[1]), structure[0]]
    targets, sources = places[::-1] if transposed else places
    return targets, sources, el.and_(in_range(targets, rows), in_range(sources, limit))


def _expand(data: Array, x: Array, *structure: Array, rows: int, transposed: bool) -> Array:
    targets, sources, is_real = _places(structure, rows, x.shape[1], transposed)
    return add_at(el.mul(with_rank(data, 3), take(x, sources)), masked(targets, is_real, rows), rows)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
    (data, x, *structure), (of_data, of_x) = primals, tangents[:2]
    times = partial(product_p.bind, **params)
    result = times(*primals)
    left = Zero(result.aval.to_tangent_aval()) if type(of_data) is Zero else times(of_data, x, *structure)
    return result, add_tangents(left, of_x if type(of_x) is Zero else times(data, of_x, *structure))


def _transpose(cotangent: Array, data: Any, x: Any, *structure: Array, rows: int, transposed: bool) -> list[Any]:
    (batch, _, width), limit, others = cotangent.shape, x.aval.shape[1], [None] * len(structure)
    if is_linear(x) and x.aval.shape[0] == batch:
        return [None, product_p.bind(data, cotangent, *structure, rows=limit, transposed=not transposed), *others]
    targets, sources, is_real = _places(structure, rows, limit, transposed)
    if is_linear(data):
        sampled = reductions.reduce_sum(el.mul(take(cotangent, targets), take(x, sources)), (2,))
        return [unbroadcast(masked(sampled, is_real), data.aval), None, *others]
    # The batch shares `x`. Its matrices are stacked into one, or each would need a cotangent of the size of `x`.
    shape = batch, data.shape[1]
    stacked = signed(ravel([counting(shape, 0), masked(targets, is_real)], (batch, rows), shape), limit)
    pairs = side_by_side([masked(sources, is_real, -1), stacked], shape, stacked.dtype)
    data, pairs = (views.reshape(a, (1, math.prod(shape), *a.shape[2:])) for a in (stretched(data, shape), pairs))
    cotangent = views.reshape(cotangent, (1, batch * rows, width))
    return [None, product_p.bind(data, cotangent, pairs, rows=limit, transposed=False), *others]


def _batch(operands: Sequence[Array], dims: Sequence[int | None], **params: Any) -> tuple[Array, int]:
    size, (data, x, *structure) = batch_size(operands, dims), operands
    if all(dim is None for dim in (dims[0], *dims[2:])):  # More columns, for one pass over the entries.
        *outer, _, width = (x := batch_at(x, dims[1], size, 2)).shape
        result = product_p.bind(data, views.reshape(x, (*outer, size * width)), *structure, **params)
        return views.reshape(result, (*result.shape[:2], size, width)), 2
    mapped = [batch_at(a, dim, 1 if dim is None else size) for a, dim in zip(operands, dims)]
    inner = next((a.shape[1] for a in mapped if a.shape[1] != 1), 1)
    mapped = [a if a.shape[:2] == (1, 1) else stretched(a, (size, inner)) for a in mapped]
    result = product_p.bind(*[views.reshape(a, (a.shape[0] * a.shape[1], *a.shape[2:])) for a in mapped], **params)
    return views.reshape(result, (size, inner, *result.shape[1:])), 0


product_p: Primitive = Primitive(
    "sparse_product", type_rule=_type, expand=_expand, jvp=_jvp, transpose=_transpose, batch=_batch
)
_compiled_if_large(product_p, ["rows", "transposed"])


def product(data: Array, x: Array, structure: Sequence[Array], rows: int, transposed: bool) -> Array:
    """For `data` and `x` of any one dtype, and indices of any integer dtypes."""
    dtype, sizes = x.dtype, (rows, x.shape[1], data.shape[1])
    wide = dtype if dtype.itemsize >= 4 else dtypes.float32 if dtypes.is_inexact(dtype) else dtypes.int32
    index = max([signed(part, *sizes).dtype for part in structure], key=lambda dtype: dtype.itemsize)
    operands = el.convert(data, wide), el.convert(x, wide), *[el.convert(part, index) for part in structure]
    return el.convert(product_p.bind(*operands, rows=rows, transposed=transposed), dtype)


# It marks where a function that `sparsify` runs makes an array dense, and does nothing to any other.
todense_p = Elementwise(
    "todense", el.ANY, lambda x: x, expand=lambda x: x, partials=[lambda g, *_: g], transpose=lambda ct, x: [ct]
)
