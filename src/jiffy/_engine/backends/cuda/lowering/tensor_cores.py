"""Products of narrow types, kept in those types, and conversions of the 8-bit floats that tensor cores take."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from jiffy._engine.backends.cuda.libraries.jobs import (
    E4M3,
    E5M2,
    HALVES,
    LARGEST_INT,
    Declined,
    Gemm,
    Matrices,
    Planner,
)
from jiffy._engine.backends.cuda.lowering.calls import call
from jiffy._engine.backends.cuda.lowering.products import is_for_a_library
from jiffy._engine.base import DType, dtypes
from jiffy._engine.compiler.graph.nodes import compiler_primitive
from jiffy._engine.core import Array, ShapedArray, shaped
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.products.dot import Numbers, dot_general_p, free_axes, has_reuse, matrix_sizes

EIGHT_BIT_FLOATS = E4M3, E5M2
BYTE_TILE = 16  # The sides of a product of bytes are padded to a multiple of this, which aligns every row.
MOST_INTEGER_TERMS = 2**17 - 1  # No sum of so many leaves int32, where the tensor cores might saturate.

# As `dot_general`, but nothing widens its operands.
half_product_p = compiler_primitive("half_product", dot_general_p.type_rule, dot_general_p.form)


def _of_bytes(planner: Planner, x: Array, y: Array, numbers: Numbers, result: ShapedArray, sums: DType) -> Array:
    """cuBLASLt takes these only with the summed axis innermost in both."""
    sides, operands = matrix_sizes(x, y, numbers), []
    m, n, k = (-(-side // BYTE_TILE) * BYTE_TILE for side in sides)
    count = result.size // (sides[0] * sides[1])
    if max(count, m, n, k) > LARGEST_INT:
        raise Declined("it is too large")
    for z, summed, batch, rows, padded in zip((x, y), *numbers, sides, (m, n)):
        z = views.transpose(z, batch + free_axes(z.ndim, summed, batch) + summed)
        z = views.reshape(z, (count, rows, sides[2]))
        more = [(0, 0, 0), (0, padded - rows, 0), (0, k - sides[2], 0)]
        operands.append(views.pad(z, 0, more) if any(map(any, more)) else z)
    a, b, c = (Matrices(0, (count, i, j), (i * j, j, 1)) for i, j in ((m, k), (n, k), (m, n)))
    job = Gemm((a, b.transposed(), c), (x.dtype, y.dtype, sums))
    (product,) = call(planner, job, operands, [shaped(c.shape, sums)])
    product = views.slice_(product, (0, 0, 0), (count, *sides[:2]))
    return el.convert(views.reshape(product, result.shape), result.dtype)


def narrow_product(planner: Planner, x: Array, y: Array, dimension_numbers: Numbers, **params: Any) -> Any:
    result = dot_general_p.type_rule(x.aval, y.aval, dimension_numbers=dimension_numbers, **params)
    m, n, k = sizes = matrix_sizes(x, y, dimension_numbers)
    if not has_reuse(sizes) or not result.size or not is_for_a_library(result.size // (m * n), m, n, k):
        return NotImplemented
    types = {x.dtype, y.dtype}
    if types == {dtypes.int8} and dtypes.kind(result.dtype) in "iuf" and k <= MOST_INTEGER_TERMS:
        with suppress(Declined):
            return _of_bytes(planner, x, y, dimension_numbers, result, dtypes.int32)
    if dtypes.kind(result.dtype) != "f" or result.dtype.itemsize > 4:
        return NotImplemented
    if types.issubset(EIGHT_BIT_FLOATS) and E4M3 in types:  # There is no kernel for two of the other.
        with suppress(Declined):
            sums = result.dtype if result.dtype in HALVES else dtypes.float32
            return _of_bytes(planner, x, y, dimension_numbers, result, sums)
    for half in HALVES:  # Either holds every 8-bit float exactly.
        if types.issubset((half, *EIGHT_BIT_FLOATS)):
            sums = half if result.dtype == half else dtypes.float32
            operands = el.convert(x, half), el.convert(y, half)
            product = half_product_p.bind(*operands, dimension_numbers=dimension_numbers, preferred_element_type=sums)
            return el.convert(product, result.dtype)
    return NotImplemented


def _decoded(x: Array) -> Array:
    """By way of float16, whose upper byte is E5M2."""
    bits = el.convert(views.bitcast(x, dtypes.uint8), dtypes.uint16)
    if x.dtype == E5M2:
        return el.convert(views.bitcast(el.shift_left(bits, 8), dtypes.float16), dtypes.float32)
    size = el.and_(bits, 0x7F)
    moved = el.or_(el.shift_left(el.xor(bits, size), 8), el.select(el.eq(size, 0x7F), 0x7E00, el.shift_left(size, 7)))
    return el.mul(el.convert(views.bitcast(moved, dtypes.float16), dtypes.float32), 2.0 ** (15 - 7))


def _encoded(x: Array, dtype: DType) -> Array:
    """From float32, to nearest even. Too large a number gives infinity, or NaN in E4M3, which has none."""
    limits, bits = dtypes.finfo(dtype), views.bitcast(x, dtypes.uint32)
    dropped, least = 23 - limits.nmant, 127 + limits.minexp  # The latter is the smallest normal's exponent field.
    too_large, nan = (0x7F, 0x7F) if dtype == E4M3 else (0x7C, 0x7E)
    size = el.and_(bits, 0x7FFFFFFF)
    to_even = el.add(el.and_(el.shift_right_logical(size, dropped), 1), (1 << dropped - 1) - 1)
    normal = el.shift_right_logical(el.add(el.sub(size, least - 1 << 23), to_even), dropped)
    # The last place of this sum is the subnormals' spacing.
    shifted = el.add(el.abs_(x), math.ldexp(1, limits.minexp + dropped))
    subnormal = el.sub(views.bitcast(shifted, dtypes.uint32), least + dropped << 23)
    code = el.select(el.ne(x, x), nan, el.select(el.lt(size, least << 23), subnormal, el.min_(normal, too_large)))
    code = el.or_(code, el.and_(el.shift_right_logical(bits, 24), 0x80))
    return views.bitcast(el.convert(code, dtypes.uint8), dtype)


def converted(x: Array, new_dtype: DType, weak_type: bool) -> Any:
    """Kernels can only move 8-bit floats, so converting one would otherwise visit the host."""
    if x.dtype in EIGHT_BIT_FLOATS and new_dtype != x.dtype:
        return el.convert(_decoded(x), new_dtype)
    if new_dtype in EIGHT_BIT_FLOATS and x.dtype in (dtypes.float32, *HALVES):
        return _encoded(el.convert(x, dtypes.float32), new_dtype)
    return NotImplemented
