"""Roots and linear systems, solved by the user's method and differentiated implicitly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from jiffy._engine.api.custom import implicit
from jiffy._engine.api.functions import differences, flatten_arrays
from jiffy._engine.base.errors import JAXIndexError, JAXTypeError
from jiffy._engine.base.source import api_boundary, here
from jiffy._engine.core.array import Array
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import eval_trace, state
from jiffy._engine.trees.structure import PyTreeDef

__all__ = ["custom_linear_solve", "custom_root"]


class _Mismatch(TypeError, ValueError):
    """A result of the wrong structure or shape. Programs expect a TypeError of one and a ValueError of the other."""


class _Unknown:
    """The pytree that is solved for. Turns the user's functions of it into functions of its leaves."""

    def __init__(self, function: str, name: str, example: Any) -> None:
        self.function, self.name = function, name
        self.leaves, self.tree = flatten_arrays(example, name)
        self.aux_tree: PyTreeDef | None = None

    def flatten(self, value: Any, subject: str) -> list[Array]:
        leaves, tree = flatten_arrays(value, subject)
        found, wanted = (tree, [x.aval for x in leaves]), (self.tree, [x.aval for x in self.leaves])
        if problem := differences(subject, found, wanted, f"{{}}, where {self.name} has {{}}"):
            raise _Mismatch(f"{here()}: in {self.function}, {problem}.")
        return leaves

    def operator(self, function: Callable[[Any], Any], name: str) -> implicit.FlatFunction:
        return lambda *leaves: self.flatten(function(self.tree.unflatten(leaves)), f"{name}'s result")

    def solver(self, solve: Callable[..., Any], name: str, has_aux: bool) -> implicit.Solver:
        def flat_solve(operator: implicit.FlatFunction, leaves: Sequence[Array]) -> list[Array]:
            def apply(x: Any) -> Any:
                return self.tree.unflatten(operator(*flatten_arrays(x, "the argument")[0]))

            result, aux = solve(apply, self.tree.unflatten(leaves)), list[Array]()
            if has_aux:
                if not isinstance(result, (tuple, list)) or len(result) != 2:
                    raise TypeError(f"{here()}: with has_aux=True, {name} must return a pair (solution, aux).")
                result, (aux, aux_tree) = result[0], flatten_arrays(result[1], "aux")
                self.aux_tree = aux_tree if name == "solve" else self.aux_tree
            return self.flatten(result, f"{name}'s result") + aux

        return flat_solve

    def solved(self, solver: implicit.Solver, operator: implicit.FlatFunction) -> Any:
        """With no derivative to prepare. A solver may have no use for the operator, which is checked all the same."""
        was_applied = False

        def apply(*leaves: Array) -> Sequence[Array]:
            nonlocal was_applied
            was_applied = True
            return operator(*leaves)

        results = solver(apply, self.leaves)
        if not was_applied:
            operator(*results[: len(self.leaves)])
        return self.unflatten(results)

    def unflatten(self, results: Sequence[Array]) -> Any:
        solution = self.tree.unflatten(results[: len(self.leaves)])
        return solution if self.aux_tree is None else (solution, self.aux_tree.unflatten(results[len(self.leaves) :]))

    @property
    def needs_no_derivative(self) -> bool:
        return state.trace is eval_trace or not self.leaves


@api_boundary
def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[..., Any],
    tangent_solve: Callable[..., Any],
    has_aux: bool = False,
) -> Any:
    """`solve(f, initial_guess)`, a zero of `f`, with derivatives in the values that `f` closes over.

    `tangent_solve(g, y)` gives the x with g(x) = y, where g is `f` linearised at the root.
    """
    x = _Unknown("custom_root", "initial_guess", initial_guess)
    equation, solver = x.operator(f, "f"), x.solver(solve, "solve", has_aux)
    if x.needs_no_derivative:
        return x.solved(solver, equation)
    return x.unflatten(implicit.root(equation, x.leaves, solver, x.solver(tangent_solve, "tangent_solve", False)))


@api_boundary
def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[..., Any],
    transpose_solve: Callable[..., Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, the x with matvec(x) = b, with derivatives in `b` and in what `matvec` closes over.

    Reverse mode calls `transpose_solve(vecmat, b)`, for which `solve` stands in if the system is `symmetric`.
    """
    x = _Unknown("custom_linear_solve", "b", b)
    operator, solver = x.operator(matvec, "matvec"), x.solver(solve, "solve", has_aux)
    backward = None if transpose_solve is None else x.solver(transpose_solve, "transpose_solve", has_aux)
    if x.needs_no_derivative:
        if backward is not None and transpose_solve is not solve:
            with suppress(JAXTypeError, JAXIndexError):  # In eager mode, a solver may need its operands' values.
                trace_flat(lambda *leaves: backward(operator, leaves), [leaf.aval for leaf in x.leaves])
        return x.solved(solver, operator)
    return x.unflatten(implicit.linear_solve(operator, x.leaves, solver, backward, symmetric))
