"""Giving variables their values."""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.base.sizes import max_size
from jiffy._engine.base.symbolic.polynomials import Polynomial
from jiffy._engine.base.symbolic.scope import LARGEST, QUOTIENT, Scope
from jiffy._engine.base.symbolic.size import SymbolicSize


class Substitution:
    """`values` has an integer, or a size of another scope, for the number of each variable that will be met."""

    def __init__(self, scope: Scope, values: dict[int, Any]) -> None:
        self.scope, self.values = scope, values

    def __call__(self, given: Any) -> Any:
        """A size or nested tuples, with the symbolic sizes replaced."""
        if type(given) is tuple:
            return tuple(map(self, given))
        return self.value(given.terms) if type(given) is SymbolicSize else given

    def value(self, terms: Polynomial) -> Any:
        total = sum(coefficient * math.prod(map(self._unknown, term)) for term, coefficient in terms.items())
        if type(total) is int and abs(total) > LARGEST:
            raise OverflowError(f"The size {self.scope.text(terms)} is beyond 2**128.")
        return total

    def _unknown(self, number: int) -> Any:
        if number not in self.values:
            unknown = self.scope.unknowns[number]
            first, *second = map(self.value, unknown.operands)
            self.values[number] = first // second[0] if unknown.kind == QUOTIENT else max_size(first, 0)
        return self.values[number]
