"""`jax.interpreters.batching`: rules for `vmap`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.api.maps.vmap import axis_types, is_vmappable, vmappables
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


def register_vmappable(
    data_type: type, spec_type: type, axis_size_type: type, to_elt: Rule, from_elt: Rule, make_iota: Rule | None
) -> None:
    """Let `vmap` take a type whole, and leave its parts to two functions. A `spec_type` may stand for its axis.

    They are `to_elt(map_part, get_index, batch, spec)`, where `map_part(part, axis)` gives one example of a part, and
    `from_elt(gather_part, size, example, spec)`, where `gather_part(size, part, axis)` gives its batch.
    """
    if axis_size_type is not int:
        raise NotImplementedError(f"The size of a mapped axis is an int in jiffy, and cannot be a {axis_size_type}.")
    vmappables[data_type] = to_elt, from_elt
    axis_types.add(spec_type)


def unregister_vmappable(data_type: type) -> None:
    del vmappables[data_type]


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


def defreducer(prim: Primitive) -> None:
    """Declare that a primitive takes away the `axes` of its one operand."""

    def batch(operands: Sequence[Array], dims: Sequence[int], axes: Sequence[int], **params: Any) -> Any:
        shifted = tuple([axis + 1 for axis in axes])
        return prim.bind(moveaxis(operands[0], dims[0], 0), axes=shifted, **params), 0

    primitive_batchers[prim] = batch


defvectorized = defbroadcasting
