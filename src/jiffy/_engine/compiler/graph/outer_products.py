"""A block of a large array that is made elementwise from much smaller ones, such as a mask or a bias by position.

Making the block from blocks of those keeps the whole, whose size is the product of theirs, from being stored.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from jiffy._engine.compiler.graph.blocks import box
from jiffy._engine.compiler.graph.nodes import ArrayNode, Operation
from jiffy._engine.core import Array
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.basic import views

FEWEST_ELEMENTS = 1 << 22  # A smaller one is better made once, and read from the cache.
DEEPEST = 32
_RELABELLING = (views.broadcast_in_dim_p, views.reshape_p, views.transpose_p)


def remade_block(builder: Any, x: Array, axis: int, start: Any, size: int) -> Array:
    """The same as `box`."""
    from jiffy._engine.spmd.split_rules import split_of  # It loads every primitive.

    @cache
    def is_outer(node: Any, depth: int = 0) -> bool:
        if type(node) is not Operation or node.aval.size < FEWEST_ELEMENTS or depth > DEEPEST:
            return False
        is_simple = type(node.form) is Pointwise or node.primitive in _RELABELLING
        return is_simple and all(arg.aval.size < FEWEST_ELEMENTS or is_outer(arg, depth + 1) for arg in node.args)

    @cache
    def block(node: ArrayNode, axis: int) -> Array:
        primitive: Any = node.primitive
        shape, shapes = node.aval.shape, [arg.aval.shape for arg in node.args]
        split = split_of(primitive, shapes, shape, node.params) if is_outer(node) and node.args else None
        if split is None or node.pick is not None or (label := split.result[axis]) is None:  # type: ignore[attr-defined]
            return box(builder.wrap(node), axis, start, size)
        axes = [list(labels).index(label) if label in labels else None for labels in split.operands]
        lengths = {own[n] for own, n in zip(shapes, axes) if n is not None}
        if lengths - {shape[axis]} or (primitive is views.reshape_p and not lengths):
            return box(builder.wrap(node), axis, start, size)
        operands = [builder.wrap(arg) if n is None else block(arg, n) for arg, n in zip(node.args, axes)]
        sized = dict.fromkeys(split.sized, (*shape[:axis], size, *shape[axis + 1 :]))
        return primitive.bind(*operands, **node.params | sized)

    return block(builder.node(x), axis)
