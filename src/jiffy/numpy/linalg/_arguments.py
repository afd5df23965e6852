"""Checking, promoting and broadcasting the arguments of linear-algebra functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import move_axis
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import check_square, shape_error
from jiffy.numpy._promotion import (
    INEXACT,
    broadcast_shapes,
    broadcast_to,
    check_arraylike,
    promote_dtypes_inexact,
    promote_one,
)


def inexact(function: str, *args: ArrayLike) -> list[Array]:
    """The arguments in one float or complex dtype."""
    check_arraylike(function, *args)
    return promote_dtypes_inexact(*args)


def matrices(function: str, x: ArrayLike) -> Array:
    """A stack of matrices, in a float or complex dtype."""
    x = promote_one(function, x, INEXACT)
    if x.ndim < 2:
        raise shape_error(function, f"needs matrices, of shape (..., m, n), but got shape {x.shape}")
    return x


def square_matrices(function: str, x: ArrayLike) -> Array:
    x = promote_one(function, x, INEXACT)
    check_square(function, x)
    return x


def check_choice(function: str, name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{here()}: {function}'s {name} is one of {', '.join(map(repr, choices))}, not {value!r}.")


def solve_broadcasting(
    function: str, solver: Callable[..., Array], system: Sequence[Array], b: Array, is_vector: bool
) -> Array:
    """`solver(*system, b)` with the batch axes broadcast. `system` is square matrices, then other things about them."""
    n, own = check_square(function, system[0]), system[0].shape[:-2]
    right = mx.as_column(b) if is_vector else b
    if right.ndim < 2 or right.shape[-2] != n:
        raise shape_error(function, f"cannot solve a @ x = b for shapes {system[0].shape} and {b.shape}")
    batch = own if own == right.shape[:-2] else broadcast_shapes(own, right.shape[:-2])
    right = broadcast_to(right, batch + right.shape[-2:])
    if batch != own and math.prod(own) == 1:
        # One matrix for all: the batch becomes more columns.
        stacked = move_axis(right, len(batch), 0)
        single = [views.reshape(part, part.shape[len(own) :]) for part in system]
        x = solver(*single, views.reshape(stacked, (n, math.prod(stacked.shape[1:]))))
        x = move_axis(views.reshape(x, stacked.shape), 0, len(batch))
    else:
        x = solver(*[broadcast_to(part, batch + part.shape[len(own) :]) for part in system], right)
    return views.reshape(x, x.shape[:-1]) if is_vector else x
