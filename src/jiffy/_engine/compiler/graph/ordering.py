"""Putting the nodes of a graph back in an order in which they can run, after some have been replaced."""

from __future__ import annotations

from jiffy._engine.compiler.graph.nodes import Exit, Fence, HostCall, Node, Region, Result


def needs(region: Region) -> dict[Node, list[Node]]:
    """For each node, those of its region that must come before it."""
    found: dict[Node, list[Node]] = {}
    last: list[Node] = []
    for node in region.nodes:
        inner = [node, *(each for own in node.regions for each in own.walk())]
        needed: list[Node] = [
            x for each in inner for x in (*each.args, *(y for own in each.regions for y in own.results))
        ]
        needed += [node.owner] if type(node) is Result else []
        found[node] = [x for x in needed if x.region is region]
        if type(node) in (Exit, Fence) or any(type(each) is HostCall and each.has_effects for each in inner):
            found[node] += last
            last = [node]
    return found


def put_in_order(region: Region) -> None:
    """A node moves up to just before the first that needs it."""
    needed, placed, opened = needs(region), dict[Node, None](), set()
    pending = region.nodes[::-1]
    while pending:
        if missing := [x for x in needed[pending[-1]] if x not in placed]:
            assert pending[-1] not in opened, "Some nodes need each other."
            opened.add(pending[-1])
            pending += missing[::-1]
        else:
            placed[pending.pop()] = None
    region.nodes = list(placed)
    for node in region.nodes:
        for inner in node.regions:
            put_in_order(inner)
