"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._arithmetic import conjugate, multiply
from jiffy.numpy._promotion import (
    as_axes,
    broadcast_shapes,
    check_arraylike,
    check_rank_promotion,
    ensure_arrays,
    promote_dtypes,
    refuse_out,
)
from jiffy.numpy._shapes import moveaxis, permuted, reshaped

Axes = tuple[int, ...]
_NO_BATCH: tuple[Axes, Axes] = ((), ())


def _operands(function: str, a: ArrayLike, b: ArrayLike) -> Sequence[Array]:
    if isinstance(a, Array) and isinstance(b, Array) and a.aval.dtype is b.aval.dtype:
        return a, b
    check_arraylike(function, a, b)
    return promote_dtypes(a, b)


def _contract(
    function: str, a: Array, b: Array, summed: tuple[Axes, Axes], batch: tuple[Axes, Axes], precision: Any, dtype: Any
) -> Array:
    for left, right in zip(*summed):
        if a.aval.shape[left] != b.aval.shape[right]:
            raise TypeError(
                f"{here()}: {function} cannot multiply shapes {a.shape} and {b.shape}: it sums over axis {left} of "
                f"the first and axis {right} of the second, whose sizes are {a.shape[left]} and {b.shape[right]}."
            )
    if dtype is not None:
        return lax.dot_general(a, b, (summed, batch), precision, dtypes.requested(dtype, function))
    result = lax.dot_general(a, b, (summed, batch), precision)
    return convert(result, result.dtype, True) if a.aval.weak_type and b.aval.weak_type else result


def _scaled(function: str, a: Array, b: Array, dtype: Any) -> Array:
    if dtype is None:
        return multiply(a, b)
    dtype = dtypes.requested(dtype, function)
    return multiply(convert(a, dtype), convert(b, dtype))


def dot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None, out_sharding: Any = None
) -> Array:
    """Sum products over the last axis of `a` and the second to last of `b`, or its only one."""
    a, b = _operands("dot", a, b)
    if not a.aval.ndim or not b.aval.ndim:
        return laid_out(_scaled("dot", a, b, preferred_element_type), out_sharding)
    summed = ((a.aval.ndim - 1,), (max(b.aval.ndim - 2, 0),))
    return laid_out(_contract("dot", a, b, summed, _NO_BATCH, precision, preferred_element_type), out_sharding)


def _batched_product(function: str, a: Array, b: Array, cores: tuple[int, int], precision: Any, dtype: Any) -> Array:
    """Multiply the last `cores` axes (1 for a vector, 2 for a matrix) of each operand, broadcasting the others."""
    stacks = [x.shape[: x.ndim - core] for x, core in zip((a, b), cores)]
    if a.shape[-1] != b.shape[-cores[1]]:
        raise TypeError(f"{here()}: {function} cannot multiply shapes {a.shape} and {b.shape}: the inner sizes differ.")
    stack = broadcast_shapes(*stacks)
    # An axis that one operand would be broadcast along is dropped from it, and is a free axis of the other.
    left, right = (
        [axis for axis, size in enumerate(own, len(stack) - len(own)) if size == stack[axis]] for own in stacks
    )
    a = reshaped(a, (*[stack[axis] for axis in left], *a.shape[-cores[0] :]))
    b = reshaped(b, (*[stack[axis] for axis in right], *b.shape[-cores[1] :]))
    shared = [axis for axis in left if axis in right]
    batch = (tuple(map(left.index, shared)), tuple(map(right.index, shared)))
    result = _contract(function, a, b, ((a.ndim - 1,), (len(right),)), batch, precision, dtype)
    row, column = [len(stack)] * (cores[0] - 1), [len(stack) + 1] * (cores[1] - 1)
    labels = list(dict.fromkeys(shared + left + row + right + column))
    return permuted(result, tuple(sorted(range(len(labels)), key=labels.__getitem__)))


def matmul(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None, out_sharding: Any = None
) -> Array:
    """The matrix product of the last two axes, broadcast over the others. A vector counts as a row or a column."""
    a, b = _operands("matmul", a, b)
    left, right = a.aval.ndim, b.aval.ndim
    if not left or not right:
        raise ValueError(f"{here()}: matmul cannot take a scalar, but got shapes {a.shape} and {b.shape}. Use *.")
    if right <= 2:
        product = _contract("matmul", a, b, ((left - 1,), (0,)), _NO_BATCH, precision, preferred_element_type)
    else:
        product = _batched_product("matmul", a, b, (min(left, 2), 2), precision, preferred_element_type)
    return laid_out(product, out_sharding)


def _with_cores(function: str, x1: ArrayLike, x2: ArrayLike, cores: tuple[int, int]) -> Sequence[Array]:
    a, b = _operands(function, x1, x2)
    if a.ndim < cores[0] or b.ndim < cores[1]:
        raise ValueError(f"{here()}: {function} needs at least {cores} axes, but got shapes {a.shape} and {b.shape}.")
    check_rank_promotion(function, a.shape[: -cores[0]], b.shape[: -cores[1]])
    return a, b


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices in the last two axes of `x1` times vectors in the last axis of `x2`."""
    a, b = _with_cores("matvec", x1, x2, (2, 1))
    return _batched_product("matvec", a, b, (2, 1), None, None)


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Conjugated vectors in the last axis of `x1` times matrices in the last two axes of `x2`."""
    a, b = _with_cores("vecmat", x1, x2, (1, 2))
    return _batched_product("vecmat", conjugate(a), b, (1, 2), None, None)


def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """Sum `conj(x1) * x2` along an axis, broadcasting the others."""
    a, b = (moveaxis(x, axis, -1) for x in _with_cores("vecdot", x1, x2, (1, 1)))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"{here()}: vecdot needs vectors of one length, but got {a.shape[-1]} and {b.shape[-1]}.")
    return _batched_product("vecdot", conjugate(a), b, (1, 1), precision, preferred_element_type)


def vdot(a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """Sum `conj(a) * b` over all the elements."""
    a, b = (reshaped(x, (x.size,)) for x in _operands("vdot", a, b))
    return _contract("vdot", conjugate(a), b, ((0,), (0,)), _NO_BATCH, precision, preferred_element_type)


def inner(a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """Sum products over the last axis of each array."""
    a, b = _operands("inner", a, b)
    if not a.ndim or not b.ndim:
        return _scaled("inner", a, b, preferred_element_type)
    return _contract("inner", a, b, ((a.ndim - 1,), (b.ndim - 1,)), _NO_BATCH, precision, preferred_element_type)


def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Sum products over pairs of axes: the last `axes` of `a` and the first of `b`, or two lists of axes."""
    a, b = _operands("tensordot", a, b)
    if isinstance(axes, (tuple, list)):
        summed = tuple(as_axes(own, x.ndim) for own, x in zip(axes, (a, b)))
        valid = len(axes) == 2 and len(summed[0]) == len(summed[1])
    else:
        count = operator.index(axes)
        summed = (tuple(range(a.ndim - count, a.ndim)), tuple(range(count)))
        valid = 0 <= count <= min(a.ndim, b.ndim)
    if not valid:
        raise TypeError(f"{here()}: tensordot cannot pair axes={axes} of shapes {a.shape} and {b.shape}.")
    product = _contract("tensordot", a, b, (summed[0], summed[1]), _NO_BATCH, precision, preferred_element_type)
    return laid_out(product, out_sharding)


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The matrix of products of every element of `a` with every element of `b`."""
    refuse_out("outer", out)
    a, b = ensure_arrays("outer", a, b)
    return multiply(reshaped(a, (a.size, 1)), reshaped(b, (1, b.size)))


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""
    a, b = ensure_arrays("kron", a, b)
    rank = max(a.ndim, b.ndim)
    blocks, cells = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    product = multiply(
        reshaped(a, tuple(each for size in blocks for each in (size, 1))),
        reshaped(b, tuple(each for size in cells for each in (1, size))),
    )
    return reshaped(product, tuple(map(operator.mul, blocks, cells)))


@compiled_when_large("a", "axisa axisb axisc axis")
def cross(a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Array:
    """The cross product of vectors with 3 components, or with 2 and a third that is zero."""
    a, b = _operands("cross", a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    axisa, axisb = as_axis(axisa, a.ndim), as_axis(axisb, b.ndim)
    if a.shape[axisa] not in (2, 3) or b.shape[axisb] not in (2, 3):
        raise ValueError(f"{here()}: cross takes 2 or 3 components, but got {a.shape[axisa]} and {b.shape[axisb]}.")
    u, v = list(lax.unstack(a, axisa)), list(lax.unstack(b, axisb))
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    if len(u) == 2:
        x, y = u[1] * v[2], -(u[0] * v[2])
    elif len(v) == 2:
        x, y = -(u[2] * v[1]), u[2] * v[0]
    else:
        x, y = u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2]
    return convert(lax.stack([x, y, z], as_axis(axisc, z.ndim + 1)), z.dtype)
