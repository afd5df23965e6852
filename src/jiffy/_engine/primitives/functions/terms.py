"""Arithmetic notation for formulas over primitives.

Formulas work in float64 whatever the user's precision setting, which the operators on `Array` would not allow. They are
differentiated in forward mode only (see `special.derivative`), so the unused side of a `where` may be NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import broadcast_shape, stretch
from jiffy._engine.primitives.functions import elementary, special


def _arrays(values: Sequence[Any]) -> list[Array]:
    """Terms and Python numbers as arrays of one dtype."""
    arrays = [value.array for value in values if type(value) is Term]
    dtype = max((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize, default=dtypes.float64)
    if any(type(value) is complex for value in values):
        dtype = dtypes.to_complex(dtype)
    return [el.convert(value.array, dtype) if type(value) is Term else constant(value, dtype) for value in values]


def lifted(primitive: Any, **params: Any) -> Callable[..., Term]:
    """An elementwise primitive as a function of terms."""
    return lambda *values: Term(primitive(*_arrays(values), **params))


def _operators(primitive: Any) -> tuple[Callable[[Any, Any], Term], Callable[[Any, Any], Term]]:
    apply = lifted(primitive)
    return apply, lambda self, other: apply(other, self)


class Term:
    """An array in a formula. `==` and `!=` compare elements."""

    __slots__ = ("array",)
    __array_ufunc__ = None

    def __init__(self, array: Array) -> None:
        self.array = array

    __add__, __radd__ = _operators(el.add)
    __sub__, __rsub__ = _operators(el.sub)
    __mul__, __rmul__ = _operators(el.mul)
    __truediv__, __rtruediv__ = _operators(el.div)
    __pow__, __rpow__ = _operators(elementary.pow_)
    __lt__, __gt__ = _operators(el.lt)
    __le__, __ge__ = _operators(el.le)
    __eq__: Any = lifted(el.eq)
    __ne__: Any = lifted(el.ne)
    __and__, __or__, __invert__ = lifted(el.and_), lifted(el.or_), lifted(el.not_)
    __neg__, __abs__ = lifted(el.neg), lifted(el.abs_)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on its terms: use where().")

    @property
    def is_complex(self) -> bool:
        return self.array.dtype.kind == "c"


ONE = Term(constant(1, dtypes.float64))
sqrt, floor, sign, real, imag = map(lifted, (el.sqrt, el.floor, el.sign, el.real, el.imag))
minimum, maximum, complex_, frozen = map(lifted, (el.min_, el.max_, el.complex_, el.stop_gradient))
nearest = lifted(el.round_, rounding_method=el.TO_NEAREST_EVEN)
exp, expm1, log, log1p = map(lifted, (elementary.exp, elementary.expm1, elementary.log, elementary.log1p))
sin, cos = lifted(elementary.sin), lifted(elementary.cos)
erf, erfc, erfcx, erf_inv = map(lifted, (special.erf, special.erfc, special.erfcx, special.erf_inv))
lgamma, digamma = lifted(special.lgamma), lifted(special.digamma)


def where(condition: Term, if_true: Any, if_false: Any) -> Term:
    return Term(el.select(condition.array, *_arrays((if_true, if_false))))


def first_of(*cases: Any) -> Term:
    """The value of the first (condition, value) case that holds, and otherwise the last argument."""
    result = cases[-1]
    for condition, value in cases[-2::-1]:
        result = where(condition, value, result)
    return result


def polynomial(x: Term, coefficients: Sequence[Any]) -> Term:
    """The constant term comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def is_whole(x: Term) -> Term:
    return x == floor(x)


def is_pole(x: Term) -> Term:
    """Whether `x` is 0, -1, -2 and so on, where the gamma function has its poles."""
    return (x <= 0) & is_whole(x)


def alternating(n: Term) -> Term:
    """(-1) ** n, for a whole n."""
    return 1 - 2 * (floor(n) - 2 * floor(n * 0.5))


def formula(function: Callable[..., Term], double: bool = True) -> Callable[..., Any]:
    """Let a function of terms also take the operands of an elementwise primitive, and give a result of their type."""

    @wraps(function)
    def apply(*operands: Any) -> Any:
        if not isinstance(operands[0], Array):
            return function(*operands)
        dtype, avals = operands[0].dtype, [x.aval for x in operands]
        if dtype.kind == "c":
            working = dtypes.complex128 if double else dtype
        else:
            working = dtypes.float64 if double or dtype == dtypes.float64 else dtypes.float32
        result = function(*[Term(el.convert(x, working)) for x in operands]).array
        result = el.convert(result, dtype, all(aval.weak_type for aval in avals))
        return stretch(result, broadcast_shape(function.__name__, avals))

    return apply


def short_formula(function: Callable[..., Term]) -> Callable[..., Any]:
    """A formula that keeps its digits in float32, and so runs at that width when its operands have it."""
    return formula(function, double=False)
