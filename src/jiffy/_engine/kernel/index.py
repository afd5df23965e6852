"""Index arithmetic that simplifies as it is built.

An index is a Python integer or an `Index`: a constant plus integer multiples of atoms, with known bounds. Both support
`+`, `-`, and `*`, `//`, `%` by a positive integer. Equal indices are the same object.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, final

_table: ContextVar[dict[Any, Any]] = ContextVar("interned")
interned = _table.get  # Gives every index and expression of the program that this thread is compiling.
_serials = itertools.count()


@contextmanager
def interning() -> Iterator[None]:
    """Indices and expressions can be made only in this block, and must not be mixed with those of another."""
    token = _table.set({})
    try:
        yield
    finally:
        _table.reset(token)


class IndexAtom:
    """A term of an index, between `low` and `high`. Bit d of `loops` is set if it changes with the loop at depth d."""

    __slots__ = ("low", "high", "loops", "serial")

    def __init__(self, low: int, high: int, loops: int) -> None:
        self.low, self.high, self.loops, self.serial = low, high, loops, next(_serials)


@final
class LoopCounter(IndexAtom):
    __slots__ = ("depth",)

    def __init__(self, low: int, high: int, depth: int) -> None:
        super().__init__(low, high, 1 << depth)
        self.depth = depth

    def __repr__(self) -> str:
        return f"i{self.depth}"


@final
class Derived(IndexAtom):
    """`op` of an index and a number: "min", or for an index that is not negative, "div" or "mod"."""

    __slots__ = ("op", "operand", "number")

    def __init__(self, low: int, high: int, op: Literal["div", "mod", "min"], operand: Index, number: int) -> None:
        super().__init__(low, high, operand.loops)
        self.op, self.operand, self.number = op, operand, number

    def __repr__(self) -> str:
        return f"{self.op}({self.operand!r}, {self.number})"


def atom(cls: Callable[..., IndexAtom], low: int, high: int, *fields: Any) -> IndexLike:
    """The index that is just this atom."""
    if low == high:
        return low
    key = (cls, low, high, *fields)
    found = interned().get(key)
    if found is None:
        found = interned()[key] = _index(((cls(low, high, *fields), 1),), 0)
    return found


@final
class Index:
    __slots__ = ("terms", "offset", "low", "high", "loops", "reach")
    terms: tuple[tuple[IndexAtom, int], ...]  # Largest coefficient first.
    offset: int
    low: int
    high: int
    loops: int
    reach: int

    def __add__(self, other: IndexLike) -> IndexLike:
        if type(other) is not Index:
            return _index(self.terms, self.offset + int(other)) if other else self
        return combine(((self, 1), (other, 1)))

    __radd__ = __add__

    def __mul__(self, factor: int) -> IndexLike:
        if factor in (0, 1):
            return self if factor else 0
        return _index(tuple([(term, k * factor) for term, k in self.terms]), self.offset * factor)

    __rmul__ = __mul__

    def __sub__(self, other: IndexLike) -> IndexLike:
        return self + other * -1

    def __rsub__(self, other: int) -> IndexLike:
        return self * -1 + other

    def __divmod__(self, divisor: int) -> tuple[IndexLike, IndexLike]:
        whole = _index(tuple([(term, k // divisor) for term, k in self.terms if k % divisor == 0]), 0)
        rest = _index(tuple([(term, k) for term, k in self.terms if k % divisor]), self.offset)
        carried = bounds(rest)[0] // divisor
        whole, rest = whole + carried, rest - carried * divisor
        if type(rest) is not Index or rest.high < divisor:
            return whole, rest
        # (g*a + b) // (g*c) is a // c when 0 <= b < g, which leaves fewer terms under the division.
        common = divisor
        for count, (_, k) in enumerate(rest.terms[:-1], 1):
            common = math.gcd(common, k)
            small = _index(rest.terms[count:], rest.offset % common)
            if common > 1 and 0 <= bounds(small)[0] and bounds(small)[1] < common:
                large = _index(tuple([(t, k // common) for t, k in rest.terms[:count]]), rest.offset // common)
                quotient, remainder = divmod(large, divisor // common)
                return whole + quotient, remainder * common + small
        quotient = atom(Derived, 0, rest.high // divisor, "div", rest, divisor)
        return whole + quotient, atom(Derived, 0, divisor - 1, "mod", rest, divisor)

    def __floordiv__(self, divisor: int) -> IndexLike:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> IndexLike:
        return divmod(self, divisor)[1]

    def __repr__(self) -> str:
        parts = [repr(term) if k == 1 else f"{k}*{term!r}" for term, k in self.terms]
        return " + ".join(parts + [str(self.offset)] * bool(self.offset))


IndexLike = int | Index
Position = tuple[IndexLike, ...]  # One index per axis.


def _index(terms: tuple[tuple[IndexAtom, int], ...], offset: int) -> IndexLike:
    if not terms:
        return offset
    found = interned().get((terms, offset))
    if found is None:
        found = interned()[terms, offset] = Index()
        low = high = offset
        loops = 0
        for term, k in terms:
            low += k * (term.low if k > 0 else term.high)
            high += k * (term.high if k > 0 else term.low)
            loops |= term.loops
        found.terms, found.offset, found.low, found.high, found.loops = terms, offset, low, high, loops
        found.reach = reach(terms, offset)
    return found


def reach(terms: Sequence[tuple[IndexAtom, int]], offset: int = 0) -> int:
    """A bound on the size of every number on the way to this sum."""
    total, nested = abs(offset), 0
    for term, k in terms:
        total += abs(k) * max(-term.low, term.high)
        if type(term) is Derived:
            nested = max(nested, term.operand.reach)
    return max(total, nested)


def from_terms(coefficients: dict[IndexAtom, int], offset: int) -> IndexLike:
    for term, k in coefficients.items():
        if type(term) is Derived and term.op == "mod" and k:
            for other, scale in coefficients.items():
                if type(other) is not Derived or other.op != "div":
                    continue
                if other.operand is term.operand and other.number == term.number and scale == k * term.number:
                    others = {t: c for t, c in coefficients.items() if t is not term and t is not other}
                    return from_terms(others, offset) + term.operand * k
    terms = [pair for pair in coefficients.items() if pair[1]]
    if len(terms) > 1:
        terms.sort(key=lambda pair: (-abs(pair[1]), pair[0].serial))
    return _index(tuple(terms), offset)


def combine(scaled: Iterable[tuple[IndexLike, int]]) -> IndexLike:
    """The sum of index times factor."""
    coefficients: dict[IndexAtom, int] = {}
    offset = 0
    for index, factor in scaled:
        if type(index) is Index:
            offset += index.offset * factor
            for term, k in index.terms:
                coefficients[term] = coefficients.get(term, 0) + k * factor
        else:
            offset += int(index) * factor
    return from_terms(coefficients, offset) if coefficients else offset


def loop(depth: int, length: int) -> IndexLike:
    """The counter of a loop. Loops of one depth and length share it, which is what lets the compiler merge them."""
    return atom(LoopCounter, 0, length - 1, depth)


def counters(depth: int, shape: Sequence[int]) -> Position:
    """An index over `shape`, with one loop for each axis longer than 1, starting at `depth`."""
    index = []
    for length in shape:
        index.append(loop(depth, length))
        depth += length > 1
    return tuple(index)


def at_most(index: IndexLike, limit: int) -> IndexLike:
    low, high = bounds(index)
    return index if high <= limit else atom(Derived, min(low, limit), limit, "min", index, limit)


def clamped(index: IndexLike, low: int, high: int) -> IndexLike:
    return at_most(at_most(index * -1, -low) * -1, high) if bounds(index)[0] < low else at_most(index, high)


def bounds(index: IndexLike) -> tuple[int, int]:
    return (index.low, index.high) if type(index) is Index else (index, index)


def loops_of(indices: Iterable[IndexLike]) -> int:
    mask = 0
    for index in indices:
        if type(index) is Index:
            mask |= index.loops
    return mask


def strides(shape: Sequence[int]) -> list[int]:
    result, stride = [], 1
    for length in reversed(shape):
        result.append(stride)
        stride *= length
    return result[::-1]


def ravel(index: Sequence[IndexLike], shape: Sequence[int]) -> IndexLike:
    """The row-major position of an element."""
    if len(index) == 1:
        return index[0]
    table, key = interned(), (tuple(index), tuple(shape), ravel)
    if (found := table.get(key)) is None:
        found = table[key] = combine(zip(index, strides(shape)))
    return found


def unravel(position: IndexLike, shape: Sequence[int]) -> Position:
    index = []
    for length in shape[:0:-1]:
        position, remainder = divmod(position, length)
        index.append(remainder)
    return (position, *index[::-1]) if shape else ()


def reshaped(index: Sequence[IndexLike], shape: Sequence[int], new_shape: Sequence[int]) -> Position:
    """The same element in another shape. Axes are matched in the smallest groups, to divide as little as possible."""
    result: list[IndexLike] = []
    start = stop = 0
    while len(result) < len(new_shape):
        first = last = len(result)
        size = new_size = 1
        while last == first or size != new_size:
            if size < new_size:
                size, stop = size * shape[stop], stop + 1
            else:
                new_size, last = new_size * new_shape[last], last + 1
        result += unravel(ravel(index[start:stop], shape[start:stop]), new_shape[first:last])
        start = stop
    return tuple(result)


def coefficient(index: IndexLike, depth: int) -> int | None:
    """How far an index moves with each step of the loop at `depth`, or None if that is irregular."""
    step = 0
    if type(index) is Index and index.loops >> depth & 1:
        for term, k in index.terms:
            if term.loops >> depth & 1:
                if type(term) is not LoopCounter:
                    return None
                step = k
    return step


def can_collapse(indices: Iterable[IndexLike], depth: int, inner_length: int) -> bool:
    """Whether the loops at `depth` and `depth + 1` only ever act together, as one longer loop."""
    for index in indices:
        outer, inner = coefficient(index, depth), coefficient(index, depth + 1)
        if outer is None or inner is None or outer != inner * inner_length:
            return False
    return True
