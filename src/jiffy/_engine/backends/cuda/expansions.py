"""Other ways to write the operations whose form for the CPU would leave a GPU's threads idle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jiffy._engine.backends.cuda.products import with_coalesced_invariants
from jiffy._engine.backends.cuda.sorts import can_sort, sorted_order
from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import ClosedJaxpr, Var
from jiffy._engine.core.tracing import Params, Primitive
from jiffy._engine.primitives import elementwise as el
from jiffy._engine.primitives import sorting, views
from jiffy._engine.primitives.control import expand_while, while_p
from jiffy._engine.primitives.cumulative import LONGEST_PLAIN_SUM, Cumulative
from jiffy._engine.primitives.dot import dot_general_p
from jiffy._engine.primitives.families import scalar_like
from jiffy._engine.primitives.kernel.expr import is_opaque
from jiffy._engine.primitives.reductions import Reduce, reduce_or

SCAN_BLOCK, COLUMN_BLOCK = 32, 32
ENOUGH_THREADS = 1 << 16


def _scan_in_blocks(scan: Cumulative, x: Array, axis: int, reverse: bool) -> Array:
    """Scan within each block, scan the blocks' totals, and bring each total into the block after it."""
    if reverse:
        return views.rev(_scan_in_blocks(scan, views.rev(x, (axis,)), axis, False), (axis,))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count = -(-length // SCAN_BLOCK)

    def padded(values: Array, low: int, high: int) -> Array:
        return views.pad(
            values, scalar_like(0, x.dtype), [(low, high, 0) if a == axis else (0, 0, 0) for a in range(values.ndim)]
        )

    shape = (*before, count, SCAN_BLOCK, *after)
    within = scan(views.reshape(padded(x, 0, count * SCAN_BLOCK - length), shape), axis + 1)
    totals = scan(views.slice_axis(within, axis + 1, SCAN_BLOCK - 1, SCAN_BLOCK), axis)
    is_first = el.eq(views.iota(dtypes.int32, shape, axis), 0)
    result = el.select(is_first, within, scan.pairwise(padded(totals, 1, -1), within))
    return views.slice_axis(views.reshape(result, (*before, count * SCAN_BLOCK, *after)), axis, 0, length)


def _running_flags(cond: ClosedJaxpr, body: ClosedJaxpr, count: int) -> int | None:
    """Which carry says which examples are still running, if this is a `while_loop` as `vmap` writes it."""
    tested, carries = (program.jaxpr.invars[len(program.jaxpr.invars) - count :] for program in (cond, body))
    if [eqn.primitive for eqn in cond.eqns] != [reduce_or] or cond.jaxpr.outvars != cond.eqns[0].outvars:
        return None
    position = next((n for n, var in enumerate(tested) if var is cond.eqns[0].invars[0] and var.aval.ndim == 1), None)
    makers = {var: eqn for eqn in body.eqns for var in eqn.outvars}

    def is_flags(var: Any) -> bool:
        eqn = makers.get(var)
        if eqn and eqn.primitive is views.broadcast_in_dim_p and eqn.params["broadcast_dimensions"] == (0,):
            var = eqn.invars[0]
        return position is not None and var is carries[position]

    def rests_when_finished(before: Any, after: Any) -> bool:
        eqn = makers.get(after) if type(after) is Var else None
        if eqn is None or type(eqn.invars[0] if eqn.invars else None) is not Var or not is_flags(eqn.invars[0]):
            return False
        return (
            eqn.primitive is el.and_ if is_flags(before) else eqn.primitive is el.select_n and eqn.invars[1] is before
        )

    return position if all(map(rests_when_finished, carries, body.jaxpr.outvars)) else None


def expand(primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
    if primitive is while_p:
        carries = len(args) - params["cond_nconsts"] - params["body_nconsts"]
        running = _running_flags(params["cond_jaxpr"], params["body_jaxpr"], carries)
        return expand_while(*args, **params, running=running)
    if primitive is dot_general_p:
        return with_coalesced_invariants(*args, **params)
    if isinstance(primitive, Cumulative):
        (x,), axis = args, params["axis"]
        has_own_blocks = primitive.kernel is None or x.itemsize < 4 and dtypes.is_inexact(x.dtype) or is_opaque(x.dtype)
        has_own_blocks |= primitive.pairwise is el.add and x.dtype.char in "fF"
        if (
            x.size
            and x.shape[axis] > LONGEST_PLAIN_SUM
            and x.size // x.shape[axis] < ENOUGH_THREADS
            and not has_own_blocks
        ):
            return _scan_in_blocks(primitive, x, axis, params["reverse"])
    elif isinstance(primitive, Reduce):
        (x,), axes = args, params["axes"]
        terms, is_columns = math.prod(x.shape[a] for a in axes), math.prod(x.shape[axes[-1] + 1 :]) > 1
        is_large = (
            x.size >= ENOUGH_THREADS * 4 and x.size // terms < ENOUGH_THREADS and x.shape[axes[-1]] >= 4 * COLUMN_BLOCK
        )
        if is_columns and is_large and x.itemsize >= 4 and dtypes.kind(x.dtype) != "c":
            return primitive.in_blocks(x, axes, axes[-1], COLUMN_BLOCK)
    elif primitive is sorting.sort_p and can_sort(keys := args[: params["num_keys"]], axis := params["dimension"]):
        order = sorted_order(keys, axis, descending=False)
        return [sorting.take_along(x, order, axis) for x in args]
    elif primitive is sorting.top_k_p and params["k"] > 1 and can_sort(args, axis := params["axis"]):
        positions = views.slice_axis(sorted_order(args, axis, descending=True), axis, 0, params["k"])
        return [sorting.take_along(args[0], positions, axis), positions]
    return NotImplemented
