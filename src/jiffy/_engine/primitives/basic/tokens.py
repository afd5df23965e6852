"""Tokens, which hold nothing and only make one operation depend on another, and a sink that keeps values alive."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.tracing import Effect
from jiffy._engine.primitives.basic.families import Elementwise, broadcast_shape, type_error


class token(dtypes.extended):
    """The scalar type of tokens."""


class _TokenDType(dtypes.ExtendedDType):
    """A token is a scalar array of this dtype, so every transformation carries it. It is stored as a zero byte."""

    name, type, _rules, _storage = "token", token, None, dtypes.uint8

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "token_dtype"


token_dtype = _TokenDType()


def _joined_type(*avals: ShapedArray) -> ShapedArray:
    if any(aval.dtype is not token_dtype for aval in avals):
        raise type_error("after_all", f"takes tokens, but got {', '.join(aval.str_short() for aval in avals)}")
    return shaped(broadcast_shape("after_all", avals), token_dtype)


def _join(*tokens: Any) -> Any:
    return reduce(operator.or_, tokens)


after_all_p = Elementwise("after_all", "k", _join, _join, type_rule=_joined_type)


class _Kept(Effect):
    """That of an equation which does nothing, but may not be removed."""


_KEPT = frozenset([_Kept()])


def _on_values(values: Sequence[Array], _: Any, prevent_mlir_dce: bool) -> tuple[list[Array], list[Any]]:
    return dce_sink_p.bind(*values, prevent_mlir_dce=prevent_mlir_dce), []


dce_sink_p: Primitive = Primitive(
    "dce_sink",
    type_rule=lambda x, prevent_mlir_dce: [],
    effects=lambda x, prevent_mlir_dce: _KEPT,
    evaluate=lambda x, prevent_mlir_dce: [],
    expand=lambda x, prevent_mlir_dce: NotImplemented if prevent_mlir_dce else [],
    jvp=_on_values,
    batch=_on_values,
    multiple_results=True,
)
