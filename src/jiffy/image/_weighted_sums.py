"""Sums of weighted values in which a weight of 0 leaves its value out, even if that is NaN or infinite.

A test for such values would not be linear, so this is a primitive, whose derivatives and transposes are itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.tracing import Primitive, is_readable
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import batch_at, bilinear_jvp, is_linear


def _type(values: ShapedArray, weights: ShapedArray, axes: Shape, **_: Any) -> ShapedArray:
    sizes = enumerate(zip(values.shape, weights.shape, strict=True))
    shape = tuple([1 if axis in axes else m if n == 1 else n for axis, (n, m) in sizes])
    return values.update(shape, weak_type=values.weak_type and weights.weak_type)


def _plain(values: Array, weights: Array, axes: Shape, precision: Any) -> Array:
    """The sum as a matrix product."""
    others = [axis for axis in range(values.ndim) if axis not in axes]
    shared = [axis for axis in others if values.shape[axis] == weights.shape[axis] != 1]
    own = [[axis for axis in others if axis not in shared and x.shape[axis] != 1] for x in (values, weights)]
    kept = [sorted([*axes, *shared, *free]) for free in own]
    left, right = (views.reshape(x, [x.shape[axis] for axis in used]) for x, used in zip((values, weights), kept))
    summed, batch = (([*map(kept[0].index, group)], [*map(kept[1].index, group)]) for group in (axes, shared))
    product, order = lax.dot_general(left, right, (summed, batch), precision), [*shared, *own[0], *own[1]]
    product = views.transpose(product, list(map(order.index, sorted(order))))
    return views.reshape(product, _type(values.aval, weights.aval, axes).shape)


def _careful(values: Array, weights: Array, axes: Shape, precision: Any) -> Array:
    """The sum of the finite terms, and a count of the others and of their signs, in one product."""
    finite, signs = el.is_finite(values), el.sign(weights)
    kinds = [el.select(finite, values, 0), el.convert(~finite, values.dtype)]
    kinds.append(el.select(jnp.isinf(values), el.sign(values), 0))
    shifted = tuple([axis + 1 for axis in axes])
    total, count, balance = _plain(jnp.stack(kinds), jnp.stack([weights, abs(signs), signs]), shifted, precision)
    return total + el.select(count == 0, 0, el.select(abs(balance) == count, balance * math.inf, math.nan))


def _expand(values: Array, weights: Array, axes: Shape, precision: Any) -> Array:
    if not axes:
        return el.mul(el.select(weights == 0, 0, values), weights)
    result = _plain(values, weights, axes, precision)
    is_spoiled = jnp.isnan(result).any()
    if is_readable(is_spoiled):
        return _careful(values, weights, axes, precision) if is_spoiled else result
    return lax.cond(is_spoiled, lambda: _careful(values, weights, axes, precision), lambda: result)


def _transpose(cotangent: Array, values: Any, weights: Any, axes: Shape, precision: Any) -> list[Any]:
    shape = (values if is_linear(values) else weights).aval.shape
    spread = tuple([axis for axis, size in enumerate(shape) if size == 1 and cotangent.shape[axis] != 1])
    if is_linear(values):
        return [weighted_sum_p.bind(cotangent, weights, axes=spread, precision=precision), None]
    # A result that nothing depends on leaves its values out in the same way.
    return [None, weighted_sum_p.bind(values, cotangent, axes=spread, precision=precision)]


def _batch(operands: Sequence[Array], dims: Sequence[int | None], axes: Shape, precision: Any) -> tuple[Array, int]:
    leading = [batch_at(x, dim, 1 if dim is None else x.shape[dim]) for x, dim in zip(operands, dims)]
    return weighted_sum_p.bind(*leading, axes=tuple([axis + 1 for axis in axes]), precision=precision), 0


weighted_sum_p: Primitive = Primitive(
    "weighted_sum", type_rule=_type, expand=_expand, transpose=_transpose, batch=_batch
)
weighted_sum_p.jvp = bilinear_jvp(weighted_sum_p)


def weighted_sum(values: Array, weights: Array, axes: Shape = (), precision: Any = None) -> Array:
    """`(values * weights).sum(axes, keepdims=True)`, for real weights. The other axes broadcast, within one rank."""
    weights = el.convert(weights, dtypes.to_real(values.dtype), values.weak_type)
    if dtypes.kind(values.dtype) == "c":
        return el.complex_(*[weighted_sum(part(values), weights, axes, precision) for part in (el.real, el.imag)])
    precision = tuple(precision) if type(precision) is list else precision
    return weighted_sum_p.bind(values, weights, axes=axes, precision=precision)
