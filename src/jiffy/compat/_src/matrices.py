"""The helpers of `jax._src.lax.linalg` that libraries write their own derivatives with."""

from jiffy import numpy as jnp
from jiffy._engine.core.array import Array

transposed = jnp.matrix_transpose


def adjoint(x: Array) -> Array:
    return jnp.conj(transposed(x))


def symmetrize(x: Array) -> Array:
    return (x + adjoint(x)) / 2
