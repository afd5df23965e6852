"""Matrix notation over the basic primitives, for derivative rules. Leading axes are batch axes throughout."""

from typing import Any

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import scalar_like, stretch
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.products.dot import dot_general


def is_complex(x: Any) -> bool:
    return dtypes.kind(x.dtype) == "c"


def conjugate(x: Array) -> Array:
    return el.conj(x) if is_complex(x) else x


def real_part(x: Array) -> Array:
    return el.real(x) if is_complex(x) else x


def transposed(x: Array) -> Array:
    return views.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def adjoint(x: Array) -> Array:
    return conjugate(transposed(x))


def product(first: Array, *factors: Array) -> Array:
    """The matrix product, taken from left to right."""
    batch = tuple(range(first.ndim - 2))
    for factor in factors:
        first = dot_general(first, factor, (((first.ndim - 1,), (first.ndim - 2,)), (batch, batch)))
    return first


def as_row(vector: Array) -> Array:
    return views.reshape(vector, (*vector.shape[:-1], 1, vector.shape[-1]))


def as_column(vector: Array) -> Array:
    return views.reshape(vector, (*vector.shape, 1))


def rows(x: Array, start: int, stop: int) -> Array:
    return views.slice_axis(x, x.ndim - 2, start, stop)


def columns(x: Array, start: int, stop: int) -> Array:
    """Also slices vectors."""
    return views.slice_axis(x, x.ndim - 1, start, stop)


def padded(x: Array, height: int, width: int) -> Array:
    """`x` in the top left corner of a matrix of zeros."""
    more = [(0, height - x.shape[-2], 0), (0, width - x.shape[-1], 0)]
    return views.pad(x, 0, [(0, 0, 0)] * (x.ndim - 2) + more)


def mask(shape: Shape, compare: Any) -> Array:
    """`compare(row, column)` for each place in matrices of this shape. Batch axes have size 1."""
    rank, ones = len(shape), (1,) * (len(shape) - 2)
    row = views.iota(dtypes.int32, (*ones, shape[-2], 1), rank - 2)
    return compare(row, views.iota(dtypes.int32, (*ones, 1, shape[-1]), rank - 1))


def identity(shape: Shape, dtype: DType) -> Array:
    return stretch(el.convert(mask(shape, el.eq), dtype), shape)


def triangle(x: Array, lower: bool, strict: bool = False) -> Array:
    compare = (el.gt if strict else el.ge) if lower else (el.lt if strict else el.le)
    return el.select(mask(x.shape, compare), x, 0)


def unit_lower(x: Array) -> Array:
    return el.select(mask(x.shape, el.eq), 1, triangle(x, lower=True))


def halved_triangle(x: Array, lower: bool) -> Array:
    """The triangular `t` with a real diagonal such that `t + adjoint(t)` is the Hermitian `x`."""
    half = el.mul(el.convert(real_part(x), x.dtype), 0.5)
    return el.select(mask(x.shape, el.eq), half, triangle(x, lower))


def hermitian_from(x: Array, lower: bool) -> Array:
    """The Hermitian matrix that one triangle of `x` stands for."""
    half = halved_triangle(x, lower)
    return el.add(half, adjoint(half))


def hermitian_part(x: Array) -> Array:
    return el.mul(el.add(x, adjoint(x)), 0.5)


def diagonal(x: Array) -> Array:
    height, width = x.shape[-2:]
    flat = views.reshape(x, (*x.shape[:-2], height * width))
    return views.slice_axis(flat, flat.ndim - 1, 0, max((min(height, width) - 1) * (width + 1) + 1, 0), width + 1)


def diagonal_matrix(vector: Array) -> Array:
    return el.select(mask((*vector.shape, vector.shape[-1]), el.eq), as_row(vector), scalar_like(0, vector.dtype))


def column_sums(x: Array) -> Array:
    return reduce_sum(x, (x.ndim - 2,))


def reciprocal_gaps(values: Array) -> Array:
    """1 / (values[j] - values[i]) at row i and column j, with zeros on the diagonal."""
    gaps = el.sub(as_row(values), as_column(values))
    on_diagonal = mask(gaps.shape, el.eq)
    return el.select(on_diagonal, 0, el.div(1, el.select(on_diagonal, 1, gaps)))
