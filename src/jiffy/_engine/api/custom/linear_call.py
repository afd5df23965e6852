"""`linear_call`: a linear function with a transpose of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.api.functions import check_callable, differences, flatten_arrays, name_of
from jiffy._engine.base import here, split
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ClosedJaxpr, Primitive
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import MappedAxis, use_trace
from jiffy._engine.primitives.basic.families import add_tangents, batch_at, instantiate, is_linear, zero_tangent
from jiffy._engine.primitives.calls.control import call_types
from jiffy._engine.transforms.batching import Dim, batch_flat, holder_batch
from jiffy._engine.transforms.calls.custom_call import Substitution
from jiffy._engine.transforms.derivatives.jvp import jvp_flat, nonzero

# From the fixed operands and the linear ones to the results.
LinearMap = Callable[[Sequence[Array], Sequence[Array]], list[Array]]


def _bind(forward: LinearMap, backward: LinearMap, fixed: Sequence[Array], linear: Sequence[Array]) -> list[Array]:
    """`backward` is not traced until it is needed, since it may hold the same call again."""
    count, avals = len(fixed), [x.aval for x in (*fixed, *linear)]
    program, captured = hoist_constants(trace_flat(lambda *xs: forward(*split(xs, count)), avals), only_tracers=True)

    def rule(known: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
        substitution = Substitution(captured, known[: len(captured)])
        with use_trace(substitution):
            return substitution.apply(backward(known[len(captured) :], cotangents))

    return linear_call_p.bind(*captured, *fixed, *linear, jaxpr=program, num_fixed=len(captured) + count, rule=rule)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[list[Array], list[Any]]:
    (fixed, linear), (of_fixed, of_linear) = (split(xs, params["num_fixed"]) for xs in (primals, tangents))
    results = linear_call_p.bind(*primals, **params)
    changes: list[Any] = list(map(zero_tangent, results))
    if any(nonzero(of_linear)):
        changes = linear_call_p.bind(*fixed, *map(instantiate, of_linear), **params)
    if any(nonzero(of_fixed)):
        _, more = jvp_flat(lambda *xs: call(params["jaxpr"], *xs, *linear), fixed, of_fixed)
        changes = list(map(add_tangents, changes, more))
    return results, changes


def _transpose(cotangents: Sequence[Any], *args: Any, jaxpr: ClosedJaxpr, num_fixed: int, rule: LinearMap) -> Any:
    fixed, linear = split(args, num_fixed)
    if any(map(is_linear, fixed)):
        raise TypeError(f"{here()}: a linear_call cannot be transposed in its residual_args.")
    results = _bind(rule, lambda known, xs: call(jaxpr, *known, *xs), fixed, list(map(instantiate, cotangents)))
    return [None] * num_fixed + [y if is_linear(x) else None for x, y in zip(linear, results)]


def _batch(
    axis: MappedAxis, args: Sequence[Array], dims: Sequence[Dim], jaxpr: ClosedJaxpr, num_fixed: int, rule: LinearMap
) -> tuple[list[Array], list[Dim]]:
    def mapped(function: LinearMap) -> LinearMap:
        def on_the_batch(known: Sequence[Array], xs: Sequence[Array]) -> list[Array]:
            each = [*dims[:num_fixed], *[0] * len(xs)]
            results = batch_flat(lambda *ys: function(*split(ys, num_fixed)), axis, [*known, *xs], each)
            return [batch_at(y, dim, axis.size) for y, dim in zip(*results)]

        return on_the_batch

    linear = [batch_at(x, dim, axis.size) for x, dim in zip(args[num_fixed:], dims[num_fixed:])]
    results = _bind(mapped(lambda known, xs: call(jaxpr, *known, *xs)), mapped(rule), args[:num_fixed], linear)
    return results, [0] * len(results)


linear_call_p: Primitive = Primitive(
    "linear_call",
    multiple_results=True,
    type_rule=lambda *avals, jaxpr, **_: call_types(*avals, jaxpr=jaxpr, name="linear_call"),
    effects=lambda *avals, jaxpr, **_: jaxpr.effects,
    expand=lambda *args, jaxpr, **_: call(jaxpr, *args),
    jvp=_jvp,
    transpose=_transpose,
)
linear_call_p.batch_with_axis = holder_batch(linear_call_p, _batch)


@api_boundary
def linear_call(
    fun: Callable[..., Any], fun_transpose: Callable[..., Any], residual_args: Any, linear_args: Any
) -> Any:
    """`fun(residual_args, linear_args)`, which is linear in the second. Its transpose is `fun_transpose`."""
    check_callable(fun, "linear_call")
    check_callable(fun_transpose, "linear_call")
    fixed, fixed_tree = flatten_arrays(residual_args, "residual_args")
    linear, in_tree = flatten_arrays(linear_args, "linear_args")
    wanted, out_trees = (in_tree, [x.aval for x in linear]), []

    def forward(known: Sequence[Array], xs: Sequence[Array]) -> list[Array]:
        results, tree = flatten_arrays(fun(fixed_tree.unflatten(known), in_tree.unflatten(xs)), "the result")
        out_trees.append(tree)
        return results

    def backward(known: Sequence[Array], ys: Sequence[Array]) -> list[Array]:
        name = f"the result of {name_of(fun_transpose)}"
        results, tree = flatten_arrays(fun_transpose(fixed_tree.unflatten(known), out_trees[0].unflatten(ys)), name)
        if problem := differences(name, (tree, [x.aval for x in results]), wanted, "{} but linear_args has {}"):
            raise TypeError(f"{here()}: {problem}.")
        return results

    results = _bind(forward, backward, fixed, linear)
    return out_trees[0].unflatten(map(renewed, results))
