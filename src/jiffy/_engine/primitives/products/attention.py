"""Attention as one operation, for back ends that have a kernel for all of it. `jiffy.nn` gives the other rules.

The operands are a query (batch, queries, heads, features), a key and a value (batch, keys, key heads, features), and
then those that `Attention` announces. Every query must see some key.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jiffy._engine.base import dtypes
from jiffy._engine.core import Primitive, ShapedArray, shaped


class Attention(NamedTuple):
    """The parameter `options`."""

    scale: float
    is_causal: bool
    window: tuple[int, int] | None  # How many positions before and after itself a query sees.
    has_bias: bool = False  # Of shape (batch or 1, heads or 1, queries, keys).
    has_lengths: bool = False  # How many keys each example has, as int32.
    needs_cudnn: bool = False  # Whether it is an error for a GPU to do it in any other way.

    @property
    def arity(self) -> int:
        return 3 + self.has_bias + self.has_lengths

    def named(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """The query, key, value, bias and lengths, with None for those that there are not."""
        bias, lengths = operands[3] if self.has_bias else None, operands[self.arity - 1] if self.has_lengths else None
        return *operands[:3], bias, lengths


def _like(*avals: ShapedArray) -> list[ShapedArray]:
    return [shaped(aval.shape, aval.dtype) for aval in avals]


def _attention_types(query: ShapedArray, *_: ShapedArray, options: Attention) -> list[ShapedArray]:
    wide = dtypes.float32 if dtypes.is_narrow_float(query.dtype) else query.dtype
    return [*_like(query), shaped(query.shape[:3], wide)]


# Gives the result and each row's logsumexp (batch, queries, heads), which has no derivative.
attention_p = Primitive("attention", multiple_results=True, type_rule=_attention_types)

# These two take the same operands, then both of those results, which only save work, and then what they are linear in.
# For this one, that is the tangents of those of the query, key and value that are `moving`.
attention_tangent_p = Primitive(
    "attention_tangent", multiple_results=True, type_rule=lambda query, *_, options, moving: _like(query)
)
# For this one it is the result's cotangent.
attention_cotangents_p = Primitive(
    "attention_cotangents", multiple_results=True, type_rule=lambda *avals, options: _like(*avals[:3])
)
