"""Arrays of rotations as pytrees: checking what users give, and choosing the arithmetic on quaternions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import random
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy.numpy._promotion import promote_dtypes_inexact, refuse_complex, with_rank
from jiffy.scipy.spatial.transform import _quaternions as quaternions


def _reals(what: str, x: Any, *ending: int) -> Array:
    """A real floating array, whose shape must end with these sizes."""
    (array,) = promote_dtypes_inexact(refuse_complex("Rotation", jnp.asarray(x)))
    if array.shape[max(array.ndim - len(ending), 0) :] != ending:
        raise ValueError(f"{here()}: the shape of {what} must end with {ending}, but it is {array.shape}.")
    return array


def _euler_axes(seq: str, shortest: int) -> tuple[list[int], bool]:
    """The axes in a sequence such as "zyx", and whether they move with the body, as capitals say."""
    repeats = any(a == b for a, b in zip(seq, seq[1:]))
    if not shortest <= len(seq) <= 3 or repeats or not (set(seq) <= set("xyz") or set(seq) <= set("XYZ")):
        raise ValueError(
            f"{here()}: the axes of Euler angles are {'three' if shortest == 3 else 'one to three'} letters, all from "
            f"'xyz' or all from 'XYZ', with no letter twice in a row, but got {seq!r}."
        )
    return ["xyz".index(letter) for letter in seq.lower()], seq.isupper()


def _stack_shape(num: int | None) -> tuple[int, ...]:
    return (*(() if num is None else as_shape(num)), 4)


class Rotation(NamedTuple):
    """A rotation in three dimensions, or an array of them. `p * q` rotates by `q` and then by `p`.

    Make one with a `from_` method. `quat` has unit quaternions along its last axis, with the scalar part last.
    """

    quat: Array

    @classmethod
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """Single rotations or arrays of them, joined along the first axis."""
        rotations = [rotations] if isinstance(rotations, Rotation) else rotations
        return cls(jnp.concatenate([jnp.atleast_2d(each.quat) for each in rotations]))

    @classmethod
    def from_euler(cls, seq: str, angles: ArrayLike, degrees: bool = False) -> Rotation:
        """Turns about the axes in `seq`: fixed ones for small letters, and the body's own for capitals."""
        axes, intrinsic = _euler_axes(seq, 1)
        turns = _reals(f"the angles for {seq!r}", jnp.atleast_1d(jnp.asarray(angles)), len(axes))
        turns, order = jnp.deg2rad(turns) if degrees else turns, -1 if intrinsic else 1
        return cls(quaternions.from_euler(axes[::order], turns[..., ::order]))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Rotation:
        """From orthogonal matrices with determinant 1."""
        return cls(quaternions.from_matrix(_reals("rotation matrices", matrix, 3, 3)))

    @classmethod
    def from_mrp(cls, mrp: ArrayLike) -> Rotation:
        """From modified Rodrigues parameters: the axis times the tangent of a quarter of the angle."""
        return cls(quaternions.from_mrp(_reals("Rodrigues parameters", mrp, 3)))

    @classmethod
    def from_quat(cls, quat: ArrayLike, *, scalar_first: bool = False) -> Rotation:
        """From quaternions of any length but zero, as (x, y, z, w) or with `scalar_first` as (w, x, y, z)."""
        unit = quaternions.normalised(_reals("quaternions", quat, 4))
        return cls(jnp.roll(unit, -1, axis=-1) if scalar_first else unit)

    @classmethod
    def from_rotvec(cls, rotvec: ArrayLike, degrees: bool = False) -> Rotation:
        """From rotation vectors: the axis times the angle."""
        vectors = _reals("rotation vectors", rotvec, 3)
        return cls(quaternions.from_rotvec(jnp.deg2rad(vectors) if degrees else vectors))

    @classmethod
    def identity(cls, num: int | None = None, dtype: Any = float) -> Rotation:
        """The rotation that moves nothing, or `num` of them."""
        return cls(jnp.broadcast_to(jnp.array([0, 0, 0, 1], dtype), _stack_shape(num)))

    @classmethod
    def random(cls, random_key: Array, num: int | None = None) -> Rotation:
        """A rotation from the uniform distribution, or `num` of them."""
        return cls.from_quat(random.normal(random_key, _stack_shape(num)))

    @property
    def single(self) -> bool:
        """Whether this is one rotation, and not an array of them."""
        return self.quat.ndim == 1

    def __getitem__(self, indexer: Any) -> Rotation:  # type: ignore[override]
        if self.single:
            raise TypeError(f"{here()}: a single rotation cannot be indexed.")
        return Rotation(self.quat[(*(indexer if isinstance(indexer, tuple) else (indexer,)), slice(None))])

    def __len__(self) -> int:
        if self.single:
            raise TypeError(f"{here()}: a single rotation has no length.")
        return len(self.quat)

    def __mul__(self, other: Rotation) -> Rotation:  # type: ignore[override]
        if not isinstance(other, Rotation):
            raise TypeError(f"{here()}: a rotation multiplies only rotations. To rotate vectors, use `apply`.")
        return Rotation.from_quat(quaternions.product(self.quat, other.quat))

    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        """The vectors along the last axis, rotated, or rotated back. The other axes broadcast with the rotations'."""
        matrix, rows = (self.inv() if inverse else self).as_matrix(), _reals("vectors", vectors, 3)[..., None, :]
        rank = max(matrix.ndim, rows.ndim)
        return jnp.sum(with_rank(matrix, rank) * with_rank(rows, rank), axis=-1)

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """The three angles that `from_euler` takes. In gimbal lock the last is zero."""
        axes, intrinsic = _euler_axes(seq, 3)
        order = -1 if intrinsic else 1
        angles = quaternions.to_euler(axes[::order], self.quat, zero_first=intrinsic)[..., ::order]
        return jnp.rad2deg(angles) if degrees else angles

    def as_matrix(self) -> Array:
        """The matrices that rotate column vectors."""
        return quaternions.to_matrix(self.quat)

    def as_mrp(self) -> Array:
        """Modified Rodrigues parameters, of length at most 1."""
        return quaternions.to_mrp(self.quat)

    def as_rotvec(self, degrees: bool = False) -> Array:
        """Rotation vectors, of at most a half turn."""
        vectors = quaternions.to_rotvec(self.quat)
        return jnp.rad2deg(vectors) if degrees else vectors

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """Unit quaternions. Two stand for each rotation, and `canonical` picks the one with a positive scalar part."""
        quat = quaternions.canonical(self.quat) if canonical else self.quat
        return jnp.roll(quat, 1, axis=-1) if scalar_first else quat

    def inv(self) -> Rotation:
        """The rotations that undo these."""
        return Rotation(quaternions.conjugate(self.quat))

    def magnitude(self) -> Array:
        """The angles, from 0 to pi."""
        return quaternions.angle(self.quat)

    def mean(self, weights: ArrayLike | None = None) -> Rotation:
        """The one rotation whose matrix is nearest to all of these, in weighted squares."""
        shape = self.quat.shape[:-1] or (1,)
        shares = jnp.ones(shape, self.quat.dtype) if weights is None else _reals("the weights", weights)
        if shares.shape != shape or not shares.size:
            raise ValueError(
                f"{here()}: a mean needs at least one rotation and a weight for each, but got {shape} rotations and "
                f"{shares.shape} weights."
            )
        return Rotation(quaternions.mean(self.quat.reshape(-1, 4), shares.astype(self.quat.dtype).ravel()))


class Slerp(NamedTuple):
    """Rotations as a function of time, turning steadily about one axis between given ones. Make one with `init`."""

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    def init(cls, times: ArrayLike, rotations: Rotation) -> Slerp:
        """The path through at least two rotations, at strictly increasing times."""
        if not isinstance(rotations, Rotation):
            raise TypeError(f"{here()}: Slerp needs a Rotation, but got {type(rotations).__name__}.")
        knots = _reals("the times", times)
        if knots.ndim != 1 or knots.size < 2 or knots.shape != rotations.quat.shape[:-1]:
            raise ValueError(
                f"{here()}: Slerp needs a vector of at least two times and a rotation for each, but got "
                f"{knots.shape} times and {rotations.quat.shape[:-1]} rotations."
            )
        starts, ends = Rotation(rotations.quat[:-1]), Rotation(rotations.quat[1:])
        return cls(knots, jnp.diff(knots), starts, (starts.inv() * ends).as_rotvec())

    def __call__(self, times: ArrayLike) -> Rotation:
        """The rotations at these times. Before the first given time and after the last, the turning carries on."""
        at = _reals("the times", times)
        leg = jnp.clip(jnp.searchsorted(self.times, at) - 1, 0, len(self.timedelta) - 1)
        share = ((at - self.times[leg]) / self.timedelta[leg]).astype(self.rotvecs.dtype)
        return Rotation(self.rotations.quat[leg]) * Rotation.from_rotvec(self.rotvecs[leg] * share[..., None])
