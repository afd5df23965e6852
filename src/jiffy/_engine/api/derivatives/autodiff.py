"""`grad` and its relatives. Reverse mode is forward mode, partial evaluation and transposition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.api.functions import (
    Flat,
    as_arrays,
    as_positions,
    check_callable,
    differences,
    flatten_arrays,
    looks_like,
    name_of,
    positional_paths,
    stand_in_type,
)
from jiffy._engine.api.leaks import leak_checked
from jiffy._engine.api.refs.passing import DidntWant, DontWant, GradRef, Loan, refuse_aliases
from jiffy._engine.api.refs.ref import Ref, any_refs
from jiffy._engine.base import dtypes, flagged, here
from jiffy._engine.base.sizes import is_symbolic
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray, as_array, state
from jiffy._engine.core.jaxpr import Jaxpr, call, live_equations
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.tracing import UndefinedPrimal, Zero, use_trace
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.across_devices import replication
from jiffy._engine.primitives.across_devices.constraints import cut_like
from jiffy._engine.primitives.across_devices.replication import Action
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import instantiate, scalar_like, zeros
from jiffy._engine.primitives.calls.control import check_operands
from jiffy._engine.transforms.derivatives.jvp import JVPTrace, JVPTracer, jvp_flat, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, partial_eval_flat
from jiffy._engine.transforms.derivatives.transpose import backward_pass
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten
from jiffy._engine.trees.registry import Partial, register_pytree_node
from jiffy._engine.trees.structure import PyTreeDef, leaf_paths

Paths = Callable[[], list[str]]  # The leaves' names, which only an error needs.


class Differentiated(Flat):
    """With `has_aux`, only the first of the function's two results is differentiated, and a call sets `aux`."""

    _aux = tree_flatten(None)

    def __init__(self, function: Callable[..., Any], in_tree: PyTreeDef, has_aux: bool) -> None:
        super().__init__(partial(self._first, function) if has_aux else function, in_tree, name_of(function))

    @property
    def aux(self) -> Any:
        """Built only when it is read, outside the transformation, since a node may note which trace it was built in."""
        return self._aux[1].unflatten(map(renewed, self._aux[0]))

    def _first(self, function: Callable[..., Any], *args: Any) -> Any:
        trace: Any = state.trace
        result = function(*args)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(f"{here()}: with has_aux=True, {self.name} must return a pair, but it returned {result!r}.")
        leaves, tree = tree_flatten(result[1])
        self._aux = [x.primal if type(x) is JVPTracer and x._trace is trace else x for x in leaves], tree
        return result[0]


def _cut_as(tangent: Any, primal: ShapedArray) -> Any:
    if type(tangent) is Zero:
        return Zero(primal.to_ct_aval()) if primal.cut else tangent
    return cut_like(tangent, primal.cut and primal.to_ct_aval().cut)


def for_user(tangent: Any) -> Any:
    if type(tangent) is Zero and tangent.aval.dtype == dtypes.float0 and not is_symbolic(tangent.aval.size):
        return np.zeros(tangent.aval.shape, dtypes.float0)
    return renewed(cut_like(zeros(tangent.aval), tangent.aval.cut) if type(tangent) is Zero else tangent)


def _from_user(
    given: Any, tree: PyTreeDef, avals: Sequence[ShapedArray], name: str, error: type = TypeError
) -> list[Any]:
    """Check tangents or cotangents against the values that they belong to."""
    leaves, given_tree = flatten_arrays(given, name)
    wanted = [aval.to_tangent_aval() for aval in avals]
    if problem := differences(name, (given_tree, [x.aval for x in leaves]), (tree, wanted), "{} but should be {}"):
        raise error(f"{here()}: {problem}.")
    return [Zero(aval) if aval.dtype == dtypes.float0 else x for x, aval in zip(leaves, wanted)]


@api_boundary
@leak_checked
def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)` and its derivative in the direction `tangents`, by forward mode."""
    check_callable(fun, "jvp")
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError(f"{here()}: jvp takes its primals and its tangents as tuples or lists.")
    if any_refs(tree_flatten(primals)[0]):
        return _jvp_with_refs(fun, tuple(primals), tuple(tangents), has_aux)
    inputs, in_tree = flatten_arrays(tuple(primals), "primals")
    shapes_differ = [np.shape(t) for t in tree_flatten(tangents)[0]] != [x.shape for x in inputs]
    error = ValueError if shapes_differ and tree_flatten(tuple(tangents))[1] == in_tree else TypeError
    directions = _from_user(tuple(tangents), in_tree, [x.aval for x in inputs], "tangents", error)
    flat = Differentiated(fun, in_tree, has_aux)
    results, derivatives = jvp_flat(flat, inputs, directions)
    pair = flat.out_tree.unflatten(map(renewed, results)), flat.out_tree.unflatten(map(for_user, derivatives))
    return (*pair, flat.aux) if has_aux else pair


def _on_contents(fun: Callable[..., Any], primals: Any, has_aux: bool) -> tuple[Callable[..., Any], Loan]:
    """`fun` as a function of its leaves, with arrays for Refs. Its result is paired with what those end up with."""
    leaves, tree = tree_flatten(primals)
    loan = Loan(leaves, partial(positional_paths, fun, tree))

    def pure(*given: Any) -> Any:
        result, finals = loan.run(lambda with_refs: fun(*tree.unflatten(with_refs)), given)
        return ((result[0], finals), result[1]) if has_aux else (result, finals)

    pure.__name__ = name_of(fun)
    return pure, loan


def _jvp_with_refs(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool) -> Any:
    pure, loan = _on_contents(fun, primals, has_aux)
    leaves, tree = tree_flatten(tangents)
    directions = Loan(leaves, lambda: [f"tangents{path}" for path in leaf_paths(tree)])
    if tree != tree_flatten(primals)[1] or directions.flags != loan.flags:
        raise TypeError(f"{here()}: the tangents must be shaped like the primals, with a Ref for each Ref.")
    (result, finals), (tangent, final_tangents), *aux = jvp(pure, loan.leaves, directions.leaves, has_aux)
    loan.repay(finals)
    directions.repay([x if isinstance(x, Array) else None for x in final_tangents])  # Integers have none.
    return result, tangent, *aux


class Linear:
    """The linear map from a function's input tangents to its output tangents. Its residuals are kept apart."""

    def __init__(self, jaxpr: Jaxpr, nonzero_outputs: list[bool], out_avals: list[ShapedArray]) -> None:
        self.jaxpr, self.nonzero_outputs, self.out_avals = jaxpr, nonzero_outputs, out_avals
        self.in_avals = [var.aval for var in jaxpr.invars]

    def __repr__(self) -> str:
        return repr(self.jaxpr)

    def forward(self, residuals: Sequence[Array], tangents: Sequence[Any]) -> list[Any]:
        results = call(self._program(residuals), *map(instantiate, tangents))
        return with_zeros(self.nonzero_outputs, results, list(map(Zero, self.out_avals)))

    def backward(self, residuals: Sequence[Array], cotangents: Sequence[Any], onto: Sequence[Any] = ()) -> list[Any]:
        inputs = list(map(UndefinedPrimal, self.in_avals))
        program, cotangents = self._program(residuals), flagged(self.nonzero_outputs, cotangents)
        return list(map(_cut_as, backward_pass(program, inputs, cotangents, True, onto), self.in_avals))

    def _program(self, residuals: Sequence[Array]) -> ClosedJaxpr:
        """The residuals are leaves of the function that the user holds, and so may have been replaced."""
        check_operands("this derivative", list(map(typeof, residuals)), [var.aval for var in self.jaxpr.constvars])
        return ClosedJaxpr(self.jaxpr, residuals)


def linearize_flat(
    function: Callable[..., Sequence[Array]], primals: Sequence[Array]
) -> tuple[list[Array], Linear, list[Array]]:
    """The results, the derivative, and the residuals that the derivative needs."""
    recorder = PartialEvalTrace()
    tangents = [recorder.new_input(x.aval.to_tangent_aval()) for x in primals]
    with use_trace(recorder):
        trace = JVPTrace()
        tangents = replication.marked(Action.ENTER, tangents, primals) if state.axes else tangents
        with use_trace(trace):
            results, tangents = trace.split(function(*map(trace.join, primals, tangents)))
        tangents = replication.marked(Action.LEAVE, tangents, results) if state.axes else tangents
    if any(recorder.unknown(results)):
        raise TypeError(f"{here()}: a derivative rule made a primal result depend on the tangents.")
    flags = nonzero(tangents)
    outputs = list(map(recorder.atom, flagged(flags, tangents)))
    eqns, needed = live_equations(recorder.eqns, outputs)
    residuals = {var: value for var, value in recorder.constants.values() if var in needed}
    linear = Linear(Jaxpr(list(residuals), recorder.inputs, outputs, eqns), flags, [x.aval for x in results])
    return results, linear, list(residuals.values())


@api_boundary
def _push_forward(linear: Linear, in_tree: PyTreeDef, out_tree: PyTreeDef, residuals: Any, *tangents: Any) -> Any:
    directions = _from_user(tangents, in_tree, linear.in_avals, "tangents", ValueError)
    return out_tree.unflatten(map(for_user, linear.forward(residuals, directions)))


def _cotangents(linear: Linear, out_tree: PyTreeDef, cotangent: Sequence[Any]) -> list[Any]:
    if len(cotangent) != 1:
        raise TypeError(
            f"{here()}: a vjp function takes one argument, shaped like the result, but got {len(cotangent)}."
        )
    leaves, tree = tree_flatten(cotangent[0])
    if tree == out_tree:  # The cotangent of an integer result carries nothing, so any stand-in will do.
        ignored = (
            None if dtypes.has_tangents(a.dtype) else for_user(Zero(a.to_tangent_aval())) for a in linear.out_avals
        )
        cotangent = (tree.unflatten([leaf if zero is None else zero for leaf, zero in zip(leaves, ignored)]),)
    return _from_user(cotangent[0], out_tree, linear.out_avals, "the cotangent", ValueError)


def _pull_back(linear: Linear, in_tree: PyTreeDef, out_tree: PyTreeDef, residuals: Any, *cotangent: Any) -> Any:
    return in_tree.unflatten(map(for_user, linear.backward(residuals, _cotangents(linear, out_tree, cotangent))))


@dataclass(frozen=True)
class NotNeeded:
    """In place of an argument that the backward pass does not read."""


class VJP:
    """What `vjp` returns. It is a pytree of what the backward pass reads.

    `args_res` has the primals' structure, so that one of them can be dropped meanwhile and put back. The rest is in
    `opaque_residuals`. For each residual, `sources` has the number of the primals' leaf that it is, or None.
    """

    def __init__(self, fixed: tuple[Linear, PyTreeDef, PyTreeDef, tuple[int | None, ...]], *saved: Any) -> None:
        self._fixed, (self.args_res, self.opaque_residuals) = fixed, saved

    @property
    def jaxpr(self) -> Jaxpr:
        """The linear program that it transposes."""
        return self._fixed[0].jaxpr

    def _operands(self) -> tuple[Linear, PyTreeDef, PyTreeDef, list[Any]]:
        linear, in_tree, out_tree, sources = self._fixed
        leaves, others = in_tree.flatten_up_to(tuple(self.args_res)), iter(self.opaque_residuals)
        if missing := [n for n in sources if n is not None and leaves[n] is None]:
            raise ValueError(
                f"{here()}: the backward pass reads args_res{leaf_paths(in_tree)[missing[0]]}. Put it back."
            )
        return linear, in_tree, out_tree, [next(others) if n is None else leaves[n] for n in sources]

    @api_boundary
    def __call__(self, *cotangent: Any) -> Any:
        return _pull_back(*self._operands(), *cotangent)

    def with_refs(self, *maybe_ct_refs: Any) -> Callable[[Any], Any]:
        """The same function, except that it adds each primal's cotangent to the Ref that is given here, if one is."""
        return partial(_accumulate, *self._operands(), maybe_ct_refs)


register_pytree_node(
    VJP, lambda f: ((f.args_res, f.opaque_residuals), f._fixed), lambda fixed, saved: VJP(fixed, *saved)
)
for _marker in (NotNeeded, DidntWant, GradRef):
    register_pytree_node(_marker, lambda marker: ((), marker), lambda marker, _: marker)


@api_boundary
def _accumulate(linear: Linear, in_tree: PyTreeDef, out_tree: PyTreeDef, residuals: Any, refs: Any, ct: Any) -> Any:
    leaves = broadcast_prefix(refs, in_tree.unflatten(range(in_tree.num_leaves)), is_none)
    for ref, aval, path in zip(leaves, linear.in_avals, leaf_paths(in_tree)):
        if type(ref) is Ref and not ref._contents.matches(aval):
            raise ValueError(f"{here()}: the cotangent of primals{path} is {aval.str_short()}, but got a {ref.aval}.")
    refuse_aliases(leaves, lambda: [f"refs{path}" for path in leaf_paths(in_tree)])
    totals = [ref[...] if type(ref) is Ref else None for ref in leaves]
    results = linear.backward(residuals, _cotangents(linear, out_tree, [ct]), totals)
    for ref, total in zip(leaves, results):
        if type(ref) is Ref:
            ref[...] = el.convert(total, ref.dtype)
    answers = {Ref: GradRef(), DontWant: DidntWant()}
    return in_tree.unflatten([answers.get(type(ref)) or for_user(x) for ref, x in zip(leaves, results)])


class _RefVJP:
    """What `vjp` returns if a primal is a Ref. That one's cotangent is a Ref too, which the backward pass updates."""

    def __init__(self, pull: VJP, in_tree: PyTreeDef, flags: list[bool], written: list[bool]) -> None:
        self._pull, self._in_tree, self._flags, self._written = pull, in_tree, flags, written

    def __call__(self, *cotangent: Any) -> Any:
        raise TypeError(f"{here()}: a primal is a Ref, so its cotangent needs one too. Call .with_refs(...) first.")

    def with_refs(self, *maybe_ct_refs: Any) -> Callable[[Any], Any]:
        tree = self._in_tree
        leaves = broadcast_prefix(maybe_ct_refs, tree.unflatten(range(tree.num_leaves)), is_none)
        refs = flagged(self._flags, leaves)
        if not all(type(ref) is Ref for ref in refs):
            raise TypeError(f"{here()}: with_refs needs a Ref for each primal that is one.")

        def pull(cotangent: Any) -> Any:
            finals = [ref.swap(0) if is_written else None for ref, is_written in zip(refs, self._written)]
            return tree.unflatten(self._pull.with_refs(*leaves)((cotangent, finals)))

        return pull


def _pulling(linear: Linear, in_tree: PyTreeDef, out_tree: PyTreeDef, inputs: Any, residuals: Any) -> VJP:
    places = {id(x): n for n, x in enumerate(inputs)}
    sources = tuple([places.get(id(x)) for x in residuals])
    read = set(sources)
    args = [renewed(x) if n in read else NotNeeded() for n, x in enumerate(inputs)]
    others = [renewed(x) for n, x in zip(sources, residuals) if n is None]
    return VJP((linear, in_tree, out_tree, sources), list(in_tree.unflatten(args)), others)


def _pushing(linear: Linear, in_tree: PyTreeDef, out_tree: PyTreeDef, inputs: Any, residuals: Any) -> Partial:
    return Partial(partial(_push_forward, linear, in_tree, out_tree), list(map(renewed, residuals)))


@leak_checked
def _with_linear_map(wrap: Callable[..., Any], fun: Callable[..., Any], primals: Any, has_aux: bool) -> Any:
    inputs, in_tree = flatten_arrays(primals, "primals")
    flat = Differentiated(fun, in_tree, has_aux)
    results, linear, residuals = linearize_flat(flat, inputs)
    derivative = wrap(linear, in_tree, flat.out_tree, inputs, residuals)
    pair = flat.out_tree.unflatten(map(renewed, results)), derivative
    return (*pair, flat.aux) if has_aux else pair


@api_boundary
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)` and a function that gives its derivative in any direction, without running `fun` again."""
    check_callable(fun, "linearize")
    return _with_linear_map(_pushing, fun, primals, has_aux)


def _refuse_reduce_axes(reduce_axes: Any) -> None:
    if reduce_axes:
        raise NotImplementedError("reduce_axes is not supported. Apply lax.psum to the result instead.")


@api_boundary
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Any = ()) -> Any:
    """`fun(*primals)` and a function from the result's cotangent to the primals', by reverse mode."""
    check_callable(fun, "vjp")
    _refuse_reduce_axes(reduce_axes)
    leaves, tree = tree_flatten(primals)
    if not any_refs(leaves):
        return _with_linear_map(_pulling, fun, primals, has_aux)
    pure, loan = _on_contents(fun, primals, has_aux)
    (result, finals), pull, *aux = _with_linear_map(_pulling, pure, tuple(loan.leaves), has_aux)
    loan.repay(finals)
    return result, _RefVJP(pull, tree, loan.flags, [x is not None for x in finals]), *aux


@api_boundary
def linear_transpose(fun: Callable[..., Any], *primals: Any, reduce_axes: Any = ()) -> Any:
    """The transpose of a linear function. Only the shapes and dtypes of `primals` are used."""
    _refuse_reduce_axes(reduce_axes)
    leaves, in_tree = tree_flatten(primals)
    avals, flat = list(map(stand_in_type, leaves)), Flat(fun, in_tree)
    _, _, program = partial_eval_flat(flat, avals, forced=True)
    if len({dtypes.is_inexact(aval.dtype) for aval in avals + program.out_avals}) > 1:
        raise TypeError(f"{here()}: linear_transpose needs inputs and results that are all inexact or all integer.")

    @api_boundary
    def transposed(consts: Any, likes: Any, cotangent: Any) -> Any:
        cotangents, tree = flatten_arrays(cotangent, "the cotangent")
        given, wanted = (tree, [x.aval for x in cotangents]), (flat.out_tree, program.out_avals)
        if problem := differences("the cotangent", given, wanted, "{} but should be {}"):
            raise TypeError(f"{here()}: {problem}.")
        shares = replication.marked(Action.SHARE, cotangents, cotangents)
        results = backward_pass(ClosedJaxpr(program.jaxpr, consts), list(map(UndefinedPrimal, avals)), shares)
        results = replication.marked(Action.SUM, results, likes) if likes else results
        results = list(map(_cut_as, results, avals))
        return in_tree.unflatten(
            [instantiate(Zero(a)) if type(x) is Zero else renewed(x) for x, a in zip(results, avals)]
        )

    likes = [x if isinstance(x, Array) else as_array(0) for x in leaves] if replication.device_axes() else []
    return Partial(transposed, program.consts, likes)


def select_arguments(
    fun: Callable[..., Any], argnums: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], list[Array], PyTreeDef, Paths]:
    """`fun` as a function of the arguments at `argnums` alone, and their leaves, structure and names."""
    positions = as_positions(argnums)
    if not all(-len(args) <= n < len(args) for n in positions):
        raise TypeError(f"{here()}: argnums is {argnums}, but the call has only {len(args)} positional arguments.")
    if len({n % len(args) for n in positions}) < len(positions):
        raise ValueError(f"{here()}: argnums names an argument twice, in {argnums}.")

    def restricted(*chosen: Any) -> Any:
        whole = list(args)
        for position, value in zip(positions, chosen):
            whole[position] = value
        return fun(*whole, **kwargs)

    restricted.__name__ = name_of(fun)
    leaves, tree = tree_flatten(tuple([args[n] for n in positions]))
    paths = partial(positional_paths, fun, tree, [n % len(args) for n in positions])
    return restricted, as_arrays(leaves, paths), tree, paths


def check_kinds(name: str, role: str, values: Sequence[Array], paths: Paths, kinds: str, advice: str) -> None:
    for n, value in enumerate(values):
        if dtypes.kind(value.aval.dtype) not in kinds and not (kinds == "fc" and dtypes.has_tangents(value.dtype)):
            wanted = {"c": "complex", "f": "real-valued", "fc": "real- or complex-valued"}[kinds]
            found = f"{paths()[n]} is {value.aval.str_short()}"
            raise TypeError(f"{here()}: {name} requires {wanted} {role}s, but {found}. {advice}")


def check_reverse_inputs(name: str, inputs: Sequence[Array], paths: Paths, holomorphic: bool, allow_int: bool) -> None:
    if holomorphic:
        check_kinds(name, "input", inputs, paths, "c", "holomorphic=True is for complex functions.")
    elif not allow_int:
        check_kinds(name, "input", inputs, paths, "fc", "Use floats (1.0 rather than 1), or pass allow_int=True.")


def check_reverse_outputs(name: str, results: Sequence[Array], tree: PyTreeDef, holomorphic: bool) -> None:
    advice = "A complex result needs holomorphic=True, and for anything else there is jax.vjp."
    kinds = "c" if holomorphic else "f"
    check_kinds(name, "output", results, lambda: ["the result" + path for path in leaf_paths(tree)], kinds, advice)


def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Any = (),
) -> Callable[..., Any]:
    """A function that gives both the value of the scalar function `fun` and its gradient."""
    check_callable(fun, "grad")
    _refuse_reduce_axes(reduce_axes)

    def evaluated(*args: Any, **kwargs: Any) -> Any:
        restricted, inputs, in_tree, paths = select_arguments(fun, argnums, args, kwargs)
        check_reverse_inputs("grad", inputs, paths, holomorphic, allow_int)
        flat = Differentiated(restricted, in_tree, has_aux)
        results, linear, residuals = linearize_flat(flat, inputs)
        if flat.out_tree.num_nodes != 1 or len(results) != 1 or results[0].shape:
            found = flat.out_tree.unflatten([x.aval for x in results])
            raise TypeError(
                f"{here()}: grad is only defined for scalar-output functions, but {flat.name} returned {found}. "
                "Sum the result, use jax.jacobian, or pass has_aux=True for extra results."
            )
        check_reverse_outputs("grad", results, flat.out_tree, holomorphic)
        (value,) = map(renewed, results)
        cotangents = linear.backward(residuals, [scalar_like(1, value.dtype, value.weak_type)])
        gradient = in_tree.unflatten(map(for_user, cotangents))
        return (value, flat.aux) if has_aux else value, gradient[0] if hasattr(argnums, "__index__") else gradient

    return looks_like(fun, evaluated)


def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Any = (),
) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar function `fun` with respect to the arguments at `argnums`."""
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int, reduce_axes)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return looks_like(fun, gradient)
