"""Calls with a user's batching rule. The rule stays a Python function, and runs when the call meets a `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.api.derivatives.autodiff import linear_transpose
from jiffy._engine.api.functions import RuleHolder, differences, flatten_arrays, name_of, trace_tree
from jiffy._engine.base import either, flagged, here, merge, split, unflagged
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, state
from jiffy._engine.core.jaxpr import call, prune
from jiffy._engine.core.staging import hoist_constants
from jiffy._engine.core.tracing import MappedAxis, eval_trace, use_trace
from jiffy._engine.primitives.basic.families import batch_at, instantiate, is_linear, move_axis
from jiffy._engine.primitives.calls.control import bind_scan, call_types
from jiffy._engine.transforms.batching import Dim, are_batched, batch_flat, first_if, holder_batch, with_batch_axis
from jiffy._engine.transforms.calls.custom_call import Substitution
from jiffy._engine.transforms.derivatives.jvp import jvp_flat, jvp_program, nonzero, with_zeros
from jiffy._engine.trees.flattening import broadcast_prefix, tree_flatten, tree_leaves
from jiffy._engine.trees.structure import PyTreeDef

# From (the batch size, which operands are batched, the operands) to the results and which of them are batched.
# A batch axis is always the first.
BatchRule = Callable[[int, Sequence[bool], Sequence[Array]], tuple[list[Array], list[bool]]]


def _batch(
    axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], jaxpr: ClosedJaxpr, rule: BatchRule
) -> Any:
    if axis.is_devices or not any(are_batched(dims)):  # The rule is for a batch, and here is none.
        return batch_flat(lambda *xs: call(jaxpr, *xs), axis, operands, dims)
    leading = [move_axis(x, dim or 0, 0) for x, dim in zip(operands, dims)]
    results, batched = rule(axis.size, are_batched(dims), leading)
    return results, first_if(batched)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], jaxpr: ClosedJaxpr, rule: BatchRule) -> Any:
    flags, count = nonzero(tangents), len(primals)
    both, out_flags = jvp_program(jaxpr, flags)
    derivative, _ = prune(both, [False] * len(out_flags) + [True] * sum(out_flags), keep_inputs=True)

    def tangent_rule(size: int, batched: Sequence[bool], args: Sequence[Array]) -> tuple[list[Array], list[bool]]:
        if not any(batched[:count]):  # A Jacobian: there is one call, so nothing for the user's rule to do.
            results, dims = batch_flat(
                lambda *xs: call(derivative, *xs), MappedAxis(None, size), args, first_if(batched)
            )
            return [batch_at(x, dim, size) for x, dim in zip(results, dims)], [True] * len(results)
        paired = either(batched[:count], merge(flags, batched[count:], [False] * count))
        wanted = paired + flagged(flags, paired)
        args = [batch_at(x, None, size) if want and not has else x for x, has, want in zip(args, batched, wanted)]
        out_batched: list[bool] = []

        def apply_rule(*xs: Array) -> list[Array]:
            results, out_batched[:] = rule(size, paired, xs)
            return results

        _, changes = jvp_flat(apply_rule, args[:count], with_zeros(flags, args[count:], args[:count]))
        return list(map(instantiate, flagged(out_flags, changes))), flagged(out_flags, out_batched)

    # Two calls, so that the results do not seem to depend on the tangents.
    results = custom_vmap_p.bind(*primals, jaxpr=jaxpr, rule=rule)
    changes = custom_vmap_p.bind(*primals, *flagged(flags, tangents), jaxpr=derivative, rule=tangent_rule)
    return results, with_zeros(out_flags, changes, results)


def _transpose(cotangents: Sequence[Any], *args: Any, jaxpr: ClosedJaxpr, rule: BatchRule) -> list[Any]:
    linear = list(map(is_linear, args))

    def function(*xs: Array) -> list[Array]:
        return call(jaxpr, *merge(linear, xs, unflagged(linear, args)))

    results = linear_transpose(function, *flagged(linear, jaxpr.in_avals))(list(map(instantiate, cotangents)))
    return merge(linear, results, [None] * len(args))


custom_vmap_p: Primitive = Primitive(
    "custom_vmap_call",
    multiple_results=True,
    type_rule=lambda *avals, jaxpr, rule: call_types(*avals, jaxpr=jaxpr, name="a custom_vmap function"),
    effects=lambda *avals, jaxpr, rule: jaxpr.effects,
    expand=lambda *args, jaxpr, rule: call(jaxpr, *args),
    jvp=_jvp,
    transpose=_transpose,
)
custom_vmap_p.batch_with_axis = holder_batch(custom_vmap_p, _batch)


class custom_vmap(RuleHolder):
    """Wrap a function so that `def_vmap` can say what `vmap` does with it."""

    vmap_rule: Callable[..., Any] | None = None

    def def_vmap(self, vmap_rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set `vmap_rule(axis_size, in_batched, *args) -> (result, out_batched)`. Batch axes come first."""
        self.vmap_rule = vmap_rule
        return vmap_rule

    @api_boundary
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.vmap_rule is None:
            raise AttributeError(
                f"The custom_vmap function {name_of(self)} has no rule yet. Give it one with def_vmap."
            )
        args = self._positional(args, kwargs) if kwargs else args
        leaves, in_tree = flatten_arrays(args, f"{name_of(self)}'s arguments")
        if state.trace is eval_trace:
            return self.fun(*in_tree.unflatten(leaves))
        program, out_tree = trace_tree(self.fun, in_tree, [x.aval for x in leaves])
        program, captured = hoist_constants(program, only_tracers=True)
        rule = self._flat_rule(program, captured, in_tree, out_tree)
        return out_tree.unflatten(custom_vmap_p.bind(*captured, *leaves, jaxpr=program, rule=rule))

    def _flat_rule(
        self, program: ClosedJaxpr, captured: Sequence[Array], in_tree: PyTreeDef, out_tree: PyTreeDef
    ) -> BatchRule:
        def rule(size: int, batched: Sequence[bool], args: Sequence[Array]) -> tuple[list[Array], list[bool]]:
            assert self.vmap_rule is not None
            where_from = f"{here()}: in the custom_vmap function {name_of(self)}"
            (closure, args), (closure_batched, batched) = (split(xs, len(captured)) for xs in (args, batched))
            if any(closure_batched):
                raise ValueError(f"{where_from}, a value from the closure is batched. Pass it as an argument.")
            substitution = Substitution(captured, closure)
            with use_trace(substitution):
                result, out_batched = self.vmap_rule(size, list(in_tree.unflatten(batched)), *in_tree.unflatten(args))
            results, tree = flatten_arrays(result, "the rule's result")
            flags = list(map(bool, broadcast_prefix(out_batched, result)))
            avals = [with_batch_axis(aval, dim, size) for aval, dim in zip(program.out_avals, first_if(flags))]
            found = tree, [x.aval for x in results]
            if problem := differences("the rule's result", found, (out_tree, avals), "{} but should be {}"):
                raise ValueError(f"{where_from}, {problem}.")
            return substitution.apply(results), flags

        return rule


def sequential_vmap(f: Callable[..., Any]) -> custom_vmap:
    """Wrap a function so that `vmap` runs it in a loop, one example at a time."""
    wrapped = custom_vmap(f)

    @wrapped.def_vmap
    def in_a_loop(axis_size: int, in_batched: list[Any], *args: Any) -> tuple[Any, bool]:
        (leaves, in_tree), batched = tree_flatten(args), tree_leaves(in_batched)
        shared, mapped = unflagged(batched, leaves), flagged(batched, leaves)

        def step(*xs: Array) -> Any:
            return wrapped(*in_tree.unflatten(merge(batched, xs, shared)))

        avals = [x.aval.update(shape=x.shape[1:]) for x in mapped]
        body, out_tree = trace_tree(step, tree_flatten(tuple(mapped))[1], avals)
        body, consts = hoist_constants(body)
        return out_tree.unflatten(bind_scan(body, consts, [], mapped, length=axis_size, reverse=False)), True

    return wrapped
