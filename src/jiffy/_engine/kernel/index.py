"""Index arithmetic that simplifies as it is built.

An index is a Python integer or an `Index`: a constant plus integer multiples of atoms, with known bounds. Both support
`+`, `-`, and `*`, `//`, `%` by a positive integer. Equal indices are the same object.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

# Every index and expression of the program being compiled. The compiler's driver holds a lock and empties it.
interned: dict[Any, Any] = {}
_serials = itertools.count()


class IndexAtom:
    """A term of an index, between `low` and `high`.

    loop      the counter of the loop at depth `operand`, of length `number`
    div, mod  the non-negative index `operand`, divided by `number`
    min       the smaller of the index `operand` and `number`
    value     the integer expression `operand`
    """

    __slots__ = ("kind", "operand", "number", "low", "high", "loops", "serial")
    kind: str
    operand: Any
    number: int
    low: int
    high: int
    loops: int  # Bit d is set if the atom changes with the loop at depth d.
    serial: int

    def __repr__(self) -> str:
        if self.kind == "loop":
            return f"i{self.operand}"
        return f"{self.kind}({self.operand!r}{'' if self.kind == 'value' else f', {self.number}'})"


def atom(kind: str, operand: Any, number: int, low: int, high: int) -> Any:
    """The index that is just this atom."""
    if low == high:
        return low
    key = (kind, operand, number, low, high)
    found = interned.get(key)
    if found is None:
        new = IndexAtom()
        new.kind, new.operand, new.number, new.low, new.high = key
        new.loops, new.serial = 1 << operand if kind == "loop" else operand.loops, next(_serials)
        found = interned[key] = _index(((new, 1),), 0)
    return found


class Index:
    __slots__ = ("terms", "offset", "low", "high", "loops", "reach")
    terms: tuple[tuple[IndexAtom, int], ...]  # Largest coefficient first.
    offset: int
    low: int
    high: int
    loops: int
    reach: int

    def __add__(self, other: Any) -> Any:
        if type(other) is not Index:
            return _index(self.terms, self.offset + int(other)) if other else self
        return combine(((self, 1), (other, 1)))

    __radd__ = __add__

    def __mul__(self, factor: int) -> Any:
        if factor in (0, 1):
            return self if factor else 0
        return _index(tuple([(term, k * factor) for term, k in self.terms]), self.offset * factor)

    __rmul__ = __mul__

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __rsub__(self, other: int) -> Any:
        return self * -1 + other

    def __divmod__(self, divisor: int) -> tuple[Any, Any]:
        whole = _index(tuple([(term, k // divisor) for term, k in self.terms if k % divisor == 0]), 0)
        rest = _index(tuple([(term, k) for term, k in self.terms if k % divisor]), self.offset)
        carried = bounds(rest)[0] // divisor
        whole, rest = whole + carried, rest - carried * divisor
        if bounds(rest)[1] < divisor:
            return whole, rest
        # (g*a + b) // (g*c) is a // c when 0 <= b < g, which leaves fewer terms under the division.
        common = divisor
        for count, (_, k) in enumerate(rest.terms[:-1], 1):
            common = math.gcd(common, k)
            small = _index(rest.terms[count:], rest.offset % common)
            if common > 1 and small.low >= 0 and small.high < common:
                large = _index(tuple([(t, k // common) for t, k in rest.terms[:count]]), rest.offset // common)
                quotient, remainder = divmod(large, divisor // common)
                return whole + quotient, remainder * common + small
        return whole + atom("div", rest, divisor, 0, rest.high // divisor), atom("mod", rest, divisor, 0, divisor - 1)

    def __floordiv__(self, divisor: int) -> Any:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Any:
        return divmod(self, divisor)[1]

    def __repr__(self) -> str:
        parts = [repr(term) if k == 1 else f"{k}*{term!r}" for term, k in self.terms]
        return " + ".join(parts + [str(self.offset)] * bool(self.offset))


def _index(terms: tuple[tuple[IndexAtom, int], ...], offset: int) -> Any:
    if not terms:
        return offset
    found = interned.get((terms, offset))
    if found is None:
        found = interned[terms, offset] = Index()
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
        if type(term.operand) is Index:
            nested = max(nested, term.operand.reach)
    return max(total, nested)


def from_terms(coefficients: dict[IndexAtom, int], offset: int) -> Any:
    for term, k in coefficients.items():
        if term.kind == "mod" and k:
            for other, scale in coefficients.items():
                same_division = other.kind == "div" and other.operand is term.operand and other.number == term.number
                if same_division and scale == k * term.number:
                    others = {t: c for t, c in coefficients.items() if t is not term and t is not other}
                    return from_terms(others, offset) + term.operand * k
    terms = sorted([pair for pair in coefficients.items() if pair[1]], key=lambda pair: (-abs(pair[1]), pair[0].serial))
    return _index(tuple(terms), offset)


def combine(scaled: Iterable[tuple[Any, int]]) -> Any:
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


def loop(depth: int, length: int) -> Any:
    """The counter of a loop. Loops of one depth and length share it, which is what lets the compiler merge them."""
    return atom("loop", depth, length, 0, length - 1)


def counters(depth: int, shape: Sequence[int]) -> tuple[Any, ...]:
    """An index over `shape`, with one loop for each axis longer than 1, starting at `depth`."""
    index = []
    for length in shape:
        index.append(loop(depth, length))
        depth += length > 1
    return tuple(index)


def at_most(index: Any, limit: int) -> Any:
    low, high = bounds(index)
    return index if high <= limit else atom("min", index, limit, min(low, limit), limit)


def clamped(index: Any, low: int, high: int) -> Any:
    return at_most(at_most(index * -1, -low) * -1, high) if bounds(index)[0] < low else at_most(index, high)


def bounds(index: Any) -> tuple[int, int]:
    return (index.low, index.high) if type(index) is Index else (index, index)


def loops_of(indices: Iterable[Any]) -> int:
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


def ravel(index: Sequence[Any], shape: Sequence[int]) -> Any:
    """The row-major position of an element."""
    return index[0] if len(index) == 1 else combine(zip(index, strides(shape)))


def unravel(position: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    index = []
    for length in shape[:0:-1]:
        position, remainder = divmod(position, length)
        index.append(remainder)
    return (position, *index[::-1]) if shape else ()


def reshaped(index: Sequence[Any], shape: Sequence[int], new_shape: Sequence[int]) -> tuple[Any, ...]:
    """The same element in another shape. Axes are matched in the smallest groups, to divide as little as possible."""
    result: list[Any] = []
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
