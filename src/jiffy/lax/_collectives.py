"""Operations across the named axes of `vmap`, `pmap` and `shard_map`. They take pytrees.

An `axis_name` may be a tuple of names, which counts as one axis in row-major order. `axis_index_groups` cuts the axis
into groups that do not hear each other.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.concrete import as_array, constant
from jiffy._engine.core.ownership import fresh_results, renewed
from jiffy._engine.core.tracing import Primitive, named_axis_size
from jiffy._engine.primitives.across_devices import collectives, replication
from jiffy._engine.primitives.across_devices.collectives import rows
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import move_axis
from jiffy._engine.primitives.basic.reductions import Reduce, reduce_max, reduce_min, reduce_sum
from jiffy._engine.primitives.calls.control import row
from jiffy._engine.topology.mesh import mesh_in_scope
from jiffy._engine.trees.flattening import tree_map
from jiffy.lax._shapes import collapse

Groups = Sequence[Sequence[int]] | None


def _names(axis_name: Any) -> tuple[Hashable, ...]:
    return tuple(axis_name) if isinstance(axis_name, (tuple, list)) else (axis_name,)


def axis_size(axis_name: Any) -> int:
    """The length of a named axis."""
    return math.prod(map(named_axis_size, _names(axis_name)))


def axis_index(axis_name: Any) -> Array:
    """This member's position along a named axis."""
    position = None
    for name in _names(axis_name):
        size, index = named_axis_size(name), collectives.axis_index_p.bind(axis_name=name)
        position = index if position is None else el.add(el.mul(position, size), index)
    return constant(0, dtypes.int32) if position is None else position


def _check_groups(axis_name: Any, groups: Sequence[Sequence[int]]) -> None:
    if sorted(i for group in groups for i in group) != list(range(size := axis_size(axis_name))):
        raise ValueError(f"{here()}: axis_index_groups must name each of 0..{size - 1} once, but got {groups}.")


def _group_size(axis_name: Any, groups: Groups) -> int:
    if groups is None:
        return axis_size(axis_name)
    _check_groups(axis_name, groups)
    if len(set(map(len, groups))) != 1:
        raise ValueError(f"{here()}: here axis_index_groups must be of one size, but got {groups}.")
    return len(groups[0])


def _lookup(by_member: dict[int, Any], axis_name: Any) -> Array:
    return row(constant([by_member[i] for i in range(len(by_member))], dtypes.int32), axis_index(axis_name))


def _place_in_group(axis_name: Any, groups: Groups) -> Array:
    if groups is None:
        return axis_index(axis_name)
    return _lookup({member: place for group in groups for place, member in enumerate(group)}, axis_name)


def _stacked(x: Any, axis_name: Any, groups: Groups = None) -> Array:
    """The values of everyone in this member's group, along a new first axis."""
    x = gathered = as_array(x)
    _group_size(axis_name, groups)
    for name in reversed(_names(axis_name)):
        gathered = collectives.all_gather(gathered, name)
    gathered = views.reshape(gathered, (axis_size(axis_name), *x.shape))
    return (
        gathered
        if groups is None
        else rows(gathered, _lookup({i: group for group in groups for i in group}, axis_name))
    )


@fresh_results
def _reduce(primitive: Primitive, whole: Reduce, x: Any, axis_name: Any, groups: Groups) -> Array:
    x = as_array(x)
    if groups is not None:
        _check_groups(axis_name, groups)
        # A short group is filled up with what changes nothing: nobody for a sum, and else the member itself.
        longest = max(map(len, groups))
        filled = {i: [*g, *[-1 if whole is reduce_sum else i] * (longest - len(g))] for g in groups for i in g}
        return whole(rows(_stacked(x, axis_name), _lookup(filled, axis_name)), (0,))
    positions = sorted(as_axis(name, x.ndim) for name in _names(axis_name) if type(name) is int)
    x = whole(x, positions) if positions else x
    for name in [name for name in _names(axis_name) if type(name) is not int]:
        named_axis_size(name)
        x = primitive.bind(x, axis_name=name)
    return x


def psum(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The sum over a named axis. That of a Python number is a Python number, so `psum(1, name)` can be a size."""

    def total(leaf: Any) -> Any:
        if type(leaf) in dtypes.PYTHON_SCALARS:
            return leaf * _group_size(axis_name, axis_index_groups)
        leaf = as_array(leaf)
        leaf = el.convert(leaf, dtypes.int32) if leaf.dtype == dtypes.bool_ else leaf
        return _reduce(collectives.psum_p, reduce_sum, leaf, axis_name, axis_index_groups)

    return tree_map(total, x)


def pmean(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The mean over a named axis."""
    size = _group_size(axis_name, axis_index_groups)

    def mean(total: Any) -> Array:
        total = as_array(total)
        return el.div(el.convert(total, dtypes.to_inexact(total.dtype), total.weak_type), size)

    return tree_map(mean, psum(x, axis_name, axis_index_groups=axis_index_groups))


def pmax(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The maximum over a named axis."""
    return tree_map(lambda leaf: _reduce(collectives.pmax_p, reduce_max, leaf, axis_name, axis_index_groups), x)


def pmin(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The minimum over a named axis."""
    return tree_map(lambda leaf: _reduce(collectives.pmin_p, reduce_min, leaf, axis_name, axis_index_groups), x)


def _put_members(stacked: Array, axis: int, tiled: bool) -> Array:
    """Move the first axis, which runs over members, to `axis`, or if `tiled` into it."""
    axis = as_axis(axis, stacked.ndim - tiled)
    moved = move_axis(stacked, 0, axis)
    return collapse(moved, axis, axis + 2) if tiled else moved


def _deal(x: Any, axis: int, size: int, tiled: bool) -> Array:
    """The reverse of `_put_members`."""
    x = as_array(x)
    axis = as_axis(axis, x.ndim)
    if x.shape[axis] % size if tiled else x.shape[axis] != size:
        raise ValueError(f"{here()}: axis {axis} of shape {x.shape} cannot be dealt out to {size} members.")
    if tiled:
        x = views.reshape(x, (*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :]))
    return move_axis(x, axis, 0)


def all_gather(
    x: Any, axis_name: Any, *, axis_index_groups: Groups = None, axis: int = 0, tiled: bool = False, to: str = "varying"
) -> Any:
    """Every member's value, stacked along a new `axis`, or joined along an existing one if `tiled`."""
    if to not in ("varying", "invarying", "reduced"):
        raise ValueError(f"{here()}: all_gather's `to` is 'varying', 'invarying' or 'reduced', but got {to!r}.")
    gathered = tree_map(lambda leaf: _put_members(_stacked(leaf, axis_name, axis_index_groups), axis, tiled), x)
    return pcast(gathered, axis_name, to=to) if to != "invarying" else gathered


def psum_scatter(
    x: Any, axis_name: Any, *, scatter_dimension: int = 0, axis_index_groups: Groups = None, tiled: bool = False
) -> Any:
    """This member's share, along `scatter_dimension`, of the sum over a named axis."""
    names, size = _names(axis_name), _group_size(axis_name, axis_index_groups)

    def share(leaf: Any) -> Array:
        shares = _deal(leaf, scatter_dimension, size, tiled)
        if axis_index_groups is not None or shares.dtype == dtypes.bool_:
            totals = psum(shares, names, axis_index_groups=axis_index_groups)
            return row(totals, _place_in_group(names, axis_index_groups))
        shares = views.reshape(shares, (*map(axis_size, names), *shares.shape[1:]))
        for name in names:
            shares = collectives.psum_scatter_p.bind(shares, axis_name=name)
        return shares

    return tree_map(share, x)


def all_to_all(
    x: Any, axis_name: Any, split_axis: int, concat_axis: int, *, axis_index_groups: Groups = None, tiled: bool = False
) -> Any:
    """Deal `split_axis` out among the members, and put what each receives at `concat_axis`."""
    names, size = _names(axis_name), _group_size(axis_name, axis_index_groups)

    def exchange(leaf: Any) -> Array:
        shares = _deal(leaf, split_axis, size, tiled)
        if len(names) == 1 and axis_index_groups is None:
            received = collectives.all_to_all_p.bind(shares, axis_name=names[0])
        else:
            everything = _stacked(shares, names, axis_index_groups)
            received = row(move_axis(everything, 1, 0), _place_in_group(names, axis_index_groups))
        return _put_members(received, concat_axis, tiled)

    return tree_map(exchange, x)


def ragged_all_to_all(
    operand: Any,
    output: Any,
    input_offsets: Any,
    send_sizes: Any,
    output_offsets: Any,
    recv_sizes: Any,
    *,
    axis_name: Any,
    axis_index_groups: Groups = None,
) -> Array:
    """`output`, with runs of rows written over it that the members cut from their `operand`.

    The four vectors have the same number of entries for each member, in order. An entry of the first three says where a
    run starts here, its length, and where it starts in the receiver. One of `recv_sizes` is the length that arrives.
    """
    operand, output, size = as_array(operand), as_array(output), _group_size(axis_name, axis_index_groups)
    plan = list(map(as_array, (input_offsets, send_sizes, output_offsets, recv_sizes)))
    runs = plan[0].size
    if not runs or runs % size or any(x.shape != (runs,) or not dtypes.is_integer(x.dtype) for x in plan):
        raise ValueError(
            f"{here()}: ragged_all_to_all needs offsets and sizes that are integer vectors of one length, a multiple "
            f"of {size}, but got {', '.join(x.aval.str_short() for x in plan)}."
        )
    if min(operand.ndim, output.ndim) < 1 or (operand.shape[1:], operand.dtype) != (output.shape[1:], output.dtype):
        raise ValueError(f"{here()}: ragged_all_to_all cannot write rows of {operand.aval} into {output.aval}.")
    index = dtypes.index_dtype(size * len(operand), len(output))
    *told, expected = (el.convert(x, index) for x in plan)
    starts, lengths, places = all_to_all(told, axis_name, 0, 0, axis_index_groups=axis_index_groups, tiled=True)
    starts = el.add(starts, el.mul(el.div(views.iota(index, (runs,), 0), runs // size), len(operand)))
    starts, lengths, places = (views.reshape(x, (1, runs)) for x in (starts, el.min_(lengths, expected), places))
    within = el.sub(views.iota(index, (len(output), 1), 0), places)
    arrives = el.and_(el.ge(within, 0), el.lt(within, lengths))
    sources = reduce_max(el.select(arrives, el.add(starts, within), -1), (1,))
    received = rows(collapse(_stacked(operand, axis_name, axis_index_groups), 0, 2), sources)
    return el.select(views.broadcast_in_dim(el.ge(sources, 0), output.shape, (0,)), received, output)


def pswapaxes(x: Any, axis_name: Any, axis: int, *, axis_index_groups: Groups = None) -> Any:
    """Exchange a named axis with a positional one of the same length."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def _in_mesh_order(names: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    """Axes of devices as their mesh orders them, or as their maps nest. Any of a `vmap` leaves the order as it is."""
    for order in (mesh_in_scope().manual_axes, [axis.name for axis, _ in replication.device_axes()]):
        if all(name in order or named_axis_size(name) == 1 for name in names):
            return tuple(sorted(names, key=lambda name: order.index(name) if name in order else 0))
    return names


def ppermute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    """Send values along (source, destination) pairs. A member that nobody sends to gets zeros.

    Along several axes of a mesh, devices are numbered in the mesh's order, whatever the order of the names.
    """
    names, size = _in_mesh_order(_names(axis_name)), axis_size(axis_name)
    pairs = tuple([(operator.index(source) % size, operator.index(destination) % size) for source, destination in perm])
    if any(len(set(ends)) != len(pairs) for ends in zip(*pairs)):
        raise ValueError(
            f"{here()}: ppermute's sources must be distinct, and so must its destinations, but got {perm}."
        )
    if len(names) == 1:
        return tree_map(lambda leaf: collectives.ppermute_p.bind(leaf, axis_name=names[0], perm=pairs), x)
    return tree_map(
        lambda leaf: row(rows(_stacked(leaf, names), collectives.senders(size, pairs)), axis_index(names)), x
    )


def pshuffle(x: Any, axis_name: Any, perm: Sequence[int]) -> Any:
    """Member i gets the value of member `perm[i]`."""
    if sorted(as_shape(perm)) != list(range(axis_size(axis_name))):
        raise ValueError(f"{here()}: pshuffle needs a permutation of the axis, but got {perm}.")
    return ppermute(x, axis_name, list(zip(perm, range(len(perm)))))


def pbroadcast(x: Any, axis_name: Any, source: int) -> Any:
    """Every member gets the value of member `source`."""
    if not 0 <= source < axis_size(axis_name):
        raise ValueError(f"{here()}: pbroadcast's source {source} is not a position along {axis_name!r}.")
    return tree_map(lambda leaf: row(_stacked(leaf, axis_name), as_array(source)), x)


def pcast(x: Any, axis_name: Any, *, to: str) -> Any:
    """Declare that a value varies along a named axis. Inside `shard_map`, its gradient is then not summed.

    A value that is "reduced" or "unreduced" counts as varying too.
    """
    axis_size(tuple([name for name in _names(axis_name) if name not in mesh_in_scope().axis_names]))
    if to not in ("varying", "reduced", "unreduced"):
        raise ValueError(f"{here()}: pcast's `to` is 'varying', 'reduced' or 'unreduced', but got {to!r}.")
    x, names = tree_map(as_array, x), _names(axis_name)
    return tree_map(lambda leaf: renewed(replication.apply(replication.Action.VARY, leaf, leaf, names)), x)
