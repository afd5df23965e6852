"""Derivatives inside `shard_map`, where a value that is the same on every device counts as one value.

Reverse mode gives each device's copy a cotangent of its own. So a replicated result's cotangent is first shared out
among the copies, and those of a replicated input are added up at the end. What is replicated is known only when the
map meets these operations: it is whatever has no batch axis.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.core.array import Array
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, Primitive, Zero, state
from jiffy._engine.primitives import elementwise as el
from jiffy._engine.primitives.families import batch_at, zero_tangent
from jiffy._engine.primitives.reductions import reduce_sum


class Tracked(NamedTuple):
    """Among the named axes in scope, says that replication along the axis `name` is tracked."""

    name: Hashable


_TRANSPOSED = {"enter": "sum", "leave": "share", "sum": "sum", "share": "share"}


class _IfReplicated(Primitive):
    """Of `x` and `like`. If `like` is replicated, "sum" adds up the copies of `x` and "share" divides by their number.

    "vary" gives `x` a batch axis. "enter" and "leave" mark a tangent, and do something only when transposed.
    """

    def effects(self, axis_name: Hashable, **_: Any) -> frozenset[Any]:
        return frozenset([NamedAxisEffect(axis_name)])

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return avals[0]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
        result = self.bind(*primals, **params)
        if type(tangents[0]) is Zero:
            return result, zero_tangent(result)
        return result, self.bind(tangents[0], primals[1], **params) if params["action"] in (
            "sum",
            "share",
        ) else tangents[0]

    def transpose(self, cotangent: Array, x: Any, like: Array, axis_name: Hashable, action: str) -> list[Any]:
        return [self.bind(cotangent, like, axis_name=axis_name, action=_TRANSPOSED[action]), None]

    def batch_with_axis(self, axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> Any:
        x, action = operands[0], params["action"]
        if axis.name != params["axis_name"]:
            return self.bind(*operands, **params), dims[0]
        if action == "sum" and dims[1] is None:
            return reduce_sum(batch_at(x, dims[0], axis.size), (0,)), None
        if action == "share" and dims[1] is None:
            return el.div(x, axis.size), dims[0]
        return (x, dims[0]) if action in ("enter", "leave") else (batch_at(x, dims[0], axis.size), 0)


if_replicated_p = _IfReplicated("if_replicated")


def tracked_axes() -> list[Hashable]:
    return [name.name for name, _ in state.axes if type(name) is Tracked]


def varying(x: Array, names: Sequence[Hashable]) -> Array:
    """The same value, no longer known to be replicated along these axes."""
    for name in tracked_axes():
        x = if_replicated_p.bind(x, x, axis_name=name, action="vary") if name in names else x
    return x


def marked(tangents: Sequence[Any], primals: Sequence[Array], action: str) -> list[Any]:
    """Tangents as they "enter" or "leave" a function that is being differentiated."""
    tangents = list(tangents)
    for name in tracked_axes():
        for n, (tangent, x) in enumerate(zip(tangents, primals)):
            if type(tangent) is not Zero and tangent.dtype == x.dtype:
                tangents[n] = if_replicated_p.bind(tangent, x, axis_name=name, action=action)
    return tangents
