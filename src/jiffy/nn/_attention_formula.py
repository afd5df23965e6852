"""Attention from products and a softmax, which defines what any other way must give.

Axes: B batch, T query position, S key position, K key head, G query head within its key head's group, H feature.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any, NamedTuple

from jiffy import lax
from jiffy._engine.base import DType, dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy.nn._normalising import logsumexp, softmax
from jiffy.numpy._promotion import common_shape, ensure_array, with_rank


def refusal(problem: str) -> ValueError:
    return ValueError(f"{here()}: dot_product_attention {problem}.")


def grouped(name: str, x: Array, scores: Shape) -> Array:
    """A bias or mask that broadcasts to (B, heads, T, S), as one that broadcasts to (B, K, G, T, S)."""
    by_head = (scores[0], scores[1] * scores[2], *scores[3:])
    if common_shape(x.shape, by_head) != by_head:
        raise refusal(f"cannot broadcast a {name} of shape {x.shape} to (batch, heads, queries, keys) = {by_head}")
    x = with_rank(x, 4)
    return x.reshape(x.shape[0], *((1, 1) if x.shape[1] == 1 else scores[1:3]), *x.shape[2:])


def within_length(name: str, lengths: ArrayLike, scores: Shape, axis: int) -> Array:
    lengths = ensure_array("dot_product_attention", lengths)
    if lengths.shape != scores[:1] or not dtypes.is_integer(lengths.dtype):
        raise refusal(f"needs {name} to be integers of shape {scores[:1]}, but got {lengths.aval.str_short()}")
    return _positions(scores, axis) < convert(lengths, dtypes.int32).reshape(-1, 1, 1, 1, 1)


def _positions(scores: Shape, axis: int) -> Array:
    return lax.broadcasted_iota(dtypes.int32, [size if n == axis else 1 for n, size in enumerate(scores)], axis)


class Sight(NamedTuple):
    """What hides keys from queries. The `window` is the positions before and after."""

    mask: ArrayLike | None
    is_causal: bool
    window: Any
    key_lengths: ArrayLike | None
    query_lengths: ArrayLike | None

    def tests(self, scores: Shape) -> list[Array]:
        """Each broadcasts to (B, K, G, T, S). That of the queries' lengths comes last."""
        visible = []
        if self.mask is not None:
            mask = ensure_array("dot_product_attention", self.mask)
            if mask.dtype != dtypes.bool_:
                raise refusal(f"needs a boolean mask, but got {mask.dtype}. Pass numbers to add as `bias`")
            visible.append(grouped("mask", mask, scores))
        if self.is_causal:
            visible.append(_positions(scores, 4) <= _positions(scores, 3))
        if self.window is not None:
            before, after = self.window
            ahead = _positions(scores, 4) - _positions(scores, 3)
            visible.append((ahead >= -before) & (ahead <= after))
        if self.key_lengths is not None:
            visible.append(within_length("key_value_seq_lengths", self.key_lengths, scores, 4))
        if self.query_lengths is not None:
            visible.append(within_length("query_seq_lengths", self.query_lengths, scores, 3))
        return visible


def hidden_score(dtype: DType) -> float:
    """Finite, so that a query that sees no key gives the values' mean and not NaN."""
    return -0.7 * float(dtypes.finfo(dtype).max)


def attend(query: Array, key: Array, value: Array, bias: Any, scale: Any, sight: Sight) -> tuple[Array, Array]:
    """The result as (B, T, K, G, H), and the scores as (B, K, G, T, S)."""
    (batch, queries, heads, features), key_heads = query.shape, key.shape[2]
    query = query.reshape(batch, queries, key_heads, heads // key_heads, features)
    wide = dtypes.float32 if dtypes.is_narrow_float(query.dtype) else query.dtype
    by_feature = (((4,), (3,)), ((0, 2), (0, 2)))
    scores = lax.dot_general(query, key, by_feature, preferred_element_type=wide).transpose(0, 1, 3, 2, 4)
    scores = scores * convert(scale, wide)
    if bias is not None:
        scores = scores + convert(grouped("bias", ensure_array("dot_product_attention", bias), scores.shape), wide)
    if visible := sight.tests(scores.shape):
        scores = select(reduce(operator.and_, visible), scores, hidden_score(wide))
    mixed = lax.dot_general(convert(softmax(scores), value.dtype), value, (((4,), (1,)), ((0, 1), (0, 2))))  # BKGTH
    if sight.query_lengths is not None:
        mixed = select(visible[-1], mixed, 0)
    return mixed.transpose(0, 3, 1, 2, 4), scores


def residual_of(scores: Array) -> Array:
    """As (B, T, K, G)."""
    return logsumexp(lax.stop_gradient(scores), axis=4).transpose(0, 3, 1, 2)
