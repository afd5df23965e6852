"""Derivatives inside `shard_map`, where a value that is the same on every device counts as one value.

Reverse mode gives each device's copy a cotangent of its own: its share of the true one. Users' code sees only true
ones, so they are shared out where they come from it, and added up where they go to it. What is replicated is known
only when the map meets these operations: it is whatever has no batch axis.

That is so along a checked axis. Along any other, such as `pmap`'s, every device's copy is a value of its own.
"""

import enum
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, Primitive, as_array, state
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, Tracer, Zero, named_axis
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import batch_at, is_linear, linear_jvp, move_axis, zero_tangent
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.calls.control import row


class DeviceAxis(NamedTuple):
    """Among the named axes in scope, says that the members of the axis `name` are several devices."""

    name: Hashable
    checked: bool


class Action(enum.Enum):
    """What is done to `x`, given another value, `like`."""

    SUM = "if `like` is replicated, add up the copies of `x`"
    SHARE = "if `like` is replicated, divide `x` by the number of copies"
    SHARE_IF_WHOLE = "the same, unless `x` varies, and so is a share already"
    ENTER = "nothing, but SUM when transposed"
    LEAVE = "nothing, but SHARE when transposed"
    VARY = "give `x` a batch axis"
    FOLLOW = "give `x` a batch axis if `like` has one"
    SEPARATE = "give `x` a batch axis, along an axis that is not checked"


_TRANSPOSED = {Action.ENTER: Action.SUM, Action.LEAVE: Action.SHARE}
_LINEAR = (Action.SUM, Action.SHARE, Action.SHARE_IF_WHOLE)


class _IfReplicated(Primitive):
    """Of `x` and `like`. Outside the map there is one copy, and so nothing to do."""

    def effects(self, *avals: Any, axis_name: Hashable, action: Action) -> frozenset[Any]:
        return frozenset([] if action is Action.FOLLOW else [NamedAxisEffect(axis_name, action is not Action.SEPARATE)])

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return avals[0]

    def mark(self, result: Any, x: Any, like: Any, axis_name: Hashable, action: Action) -> Any:
        if action is Action.VARY or (action is Action.FOLLOW and axis_name in like.vma):
            return x.marked(x.vma | {axis_name}, x.cut)
        return x.marked(x.vma - {axis_name}, x.cut) if action is Action.SUM and axis_name not in like.vma else x

    def expand(self, x: Array, like: Array, **_: Any) -> Array:
        return x

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
        result, tangent = self.bind(*primals, **params), tangents[0]
        if type(tangent) is Zero:
            return result, zero_tangent(result)
        return result, self.bind(tangent, primals[1], **params) if params["action"] in _LINEAR else tangent

    def transpose(self, cotangent: Array, x: Any, like: Any, axis_name: Hashable, action: Action) -> list[Any]:
        if action not in (*_LINEAR, Action.ENTER, Action.LEAVE):
            return [cotangent, None]
        action = _TRANSPOSED.get(action, Action.SHARE if action is Action.SHARE_IF_WHOLE else action)
        return [self.bind(cotangent, cotangent if is_linear(like) else like, axis_name=axis_name, action=action), None]

    def partial_eval(self, trace: Any, x: Array, like: Array, **params: Any) -> Array:
        """`zeros_like` of a tangent is a constant of the linear map."""
        return trace.record(self, (x, like), params) if trace.defers_effects or trace.unknown([x])[0] else x

    def batch_with_axis(self, axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> Any:
        x, action, is_replicated = operands[0], params["action"], dims[1] is None
        if axis.name != params["axis_name"] or not axis.is_devices:
            return self.bind(*operands, **params), dims[0]
        if is_replicated and action is Action.SUM:
            return reduce_sum(batch_at(x, dims[0], axis.size), (0,)), None
        if is_replicated and (action is Action.SHARE or (action is Action.SHARE_IF_WHOLE and dims[0] is None)):
            return el.div(x, axis.size), dims[0]
        if action in (Action.ENTER, Action.LEAVE) or (is_replicated and action is Action.FOLLOW):
            return x, dims[0]
        return batch_at(x, dims[0], axis.size), 0


if_replicated_p = _IfReplicated("if_replicated")


def device_axes() -> list[tuple[DeviceAxis, int]]:
    return [(axis, size) for axis, size in state.axes if type(axis) is DeviceAxis]


def is_checked(name: Hashable) -> bool:
    return any(axis.name == name and axis.checked for axis, _ in device_axes())


@contextmanager
def in_scope(axes: Sequence[tuple[DeviceAxis, int]]) -> Iterator[None]:
    """Bring back the `device_axes` of a call, for its rule, which may run long after."""
    with ExitStack() as stack:
        for axis, size in axes:
            if (axis, size) not in state.axes:
                stack.enter_context(named_axis(axis, size))
        yield


def apply(action: Action, x: Array, like: Array, names: Sequence[Hashable] | None = None) -> Array:
    """Along the checked axes, or those of them in `names`. SEPARATE is for the others."""
    for axis, _ in device_axes():
        if axis.checked is not (action is Action.SEPARATE) and (names is None or axis.name in names):
            x = if_replicated_p.bind(x, like, axis_name=axis.name, action=action)
    return x


def varying_like(x: Array, like: Any) -> Array:
    """For `zeros_like` and its relatives, whose results count as varying wherever their models do."""
    if not state.axes:
        return x
    if isinstance(like, ShapeDtypeStruct):
        return apply(Action.VARY, x, x, list(typeof(like).vma))
    return apply(Action.FOLLOW, x, like) if isinstance(like, Tracer) else x


def marked(action: Action, tangents: Sequence[Any], primals: Sequence[Any]) -> list[Any]:
    """Tangents or cotangents, with the action applied to those that are inexact arrays."""
    return [
        apply(action, tangent, x) if isinstance(tangent, Array) and dtypes.is_inexact(tangent.dtype) else tangent
        for tangent, x in zip(tangents, primals)
    ]


# The first row of an array whose rows are meant to be equal. Each of them gets an equal share of its cotangent.
one_copy_p: Primitive = Primitive(
    "one_copy",
    type_rule=lambda x, axis: x.update(x.shape[:axis] + x.shape[axis + 1 :]),
    expand=lambda x, axis: row(move_axis(x, axis, 0), as_array(0)),
    transpose=lambda ct, x, axis: [batch_at(el.div(ct, x.aval.shape[axis]), None, x.aval.shape[axis], axis)],
    batch=lambda operands, dims, axis: (one_copy_p.bind(move_axis(operands[0], dims[0], 0), axis=axis + 1), 0),
)
one_copy_p.jvp = linear_jvp(one_copy_p)
