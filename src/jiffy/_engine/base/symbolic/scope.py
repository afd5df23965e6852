"""The unknowns of symbolic sizes, and what can be proved about polynomials in them.

An unknown is a variable, which is at least 1, a quotient `a // b`, or a positive part `max(a, 0)`. Remainders, maxima
and minima are written with those, so most sizes that are equal are also spelt alike.

A bound is proved as in Fourier-Motzkin elimination: a multiple of something that is known not to be negative is taken
away, to cancel the leading term. The search is cut short, so a bound is always true and not always the best.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from jiffy._engine.base.symbolic.polynomials import Monomial, Polynomial, cofactor, combined, constant, product, scaled

Bound = Any  # An integer, or an infinity.
VARIABLE, QUOTIENT, POSITIVE_PART = "variable", "floordiv", "max"
LARGEST = 2**128  # Beyond any size, so a bound that is larger says nothing more.
_MOST_STEPS, _DEEPEST = 300, 5
_LONGEST_TEXT = 200  # Nested unknowns can share operands, so their text could double at each level.


class Unknown(NamedTuple):
    kind: str
    operands: tuple[Polynomial, ...]
    text: str
    low: Bound
    high: Bound
    variables: frozenset[int]
    facts: tuple[Polynomial, ...]  # What its definition shows not to be negative.


class Scope:
    """Variables, and constraints on them. Sizes from different scopes do not mix."""

    def __init__(self) -> None:
        self.unknowns: dict[int, Unknown] = {}
        self.constraints: list[Polynomial] = []  # None of them is negative.
        self.equalities: list[Polynomial] = []  # Those that are zero.
        self.assumptions: dict[Hashable, Polynomial] = {}  # Nor are these negative, but no proof uses them.
        self._numbers: dict[Hashable, int] = {}
        self._counter = itertools.count()
        self._bounds: dict[Hashable, tuple[Bound, Bound]] = {}

    def constrain(self, not_negative: Polynomial) -> None:
        if scaled(not_negative, -1) in self.constraints:
            self.equalities.append(not_negative)
        self.constraints.append(not_negative)
        self._bounds.clear()

    def variables(self, terms: Polynomial) -> frozenset[int]:
        return frozenset[int]().union(*[self.unknowns[factor].variables for monomial in terms for factor in monomial])

    def _unknown(self, kind: str, operands: tuple[Polynomial, ...], text: str, low: Bound, high: Bound) -> Polynomial:
        key: Any = (kind, *[frozenset(operand.items()) for operand in operands]) if operands else text
        number = self._numbers.setdefault(key, next(self._counter))
        itself: Polynomial = {(number,): 1}
        if number in self.unknowns:
            return itself
        facts: tuple[Polynomial, ...] = ()
        if kind == VARIABLE:
            facts = (combined(itself, constant(-1)),)
        elif kind == POSITIVE_PART:
            facts = (combined(itself, operands[0], -1),)
        elif self.bounds(operands[1])[0] > 0:
            remainder = combined(operands[0], product(itself, operands[1]), -1)
            facts = remainder, combined(combined(operands[1], constant(-1)), remainder, -1)
        variables = frozenset([number]) if kind == VARIABLE else frozenset().union(*map(self.variables, operands))
        text = text if kind == VARIABLE or len(text) <= _LONGEST_TEXT else f"{kind}(...)"
        self.unknowns[number] = Unknown(kind, operands, text, *_limited(low, high), variables, facts)
        return itself

    def variable(self, name: str) -> Polynomial:
        return self._unknown(VARIABLE, (), name, 1, math.inf)

    def positive_part(self, a: Polynomial) -> Polynomial:
        low, high = self.bounds(a)
        if low >= 0 or high <= 0:
            return a if low >= 0 else {}
        if a[max(a)] < 0:
            return combined(a, self.positive_part(scaled(a, -1)))
        return self._unknown(POSITIVE_PART, (a,), f"max({self.text(a)}, 0)", 0, high)

    def quotient(self, a: Polynomial, b: Polynomial) -> Polynomial:
        (low, high), (least, most) = self.bounds(a), self.bounds(b)
        if least < 1:
            low, high = -math.inf, math.inf
        else:
            low = (0 if most == math.inf else low // most) if low >= 0 else _floored(low, least)
            high = _floored(high, least) if high >= 0 else -1
        return self._unknown(QUOTIENT, (a, b), f"floordiv({self.text(a)}, {self.text(b)})", low, high)

    def text(self, terms: Polynomial) -> str:
        def spelt(monomial: Monomial) -> list[str]:
            powers = itertools.groupby(sorted(self.unknowns[factor].text for factor in monomial))
            return [name + f"^{count}" * (count > 1) for name, same in powers for count in [len(list(same))]]

        text = ""
        for monomial in sorted(terms, key=lambda each: (terms[each] < 0, -len(each), spelt(each))):
            size = abs(terms[monomial])
            factors = [str(size)] * (size != 1 or not monomial) + spelt(monomial)
            text += (" - " if terms[monomial] < 0 else " + ") + "*".join(factors)
        return "-" + text[3:] if text.startswith(" -") else text[3:] or "0"

    def bounds(self, terms: Polynomial) -> tuple[Bound, Bound]:
        key = frozenset(terms.items())
        if key not in self._bounds:
            low, high = (self._least(scaled(terms, sign), _DEEPEST, iter(range(_MOST_STEPS))) for sign in (1, -1))
            self._bounds[key] = _limited(low, -high)
        return self._bounds[key]

    def _least_of_term(self, monomial: Monomial, coefficient: int) -> Bound:
        low = high = coefficient
        for factor in monomial:
            unknown = self.unknowns[factor]
            low, high = _limited(low, high)
            corners = [x * y if x and y else 0 for x in (low, high) for y in (unknown.low, unknown.high)]
            low, high = min(corners), max(corners)
        return _limited(low, high)[0]

    def _least(self, terms: Polynomial, depth: int, steps: Iterator[int]) -> Bound:
        best, leading = sum(itertools.starmap(self._least_of_term, terms.items())), max(terms, default=())
        if not leading or not depth or next(steps, None) is None:
            return best
        coefficient = terms[leading]
        rest = combined(terms, {leading: coefficient}, -1)
        if any(rest) and (own := self._least_of_term(leading, coefficient)) > -math.inf:
            best = max(best, own + self._least(rest, depth, steps))
        first = self.unknowns[leading[0]]
        if first.kind == POSITIVE_PART and coefficient < 0:  # It is either zero or its operand.
            cases = rest, combined(rest, product({leading[1:]: coefficient}, first.operands[0]))
            best = max(best, min(self._least(case, depth - 1, steps) for case in cases))
        for fact, monomial in self._facts_about(leading):
            others = cofactor(leading, monomial)
            if others is None or fact[monomial] * coefficient < 0 or self._least_of_term(others, 1) < 0:
                continue
            if next(steps, None) is None:
                break
            times = abs(fact[monomial])
            smaller = combined(scaled(terms, times), product({others: abs(coefficient)}, fact), -1)
            best = max(best, -_floored(-self._least(smaller, depth - 1, steps), times))
        return best

    def _facts_about(self, monomial: Monomial) -> Iterator[tuple[Polynomial, Monomial]]:
        """What is not negative, each time with a term of it that might cancel this one."""
        for factor in dict.fromkeys(monomial):
            if len(monomial) > 1 or self.unknowns[factor].kind != VARIABLE:
                yield from ((fact, term) for fact in self.unknowns[factor].facts for term in fact if factor in term)
        yield from ((fact, term) for fact in self.constraints for term in fact if term)


def _floored(bound: Bound, divisor: int) -> Bound:
    return bound // divisor if type(bound) is int else bound


def _limited(low: Bound, high: Bound) -> tuple[Bound, Bound]:
    return -math.inf if low < -LARGEST else min(low, LARGEST), math.inf if high > LARGEST else max(high, -LARGEST)
