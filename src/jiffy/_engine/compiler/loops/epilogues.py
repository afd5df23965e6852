"""Finding the elementwise work that a product can do on its sums while they are still in registers."""

from __future__ import annotations

from jiffy._engine.compiler.graph.fusion import fits_registers
from jiffy._engine.compiler.graph.nodes import ArrayNode, Constant, Operation
from jiffy._engine.compiler.loops.nests import Elements, is_computed
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.basic.views import broadcast_in_dim_p, reshape_p

MOST_OPERATIONS = 8  # Each row of a tile has its own copy of them.


def epilogue_of(product: Operation, elements: Elements) -> Operation | None:
    """The stored node that is the product's only reader, if it is cheap and all else that it reads exists by now."""
    chain: dict[ArrayNode, None] = {product: None}
    roots, pending = set(), list(product.users)
    while pending:
        user = pending.pop()
        is_aligned = type(user) is Operation and type(user.form) is Pointwise and user.aval.shape == product.aval.shape
        if not is_aligned or user.region is not product.region or len(chain) > MOST_OPERATIONS:
            return None
        assert type(user) is Operation
        if user.stored:
            roots.add(user)
        elif user not in chain:
            chain[user] = None
            pending += user.users
    if len(roots) != 1 or any(result.base is product for result in product.region.results):
        return None
    (root,) = roots
    cost, seen, inside = 0, set[ArrayNode]([product]), list(root.args)
    while inside and cost <= MOST_OPERATIONS:
        if (node := inside.pop()) not in seen:
            seen.add(node)
            if is_computed(node):
                if type(node.form) is not Pointwise and node.primitive not in (broadcast_in_dim_p, reshape_p):
                    return None
                cost += getattr(node.form, "cost", 0)
                inside += node.args
            elif type(node.base) is not Constant and node.base not in elements.buffers:
                return None
    is_simple = cost + root.form.cost <= MOST_OPERATIONS and not root.seams and not fits_registers(root)
    return root if is_simple and root.aval.dtype.kind != "c" and not root.aval.storage.names else None
