"""Scaled dot-product attention.

Axes: B batch, T query position, S key position, K key head, G query head within its key head's group, H feature.
"""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy.nn._normalising import logsumexp, softmax
from jiffy.numpy._promotion import common_shape, ensure_array, ensure_arrays, promote_dtypes_inexact, with_rank


def _refusal(problem: str) -> ValueError:
    return ValueError(f"{here()}: dot_product_attention {problem}.")


def _grouped(name: str, x: Array, scores: Shape) -> Array:
    """A bias or mask that broadcasts to (B, heads, T, S), as one that broadcasts to (B, K, G, T, S)."""
    by_head = (scores[0], scores[1] * scores[2], *scores[3:])
    if common_shape(x.shape, by_head) != by_head:
        raise _refusal(f"cannot broadcast a {name} of shape {x.shape} to (batch, heads, queries, keys) = {by_head}")
    x = with_rank(x, 4)
    return x.reshape(x.shape[0], *((1, 1) if x.shape[1] == 1 else scores[1:3]), *x.shape[2:])


def _within_length(name: str, lengths: ArrayLike, scores: Shape, axis: int) -> Array:
    lengths = ensure_array("dot_product_attention", lengths)
    if lengths.shape != scores[:1] or not dtypes.is_integer(lengths.dtype):
        raise _refusal(f"needs {name} to be integers of shape {scores[:1]}, but got {lengths.aval.str_short()}")
    return _positions(scores, axis) < convert(lengths, dtypes.int32).reshape(-1, 1, 1, 1, 1)


def _positions(scores: Shape, axis: int) -> Array:
    return lax.broadcasted_iota(dtypes.int32, [size if n == axis else 1 for n, size in enumerate(scores)], axis)


def _check_shapes(query: Array, key: Array, value: Array) -> None:
    shapes = f"{query.shape}, {key.shape} and {value.shape}"
    if query.ndim != 4 or key.ndim != 4 or key.shape != value.shape or query.shape[::3] != key.shape[::3]:
        raise _refusal(
            f"needs a query of shape (B, T, N, H) and a key and value of shape (B, S, K, H), but got {shapes}"
        )
    if not key.shape[2] or query.shape[2] % key.shape[2]:
        raise _refusal(f"got {shapes}, but the query's heads must be a multiple of the key's")
    if not query.dtype == key.dtype == value.dtype:
        raise _refusal(f"needs a query, key and value of one dtype, but got {query.dtype}, {key.dtype}, {value.dtype}")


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
    """
    if implementation not in (None, "xla"):
        error = NotImplementedError if implementation == "cudnn" else ValueError
        raise error(f"{here()}: dot_product_attention has no implementation {implementation!r}. Leave it as None.")
    arrays = ensure_arrays("dot_product_attention", query, key, value)
    result_shape = arrays[0].shape
    query, key, value = (with_rank(x, max(x.ndim, 4)) for x in arrays)
    _check_shapes(query, key, value)
    query, key, value = promote_dtypes_inexact(query, key, value)
    (batch, queries, heads, features), key_heads = query.shape, key.shape[2]
    query = query.reshape(batch, queries, key_heads, heads // key_heads, features)

    wide = dtypes.float32 if dtypes.is_narrow_float(query.dtype) else query.dtype
    by_feature = (((4,), (3,)), ((0, 2), (0, 2)))
    scores = lax.dot_general(query, key, by_feature, preferred_element_type=wide).transpose(0, 1, 3, 2, 4)  # BKGTS
    scores = scores * convert(1 / math.sqrt(features or 1) if scale is None else scale, wide)
    shape = scores.shape
    if bias is not None:
        scores = scores + convert(_grouped("bias", ensure_array("dot_product_attention", bias), shape), wide)

    visible = []
    if mask is not None:
        mask = ensure_array("dot_product_attention", mask)
        if mask.dtype != dtypes.bool_:
            raise _refusal(f"needs a boolean mask, but got {mask.dtype}. Pass numbers to add as `bias`")
        visible.append(_grouped("mask", mask, shape))
    if is_causal:
        visible.append(_positions(shape, 4) <= _positions(shape, 3))
    if local_window_size is not None:
        before, after = local_window_size if hasattr(local_window_size, "__len__") else (local_window_size,) * 2
        ahead = _positions(shape, 4) - _positions(shape, 3)
        visible.append((ahead >= -before) & (ahead <= after))
    if key_value_seq_lengths is not None:
        visible.append(_within_length("key_value_seq_lengths", key_value_seq_lengths, shape, 4))
    if query_seq_lengths is not None:
        visible.append(_within_length("query_seq_lengths", query_seq_lengths, shape, 3))
    if visible:
        # Finite, so that a query that sees no key gives the values' mean and not NaN.
        scores = select(reduce(operator.and_, visible), scores, -0.7 * float(dtypes.finfo(wide).max))

    mixed = lax.dot_general(convert(softmax(scores), value.dtype), value, (((4,), (1,)), ((0, 1), (0, 2))))  # BKGTH
    if query_seq_lengths is not None:
        mixed = select(visible[-1], mixed, 0)
    result = mixed.transpose(0, 3, 1, 2, 4).reshape(result_shape)
    if not return_residual:
        return result
    residual = logsumexp(lax.stop_gradient(scores), axis=4).transpose(0, 3, 1, 2)
    return result, convert(jnp.reshape(residual, result_shape[:-1]), value.dtype)
