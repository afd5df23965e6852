"""A size that stands for many integers. Whatever would need to know which one raises an error."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, ClassVar, NoReturn

import numpy as np

from jiffy._engine.base.errors import InconclusiveDimensionOperation
from jiffy._engine.base.source import here
from jiffy._engine.base.symbolic.polynomials import Polynomial, combined, constant, exact_quotient, product, scaled
from jiffy._engine.base.symbolic.scope import LARGEST, Bound, Scope

MOST_TERMS = HIGHEST_DEGREE = 64
# Code asks whether a size is below this, or more, to choose the width of indices. It is told so, and calls check it.
ASSUMED_LIMIT = 2**31 - 1


def size_of(scope: Scope, terms: Polynomial) -> Any:
    """An integer if the polynomial is shown to have only one value, and otherwise a `SymbolicSize`."""
    if len(terms) > MOST_TERMS or any(len(term) > HIGHEST_DEGREE or abs(terms[term]) > LARGEST for term in terms):
        raise InconclusiveDimensionOperation(
            f"{here()}: a symbolic size can have {MOST_TERMS} terms, of degree {HIGHEST_DEGREE}, with coefficients up "
            "to 2**128. This one would be larger."
        )
    low, high = scope.bounds(terms)
    return low if low == high else SymbolicSize(scope, terms, low, high)


def _spellings(scope: Scope, a: Polynomial) -> Iterator[Polynomial]:
    """The polynomial, and what it becomes when an equality takes one of its terms away."""
    yield a
    for zero in scope.equalities:
        yield from (combined(a, zero, -a[term] * zero[term]) for term in a if term and abs(zero.get(term, 0)) == 1)


def _floor_divided(scope: Scope, a: Polynomial, b: Polynomial) -> Polynomial:
    if not b:
        raise ZeroDivisionError(f"{here()}: the size {scope.text(a)} is divided by zero.")
    if any(b):
        exact = exact_quotient(a, b, MOST_TERMS)
        return scope.quotient(a, b) if exact is None else exact
    if b[()] < 0:
        a, b = scaled(a, -1), scaled(b, -1)
    a = next((same for same in _spellings(scope, a) if not any(same[term] % b[()] for term in same if term)), a)
    # Whole multiples and common factors come out, so that equal quotients are spelt alike.
    whole = {term: times for term in a if (times := a[term] // b[()])}
    rest = combined(a, whole, -b[()])
    if not any(rest):
        return whole
    common = math.gcd(b[()], *[rest[term] for term in rest if term])
    reduced = {term: times for term in rest if (times := rest[term] // common)}
    return combined(whole, scope.quotient(reduced, constant(b[()] // common)))


def _remainder(scope: Scope, a: Polynomial, b: Polynomial) -> Polynomial:
    return combined(a, product(b, _floor_divided(scope, a, b)), -1)


def _operators(on_arrays: Any, on_sizes: Callable[..., Polynomial] | None = None) -> tuple[Any, Any]:
    """With an integer or a size the result is a size. With anything else, the size acts as an array."""

    def apply(size: SymbolicSize, other: Any, order: int) -> Any:
        if on_sizes is not None and (terms := size.terms_of(other)) is not None:
            return size_of(size.scope, on_sizes(size.scope, *(size.terms, terms)[::order]))
        if isinstance(other, (int, float, complex, np.generic, np.ndarray, SymbolicSize)):
            return on_arrays(*(size.__jax_array__(), other)[::order])
        return NotImplemented

    return lambda size, other: apply(size, other, 1), lambda size, other: apply(size, other, -1)


def _comparison(compare: Callable[[Any, Any], bool], symbol: str) -> Callable[[SymbolicSize, Any], bool]:
    def method(size: SymbolicSize, other: Any) -> Any:
        if (terms := size.terms_of(other)) is None:
            return NotImplemented
        difference = combined(size.terms, terms, -1)
        low, high = size.scope.bounds(difference)
        if compare(low, 0) == compare(high, 0):
            return compare(low, 0)
        if type(other) is not SymbolicSize and other >= ASSUMED_LIMIT:
            room = combined(constant(-1), difference, -1)
            size.scope.assumptions[frozenset(room.items())] = room
            return compare(-1, 0)
        raise _undecided(f"{size} {symbol} {other}")

    return method


def _undecided(question: str) -> InconclusiveDimensionOperation:
    return InconclusiveDimensionOperation(
        f"{here()}: it is not known whether {question} for all values of the symbolic sizes. If it is so, or never "
        "so, say that in the `constraints` of symbolic_shape. For the larger of two sizes, use jax.core.max_dim."
    )


class SymbolicSize:
    """A polynomial in a scope's unknowns. `==` asks whether two sizes are always equal, and so never raises."""

    __slots__ = ("scope", "terms", "low", "high")
    __array_priority__ = 1000  # NumPy's operators then leave the work to ours.
    to_array: ClassVar[Callable[[SymbolicSize], Any]]  # Filled in with the primitive that does it.

    def __init__(self, scope: Scope, terms: Polynomial, low: Bound, high: Bound) -> None:
        self.scope, self.terms, self.low, self.high = scope, terms, low, high

    def terms_of(self, other: Any) -> Polynomial | None:
        """An integer or a size of the same scope as a polynomial, and None for anything else."""
        if type(other) is not SymbolicSize:
            is_integer = isinstance(other, (int, np.integer, np.ndarray)) and np.ndim(other) == 0
            return constant(int(other)) if is_integer and np.result_type(other).kind in "biuO" else None
        if other.scope is not self.scope:
            raise ValueError(
                f"{here()}: the symbolic sizes {self} and {other} are from different scopes. Make them in one call of "
                "symbolic_shape, or give both calls the same `scope`."
            )
        return other.terms

    __add__, __radd__ = _operators(operator.add, lambda scope, a, b: combined(a, b))
    __sub__, __rsub__ = _operators(operator.sub, lambda scope, a, b: combined(a, b, -1))
    __mul__, __rmul__ = _operators(operator.mul, lambda scope, a, b: product(a, b))
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv, _floor_divided)
    __mod__, __rmod__ = _operators(operator.mod, _remainder)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    _power_of_array, __rpow__ = _operators(operator.pow)
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, (int, np.integer)) and exponent >= 0:
            return reduce(lambda power, _: power * self, range(exponent), 1)
        return self._power_of_array(exponent)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> SymbolicSize:
        return self

    def __abs__(self) -> Any:
        return 2 * self.positive_part() - self

    def positive_part(self) -> Any:
        return size_of(self.scope, self.scope.positive_part(self.terms))

    def __eq__(self, other: object) -> Any:
        if type(other) is not SymbolicSize:
            return False if isinstance(other, (int, np.integer)) else NotImplemented
        return other.scope is self.scope and self.scope.bounds(combined(self.terms, other.terms, -1)) == (0, 0)

    def __hash__(self) -> int:
        return id(self.scope)  # Equal sizes can be spelt differently.

    def __bool__(self) -> bool:
        if self.low <= 0 <= self.high:
            raise _undecided(f"{self} != 0")
        return True

    def __index__(self) -> NoReturn:
        raise InconclusiveDimensionOperation(
            f"{here()}: the size {self} is symbolic, but this needs it as a Python number. Use x.shape[0] in place of "
            "len(x), jax.numpy in place of NumPy and math, and lax.scan in place of a Python loop. If one of jiffy's "
            "functions asked, it needs a fixed size along this axis."
        )

    __int__ = __float__ = __index__

    def __jax_array__(self) -> Any:
        return SymbolicSize.to_array(self)

    def __deepcopy__(self, memo: Any) -> SymbolicSize:
        return self

    def __repr__(self) -> str:
        return self.scope.text(self.terms)
