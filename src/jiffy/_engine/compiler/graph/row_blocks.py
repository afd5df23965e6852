"""Attention, and whatever else makes a huge matrix by a thin product only to reduce it, a block of rows at a time.

The huge nodes are never stored. What is read of them later, as in a gradient, comes from a second loop that makes them
again, so memory grows with the sides of the matrix and not with its area (Rabe and Staats, 2021).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from jiffy._engine.compiler.graph.blocks import block_count, corner_of, counted_loop, even_size
from jiffy._engine.compiler.graph.cuts import Cut, Part, Subgraph, corner_in, rebuild, shape_in
from jiffy._engine.compiler.graph.nodes import ArrayNode, Node, Operation, Region
from jiffy._engine.compiler.graph.ordering import needs, put_in_order
from jiffy._engine.compiler.graph.outer_products import remade_block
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
VAST_BYTES, MOST_TERMS_IF_VAST = 256 << 20, 1024  # From this size on, memory counts for more than time.
BLOCK_BYTES, FEWEST_ROWS = 128 << 10, 96  # With fewer rows, packing the other factor for each block would show.
MOST_GROUPS = 8  # Of blocks of rows. Each has a copy of the sums over the rows.


def is_huge_product(node: ArrayNode) -> bool:
    if node.primitive is not dot_general_p or node.aval.size * node.aval.dtype.itemsize < HUGE_BYTES:
        return False
    terms = math.prod(node.args[0].aval.shape[axis] for axis in node.params["dimension_numbers"][0][0])
    most = MOST_TERMS_IF_VAST if node.aval.size * node.aval.dtype.itemsize >= VAST_BYTES else MOST_TERMS
    return terms <= most and node.aval.size >= GROWTH * sum(arg.aval.size for arg in node.args)


Users = dict[Node, list[Node]]


class _Cluster(NamedTuple):
    """`operations` are in order: the `huge` ones, what reads those, and what leads from them back to them."""

    operations: list[Operation]
    huge: set[Operation]
    subgraph: Subgraph
    cuts: list[tuple[Cut, int]]


def _reached(starts: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> set[Any]:
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += neighbours(node)
    return found


def comes_of_huge_product(node: ArrayNode) -> bool:
    def large(nodes: Iterable[Node]) -> list[Operation]:
        return [x for x in nodes if type(x) is Operation and x.aval.size * GROWTH > node.aval.size]

    sources = _reached(large([node]), lambda x: () if type(x.form) is Contraction else large(x.args))
    return any(map(is_huge_product, sources))


def _huge_nodes(first: Operation, users: Users, products: set[Operation]) -> set[Any]:
    """What comes of a product, and of the others that it meets, without getting much smaller."""

    def huge(nodes: Iterable[Node]) -> list[Operation]:
        return [x for x in nodes if type(x) is Operation and x.aval.size * GROWTH > first.aval.size]

    seen: set[Operation] = set()

    def neighbours(node: Operation) -> list[Operation]:
        seen.add(node)
        sources = _reached(huge(node.args), lambda x: () if x in products or x in seen else huge(x.args))
        seen.update(sources)
        return huge(users.get(node, ())) + list(sources & products)

    return _reached([first], neighbours)


def _cluster(first: Operation, huge: set[Any], users: Users, positions: dict[Node, int]) -> _Cluster | None:
    readers: set[Any] = {user for node in huge for user in users.get(node, ())} - huge
    if any(type(node) is not Operation or node.region is not first.region for node in huge | readers):
        return None
    if not huge.isdisjoint(first.region.results):
        return None
    ends = {node for node in readers if type(node.form) is Contraction}

    def simple(nodes: Iterable[Any]) -> list[Operation]:
        kinds = Pointwise, View, Reduction
        return [
            x
            for x in nodes
            if type(x) is Operation and type(x.form) in kinds and x.region is first.region and x not in huge
        ]

    # These are small nodes, such as a softmax's sums.
    after = _reached(readers - ends, lambda node: simple(users.get(node, ())))
    within = _reached(huge, lambda node: after.intersection(node.args)) | readers
    subgraph = Subgraph(operations := sorted(within, key=positions.__getitem__))
    for node in ends:  # What reads these comes in a later loop, and takes any part that it likes.
        del subgraph.readers[node]
    cuts = _choose_cuts(subgraph, first, within)
    return _Cluster(operations, huge, subgraph, cuts) if cuts else None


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
            rebuild(subgraph, nodes, own, values, builder.wrap, partial(remade_block, builder))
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


def _stages(region: Region, clusters: Sequence[_Cluster]) -> dict[Node, int]:
    """The nodes of a cluster that have one stage can share a loop: nothing outside it leads from one to another."""
    subgraphs = {node: cluster.subgraph for cluster in clusters for node in cluster.operations}
    stages: dict[Any, int] = {}
    for node, needed in needs(region).items():
        waits = [x in subgraphs and (x not in subgraphs[x].readers or node not in subgraphs[x].splits) for x in needed]  # type: ignore[index]
        stages[node] = max([stages[x] + wait for x, wait in zip(needed, waits) if x in stages], default=0)
    return stages


def _in_loops(builder: Any, cluster: _Cluster, stages: dict[Node, int]) -> Iterator[tuple[ArrayNode, ArrayNode]]:
    """Each small node, and what replaces it."""
    small = [node for node in cluster.operations if node not in cluster.huge]
    for stage in sorted({stages[node] for node in small}):
        wanted = [node for node in small if stages[node] == stage]
        needed = _reached(wanted, lambda node: cluster.huge.intersection(node.args))
        nodes = [node for node in cluster.operations if node in needed]
        yield from zip(wanted, map(builder.in_memory, _loop(builder, cluster.subgraph, cluster.cuts, nodes, wanted)))


def tile_huge_products(builder: Any) -> None:
    top: Region = builder.top
    if not any(isinstance(node, ArrayNode) and is_huge_product(node) for node in top.walk()):
        return
    live, _ = live_nodes(top)
    positions = {node: n for n, node in enumerate(top.walk()) if node in live}
    users: Users = {}
    for node in positions:
        for arg in (*node.args, *(x for inner in node.regions for x in inner.results)):
            users.setdefault(arg, []).append(node)
    products = [node for node in positions if type(node) is Operation and is_huge_product(node)]
    candidates, tried, taken, clusters = set(products), set(), set[Operation](), dict[Region, list[_Cluster]]()
    for first in products:
        if first not in tried:
            tried |= (huge := _huge_nodes(first, users, candidates))
            if (cluster := _cluster(first, huge, users, positions)) and taken.isdisjoint(cluster.operations):
                taken.update(cluster.operations)
                clusters.setdefault(first.region, []).append(cluster)
    replaced: dict[ArrayNode, ArrayNode] = {}
    builder.known.clear()  # It could offer a node that is being replaced.
    for region, stages in [(region, _stages(region, found)) for region, found in clusters.items()]:
        builder.region, region.is_open = region, True
        for cluster in clusters[region]:
            replaced.update(_in_loops(builder, cluster, stages))
    for node in top.walk():
        node.args = tuple([replaced.get(arg, arg) for arg in node.args])
    for region in (top, *(inner for node in top.walk() for inner in node.regions)):
        region.results = [replaced.get(x, x) for x in region.results]
    put_in_order(top)
