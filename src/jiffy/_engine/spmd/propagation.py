"""The explicit mesh axes of a result's type, from its operands' and the labels in `split_rules.py`.

Every program gets a type. Where operands disagree the first wins, and a mesh axis that fits nowhere is dropped.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from jiffy._engine.core import Params, Primitive, ShapedArray
from jiffy._engine.core.avals import cut_as
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.spmd.split_rules import Labels, split_of
from jiffy._engine.topology.mesh import PartitionSpec, mesh_axes
from jiffy._engine.topology.sharding import NamedSharding

# An axis that these need whole is still the same axis afterwards only if they leave the others where they are.
_MOVE_AXES = (views.transpose_p, views.broadcast_in_dim_p, indexing.gather_p)


def _padded(labels: Labels, rank: int) -> list[Hashable]:
    return [*labels[:rank], *[None] * (rank - len(labels))]


def _reshaped(x: ShapedArray, cut: NamedSharding, result: ShapedArray) -> NamedSharding | None:
    """A mesh axis goes to the result's axis that its pieces run along. Axes of length one keep to themselves."""
    entries: list[list[Hashable]] = [[] for _ in result.shape]
    starts, left = [math.prod(result.shape[:n]) for n in range(result.ndim + 1)], list(result.shape)
    units = [n for n, length in enumerate(result.shape) if length == 1]
    for axis, entry in enumerate(cut.spec):
        before = math.prod(x.shape[:axis])
        if x.shape[axis] == 1:
            if (unit := next((n for n in units if starts[n] == before), None)) is not None:
                entries[unit] += mesh_axes(entry)
                units.remove(unit)
            continue
        for name in mesh_axes(entry):
            size = cut.mesh.shape[name]
            target = next((n for n in range(result.ndim) if starts[n] <= before < starts[n + 1]), None)
            if target is not None and left[target] % size == 0 and (entries[target] or starts[target] == before):
                entries[target].append(name)
                left[target] //= size
            before *= size
    return cut_as(cut.mesh, list(map(tuple, entries)), cut.spec)


def _of_expansion(primitive: Primitive, operands: Sequence[ShapedArray], params: Params) -> list[NamedSharding | None]:
    """There are none unless it is a plain operation of jiffy's own that is made of others."""
    expand = primitive.expand
    if expand is None or primitive.evaluate is None or primitive.mark or primitive.effects or primitive.is_foreign:
        return []

    def expanded(*args: Any) -> Any:
        results = expand(*args, **params)
        return [] if results is NotImplemented else results if primitive.multiple_results else [results]

    return [aval.cut for aval in trace_flat(expanded, operands).out_avals]


def result_cuts(
    primitive: Primitive, operands: Sequence[ShapedArray], results: Sequence[ShapedArray], params: Params
) -> list[NamedSharding | None]:
    if not results:
        return []
    if primitive is views.reshape_p and (cut := operands[0].cut):
        return [_reshaped(operands[0], cut, results[0])]
    split = split_of(primitive, [x.shape for x in operands], results[0].shape, params)
    if split is None and (found := _of_expansion(primitive, operands, params)):
        return found
    of_operands = [_padded(split.operands[n] if split else (), x.ndim) for n, x in enumerate(operands)]
    mesh: Any = next(x.cut.mesh for x in operands if x.cut)
    cuts = [x.cut for x in operands if x.cut and x.cut.mesh.shape == mesh.shape]
    unreduced = {name for cut in cuts for name in cut.spec.unreduced}
    reduced = {name for cut in cuts for name in cut.spec.reduced}.difference(*[cut._axis_names for cut in cuts])
    sums = PartitionSpec(unreduced=unreduced, reduced=reduced - unreduced)

    def cut_of(result: ShapedArray) -> NamedSharding | None:
        labels = _padded(split.result if split else (), result.ndim)
        entries: list[tuple[Hashable, ...]] = [()] * result.ndim
        for x, own in zip(operands, of_operands):
            stays = x.ndim == result.ndim and primitive not in _MOVE_AXES
            for axis, entry in enumerate(x.cut.spec if x.cut and x.cut.mesh.shape == mesh.shape else ()):
                if own[axis] is not None:
                    target = labels.index(own[axis]) if own[axis] in labels else None
                else:
                    target = axis if stays and labels[axis] is None else None
                names = tuple([name for name in mesh_axes(entry) if not any(name in taken for taken in entries)])
                if target is not None and not entries[target]:
                    if result.shape[target] % math.prod(mesh.shape[name] for name in names) == 0:
                        entries[target] = names
        return cut_as(mesh, entries, sums)

    return list(map(cut_of, results))
