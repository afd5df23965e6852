"""Solvers that are differentiated through the equation they solve, and never through their own steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.api.derivatives.autodiff import linear_transpose, linearize
from jiffy._engine.base import fixed_point, here, split
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, ShapedArray
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import MappedAxis, Zero
from jiffy._engine.primitives.across_devices.replication import Action, marked
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import add_tangents, batch_at, instantiate, is_linear, zero_tangent
from jiffy._engine.primitives.calls.control import custom_jvp_call_p
from jiffy._engine.transforms.batching import Dim, are_batched, batch_program, first_if, holder_batch
from jiffy._engine.transforms.control.cond import sharing_inputs
from jiffy._engine.transforms.derivatives.jvp import jvp_flat, nonzero

FlatFunction = Callable[..., Sequence[Array]]


def _with_shared_closure(
    *functions: tuple[FlatFunction, Sequence[ShapedArray]],
) -> tuple[Sequence[ClosedJaxpr], list[Array]]:
    """Programs that each start with everything that any of these functions closes over, and those values."""
    programs, captured = zip(*[hoist_constants(trace_flat(function, avals)) for function, avals in functions])
    closure = list({id(x): x for values in captured for x in values}.values())
    return sharing_inputs(programs, captured, closure), closure


def _drift(equation: ClosedJaxpr, closure: Sequence[Array], tangents: Sequence[Any], x: Sequence[Array]) -> list[Any]:
    """Minus the change in `equation` at a fixed solution: what the solution's tangent has to make up for."""
    if not any(nonzero(tangents)):
        return list(map(zero_tangent, x))
    _, changes = jvp_flat(lambda *values: call(equation, *values, *x), closure, tangents)
    return [change if type(change) is Zero else el.neg(change) for change in changes]


def _solve_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[list[Array], list[Any]]:
    results, count = linear_solve_p.bind(*primals, **params), len(params["matvec"].outvars)
    closure, (closure_tangents, db) = primals[:-count], split(tangents, len(primals) - count)
    right = list(map(add_tangents, db, _drift(params["matvec"], closure, closure_tangents, results[:count])))
    dx: list[Array] = []
    if any(nonzero(right)):
        dx = linear_solve_p.bind(*closure, *marked(Action.LEAVE, list(map(instantiate, right)), results), **params)
        dx = marked(Action.ENTER, dx[:count], results)
    return results, dx + list(map(zero_tangent, results[len(dx) :]))


def _transposed(square: FlatFunction) -> FlatFunction:
    return lambda *cotangents: linear_transpose(lambda *xs: list(square(*xs)), *cotangents)(list(cotangents))


def _solve_transpose(
    cotangents: Sequence[Any],
    *args: Any,
    matvec: ClosedJaxpr,
    solve: ClosedJaxpr,
    transpose_solve: ClosedJaxpr | None,
    symmetric: bool,
) -> list[Any]:
    count = len(matvec.outvars)
    closure = args[:-count]
    if transpose_solve is None:
        raise TypeError(f"{here()}: reverse mode through custom_linear_solve needs transpose_solve or symmetric=True.")
    if any(map(is_linear, closure)):
        raise TypeError(f"{here()}: custom_linear_solve is linear in b alone, and cannot be transposed in the matrix.")

    def vecmat(*values: Array) -> Sequence[Array]:
        return _transposed(lambda *xs: call(matvec, *values[:-count], *xs))(*values[-count:])

    if not symmetric:
        matvec = matvec.derived("vecmat", lambda: trace_flat(vecmat, matvec.in_avals))
    right = map(instantiate, cotangents[:count])
    results = linear_solve_p.bind(
        *closure, *right, matvec=matvec, solve=transpose_solve, transpose_solve=solve, symmetric=symmetric
    )
    return [None] * len(closure) + results[:count]


def _solve_batch(
    axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], symmetric: bool, **programs: Any
) -> Any:
    count, given = len(programs["matvec"].outvars), {name: program for name, program in programs.items() if program}

    def batched(program: ClosedJaxpr, leaves: Sequence[bool]) -> tuple[ClosedJaxpr, Sequence[bool]]:
        forced = [*leaves, *[not axis.is_checked] * (len(program.outvars) - count)]
        return batch_program(program, axis, [*dims[:-count], *first_if(leaves)], forced)

    def spread(leaves: Sequence[bool]) -> list[bool]:
        return list(map(any, zip(*[batched(program, leaves)[1][:count] for program in given.values()])))

    # Along a checked axis, a leaf of the solution that is replicated must be known to be.
    leaves = fixed_point(are_batched(dims[-count:]), spread) if axis.is_checked else [True] * count
    found = {name: batched(program, leaves) for name, program in given.items()}
    right = [batch_at(x, d, axis.size) if f else x for x, d, f in zip(operands[-count:], dims[-count:], leaves)]
    mapped = programs | {name: program for name, (program, _) in found.items()}
    return linear_solve_p.bind(*operands[:-count], *right, **mapped, symmetric=symmetric), first_if(found["solve"][1])


# The operands are what the programs close over, then b. The results are x, then the solver's auxiliary outputs.
# A symmetric system is its own transpose, so `matvec` is never transposed.
linear_solve_p: Primitive = Primitive(
    "custom_linear_solve",
    multiple_results=True,
    type_rule=lambda *avals, solve, **_: solve.out_avals,
    effects=lambda *avals, solve, **_: solve.effects,
    expand=lambda *args, solve, **_: call(solve, *args),
    jvp=_solve_jvp,
    transpose=_solve_transpose,
)
linear_solve_p.batch_with_axis = holder_batch(linear_solve_p, _solve_batch)

Solver = Callable[[FlatFunction, Sequence[Array]], Sequence[Array]]


def linear_solve(
    matvec: FlatFunction, b: Sequence[Array], solve: Solver, transpose_solve: Solver | None, symmetric: bool
) -> list[Array]:
    """`custom_linear_solve` on lists of arrays."""
    avals = [x.aval for x in b]
    # Traced once, since each solver may apply it in several places.
    operator = trace_flat(matvec, avals)

    def apply(*xs: Array) -> list[Array]:
        return call(operator, *xs)

    functions: list[FlatFunction] = [apply, lambda *xs: solve(apply, xs)]
    if transpose_solve is not None:
        functions.append(lambda *xs: transpose_solve(apply if symmetric else _transposed(apply), xs))
    programs, closure = _with_shared_closure(*[(function, avals) for function in functions])
    backward = programs[-1] if symmetric or transpose_solve is not None else None
    return linear_solve_p.bind(
        *closure, *b, matvec=programs[0], solve=programs[1], transpose_solve=backward, symmetric=symmetric
    )


def root(f: FlatFunction, guess: Sequence[Array], solve: Solver, tangent_solve: Solver) -> list[Array]:
    """`custom_root` on lists of arrays."""
    avals, count = [x.aval for x in guess], len(guess)

    def solve_linearised(*values: Array) -> Sequence[Array]:
        return tangent_solve(linearize(f, *values[:count])[1], values[count:])

    (equation, solver, tangent_solver), closure = _with_shared_closure(
        (f, avals), (lambda *xs: solve(f, xs), avals), (solve_linearised, avals * 2)
    )

    def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        results, values = custom_jvp_call_p.bind(*primals, call_jaxpr=solver, rule=rule), primals[:-count]
        right = _drift(equation, values, tangents[:-count], results[:count])
        dx = call(tangent_solver, *values, *results[:count], *map(instantiate, right)) if any(nonzero(right)) else []
        return results, dx + list(map(zero_tangent, results[len(dx) :]))

    return custom_jvp_call_p.bind(*closure, *guess, call_jaxpr=solver, rule=rule)
