"""`x * log(y)` and `x * log1p(y)`, for arrays of one inexact dtype and one rank."""

from __future__ import annotations

from jiffy._engine.primitives.functions.special import by_formula, slope
from jiffy._engine.primitives.functions.terms import Term, log, log1p, short_formula, where


def _weighted(weight: Term, logarithm: Term, argument: Term) -> Term:
    """A product that is zero for a zero weight, whatever number the logarithm was taken of."""
    return where((weight == 0) & (argument == argument), 0, weight * logarithm)


def quotient(top: Term, bottom: Term) -> Term:
    return top / where((top == 0) & (bottom == 0), 1, bottom)


xlogy = by_formula(
    "xlogy",
    "xlogy",
    short_formula(lambda x, y: _weighted(x, log(y), y)),
    slope(short_formula(lambda x, y: log(y))),
    slope(short_formula(quotient)),
    kinds="fc",
)
xlog1py = by_formula(
    "xlog1py",
    "xlog1py",
    short_formula(lambda x, y: _weighted(x, log1p(y), y)),
    slope(short_formula(lambda x, y: log1p(y))),
    slope(short_formula(lambda x, y: quotient(x, 1 + y))),
    kinds="fc",
)
