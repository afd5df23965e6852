"""How the special functions take their arguments."""

from __future__ import annotations

from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._promotion import promote_args_inexact, refuse_complex


def reals(function: str, *args: ArrayLike) -> list[Array]:
    """The arguments in one real floating dtype and one rank."""
    arrays = promote_args_inexact(function, *args)
    refuse_complex(function, arrays[0], ValueError)
    return arrays
