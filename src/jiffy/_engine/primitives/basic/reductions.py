"""Reductions along whole axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from jiffy._engine.base import DType, Flush, Shape, dtypes, here
from jiffy._engine.core import Array, Primitive, ShapedArray, as_array, shaped
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.tracing import Rule, UndefinedPrimal
from jiffy._engine.kernel import expr as ex, folds
from jiffy._engine.kernel.forms import Operand, Reduction
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import check_kind, constant_jvp, full, linear_jvp, scalar_like

# A longer reduction is done in blocks. That bounds the rounding error of sums and gives threads something to share,
# in an order that only the shape decides. Along the last axis, each vector lane takes a part of the block.
LAST_AXIS_BLOCK, OTHER_AXIS_BLOCK = 4096, 256
# BLAS may add a matrix's rows to a vector one by one. Its other products keep several partial sums.
LONGEST_BLAS_SUM, LONGEST_VECTOR_SUM = 4096, 1024


def numpy_product(left: np.ndarray, right: np.ndarray) -> Any:
    """`left @ right`. BLAS lets a long float32 sum drift, so its parts are added in double precision."""
    terms = left.shape[-1]
    if terms <= LONGEST_VECTOR_SUM or left.dtype.char not in "fF":
        return left @ right
    has_one_vector = (left.shape[-2:-1] in ((), (1,))) != (right.ndim == 1 or right.shape[-1] == 1)
    length = LONGEST_VECTOR_SUM if has_one_vector else LONGEST_BLAS_SUM
    if terms <= length:
        return left @ right
    parts = [slice(start, start + length) for start in range(0, terms, length)]
    products = (left[..., part] @ (right[part] if right.ndim == 1 else right[..., part, :]) for part in parts)
    return sum(products, np.zeros((), np.float64))


def _without(values: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    return tuple([value for axis, value in enumerate(values) if axis not in axes])


def _check_axes(name: str, x: ShapedArray, axes: Shape) -> None:
    if len(set(axes)) != len(axes) or not all([0 <= axis < x.ndim for axis in axes]):
        raise ValueError(f"{here()}: {name} needs distinct axes of shape {x.shape}, but got {axes}.")


def _batched_axes(axes: Shape, dim: int) -> tuple[Shape, int]:
    return tuple([axis + (axis >= dim) for axis in axes]), dim - sum(axis < dim for axis in axes)


def restore_axes(reduced: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """Broadcast a reduction's result back to its operand's shape."""
    return views.broadcast_in_dim(reduced, shape, _without(range(len(shape)), axes))


@lru_cache(maxsize=4096)
def _reduced_type(primitive: Reduce, x: ShapedArray, axes: Shape) -> ShapedArray:
    check_kind(primitive.name, x.dtype, primitive.kinds)
    _check_axes(primitive.name, x, axes)
    return shaped(_without(x.shape, axes), x.dtype, x.weak_type)


class Reduce(Primitive):
    """Combines elements with one of the kernel language's combiners. Call it with an array and the axes."""

    def __init__(self, name: str, op: str, kinds: str, pairwise: Primitive, ufunc: np.ufunc) -> None:
        super().__init__(name, form=Reduction(self._element, lambda x, axes: math.prod(x.shape[a] for a in axes)))
        self.op, self.kinds, self.pairwise, self.ufunc = op, kinds, pairwise, ufunc
        self.jvp = constant_jvp(self)

    def __call__(self, x: Any, axes: Sequence[int]) -> Array:
        return self.bind(x, axes=tuple(sorted(axes))) if len(axes) else as_array(x)

    def type_rule(self, x: ShapedArray, axes: Shape) -> ShapedArray:  # type: ignore[override]
        return _reduced_type(self, x, axes)

    def evaluate(self, x: np.ndarray, axes: Shape) -> Any:
        if not x.size:
            return np.full(_without(x.shape, axes), folds.identity(self.op, x.dtype), x.dtype)
        if x.itemsize < 4 and dtypes.is_narrow_float(x.dtype):
            x = x.astype(np.float32)
        # NumPy sums pairwise only along the last axis. Elsewhere a wider accumulator keeps the digits.
        widen = self.op == "add" and x.dtype.char in "fF" and min(axes, default=x.ndim) + len(axes) < x.ndim
        return self.ufunc.reduce(x, axes, np.promote_types(x.dtype, np.float64) if widen else x.dtype)

    def batch(self, operands: Sequence[Array], dims: Sequence[Any], axes: Shape) -> tuple[Array, int]:
        axes, dim = _batched_axes(axes, dims[0])
        return self(operands[0], axes), dim

    def _element(self, index: Position, x: Operand, axes: Shape) -> Any:
        def term(inner: Position) -> Any:
            kept, reduced = iter(index), iter(inner)
            return x[tuple([next(reduced if axis in axes else kept) for axis in range(len(x.shape))])]

        return ex.rounded(folds.fold_by_rows(self.op, [x.shape[axis] for axis in axes], term, index), x.dtype)

    def expand(self, x: Array, axes: Shape) -> Any:
        if not x.size:
            return full(self.type_rule(x.aval, axes), folds.identity(self.op, x.dtype))
        long_axes = [axis for axis in axes if x.shape[axis] > 1]
        if not long_axes:
            return views.reshape(x, _without(x.shape, axes))
        if dtypes.is_narrow_float(x.dtype):
            return el.convert(self(el.convert(x, dtypes.float32), axes), x.dtype)
        if dtypes.kind(x.dtype) == "c" and self.op != "add":
            return _by_halving(lambda a, b: [self.pairwise.bind(*a, *b)], [x], axes)[0]
        block = LAST_AXIS_BLOCK if math.prod(x.shape[long_axes[-1] + 1 :]) == 1 else OTHER_AXIS_BLOCK
        inner = [axis for axis in long_axes if math.prod(x.shape[a] for a in axes if a >= axis) <= block]
        if inner == long_axes:
            return NotImplemented
        axis = long_axes[-len(inner) - 1]
        share = block // math.prod(x.shape[a] for a in inner)
        if inner and (math.prod(x.shape[a] for a in inner) >= 64 or share < 2):
            return self(self(x, inner), [a - sum(i < a for i in inner) for a in axes if a not in inner])
        return self.in_blocks(x, axes, axis, share)

    def in_blocks(self, x: Array, axes: Shape, axis: int, most: int) -> Array:
        length = x.shape[axis]
        block = next((size for size in range(most, most // 4, -1) if length % size == 0 and size % 8 == 0), most)
        whole = length - length % block
        shape = (*x.shape[:axis], whole // block, block, *x.shape[axis + 1 :])
        blocks = views.reshape(views.slice_axis(x, axis, 0, whole), shape)
        total = self(self(blocks, [a + 1 for a in axes if a >= axis]), [a for a in axes if a <= axis])
        if whole == length:
            return total
        return self.pairwise.bind(total, self(views.slice_axis(x, axis, whole, length), axes))


def _by_halving(combine: Rule, arrays: Sequence[Array], axes: Shape) -> list[Array]:
    """Reduce non-empty arrays together. `combine` takes a list of first halves and one of second halves."""
    for axis in sorted(axes, reverse=True):
        while (length := arrays[0].shape[axis]) > 1:
            half = length // 2
            paired = combine(*([views.slice_axis(x, axis, n, n + half) for x in arrays] for n in (0, half)))
            # One that is left over waits. As a partner, a 1 would bring a zero tangent to multiply an infinity by.
            arrays = [
                views.concatenate([new, views.slice_axis(old, axis, length - 1, length)], axis) if length % 2 else new
                for new, old in zip(paired, arrays)
            ]
    return [views.reshape(x, _without(x.shape, axes)) for x in arrays]


reduce_sum = Reduce("reduce_sum", "add", el.NUMBERS, el.add, np.add)
reduce_prod = Reduce("reduce_prod", "mul", el.NUMBERS, el.mul, np.multiply)
reduce_max = Reduce("reduce_max", "max", "biufc", el.max_, np.maximum)
reduce_min = Reduce("reduce_min", "min", "biufc", el.min_, np.minimum)
reduce_and = Reduce("reduce_and", "and", el.BITS, el.and_, np.bitwise_and)
reduce_or = Reduce("reduce_or", "or", el.BITS, el.or_, np.bitwise_or)
reduce_xor = Reduce("reduce_xor", "xor", el.BITS, el.xor, np.bitwise_xor)


def _sum_transpose(cotangent: Array, x: UndefinedPrimal, axes: Shape) -> list[Array]:
    return [restore_axes(cotangent, x.aval.shape, axes)]


def _prod_jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Shape) -> tuple[Array, Array]:
    # Dividing the product by each factor fails at zeros. The product rule, applied to halves, does not.
    (x,), (dx,) = primals, tangents
    if x.size == 0:
        return reduce_prod(x, axes), reduce_sum(dx, axes)
    return reduce_prod(x, axes), _by_halving(lambda a, b: el.mul.jvp(*zip(a, b)), [x, dx], axes)[1]


def _extreme_jvp(primitive: Reduce) -> Any:
    def jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Shape) -> tuple[Array, Array]:
        (x,), (dx,) = primals, tangents
        result = primitive(x, axes)
        wide = dtypes.float32 if dtypes.is_narrow_float(x.dtype) else x.dtype  # float16 cannot count many ties.
        chosen = el.convert(el.eq(x, restore_axes(result, x.shape, axes)), wide)
        total = reduce_sum(el.mul(dx if dx.dtype == wide else el.convert(dx, wide), chosen), axes)
        return result, el.convert(el.div(total, reduce_sum(chosen, axes)), x.dtype)

    return jvp


reduce_sum.jvp, reduce_sum.transpose = linear_jvp(reduce_sum), _sum_transpose
reduce_prod.jvp = _prod_jvp
reduce_max.jvp, reduce_min.jvp = _extreme_jvp(reduce_max), _extreme_jvp(reduce_min)


def _arg_extreme(name: str, extreme: Reduce, find: Any) -> Primitive:
    """The position of the first extreme element along one axis. A NaN is more extreme than any number."""

    def type_rule(x: ShapedArray, axes: Shape, index_dtype: DType) -> ShapedArray:
        check_kind(name, x.dtype, "biuf")
        check_kind(f"{name}'s index_dtype", index_dtype, "iu")
        _check_axes(name, x, axes)
        if x.shape[axes[0]] == 0:
            raise ValueError(f"{here()}: {name} has no answer along an empty axis, in shape {x.shape}.")
        return shaped(_without(x.shape, axes), index_dtype)

    def evaluate(x: np.ndarray, axes: Shape, index_dtype: DType) -> Any:
        return find(x.astype(np.float32) if dtypes.is_narrow_float(x.dtype) else x, axes[0])

    def batch(operands: Sequence[Array], dims: Sequence[Any], axes: Shape, index_dtype: DType) -> tuple[Array, int]:
        axes, dim = _batched_axes(axes, dims[0])
        return primitive.bind(operands[0], axes=axes, index_dtype=index_dtype), dim

    def expand(x: Array, axes: Shape, index_dtype: DType) -> Array:
        found = el.eq(x, restore_axes(extreme(x, axes), x.shape, axes))
        found = el.or_(found, el.ne(x, x)) if dtypes.kind(x.dtype) == "f" else found
        last = x.shape[axes[0]] - 1
        counter = dtypes.index_dtype(last)
        places = el.select(found, views.iota(counter, x.shape, axes[0]), scalar_like(last, counter))
        return el.convert(reduce_min(places, axes), index_dtype)

    primitive = Primitive(
        name, type_rule=type_rule, evaluate=evaluate, batch=batch, expand=expand, flush=Flush.IN_PLACE
    )
    primitive.jvp, primitive.is_exact = constant_jvp(primitive), True
    # NumPy is quick along a long last axis.
    primitive.repays_compiling = lambda result, x, **_: x.size >= LARGE and result.size > 1
    return primitive


argmax_p = _arg_extreme("argmax", reduce_max, np.argmax)
argmin_p = _arg_extreme("argmin", reduce_min, np.argmin)
