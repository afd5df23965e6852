"""The terms of a series as users and libraries give them."""

from typing import Any

from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, as_array
from jiffy._engine.core.concrete import constant
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.primitives.basic.families import stretch, zeros

Terms = list[Array] | None  # Those after the first, or None for a constant.


class ZeroTerm:
    """The type of `zero_term`, which may stand for any term."""


class ZeroSeries:
    """The type of `zero_series`, which may stand for all the terms after the first."""


zero_term, zero_series = ZeroTerm(), ZeroSeries()


def _as_term(primal: Array, given: Any) -> Array:
    if given is zero_term:
        return zeros(primal.aval)
    term = constant(given, primal.dtype, primal.weak_type) if type(given) in (int, float) else as_array(given)
    if term.shape not in ((), primal.shape) or (dtypes.kind(term.dtype), dtypes.kind(primal.dtype)) == ("c", "f"):
        raise TypeError(f"{here()}: a series for {primal.aval.str_short()} cannot have a {term.aval.str_short()} term.")
    return stretch(convert(term, primal.dtype, primal.weak_type), primal.shape)


def as_terms(primal: Array, given: Any, order: int) -> Terms:
    """Terms of the primal's own type. An integer has none."""
    if given is zero_series or dtypes.kind(primal.dtype) not in "fc":
        return None
    if len(given) != order:
        raise ValueError(f"{here()}: all series must have one length, but there are {order} and {len(given)} terms.")
    return [_as_term(primal, term) for term in given]
