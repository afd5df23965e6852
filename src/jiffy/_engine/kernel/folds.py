"""Combining many terms into one expression: written out if they are few, and otherwise as a `Fold`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from jiffy._engine.base import DType, dtypes
from jiffy._engine.kernel import index as ix
from jiffy._engine.kernel.expr import Expr, Fold, Indexed, Pair, maximum, minimum, muladd, unique, walk
from jiffy._engine.kernel.index import IndexLike, Position

# A fold this short is written out. With a constant index there is no loop around it to vectorise, so go further.
UNROLLED_FOLD, UNROLLED_CONSTANT_FOLD = 6, 16

COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "max": maximum,
    "min": minimum,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
}


def identity(op: str, dtype: DType) -> Any:
    """The Python number that a combiner starts from."""
    if op in ("max", "min"):
        return dtypes.lowest(dtype) if op == "max" else dtypes.highest(dtype)
    if op == "and":
        return -1 if dtypes.kind(dtype) == "i" else dtypes.highest(dtype)
    return int(op == "mul")


def _in_pairs(combine: Callable[[Any, Any], Any], terms: Sequence[Any]) -> Any:
    """As a tree, whose steps need not wait for each other."""
    half = len(terms) // 2
    return combine(_in_pairs(combine, terms[:half]), _in_pairs(combine, terms[half:])) if half else terms[0]


def fold(op: str, shape: Sequence[int], term: Callable[[Position], Any], around: Sequence[IndexLike]) -> Any:
    """Combine `term(index)` over a non-empty `shape`. `around` is every index that `term` uses besides its own.

    Under "add", a term may be a plain tuple of two factors, which are multiplied and added by `muladd`. Complex
    terms can only be added. The result of narrow floats is not yet rounded.
    """
    outer = ix.loops_of(around)
    if math.prod(shape) <= (UNROLLED_FOLD if outer else UNROLLED_CONSTANT_FOLD):
        first, *rest = map(term, itertools.product(*map(range, shape)))
        if type(first) is not tuple:
            return (
                _in_pairs(COMBINERS[op], [first, *rest]) if op in ("max", "min") else reduce(COMBINERS[op], rest, first)
            )
        total = first[0] * first[1]
        for left, right in rest:
            total = total + left * right if type(left) is Pair else muladd(left, right, total)
        return total
    depth, lengths = outer.bit_length(), tuple([length for length in shape if length > 1])
    value = term(ix.counters(depth, shape))
    if type(value) is tuple and type(value[0]) is Pair:
        value = value[0] * value[1]

    def folded(args: tuple[Expr, ...]) -> Expr:
        return unique(Fold, args, op, depth, lengths)

    if type(value) is Pair:
        return Pair(folded((value.re,)), folded((value.im,)))
    return folded(value if type(value) is tuple else (value,))


def fold_by_rows(op: str, shape: Sequence[int], term: Callable[[Position], Any], around: Sequence[IndexLike]) -> Any:
    """The same, but a short last axis that cannot run on into the one before is written out, to leave a long vector."""
    total = fold(op, shape, term, around)
    if type(total) is not Fold or len(total.lengths) < 2 or not 1 < shape[-1] <= UNROLLED_FOLD:
        return total
    indices = [expr.at for expr in walk(total.args) if isinstance(expr, Indexed)]
    if ix.can_collapse(indices, total.depth + len(total.lengths) - 2, shape[-1]):
        return total
    return fold_by_rows(op, shape[:-1], lambda at: fold(op, shape[-1:], lambda last: term((*at, *last)), at), around)
