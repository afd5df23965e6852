"""When two programs, or two static values, are the same to the last bit."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.core import ClosedJaxpr, Params
from jiffy._engine.core.jaxpr import JaxprEqn, Literal
from jiffy._engine.core.tracing import builtin_primitives


def exact_kind(value: Any) -> Any:
    """What tells equal values apart, such as 1, 1.0 and True, or 0.0 and -0.0, also as parts of another."""
    if isinstance(value, (float, complex, np.inexact)):
        return type(value), repr(value)
    if isinstance(value, (tuple, frozenset)):
        kinds = map(exact_kind, value)
        return type(value), tuple(kinds) if isinstance(value, tuple) else frozenset(zip(value, kinds))
    if (params := getattr(type(value), "__dataclass_params__", None)) and params.eq and params.frozen:
        fields = [getattr(value, name, None) for name, field in value.__dataclass_fields__.items() if field.compare]
        return type(value), tuple(map(exact_kind, fields))
    return type(value)


def running_parameters(eqn: JaxprEqn) -> Params:
    """Without a user's derivative or batching rule, which is a new closure at every call and has no part in running."""
    has_rule = builtin_primitives.get(eqn.primitive.name) is eqn.primitive and "rule" in eqn.params
    return {name: value for name, value in eqn.params.items() if name != "rule"} if has_rule else eqn.params


def _of_parameter(value: Any) -> Hashable:
    if isinstance(value, ClosedJaxpr):
        return structure(value)
    if type(value) in (tuple, list):
        return tuple(map(_of_parameter, value))
    return (exact_kind(value), value) if isinstance(value, Hashable) else _Identity(value)


def same_parameters(a: Params, b: Params) -> bool:
    return a.keys() == b.keys() and all(
        a[name] is b[name] or _of_parameter(a[name]) == _of_parameter(b[name]) for name in a
    )


def structure(program: ClosedJaxpr) -> Hashable:
    """A key that is equal for programs that compute the same thing in the same way."""

    def make() -> Hashable:
        jaxpr = program.jaxpr
        numbers = {var: n for n, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def of_atoms(atoms: Sequence[Any]) -> Hashable:
            return tuple([(a.aval, a.array._value.tobytes()) if type(a) is Literal else numbers[a] for a in atoms])

        steps = []
        for eqn in jaxpr.eqns:
            params = tuple([(name, _of_parameter(value)) for name, value in running_parameters(eqn).items()])
            steps.append((eqn.primitive, params, of_atoms(eqn.invars)))
            for var in eqn.outvars:
                numbers[var] = len(numbers)
        return tuple(map(_Identity, program.consts)), tuple(program.in_avals), tuple(steps), of_atoms(jaxpr.outvars)

    return program.derived("structure", make)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value
