"""`checkify`: an interpreter that passes each operation on, and gathers the outcomes of checks along the way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.functions import trace_tree
from jiffy._engine.base import dtypes
from jiffy._engine.base.lists import flagged, merge, split, unflagged
from jiffy._engine.base.sizes import Shape
from jiffy._engine.core.array import Array
from jiffy._engine.core.jaxpr import ClosedJaxpr, call, subprograms
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Params, Primitive, Trace, state, use_trace
from jiffy._engine.kernel.forms import View, Writer
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.calls import control
from jiffy._engine.primitives.indices.index_layout import gather_layout, scatter_layout
from jiffy._engine.primitives.indices.positions import position, position_p
from jiffy._engine.transforms.control.selected import selected_p
from jiffy._engine.transforms.control.stand_ins import run_strictly
from jiffy._engine.trees.flattening import tree_flatten, tree_map, tree_structure
from jiffy._engine.trees.structure import PyTreeDef
from jiffy._recipes import pickled_as_call
from jiffy.experimental.checkify import _errors as errors
from jiffy.experimental.checkify._errors import Error, ErrorCategory, failure, init_error

Categories = frozenset[ErrorCategory]
Checked = tuple[Any, Error]

_CHOOSERS = frozenset(
    "clamp convert_element_type imag max min real reduce_max reduce_min sort split stop_gradient top_k".split()
)


def _window_corners(name: str, args: Sequence[Array], params: Params) -> Iterator[tuple[int, Array, int]]:
    """For an indexing operation: each indexed axis, the indices along it, and the largest that fits."""
    if name in ("dynamic_slice", "dynamic_update_slice"):
        sizes = params["slice_sizes"] if name == "dynamic_slice" else args[1].shape
        for axis, (start, size) in enumerate(zip(args[len(args) - len(sizes) :], sizes)):
            yield axis, start, args[0].shape[axis] - size
    elif name == "gather" or name.startswith("scatter"):
        shapes, numbers = [arg.shape for arg in args], params["dimension_numbers"]
        if name == "gather":
            layout = gather_layout(*shapes, numbers, params["slice_sizes"])
        else:
            layout = scatter_layout(*shapes, numbers)
        for column, (axis, room) in enumerate(zip(layout.numbers.start_index_map, layout.room)):
            yield axis, args[1][..., column], room


def _strays(indices: Array, outside: Array, shape: Shape, axis: int, from_end: bool = False) -> Error:
    """A failure that names the first of the indices that is outside, and its position too if it counts from the end."""
    first = indices.ravel()[outside.argmax()]
    message = f"out-of-bounds index {{}} on axis {axis} with size {shape[axis]}, in an array of shape {shape}"
    if not from_end:
        return failure(errors.OOBError, outside.any(), message, first)
    from_start = position(first, shape, axis, True)
    return failure(errors.OOBError, outside.any(), message + ": from the start, that is index {}", first, from_start)


def _given_indices(index: Array, shape: Shape, axis: int, window: int, from_end: bool) -> Error:
    start = position(index, shape, axis, from_end)
    outside = (start < 0) | (start > shape[axis] - window)
    if not from_end:
        return _strays(index, outside, shape, axis)
    return _strays(index, outside & (index >= 0), shape, axis) + _strays(index, outside, shape, axis, True)


def _has_nan(arrays: Sequence[Array]) -> Array:
    found = [jnp.isnan(x).any() for x in arrays if dtypes.is_inexact(x.dtype)]
    return functools.reduce(jnp.logical_or, found) if found else jnp.asarray(False)


def _passes_values_on(primitive: Primitive) -> bool:
    """Whether it moves or chooses elements, and so is not to blame for a NaN that it was given."""
    form = primitive.form
    return isinstance(form, (View, Writer)) or not getattr(form, "computes", True) or primitive.name in _CHOOSERS


def _automatic(primitive: Primitive, args: Sequence[Array], params: Params, result: Any, wanted: Categories) -> Error:
    found = init_error
    if errors.OOBError in wanted:
        if primitive is position_p and args[0].size:
            found += _given_indices(args[0], **params)
        for axis, indices, room in _window_corners(primitive.name, args, params):
            if indices.size:
                found += _strays(indices, (indices < 0) | (indices > room), args[0].shape, axis)
    if errors.DivisionByZeroError in wanted and primitive.name == "div":
        found += failure(errors.DivisionByZeroError, jnp.any(args[1] == 0), "division by zero")
    if errors.NaNError in wanted:
        for array in result if primitive.multiple_results else [result]:
            if dtypes.is_inexact(array.dtype):
                is_new = _has_nan([array]) & ~_has_nan(args) if _passes_values_on(primitive) else _has_nan([array])
                found += failure(errors.NaNError, is_new, f"nan generated by primitive: {primitive}")
    return found


class _CheckTrace(Trace):
    __slots__ = ("wanted", "found")

    def __init__(self, wanted: Categories) -> None:
        self.parent, self.wanted = state.trace, wanted
        self.found: list[Error] = []

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        with use_trace(self.parent):
            if primitive in _RULES:
                result, error = _RULES[primitive](self.wanted, *args, **params)
            elif any(subprograms(params)) and primitive.expand is not None:
                result, error = _run(self.wanted, functools.partial(primitive.expand, **params), *args)
            else:
                result = primitive.bind(*args, **params)
                error = _automatic(primitive, args, params, result, self.wanted)
        self.found.append(error)
        return result


def _run(wanted: Categories, function: Callable[..., Any], *args: Any) -> Checked:
    trace = _CheckTrace(wanted)
    with use_trace(trace):
        result = function(*args)
    sites = [site for error in trace.found for site in error.sites]
    return result, Error(sites, [outcome for error in trace.found for outcome in error.outcomes])


class _Checking:
    """A flat function traced once with its checks, so that the structure of its error is known before it runs."""

    treedef: PyTreeDef

    def __init__(self, wanted: Categories, function: Callable[..., Any], avals: Sequence[Any]) -> None:
        def flat(*args: Array) -> list[Array]:
            leaves, self.treedef = tree_flatten(_run(wanted, function, *args))
            return leaves

        self.program = trace_flat(flat, avals)

    @staticmethod
    def of(wanted: Categories, program: ClosedJaxpr) -> _Checking:
        function = functools.partial(call, program)
        return program.derived(("checkify", wanted), lambda: _Checking(wanted, function, program.in_avals))

    def __call__(self, *args: Array) -> Checked:
        return self.treedef.unflatten(call(self.program, *args))

    def passed(self) -> Error:
        """An error of the same structure in which nothing failed."""
        return tree_map(zeros, self.treedef.unflatten(self.program.out_avals)[1])


def _earliest(old: Error, new: Error) -> Error:
    failed = functools.reduce(jnp.logical_or, [outcome[0].any() for outcome in old.outcomes], False)
    return tree_map(lambda a, b: jnp.where(failed, a, b), old, new)


def _check(wanted: Categories, *values: Array, treedef: PyTreeDef, debug: bool) -> Checked:
    error = treedef.unflatten(values)
    kept = [index for index, site in enumerate(error.sites) if site.category in wanted]
    return [], Error([error.sites[index] for index in kept], [error.outcomes[index] for index in kept])


def _call(primitive: Primitive, wanted: Categories, *args: Array, jaxpr: ClosedJaxpr, **params: Any) -> Checked:
    checking = _Checking.of(wanted, jaxpr)
    return checking.treedef.unflatten(primitive.bind(*args, jaxpr=checking.program, **params))


def _custom_call(wanted: Categories, *args: Array, call_jaxpr: Any, rule: Any) -> Checked:
    """The results keep their custom derivative, so the checks come from a second, undifferentiated evaluation."""

    def unchecked(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *inputs: _run(frozenset(), function, *inputs)[0]

    function = control.as_function(call_jaxpr)
    results = control.custom_jvp_call_p.bind(*args, call_jaxpr=unchecked(function), rule=unchecked(rule))
    return results, _run(wanted, function, *map(lax.stop_gradient, args))[1]


def _cond(wanted: Categories, index: Array, *args: Array, branches: Sequence[ClosedJaxpr]) -> Checked:
    checking = [_Checking.of(wanted, branch) for branch in branches]

    def branch(taken: int) -> Checked:
        results, error = checking[taken](*args)
        return results, sum((error if n == taken else other.passed() for n, other in enumerate(checking)), init_error)

    return lax.switch(index, [functools.partial(branch, n) for n in range(len(branches))])


def _scan(
    wanted: Categories, *args: Array, jaxpr: ClosedJaxpr, length: int, reverse: bool, num_consts: int, num_carry: int
) -> Checked:
    consts, init, xs = split(args, num_consts, num_carry)
    body = _Checking.of(wanted, jaxpr)

    def step(carry: Checked, row: list[Array]) -> tuple[Checked, list[Array]]:
        results, error = body(*consts, *carry[0], *row)
        return (results[:num_carry], _earliest(carry[1], error)), results[num_carry:]

    (final, error), ys = lax.scan(step, (init, body.passed()), xs, length, reverse)
    return final + ys, error


def _while(
    wanted: Categories,
    *args: Array,
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> Checked:
    cond_consts, body_consts, init = split(args, cond_nconsts, body_nconsts)
    test, body = _Checking.of(wanted, cond_jaxpr), _Checking.of(wanted, body_jaxpr)

    def step(carry: tuple[Any, list[Array], Error]) -> tuple[Any, list[Array], Error]:
        values, in_body = body(*body_consts, *carry[1])
        (again,), in_test = test(*cond_consts, *values)
        return again, values, _earliest(carry[2], in_body + in_test)

    (enter,), before = test(*cond_consts, *init)
    _, final, inside = lax.while_loop(lambda carry: carry[0], step, (enter, init, body.passed() + test.passed()))
    return final, before + inside


def _selected(wanted: Categories, *args: Array, **params: Any) -> Checked:
    """Any operation may fail a check, so none may see the values of an example that skips it."""
    return _run(wanted, functools.partial(run_strictly, **params), *args)


_RULES: dict[Primitive, Callable[..., Checked]] = {
    errors.check_p: _check,
    control.jit_p: functools.partial(_call, control.jit_p),
    control.checkpoint_p: functools.partial(_call, control.checkpoint_p),
    control.custom_jvp_call_p: _custom_call,
    control.cond_p: _cond,
    control.scan_p: _scan,
    control.while_p: _while,
    selected_p: _selected,
}


@pickled_as_call
def checkify(f: Callable[..., Any], errors: Categories = errors.user_checks) -> Callable[..., tuple[Error, Any]]:
    """`f` as a function that returns `(error, result)` and raises nothing. `errors` chooses what is checked."""

    @functools.wraps(f, updated=())
    def checked(*args: Any, **kwargs: Any) -> tuple[Error, Any]:
        # Traced first, so that other transformations inside `f` are done with, and no eager shortcut hides an index.
        leaves, treedef = tree_flatten((args, kwargs))
        traced = [isinstance(leaf, Array) for leaf in leaves]
        arrays, others = flagged(traced, leaves), unflagged(traced, leaves)

        def of_arrays(*inputs: Array) -> Any:
            positional, keywords = treedef.unflatten(merge(traced, inputs, others))
            return f(*positional, **keywords)

        program, out_tree = trace_tree(of_arrays, tree_structure(arrays), [array.aval for array in arrays])
        results, error = _run(frozenset(errors), call, program, *arrays)
        return error, out_tree.unflatten(results)

    return checked
