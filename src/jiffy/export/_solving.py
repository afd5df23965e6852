"""Finding the size variables of an exported function from the shapes that it is called with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.base.sizes import surely_at_most
from jiffy._engine.base.symbolic.polynomials import Polynomial, combined
from jiffy._engine.base.symbolic.scope import Scope
from jiffy._engine.base.symbolic.size import ASSUMED_LIMIT
from jiffy._engine.base.symbolic.substitution import Substitution
from jiffy._engine.core import ShapedArray
from jiffy._engine.trees.structure import leaf_paths
from jiffy.export._programs import Function, symbolic_sizes


class Solver:
    """Each variable comes from an argument's size or an equality, in which it is linear and the only one left."""

    def __init__(self, function: Function) -> None:
        self.function, sizes = function, list(symbolic_sizes(function))
        if len(scopes := {size.scope for size in sizes}) > 1:
            raise ValueError(
                f"{here()}: {function.name} has symbolic sizes from different scopes. Make them in one call of "
                "symbolic_shape, or give the calls one `scope`."
            )
        self.scope = scope = scopes.pop() if scopes else Scope()
        # A polynomial, and the argument and axis whose size it is, or None if it is zero.
        equations: list[tuple[Polynomial, Any]] = [
            (size.terms, (n, axis))
            for n, aval in enumerate(function.in_avals)
            for axis, entry in enumerate(aval.shape)
            for size in symbolic_sizes(entry)
        ]
        equations += [(fact, None) for fact in scope.equalities]
        self.plan: dict[int, tuple[int, Polynomial, Any]] = {}
        while any([self._learn(*equation) for equation in equations]):
            pass
        used = frozenset[int]().union(*map(scope.variables, [size.terms for size in sizes] + scope.constraints))
        if missing := sorted(scope.unknowns[number].text for number in used - self.plan.keys()):
            shapes = ", ".join(aval.str_short() for aval in function.in_avals)
            raise ValueError(
                f"{here()}: the size variables {missing} of {function.name} or its constraints cannot be found from "
                f"its arguments ({shapes}). Each needs an axis such as `n` or `2*n + 1`, if only in an empty array."
            )

    def _learn(self, terms: Polynomial, place: Any) -> bool:
        unknown = self.scope.variables(terms) - self.plan.keys()
        if len(unknown) != 1 or (times := terms.get(tuple(unknown))) is None:
            return False
        rest = combined(terms, {tuple(unknown): times}, -1)
        if not unknown.isdisjoint(self.scope.variables(rest)):
            return False
        self.plan[min(unknown)] = times, rest, place
        return True

    def solve(self, avals: Sequence[ShapedArray]) -> Substitution:
        """The variables for arguments of these types, which may have symbolic sizes of their own."""
        function, scope, sizes = self.function, self.scope, Substitution(self.scope, {})

        def refusal(problem: str) -> ValueError:
            found = [f"{scope.unknowns[n].text} = {sizes.values[n]}" for n in self.plan if n in sizes.values]
            having = f" The arguments' shapes give {', '.join(found)}." if found else ""
            return ValueError(f"{here()}: the exported function {function.name} {problem}.{having}")

        def mismatch(n: int) -> ValueError:
            path = leaf_paths(function.in_tree)[n]
            name = ("args" if path.startswith("[0]") else "kwargs") + path[3:]
            return refusal(f"takes {function.in_avals[n].str_short()} as {name}, but got {avals[n].str_short()}")

        for n, (given, wanted) in enumerate(zip(avals, function.in_avals)):
            if type(given) is not ShapedArray or (given.ndim, given.dtype) != (wanted.ndim, wanted.dtype):
                raise mismatch(n)
        for number, (times, rest, place) in self.plan.items():
            sizes.values[number] = ((avals[place[0]].shape[place[1]] if place else 0) - sizes.value(rest)) // times
            if not surely_at_most(1, sizes.values[number]):
                raise refusal(f"needs {scope.unknowns[number].text} >= 1")
        assumed = [size.terms for size in symbolic_sizes(function.assumptions)]
        # Asked in this way, a symbolic caller takes the assumption over.
        holds = [ASSUMED_LIMIT - 1 - sizes.value(fact) < ASSUMED_LIMIT for fact in assumed]
        holds += [surely_at_most(0, sizes.value(fact)) for fact in scope.constraints]
        for fact, is_met in zip(assumed + scope.constraints, holds):
            if not is_met:
                sides = [{term: abs(fact[term]) for term in fact if fact[term] * sign > 0} for sign in (1, -1)]
                raise refusal(f"needs {scope.text(sides[0])} >= {scope.text(sides[1])}")
        for n, (given, wanted) in enumerate(zip(avals, function.in_avals)):
            if given.shape != sizes(wanted.shape):
                raise mismatch(n)
        return sizes
