"""Norms, condition numbers and ranks."""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import shape_error
from jiffy._engine.primitives.linalg.norm import euclidean_norm_p
from jiffy.numpy._comparison import isfinite, isnan, where
from jiffy.numpy._joining import stack
from jiffy.numpy._promotion import INEXACT, as_axes, broadcast_arrays, ensure_array, promote_one, widened
from jiffy.numpy._shapes import moveaxis
from jiffy.numpy.linalg._arguments import check_choice, matrices
from jiffy.numpy.linalg._decompositions import svd, svdvals
from jiffy.numpy.linalg._solves import inv

_MATRIX_ORDERS = (None, "fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _euclidean(x: Array, axes: Shape) -> Array:
    if mx.is_complex(x):
        x, axes = stack([el.real(x), el.imag(x)], -1), (*axes, x.ndim)
    return euclidean_norm_p.bind(x, axes=tuple(sorted(axes))) if axes else el.abs_(x)


def _vector_norm(x: Array, order: Any, axes: Shape) -> Array:
    if isinstance(order, str):
        raise ValueError(f"{here()}: the order of a vector norm is a number, such as 2 or jnp.inf, not {order!r}.")
    if order is None or order == 2:
        return _euclidean(x, axes)
    size = el.abs_(x)
    if order == 0:
        return (size != 0).sum(axes, dtype=size.dtype)
    if order == 1:
        return size.sum(axes)
    if order in (math.inf, -math.inf):
        return size.max(axes, initial=0) if order > 0 else size.min(axes)
    # Powers are taken relative to the element that dominates, so they neither overflow nor vanish.
    size = widened(size)
    fixed = el.stop_gradient(size)
    unit = fixed.max(axes, keepdims=True, initial=0) if order > 0 else fixed.min(axes, keepdims=True, initial=math.inf)
    unit = where(isfinite(unit) & (unit > 0), unit, 1)
    result = ((size / unit) ** float(order)).sum(axes) ** (1 / float(order)) * unit.squeeze(axes)
    return el.convert(result, dtypes.to_real(x.dtype), x.weak_type)


def _matrix_norm(x: Array, order: Any, axes: Shape) -> Array:
    check_choice("a matrix norm", "order", order, _MATRIX_ORDERS)
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    x = moveaxis(x, axes, (-2, -1))
    sizes = svdvals(x) if order in ("nuc", 2, -2) else abs(x).sum(-2 if order in (1, -1) else -1)
    return sizes.sum(-1) if order == "nuc" else sizes.max(-1, initial=0) if order > 0 else sizes.min(-1)


def _with_axes(result: Array, shape: Shape, axes: Shape) -> Array:
    return views.reshape(result, [1 if axis in axes else size for axis, size in enumerate(shape)])


@compiled_when_large("x", "ord axis")
def norm(x: ArrayLike, ord: int | float | str | None = None, axis: Any = None, keepdims: bool = False) -> Array:
    """A vector norm along one axis or a matrix norm over two. By default, the Euclidean norm of all the elements."""
    x = promote_one("norm", x, INEXACT)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _vector_norm(x, ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(x, ord, axes)
    else:
        raise shape_error("norm", f"works over one axis or two, but got axes {axes} of shape {x.shape}")
    return _with_axes(result, x.shape, axes) if keepdims else result


@compiled_when_large("x", "ord axis")
def vector_norm(x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: int | float | str = 2) -> Array:
    """The norm of the elements along any number of axes, taken as one vector."""
    x = promote_one("vector_norm", x, INEXACT)
    axes = as_axes(axis, x.ndim)
    result = _vector_norm(x, ord, axes)
    return _with_axes(result, x.shape, axes) if keepdims else result


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: int | float | str = "fro") -> Array:
    """The norm of each matrix in a stack."""
    return norm(matrices("matrix_norm", x), ord, (-2, -1), keepdims)


def cond(x: ArrayLike, p: int | float | str | None = None) -> Array:
    """The condition number in the matrix norm `p`, by default the spectral norm. It is inf for a singular matrix."""
    x = matrices("cond", x)
    if not x.shape[-1] or not x.shape[-2]:
        raise shape_error("cond", f"is not defined for empty matrices, and got shape {x.shape}")
    if p is None or p in (2, -2):
        s = svdvals(x)
        result = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        result = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return where(isnan(result) & ~isnan(x).any((-2, -1)), math.inf, result)


def matrix_rank(
    M: ArrayLike, rtol: ArrayLike | None = None, *, hermitian: bool = False, tol: ArrayLike | None = None
) -> Array:
    """How many singular values exceed `rtol` times the largest, or exceed `tol`."""
    if rtol is not None and tol is not None:
        raise ValueError(f"{here()}: matrix_rank takes a relative rtol or an absolute tol, but not both.")
    x = el.stop_gradient(promote_one("matrix_rank", M, INEXACT))
    if x.ndim < 2:
        return (x != 0).any().astype(dtypes.int32)
    s = svd(x, compute_uv=False, hermitian=hermitian)
    rtol = max(x.shape[-2:]) * float(dtypes.finfo(s.dtype).eps) if rtol is None else rtol
    s, limit = broadcast_arrays(s, ensure_array("matrix_rank", rtol if tol is None else tol)[..., None])
    return (s > (limit * s[..., :1] if tol is None else limit)).sum(-1)
