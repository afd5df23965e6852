"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.basic.families import type_error
from jiffy._engine.primitives.products import dot as products
from jiffy.lax._hints import laid_out
from jiffy.lax._precision import allows_tf32, with_precision

DotDimensionNumbers = tuple[tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]]


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sum products over ((left summed, right summed), (left batch, right batch)) axes.

    The result has the batch axes, then the left operand's other axes, then the right's.
    """
    dtype = None if preferred_element_type is None else dtypes.canonicalize_dtype(preferred_element_type)
    if precision is not None:
        x, y = as_array(lhs), as_array(rhs)
        lhs, rhs = with_precision(x, y, precision)
        if lhs is not x or rhs is not y:
            dtype = dtype or products.product_dtype(x.dtype, y.dtype)
            return laid_out(convert(products.dot_general(lhs, rhs, dimension_numbers, dtype), dtype), out_sharding)
    return laid_out(products.dot_general(lhs, rhs, dimension_numbers, dtype, allows_tf32(precision)), out_sharding)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The product of vectors or matrices, or `dot_general` if `dimension_numbers` is given."""
    x, y = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        if x.ndim not in (1, 2) or y.ndim not in (1, 2):
            raise type_error("dot", f"multiplies vectors and matrices, but got shapes {x.shape} and {y.shape}")
        dimension_numbers = (((x.ndim - 1,), (0,)), ((), ()))
    return laid_out(dot_general(x, y, dimension_numbers, precision, preferred_element_type), out_sharding)


def batch_matmul(lhs: Array, rhs: Array, precision: Any = None) -> Array:
    """Multiply two stacks of matrices."""
    x, y = as_array(lhs), as_array(rhs)
    if not x.ndim == y.ndim >= 2:
        raise type_error("batch_matmul", f"needs two stacks of one rank, but got shapes {x.shape} and {y.shape}")
    batch = tuple(range(x.ndim - 2))
    return dot_general(x, y, (((x.ndim - 1,), (y.ndim - 2,)), (batch, batch)), precision)
