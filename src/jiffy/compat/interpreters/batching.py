"""`jax.interpreters.batching`: rules for `vmap`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import Primitive, Rule
from jiffy._engine.primitives.basic.families import Elementwise, batch_at, move_axis as moveaxis
from jiffy._engine.transforms.batching import BatchTrace, BatchTracer
from jiffy.compat.interpreters._rule_table import RuleTable


def _axis_spelled_out(rule: Rule) -> Rule:
    return lambda axis, operands, dims, **params: rule(axis.size, axis.name, None, operands, dims, **params)


primitive_batchers = RuleTable("batch")
fancy_primitive_batchers = RuleTable("batch_with_axis")
axis_primitive_batchers = RuleTable("batch_with_axis", _axis_spelled_out)


def bdim_at_front(x: Any, bdim: int | None, size: int) -> Array:
    """Move the batch axis to the front, making one if there is none."""
    return batch_at(as_array(x), bdim, size)


def broadcast(x: Any, sz: int, axis: int, mesh_axis: Any = None) -> Array:
    """Insert a batch axis."""
    return batch_at(as_array(x), None, sz, axis)


def defbroadcasting(prim: Primitive) -> None:
    """Declare that a primitive works on each element alone, and broadcasts its operands."""

    def batch(operands: Sequence[Array], dims: Sequence[int | None], **params: Any) -> Any:
        return Elementwise.batch(prim, operands, dims, **params)  # type: ignore[arg-type]

    primitive_batchers[prim] = batch


defvectorized = defbroadcasting
