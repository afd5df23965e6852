"""Making operations depend on each other, or stay in a program, without passing data."""

from __future__ import annotations

from typing import Any

from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic.tokens import after_all_p, dce_sink_p, token_dtype
from jiffy._engine.trees.flattening import tree_leaves


def create_token(_: Any = None) -> Array:
    """A token that waits for nothing."""
    return constant(0, token_dtype)


@fresh_results
def after_all(*operands: Array) -> Array:
    """A token that depends on all of these."""
    return after_all_p.bind(*operands) if operands else create_token()


def dce_sink(val: Any, *, prevent_mlir_dce: bool = False) -> None:
    """Keep a pytree's values in the traced program though nothing uses them, and if asked in the compiled one too."""
    for leaf in tree_leaves(val):
        dce_sink_p.bind(leaf, prevent_mlir_dce=bool(prevent_mlir_dce))
