"""The vectors of a Krylov method: lists of a pytree's leaves, which may be one piece of a vector that spans a map."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import Jaxpr, call, subprograms
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import named_axis_size, state
from jiffy._engine.primitives.across_devices.collectives import Collective
from jiffy._engine.primitives.across_devices.replication import Action, apply
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.calls import control

Vector = list[Array]
Operator = Callable[[Vector], Vector]


def scaled(factor: Array, x: Vector) -> Vector:
    return [el.convert(factor * leaf, leaf.dtype) for leaf in x]


def plus(x: Vector, factor: Any, y: Vector) -> Vector:
    return list(map(operator.add, x, scaled(factor, y)))


class Space(NamedTuple):
    """How vectors are measured: over the pieces along the named `axes` too."""

    size: int
    axes: tuple[Hashable, ...] = ()
    shares: Sequence[Array] = ()  # How much of each leaf is this member's: a replicated leaf counts once in all.

    def total(self, of_each_leaf: Iterable[Array]) -> Array:
        if not self.axes:
            return reduce(operator.add, of_each_leaf)
        return lax.psum(reduce(operator.add, map(operator.mul, of_each_leaf, self.shares)), self.axes)

    def inner(self, x: Vector, y: Vector) -> Array:
        return self.total(map(jnp.vdot, x, y))

    def norm(self, x: Vector) -> Array:
        norms = list(map(jnp.linalg.vector_norm, x))
        if not self.axes:
            return reduce(jnp.hypot, norms)
        unit = lax.pmax(reduce(jnp.maximum, norms), self.axes)
        unit = jnp.where(unit > 0, unit, 1)
        return unit * jnp.sqrt(self.total(jnp.square(norm / unit) for norm in norms))


def _exchanges(jaxpr: Jaxpr, marked_inputs: Sequence[bool]) -> Iterator[Hashable]:
    """The named axes along which something that depends on the marked inputs is sent."""
    marked = {var for var, flag in zip(jaxpr.invars, marked_inputs) if flag}
    for eqn in jaxpr.eqns:
        flags = [atom in marked for atom in eqn.invars]
        if not any(flags):
            continue
        marked.update(eqn.outvars)
        if isinstance(eqn.primitive, Collective):
            yield eqn.params["axis_name"]
        is_loop = eqn.primitive in (control.scan_p, control.while_p)
        for inner in subprograms(eqn.params):
            is_call = not is_loop and len(inner.invars) == len(flags)
            yield from _exchanges(inner, flags if is_call else [True] * len(inner.invars))


def space_of(b: Vector, operators: Sequence[Operator]) -> Space:
    """Along an axis where an operator mixes the pieces there is one system. Along any other, one for each member."""
    size = sum(leaf.size for leaf in b)
    if not state.axes:
        return Space(size)
    programs = [trace_flat(lambda *x, f=f: f(list(x)), [leaf.aval for leaf in b]) for f in operators]
    sent = {name for program in programs for name in _exchanges(program.jaxpr, [True] * len(b))}
    axes = tuple(dict.fromkeys(name for name, _ in state.axes if name in sent))
    if not axes:
        return Space(size)
    shares = [
        apply(Action.SHARE, jnp.ones((), dtypes.to_real(leaf.dtype)), leaf + image, axes)
        for leaf, image in zip(lax.stop_gradient(b), lax.stop_gradient(call(programs[0], *b)))
    ]
    return Space(size * math.prod(map(named_axis_size, axes)), axes, shares)
