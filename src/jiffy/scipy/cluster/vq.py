"""Vector quantisation."""

from __future__ import annotations

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._promotion import ensure_arrays, promote_dtypes_inexact
from jiffy.scipy._lengths import length

__all__ = ["vq"]


def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the index of the nearest row of `code_book` and the Euclidean distance to it.

    Vectors are taken as columns: one feature for each observation.
    """
    points, codes = promote_dtypes_inexact(*ensure_arrays("vq", obs, code_book))
    if points.ndim not in (1, 2) or codes.ndim != points.ndim or codes.shape[1:] != points.shape[1:] or not len(codes):
        raise ValueError(
            f"{here()}: vq needs observations and at least one code, as two vectors or as two matrices of one width, "
            f"but got shapes {points.shape} and {codes.shape}."
        )
    if points.ndim == 1:
        points, codes = points[:, None], codes[:, None]
    nearest = jnp.argmin(jnp.linalg.norm(lax.stop_gradient(points[:, None] - codes[None]), axis=2), axis=1)
    return nearest, length(points - codes[nearest])
