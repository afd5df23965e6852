"""Arithmetic on sizes and on blocks, and hints about it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from jiffy import lax, numpy as jnp
from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    quotient, remainder = divmod(a, b)
    inexact = remainder != 0
    return quotient + (inexact.astype(quotient.dtype) if isinstance(inexact, Array) else inexact)


def align_to(a: Any, alignment: int) -> Any:
    """The first multiple of `alignment` that is at least `a`."""
    return cdiv(a, alignment) * alignment


def next_power_of_2(x: int) -> int:
    """The first power of two that is at least `x`."""
    if x < 0:
        raise ValueError(f"{here()}: next_power_of_2 needs a size, but got {x}.")
    return 1 << max(operator.index(x) - 1, 0).bit_length()


def strides_from_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """How many elements apart neighbours along each axis are, in row-major order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def multiple_of(x: Any, values: int | Sequence[int]) -> Any:
    """`x`, which is promised to be a multiple of `values`. The compiler needs no such promise."""
    return x


def broadcast_to(a: Any, shape: Sequence[int]) -> Array:
    """As `jax.numpy.broadcast_to`."""
    return jnp.broadcast_to(a, shape)


def reciprocal(x: Any, *, approx: bool = False, full_range: bool = True) -> Array:
    """`1 / x`. The options allow a rougher result, and this one is never rough."""
    return jnp.reciprocal(x)


def dot(
    a: Any, b: Any, trans_a: bool = False, trans_b: bool = False, allow_tf32: bool | None = None, precision: Any = None
) -> Array:
    """The product of two matrices, either of which may be transposed first. It has at least 32 bits."""
    if jnp.ndim(a) != 2 or jnp.ndim(b) != 2:
        raise ValueError(f"{here()}: dot needs two matrices, but got the shapes {jnp.shape(a)} and {jnp.shape(b)}.")
    if allow_tf32 is not None:
        if precision is not None:
            raise ValueError(f"{here()}: give dot allow_tf32 or precision, not both.")
        precision = lax.Precision.HIGH if allow_tf32 else lax.Precision.HIGHEST
    dtype = dtypes.promote(a, b)[0]
    if dtype.itemsize < 4:
        dtype = dtypes.float32 if dtypes.is_inexact(dtype) else dtypes.int32
    return jnp.dot(a.T if trans_a else a, b.T if trans_b else b, precision=precision, preferred_element_type=dtype)
