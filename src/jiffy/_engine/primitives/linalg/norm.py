"""The Euclidean norm, without the overflow and underflow of squaring."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import DType, Flush, Shape, dtypes
from jiffy._engine.core import Array, Primitive, ShapedArray
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import check_kind, in_single_precision, scalar_like
from jiffy._engine.primitives.basic.reductions import reduce_sum, restore_axes


def _limits(dtype: DType) -> tuple[float, float]:
    """The sum of squares below which lost terms could matter, and a power of two that brings either extreme in."""
    info = np.finfo(dtype)
    return float(info.tiny / info.eps**2), 2.0 ** (info.maxexp * 3 // 4)


def _type(x: ShapedArray, axes: Shape) -> ShapedArray:
    check_kind("euclidean_norm", x.dtype, "f")
    return reduce_sum.type_rule(x, axes)


def _evaluate(x: np.ndarray, axes: Shape) -> Any:
    least, scale = _limits(x.dtype)
    total = reduce_sum.evaluate(x * x, axes).astype(x.dtype)
    result = np.sqrt(total)
    for extreme, factor in ((total < least, scale), (total == np.inf, 1 / scale)):
        if extreme.any():
            result = np.where(extreme, np.sqrt(reduce_sum.evaluate(np.square(x * factor), axes)) / factor, result)
    return result


def _expand(x: Array, axes: Shape) -> Array:
    if dtypes.is_narrow_float(x.dtype):
        return el.convert(euclidean_norm_p.bind(el.convert(x, dtypes.float32), axes=axes), x.dtype, x.weak_type)
    # Three sums in one pass over the data cost less than a first pass to find the scale.
    least, scale = _limits(x.dtype)
    plain, up, down = (reduce_sum(el.square(y), axes) for y in (x, el.mul(x, scale), el.mul(x, 1 / scale)))
    small, large = el.lt(plain, least), el.eq(plain, np.inf)
    undo = el.select(small, 1 / scale, el.select(large, scale, scalar_like(1, x.dtype)))
    return el.mul(el.sqrt(el.select(small, up, el.select(large, down, plain))), undo)


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Shape) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    result = euclidean_norm_p.bind(x, axes=axes)
    return result, reduce_sum(el.mul(dx, el.div(x, restore_axes(result, x.shape, axes))), axes)


def _batch(operands: Sequence[Array], dims: Sequence[Any], axes: Shape) -> tuple[Array, int]:
    (x,), (dim,) = operands, dims
    result = euclidean_norm_p.bind(x, axes=tuple([axis + (axis >= dim) for axis in axes]))
    return result, dim - sum(axis < dim for axis in axes)


euclidean_norm_p: Primitive = Primitive(
    "euclidean_norm",
    type_rule=_type,
    evaluate=in_single_precision(_evaluate),
    expand=_expand,
    jvp=_jvp,
    batch=_batch,
    flush=Flush.AROUND,
)
