"""Passes over the whole graph, before fusion."""

from __future__ import annotations

from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.nodes import (
    ArrayNode,
    BranchNode,
    Control,
    Exit,
    Fence,
    HostCall,
    LoopNode,
    Node,
    Operation,
    Region,
    Result,
)
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.forms import Pointwise, View
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.calls.control import optimization_barrier_p

_LONGEST_PULLED_CHAIN = 32


def live_nodes(top: Region) -> tuple[set[Node], set[tuple[Node, int]]]:
    """What feeds a result or has an effect, and which of the results of each loop and branch do."""
    live: set[Node] = set()
    live_results: set[tuple[Node, int]] = set()
    pending: list[Node] = list(top.results)

    def find_effects(region: Region) -> bool:
        found = [
            node
            for node in region.nodes
            if any([find_effects(inner) for inner in node.regions]) or (type(node) is HostCall and node.has_effects)
        ]
        pending.extend(found)
        return bool(found)

    find_effects(top)
    while pending:
        node = pending.pop()
        if node in live:
            continue
        live.add(node)
        pending += [x for x in node.regions[0].nodes if type(x) is Exit] if type(node) is LoopNode else node.args
        if type(node) is Result:
            owner, n = node.owner, node.position
            live_results.add((owner, n))
            pending += [owner, *(region.results[n] for region in owner.regions)]
            pending += [owner.args[n], owner.carries[n]] if type(owner) is LoopNode else []
    return live, live_results


def drop_dead_nodes(top: Region) -> None:
    live, live_results = live_nodes(top)

    def sweep(region: Region) -> None:
        region.nodes = [node for node in region.nodes if node in live or type(node) is Fence]
        for node in region.nodes:
            if isinstance(node, Control):
                node.kept = [n for n in node.kept if (node, n) in live_results]
                if type(node) is LoopNode:
                    node.args = tuple([node.args[n] for n in node.kept])
                for inner in node.regions:
                    inner.results = [inner.results[n] for n in node.kept]
                    sweep(inner)

    sweep(top)


def note_users(top: Region) -> None:
    """Fill in `users`. This follows each pass that changes what nodes read."""
    for node in top.walk():
        if isinstance(node, ArrayNode):
            node.users = []
        for region in node.regions:
            for result in region.results:
                result.users.append(node)
        for arg in node.args:
            arg.users.append(node)


_FUSED = {
    "add": Pointwise(ex.muladd),
    "product minus": Pointwise(lambda a, b, c: ex.muladd(a, b, -c)),
    "minus product": Pointwise(lambda a, b, c: ex.muladd(-a, b, c)),
}


def fuse_multiply_adds(top: Region) -> None:
    """Contract a product into the sum that is its only use.

    Deciding this once, on the graph, means that every kernel which recomputes the sum gets the same bits.
    """
    results, absorbed = set(top.results), set()
    for node in top.walk():
        if type(node) is not Operation or node.primitive not in (el.add, el.add_any, el.sub):
            continue
        if node.aval.dtype not in (dtypes.float32, dtypes.float64):
            continue
        is_product = [arg.primitive is el.mul for arg in node.args]
        if all(is_product) and node.primitive is el.sub:
            continue  # a*b - c*d should be exactly zero when the products are equal.
        for side, (product, other) in enumerate((node.args, node.args[::-1])):
            alone = len(product.users) == 1 and product not in results and product.region is node.region
            if is_product[side] and alone and product.aval is node.aval:
                node.form = _FUSED[("product minus", "minus product")[side] if node.primitive is el.sub else "add"]
                node.primitive, node.args = el.fma, (*product.args, other)
                absorbed.add(product)
                break
    for region in {product.region for product in absorbed}:
        region.nodes = [node for node in region.nodes if node not in absorbed]


def overwritten_by(node: Node) -> list[ArrayNode]:
    """The nodes whose memory this one would like to take over."""
    if type(node) is LoopNode:
        return [arg.base for arg in node.args]
    if type(node) is BranchNode:
        inner = (each for region in node.regions for each in region.nodes)
        return [base for each in inner for base in overwritten_by(each) if base.region.depth <= node.region.depth]
    return [node.args[0].base] if type(node) is Operation and getattr(node.form, "updates", False) else []


def partial_readers(base: ArrayNode) -> list[ArrayNode]:
    """The views that read at most half of a node."""
    found = []
    for user in [user for user in base.users if type(user) is Operation]:
        if user.base is base.base:
            found += partial_readers(user)
        elif type(user.form) is View and user.args[0] is base and 2 * user.aval.size <= base.aval.size:
            found.append(user)
    return found


def read_before_overwriting(region: Region) -> None:
    """Move small reads of an array ahead of its update, so that the update can be in place.

    x1 = x.at[i].set(x[j]); x2 = x1.at[j].set(x[i])   ->   a, b = x[j], x[i]; x1 = ...; x2 = ...
    """
    placed: dict[Node, None] = {}

    def missing(node: ArrayNode, found: dict[Node, None], update: Node) -> bool:
        """Collect the unplaced nodes that `node` needs, unless one of them cannot move."""
        if node in placed or node in found or node.region.depth < region.depth:
            return True
        if node is update or node.form is None or node.primitive is optimization_barrier_p:
            return False
        if len(found) > _LONGEST_PULLED_CHAIN or not all(missing(arg, found, update) for arg in node.args):
            return False
        found[node] = None
        return True

    for node in region.nodes:
        for inner in node.regions:
            read_before_overwriting(inner)
        for base in overwritten_by(node):
            for reader in partial_readers(base):
                reader.stored = reader.region.depth <= region.depth or reader.stored
                found: dict[Node, None] = {}
                if reader.region is region and missing(reader, found, node):
                    placed.update(found)
        placed[node] = None
    region.nodes = list(placed)
