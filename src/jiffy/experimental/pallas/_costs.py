"""Estimates of a kernel's work, which an accelerator's scheduler would use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jiffy._engine.core import Primitive
from jiffy._engine.core.jaxpr import Jaxpr, subprograms
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.basic import elementwise
from jiffy._engine.primitives.functions import elementary
from jiffy._engine.transforms.flops import count_flops
from jiffy.tree_util import tree_flatten, tree_leaves

_ELEMENTARY = frozenset(
    value for name, value in vars(elementary).items() if isinstance(value, Primitive) and name not in vars(elementwise)
)


@dataclass(frozen=True)
class CostEstimate:
    """The work that a kernel does, for a scheduler that overlaps it with other work. It changes nothing here."""

    flops: int
    transcendentals: int
    bytes_accessed: int
    remote_bytes_transferred: int = 0


def _elementary_elements(jaxpr: Jaxpr) -> int:
    return sum(
        eqn.outvars[0].aval.size
        if eqn.primitive in _ELEMENTARY
        else sum(map(_elementary_elements, subprograms(eqn.params))) * eqn.params.get("length", 1)
        for eqn in jaxpr.eqns
    )


def estimate_cost(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> CostEstimate:
    """A function's operations as they are written, and the bytes of its arguments and results. `kwargs` are static."""
    leaves, tree = tree_flatten(args)
    program = trace_flat(lambda *xs: tree_leaves(fun(*tree.unflatten(xs), **kwargs)), list(map(typeof, leaves)))
    moved = sum(aval.size * aval.storage.itemsize for aval in program.in_avals + program.out_avals)
    return CostEstimate(count_flops(program.jaxpr), _elementary_elements(program.jaxpr), moved)
