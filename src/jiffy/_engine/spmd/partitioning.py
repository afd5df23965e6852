"""From a program on whole arrays to the program that each of several processes, or GPUs, runs on its own pieces.

An array is either whole in every process, or cut evenly along one axis. An operation keeps the cut if it can be
computed piece by piece, and a reduction along the cut adds up the partial results. Anything else first gathers.

That is for one line of processes. With several mesh axes, the program is cut for each in turn. Every process must then
come to the same decisions, so its own number may show in constants and offsets, but never in the program's structure.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes, split
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive, ShapedArray, as_array, state
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.jaxpr import call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Trace, Tracer, use_trace
from jiffy._engine.primitives.across_devices import exchanges
from jiffy._engine.primitives.across_devices.collectives import Permutation, deal_p
from jiffy._engine.primitives.across_devices.constraints import sharding_constraint_p
from jiffy._engine.primitives.across_devices.inspection import inspect_sharding_p
from jiffy._engine.primitives.across_devices.replication import one_copy_p
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import move_axis, zeros
from jiffy._engine.primitives.basic.reductions import reduce_or, reduce_sum
from jiffy._engine.primitives.calls import control
from jiffy._engine.primitives.calls.callbacks import CALLBACKS
from jiffy._engine.primitives.indices import indexing
from jiffy._engine.spmd.running_apart import side_by_side_p
from jiffy._engine.spmd.split_rules import Split, split_of
from jiffy._engine.topology.mesh import Line
from jiffy._engine.transforms.editing import bind_on

Cut = int | None
SUMMED = -1  # In place of a cut: the value is the sum of the processes' arrays, which is put off while more is added.


def _resized(aval: ShapedArray, cut: Cut, length: Any) -> ShapedArray:
    return aval if cut is None else aval.update([length(n) if axis == cut else n for axis, n in enumerate(aval.shape)])


class _Piece(Tracer):
    __slots__ = ("own", "cut", "whole", "redealt")

    def __init__(self, trace: Partitioner, own: Array, cut: int) -> None:
        self._trace, self.own, self.cut = trace, own, cut
        self.whole: Array | None = None
        self.redealt: dict[int, Array] = {}
        self.aval = _resized(own.aval, cut, lambda n: n * trace.pieces)


class Partitioner(Trace):
    """Cuts for the mesh axis `name`. `cut_of(sharding)` is where a constraint wants the cut."""

    __slots__ = ("name", "line", "pieces", "cut_of")

    def __init__(self, name: Hashable, line: Line, cut_of: Callable[[Any], Cut]) -> None:
        self.name, self.line, self.pieces, self.cut_of = name, line, line.pieces, cut_of

    def program(
        self, whole: ClosedJaxpr, cuts: Sequence[Cut], wanted: Sequence[Cut] = (), carries: int = 0
    ) -> tuple[ClosedJaxpr, list[Cut]]:
        """The program for one piece, and its results' cuts. The first results get the `wanted` ones.

        Only the first `carries` results can be left as sums.
        """
        found: list[Cut] = []

        def on_pieces(*args: Array) -> list[Array]:
            trace = Partitioner(self.name, self.line, self.cut_of)
            trace.parent = state.trace
            with use_trace(trace):
                results = list(map(as_array, call(whole, *map(trace._join, args, cuts))))
            natural = [*map(_state_of, results[:carries]), *map(_cut_of, results[carries:])]
            found.extend([*wanted, *natural[len(wanted) :]])
            return list(map(trace._recut, results, found))

        avals = [_resized(aval, cut, lambda n: n // self.pieces) for aval, cut in zip(whole.in_avals, cuts)]
        return trace_flat(on_pieces, avals), found

    def _join(self, own: Array, cut: Cut) -> Array:
        return own if cut is None else _Piece(self, own, cut)

    def _recut(self, x: Any, cut: Cut) -> Array:
        """This process's piece of `x`, cut as asked. Call it under the parent trace."""
        if type(x) is _Piece:
            if x.cut == cut:
                return x.own
            if x.whole is None and cut not in (None, SUMMED):
                if cut not in x.redealt:
                    x.redealt[cut] = self._redealt(x, cut)
                if x.cut == SUMMED:  # Gathering these pieces costs less than adding up again.
                    x.own, x.cut = x.redealt[cut], cut
                return x.redealt[cut]
            if x.whole is None and x.cut == SUMMED:
                x.whole = exchanges.all_reduce_p.bind(x.own, line=self.line)
            elif x.whole is None:
                x.whole = _joined(exchanges.all_gather_p.bind(x.own, line=self.line), x.cut)
            x = x.whole
        if cut is None:
            return x
        if cut == SUMMED:
            return el.select_n.bind(self.line.number == 0, zeros(x.aval), x)
        length = x.shape[cut] // self.pieces
        return views.slice_axis(x, cut, self.line.number * length, (self.line.number + 1) * length)

    def _redealt(self, x: _Piece, cut: int) -> Array:
        """Another piece of `x`, for which nobody needs the whole."""
        shape = x.own.shape
        shares = views.reshape(x.own, (*shape[:cut], self.pieces, shape[cut] // self.pieces, *shape[cut + 1 :]))
        shares = move_axis(shares, cut, 0)
        if x.cut == SUMMED:
            return exchanges.reduce_scatter_p.bind(shares, line=self.line)
        each = tuple([(peer, peer) for peer in range(self.pieces)])
        return _joined(exchanges.all_to_all_p.bind(shares, line=self.line, routes=(each, each)), x.cut)

    def _deal(self, x: Array, axis: int, axis_name: Hashable, perm: Permutation | None) -> Array:
        """What a collective along this mesh axis gives, with its members dealt out among the processes."""
        own = self._recut(x, axis)
        if perm is not None:
            count, number = own.shape[axis], self.line.number
            sent = tuple([(source % count, to // count) for source, to in perm if source // count == number])
            received = tuple([(to % count, source // count) for source, to in perm if to // count == number])
            own = exchanges.ppermute_p.bind(move_axis(own, axis, 0), line=self.line, routes=(sent, received))
            if len(perm) < x.shape[axis]:
                arrived = constant(np.isin(range(count), [row for row, _ in received]), dtypes.bool_)
                own = el.select_n.bind(views.broadcast_in_dim(arrived, own.shape, (0,)), zeros(own.aval), own)
            own = move_axis(own, 0, axis)
        return self._join(own, axis)

    def _on_first_card(self, callback: Primitive, args: Sequence[Any], params: Params) -> list[Array]:
        """The cards share one process, which should see one call. The others are sent its results."""
        operands = [self._recut(x, None) for x in args]
        avals = [x.aval for x in operands]
        skipped = trace_flat(lambda *_: list(map(zeros, params["result_avals"])), avals)
        called = trace_flat(lambda *xs: callback.bind(*xs, **params), avals)
        is_first = constant(self.line.number == 0, dtypes.int32)
        results = control.cond_p.bind(is_first, *operands, branches=(skipped, called))
        everyones = [exchanges.all_gather_p.bind(y, line=self.line) for y in results]
        return [views.reshape(views.slice_axis(rows, 0, 0, 1), rows.shape[1:]) for rows in everyones]

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        rule = _HOLDERS.get(primitive)
        if primitive is deal_p and params["axis_name"] == self.name and not args[0].shape[params["axis"]] % self.pieces:
            with use_trace(self.parent):
                return self._deal(*args, **params)
        if primitive is inspect_sharding_p:
            params["inspection"].cuts[self.name] = _cut_of(args[0])
            return []
        if primitive in CALLBACKS and self.line.cards:
            with use_trace(self.parent):
                return self._on_first_card(primitive, args, params)
        if primitive is one_copy_p and _cut_of(args[0]) == params["axis"]:  # This process's own copy will do.
            return bind_on(self.parent, primitive, [args[0].own], params)
        if rule is None and primitive is not sharding_constraint_p:
            if primitive in (control.jit_p, control.checkpoint_p, control.custom_jvp_call_p):
                return primitive.expand(*args, **params)  # type: ignore[misc]
            if not any(type(x) is _Piece for x in args):
                return bind_on(self.parent, primitive, args, params)
            typed = primitive.type_rule(*[x.aval for x in args], **params)
            outs = [aval.shape for aval in typed] if primitive.multiple_results else [typed.shape]
            outs = outs or [()] * (primitive is side_by_side_p)
            split = split_of(primitive, [x.shape for x in args], outs[0], params) if outs else None
            if (
                split is None
                and primitive.expand
                and (found := primitive.expand(*args, **params)) is not NotImplemented
            ):
                return found
        with use_trace(self.parent):
            if primitive is sharding_constraint_p:
                cut = self.cut_of(params["sharding"])  # The constraint stays, for the mesh axes that are cut later.
                spec, now = params["sharding"].spec, _cut_of(args[0])
                if cut is None and now is not None and spec[now : now + 1] == (spec.UNCONSTRAINED,):
                    cut = now
                cut = None if cut is None or args[0].shape[cut] % self.pieces else cut
                return self._join(primitive.bind(self._recut(args[0], cut), **params), cut)
            if rule is not None:
                return list(map(self._join, *rule(self, args, **params)))
            if primitive is el.add_any and set(map(_state_of, args)) <= {SUMMED, None}:
                return self._join(el.add_any(*[self._recut(x, SUMMED) for x in args]), SUMMED)
            if primitive in (views.reshape_p, views.transpose_p) and args[0].cut == SUMMED:
                return self._join(primitive.bind(args[0].own, **params), SUMMED)
            if primitive is control.optimization_barrier_p:
                cuts = list(map(_cut_of, args))
                return list(map(self._join, primitive.bind(*map(self._recut, args, cuts)), cuts))
            if split is None or (label := self._label(split, args, outs[0], params)) is None:
                return primitive.bind(*[self._recut(x, None) for x in args], **params)
            return self._by_pieces(primitive, args, params, split, label)

    def _label(self, split: Split, args: Sequence[Any], out: Any, params: Params) -> Any:
        """The cut of the largest operand whose cut can be kept."""
        for x, labels in sorted(zip(args, split.operands), key=lambda pair: -pair[0].size):
            if type(x) is _Piece and 0 <= x.cut < len(labels) and (label := labels[x.cut]) is not None:
                counts = [params[name] for name, own in split.sized.items() if own == [label]]
                counts = [n for n in counts if type(n) is int] + [
                    n for n, own in zip(out, split.result) if own == label
                ]
                if all(n % self.pieces == 0 for n in counts) and (label in split.result or split.reduction):
                    return label
        return None

    def _by_pieces(self, primitive: Primitive, args: Sequence[Any], params: Params, split: Split, label: Any) -> Any:
        def cut_in(labels: Any) -> Cut:
            return list(labels).index(label) if label in labels else None

        operands, params = list(map(self._recut, args, map(cut_in, split.operands))), dict(params)
        for name, labels in split.sized.items():
            if type(params[name]) is int:
                params[name] //= self.pieces if label in labels else 1
            else:
                params[name] = tuple([n // self.pieces if own == label else n for n, own in zip(params[name], labels)])
        if (cut := cut_in(split.result)) is not None:
            results = primitive.bind(*operands, **params)
            return [self._join(y, cut) for y in results] if primitive.multiple_results else self._join(results, cut)
        if primitive is indexing.scatter_add_p:  # What was there before must be counted once.
            added = self._reduced(primitive.bind(zeros(operands[0].aval), *operands[1:], **params), reduce_sum)
            if type(added) is _Piece:
                return self._join(el.add(self._recut(operands[0], SUMMED), added.own), SUMMED)
            return (el.or_ if added.dtype == dtypes.bool_ else el.add)(operands[0], added)
        return self._reduced(primitive.bind(*operands, **params), split.reduction)

    def _reduced(self, partial: Array, reduction: Any) -> Array:
        if reduction is reduce_sum and partial.dtype.kind in "iufc" and partial.itemsize >= 4:
            return self._join(partial, SUMMED)
        reduction = reduce_or if reduction is reduce_sum and partial.dtype == dtypes.bool_ else reduction
        return reduction(exchanges.all_gather_p.bind(partial, line=self.line), (0,))

    def _carried(self, body: ClosedJaxpr, before: Any, start: Any, after: Any) -> tuple[list[Cut], Any, list[Cut]]:
        """The cuts of a loop's carries, its body, and those of the body's results. A whole carry may gain a cut."""
        cuts = list(map(_state_of, start))
        while True:
            program, found = self.program(body, before + cuts + after, (), len(cuts))
            if (grown := [new if old is None else old for old, new in zip(cuts, found)]) == cuts:
                break
            cuts = grown
        return (
            (cuts, program, found)
            if found[: len(cuts)] == cuts
            else (cuts, *self.program(body, before + cuts + after, cuts))
        )

    def _scan(self, args: Sequence[Any], jaxpr: ClosedJaxpr, **params: Any) -> Any:
        consts, start, xs = split(args, params["num_consts"], params["num_carry"])
        of_consts, of_xs = list(map(_cut_of, consts)), [_cut_of(x) or None for x in xs]
        cuts, body, found = self._carried(jaxpr, of_consts, start, [cut and cut - 1 for cut in of_xs])
        results = control.scan_p.bind(*map(self._recut, args, of_consts + cuts + of_xs), jaxpr=body, **params)
        return results, cuts + [None if cut is None else cut + 1 for cut in found[len(cuts) :]]

    def _while(self, args: Sequence[Any], cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, **params: Any) -> Any:
        of_cond, of_body, _ = split(list(map(_cut_of, args)), params["cond_nconsts"], params["body_nconsts"])
        cuts, body, _ = self._carried(body_jaxpr, of_body, args[len(of_cond + of_body) :], [])
        programs = {"cond_jaxpr": self.program(cond_jaxpr, of_cond + cuts)[0], "body_jaxpr": body}
        return control.while_p.bind(*map(self._recut, args, of_cond + of_body + cuts), **programs, **params), cuts

    def _cond(self, args: Sequence[Any], branches: Sequence[ClosedJaxpr]) -> Any:
        given = list(map(_cut_of, args))
        columns = zip(*(self.program(branch, given[1:])[1] for branch in branches))
        cuts = [next((cut for cut in column if cut is not None), None) for column in columns]
        programs = tuple([self.program(branch, given[1:], cuts)[0] for branch in branches])
        return control.cond_p.bind(*map(self._recut, args, given), branches=programs), cuts


_HOLDERS: dict[Primitive, Any] = {
    control.scan_p: Partitioner._scan,
    control.while_p: Partitioner._while,
    control.cond_p: Partitioner._cond,
}


def _joined(pieces: Array, axis: int) -> Array:
    """Pieces, stacked first, end to end along one of their axes."""
    count, *shape = pieces.shape
    shape[axis] *= count
    return views.reshape(move_axis(pieces, 0, axis), shape)


def _state_of(x: Any) -> Cut:
    return x.cut if type(x) is _Piece else None


def _cut_of(x: Any) -> Cut:
    return None if _state_of(x) == SUMMED else _state_of(x)


def partition(
    whole: ClosedJaxpr, partitioner: Partitioner, cuts: Sequence[Cut], wanted: Sequence[Cut] = ()
) -> tuple[ClosedJaxpr, list[Cut]]:
    """Dead code goes first, since an exchange that it needed would stay."""
    live, _ = prune(whole, [True] * len(whole.outvars), True)
    return partitioner.program(live, cuts, wanted)
