"""Following one axis through some nodes of a graph, and building those nodes again for a part of that axis."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.blocks import box
from jiffy._engine.compiler.graph.nodes import ArrayNode, Operation
from jiffy._engine.core import Array, state
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.products.dot import dot_general_p

Place = tuple[ArrayNode, int]  # A node and one of its axes.


class Cut:
    """An axis of `length`. It is `axes[node]` of a node, where it may be merged with later ones.

    An operation knows it by `labels[node]`. The operations in `sums` add along it.
    """

    def __init__(self) -> None:
        self.axes: dict[ArrayNode, int] = {}
        self.labels: dict[Operation, Hashable] = {}
        self.sums: list[Operation] = []
        self.length = 0


class Part(NamedTuple):
    """Some of a cut axis. The first `repeated` of it also belongs to another part, and is left out of sums."""

    cut: Cut
    start: Any
    size: int
    repeated: Any = None


class Subgraph:
    """Operations, and `carries` that each equal another node along every axis."""

    def __init__(self, operations: Sequence[Operation], carries: Iterable[tuple[ArrayNode, ArrayNode]] = ()) -> None:
        from jiffy._engine.spmd.split_rules import split_of  # It loads every primitive.

        self.splits: dict[Operation, Any] = {
            node: split_of(node.primitive, [arg.aval.shape for arg in node.args], node.aval.shape, node.params)  # type: ignore[arg-type]
            for node in operations
        }
        self.equals: dict[ArrayNode, list[ArrayNode]] = {}
        self.readers: dict[ArrayNode, list[tuple[Operation, int]]] = {node: [] for node in operations}
        for carry, after in carries:
            self.readers[carry] = []
            self.equals.setdefault(carry, []).append(after)
            self.equals.setdefault(after, []).append(carry)
        for node in operations:
            for position, arg in enumerate(node.args):
                self.readers.get(arg, []).append((node, position))

    def follow(self, seed: Place) -> Cut | None:
        """None if some operation needs that axis whole."""
        cut, pending, lengths = Cut(), [seed], set[int]()

        def enter(node: Operation, labels: Sequence[Hashable], axis: int) -> bool:
            label, split = labels[axis] if axis < len(labels) else None, self.splits[node]
            if label is None or node in cut.labels:
                return label is not None and cut.labels[node] == label
            cut.labels[node] = label
            operands = [(arg, list(own).index(label)) for arg, own in zip(node.args, split.operands) if label in own]
            lengths.update(arg.aval.shape[n] for arg, n in operands)
            pending.extend(place for place in operands if place[0] in self.readers)
            if label not in split.result:
                cut.sums.append(node)
                return node.primitive in (reduce_sum, dot_general_p)
            pending.append((node, list(split.result).index(label)))
            is_sized = all(type(node.params[name]) is tuple for name in split.sized)
            return is_sized and (bool(operands) or node.primitive is not views.reshape_p)

        while pending:
            node, axis = pending.pop()
            if node in cut.axes:
                if cut.axes[node] != axis:
                    return None
                continue
            cut.axes[node] = axis
            lengths.add(node.aval.shape[axis])
            pending += [(other, axis) for other in self.equals.get(node, ())]
            if type(node) is Operation and node in self.splits:
                if self.splits[node] is None or not enter(node, self.splits[node].result, axis):
                    return None
            for reader, position in self.readers.get(node, ()):
                if self.splits[reader] is None or not enter(reader, self.splits[reader].operands[position], axis):
                    return None
        cut.length = min(lengths)
        return None if any(length % cut.length for length in lengths) else cut


def _scaled(part: Part, length: int) -> tuple[Any, int]:
    factor = length // part.cut.length
    return part.start if type(part.start) is int or factor == 1 else el.mul(part.start, factor), part.size * factor


def corner_in(node: ArrayNode, parts: Sequence[Part]) -> list[Any]:
    corner: list[Any] = [0] * node.aval.ndim
    for part in parts:
        if (axis := part.cut.axes.get(node)) is not None:
            corner[axis], _ = _scaled(part, node.aval.shape[axis])
    return corner


def shape_in(node: ArrayNode, parts: Sequence[Part]) -> list[int]:
    shape = list(node.aval.shape)
    for part in parts:
        if (axis := part.cut.axes.get(node)) is not None:
            shape[axis] = shape[axis] // part.cut.length * part.size
    return shape


def _without_repeats(x: Array, axis: int, part: Part) -> Array:
    positions = el.div(views.iota(dtypes.int32, x.shape, axis), x.shape[axis] // part.size)
    return el.select(el.lt(positions, el.convert(part.repeated, dtypes.int32)), 0, x)


def rebuild(
    subgraph: Subgraph,
    operations: Collection[Operation],
    parts: Sequence[Part],
    values: dict[ArrayNode, Array],
    whole: Callable[[ArrayNode], Array],
    piece: Callable[[Array, int, Any, int], Array] = box,
) -> None:
    """Add to `values` these parts of each operation. What it lacks of their operands is taken from `whole`."""
    for node in operations:
        split, params = subgraph.splits[node], dict(node.params)
        operands = [values[arg] if arg in values else whole(arg) for arg in node.args]
        for part in parts:
            if (label := part.cut.labels.get(node)) is None:
                continue
            for n, (arg, labels) in enumerate(zip(node.args, split.operands)):
                if label in labels:
                    axis = list(labels).index(label)
                    if arg not in values:
                        operands[n] = piece(operands[n], axis, *_scaled(part, arg.aval.shape[axis]))
                    if part.repeated is not None and node in part.cut.sums:
                        operands[n] = _without_repeats(operands[n], axis, part)
            for name, labels in split.sized.items():
                sizes = zip(params[name], labels)
                params[name] = tuple([n // part.cut.length * part.size if own == label else n for n, own in sizes])
        outer, state.source = state.source, node.source
        try:
            result = node.primitive.bind(*operands, **params)  # type: ignore[union-attr]
        finally:
            state.source = outer
        values[node] = result if node.pick is None else result[node.pick]
