"""Attention, and whatever else makes a huge matrix by a thin product only to reduce it, a block of rows at a time.

The huge nodes are never stored. What is read of them later, as in a gradient, comes from a second loop that makes them
again, so memory grows with the sides of the matrix and not with its area (Rabe and Staats, 2021).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jiffy._engine.compiler.graph.blocks import block_count, corner_of, counted_loop, even_size
from jiffy._engine.compiler.graph.cuts import Cut, Part, Subgraph, corner_in, rebuild, shape_in
from jiffy._engine.compiler.graph.nodes import ArrayNode, Node, Operation, Region
from jiffy._engine.compiler.graph.ordering import needs, put_in_order
from jiffy._engine.compiler.graph.passes import live_nodes
from jiffy._engine.core import Array, shaped
from jiffy._engine.kernel.forms import Contraction, Pointwise, Reduction, View
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_update_slice
from jiffy._engine.primitives.products.dot import dot_general_p

HUGE_BYTES = 4 << 20  # A smaller matrix stays in the last cache.
GROWTH = 4  # How many times as large as its factors a product must be, and as any result that comes of it.
MOST_TERMS = 128  # With more, making the matrix again would cost more than storing it.
BLOCK_BYTES, FEWEST_ROWS = 128 << 10, 96  # With fewer rows, packing the other factor for each block would show.
MOST_GROUPS = 8  # Of blocks of rows. Each has a copy of the sums over the rows.


def is_huge_product(node: ArrayNode) -> bool:
    if node.primitive is not dot_general_p or node.aval.size * node.aval.dtype.itemsize < HUGE_BYTES:
        return False
    terms = math.prod(node.args[0].aval.shape[axis] for axis in node.params["dimension_numbers"][0][0])
    return terms <= MOST_TERMS and node.aval.size >= GROWTH * sum(arg.aval.size for arg in node.args)


def _cluster(
    first: Operation, users: dict[Node, list[Node]], products: set[Operation]
) -> tuple[set[Any], set[Any]] | None:
    """The huge nodes that come of a product and of those that it meets, and the small ones that read them."""
    huge, readers, pending = set(), set(), [first]

    def is_huge(node: Any) -> bool:
        return node.aval.size * GROWTH > first.aval.size

    def comes_of_product(node: Any) -> list[Any]:
        found, seen = [node], {node}
        for each in found:
            if each not in products and each not in huge and type(each) is Operation:
                found += [arg for arg in each.args if is_huge(arg) and arg not in seen and not seen.add(arg)]  # type: ignore[func-returns-value]
        return [each for each in found if each in products]

    while pending:
        if (node := pending.pop()) in huge:
            continue
        huge.add(node)
        for user in users.get(node, ()):
            if type(user) is not Operation or user.region is not first.region:
                return None
            pending += [user] if is_huge(user) else []
            readers.update([] if is_huge(user) else [user])
            pending += [source for arg in user.args if is_huge(arg) for source in comes_of_product(arg)]
    if not huge.isdisjoint(first.region.results) or any(node.region is not first.region for node in huge):
        return None
    widest = max(
        [min(x.aval.size, y.aval.size) for node in huge if type(node.form) is Contraction for x, y in [node.args]]
    )
    return (huge, readers) if widest * GROWTH <= first.aval.size else None


def _statistics(region: Region, huge: set[Any], readers: set[Any]) -> set[Any]:
    """The small nodes, such as a softmax's sums, by which one huge node leads to another."""
    after = {node for node in readers if type(node.form) is not Contraction}
    for node in region.nodes:
        is_simple = type(node) is Operation and type(node.form) in (Pointwise, View, Reduction)
        if is_simple and node not in huge and not after.isdisjoint(node.args):
            after.add(node)
    before = set(huge)
    for node in reversed(region.nodes):
        if node in before:
            before.update(arg for arg in node.args if arg in after)
    return before - huge


def _choose_cuts(subgraph: Subgraph, first: Operation, within: set[Any]) -> list[tuple[Cut, int]] | None:
    """Cuts, each with the size of a part. Only the last, which is the rows, may be summed over."""
    cuts = [subgraph.follow((first, axis)) for axis, length in enumerate(first.aval.shape) if length > 1]
    batch = len(first.params["dimension_numbers"][1][0])
    usable = [
        cut for cut in cuts if cut and within <= cut.labels.keys() and not any(map(subgraph.readers.get, cut.sums))
    ]
    sides = [cut for cut in usable if cut.axes[first] >= batch]
    if not sides:
        return None
    rows = max(sides, key=lambda cut: (cut.length >= FEWEST_ROWS, -len(cut.sums), -cut.axes[first]))
    sized, nbytes = [], first.aval.size * first.aval.dtype.itemsize
    for cut in [*(cut for cut in usable if cut is not rows and not cut.sums and cut not in sides), rows]:
        size = max(BLOCK_BYTES * cut.length // nbytes, FEWEST_ROWS if cut is rows else 1)
        exact = [n for n in range(size * 2 // 3, size * 3 // 2 + 1) if n and cut.length % n == 0 and cut.sums]
        size = (
            min(exact, key=lambda n: (abs(n - size), -n))
            if exact
            else even_size(cut.length, size, 6 if cut is rows else 1)
        )
        sized.append((cut, size))
        nbytes = nbytes // cut.length * size
    return sized if nbytes * GROWTH <= first.aval.size * first.aval.dtype.itemsize else None


def _loop(builder: Any, subgraph: Subgraph, cuts: Sequence[tuple[Cut, int]], nodes: Any, wanted: Any) -> list[Array]:
    (*outer, (rows, size)) = cuts
    lengths, sizes = tuple([cut.length for cut, _ in outer]), tuple([n for _, n in outer])
    sums, others = [x for x in wanted if x in rows.sums], [x for x in wanted if x not in rows.sums]
    blocks, tasks = math.ceil(rows.length / size), block_count(lengths, sizes)
    most = min(MOST_GROUPS, math.ceil(builder.top.target.enough_shares / tasks)) if sums else blocks
    per_group = math.ceil(blocks / most)
    groups = math.ceil(blocks / per_group)

    def task(number: Array, *wholes: Array) -> list[Array]:
        *starts, group = corner_of(number, (*lengths, groups), (*sizes, 1))
        parts = [Part(cut, start, n) for (cut, n), start in zip(outer, starts)]

        def block(step: Array, *carried: Array) -> list[Array]:
            first = el.mul(el.add(step, el.mul(group, per_group) if groups > 1 else 0), size)
            start, values = el.min_(first, rows.length - size), dict[ArrayNode, Array]()
            own = [
                *parts,
                Part(rows, start, size, el.sub(first, start) if groups * per_group * size > rows.length else None),
            ]
            rebuild(subgraph, nodes, own, values, builder.wrap)
            totals = [el.add(total, values[x]) for x, total in zip(sums, carried)]
            return totals + [
                dynamic_update_slice(y, values[x], corner_in(x, own)) for x, y in zip(others, carried[len(sums) :])
            ]

        empty = [zeros(shaped(tuple(shape_in(x, parts)), x.aval.dtype)) for x in sums]
        done = counted_loop(per_group, [*empty, *wholes[len(sums) :]], block)
        placed = [
            dynamic_update_slice(y, views.reshape(total, (1, *total.shape)), [group, *corner_in(x, parts)])
            for x, total, y in zip(sums, done, wholes)
        ]
        return placed + done[len(sums) :]

    avals = [shaped((groups, *x.aval.shape), x.aval.dtype) for x in sums] + [x.aval for x in others]
    done = counted_loop(
        tasks * groups, [views.uninitialised_p.bind(aval=aval) for aval in avals], task, independent=True
    )
    found = dict(zip(sums + others, done))
    return [reduce_sum(found[x], (0,)) if x in sums else found[x] for x in wanted]


def _tile(builder: Any, first: Operation, products: set[Operation]) -> None:
    region, (live, _) = first.region, live_nodes(builder.top)
    users: dict[Node, list[Node]] = {}
    for node in builder.top.walk():
        for arg in (*node.args, *(x for inner in node.regions for x in inner.results)) if node in live else ():
            users.setdefault(arg, []).append(node)
    if first not in live or (cluster := _cluster(first, users, products & live)) is None:
        return
    huge, readers = cluster
    products -= huge
    within = (huge | readers | _statistics(region, huge, readers)) & live
    operations: list[Any] = [node for node in region.nodes if node in within]
    ends = {node for node in readers if type(node.form) is Contraction}
    subgraph = Subgraph(operations)
    for node in ends:  # What reads these comes in a later loop, and takes any part that it likes.
        del subgraph.readers[node]
    if (cuts := _choose_cuts(subgraph, first, within)) is None:
        return
    stages: dict[Node, int] = {}
    for node, needed in needs(region).items():
        waits = [stages[x] + (x in ends or (x in within and node not in within)) for x in needed if x in stages]
        stages[node] = max(waits, default=0)
    replaced: dict[ArrayNode, ArrayNode] = {}
    builder.region, region.is_open = region, True
    for stage in sorted({stages[node] for node in within - huge}):
        wanted = [node for node in operations if node not in huge and stages[node] == stage]
        needed = set(wanted)
        for node in reversed(operations):
            needed.update(arg for arg in node.args if arg in huge and node in needed)
        nodes = [node for node in operations if node in needed]
        results = _loop(builder, subgraph, cuts, nodes, wanted)
        replaced.update(zip(wanted, map(builder.in_memory, results)))
    builder.region, region.is_open = builder.top, region is builder.top
    for node in builder.top.walk():
        node.args = tuple([replaced.get(arg, arg) for arg in node.args])
    for each in (builder.top, *(inner for node in builder.top.walk() for inner in node.regions)):
        each.results = [replaced.get(x, x) for x in each.results]
    put_in_order(builder.top)


def tile_huge_products(builder: Any) -> None:
    found = [node for node in builder.top.walk() if type(node) is Operation and is_huge_product(node)]
    products = set(found)
    for node in found:
        if node in products:
            builder.known.clear()  # It would offer nodes by operands that they no longer have.
            _tile(builder, node, products)
