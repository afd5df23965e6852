"""Lengths of vectors that are often exactly zero."""

import jiffy.numpy as jnp
from jiffy._engine.core.array import Array


def length(vectors: Array) -> Array:
    """The Euclidean norm along the last axis. At zero, where it has no derivative, its slope is taken as zero."""
    is_zero = jnp.all(vectors == 0, axis=-1)
    return jnp.where(is_zero, 0, jnp.linalg.norm(jnp.where(is_zero[..., None], 1, vectors), axis=-1))
