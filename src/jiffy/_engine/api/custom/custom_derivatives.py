"""`custom_jvp`, `custom_vjp` and their helpers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.api.derivatives.autodiff import for_user
from jiffy._engine.api.functions import (
    RuleHolder,
    as_arrays,
    as_positions,
    differences,
    flatten_arrays,
    name_of,
    positional_names,
    positional_paths,
    take_attributes,
    trace_tree,
)
from jiffy._engine.api.refs.ref import Ref, any_refs
from jiffy._engine.api.refs.rules import RuleRefs, Saved
from jiffy._engine.base import dtypes, flagged, here, merge, split, unflagged
from jiffy._engine.base.errors import UnexpectedTracerError
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, ShapedArray, as_array, state
from jiffy._engine.core.deferred import DeferredArray
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.staging import hoist_constants
from jiffy._engine.core.tracing import SymbolicZero, Tracer, Zero, eval_trace
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.across_devices import replication
from jiffy._engine.primitives.across_devices.replication import Action
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import add_tangents, zero_tangent
from jiffy._engine.primitives.calls.control import check_operands, custom_jvp_call_p, custom_lin_p
from jiffy._engine.transforms.derivatives.jvp import nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace
from jiffy._engine.trees.flattening import is_none, tree_flatten, tree_leaves, tree_map
from jiffy._engine.trees.registry import Partial
from jiffy._engine.trees.structure import PyTreeDef, leaf_paths


class CustomVJPPrimal:
    """With `symbolic_zeros=True`, an input leaf of a forward rule, and whether it is being differentiated."""

    __module__ = "jiffy.pickling"

    def __init__(self, value: Any, perturbed: bool) -> None:
        self.value, self.perturbed = value, perturbed


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """The values of a pytree of `CustomVJPPrimal`."""
    return tree_map(lambda primal: primal.value, tree)


class _Call:
    """One call of a function with a custom rule: its arguments, and what the function and the rule must agree on."""

    def __init__(self, owner: _CustomRule, args: tuple[Any, ...]) -> None:
        self.owner, self.device_axes = owner, replication.device_axes() if state.axes else []
        self.is_fixed, self.fixed = [False] * len(args), []
        if owner.nondiff_argnums:
            if not all(-len(args) <= n < len(args) for n in owner.nondiff_argnums):
                raise self.error(f"nondiff_argnums is {owner.nondiff_argnums}, for {len(args)} arguments", ValueError)
            for n in owner.nondiff_argnums:
                self.is_fixed[n] = True
            self.fixed, args = flagged(self.is_fixed, args), tuple(unflagged(self.is_fixed, args))
        leaves, self.in_tree = tree_flatten(args)
        self.refs = RuleRefs(leaves, self.paths) if isinstance(owner, custom_vjp) and any_refs(leaves) else None
        leaves = self.refs.contents(leaves) if self.refs else leaves
        self.inputs = as_arrays(leaves, self.paths, " If it is a setting rather than data, list it in nondiff_argnums.")
        self.result_type: tuple[PyTreeDef, list[ShapedArray]] | None = None

    def paths(self) -> list[str]:
        return positional_paths(self.owner.fun, self.in_tree, unflagged(self.is_fixed, range(len(self.is_fixed))))

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        leaves = self.refs.put_back(leaves) if self.refs else leaves
        return merge(self.is_fixed, self.fixed, self.in_tree.unflatten(leaves))

    def results(self, value: Any) -> list[Array]:
        leaves, tree = flatten_arrays(value, "the result")
        found = tree, [x.aval for x in leaves]
        if self.result_type is None:
            self.result_type = found
        elif problem := differences("the result", self.result_type, found, "{} from the function but {} from its rule"):
            raise self.error(problem)
        if self.device_axes and isinstance(self.owner, custom_vjp):  # Each device runs the backward rule by itself.
            return replication.marked(Action.SEPARATE, leaves, leaves)
        return leaves

    def pair(self, value: Any, expected: str) -> tuple[Any, Any]:
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            raise self.error(f"its rule must return a pair ({expected}), but returned {value!r}")
        return value[0], value[1]

    def error(self, problem: str, kind: type[Exception] = TypeError) -> Exception:
        return kind(f"{here()}: in the {type(self.owner).__name__} function {name_of(self.owner)}, {problem}.")

    @property
    def out_tree(self) -> PyTreeDef:
        assert self.result_type is not None
        return self.result_type[0]

    def in_scope(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        return replication.in_scope(self.device_axes)(rule) if self.device_axes else rule

    def bind(self, rule: Callable[..., Any]) -> Any:
        def function(*leaves: Array) -> list[Array]:
            return self.results(self.owner.fun(*self.arguments(leaves)))

        rule = self.in_scope(partial(rule, self))
        inputs, self.inputs = self.inputs, []  # The rule lasts, and must not keep them alive.
        if self.refs:
            results = self.refs.bind(inputs, function, rule)
        else:
            results = custom_jvp_call_p.bind(*inputs, call_jaxpr=function, rule=rule)
        return self.out_tree.unflatten(results)

    def shown(self, tangent: Any) -> Any:
        """A tangent or cotangent as the user's rule wants it."""
        return SymbolicZero(tangent.aval) if type(tangent) is Zero and self.owner.symbolic_zeros else for_user(tangent)


class _CustomRule(RuleHolder):
    symbolic_zeros = False

    def __init__(
        self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        super().__init__(fun)
        named = [positional_names(fun).index(name) for name in nondiff_argnames]
        self.nondiff_argnums = tuple(sorted({*as_positions(nondiff_argnums), *named}))

    def __class_getitem__(cls, item: Any) -> type:
        return cls

    def _call(self, args: tuple[Any, ...]) -> Any:
        trace = state.trace
        # Under eager `grad`, a rule runs beneath the recorder of tangents, and often calls its own function.
        if trace is eval_trace or (type(trace) is PartialEvalTrace and trace.parent is eval_trace):
            for arg in args:
                if type(arg) is not ConcreteArray and type(arg) is not DeferredArray:
                    break
            else:  # Nothing can ask for this call's derivative.
                result = self.fun(*args)
                if isinstance(result, Array):
                    return renewed(result)
                leaves, tree = flatten_arrays(result, "the result")
                return tree.unflatten(map(renewed, leaves))
        return _Call(self, args).bind(self._rule)

    def _rule(self, site: _Call, primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        raise NotImplementedError


class custom_jvp(_CustomRule):
    """Wrap a function so that `defjvp` can give it a derivative of your own."""

    jvp: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """Set the rule `jvp(*nondiff_args, primals, tangents) -> (result, tangent)`."""
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set one rule per argument, `jvp(tangent, result, *primals)`, or None where the derivative is zero."""
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be combined with nondiff_argnums. Use defjvp.")
        self.defjvp(partial(self._by_parts, jvps), symbolic_zeros=True)

    def _by_parts(self, jvps: Any, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        result = self(*primals)
        leaves, tree = flatten_arrays(result, "the result")
        total: list[Any] = list(map(zero_tangent, leaves))
        for rule, tangent in zip(jvps, tangents):
            # Leaving out the zeros keeps an infinite slope in one argument from spoiling the others.
            if rule is not None and not all(type(t) is SymbolicZero for t in tree_leaves(tangent)):
                tangent = tree_map(lambda t: for_user(Zero(t.aval)) if type(t) is SymbolicZero else t, tangent)
                total = list(map(add_tangents, total, map(as_array, tree_leaves(rule(tangent, result, *primals)))))
        return result, tree.unflatten(total)

    @api_boundary
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.jvp is None:
            raise AttributeError(f"The custom_jvp function {name_of(self)} has no rule yet. Give it one with defjvp.")
        return self._call(self._positional(args, kwargs))

    def _rule(self, site: _Call, primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        assert self.jvp is not None
        given = site.in_tree.unflatten(primals), site.in_tree.unflatten(map(site.shown, tangents))
        result, tangent = site.pair(self.jvp(*site.fixed, *given), "result, tangent")
        results = site.results(result)
        if isinstance(result, Array) and isinstance(tangent, Array) and tangent.aval.matches(result.aval):
            return results, [tangent if dtypes.has_tangents(result.dtype) else zero_tangent(result)]
        leaves, tree = tree_flatten(tangent)
        leaves = [Zero(x.aval) if type(x) in (SymbolicZero, Zero) else as_array(x) for x in leaves]
        if tree == site.out_tree:
            leaves = [t if dtypes.has_tangents(x.dtype) else zero_tangent(x) for x, t in zip(results, leaves)]
        wanted = site.out_tree, [x.aval.to_tangent_aval() for x in results]
        if problem := differences("the tangent", (tree, [x.aval for x in leaves]), wanted, "{} but should be {}"):
            raise site.error(problem)
        return results, leaves


class custom_vjp(_CustomRule):
    """Wrap a function so that `defvjp` can give it a reverse-mode derivative of your own."""

    fwd: Any = None
    bwd: Any = None

    def defvjp(
        self,
        fwd: Callable[..., Any],
        bwd: Callable[..., Any],
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set `fwd(*args) -> (result, residuals)` and `bwd(*nondiff_args, residuals, cotangent) -> cotangents`.

        `optimize_remat` is a hint that changes no result.
        """
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros

    @api_boundary
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.fwd is None:
            raise AttributeError(f"The custom_vjp function {name_of(self)} has no rules yet. Give it them with defvjp.")
        args = self._positional(args, kwargs)
        if self.nondiff_argnums and any(isinstance(x, Tracer) for x in tree_leaves(_Call(self, args).fixed)):
            problem = "a traced array is among the nondiff_argnums. Pass it normally, and return None as its cotangent"
            raise _Call(self, args).error(problem, UnexpectedTracerError)
        return self._call(args)

    def _rule(self, site: _Call, primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        perturbed = nonzero(tangents)
        inputs = list(map(CustomVJPPrimal, primals, perturbed)) if self.symbolic_zeros else primals
        result, saved = site.pair(self.fwd(*site.arguments(inputs)), "result, residuals")
        results, (leaves, residual_tree) = site.results(result), tree_flatten(saved)
        if any_refs(leaves):
            leaves, residual_tree = tree_flatten(tree_map(lambda x: Saved(x) if type(x) is Ref else x, saved))
        # Python scalars reach the backward rule as they are: libraries save flags to branch on.
        plain = [type(leaf) in dtypes.PYTHON_SCALARS for leaf in leaves]
        scalars = flagged(plain, leaves)
        residuals = as_arrays(
            unflagged(plain, leaves), lambda: unflagged(plain, [f"residuals{p}" for p in leaf_paths(residual_tree)])
        )
        out_avals = [x.aval.to_tangent_aval() for x in results]
        inexact = [aval.dtype != dtypes.float0 for aval in out_avals]
        in_avals = [x.aval for x in primals]

        # Which values are replicated is known only once they are mapped, so they go along with the residuals.
        likes = [*flagged(inexact, results), *flagged(perturbed, primals)] if site.device_axes else []
        counts = len(residuals), sum(inexact)

        def backward(saved: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
            residuals, like_results, like_inputs = split(saved, *counts)
            cotangents = replication.marked(Action.SUM, cotangents, like_results) if like_inputs else cotangents
            given = map(site.shown, with_zeros(inexact, cotangents, list(map(Zero, out_avals))))
            restored = residual_tree.unflatten(merge(plain, scalars, residuals))
            returned = self.bwd(*site.fixed, restored, site.out_tree.unflatten(given))
            found = flagged(perturbed, _checked_cotangents(site, returned, in_avals, perturbed))
            return replication.marked(Action.SHARE_IF_WHOLE, found, like_inputs) if like_inputs else found

        known, avals = residuals + likes, tuple(flagged(inexact, out_avals))
        derivatives = custom_lin_p.bind(
            *known, *flagged(perturbed, tangents), backward=site.in_scope(backward), num_res=len(known), out_avals=avals
        )
        return results, with_zeros(inexact, derivatives, results)


def _checked_cotangents(site: _Call, returned: Any, avals: Sequence[ShapedArray], wanted: Sequence[bool]) -> list[Any]:
    """One cotangent or None per input leaf. A None from the rule may stand for a whole argument."""
    try:
        parts, tree = tree_flatten(tuple(returned) if type(returned) is list else returned, is_none)
        spans = list(map(len, map(tree_leaves, tree.flatten_up_to(site.in_tree.unflatten(range(len(avals)))))))
        if any(span != 1 and part is not None for part, span in zip(parts, spans)):
            raise ValueError
    except ValueError:
        found = tree_flatten(returned)[1]
        raise site.error(
            f"the backward rule must return a tuple shaped like {site.in_tree}, but gave {found}"
        ) from None
    checked: list[Any] = []
    for n, cotangent in enumerate(part for part, span in zip(parts, spans) for _ in range(span)):
        if cotangent is None or type(cotangent) in (SymbolicZero, Zero) or not wanted[n]:
            checked.append(None)
            continue
        cotangent = as_array(cotangent)
        if cotangent.shape != avals[n].shape:
            problem = f"{site.paths()[n]} is {avals[n]}, but the backward rule gave it a {cotangent.aval}"
            raise site.error(problem, ValueError)
        dtype = dtypes.tangent_dtype(avals[n].dtype)
        is_wider = dtypes.kind(cotangent.dtype) == dtypes.kind(dtype) == "f" and cotangent.itemsize > dtype.itemsize
        dtype = cotangent.dtype if is_wider and not cotangent.weak_type else dtype
        checked.append(None if cotangent.dtype == dtypes.float0 else el.convert(cotangent, dtype))
    return checked


def custom_gradient(fun: Callable[..., Any]) -> custom_vjp:
    """Define a reverse-mode derivative with one function, which returns its result and its own backward function."""
    wrapped = custom_vjp(lambda *args: fun(*args)[0])

    def forward(*args: Any) -> tuple[Any, Any]:
        result, backward = fun(*args)
        leaves, tree = flatten_arrays((result,), "the result")
        program, out_tree = trace_tree(backward, tree, [x.aval.to_tangent_aval() for x in leaves])

        def pull(consts: Sequence[Array], cotangent: Any) -> Any:
            cotangents = out_tree.unflatten(call(ClosedJaxpr(program.jaxpr, consts), *tree_leaves(cotangent)))
            return (cotangents,) if len(args) == 1 and not isinstance(cotangents, (tuple, list)) else cotangents

        return result, Partial(pull, program.consts)

    wrapped.defvjp(forward, lambda pull, cotangent: pull(cotangent))
    return take_attributes(wrapped, fun)


def closure_convert(fun: Callable[..., Any], *example_args: Any) -> tuple[Callable[..., Any], list[Any]]:
    """`fun` with the traced values that it closes over as extra trailing arguments, and those values."""
    leaves, in_tree = tree_flatten(example_args)
    program, out_tree = trace_tree(fun, in_tree, list(map(typeof, leaves)))
    program, captured = hoist_constants(program, only_tracers=True)
    count = len(example_args)

    def converted(*args: Any) -> Any:
        leaves, tree = tree_flatten(args[:count])
        if tree != in_tree:
            raise TypeError(f"{here()}: this function was converted for arguments {in_tree}, but got {tree}.")
        operands = [*args[count:], *leaves]
        check_operands(name_of(fun), list(map(typeof, operands)), program.in_avals)
        return out_tree.unflatten(map(renewed, call(program, *operands)))

    return converted, captured
