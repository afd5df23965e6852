"""How fused attention goes through each transformation.

A gradient and a `vmap` stay fused. Anything else, and any back end without such a kernel, gets the formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from jiffy._engine.api.derivatives.autodiff import vjp
from jiffy._engine.base import flagged
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, ShapedArray
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import batch_at, batch_size, instantiate, is_linear, stretch, zero_tangent
from jiffy._engine.primitives.calls.control import jit_p
from jiffy._engine.primitives.products.attention import (
    Attention,
    attention_cotangents_p,
    attention_p,
    attention_tangent_p,
)
from jiffy._engine.transforms.derivatives.jvp import jvp_flat, nonzero, with_zeros
from jiffy.nn._attention_formula import Sight, attend, residual_of

attention = attention_p.bind


def _formula(*operands: Array, options: Attention) -> list[Array]:
    query, key, value, bias, lengths = options.named(operands)
    sight = Sight(None, options.is_causal, options.window, lengths, None)
    result, scores = attend(query, key, value, bias, options.scale, sight)
    return [result.reshape(query.shape), residual_of(scores).reshape(query.shape[:3])]


def _result(operands: Sequence[Array], options: Attention, *moved: Array) -> list[Array]:
    """As a function of the query, key and value."""
    return _formula(*moved, *operands[3 : options.arity], options=options)[:1]


def _tangent_formula(*operands: Array, options: Attention, moving: tuple[bool, ...]) -> list[Array]:
    tangents = with_zeros(moving, operands[options.arity + 2 :], operands[:3])
    return list(map(instantiate, jvp_flat(partial(_result, operands, options), operands[:3], tangents)[1]))


def _cotangents_formula(*operands: Array, options: Attention) -> list[Array]:
    return list(vjp(partial(_result, operands, options), *operands[:3])[1]([operands[-1]]))


def _jvp_of_formula(formula: Any, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    return jvp_flat(partial(formula, **params), primals, tangents)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], options: Attention) -> Any:
    if any(nonzero(tangents[3:])):  # The bias's cotangent is made of the scores' own.
        return _jvp_of_formula(_formula, primals, tangents, options=options)
    results, moving = attention(*primals, options=options), tuple(nonzero(tangents[:3]))
    moved = attention_tangent_p.bind(*primals, *results, *flagged(moving, tangents[:3]), options=options, moving=moving)
    return results, [*moved, zero_tangent(results[1])]


def _transpose_tangent(cotangents: Sequence[Any], *operands: Any, options: Attention, moving: Any) -> list[Any]:
    known, tangents = operands[: options.arity + 2], operands[options.arity + 2 :]
    found = flagged(moving, attention_cotangents_p.bind(*known, instantiate(cotangents[0]), options=options))
    return [None] * len(known) + [x if is_linear(tangent) else None for x, tangent in zip(found, tangents)]


def _transpose_cotangents(tangents: Sequence[Any], *operands: Any, options: Attention) -> list[Any]:
    known, moving = operands[:-1], tuple(nonzero(tangents))
    found = attention_tangent_p.bind(*known, *flagged(moving, tangents), options=options, moving=moving)
    return [None] * len(known) + found


def _batch(primitive: Primitive, operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> Any:
    """The mapped axis joins the batch."""
    size = batch_size(operands, dims)
    batch = batch_at(operands[0], dims[0], size).shape[1]

    def joined(position: int, x: Array, dim: int | None) -> Array:
        if position == 3 and params["options"].has_bias and dim is None and x.shape[0] == 1:
            return x
        x = batch_at(x, dim, size)
        return views.reshape(stretch(x, (size, batch, *x.shape[2:])), (size * batch, *x.shape[2:]))

    results = primitive.bind(*map(joined, range(len(dims)), operands, dims), **params)
    return [views.reshape(x, (size, batch, *x.shape[1:])) for x in results], [0] * len(results)


@lru_cache(maxsize=256)
def _as_program(primitive: Primitive, *avals: ShapedArray, **params: Any) -> ClosedJaxpr:
    return trace_flat(partial(primitive.bind, **params), avals)


def _compiled(primitive: Primitive, *operands: Array, **params: Any) -> list[Array]:
    """Step by step, eager mode would store the scores."""
    program = _as_program(primitive, *[x.aval for x in operands], **params)
    return jit_p.bind(*operands, jaxpr=program, name=primitive.name)


for _primitive, _expand in (
    (attention_p, _formula),
    (attention_tangent_p, _tangent_formula),
    (attention_cotangents_p, _cotangents_formula),
):
    _primitive.expand, _primitive.jvp = _expand, partial(_jvp_of_formula, _expand)
    _primitive.batch = partial(_batch, _primitive)
    _primitive.def_impl(partial(_compiled, _primitive))
attention_p.jvp = _jvp
attention_tangent_p.transpose, attention_cotangents_p.transpose = _transpose_tangent, _transpose_cotangents
