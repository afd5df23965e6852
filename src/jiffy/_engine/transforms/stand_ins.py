"""Keeping checks quiet for the examples of a batch that are not really running.

Under `vmap`, a branch runs for examples that did not choose it and a loop's body for examples that have finished. Their
results are thrown away, but a bounds check would still raise. So in a program that can raise, each of them is given the
operands of an example that is running.
"""

from __future__ import annotations

from collections.abc import Sequence

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect
from jiffy._engine.primitives import elementwise as el
from jiffy._engine.primitives import views
from jiffy._engine.primitives.dynamic_slices import dynamic_slice
from jiffy._engine.primitives.reductions import argmax_p
from jiffy._engine.transforms.batching import Dim


def needs_stand_ins(program: ClosedJaxpr, axis: MappedAxis) -> bool:
    """Not if the examples talk to each other, since stand-ins would then change the results."""
    raises = any(getattr(effect, "raises", False) for effect in program.effects)
    return raises and axis.size > 0 and NamedAxisEffect(axis.name) not in program.effects


def with_stand_ins(running: Array, operands: Sequence[Array], dims: Sequence[Dim]) -> list[Array]:
    """The operands, with the first running example in the place of each that is not."""
    first = argmax_p.bind(running, axes=(0,), index_dtype=dtypes.int32)

    def replaced(x: Array, dim: int) -> Array:
        starts = [first if axis == dim else el.convert(0, dtypes.int32) for axis in range(x.ndim)]
        example = dynamic_slice(x, starts, [1 if axis == dim else size for axis, size in enumerate(x.shape)])
        everywhere = views.broadcast_in_dim(example, x.shape, range(x.ndim))
        return el.select(views.broadcast_in_dim(running, x.shape, (dim,)), x, everywhere)

    return [x if dim is None else replaced(x, dim) for x, dim in zip(operands, dims)]
