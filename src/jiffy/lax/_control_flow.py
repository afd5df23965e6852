"""Structured control flow: loops and branches that stay loops and branches when compiled."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.api.functions import as_arrays, check_callable, differences, flatten_arrays, name_of, trace_tree
from jiffy._engine.api.leaks import leak_checked, watch
from jiffy._engine.api.refs.passing import closing_over_refs
from jiffy._engine.api.refs.ref import Ref, any_refs
from jiffy._engine.api.surroundings import traced_once
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.sizes import as_size, maybe_at_most
from jiffy._engine.base.source import api_boundary, here
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import as_array, is_array_like
from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import Tracer, concrete_value, require_concrete
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.calls.control import (
    bind_scan,
    bind_while,
    cond_p,
    optimization_barrier_p,
    row,
    scan_p,
    while_p,
)
from jiffy._engine.transforms.control.cond import sharing_inputs
from jiffy._engine.trees.flattening import tree_flatten, tree_map
from jiffy._engine.trees.structure import PyTreeDef, leaf_paths

__all__ = [
    "cond", "cond_p", "fori_loop", "optimization_barrier", "optimization_barrier_p", "scan", "scan_p", "switch",
    "while_loop", "while_p",
]  # fmt: skip

_NOT_GIVEN: Any = object()


class _Loop(NamedTuple):
    """How errors speak of a loop. A fori_loop's carry is a pair of the counter and what the user sees."""

    kind: str
    body: Callable[..., Any]

    def visible(self, tree: PyTreeDef, avals: Sequence[ShapedArray]) -> tuple[PyTreeDef, Sequence[ShapedArray]]:
        return (tree.children()[1], avals[1:]) if self.kind == "fori_loop" else (tree, avals)

    def carry_paths(self, tree: PyTreeDef) -> list[str]:
        counter = ["the loop's index"] * (self.kind == "fori_loop")
        return counter + ["carry" + path for path in leaf_paths(self.visible(tree, [])[0])]


@leak_checked
def _trace_loop(
    loop: _Loop, step: Callable[..., tuple[Any, list[Array]]], init: Any, extra: Sequence[ShapedArray] = ()
) -> tuple[ClosedJaxpr, list[Array], PyTreeDef]:
    """Trace `step(carry, *extra) -> (carry, more results)`, and check that the carry keeps its type.

    A weakly typed initial value, such as 0, first takes on the dtype that the body gives it.
    """
    leaves, tree = tree_flatten(init)
    carry, out_tree, name = as_arrays(leaves, lambda: loop.carry_paths(tree)), tree, name_of(loop.body)

    def flat(*leaves: Array) -> list[Array]:
        nonlocal out_tree
        watch()
        result, more = step(tree.unflatten(leaves[: len(carry)]), *leaves[len(carry) :])
        results, out_tree = tree_flatten(result)
        return as_arrays(results, lambda: loop.carry_paths(out_tree)) + more

    def trace() -> tuple[ClosedJaxpr, PyTreeDef]:
        return trace_flat(flat, [*avals, *extra], name, lambda: loop.carry_paths(tree) + ["xs"] * len(extra)), out_tree

    while True:
        avals = [x.aval for x in carry]
        program, out_tree = traced_once(loop.body, (tree, *avals), trace) if loop.kind == "while_loop" else trace()
        promoted = list(map(_promoted, carry, program.out_avals)) if out_tree == tree else carry
        if all(map(operator.is_, promoted, carry)):
            break
        carry = promoted
    before, after = loop.visible(tree, avals), loop.visible(out_tree, program.out_avals)
    if problem := differences("carry", before, after, "{} going in but {} coming out"):
        raise TypeError(f"{here()}: the carry of a {loop.kind} must keep its type, but in {name}, {problem}.")
    return program, carry, tree


def _promoted(x: Array, after: ShapedArray) -> Array:
    if not x.weak_type or (x.dtype == after.dtype and after.weak_type) or dtypes.kind(after.dtype) in "k0":
        return x
    dtype, weak = (x.dtype, False) if x.dtype == after.dtype else dtypes.promote(x, after)
    return el.convert(x, dtype, weak) if x.dtype != dtype else x


def _scan_length(xs: Sequence[Array], tree: PyTreeDef, length: Any) -> int:
    length = require_concrete(length, "The length of a scan is part of its results' shapes.")
    lengths = {x.shape[:1] for x in xs} | (set() if length is None else {(as_size(length),)})
    if len(lengths) == 1 and () not in lengths and maybe_at_most(0, min(lengths)[0]):
        return lengths.pop()[0]
    found = [f"xs{path} is {x.aval.str_short()}" for path, x in zip(leaf_paths(tree), xs)] + [f"length is {length}"]
    raise ValueError(f"{here()}: scan needs one length, from `length` or the leading axes, but {', '.join(found)}.")


@api_boundary
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Any, Any]:
    """Loop `carry, y = f(carry, x)` over the leading axis of `xs`, giving the last carry and the stacked `y`s.

    `unroll` changes no result, and a native loop has no overhead for it to remove.
    """
    check_callable(f, "scan")
    if any_refs(tree_flatten(xs)[0]):
        f, xs = _stepping_through_refs(f, xs)
    return _scan(_Loop("scan", f), f, init, xs, length, reverse, unroll)


def _stepping_through_refs(f: Callable[[Any, Any], Any], xs: Any) -> tuple[Callable[[Any, Any], Any], Any]:
    """The same scan over row numbers in place of Refs. Each step gets a Ref to its row."""
    leaves, tree = tree_flatten(xs)

    def body(carry: Any, x: Any) -> Any:
        given = zip(leaves, tree_flatten(x)[0])
        return f(carry, tree.unflatten([leaf.at[row] if type(leaf) is Ref else row for leaf, row in given]))

    body.__name__ = name_of(f)
    return body, tree.unflatten([views.iota(dtypes.int32, (len(x),), 0) if type(x) is Ref else x for x in leaves])


def _scan(loop: _Loop, f: Callable[..., Any], init: Any, xs: Any, length: Any, reverse: bool, unroll: int) -> Any:
    if operator.index(require_concrete(unroll, "unroll must be known while tracing.")) < 0:
        raise ValueError(f"{here()}: unroll must not be negative, but is {unroll}.")
    rows, xs_tree = flatten_arrays(xs, "xs")
    length = _scan_length(rows, xs_tree, length)
    y_tree: Any = None

    def step(carry: Any, *x: Array) -> tuple[Any, list[Array]]:
        nonlocal y_tree
        result = f(carry, xs_tree.unflatten(x))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(f"{here()}: the body of a scan must return a pair (carry, y), but returned {result!r}.")
        ys, y_tree = flatten_arrays(result[1], "y")
        return result[0], ys

    if settings.disable_jit and length:
        carry, steps = tree_map(as_array, init), []
        for n in range(length)[:: -1 if reverse else 1]:
            carry, ys = step(carry, *(row(x, as_array(n)) for x in rows))
            steps.append([views.reshape(y, (1, *y.shape)) for y in ys])
        return carry, y_tree.unflatten([views.concatenate(ys, 0) for ys in zip(*steps[:: -1 if reverse else 1])])
    row_avals = [x.aval.without_axis(0) for x in rows]
    program, carry, tree = _trace_loop(loop, step, init, row_avals)
    results = bind_scan(*hoist_constants(program), carry, rows, length=length, reverse=bool(reverse))
    return tree.unflatten(results[: len(carry)]), y_tree.unflatten(results[len(carry) :])


@api_boundary
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Repeat `val = body_fun(val)` while `cond_fun(val)`. It is differentiable in both modes."""
    check_callable(cond_fun, "while_loop")
    check_callable(body_fun, "while_loop")
    return _while_loop(_Loop("while_loop", body_fun), cond_fun, body_fun, init_val)


def _while_loop(loop: _Loop, cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    if settings.disable_jit:
        value = tree_map(as_array, init_val)
        while (running := concrete_value(cond_fun(value))) is not None:
            if not running:
                return value
            value = tree_map(as_array, body_fun(value))
        init_val = value
    body, carry, tree = _trace_loop(loop, lambda value: (body_fun(value), []), init_val)
    signature = tree_flatten((init_val,))[1], tuple(body.in_avals)
    test, test_tree = traced_once(cond_fun, ("test", signature), lambda: trace_tree(cond_fun, *signature))
    if test_tree.num_nodes != 1 or [(aval.shape, aval.dtype) for aval in test.out_avals] != [((), dtypes.bool_)]:
        found = test_tree.unflatten(test.out_avals)
        raise TypeError(f"{here()}: the test of a while_loop must return a boolean scalar, but returned {found}.")
    return tree.unflatten(bind_while(test, body, carry))


@api_boundary
def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """Repeat `val = body_fun(i, val)` for `i` from `lower` up to `upper`. The bounds may be traced."""
    check_callable(body_fun, "fori_loop")
    lower, upper = as_array(lower), as_array(upper)
    if not all(dtypes.kind(x.dtype) in "iuf" and not x.shape for x in (lower, upper)):
        raise TypeError(f"{here()}: fori_loop's bounds must be real scalars, but are {lower.aval} and {upper.aval}.")
    if dtypes.is_integer(lower.dtype) != dtypes.is_integer(upper.dtype):
        problem = f"must be both integers or both floats, but are {lower.aval} and {upper.aval}"
        raise TypeError(f"{here()}: fori_loop's bounds {problem}.")
    dtype, weak = dtypes.promote(lower, upper)
    first, stop = concrete_value(lower), concrete_value(upper)
    lower, upper = el.convert(lower, dtype, weak), el.convert(upper, dtype, weak)

    def step(counted: tuple[Array, Any]) -> tuple[Array, Any]:
        return el.add(counted[0], 1), body_fun(*counted)

    loop = _Loop("fori_loop", body_fun)
    if first is not None and stop is not None:
        trips = max(int(stop) - int(first), 0)
        # Known bounds count as Python integers do.
        if dtypes.is_integer(dtype) and max(abs(int(first)), abs(int(stop))) < 2**31:
            lower = as_array(int(first))
        return _scan(loop, lambda c, _: (step(c), None), (lower, init_val), None, trips, False, unroll or 1)[0][1]
    if unroll not in (None, False, 1):
        raise ValueError(f"{here()}: fori_loop can take `unroll` only if its bounds are known while tracing.")
    return _while_loop(loop, lambda counted: el.lt(counted[0], upper), step, (lower, init_val))[1]


def _branch(
    index: Array, branches: Sequence[Callable[..., Any]], names: Sequence[str], operands: tuple[Any, ...]
) -> Any:
    for branch in branches:
        check_callable(branch, "cond or switch")
    if settings.disable_jit and (known := concrete_value(index)) is not None:
        return branches[int(known)](*operands)
    if any_refs(tree_flatten(operands)[0]):
        operands, restored = closing_over_refs(operands)
        branches = [lambda *given, branch=branch: branch(*restored(given)) for branch in branches]
    inputs, in_tree = flatten_arrays(operands, "operands")
    programs, trees = zip(*(trace_tree(branch, in_tree, [x.aval for x in inputs]) for branch in branches))
    for program, tree, name in zip(programs, trees, names):
        words = f"{{}} from {names[0]} but {{}} from {name}"
        if problem := differences("result", (trees[0], programs[0].out_avals), (tree, program.out_avals), words):
            raise TypeError(f"{here()}: all branches must return the same types, but {problem}.")
    if not isinstance(index, Tracer):  # Nothing is being staged, so transformations need only see the branch taken.
        return trees[0].unflatten(map(renewed, cond_p.impl(index, *inputs, branches=programs)))
    opened, consts = zip(*map(hoist_constants, programs))
    # Branches that close over the same array share an operand, which lets one update in place what another passes on.
    distinct = list({id(x): x for captured in consts for x in captured}.values())
    return trees[0].unflatten(cond_p.bind(index, *distinct, *inputs, branches=sharing_inputs(opened, consts, distinct)))


def _operands(operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    if operand is not _NOT_GIVEN and operands:
        raise TypeError(f"{here()}: pass the operands by position or as operand=, not both.")
    return operands if operand is _NOT_GIVEN else (operand,)


@api_boundary
def cond(pred: Any, true_fun: Any, false_fun: Any, *operands: Any, operand: Any = _NOT_GIVEN) -> Any:
    """`true_fun(*operands)` if `pred`, else `false_fun(*operands)`. Only one runs, unless `vmap` batches `pred`."""
    if len(operands) == 2 and callable(false_fun) and callable(operands[1]) and not callable(true_fun):
        # The old form: cond(pred, true_operand, true_fun, false_operand, false_fun).
        return cond(pred, lambda: false_fun(true_fun), lambda: operands[1](operands[0]))
    if not is_array_like(pred) or (pred := as_array(pred)).shape or dtypes.kind(pred.dtype) not in "biuf":
        raise TypeError(f"{here()}: cond's predicate must be a boolean or number scalar, but got {pred!r}.")
    index = el.convert(el.convert(pred, dtypes.bool_), dtypes.int32)
    return _branch(index, (false_fun, true_fun), ("false_fun", "true_fun"), _operands(operands, operand))


@api_boundary
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, operand: Any = _NOT_GIVEN) -> Any:
    """`branches[index](*operands)`, with the index clamped into range."""
    index, branches = as_array(index), tuple(branches)
    if index.shape or not dtypes.is_integer(index.dtype):
        raise TypeError(f"{here()}: switch's index must be an integer scalar, but got {index.aval}.")
    if not branches:
        raise ValueError(f"{here()}: switch needs at least one branch.")
    index = el.convert(el.clamp(0, index, min(len(branches) - 1, dtypes.highest(index.dtype))), dtypes.int32)
    names = [f"branch {n}" for n in range(len(branches))]
    return _branch(index, branches, names, _operands(operands, operand))


def optimization_barrier(operand: Any, /) -> Any:
    """Return `operand`, and keep the compiler from merging or fusing work across this point."""
    leaves, tree = flatten_arrays(operand, "operand")
    return tree.unflatten(optimization_barrier_p.bind(*leaves))
