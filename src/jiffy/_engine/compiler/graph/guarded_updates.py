"""Choosing between an array and an update of it, at the cost of the update.

`where(p, x.at[i].set(u), x)` needs both versions whole, so at every step of a loop it would copy the array twice. It
becomes `x.at[i].set(where(p, u, x[i]))`, which works in place.
"""

from __future__ import annotations

from collections.abc import Callable

from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.nodes import ArrayNode
from jiffy._engine.compiler.graph.sparse_sums import SMALLEST_TOTAL, SPARSENESS
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice, dynamic_update_slice_p
from jiffy._engine.primitives.indices.index_layout import CLIP, FILL_OR_DROP
from jiffy._engine.primitives.indices.indexing import Scatter

LONGEST_CHAIN = 16  # Each select looks back along it, so compile time would grow as its square.


def _can_be_guarded(node: ArrayNode, which: ArrayNode) -> bool:
    """`which` has the node's rank, or none. It must not vary along an axis on which the update has a place."""
    if node.primitive is dynamic_update_slice_p:
        sizes = zip(which.aval.shape, node.args[1].aval.shape)
        return all(flags in (1, part) for flags, part in sizes) and _is_small(node.args[1], node)
    if which.aval.size > 1:
        return False
    if isinstance(node.primitive, Scatter):
        indices, updates = node.args[1:]
        can_miss = node.params["mode"] is not CLIP and dtypes.kind(indices.aval.dtype) == "i" and indices.aval.size > 0
        return can_miss and _is_small(updates, node)
    return node.primitive is views.reshape_p


def _is_small(part: ArrayNode, whole: ArrayNode) -> bool:
    return part.aval.size * SPARSENESS <= whole.aval.size


def _updates_between(base: ArrayNode, node: ArrayNode, which: ArrayNode) -> list[ArrayNode]:
    """The steps from `base` to `node`, if there is nothing else between them."""
    chain: list[ArrayNode] = []
    while node is not base and not (which.aval.size == 1 and _is_reshaped(base, node)):
        if len(chain) == LONGEST_CHAIN or not _can_be_guarded(node, which):
            return []
        chain.append(node)
        node = node.args[0]
    return chain[::-1]


def _is_reshaped(view: ArrayNode, node: ArrayNode) -> bool:
    return view.primitive is views.reshape_p and view.args[0] is node


def guarded(wrap: Callable[[ArrayNode], Array], which: ArrayNode, *cases: ArrayNode) -> Array | None:
    """`select_n(which, *cases)`, or None unless one case is a small update of the other."""
    if len(cases) != 2 or which.aval.dtype != dtypes.bool_ or cases[0].aval.size < SMALLEST_TOTAL:
        return None
    if cases[0].aval.shape != cases[1].aval.shape or any(a > b for a, b in zip(which.aval.shape, cases[0].aval.shape)):
        return None
    for is_taken, (base, updated) in ((True, cases), (False, cases[::-1])):
        if chain := _updates_between(base, updated, which):
            flags = views.reshape(wrap(which), ()) if which.aval.size == 1 else wrap(which)
            result, flags = wrap(chain[0].args[0]), flags if is_taken else el.not_(flags)
            for node in chain:
                result = _applied_if(flags, node, result, *map(wrap, node.args[1:]))
            return result
    return None


def _applied_if(flags: Array, node: ArrayNode, x: Array, *rest: Array) -> Array:
    if node.primitive is dynamic_update_slice_p:
        update, *starts = rest
        return dynamic_update_slice(x, el.select(flags, update, dynamic_slice(x, starts, update.shape)), starts)
    if isinstance(node.primitive, Scatter):
        indices, updates = rest
        params = node.params | {"mode": FILL_OR_DROP}
        return node.primitive.bind(x, el.select(flags, indices, -1), updates, **params)
    return views.reshape(x, node.aval.shape)
