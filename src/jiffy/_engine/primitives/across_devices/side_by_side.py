"""A program that each device runs by itself. `spmd/` transforms it, and `runtime/` runs it on threads."""

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import flagged, merge, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, as_array
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import batch_at
from jiffy._engine.primitives.calls import control
from jiffy._engine.primitives.calls.callbacks import CALLBACKS
from jiffy._engine.primitives.calls.control import bind_scan


def is_one_callback(program: ClosedJaxpr) -> bool:
    return all(eqn.primitive in CALLBACKS for eqn in program.eqns)


class _SideBySide(Primitive):
    """Runs `jaxpr` for each of `size` devices. The `mapped` operands, and all the results, have those first."""

    multiple_results = True

    def effects(self, *avals: Any, jaxpr: ClosedJaxpr, **_: Any) -> frozenset[Any]:
        return jaxpr.effects

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return [control.stacked(aval, params["size"]) for aval in params["jaxpr"].out_avals]

    def expand(self, *args: Array, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, **_: Any) -> Any:
        """A process that is left with one device runs the program like any other code, on its GPU if it has one."""
        if size > 1:
            return NotImplemented
        own = [views.reshape(x, x.shape[1:]) if flag else x for x, flag in zip(args, mapped)]
        return [batch_at(as_array(y), None, 1) for y in call(jaxpr, *own)]

    def in_turn(self, *args: Array, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, **_: Any) -> list[Array]:
        """As a loop, for a compiler that has no threads to offer."""
        shared, own = unflagged(mapped, args), flagged(mapped, args)
        avals = unflagged(mapped, jaxpr.in_avals) + flagged(mapped, jaxpr.in_avals)
        body = trace_flat(lambda *xs: call(jaxpr, *merge(mapped, xs[len(shared) :], xs[: len(shared)])), avals)
        return bind_scan(body, shared, [], own, length=size, reverse=False)


side_by_side_p = _SideBySide("side_by_side")
