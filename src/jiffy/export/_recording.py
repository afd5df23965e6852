"""From a traced program to one made only of the listed operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.base.source import describe
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, Params, Primitive, state
from jiffy._engine.core.jaxpr import Literal, call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Trace, Tracer, use_trace
from jiffy._engine.primitives.across_devices.side_by_side import side_by_side_p
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.basic.views import uninitialised_p
from jiffy._engine.primitives.calls.callbacks import CALLBACKS
from jiffy._engine.transforms.editing import bind_on
from jiffy.export._operations import STORED_AS
from jiffy.export._programs import Program, Step

# A loaded function must not show what memory held before, and it has no threads of its own for devices.
_EXPANSIONS: dict[Primitive, Any] = {uninitialised_p: zeros, side_by_side_p: side_by_side_p.in_turn}


def _refusal(primitive: Primitive) -> NotImplementedError:
    if primitive in CALLBACKS:
        reason = "it calls a Python function, and an exported function holds no code"
    elif primitive.touches_a_cell:
        reason = "it uses a Ref from outside the function. Pass the Ref's contents in, and return the new ones"
    elif primitive.is_foreign:
        reason = "it is a library's own primitive, which would not be there to run"
    else:
        reason = "it is none of the operations that can be stored, and is not made of them"
    return NotImplementedError(
        f"{describe(state.source) if state.source else here()}: {primitive} cannot be exported: {reason}."
    )


class _Expanding(Trace):
    """Opens up calls, and every other primitive that is not listed."""

    __slots__ = ()

    def __init__(self) -> None:
        self.parent = state.trace

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive in STORED_AS:
            return bind_on(self.parent, primitive, args, params)
        expand = _EXPANSIONS.get(primitive, primitive.expand)
        if expand is None or primitive.is_foreign or primitive.touches_a_cell:
            raise _refusal(primitive)
        if (results := expand(*args, **params)) is NotImplemented:
            raise _refusal(primitive)
        return results


def _live(program: ClosedJaxpr) -> ClosedJaxpr:
    return prune(program, [True] * len(program.outvars), keep_inputs=True)[0]


def _stored(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(map(_stored, value))
    if isinstance(value, ClosedJaxpr):
        return record(value)
    return value.item() if isinstance(value, np.generic) else value


def _own(x: Array) -> Array:
    """An array that outlasts the deletion of `x`, and belongs to no mesh."""
    if isinstance(x, Tracer):
        raise ValueError(f"{here()}: a function that closes over {x._origin()} cannot be exported. Pass it in.")
    return ConcreteArray(x.aval.marked(), x._value)


def record(traced: ClosedJaxpr) -> Program:
    def expanded(*args: Array) -> list[Array]:
        with use_trace(_Expanding()):
            return call(_live(traced), *args)

    flat = _live(trace_flat(expanded, [aval.marked() for aval in traced.in_avals]))
    read = [atom for eqn in flat.eqns for atom in eqn.invars] + flat.outvars
    constants = dict(zip(flat.constvars, flat.consts)) | {atom: atom.array for atom in read if type(atom) is Literal}
    made = [var for eqn in flat.eqns for var in eqn.outvars]
    numbers = {atom: number for number, atom in enumerate([*flat.invars, *constants, *made])}
    steps = []
    for eqn in flat.eqns:
        operation = STORED_AS[eqn.primitive]
        parameters = {name: _stored(value) for name, value in operation.take(eqn, **eqn.params).items()}
        if parameters.keys() != operation.parameters.keys():
            raise NotImplementedError(
                f"{here()}: {eqn.primitive} cannot be exported with the parameters {[*parameters]}."
            )
        steps.append(Step(operation.name, tuple([numbers[atom] for atom in eqn.invars]), parameters))
    results = tuple([numbers[atom] for atom in flat.outvars])
    return Program(len(flat.invars), tuple(map(_own, constants.values())), tuple(steps), results)
