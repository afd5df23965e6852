"""Products of arrays that are stored in blocks, each with a scale of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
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


def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: Any,
    preferred_element_type: Any = np.float32,
    configs: Any = None,
    implementation: str | None = None,
) -> Array:
    """`lax.dot_general`. Quantising the operands with `configs` is not supported, and `implementation` is obsolete."""
    if configs is not None:
        raise NotImplementedError(
            f"{here()}: scaled_dot_general cannot quantise with `configs`. Quantise first, and use scaled_matmul."
        )
    return lax.dot_general(lhs, rhs, dimension_numbers, preferred_element_type=preferred_element_type)
