"""Finding the work after a product that cuBLASLt can do before it stores the sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jiffy._engine.base import Shape
from jiffy._engine.compiler.graph.nodes import ArrayNode, Constant, Node, Operation
from jiffy._engine.compiler.loops.nests import Elements, is_computed
from jiffy._engine.primitives.basic import elementwise as el

MOST_BIAS_NODES = 16


class Stage(NamedTuple):
    """`node` is the value after it, and `kind` is as in a `Gemm`."""

    kind: str
    node: Operation
    operand: ArrayNode | None = None


def _is_zero(node: ArrayNode) -> bool:
    return type(node) is Constant and node.aval.size == 1 and node.value.item() == 0


def _is_ready(node: ArrayNode, elements: Elements) -> bool:
    """Whether a kernel could work it out ahead of the product."""
    pending = [node]
    for _ in range(MOST_BIAS_NODES):
        if is_computed(node := pending.pop()):
            pending += node.args
        elif type(node.base) is not Constant and node.base not in elements.buffers:
            return False
        if not pending:
            return True
    return False


def _rectified(x: ArrayNode, users: Sequence[Operation]) -> Operation | None:
    """The node for max(x, 0) or where(x <= 0, 0, x), if nothing else reads x."""
    if len(users) == 1:
        return users[0] if users[0].primitive is el.max_ and any(map(_is_zero, users[0].args)) else None
    test, choice = users[0], users[-1]
    if len(users) > 2 or (test.primitive, choice.primitive) != (el.le, el.select_n) or test.users != [choice]:
        return None
    is_relu = choice.args[:2] == (test, x) and _is_zero(choice.args[2]) and _is_zero(test.args[1])
    return choice if is_relu and not test.stored else None


def _next_stage(x: Operation, columns: Shape, elements: Elements) -> Stage | None:
    def is_beside(user: Node) -> bool:
        return type(user) is Operation and user.region is x.region and user.aval.shape == x.aval.shape

    users = [user for user in x.users if type(user) is Operation and is_beside(user)]
    if not users or len(users) < len(x.users) or x in x.region.results:
        return None
    if rectified := _rectified(x, users):
        return Stage("relu", rectified)
    if len(users) > 1 or users[0].primitive not in (el.add, el.add_any):
        return None
    other = users[0].args[users[0].args[0] is x]
    if not _is_ready(other, elements):
        return None
    if other.aval.shape == (1,) * (x.aval.ndim - len(columns)) + columns:
        return Stage("bias", users[0], other)
    return Stage("addend", users[0], other) if other.aval.shape == x.aval.shape and not is_computed(other) else None


def stages_after(product: Operation, columns: Shape, elements: Elements) -> list[Stage]:
    """Each is the only reader of the one before. `columns` are the last axes of the product."""
    stages: list[Stage] = []
    while stage := _next_stage(stages[-1].node if stages else product, columns, elements):
        if any(earlier.kind in (stage.kind, "relu") for earlier in stages):
            break
        stages.append(stage)
    return stages
