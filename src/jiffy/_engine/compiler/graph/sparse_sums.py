"""Adding a cotangent that is zero but for a few pieces, at the cost of those pieces.

The transpose of reading `x[i]` is an array of zeros with one slot set. Added whole at every step of a loop, it would
make the gradient of an O(n) loop O(n^2). So `total + zeros.at[i].set(u)` becomes `total.at[i].add(u)`, in place.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from jiffy._engine.compiler.graph.nodes import ArrayNode, Constant
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.elementwise import add
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice, dynamic_update_slice_p
from jiffy._engine.primitives.indices.indexing import scatter_add_p

SMALLEST_TOTAL = 128  # Elements. Adding fewer is a handful of instructions, and fuses with its neighbours.
SPARSENESS = 8  # How many times smaller than the total a box must be.

Piece = Callable[[Array], Array]  # Adds itself to a total.


def _is_zero(node: ArrayNode) -> bool:
    while node.primitive is views.broadcast_in_dim_p:
        node = node.args[0]
    return type(node) is Constant and node.aval.size == 1 and node.value.item() == 0


def _box(values: Array, starts: list[Any]) -> Piece:
    return lambda total: dynamic_update_slice(total, add(dynamic_slice(total, starts, values.shape), values), starts)


class SparseSums:
    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.known: dict[ArrayNode, tuple[Piece, ...]] = {}  # For the sums made here whose terms were all sparse.
        self.additions = 0

    def add(self, x: ArrayNode, y: ArrayNode) -> Array | None:
        """`x + y`, or None if neither is sparse."""
        if x.aval.size < SMALLEST_TOTAL or x.aval.shape != y.aval.shape:
            return None
        of_x, of_y = self._pieces(x), self._pieces(y)
        if not of_y or 0 < len(of_x) < len(of_y):
            x, of_x, of_y = y, of_y, of_x
        if not of_y:
            return None
        total = reduce(lambda total, piece: piece(total), of_y, self.builder.wrap(x))
        self.additions += 1
        # A sum that is added to its own descendants would double its pieces each time.
        if of_x and len(of_x) + len(of_y) <= 2 * self.additions:
            self.known[self.builder.node(total)] = of_x + of_y
        return total

    def _pieces(self, node: ArrayNode) -> tuple[Piece, ...]:
        if node in self.known:
            return self.known[node]
        primitive, args = node.primitive, list(map(self.builder.wrap, node.args))
        if primitive is views.reshape_p:
            return tuple(
                lambda total, piece=piece: views.reshape(piece(views.reshape(total, args[0].shape)), node.aval.shape)  # type: ignore[misc]
                for piece in self._pieces(node.args[0])
            )
        if primitive is scatter_add_p and _is_zero(node.args[0]):
            return (lambda total: scatter_add_p.bind(total, *args[1:], **node.params),)
        if primitive is dynamic_update_slice_p and _is_zero(node.args[0]):
            values, starts = args[1], args[2:]
        elif primitive is views.pad_p and _is_zero(node.args[1]):
            config = node.params["padding_config"]
            if any(low < 0 or high < 0 or between for low, high, between in config):
                return ()
            values, starts = args[0], [low for low, _, _ in config]
        else:
            return ()
        return (_box(values, starts),) if 0 < values.size * SPARSENESS <= node.aval.size else ()
