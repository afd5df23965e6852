"""`sparsify`: an interpreter in which a tracer of a dense type stands for a sparse array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from jiffy import lax
from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.api.derivatives.remat import checkpoint
from jiffy._engine.api.functions import trace_tree
from jiffy._engine.base import here
from jiffy._engine.base.lists import flagged, merge, split, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive, state
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.tracing import Trace, Tracer, use_trace
from jiffy._engine.primitives.calls import control
from jiffy._engine.trees.flattening import tree_flatten, tree_leaves, tree_map, tree_structure
from jiffy._recipes import pickled_as_call
from jiffy.experimental.sparse import _rules
from jiffy.experimental.sparse._formats import Batched
from jiffy.experimental.sparse._indices import stretched


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Batched)


class SparseTracer(Tracer):
    """What a function sees in place of a sparse array, under `sparsify(f, use_tracer=True)`."""

    __slots__ = ("_sparse",)

    def __init__(self, trace: Trace, mat: Batched) -> None:
        self._sparse = mat._checked()
        super().__init__(trace, self._sparse._aval)


class _SparseTrace(Trace):
    __slots__ = ()

    def __init__(self) -> None:
        self.parent = state.trace

    def wrap(self, x: Any) -> Any:
        return SparseTracer(self, x) if _is_sparse(x) else x

    def unwrap(self, x: Any) -> Any:
        return x._sparse if type(x) is SparseTracer and x._trace is self else x

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        values = list(map(self.unwrap, args))
        with use_trace(self.parent):
            if not any(map(_is_sparse, values)):
                return primitive.bind(*args, **params)
            holder = _HOLDERS.get(primitive)
            result = holder(*values, **params) if holder else _rules.apply(primitive, values, params)
        return list(map(self.wrap, result)) if primitive.multiple_results else self.wrap(result)


def _run(function: Callable[..., Any], *args: Any) -> Any:
    trace = _SparseTrace()
    with use_trace(trace):
        result = function(*tree_map(trace.wrap, args, is_leaf=_is_sparse))
    return tree_map(trace.unwrap, result, is_leaf=_is_sparse)


def _on_sparse(program: ClosedJaxpr) -> Callable[..., list[Any]]:
    return partial(_run, partial(call, program))


def _promising_nothing(values: Sequence[Any]) -> list[Any]:
    """The flags are part of a pytree's structure, which must be the same at each step and in each branch."""
    return [x._with(indices_sorted=False, unique_indices=False) if _is_sparse(x) else x for x in values]


def _next_carry(values: Sequence[Any], init: Sequence[Any]) -> list[Any]:
    return _promising_nothing(
        [x.todense() if _is_sparse(x) and not _is_sparse(x0) else x for x, x0 in zip(values, init)]
    )


def _jit(*args: Any, jaxpr: ClosedJaxpr, **_: Any) -> list[Any]:
    return jaxpr.derived("sparsify", lambda: jit(_on_sparse(jaxpr)))(*args)


def _checkpoint(*args: Any, jaxpr: ClosedJaxpr, prevent_cse: bool, policy: Any, **_: Any) -> list[Any]:
    return checkpoint(_on_sparse(jaxpr), prevent_cse=prevent_cse, policy=policy)(*args)


def _no_derivative(*args: Any) -> NoReturn:
    raise NotImplementedError(f"{here()}: jiffy does not support a custom derivative of sparse arguments in sparsify.")


def _custom_call(*args: Any, call_jaxpr: Any, rule: Any) -> list[Any]:
    """The rule's tangents need not have the results' entries. It cannot be used, and must not be passed over."""
    results, tree = tree_flatten(_run(control.as_function(call_jaxpr), *args))
    guarded = control.custom_jvp_call_p.bind(
        *results, *tree_leaves(args), call_jaxpr=lambda *xs: list(xs[: len(results)]), rule=_no_derivative
    )
    return tree.unflatten(guarded)


def _cond(index: Array, *args: Any, branches: Sequence[ClosedJaxpr]) -> list[Any]:
    return lax.switch(index, [lambda b=b: _promising_nothing(_on_sparse(b)(*args)) for b in branches])


def _while(*args: Any, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int) -> Any:
    cond_consts, body_consts, init = split(args, cond_nconsts, body_nconsts)

    def test(carry: list[Any]) -> Array:
        (again,) = _on_sparse(cond_jaxpr)(*cond_consts, *carry)
        return again.todense() if _is_sparse(again) else again

    def step(carry: list[Any]) -> list[Any]:
        return _next_carry(_on_sparse(body_jaxpr)(*body_consts, *carry), init)

    return lax.while_loop(test, step, _promising_nothing(init))


def _scan(*args: Any, jaxpr: ClosedJaxpr, length: int, reverse: bool, num_consts: int, num_carry: int) -> list[Any]:
    consts, init, xs = split(args, num_consts, num_carry)
    if any(_is_sparse(x) and not x.n_batch for x in xs):
        raise NotImplementedError(f"{here()}: scan can go only along a batch axis of a sparse array. See n_batch.")

    def step(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        carry, ys = split(_on_sparse(jaxpr)(*consts, *carry, *rows), num_carry)
        return _next_carry(carry, init), ys

    # A scan adds and removes an axis of the arrays, and knows nothing of the shapes.
    xs = [x._map(lambda a: stretched(a, [length]), x.shape[1:]) if _is_sparse(x) else x for x in xs]
    final, ys = lax.scan(step, _promising_nothing(init), xs, length, reverse)
    return final + [y._with(shape=(length, *y.shape)) if _is_sparse(y) else y for y in ys]


_HOLDERS: dict[Primitive, Callable[..., list[Any]]] = {
    control.jit_p: _jit,
    control.checkpoint_p: _checkpoint,
    control.custom_jvp_call_p: _custom_call,
    control.cond_p: _cond,
    control.while_p: _while,
    control.scan_p: _scan,
}


@pickled_as_call
def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., Any]:
    """`f`, which was written for dense arrays, as a function that also takes `BCOO` and `BCSR` arguments.

    It is traced on dense types first, or with `use_tracer` run directly, in which case it may branch on dense values.
    """

    @functools.wraps(f, updated=())
    def sparsified(*args: Any, **kwargs: Any) -> Any:
        if use_tracer:
            return _run(lambda positional, keywords: f(*positional, **keywords), args, kwargs)
        leaves, tree = tree_flatten((args, kwargs), _is_sparse)
        traced = [isinstance(leaf, Array | Batched) for leaf in leaves]
        arrays, others = flagged(traced, leaves), unflagged(traced, leaves)

        def of_arrays(*inputs: Array) -> Any:
            positional, keywords = tree.unflatten(merge(traced, inputs, others))
            return f(*positional, **keywords)

        avals = [x._checked()._aval if _is_sparse(x) else x.aval for x in arrays]
        program, out_tree = trace_tree(of_arrays, tree_structure([0] * len(avals)), avals)
        return out_tree.unflatten(_on_sparse(program)(*arrays))

    return sparsified
