"""Telling `inspect_array_sharding` how traced values are laid out, once it is known where a program runs."""

from collections.abc import Iterator, Sequence
from typing import Any

from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, subprograms
from jiffy._engine.primitives.across_devices.inspection import effect, inspect_sharding_p
from jiffy._engine.topology.devices import Device
from jiffy._engine.topology.sharding import SingleDeviceSharding, is_spread

__all__ = ["answer", "effect"]


def _questions(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for eqn in jaxpr.eqns:
        if eqn.primitive is inspect_sharding_p:
            yield eqn
        for inner in subprograms(eqn.params):
            yield from _questions(inner)


def answer(program: ClosedJaxpr, args: Sequence[Any], where: Any) -> None:
    """`where` is a device or a mesh. Each layout of the arguments is answered once."""
    from jiffy._engine.runtime.running import sharded

    given = tuple([x.device if is_spread(x.device) else None for x in args])
    answered: set[Any] = program.derived("answered", set)
    if (where, given) in answered:
        return
    answered.add((where, given))
    questions = {eqn.params["inspection"]: eqn.invars[0].aval for eqn in _questions(program.jaxpr)}
    for name in () if isinstance(where, Device) else where.axis_names:
        sharded.follow(program, where, name, given)
    for inspection, aval in questions.items():
        if isinstance(where, Device):
            inspection.callback(SingleDeviceSharding(where))
        else:
            inspection.callback(sharded.laid_out(where, aval, inspection.cuts))
