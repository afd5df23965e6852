"""The loop that rejection samplers share."""

from __future__ import annotations

from collections.abc import Callable

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.core.array import Array
from jiffy._engine.core.tracing import eval_trace, state

State = tuple[Array, ...]


def while_any(pending: Callable[..., Array], step: Callable[..., State], values: State) -> State:
    """Replace `values` by `step(*values)` for as long as `pending(*values)` holds anywhere."""
    if state.trace is not eval_trace:
        return lax.while_loop(lambda now: jnp.any(pending(*now)), lambda now: step(*now), values)
    # There are few steps, each on whole arrays, so a Python loop is done before a compiler would be.
    while jnp.any(pending(*values)):
        values = step(*values)
    return values
