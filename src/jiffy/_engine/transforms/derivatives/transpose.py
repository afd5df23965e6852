"""Transposing linear programs, which is the backward pass of reverse mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import dtypes, either, flagged, merge, unflagged
from jiffy._engine.base.source import describe
from jiffy._engine.core import Array, ClosedJaxpr, as_array, state
from jiffy._engine.core.jaxpr import Literal, Var
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import UndefinedPrimal, Zero
from jiffy._engine.primitives.basic.elementwise import add_any, convert, convert_element_type
from jiffy._engine.primitives.basic.families import instantiate, is_linear
from jiffy._engine.primitives.calls.control import custom_lin_p
from jiffy._engine.transforms.derivatives.jvp import nonzero, with_zeros


def backward_pass(
    program: ClosedJaxpr, inputs: Sequence[Any], cotangents: Sequence[Any], keeps_wide: bool = False
) -> list[Any]:
    """The cotangent, perhaps `Zero`, of each input. The program is linear in those that are `UndefinedPrimal`.

    A user's backward rule may give a wider float than its operand is. That is narrowed only where an operation needs
    it to be, and for the inputs unless `keeps_wide`.
    """
    jaxpr = program.jaxpr
    known: dict[Var, Any] = dict(zip(jaxpr.constvars, map(as_array, program.consts)))
    known.update({var: x for var, x in zip(jaxpr.invars, inputs) if not is_linear(x)})
    totals: dict[Var, Array] = {}

    def accumulate(atom: Any, cotangent: Any) -> None:
        # Libraries' rules sometimes return the class `Zero` rather than an instance.
        if cotangent is None or type(cotangent) is Zero or cotangent is Zero or type(atom) is Literal or atom in known:
            return
        total = totals.get(atom)
        cotangent = as_array(cotangent)
        if total is not None and total.aval.dtype != cotangent.aval.dtype:
            wider = max(total, cotangent, key=lambda x: x.itemsize).dtype
            total, cotangent = convert(total, wider), convert(cotangent, wider)
        totals[atom] = cotangent if total is None else add_any(total, cotangent)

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
            incoming = primitive.transpose(
                outgoing if primitive.multiple_results else outgoing[0], *operands, **eqn.params
            )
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
) -> tuple[ClosedJaxpr, list[bool]]:
    """From (known inputs, nonzero cotangents) to the nonzero cotangents of the inputs, and which those are."""
    count = list(linear).count(False)

    def make() -> tuple[ClosedJaxpr, list[bool]]:
        flags: list[bool] = []

        def transposed(*args: Array) -> list[Array]:
            inputs = merge(linear, map(UndefinedPrimal, flagged(linear, program.in_avals)), args[:count])
            cotangents = with_zeros(nonzero_outputs, args[count:], program.outvars)
            results = backward_pass(program, inputs, cotangents, keeps_wide)
            flags.extend(either(nonzero(results), forced) if forced else nonzero(results))
            return list(map(instantiate, flagged(flags, results)))

        avals = unflagged(linear, program.in_avals) + flagged(nonzero_outputs, program.out_avals)
        return trace_flat(transposed, avals), flags

    return program.derived(("transpose", tuple(linear), tuple(nonzero_outputs), tuple(forced or ()), keeps_wide), make)
