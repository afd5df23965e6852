"""Unit quaternions, stored as (x, y, z, w) along the last axis, and their conversions to other forms of a rotation.

Where a formula is 0 / 0 at the identity, a series takes over well before its derivatives lose their digits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.custom.custom_derivatives import custom_jvp
from jiffy._engine.core.array import Array
from jiffy.numpy._promotion import with_rank
from jiffy.scipy._lengths import length

_SERIES_TERMS = 10


def _parts(x: Array) -> Sequence[Array]:
    return jnp.unstack(x, axis=-1)


def _joined(parts: Sequence[Any]) -> Array:
    return jnp.stack(parts, axis=-1)


def _squared_length(vectors: Array) -> Array:
    return jnp.sum(lax.square(vectors), axis=-1, keepdims=True)


def _series(x: Array, coefficients: Sequence[Any]) -> Array:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1])


def normalised(quat: Array) -> Array:
    return quat / jnp.linalg.norm(quat, axis=-1, keepdims=True)


def canonical(quat: Array) -> Array:
    """Of a quaternion and its negative, the one in which the first of w, x, y and z that is not zero is positive."""
    x, y, z, w = _parts(quat)
    first = functools.reduce(lambda later, part: jnp.where(part == 0, later, part), (z, y, x, w))
    return jnp.where(first[..., None] < 0, -quat, quat)


def conjugate(quat: Array) -> Array:
    return jnp.concatenate([-quat[..., :3], quat[..., 3:]], axis=-1)


def product(p: Array, q: Array) -> Array:
    """The rotation by `q` and then by `p`."""
    rank = max(p.ndim, q.ndim)
    (x, y, z, w), (a, b, c, d) = _parts(with_rank(p, rank)), _parts(with_rank(q, rank))
    vector = [w * a + x * d + (y * c - z * b), w * b + y * d + (z * a - x * c), w * c + z * d + (x * b - y * a)]
    return _joined([*vector, w * d - (x * a + y * b + z * c)])


def angle(quat: Array) -> Array:
    return 2 * jnp.arctan2(length(quat[..., :3]), abs(quat[..., 3]))


def from_rotvec(rotvec: Array) -> Array:
    small = _squared_length(rotvec) < 1
    falling = _squared_length(jnp.where(small, rotvec, 0)) / -4
    half = jnp.linalg.norm(jnp.where(small, 1, rotvec), axis=-1, keepdims=True) / 2
    cosine, sinc = (_series(falling, [1 / math.factorial(2 * k + n) for k in range(_SERIES_TERMS)]) for n in (0, 1))
    sinc, cosine = jnp.where(small, sinc, jnp.sin(half) / half), jnp.where(small, cosine, jnp.cos(half))
    return jnp.concatenate([rotvec * (sinc / 2), cosine], axis=-1)


def _short_way(quat: Array) -> tuple[Array, Array]:
    """The vector and scalar parts, signed so that the angle is at most a half turn."""
    quat = jnp.where(quat[..., 3:] < 0, -quat, quat)
    return quat[..., :3], quat[..., 3:]


def to_rotvec(quat: Array) -> Array:
    vector, cosine = _short_way(quat)
    square = _squared_length(vector)
    small = square < 0.02 * lax.square(cosine)
    divisor, sine = jnp.where(small, cosine, 1), jnp.sqrt(jnp.where(small, 1, square))
    near = _series(-square / lax.square(divisor), [1 / (2 * k + 1) for k in range(_SERIES_TERMS)]) / divisor
    return 2 * vector * jnp.where(small, near, jnp.arctan2(sine, cosine) / sine)


def from_mrp(mrp: Array) -> Array:
    square = _squared_length(mrp)
    return jnp.concatenate([2 * mrp, 1 - square], axis=-1) / (1 + square)


def to_mrp(quat: Array) -> Array:
    vector, cosine = _short_way(quat)
    return vector / (1 + cosine)


def from_matrix(matrix: Array) -> Array:
    """Each row of 4 q q^T is a multiple of q, and the one with the largest diagonal entry does not cancel."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = map(_parts, jnp.unstack(matrix, axis=-2))
    trace = xx + yy + zz
    rows = [
        [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
        [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
        [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + trace],
    ]
    best = jnp.argmax(_joined([xx, yy, zz, trace]), axis=-1, keepdims=True)
    return normalised(jnp.select([best == n for n in range(4)], [_joined(row) for row in rows]))


def to_matrix(quat: Array) -> Array:
    x, y, z, w = _parts(quat)
    xx, yy, zz, ww = _parts(lax.square(quat))
    rows = [
        [(ww + xx) - (yy + zz), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), (ww + yy) - (xx + zz), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), (ww + zz) - (xx + yy)],
    ]
    return jnp.stack([_joined(row) for row in rows], axis=-2)


def from_euler(axes: Sequence[int], angles: Array) -> Array:
    """The rotation by each angle in turn, about axes that stay fixed."""
    turns = []
    for axis, half in zip(axes, _parts(angles / 2)):
        vector = [jnp.sin(half) if n == axis else jnp.zeros_like(half) for n in range(3)]
        turns.append(_joined([*vector, jnp.cos(half)]))
    return functools.reduce(product, reversed(turns))


def to_euler(axes: Sequence[int], quat: Array, zero_first: bool) -> Array:
    """Three angles about fixed axes, after Bernardes and Viollet (2022).

    The phases of a + ib and c + id are half the sum and half the difference of the outer angles. In gimbal lock one of
    them vanishes, and is replaced so that the first angle or the last comes out as zero.
    """
    i, j, last = axes
    k, parts = 3 - i - j, _parts(quat)
    handedness = 1 if (j - i) % 3 == 1 else -1
    w, qi, qj, qk = parts[3], parts[i], parts[j], handedness * parts[k]
    a, b, c, d = (w, qi, qj, qk) if last == i else (w - qj, qi + qk, w + qj, qk - qi)
    of_sum, of_difference = length(_joined([a, b])), length(_joined([c, d]))
    if last == i:
        middle = 2 * jnp.arctan2(of_difference, of_sum)
    else:
        middle = jnp.arctan2(2 * (w * qj - qi * qk), of_sum * of_difference)
    noise, mirror = 4 * float(jnp.finfo(quat.dtype).eps), 1 if zero_first else -1
    a, b = jnp.where(of_sum < noise, c, a), jnp.where(of_sum < noise, mirror * d, b)
    c, d = jnp.where(of_difference < noise, a, c), jnp.where(of_difference < noise, mirror * b, d)
    first, third = jnp.arctan2(b * c - a * d, a * c + b * d), jnp.arctan2(b * c + a * d, a * c - b * d)
    return _joined([first, middle, third if last == i else handedness * third])


@custom_jvp
def _principal_axis(moments: Array) -> Array:
    return canonical(jnp.linalg.eigh(moments)[1][:, -1])


@_principal_axis.defjvp
def _principal_axis_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    # The rule of `eigh` divides by the gaps between the lesser eigenvalues too, which vanish when the rotations agree.
    (moments,), (change,) = primals, tangents
    axis = _principal_axis(moments)
    along, identity = jnp.outer(axis, axis), jnp.eye(4, dtype=axis.dtype)
    gaps = (axis @ moments @ axis) * (identity + along) - moments
    return axis, jnp.linalg.solve(gaps, (identity - along) @ (change @ axis))


def mean(quats: Array, weights: Array) -> Array:
    """The rotation whose matrix is nearest to those of the rows, in weighted squares (Markley and others, 2007)."""
    return _principal_axis((quats * weights[:, None]).T @ quats)
