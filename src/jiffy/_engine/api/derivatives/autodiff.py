"""`grad` and its relatives. Reverse mode is forward mode, partial evaluation and transposition."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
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
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import dtypes, flagged, here
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray, as_array, state
from jiffy._engine.core.jaxpr import Jaxpr, call, live_equations
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.tracing import UndefinedPrimal, Zero, use_trace
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.across_devices import replication
from jiffy._engine.primitives.across_devices.replication import Action
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import instantiate, scalar_like, zeros
from jiffy._engine.primitives.calls.control import check_operands
from jiffy._engine.transforms.derivatives.jvp import JVPTrace, JVPTracer, jvp_flat, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, partial_eval_flat
from jiffy._engine.transforms.derivatives.transpose import backward_pass
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.registry import Partial
from jiffy._engine.trees.structure import PyTreeDef, leaf_paths

Paths = Callable[[], list[str]]  # The leaves' names, which only an error needs.


class _Differentiated(Flat):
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


def for_user(tangent: Any) -> Any:
    if type(tangent) is Zero and tangent.aval.dtype == dtypes.float0:
        return np.zeros(tangent.aval.shape, dtypes.float0)
    return renewed(instantiate(tangent))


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
    inputs, in_tree = flatten_arrays(tuple(primals), "primals")
    shapes_differ = [np.shape(t) for t in tree_flatten(tangents)[0]] != [x.shape for x in inputs]
    error = ValueError if shapes_differ and tree_flatten(tuple(tangents))[1] == in_tree else TypeError
    directions = _from_user(tuple(tangents), in_tree, [x.aval for x in inputs], "tangents", error)
    flat = _Differentiated(fun, in_tree, has_aux)
    results, derivatives = jvp_flat(flat, inputs, directions)
    pair = flat.out_tree.unflatten(map(renewed, results)), flat.out_tree.unflatten(map(for_user, derivatives))
    return (*pair, flat.aux) if has_aux else pair


class Linear:
    """The linear map from a function's input tangents to its output tangents. Its residuals are kept apart."""

    def __init__(self, jaxpr: Jaxpr, nonzero_outputs: list[bool], out_avals: list[ShapedArray]) -> None:
        self.jaxpr, self.nonzero_outputs, self.out_avals = jaxpr, nonzero_outputs, out_avals
        self.in_avals = [var.aval for var in jaxpr.invars]

    def forward(self, residuals: Sequence[Array], tangents: Sequence[Any]) -> list[Any]:
        results = call(self._program(residuals), *map(instantiate, tangents))
        return with_zeros(self.nonzero_outputs, results, list(map(Zero, self.out_avals)))

    def backward(self, residuals: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
        inputs = list(map(UndefinedPrimal, self.in_avals))
        program, cotangents = self._program(residuals), flagged(self.nonzero_outputs, cotangents)
        return backward_pass(program, inputs, cotangents, keeps_wide=True)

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


@api_boundary
def _pull_back(linear: Linear, in_tree: PyTreeDef, out_tree: PyTreeDef, residuals: Any, *cotangent: Any) -> Any:
    if len(cotangent) != 1:
        raise TypeError(
            f"{here()}: a vjp function takes one argument, shaped like the result, but got {len(cotangent)}."
        )
    leaves, tree = tree_flatten(cotangent[0])
    if tree == out_tree:  # The cotangent of an integer result carries nothing, so any stand-in will do.
        ignored = (
            None if dtypes.is_inexact(a.dtype) else for_user(Zero(a.to_tangent_aval())) for a in linear.out_avals
        )
        cotangent = (tree.unflatten([leaf if zero is None else zero for leaf, zero in zip(leaves, ignored)]),)
    cotangents = _from_user(cotangent[0], out_tree, linear.out_avals, "the cotangent", ValueError)
    return in_tree.unflatten(map(for_user, linear.backward(residuals, cotangents)))


@leak_checked
def _with_linear_map(apply: Callable[..., Any], fun: Callable[..., Any], primals: Any, has_aux: bool) -> Any:
    inputs, in_tree = flatten_arrays(primals, "primals")
    flat = _Differentiated(fun, in_tree, has_aux)
    results, linear, residuals = linearize_flat(flat, inputs)
    derivative = Partial(partial(apply, linear, in_tree, flat.out_tree), list(map(renewed, residuals)))
    pair = flat.out_tree.unflatten(map(renewed, results)), derivative
    return (*pair, flat.aux) if has_aux else pair


@api_boundary
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)` and a function that gives its derivative in any direction, without running `fun` again."""
    check_callable(fun, "linearize")
    return _with_linear_map(_push_forward, fun, primals, has_aux)


def _refuse_reduce_axes(reduce_axes: Any) -> None:
    if reduce_axes:
        raise NotImplementedError("reduce_axes is not supported. Apply lax.psum to the result instead.")


@api_boundary
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Any = ()) -> Any:
    """`fun(*primals)` and a function from the result's cotangent to the primals', by reverse mode."""
    check_callable(fun, "vjp")
    _refuse_reduce_axes(reduce_axes)
    return _with_linear_map(_pull_back, fun, primals, has_aux)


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
        return in_tree.unflatten(
            [instantiate(Zero(a)) if type(x) is Zero else renewed(x) for x, a in zip(results, avals)]
        )

    likes = [x if isinstance(x, Array) else as_array(0) for x in leaves] if replication.device_axes() else []
    return Partial(transposed, program.consts, likes)


def _select_arguments(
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


def _check_kinds(name: str, role: str, values: Sequence[Array], paths: Paths, kinds: str, advice: str) -> None:
    for n, value in enumerate(values):
        if dtypes.kind(value.aval.dtype) not in kinds:
            wanted = {"c": "complex", "f": "real-valued", "fc": "real- or complex-valued"}[kinds]
            found = f"{paths()[n]} is {value.aval.str_short()}"
            raise TypeError(f"{here()}: {name} requires {wanted} {role}s, but {found}. {advice}")


def _check_reverse_inputs(name: str, inputs: Sequence[Array], paths: Paths, holomorphic: bool, allow_int: bool) -> None:
    if holomorphic:
        _check_kinds(name, "input", inputs, paths, "c", "holomorphic=True is for complex functions.")
    elif not allow_int:
        _check_kinds(name, "input", inputs, paths, "fc", "Use floats (1.0 rather than 1), or pass allow_int=True.")


def _check_reverse_outputs(name: str, results: Sequence[Array], tree: PyTreeDef, holomorphic: bool) -> None:
    advice = "A complex result needs holomorphic=True, and for anything else there is jax.vjp."
    kinds = "c" if holomorphic else "f"
    _check_kinds(name, "output", results, lambda: ["the result" + path for path in leaf_paths(tree)], kinds, advice)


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
        restricted, inputs, in_tree, paths = _select_arguments(fun, argnums, args, kwargs)
        _check_reverse_inputs("grad", inputs, paths, holomorphic, allow_int)
        flat = _Differentiated(restricted, in_tree, has_aux)
        results, linear, residuals = linearize_flat(flat, inputs)
        if flat.out_tree.num_nodes != 1 or len(results) != 1 or results[0].shape:
            found = flat.out_tree.unflatten([x.aval for x in results])
            raise TypeError(
                f"{here()}: grad is only defined for scalar-output functions, but {flat.name} returned {found}. "
                "Sum the result, use jax.jacobian, or pass has_aux=True for extra results."
            )
        _check_reverse_outputs("grad", results, flat.out_tree, holomorphic)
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


def _basis(values: Sequence[Array]) -> tuple[list[Array], list[tuple[int, int]]]:
    """Every unit direction in the space of these arrays, stacked first, and each array's range of directions."""
    stops = list(itertools.accumulate(x.size for x in values))
    ranges, total, basis = list(zip([0, *stops], stops)), sum(x.size for x in values), []
    for x, (start, _) in zip(values, ranges):
        rows, columns = (views.iota(dtypes.int32, (total, x.size), axis) for axis in (0, 1))
        basis.append(
            views.reshape(el.convert(el.eq(rows, el.add(columns, start)), x.dtype, x.weak_type), (total, *x.shape))
        )
    return basis, ranges


def _jacobian(in_tree: PyTreeDef, out_tree: PyTreeDef, argnums: Any, blocks: list[list[Array]]) -> Any:
    rows = [in_tree.unflatten(row) for row in blocks]
    return out_tree.unflatten([row[0] if hasattr(argnums, "__index__") else row for row in rows])


def jacfwd(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fun`, column by column, by forward mode."""
    check_callable(fun, "jacfwd")

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, inputs, in_tree, paths = _select_arguments(fun, argnums, args, kwargs)
        _check_kinds("jacfwd", "input", inputs, paths, "c" if holomorphic else "f", "See holomorphic=, or jax.jvp.")
        flat, (basis, ranges) = _Differentiated(restricted, in_tree, has_aux), _basis(inputs)
        results: list[Array] = []

        def column(*direction: Array) -> list[Any]:
            values, tangents = jvp_flat(flat, inputs, direction)
            results.extend(values)
            return [zeros(y.aval) if type(t) is Zero else t for y, t in zip(values, tangents)]

        columns = vmap(column, out_axes=-1, axis_size=sum(x.size for x in inputs))(*basis)
        if holomorphic:
            _check_reverse_outputs("jacfwd", results, flat.out_tree, holomorphic)
        blocks = [
            [views.reshape(views.slice_axis(c, y.ndim, *span), y.shape + x.shape) for x, span in zip(inputs, ranges)]
            for y, c in zip(results, columns)
        ]
        matrix = _jacobian(in_tree, flat.out_tree, argnums, blocks)
        return (matrix, flat.aux) if has_aux else matrix

    return looks_like(fun, jacobian)


def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fun`, row by row, by reverse mode."""
    check_callable(fun, "jacrev")

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, inputs, in_tree, paths = _select_arguments(fun, argnums, args, kwargs)
        _check_reverse_inputs("jacrev", inputs, paths, holomorphic, allow_int)
        flat = _Differentiated(restricted, in_tree, has_aux)
        results, linear, residuals = linearize_flat(flat, inputs)
        _check_reverse_outputs("jacrev", results, flat.out_tree, holomorphic)
        basis, ranges = _basis(results)
        pull = vmap(
            lambda *ct: list(map(instantiate, linear.backward(residuals, ct))), axis_size=sum(y.size for y in results)
        )
        rows = pull(*basis)
        blocks = [
            [views.reshape(views.slice_axis(r, 0, *span), y.shape + x.shape) for x, r in zip(inputs, rows)]
            for y, span in zip(results, ranges)
        ]
        matrix = _jacobian(in_tree, flat.out_tree, argnums, blocks)
        return (matrix, flat.aux) if has_aux else matrix

    return looks_like(fun, jacobian)


def hessian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fun`, by forward mode over reverse mode."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
