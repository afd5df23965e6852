"""Products of arrays that are stored in blocks, each with a scale of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.jit import eval_shape
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.nn._quantising import quantised_product
from jiffy.numpy._promotion import ensure_arrays


def _unscaled(values: ArrayLike, scales: ArrayLike) -> Array:
    values, scales = (convert(x, dtypes.float32) for x in ensure_arrays("scaled_matmul", values, scales))
    blocks = scales.shape[-1] if scales.ndim == 3 else 0
    if values.ndim != 3 or not blocks or values.shape[:2] != scales.shape[:2] or values.shape[2] % blocks:
        raise ValueError(
            f"{here()}: scaled_matmul needs values of shape (B, M, K) and scales of shape (B, M, blocks), where the "
            f"blocks divide K, but got {values.shape} and {scales.shape}."
        )
    return values * jnp.repeat(scales, values.shape[2] // blocks, axis=2)


def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: Any = np.float32,
) -> Array:
    """Contract (B, M, K) with (B, N, K) into (B, M, N) in float32, after scaling each block along K."""
    product = lax.dot_general(_unscaled(lhs, lhs_scales), _unscaled(rhs, rhs_scales), (((2,), (2,)), ((0,), (0,))))
    return convert(product, dtypes.requested(preferred_element_type, "scaled_matmul"))


def _as_matrices(x: Array, summed: Sequence[int], batch: Sequence[int]) -> Array:
    """With three axes: the batch, the rest, and what is summed over."""
    groups = batch, [axis for axis in range(x.ndim) if axis not in (*summed, *batch)], summed
    sizes = [math.prod([x.shape[axis] for axis in group]) for group in groups]
    return x.transpose([axis for group in groups for axis in group]).reshape(sizes)


def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: Any,
    preferred_element_type: Any = np.float32,
    configs: Any = None,
    implementation: str | None = None,
) -> Array:
    """`lax.dot_general`, with the operands quantised as three `configs` say. `implementation` is obsolete."""
    product = partial(lax.dot_general, dimension_numbers=dimension_numbers)
    if configs is None:
        return product(lhs, rhs, preferred_element_type=preferred_element_type)
    operands = [convert(x, dtypes.float32) for x in ensure_arrays("scaled_dot_general", lhs, rhs)]
    shape = eval_shape(product, *operands).shape
    left, right = map(_as_matrices, operands, *dimension_numbers)
    result = quantised_product(left, right, configs)
    return convert(result.reshape(shape), dtypes.requested(preferred_element_type, "scaled_dot_general"))
