"""How a call with a user's derivative rule goes through each transformation.

The rule stays a Python function, and runs whenever the call is differentiated, which may be long after it was traced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import dtypes, here, split
from jiffy._engine.base.errors import UnexpectedTracerError
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive, ShapedArray, as_array, state
from jiffy._engine.core.cells import touches_refs
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import StagingTrace, hoist_constants, trace_flat
from jiffy._engine.core.tracing import MappedAxis, Trace, Zero, named_axis, use_trace
from jiffy._engine.primitives.basic.families import add_tangents, batch_at, move_axis, zero_tangent
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.calls.control import custom_jvp_call_p, custom_lin_p, row
from jiffy._engine.primitives.calls.subfuns import as_function
from jiffy._engine.transforms.batching import BatchTrace, Dim, are_batched, batch_flat, first_if, with_batch_axis
from jiffy._engine.transforms.derivatives.jvp import jvp_flat, nonzero
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace
from jiffy._engine.transforms.editing import bind_on
from jiffy._engine.transforms.purity import threaded, uses_of

JVPRule = Callable[[Sequence[Array], Sequence[Any]], tuple[list[Array], list[Any]]]


class Substitution(Trace):
    """Replaces the tracers that a rule closed over, whose trace has ended, with the values that they now have."""

    __slots__ = ("values",)

    def __init__(self, captured: Sequence[Array], values: Sequence[Array]) -> None:
        self.parent = state.trace
        self.values = dict(zip(map(id, captured), values))

    def apply(self, args: Sequence[Any]) -> list[Any]:
        return [self.values.get(id(arg), arg) for arg in args]

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        args = self.apply(args)
        if primitive is custom_jvp_call_p and not isinstance(params["call_jaxpr"], ClosedJaxpr):
            params, captured = _staged(args, **params)
            args = self.apply(captured) + args
        return bind_on(self.parent, primitive, args, params)


def _staged(args: Sequence[Array], call_jaxpr: Callable[..., Any], rule: JVPRule) -> tuple[Params, list[Array]]:
    """The parameters of the call as a program, and the tracers that it closed over, which become leading operands."""
    program, captured = hoist_constants(trace_flat(call_jaxpr, [x.aval for x in args]), only_tracers=True)

    def rule_with_closure(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        (closure, explicit), (closure_tangents, explicit_tangents) = (
            split(xs, len(captured)) for xs in (primals, tangents)
        )
        substitution = Substitution(captured, closure)
        with use_trace(substitution):
            results, derivatives = map(substitution.apply, rule(explicit, explicit_tangents))
        if any(nonzero(closure_tangents)):
            # The rule speaks only of the explicit arguments. The closure's share comes from the function itself.
            _, more = jvp_flat(lambda *xs: call(program, *xs, *explicit), closure, closure_tangents)
            derivatives = list(map(add_tangents, derivatives, more))
        return results, derivatives

    return {"call_jaxpr": program, "rule": rule_with_closure if captured else rule}, captured


def _stage(trace: StagingTrace, *args: Array, **params: Any) -> list[Array]:
    captured: list[Array] = []
    if not isinstance(params["call_jaxpr"], ClosedJaxpr):
        params, captured = _staged(args, **params)
    if touches_refs(params["call_jaxpr"].effects):
        return _stage_with_refs(trace, [*captured, *args], **params)
    return trace.record(custom_jvp_call_p, (*captured, *args), params)


def _stage_with_refs(trace: StagingTrace, args: list[Array], call_jaxpr: ClosedJaxpr, rule: JVPRule) -> list[Array]:
    uses = uses_of(call_jaxpr)
    count = len(uses.cells)

    def pure_rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        if any(nonzero(tangents[:count])):
            raise ValueError(
                f"{here()}: a function with a custom derivative closes over a Ref that is being differentiated. "
                "Read it outside, and pass the array."
            )
        finals, (results, derivatives) = uses.run(lambda: rule(primals[count:], tangents[count:]), primals[:count])
        return finals + results, [*map(zero_tangent, finals), *derivatives]

    params = {"call_jaxpr": threaded(call_jaxpr, uses), "rule": pure_rule}
    return uses.store(trace.record(custom_jvp_call_p, uses.contents() + args, params))


def _partial_eval(trace: PartialEvalTrace, *args: Array, call_jaxpr: Any, rule: JVPRule) -> list[Array]:
    if trace.defers_effects:  # Invariants are leaving a loop. What stays may be differentiated again.
        with use_trace(trace):
            return _stage(trace, *args, call_jaxpr=call_jaxpr, rule=rule)
    # Unknown operands are tangents, so this call is part of a derivative and is about to be transposed as it stands.
    with use_trace(trace):
        return as_function(call_jaxpr)(*args)


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], call_jaxpr: Any, rule: JVPRule) -> Any:
    batched: list[bool] = []  # Decided by the function or the rule, whichever runs first.

    def settle(results: Sequence[Array], result_dims: Sequence[Dim], tangent_dims: Sequence[Dim]) -> list[Array]:
        if not batched:
            # The rule may yet give a batched tangent for any inexact result, unless that is known to be replicated.
            mapped = any(are_batched([*dims, *result_dims])) and not axis.is_checked
            for x, dim, tangent_dim in zip(results, result_dims, result_dims if axis.is_checked else tangent_dims):
                batched.append(dim is not None or tangent_dim is not None or (mapped and dtypes.has_tangents(x.dtype)))
        return list(map(place, results, result_dims, batched))

    def place(x: Any, dim: Dim, is_batched: bool) -> Any:
        if type(x) is Zero:
            return Zero(with_batch_axis(x.aval, 0 if is_batched else None, axis.size))
        if is_batched:
            return batch_at(x, dim, axis.size)
        if dim is not None and not axis.is_checked:
            raise UnexpectedTracerError(
                f"{here()}: a derivative rule closes over a value that vmap maps, and its function does not. "
                "Pass it as an argument."
            )
        return x if dim is None else row(move_axis(x, dim, 0), as_array(0))

    def batched_function(*args: Array) -> list[Array]:
        results, result_dims = batch_flat(as_function(call_jaxpr), axis, args, dims)
        return settle(results, result_dims, result_dims)

    def batched_rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        trace = BatchTrace(axis)
        examples = list(map(trace.join, primals, dims))
        directions = [
            zero_tangent(x) if type(t) is Zero else trace.join(t, d) for x, t, d in zip(examples, tangents, dims)
        ]
        with use_trace(trace), named_axis(axis.name, axis.size):
            (results, result_dims), (derivatives, tangent_dims) = map(trace.split, rule(examples, directions))
        return settle(results, result_dims, tangent_dims), list(map(place, derivatives, tangent_dims, batched))

    return custom_jvp_call_p.bind(*operands, call_jaxpr=batched_function, rule=batched_rule), first_if(batched)


custom_jvp_call_p.jvp = lambda primals, tangents, call_jaxpr, rule: rule(primals, tangents)
custom_jvp_call_p.stage = _stage
custom_jvp_call_p.partial_eval = _partial_eval
custom_jvp_call_p.batch_with_axis = _batch


def _lin_batch(
    axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], backward: Any, num_res: int, out_avals: Any
) -> Any:
    if not any(are_batched(dims)) and not axis.is_devices:  # On devices, the backward rule may have a collective.
        results = custom_lin_p.bind(*operands, backward=backward, num_res=num_res, out_avals=out_avals)
        return results, [None] * len(results)

    def batched_backward(residuals: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
        trace = BatchTrace(axis)
        examples = [Zero(aval) if type(ct) is Zero else trace.join(ct, 0) for ct, aval in zip(cotangents, out_avals)]
        with use_trace(trace), named_axis(axis.name, axis.size):
            results = backward(list(map(trace.join, residuals, dims)), examples)
        gathered = []
        for x, dim, target in zip(*trace.split(results), dims[num_res:]):
            if x is not None:
                x = batch_at(x, dim, axis.size, target or 0)
            gathered.append(reduce_sum(x, (0,)) if x is not None and target is None else x)
        return gathered

    avals: tuple[ShapedArray, ...] = tuple(with_batch_axis(aval, 0, axis.size) for aval in out_avals)
    return custom_lin_p.bind(*operands, backward=batched_backward, num_res=num_res, out_avals=avals), [0] * len(avals)


custom_lin_p.batch_with_axis = _lin_batch
