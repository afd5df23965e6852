"""`jax.interpreters.ad`: derivative and transpose rules."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import Primitive, Rule, UndefinedPrimal, Zero
from jiffy._engine.primitives.basic.elementwise import add_any as add_jaxvals
from jiffy._engine.primitives.basic.families import (
    add_tangents,
    bilinear_jvp,
    instantiate as instantiate_zeros,
    is_linear as is_undefined_primal,
    linear_jvp,
    zero_tangent,
    zeros as zeros_like_aval,
)
from jiffy._engine.transforms.derivatives.jvp import JVPTrace, JVPTracer
from jiffy.compat.interpreters._rule_table import RuleTable

add_jaxvals_p = add_jaxvals


def _one_cotangent_each(rule: Rule) -> Rule:
    def transpose(cotangent: Any, *operands: Any, **params: Any) -> list[Any]:
        results = rule(cotangent, *operands, **params)
        if results is Zero:  # The class itself says that every cotangent is zero.
            return [None] * len(operands)
        return [None if result is None or type(result) is Zero else as_array(result) for result in results]

    return transpose


primitive_jvps = RuleTable("jvp")
primitive_transposes = RuleTable("transpose", _one_cotangent_each)
get_primitive_transpose = primitive_transposes.__getitem__


def defjvp2(primitive: Primitive, *partials: Rule | None) -> None:
    """Give, for each operand, `(tangent, result, *operands)` to its share of the result's tangent."""

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        shares = [
            partial(tangent, result, *primals, **params)
            for partial, tangent in zip(partials, tangents)
            if partial is not None and type(tangent) is not Zero
        ]
        return result, functools.reduce(add_tangents, shares, zero_tangent(result))

    primitive_jvps[primitive] = jvp


def defjvp(primitive: Primitive, *partials: Rule | None) -> None:
    """Like `defjvp2`, for rules that do not take the result."""

    def ignoring_result(partial: Rule) -> Rule:
        return lambda tangent, result, *primals, **params: partial(tangent, *primals, **params)

    defjvp2(primitive, *[partial and ignoring_result(partial) for partial in partials])


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear in all its operands, with the transpose `(cotangent, *operands)`."""
    primitive_jvps[primitive] = linear_jvp(primitive)
    primitive_transposes[primitive] = lambda cotangent, *operands, **params: (
        Zero if type(cotangent) is Zero else transpose_rule(cotangent, *operands, **params)
    )


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Like `deflinear2`, for a rule that takes only the cotangent."""
    deflinear2(primitive, lambda cotangent, *_, **params: transpose_rule(cotangent, **params))


def defbilinear(primitive: Primitive, lhs_rule: Rule, rhs_rule: Rule) -> None:
    """Declare a primitive linear in each of two operands, with the transpose `(cotangent, x, y)` for each."""

    def transpose(cotangent: Any, x: Any, y: Any, **params: Any) -> Any:
        if type(cotangent) is Zero:
            return Zero
        if is_undefined_primal(x):
            return lhs_rule(cotangent, x, y, **params), None
        return None, rhs_rule(cotangent, x, y, **params)

    primitive_jvps[primitive] = bilinear_jvp(primitive)
    primitive_transposes[primitive] = transpose
