"""Transposing linear programs, which is the backward pass of reverse mode."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import dtypes, either, flagged, merge, split, unflagged
from jiffy._engine.base.source import describe
from jiffy._engine.core import Array, ClosedJaxpr, as_array, state
from jiffy._engine.core.jaxpr import Literal, Var
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import UndefinedPrimal, Zero
from jiffy._engine.primitives.basic.elementwise import convert, convert_element_type
from jiffy._engine.primitives.basic.families import add_tangents, instantiate, is_linear
from jiffy._engine.primitives.calls.control import custom_lin_p
from jiffy._engine.transforms.derivatives.jvp import nonzero, with_zeros

SMALLEST_TOTAL = 128  # Elements. Adding fewer is a handful of instructions.


def take_totals(args: Sequence[Any]) -> list[Any]:
    """For each operand of a transpose rule, the cotangent so far or None."""
    totals = [x.total if is_linear(x) else None for x in args]
    for x in filter(is_linear, args):
        x.total = None
    return totals


def backward_pass(
    program: ClosedJaxpr,
    inputs: Sequence[Any],
    cotangents: Sequence[Any],
    keeps_wide: bool = False,
    onto: Sequence[Array | None] = (),
) -> list[Any]:
    """The cotangent, perhaps `Zero`, of each input. The program is linear in those that are `UndefinedPrimal`.

    A user's backward rule may give a wider float than its operand is. That is narrowed only where an operation needs
    it to be, and for the inputs unless `keeps_wide`.

    An input's cotangent is added `onto` a total if one is given, and that total is handed down into calls, branches and
    loops. So a step of a loop that reads a few elements only updates those, however deep it does so.
    """
    jaxpr = program.jaxpr
    known: dict[Var, Any] = dict(zip(jaxpr.constvars, map(as_array, program.consts)))
    known.update({var: x for var, x in zip(jaxpr.invars, inputs) if not is_linear(x)})
    totals: dict[Var, Array] = {var: total for var, total in zip(jaxpr.invars, onto) if total is not None}
    handed_down = {var for var, total in totals.items() if total.size >= SMALLEST_TOTAL}

    def accumulate(atom: Any, cotangent: Any) -> None:
        # Libraries' rules sometimes return the class `Zero` rather than an instance.
        if cotangent is None or type(cotangent) is Zero or cotangent is Zero or type(atom) is Literal or atom in known:
            return
        total = totals.get(atom)
        cotangent = as_array(cotangent)
        if total is not None and total.aval.dtype != cotangent.aval.dtype:
            wider = max(total, cotangent, key=lambda x: x.itemsize).dtype
            total, cotangent = convert(total, wider), convert(cotangent, wider)
        totals[atom] = cotangent if total is None else add_tangents(total, cotangent)

    def cotangent_of(var: Var, may_be_wide: bool) -> Any:
        total = totals.pop(var, None)
        if total is None:
            return Zero(var.aval.to_tangent_aval())
        is_wide = total.aval.dtype != var.aval.dtype and total.aval.dtype != dtypes.float0
        return convert(total, var.aval.dtype) if is_wide and not may_be_wide else total

    outer_source, linear_eqns = state.source, []
    try:
        for eqn in jaxpr.eqns:
            for atom in eqn.invars:
                if atom not in known and type(atom) is not Literal:
                    linear_eqns.append(eqn)
                    break
            else:
                state.source = eqn.source_info
                result = eqn.primitive.bind(*[known[a] if a in known else a.array for a in eqn.invars], **eqn.params)
                known.update(zip(eqn.outvars, result if eqn.primitive.multiple_results else (result,)))
        for atom, cotangent in zip(jaxpr.outvars, cotangents):
            accumulate(atom, cotangent)
        for eqn in reversed(linear_eqns):
            # A custom_vjp rule runs even on zero cotangents, since what it sends back need not be linear in them.
            if totals.keys().isdisjoint(eqn.outvars) and eqn.primitive is not custom_lin_p:
                continue
            primitive, state.source = eqn.primitive, eqn.source_info
            if primitive.prune is not None:  # A loop would fill in zeros, and multiply infinite slopes by them.
                eqn = primitive.prune([var in totals for var in eqn.outvars], eqn)
            if primitive.transpose is None:
                raise NotImplementedError(
                    f"{describe(eqn.source_info)}: the primitive {primitive.name!r} has no transpose rule. "
                    "Reverse mode needs a derivative that is linear in the tangents."
                )
            outgoing = [cotangent_of(var, primitive is convert_element_type) for var in eqn.outvars]
            operands = [
                a.array if type(a) is Literal else known[a] if a in known else UndefinedPrimal(a.aval)
                for a in eqn.invars
            ]
            offered = (
                {a: x for a, x in zip(eqn.invars, operands) if a in handed_down and totals[a].aval.matches(a.aval)}
                if handed_down
                else {}
            )
            for atom, operand in offered.items():
                operand.total = totals[atom]
            incoming = primitive.transpose(
                outgoing if primitive.multiple_results else outgoing[0], *operands, **eqn.params
            )
            for atom in [atom for atom, operand in offered.items() if operand.total is None]:
                del totals[atom]
            for atom, cotangent in zip(eqn.invars, () if incoming is Zero else incoming):
                accumulate(atom, cotangent)
    finally:
        state.source = outer_source
    return [cotangent_of(var, keeps_wide) for var in jaxpr.invars]


def transpose_program(
    program: ClosedJaxpr,
    linear: Sequence[bool],
    nonzero_outputs: Sequence[bool],
    forced: Sequence[bool] | None = None,
    keeps_wide: bool = False,
    has_total: Sequence[bool] = (),
) -> tuple[ClosedJaxpr, list[bool]]:
    """From (known inputs, nonzero cotangents, totals) to the nonzero cotangents of the inputs, and which those are."""
    count = list(linear).count(False)

    def make() -> tuple[ClosedJaxpr, list[bool]]:
        flags: list[bool] = []

        def transposed(*args: Array) -> list[Array]:
            inputs = merge(linear, map(UndefinedPrimal, flagged(linear, program.in_avals)), args[:count])
            given, totals = split(args[count:], sum(nonzero_outputs))
            onto = merge(has_total, totals, itertools.repeat(None))
            results = backward_pass(
                program, inputs, with_zeros(nonzero_outputs, given, program.outvars), keeps_wide, onto
            )
            flags.extend(either(nonzero(results), forced) if forced else nonzero(results))
            return list(map(instantiate, flagged(flags, results)))

        avals = unflagged(linear, program.in_avals) + flagged(nonzero_outputs, program.out_avals)
        return trace_flat(transposed, avals + [a for a, flag in zip(program.in_avals, has_total) if flag]), flags

    key = "transpose", tuple(linear), tuple(nonzero_outputs), tuple(forced or ()), keeps_wide, tuple(has_total)
    return program.derived(key, make)
