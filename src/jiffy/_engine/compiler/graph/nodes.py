"""The compiler's view of a program: one graph of nodes, in nested regions for loops and branches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jiffy._engine.base.source import Source
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.tracing import Params, Primitive
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.basic.views import reshape_p
from jiffy._engine.primitives.calls.control import optimization_barrier_p

# Nodes that no user's primitive makes. Loops and branches are `loop_p` and `branch_p`, with regions as parameters.
INPUT = Primitive("input")  # params: position
CONSTANT = Primitive("constant")  # params: value, a NumPy array
CARRY = Primitive("carry")  # params: position, loop
RESULT = Primitive("result")  # params: position. The operand is a node with several results.
EXIT = Primitive("exit")  # Leaves the loop unless its operand is true.
FENCE = Primitive("fence")  # No work moves from after it to before it.
COPY = Primitive("copy")  # Gives a view memory of its own.
COPY.form = Pointwise(lambda x: x, cost=0, computes=False)

UNKNOWN_TRIPS = 64  # What a `while` is assumed to cost, in runs of its body.


class Node:
    """One operation. `form` is how a kernel computes it, and None if it is not computed in a kernel."""

    __slots__ = ("primitive", "args", "params", "aval", "region", "source", "form", "pick", "users", "stored", "cut")

    def __init__(
        self,
        primitive: Primitive,
        args: tuple[Node, ...],
        params: Params,
        aval: Any,
        region: Region,
        source: Any = None,
    ) -> None:
        self.primitive, self.args, self.params, self.region = primitive, args, params, region
        self.aval: ShapedArray = aval
        self.source: Source | None = source
        self.form: Any = None
        self.pick: int | None = None  # Which result of a pointwise primitive with several.
        self.users: list[Node] = []
        self.stored = False  # Whether it is written to memory, rather than computed where it is read.
        self.cut = False  # Whether it is stored only because the expression above it grew too deep.
        region.nodes.append(self)

    @property
    def base(self) -> Node:
        """The node that this one is the same bytes as."""
        node = self
        while node.primitive is reshape_p or node.primitive is optimization_barrier_p:
            node = node.args[0]
        return node


class Region:
    """A straight run of nodes. A node may read nodes of the regions around its own."""

    def __init__(self, parent: Region | None = None, trips: int | None = None) -> None:
        self.nodes: list[Node] = []
        self.results: list[Node] = []
        self.is_open = True
        self.depth: int = parent.depth + 1 if parent else 0
        self.runs: int = parent.runs * max(trips or 1, 1) if parent else 1  # Estimated, per call.
        # Work moves out of loops, but not out of the branch that guards it.
        self.floor: Region = parent.floor if parent and trips is not None else self

    def walk(self) -> Iterator[Node]:
        """Every node, inner regions included, operands first."""
        for node in self.nodes:
            for region in node.params.get("regions", ()):
                yield from region.walk()
            yield node


def graph_text(region: Region, names: dict[Node, str] | None = None, indent: str = "") -> str:
    names = {} if names is None else names

    def name(node: Node) -> str:
        return names.setdefault(node, f"v{len(names)}")

    lines = []
    for node in region.nodes:
        typed = f": {node.aval.str_short(True)}" if isinstance(node.aval, ShapedArray) else ""
        operands = ", ".join(map(name, node.args))
        lines.append(f"{indent}{name(node)}{typed} = {node.primitive.name}({operands}){'  stored' * node.stored}")
        lines += [graph_text(inner, names, indent + "    ") for inner in node.params.get("regions", ())]
    return "\n".join([*lines, f"{indent}yield {', '.join(map(name, region.results))}"])
