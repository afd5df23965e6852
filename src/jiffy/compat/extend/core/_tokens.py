"""The classes of tokens and of their types. In jiffy a token is an array with a dtype of its own."""

from __future__ import annotations

from typing import Any

from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray, shaped
from jiffy._engine.primitives.basic.tokens import token_dtype


class _OfTokens(type):
    _base: type

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls._base) and instance.dtype is token_dtype  # type: ignore[attr-defined]


class Token(metaclass=_OfTokens):
    """For `isinstance`. `lax.create_token` makes one."""

    _base = Array


class AbstractToken(metaclass=_OfTokens):
    """The type of a token, for a primitive's abstract evaluation to return."""

    _base = ShapedArray

    def __new__(cls) -> Any:
        return shaped((), token_dtype)
