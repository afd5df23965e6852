"""Scaled dot-product attention: its arguments, and the choice between the formula and one fused operation."""

from __future__ import annotations

import math
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.nn._attention_formula import Sight, attend, refusal, residual_of
from jiffy.nn._attention_fused import by_cudnn, fused_if_exact
from jiffy.numpy._promotion import ensure_arrays, promote_dtypes_inexact, with_rank


def _check_shapes(query: Array, key: Array, value: Array) -> None:
    shapes = f"{query.shape}, {key.shape} and {value.shape}"
    if query.ndim != 4 or key.ndim != 4 or key.shape != value.shape or query.shape[::3] != key.shape[::3]:
        raise refusal(
            f"needs a query of shape (B, T, N, H) and a key and value of shape (B, S, K, H), but got {shapes}"
        )
    if not key.shape[2] or query.shape[2] % key.shape[2]:
        raise refusal(f"got {shapes}, but the query's heads must be a multiple of the key's")
    if not query.dtype == key.dtype == value.dtype:
        raise refusal(f"needs a query, key and value of one dtype, but got {query.dtype}, {key.dtype}, {value.dtype}")


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: Any = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """softmax(scale * query . key + bias) . value, for each head.

    The query is (batch, positions, heads, features), and the batch axis may be left out. The key and value may have
    fewer heads, each shared by a group of the query's. `mask`, `is_causal`, the two lengths and `local_window_size`
    (positions before and after) each hide some keys. Queries past their length give zeros. `return_residual` adds the
    scores' logsumexp, which carries no derivative, as a second result.

    On a GPU, float16 and bfloat16 go to cuDNN if there is no bias, mask or length. `implementation="cudnn"` sends those
    there too, and makes it an error if cuDNN declines. `"xla"` never uses it.
    """
    if implementation not in (None, "xla", "cudnn"):
        raise ValueError(f"{here()}: dot_product_attention has no implementation {implementation!r}. Leave it as None.")
    arrays = ensure_arrays("dot_product_attention", query, key, value)
    result_shape = arrays[0].shape
    query, key, value = (with_rank(x, max(x.ndim, 4)) for x in arrays)
    _check_shapes(query, key, value)
    query, key, value = promote_dtypes_inexact(query, key, value)
    window = local_window_size
    window = window if window is None or hasattr(window, "__len__") else (window, window)
    sight = Sight(mask, bool(is_causal), window, key_value_seq_lengths, query_seq_lengths)
    given = query, key, value, bias, 1 / math.sqrt(query.shape[3] or 1) if scale is None else scale, sight

    fused = by_cudnn(*given) if implementation == "cudnn" else None if implementation else fused_if_exact(*given)
    result, residual = fused or attend(*given)
    result = result.reshape(result_shape)
    if not return_residual:
        return result
    return result, convert(jnp.reshape(residual if fused else residual_of(residual), result_shape[:-1]), value.dtype)
