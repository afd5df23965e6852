"""Logical and bitwise operations."""

from __future__ import annotations

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._comparison import truth
from jiffy.numpy._promotion import NUMERIC, ensure_array, kind_of, promote_one, promote_pair, promote_shapes


def bitwise_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x & y`."""
    return lax.bitwise_and(*promote_pair("bitwise_and", x, y))


def bitwise_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x | y`."""
    return lax.bitwise_or(*promote_pair("bitwise_or", x, y))


def bitwise_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x ^ y`."""
    return lax.bitwise_xor(*promote_pair("bitwise_xor", x, y))


def invert(x: ArrayLike, /) -> Array:
    """Elementwise `~x`."""
    return lax.bitwise_not(ensure_array("invert", x))


def left_shift(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x << y`."""
    return lax.shift_left(*promote_pair("left_shift", x, y, NUMERIC))


def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `x1 >> x2`. Signed integers keep their sign."""
    x, y = promote_pair("right_shift", x1, x2, NUMERIC)
    return lax.shift_right_logical(x, y) if kind_of(x) == "u" else lax.shift_right_arithmetic(x, y)


def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of ones in the binary form of each element's absolute value."""
    x = promote_one("bitwise_count", x, NUMERIC)
    return convert(lax.population_count(lax.abs(x) if kind_of(x) == "i" else x), dtypes.uint8)


def _truths(function: str, x: ArrayLike, y: ArrayLike) -> list[Array]:
    return promote_shapes(function, truth(function, x), truth(function, y))


def logical_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether both of each pair of elements are true."""
    return lax.bitwise_and(*_truths("logical_and", x, y))


def logical_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether either of each pair of elements is true."""
    return lax.bitwise_or(*_truths("logical_or", x, y))


def logical_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether exactly one of each pair of elements is true."""
    return lax.bitwise_xor(*_truths("logical_xor", x, y))


def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element is false."""
    return lax.bitwise_not(truth("logical_not", x))
