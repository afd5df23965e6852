"""Operations across a named axis. Each is given its meaning by the `vmap` that owns the name."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped, state
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, Rule, named_axis_size
from jiffy._engine.primitives.across_devices.replication import is_checked
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import batch_at, linear_jvp, move_axis
from jiffy._engine.primitives.basic.reductions import Reduce, reduce_max, reduce_min, reduce_sum
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.primitives.indices.index_layout import FILL_OR_DROP, GatherDimensionNumbers


class SpreadBatch(NamedTuple):
    """Among the named axes in scope, says that a `vmap` was asked to deal its batch out along these mesh axes."""

    names: tuple[Hashable, ...]


def spread_batches() -> list[Hashable]:
    return [name for bound, _ in state.axes if type(bound) is SpreadBatch for name in bound.names]


class Collective(Primitive):
    """`across(stacked, axis_name, **params)` gets every member's operand, stacked first, and gives the result and its
    batch axis. With no operand, it gets the number of members.

    A collective touches at most the first axis of its operand, so other `vmap`s pass through on a last axis.
    """

    def __init__(self, name: str, across: Rule, **rules: Any) -> None:
        super().__init__(name, effects=lambda *avals, axis_name, **_: frozenset([NamedAxisEffect(axis_name)]), **rules)
        self.across = across

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return avals[0]

    def mark(self, result: ShapedArray, *avals: ShapedArray, axis_name: Hashable, **params: Any) -> ShapedArray:
        varies = self not in (psum_p, pmax_p, pmin_p, all_gather_p) and is_checked(axis_name)
        return result.marked(result.vma | {axis_name} if varies else result.vma - {axis_name}, result.cut)

    def impl(self, *args: Any, **params: Any) -> NoReturn:
        raise NameError(f"{here()}: unbound axis name: {params['axis_name']}. {self.name} ran outside its vmap.")

    def batch_with_axis(
        self, axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Any], axis_name: Hashable, **params: Any
    ) -> tuple[Array, int | None]:
        if axis.name == axis_name:
            if axis.devices is not None and axis.devices.holds_a_batch:
                raise NotImplementedError(
                    f"{here()}: {self.name} cannot run along {axis_name!r}, which a vmap has as its spmd_axis_name. "
                    "Put the vmap inside shard_map, and name that axis in its specs."
                )
            stacked: list[Any] = [batch_at(x, dim, axis.size) for x, dim in zip(operands, dims)]
            return self.across(*stacked or [axis.size], axis_name, **params)
        if not dims or dims[0] is None:
            return self.bind(*operands, axis_name=axis_name, **params), None
        result = self.bind(move_axis(operands[0], dims[0], operands[0].ndim - 1), axis_name=axis_name, **params)
        return result, result.ndim - 1


axis_index_p = Collective(
    "axis_index",
    lambda size, axis_name: dealt(views.iota(dtypes.int32, (size,), 0), 0, axis_name),
    type_rule=lambda axis_name: shaped((), dtypes.int32),
)


def _reduction(name: str, whole: Reduce) -> Collective:
    return Collective(name, lambda stacked, _: (whole(stacked, (0,)), None))


psum_p, pmax_p, pmin_p = _reduction("psum", reduce_sum), _reduction("pmax", reduce_max), _reduction("pmin", reduce_min)


def _extreme_jvp(primitive: Collective) -> Rule:
    def jvp(primals: Sequence[Array], tangents: Sequence[Array], **params: Any) -> tuple[Array, Array]:
        result = primitive.bind(*primals, **params)
        chosen = el.convert(el.eq(primals[0], result), result.dtype)
        return result, el.div(psum_p.bind(el.mul(tangents[0], chosen), **params), psum_p.bind(chosen, **params))

    return jvp


def rows(table: Array, positions: Array) -> Array:
    """table[positions] for a vector of positions, with zeros for those out of bounds."""
    numbers = GatherDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    return indexing.gather(
        table, views.reshape(positions, (len(positions), 1)), numbers, (1, *table.shape[1:]), FILL_OR_DROP, 0
    )


def _gather_type(x: ShapedArray, axis_name: Hashable, axis_size: int) -> ShapedArray:
    return x.update((axis_size, *x.shape))


def _gather_transpose(cotangent: Array, x: Any, axis_name: Hashable, axis_size: int) -> list[Array]:
    return [psum_scatter_p.bind(cotangent, axis_name=axis_name)]


all_gather_p = Collective(
    "all_gather", lambda stacked, _, axis_size: (stacked, None), type_rule=_gather_type, transpose=_gather_transpose
)


def all_gather(x: Array, axis_name: Hashable) -> Array:
    return all_gather_p.bind(x, axis_name=axis_name, axis_size=named_axis_size(axis_name))


Permutation = Sequence[tuple[int, int]]


def senders(size: int, perm: Permutation) -> Array:
    """For each member, the one that sends to it, or -1."""
    table = np.full(size, -1)
    for source, destination in perm:
        table[destination] = source
    return constant(table, dtypes.int32)


def _backwards(perm: Permutation) -> Permutation:
    return tuple([pair[::-1] for pair in perm])


def _deal(x: Array, axis: int, axis_name: Hashable, perm: Permutation | None) -> Array:
    return x if perm is None else move_axis(rows(move_axis(x, axis, 0), senders(x.shape[axis], perm)), 0, axis)


def _deal_batch(operands: Sequence[Array], dims: Sequence[int], axis: int, **params: Any) -> tuple[Array, int]:
    return deal_p.bind(*operands, axis=axis + (dims[0] <= axis), **params), dims[0]


# Says that `axis` now runs over the members of a named axis, and moves its rows as `perm` says, if there is one.
# Where the members are in several processes, this is where their data moves.
deal_p: Primitive = Primitive(
    "deal",
    type_rule=lambda x, **_: x,
    expand=_deal,
    batch=_deal_batch,
    transpose=lambda ct, x, perm, **params: [deal_p.bind(ct, perm=perm and _backwards(perm), **params)],
)


def dealt(x: Array, axis: int, axis_name: Hashable, perm: Permutation | None = None) -> tuple[Array, int]:
    return deal_p.bind(x, axis=axis, axis_name=axis_name, perm=perm), axis


ppermute_p: Collective = Collective(
    "ppermute",
    lambda stacked, axis_name, perm: dealt(stacked, 0, axis_name, perm),
    transpose=lambda ct, x, axis_name, perm: [ppermute_p.bind(ct, axis_name=axis_name, perm=_backwards(perm))],
)

# Row j of member i's result is row i of member j's operand.
all_to_all_p = Collective("all_to_all", lambda stacked, axis_name: dealt(stacked, 1, axis_name))

# Member i's result is the sum of everybody's row i.
psum_scatter_p = Collective(
    "psum_scatter",
    lambda stacked, axis_name: dealt(reduce_sum(stacked, (0,)), 0, axis_name),
    type_rule=lambda x, axis_name: x.update(x.shape[1:]),
    transpose=lambda ct, x, axis_name: [all_gather_p.bind(ct, axis_name=axis_name, axis_size=x.aval.shape[0])],
)

psum_p.transpose = lambda ct, x, **params: [psum_p.bind(ct, **params)]
all_to_all_p.transpose = lambda ct, x, **params: [all_to_all_p.bind(ct, **params)]
pmax_p.jvp, pmin_p.jvp = _extreme_jvp(pmax_p), _extreme_jvp(pmin_p)
for _primitive in (psum_p, all_gather_p, ppermute_p, all_to_all_p, psum_scatter_p, deal_p):
    _primitive.jvp = linear_jvp(_primitive)
