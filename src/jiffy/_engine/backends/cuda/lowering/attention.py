"""Attention and its gradient as cuDNN's fused kernels, which never store the scores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.backends.cuda.libraries.jobs import Attend, Declined, Planner
from jiffy._engine.backends.cuda.lowering.calls import call
from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, Primitive, shaped
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import full
from jiffy._engine.primitives.products.attention import Attention, attention_cotangents_p, attention_p

FEWEST_SCORES = 1 << 16  # cuDNN compiles a kernel for each shape, which so few would not repay.


def _call(planner: Planner, operands: Sequence[Array], options: Attention, more: Sequence[Array] = ()) -> list[Array]:
    """`more` are the operands that only the gradient has."""
    query, key, value, bias, lengths = options.named(operands)
    (batch, queries, heads, _), (before, after) = query.shape, options.window or (None, None)
    band, biased = (before, 0 if options.is_causal else after), None if bias is None else bias.shape
    job = Attend(query.shape, key.shape, query.dtype, options.scale, *band, biased, lengths is not None, bool(more))
    given = [query, key, value] + ([] if bias is None else [bias])
    given += [] if lengths is None else [full(shaped((batch,), dtypes.int32), queries), lengths]
    shapes = [query.shape, key.shape, key.shape] if more else [query.shape]
    results = [shaped(shape, query.dtype) for shape in shapes]
    results += [] if more else [shaped((batch, heads, queries), dtypes.float32)]
    if batch * heads * queries * key.shape[1] < (1 if options.needs_cudnn else FEWEST_SCORES):
        raise Declined("it is too small")
    try:
        return call(planner, job, [*given, *more], results)
    except Declined as reason:
        if options.needs_cudnn:
            raise NotImplementedError(
                f"{here()}: cuDNN cannot do {'the gradient of ' * bool(more)}this attention: {reason}. "
                "Leave `implementation` as None."
            ) from None
        raise


def _forward(planner: Planner, *operands: Array, options: Attention) -> list[Array]:
    result, logsumexp = _call(planner, operands, options)
    return [result, views.transpose(logsumexp, (0, 2, 1))]


def _backward(planner: Planner, *operands: Array, options: Attention) -> list[Array]:
    *primals, result, logsumexp, cotangent = operands
    of_query, *others = _call(planner, primals, options, (result, views.transpose(logsumexp, (0, 2, 1)), cotangent))
    if (lengths := options.named(primals)[4]) is not None:  # cuDNN need not write the keys that no query sees.
        positions = views.iota(dtypes.int32, (1, others[0].shape[1], 1, 1), 1)
        is_seen = el.lt(positions, views.reshape(lengths, (lengths.size, 1, 1, 1)))
        others = [el.select(is_seen, x, 0) for x in others]
    return [of_query, *others]


RULES: dict[Primitive, Callable[..., Any]] = {attention_p: _forward, attention_cotangents_p: _backward}
