"""The general matrix product."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.base.config import numpy_dtype_promotion
from jiffy._engine.base.errors import TypePromotionError
from jiffy._engine.core import Array, Primitive, ShapedArray, as_array, shaped
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.kernel.forms import Contraction, Operand, Product
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import bilinear_jvp, check_kind, is_linear, type_error, zeros
from jiffy._engine.primitives.basic.reductions import numpy_product, reduce_or, reduce_sum

Numbers = tuple[tuple[Shape, Shape], tuple[Shape, Shape]]  # ((left summed, right summed), (left batch, right batch))
_TINY_PRODUCT = 64  # Multiplications per matrix. Below this, the axis worth vectorising is the batch.


def free_axes(rank: int, summed: Shape, batch: Shape) -> Shape:
    return tuple([axis for axis in range(rank) if axis not in summed and axis not in batch])


def _sizes(shape: Shape, axes: Shape) -> Shape:
    return tuple([shape[axis] for axis in axes])


def product_dtype(x: DType, y: DType) -> DType:
    """The dtype of a product of two dtypes, whatever the settings: the one that they promote to, or else the larger."""
    if x == y:
        return x
    with numpy_dtype_promotion("standard"), suppress(TypePromotionError):
        promoted = dtypes.promote_types(x, y)
        if promoted.itemsize < 8 or max(x.itemsize, y.itemsize) >= 8:  # 64 bits may be switched off.
            return promoted
    return max(x, y, key=_capacity)


def _capacity(dtype: DType) -> tuple[int, float]:
    kind = dtypes.kind(dtype)
    return "buifc".index(kind), float(dtypes.finfo(dtype).max if kind in "fc" else dtypes.highest(dtype))


@lru_cache(maxsize=4096)
def _dot_type(
    x: ShapedArray, y: ShapedArray, dimension_numbers: Numbers, preferred_element_type: DType | None, **_: Any
) -> ShapedArray:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    for aval, axes in ((x, x_summed + x_batch), (y, y_summed + y_batch)):
        check_kind("dot_general", aval.dtype, "biufc")
        if len(set(axes)) != len(axes) or not all(0 <= axis < aval.ndim for axis in axes):
            raise type_error("dot_general", f"needs distinct axes of shape {aval.shape}, but got {axes}")
    for role, of_x, of_y in (("contracting", x_summed, y_summed), ("batch", x_batch, y_batch)):
        if _sizes(x.shape, of_x) != _sizes(y.shape, of_y):
            problem = f"needs {role} dimensions of the same shape, but got axes {of_x} of {x.shape}"
            raise type_error("dot_general", f"{problem} and axes {of_y} of {y.shape}")
    shape = _sizes(x.shape, x_batch + free_axes(x.ndim, x_summed, x_batch))
    shape += _sizes(y.shape, free_axes(y.ndim, y_summed, y_batch))
    dtype = preferred_element_type or product_dtype(x.dtype, y.dtype)
    return shaped(shape, dtype, x.weak_type and y.weak_type)


def working_dtype(x: DType, y: DType, result: DType | None) -> DType:
    """The dtype in which products are summed."""
    given = [x, y] if result is None else [x, y, result]
    return np.result_type(*[dtypes.float32 if dtypes.is_narrow_float(dtype) else dtype for dtype in given])


def _numpy_dot(
    x: np.ndarray, y: np.ndarray, dimension_numbers: Numbers, preferred_element_type: DType | None, **_: Any
) -> Any:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    if x.dtype != y.dtype or x.itemsize < 4 or (preferred_element_type or x.dtype) != x.dtype:
        working = working_dtype(x.dtype, y.dtype, preferred_element_type)
        x, y = x.astype(working), y.astype(working)
    if not x_batch and x_summed == (x.ndim - 1,) and y_summed == (0,) and y.ndim <= 2 and x.ndim <= 2:
        return numpy_product(x, y)
    x_free, y_free = free_axes(x.ndim, x_summed, x_batch), free_axes(y.ndim, y_summed, y_batch)
    batch, rows, columns = _sizes(x.shape, x_batch), _sizes(x.shape, x_free), _sizes(y.shape, y_free)
    terms = math.prod(_sizes(x.shape, x_summed))
    left = x.transpose(x_batch + x_free + x_summed).reshape(math.prod(batch), math.prod(rows), terms)
    right = y.transpose(y_batch + y_summed + y_free).reshape(math.prod(batch), terms, math.prod(columns))
    return numpy_product(left, right).reshape(batch + rows + columns)


def _dot_transpose(
    cotangent: Array, x: Any, y: Any, dimension_numbers: Numbers, preferred_element_type: Any, tf32: bool = False
) -> Any:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free, y_free = free_axes(x.aval.ndim, x_summed, x_batch), free_axes(y.aval.ndim, y_summed, y_batch)
    batch = tuple(range(len(x_batch)))
    rows = tuple(range(len(batch), len(batch) + len(x_free)))
    columns = tuple(range(len(batch) + len(rows), cotangent.ndim))
    if is_linear(x) and is_linear(y):
        raise TypeError("Only a linear function can be transposed, but this one multiplies its input by itself.")
    # Each product is ordered so that, for plain matrices, its axes come out as the operand has them.
    if is_linear(x):
        partners = tuple(x_summed[y_summed.index(axis)] for axis in sorted(y_summed))
        result = dot_general(cotangent, y, ((columns, y_free), (batch, y_batch)), None, tf32)
        result = views.transpose(result, views.inverse_permutation(x_batch + x_free + partners))
        return [el.convert(result, x.aval.dtype, x.aval.weak_type), None]
    partners = tuple(y_summed[x_summed.index(axis)] for axis in sorted(x_summed))
    result = dot_general(x, cotangent, ((x_free, rows), (x_batch, batch)), None, tf32)
    result = views.transpose(result, views.inverse_permutation(y_batch + partners + y_free))
    return [None, el.convert(result, y.aval.dtype, y.aval.weak_type)]


def _dot_batch(operands: Sequence[Array], dims: Sequence[Any], dimension_numbers: Numbers, **params: Any) -> Any:
    (x, y), (x_dim, y_dim) = operands, dims

    def shifted(axes: Shape, dim: int | None) -> Shape:
        return axes if dim is None else tuple([axis + (axis >= dim) for axis in axes])

    (x_summed, y_summed), (x_batch, y_batch) = (map(shifted, pair, dims) for pair in dimension_numbers)
    if x_dim is not None and y_dim is not None:
        x_batch, y_batch, dim = (x_dim, *x_batch), (y_dim, *y_batch), 0
    elif x_dim is not None:
        dim = len(x_batch) + free_axes(x.ndim, x_summed, x_batch).index(x_dim)
    else:
        dim = x.ndim - len(x_summed) + free_axes(y.ndim, y_summed, y_batch).index(y_dim)
    return dot_general_p.bind(x, y, dimension_numbers=((x_summed, y_summed), (x_batch, y_batch)), **params), dim


def matrix_sizes(x: Array, y: Array, dimension_numbers: Numbers) -> Shape:
    """The numbers of rows, of columns and of terms."""
    sides = zip((x, y), *dimension_numbers)
    free = [math.prod(_sizes(z.shape, free_axes(z.ndim, summed, batch))) for z, summed, batch in sides]
    return *free, math.prod(_sizes(x.shape, dimension_numbers[0][0]))


def has_reuse(sizes: Shape) -> bool:
    return min(sizes) > 1 and math.prod(sizes) > _TINY_PRODUCT


def _expand_dot(x: Array, y: Array, dimension_numbers: Numbers, preferred_element_type: DType | None, **_: Any) -> Any:
    result = _dot_type(x.aval, y.aval, dimension_numbers, preferred_element_type)
    if not x.size or not y.size:
        return zeros(result)
    working = working_dtype(x.dtype, y.dtype, result.dtype)
    if {x.dtype, y.dtype, result.dtype} != {working}:
        params = {"dimension_numbers": dimension_numbers, "preferred_element_type": None}
        wide = dot_general_p.bind(
            el.convert(x, working), el.convert(y, working), **params, widened_from=(x.dtype, y.dtype)
        )
        return el.convert(wide, result.dtype)
    if has_reuse(matrix_sizes(x, y, dimension_numbers)) and working != dtypes.bool_:
        if dtypes.kind(working) != "c":
            return NotImplemented
        (a, b), (c, d) = ((el.real(z), el.imag(z)) for z in (x, y))
        ac, bd, ad, bc = (dot_general(p, q, dimension_numbers) for p, q in ((a, c), (b, d), (a, d), (b, c)))
        return el.complex_(el.sub(ac, bd), el.add(ad, bc))
    return as_plain_sum(x, y, dimension_numbers)


def as_plain_sum(x: Array, y: Array, dimension_numbers: Numbers, add_up: Any = reduce_sum, reused: Any = None) -> Array:
    """With little reuse there is nothing to tile, and as a plain sum the product fuses with its neighbours.

    The summed axes stay where the larger operand has them, so that it is read in order. `reused` may change how a much
    smaller one is kept.
    """
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free, y_free = free_axes(x.ndim, x_summed, x_batch), free_axes(y.ndim, y_summed, y_batch)
    labels = {("x", axis): ("batch", n) for n, axis in enumerate(x_batch)}
    labels |= {("y", axis): ("batch", n) for n, axis in enumerate(y_batch)}
    labels |= {
        (side, axis): ("sum", n) for side, axes in (("x", x_summed), ("y", y_summed)) for n, axis in enumerate(axes)
    }
    of_x, of_y = ([labels.get((side, a), (side, a)) for a in range(z.ndim)] for side, z in (("x", x), ("y", y)))
    order = list(dict.fromkeys(of_x + of_y if x.size >= y.size else of_y + of_x))
    length = dict(zip(of_x + of_y, x.shape + y.shape))

    def spread(z: Array, names: list[Any]) -> Array:
        places = [order.index(name) for name in names]
        z = views.transpose(z, views.inverse_permutation(places))
        z = reused(z) if reused and 8 * z.size <= max(x.size, y.size) else z
        return views.broadcast_in_dim(z, [length[name] for name in order], sorted(places))

    multiply, total = (el.and_, reduce_or) if x.dtype == dtypes.bool_ else (el.mul, add_up)
    sums = total(multiply(spread(x, of_x), spread(y, of_y)), [n for n, name in enumerate(order) if name[0] == "sum"])
    kept = [name for name in order if name[0] != "sum"]
    wanted = [of_x[axis] for axis in x_batch + x_free] + [of_y[axis] for axis in y_free]
    return views.transpose(sums, [kept.index(name) for name in wanted])


def describe_dot(x: Operand, y: Operand, dimension_numbers: Numbers, preferred_element_type: Any, **_: Any) -> Product:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free, y_free = free_axes(len(x.shape), x_summed, x_batch), free_axes(len(y.shape), y_summed, y_batch)

    def reader(operand: Operand, axes: Shape) -> Any:
        order = views.inverse_permutation(axes)

        def read(first: Position, second: Position, third: Position) -> Any:
            index = first + second + third
            return operand[tuple([index[n] for n in order])]

        return read

    return Product(
        _sizes(x.shape, x_batch),
        _sizes(x.shape, x_free),
        _sizes(y.shape, y_free),
        _sizes(x.shape, x_summed),
        reader(x, x_batch + x_free + x_summed),
        reader(y, y_batch + y_summed + y_free),
        lambda batch, row, column: batch + row + column,
    )


def _is_large(result: ShapedArray, x: ShapedArray, y: ShapedArray, dimension_numbers: Numbers, **_: Any) -> bool:
    """For integers NumPy has no BLAS, and takes a cycle or more for each multiplication."""
    if x.size >= LARGE or y.size >= LARGE or result.size >= LARGE:
        return True
    return x.storage.kind in "biu" and result.size * math.prod(_sizes(x.shape, dimension_numbers[0][0])) >= 8 * LARGE


dot_general_p = Primitive(
    "dot_general",
    type_rule=_dot_type,
    evaluate=_numpy_dot,
    repays_compiling=_is_large,
    transpose=_dot_transpose,
    batch=_dot_batch,
    expand=_expand_dot,
    form=Contraction(describe_dot),
)
dot_general_p.jvp = bilinear_jvp(dot_general_p)


def dot_general(
    x: Any, y: Any, dimension_numbers: Any, preferred_element_type: DType | None = None, tf32: bool = False
) -> Array:
    """Narrow floats are summed in float32. `tf32` lets a GPU round float32 operands to TF32."""
    numbers = tuple([tuple([tuple(map(operator.index, axes)) for axes in pair]) for pair in dimension_numbers])
    return dot_general_p.bind(
        as_array(x),
        as_array(y),
        dimension_numbers=numbers,
        preferred_element_type=preferred_element_type,
        **({"tf32": True} if tf32 else {}),
    )
