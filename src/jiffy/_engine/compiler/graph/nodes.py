"""The compiler's view of a program: one graph of nodes, in nested regions for loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jiffy._engine.core import Params, Primitive, ShapedArray, state
from jiffy._engine.core.tracing import has_side_effects
from jiffy._engine.kernel.forms import Pointwise, View
from jiffy._engine.primitives.basic.views import reshape_p
from jiffy._engine.primitives.calls.control import optimization_barrier_p
from jiffy._engine.topology.target import Target


def compiler_primitive(name: str, type_rule: Callable[..., ShapedArray], form: Any) -> Primitive:
    """An operation that only graphs have, and that therefore needs no other rules."""
    primitive = Primitive(name)
    primitive.type_rule, primitive.form = type_rule, form  # type: ignore[method-assign]
    return primitive


COPY = compiler_primitive("copy", lambda x: x, Pointwise(lambda x: x, cost=0, computes=False))  # It is always stored.
COPY.evaluate = lambda x: x

# Complex numbers as real ones along a last axis of 2, or the other way round. Its operand is stored, and it is free.
SAME_WORDS = compiler_primitive("same_words", lambda x, aval: aval, View(lambda *_, **__: NotImplemented))

UNKNOWN_TRIPS = 64  # What a `while` is assumed to cost, in runs of its body.


class Node:
    """One step of a region. `regions` are those inside it."""

    regions: Sequence[Region] = ()

    def __init__(self, region: Region, args: tuple[ArrayNode, ...] = ()) -> None:
        self.region, self.args, self.source = region, args, state.source
        region.nodes.append(self)


class ArrayNode(Node):
    """A node that is an array. Only an `Operation` has a `primitive`, and the `form` by which a kernel computes it."""

    primitive: Primitive | None = None
    params: Params
    form: Any = None
    stored = False  # Whether it is written to memory, rather than computed where it is read.
    seams: frozenset[int] = frozenset()  # Where along its vector axis the pads and joins inside it change source.
    cut = False  # Whether it is stored only because the expression above it grew too deep.

    def __init__(self, region: Region, aval: ShapedArray, args: tuple[ArrayNode, ...] = ()) -> None:
        super().__init__(region, args)
        self.aval = aval
        self.users: list[Node] = []

    @property
    def base(self) -> ArrayNode:
        """The node that this one is the same bytes as."""
        node = self
        while node.primitive in (reshape_p, optimization_barrier_p, SAME_WORDS):
            node = node.args[0]
        return node


class Operation(ArrayNode):
    pick: int | None = None  # Which result of a pointwise primitive with several.

    def __init__(
        self, region: Region, aval: ShapedArray, primitive: Primitive, args: tuple[ArrayNode, ...], params: Params
    ) -> None:
        super().__init__(region, aval, args)
        self.primitive, self.params, self.form = primitive, params, primitive.form


class Input(ArrayNode):
    def __init__(self, region: Region, aval: ShapedArray, position: int) -> None:
        super().__init__(region, aval)
        self.position = position


class Constant(ArrayNode):
    def __init__(self, region: Region, aval: ShapedArray, value: np.ndarray) -> None:
        super().__init__(region, aval)
        self.value = value


class Result(ArrayNode):
    """One of the arrays that a call, a loop or a branch gives. Inside a loop, it is that carry at the current step."""

    owner: Node

    def __init__(self, region: Region, aval: ShapedArray, position: int) -> None:
        super().__init__(region, aval)
        self.position = position


class HostCall(Node):
    """An operation that no kernel computes."""

    def __init__(
        self,
        region: Region,
        primitive: Primitive,
        args: tuple[ArrayNode, ...],
        params: Params,
        avals: list[ShapedArray],
    ) -> None:
        super().__init__(region, args)
        self.primitive, self.params, self.avals = primitive, params, avals
        self.has_effects = has_side_effects(primitive.effects_on(args, params))


class Control(Node):
    """A loop or a branch. `kept` are the positions of the results that its regions still give."""

    def __init__(self, region: Region, args: tuple[ArrayNode, ...], regions: Sequence[Region]) -> None:
        super().__init__(region, args)
        self.regions, self.kept = regions, list(range(len(regions[0].results)))


class BranchNode(Control):
    """Its operand says which region runs."""


class LoopNode(Control):
    """Its operands are the first values of the `carries`, and its one region gives the next."""

    carries: list[Result]
    trips: int | None
    running: Result | None  # The flags of a batched loop.


class Exit(Node):
    """Leaves the loop unless its operand is true."""


class Fence(Node):
    """No work moves from after it to before it."""


class Region:
    """A straight run of nodes. A node may read nodes of the regions around its own."""

    has_read_large_constants = False  # Of the top one: whether the graph depends on what is in them.

    independent = False  # Whether it is the body of a loop whose steps may run in any order.

    def __init__(
        self, target: Target, parent: Region | None = None, trips: int | None = None, divides: bool = False
    ) -> None:
        self.nodes: list[Node] = []
        self.results: list[ArrayNode] = []
        self.target, self.is_open = target, True
        self.depth: int = parent.depth + 1 if parent else 0
        # If steps divide one job among them, fusion treats them as part of the region around them.
        self.level: int = parent.level + (not divides) if parent else 0
        self.runs: int = parent.runs * max(trips or 1, 1) if parent else 1  # Estimated, per call.
        # Work moves out of loops, but not out of the branch that guards it.
        self.floor: Region = parent.floor if parent and trips is not None else self

    def walk(self) -> Iterator[Node]:
        """Every node, inner regions included, operands first."""
        for node in self.nodes:
            for region in node.regions:
                yield from region.walk()
            yield node


def graph_text(region: Region, names: dict[Node, str] | None = None, indent: str = "") -> str:
    names = {} if names is None else names

    def name(node: Node) -> str:
        return names.setdefault(node, f"v{len(names)}")

    lines = []
    for node in region.nodes:
        typed = f": {node.aval.str_short(True)}" if isinstance(node, ArrayNode) else ""
        operands = ", ".join(map(name, [node.owner] if type(node) is Result else node.args))
        kind = getattr(node, "primitive", None) or type(node).__name__
        lines.append(f"{indent}{name(node)}{typed} = {kind}({operands}){'  stored' * getattr(node, 'stored', 0)}")
        lines += [graph_text(inner, names, indent + "    ") for inner in node.regions]
    return "\n".join([*lines, f"{indent}yield {', '.join(map(name, region.results))}"])
