"""Hermitian eigenvalues and singular values by Jacobi's method, with half as many rotations at a time as columns.

Each column of the left half is paired with one of the right half. They then move on as in a round-robin tournament,
so that in one sweep every two columns meet and all end where they began. An odd count gets a column of zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.backends.xla.stablehlo.linalg import steps
from jiffy._engine.backends.xla.stablehlo.linalg.reflections import column_norms
from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, Primitive
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Rule
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import stretch
from jiffy._engine.primitives.basic.reductions import reduce_max, reduce_or
from jiffy._engine.primitives.basic.regions import loop_p
from jiffy._engine.primitives.indices import sorting
from jiffy._engine.primitives.linalg import matrices as mx, qr, spectral
from jiffy._engine.primitives.linalg.family import not_a_number

MOST_SWEEPS = 50  # Convergence is quadratic, and about ten sweeps are usual.
Rotation = tuple[Array, Array]


def _halves(x: Array) -> tuple[Array, Array]:
    return mx.columns(x, 0, x.shape[-1] // 2), mx.columns(x, x.shape[-1] // 2, x.shape[-1])


def _rotation(p: Array, q: Array, off: Array, needed: Array) -> Rotation:
    """The cosines and sines that make each [[p, off], [conj(off), q]] diagonal."""
    size, gap = el.abs_(off), el.mul(el.sub(q, p), 0.5)
    reach = el.add(el.abs_(gap), el.abs_(el.complex_(gap, size)))
    tangent = el.select(needed, el.div(off, el.convert(el.select(el.lt(gap, 0), el.neg(reach), reach), off.dtype)), 0)
    cosine = el.convert(el.div(1, el.sqrt(el.add(1, el.square(el.abs_(tangent))))), off.dtype)
    return mx.as_row(cosine), mx.as_row(el.mul(tangent, cosine))


def _rotated(x: Array, rotation: Rotation) -> Array:
    (left, right), (cosine, sine) = _halves(x), rotation
    turned = el.sub(el.mul(cosine, left), el.mul(mx.conjugate(sine), right))
    return views.concatenate([turned, el.add(el.mul(sine, left), el.mul(cosine, right))], x.ndim - 1)


def _with_next_partners(x: Array) -> Array:
    half = x.shape[-1] // 2
    spans = (0, 1), (half, half + 1), (1, half - 1), (half + 1, 2 * half), (half - 1, half)
    return views.concatenate([mx.columns(x, *span) for span in spans], x.ndim - 1) if half > 1 else x


def _swept(x: Array, one_round: Callable[[Array], tuple[Array, Rotation, Array]]) -> tuple[Array, Array]:
    """Repeat `one_round` until a sweep needs no rotation. Gives the matrix then, and the product of the rotations."""
    n = x.shape[-1]

    def turn(_: Array, a: Array, vectors: Array, moved: Array) -> list[Array]:
        a, rotation, needed = one_round(a)
        return [
            a,
            _with_next_partners(_rotated(vectors, rotation)),
            el.or_(moved, reduce_or(needed, range(needed.ndim))),
        ]

    def sweep(count: Array, a: Array, vectors: Array, moved: Array) -> Any:
        def advance() -> list[Array]:
            return [el.add(count, 1), *steps.repeat(n - 1, turn, a, vectors, constant(False, dtypes.bool_))]

        return el.and_(moved, el.lt(count, MOST_SWEEPS)), advance

    start = constant(0, dtypes.int32), x, mx.identity((*x.shape[:-2], n, n), x.dtype), constant(True, dtypes.bool_)
    _, a, vectors, _ = loop_p.bind(*start, step=sweep, trips=None)
    return a, vectors


def _normalised(x: Array) -> tuple[Array, Array]:
    """Each matrix over its largest size, so that no square overflows, and that size. It is NaN if any entry is bad."""
    sizes = el.abs_(x)
    scale = reduce_max(el.select(el.is_finite(sizes), sizes, np.inf), (x.ndim - 2, x.ndim - 1))
    scale = el.select(el.is_finite(scale), el.select(el.eq(scale, 0), 1, scale), np.nan)
    scale = views.reshape(scale, (*scale.shape, 1, 1))
    return el.div(x, el.convert(scale, x.dtype)), scale


def _unless_bad(x: Array, scale: Array) -> Array:
    return el.select(el.is_finite(scale), x, not_a_number(x.dtype))


def _in_order(keys: Array, *matrices: Array) -> list[Array]:
    """A row of keys in increasing order, and the columns of these matrices to match."""
    axis, numbers = keys.ndim - 1, stretch(steps.column_numbers(keys), keys.shape)
    keys, order = sorting.sort_p.bind(keys, numbers, dimension=axis, is_stable=True, num_keys=1)
    return [keys, *[sorting.take_along(x, stretch(order, x.shape), axis) for x in matrices]]


def _eigh(x: Array, lower: bool, compute_vectors: bool) -> list[Array]:
    n, eps = x.shape[-1], float(np.finfo(x.dtype).eps)
    x, scale = _normalised(mx.hermitian_from(x, lower))
    half = (n + 1) // 2

    def one_round(a: Array) -> tuple[Array, Rotation, Array]:
        (p, q), off = _halves(mx.real_part(mx.diagonal(a))), mx.diagonal(_halves(a)[1])
        needed = el.gt(el.abs_(off), el.mul(el.max_(el.sqrt(el.abs_(el.mul(p, q))), eps), eps))
        rotation = _rotation(p, q, off, needed)
        a = _rotated(mx.adjoint(_rotated(a, rotation)), rotation)
        a = el.select(mx.mask(a.shape, lambda i, j: el.eq(el.abs_(el.sub(i, j)), half)), 0, a)
        return _with_next_partners(mx.adjoint(_with_next_partners(a))), rotation, needed

    a, vectors = _swept(mx.padded(x, 2 * half, 2 * half), one_round)
    values = el.mul(mx.as_row(mx.columns(mx.real_part(mx.diagonal(a)), 0, n)), scale)
    values, vectors = _in_order(values, mx.padded(vectors, n, n))
    return [steps.as_vector(values)] + [_unless_bad(vectors, scale)] * compute_vectors


def _svd(x: Array, full_matrices: bool, compute_uv: bool, driver: str) -> list[Array]:
    """The one-sided method: columns are rotated until they are orthogonal, and then their norms are the values."""
    (height, n), eps = x.shape[-2:], float(np.finfo(x.dtype).eps)
    if height < n:
        values, *factors = _svd(mx.adjoint(x), full_matrices, compute_uv, driver)
        return [values, *map(mx.adjoint, factors[::-1])]
    x, scale = _normalised(x)

    def one_round(a: Array) -> tuple[Array, Rotation, Array]:
        left, right = _halves(a)
        p, q, off = (
            mx.column_sums(el.mul(mx.conjugate(u), v)) for u, v in ((left, left), (right, right), (left, right))
        )
        p, q = mx.real_part(p), mx.real_part(q)
        is_slanted = el.gt(el.abs_(off), el.mul(el.mul(el.sqrt(p), el.sqrt(q)), eps * math.sqrt(height)))
        needed = el.and_(is_slanted, el.gt(el.min_(p, q), eps**4))
        rotation = _rotation(p, q, off, needed)
        return _with_next_partners(_rotated(a, rotation)), rotation, needed

    a, v = _swept(mx.padded(x, height, n + n % 2), one_round)
    a = mx.columns(a, 0, n)
    negated, a, v = _in_order(el.neg(column_norms(a)), a, mx.padded(v, n, n))
    values = steps.as_vector(el.mul(el.neg(negated), scale))
    if not compute_uv:
        return [values]
    # Unlike dividing by the norms, this gives orthogonal vectors for the values that are zero too.
    u, r = qr.qr_p.bind(a, pivoting=False, full_matrices=full_matrices)
    v = el.select(el.lt(mx.as_row(mx.real_part(mx.diagonal(r))), 0), el.neg(v), v)
    return [values, _unless_bad(u, scale), _unless_bad(mx.adjoint(v), scale)]


RULES: dict[Primitive, Rule] = {spectral.eigh_p: _eigh, spectral.svd_p: _svd}
