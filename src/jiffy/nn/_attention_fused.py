"""Putting attention into the form that a GPU's fused kernel takes."""

from __future__ import annotations

import numbers
import operator
from functools import reduce
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import is_symbolic
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.products.attention import Attention
from jiffy._engine.topology.devices import roster
from jiffy.nn._attention_formula import Sight, grouped, hidden_score, within_length
from jiffy.nn._attention_rules import attention
from jiffy.numpy._promotion import ensure_array

# What a bias adds to hide a key. These powers of two survive the kernel's change of base exactly.
_HIDING = {"bfloat16": -(2.0**41), "float16": -(2.0**15)}


def _band(sight: Sight, queries: int, keys: int) -> tuple[int, int] | None:
    """The window, if there is one and it lets every query see its own position."""
    if sight.window is None or queries > keys or sight.key_lengths is not None:
        return None
    before, after = sight.window
    is_known = isinstance(before, numbers.Integral) and isinstance(after, numbers.Integral)
    return (min(int(before), keys), min(int(after), keys)) if is_known and min(before, after) >= 0 else None


def fused_if_exact(query: Array, key: Array, value: Array, bias: Any, scale: Any, sight: Sight) -> list[Array] | None:
    """The result and the logsumexp, if there is an accelerator and the kernel would differ only in its rounding."""
    if query.dtype.name not in _HIDING or not roster.has_accelerator:
        return None
    if any(is_symbolic(size) or not size for size in query.shape + key.shape):
        return None
    if any(x is not None for x in (bias, sight.mask, sight.key_lengths, sight.query_lengths)):
        return None
    band = _band(sight, query.shape[1], key.shape[1])
    if not (isinstance(scale, numbers.Real) and float(scale) > 0) or (band is None) != (sight.window is None):
        return None
    return attention(query, key, value, options=Attention(float(scale), sight.is_causal, band))


def _by_head(x: Array) -> Array:
    return x.reshape(x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:])


def _by_query(flags: Array) -> Array:
    """From (B, K, G, T, 1) to (B, T, heads, 1)."""
    return _by_head(flags).transpose(0, 2, 1, 3)


def by_cudnn(query: Array, key: Array, value: Array, bias: Any, scale: Any, sight: Sight) -> list[Array] | None:
    """The kernel is never shown a query that sees no key. Such a one gets its result afterwards."""
    scale = float(require_concrete(scale, "cuDNN needs attention's scale before it compiles."))
    if query.dtype.name not in _HIDING or not scale > 0 or not roster.has_accelerator:
        raise NotImplementedError(
            f"{here()}: dot_product_attention's implementation 'cudnn' needs a GPU, float16 or bfloat16, and a "
            f"positive scale. The dtype is {query.dtype} and the scale {scale}. Leave `implementation` as None."
        )
    if not (query.size and key.size):
        return None
    (batch, queries, heads, _), (_, keys, key_heads, _) = query.shape, key.shape
    scores, lengths, is_blind = (batch, key_heads, heads // key_heads, queries, keys), None, None
    band = _band(sight, queries, keys) if bias is None and sight.mask is None else None
    if bias is not None:
        bias = convert(grouped("bias", ensure_array("dot_product_attention", bias), scores), query.dtype)
    if sight.mask is not None or (band is None and sight.window is not None):
        is_seen = reduce(operator.and_, sight._replace(query_lengths=None).tests(scores))
        is_blind = ~is_seen.any(4, keepdims=True)
        hiding = jnp.where(is_blind, 0, _HIDING[query.dtype.name]).astype(query.dtype)
        bias = jnp.where(is_seen, 0 if bias is None else bias, hiding)
    elif sight.key_lengths is not None:
        is_blind = ~within_length("key_value_seq_lengths", sight.key_lengths, (*scores[:4], 1), 4)
        lengths = jnp.clip(convert(ensure_array("dot_product_attention", sight.key_lengths), dtypes.int32), 1, keys)
    more = [] if bias is None else [_by_head(jnp.broadcast_to(bias, (*bias.shape[:3], queries, keys)))]
    more += [] if lengths is None else [lengths]
    options = Attention(scale, sight.is_causal, band, bias is not None, lengths is not None, needs_cudnn=True)
    result, residual = attention(query, key, value, *more, options=options)

    def replaced(where: Array, instead: Any) -> tuple[Array, Array]:
        flags = _by_query(where)
        return jnp.where(flags, instead, result), jnp.where(flags[..., 0], hidden_score(dtypes.float32), residual)

    if is_blind is not None:
        result, residual = replaced(is_blind, jnp.repeat(value.mean(1, keepdims=True), scores[2], 2))
    if sight.query_lengths is not None:
        result, residual = replaced(~within_length("query_seq_lengths", sight.query_lengths, scores, 3), 0)
    return [result, residual]
