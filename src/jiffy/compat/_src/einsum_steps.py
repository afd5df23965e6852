"""`einsum` in two halves, which aqt calls so as to put its own product between them."""

from collections.abc import Callable, Sequence
from typing import Any

import opt_einsum

from jiffy import lax, numpy as jnp
from jiffy._engine.core.array import Array


def plan(subscripts: str, *operands: Any, **options: Any) -> tuple[list[Any], Any]:
    """The operands, and opt_einsum's list of contractions."""
    return list(operands), opt_einsum.contract_path(subscripts, *map(jnp.shape, operands), shapes=True, **options)[1]


def follow(
    operands: Sequence[Any],
    contractions: Sequence[tuple[Sequence[int], Any, str]],
    precision: Any,
    preferred_element_type: Any,
    _dot_general: Callable[..., Array] = lax.dot_general,
    out_sharding: Any = None,
) -> Array:
    """Each contraction takes the operands at its positions out of the list, and puts its result at the end."""
    left = list(operands)
    for positions, _, subscripts in contractions:
        taken = [left.pop(position) for position in positions]
        left.append(
            jnp.einsum(
                subscripts,
                *taken,
                precision=precision,
                preferred_element_type=preferred_element_type,
                _dot_general=_dot_general,
                out_sharding=None if left else out_sharding,
            )
        )
    return left[0]
