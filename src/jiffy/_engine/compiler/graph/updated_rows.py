"""A scan that gives back a scanned operand with a small update to each row, as a model's layers do with their cache.

Taken as written, each row is copied out, updated and copied into the result. Here the operand becomes a carry, and the
updates are made where the rows are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import dtypes, split
from jiffy._engine.compiler.graph.sparse_sums import SMALLEST_TOTAL, SPARSENESS
from jiffy._engine.core import Array, ClosedJaxpr, state
from jiffy._engine.core.jaxpr import JaxprEqn, Literal, Var
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import scalar_like
from jiffy._engine.primitives.calls.control import bind_scan, jit_p, row
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_update_slice, dynamic_update_slice_p
from jiffy._engine.primitives.indices.indexing import Scatter
from jiffy._engine.transforms.editing import inlined


def _is_small_update(eqn: JaxprEqn) -> bool:
    if isinstance(eqn.primitive, Scatter) and eqn.invars[1].aval.dtype in (dtypes.int32, dtypes.int64):
        return eqn.invars[2].aval.size * SPARSENESS <= eqn.invars[0].aval.size
    return eqn.primitive is dynamic_update_slice_p and eqn.invars[1].aval.size * SPARSENESS <= eqn.invars[0].aval.size


def _chains(body: ClosedJaxpr, xs: Sequence[Var], ys: Sequence[Any]) -> dict[int, tuple[int, list[Var]]]:
    """By the position of a scanned operand: that of the result which it turns into, and its versions on the way."""
    bases = {eqn.outvars[0]: eqn.invars[0] for eqn in body.eqns if _is_small_update(eqn)}
    positions, chains = {x: n for n, x in enumerate(xs)}, dict[int, tuple[int, list[Var]]]()
    for n, var in enumerate(ys):
        versions = []
        while type(var) is not Literal and var in bases:
            versions.append(var)
            var = bases[var]
        if versions and type(var) is not Literal and var in positions:
            chains.setdefault(positions[var], (n, versions))
    return chains


def _at_row(eqn: JaxprEqn, stack: Array, index: Array, *rest: Array) -> Array:
    if eqn.primitive is dynamic_update_slice_p:
        update, *starts = rest
        return dynamic_update_slice(stack, views.reshape(update, (1, *update.shape)), (index, *starts))
    (indices, updates), numbers = rest, eqn.params["dimension_numbers"]
    first = views.broadcast_in_dim(el.convert(index, indices.dtype), (*indices.shape[:-1], 1), ())
    inserted, mapped, batch = (tuple([axis + 1 for axis in axes]) for axes in numbers[1:4])
    numbers = type(numbers)(numbers[0], (0, *inserted), (0, *mapped), batch, numbers[4])
    indices = views.concatenate([first, indices], indices.ndim - 1)
    return eqn.primitive.bind(stack, indices, updates, **eqn.params | {"dimension_numbers": numbers})


def scan_in_place(*args: Array, jaxpr: ClosedJaxpr, length: int, reverse: bool, num_consts: int, num_carry: int) -> Any:
    """The scan's results, or NotImplemented if it is not of this kind."""
    consts, init, xs = split(args, num_consts, num_carry)
    shapes = {y.shape for y in jaxpr.out_avals[num_carry:] if y.size >= SMALLEST_TOTAL}
    if not 1 < length < 2**31 or not any(x.shape[1:] in shapes for x in xs):
        return NotImplemented
    body = inlined(jaxpr) if any(eqn.primitive is jit_p for eqn in jaxpr.eqns) else jaxpr
    rows = body.invars[num_consts + num_carry :]
    chains = _chains(body, rows, body.outvars[num_carry:])
    if not chains:
        return NotImplemented
    owners = {version: n for n, (_, versions) in chains.items() for version in versions}
    scanned, taken = [n for n in range(len(xs)) if n not in chains], [n for n, _ in chains.values()]
    others = [n for n in range(len(body.outvars) - num_carry) if n not in taken]

    def step(*operands: Array) -> list[Array]:
        fixed, carry, (index,), wholes, parts = split(operands, num_consts, num_carry, 1, len(chains))
        stacks = dict(zip(chains, wholes))
        env = dict(zip((*body.jaxpr.constvars, *body.invars), (*body.consts, *fixed, *carry)))
        env |= {rows[n]: x for n, x in [*zip(scanned, parts), *((n, row(x, index)) for n, x in stacks.items())]}

        def read(atom: Any) -> Array:
            return atom.array if type(atom) is Literal else env[atom]

        for eqn in body.eqns:
            state.source, values = eqn.source_info, list(map(read, eqn.invars))
            if eqn.outvars and (n := owners.get(eqn.outvars[0])) is not None:
                stacks[n] = _at_row(eqn, stacks[n], index, *values[1:])
                env[eqn.outvars[0]] = row(stacks[n], index)
            else:
                results = eqn.primitive.bind(*values, **eqn.params)
                env.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results]))
        state.source = source
        carry, ys = split(list(map(read, body.outvars)), num_carry)
        return [*carry, el.add(index, -1 if reverse else 1), *stacks.values(), *(ys[n] for n in others)]

    start, source = (
        [*init, scalar_like(length - 1 if reverse else 0, dtypes.int32), *map(xs.__getitem__, chains)],
        state.source,
    )
    avals = [x.aval for x in (*consts, *start)] + [rows[n].aval for n in scanned]
    program, closure = hoist_constants(trace_flat(step, avals))
    results = bind_scan(program, [*closure, *consts], start, [xs[n] for n in scanned], length=length, reverse=reverse)
    carry, _, ys = split(results, num_carry, 1)
    return [*carry, *(y for _, y in sorted(zip(taken + others, ys), key=lambda pair: pair[0]))]
