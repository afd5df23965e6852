"""Comparisons, tests on elements, and choosing between elements."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.ownership import fresh_results, renewed
from jiffy._engine.primitives.basic import elementwise
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._conversion import asarray
from jiffy.numpy._creation import filled
from jiffy.numpy._promotion import (
    ANY,
    broadcast_arrays,
    broadcast_shapes,
    check_arraylike,
    common_shape,
    ensure_array,
    kind_of,
    promote_one,
    promote_pair,
    promote_shapes,
    public,
    refuse_complex,
    refuse_out,
    select,
    widened,
)

Binary = Callable[[ArrayLike, ArrayLike], Array]


def truth(function: str, x: ArrayLike) -> Array:
    """Whether each element is not zero."""
    x = ensure_array(function, x)
    return x if kind_of(x) == "b" else not_equal(x, 0)


def _is_integer(x: Any) -> bool:
    return type(x) is int or (isinstance(x, (Array, np.ndarray, np.generic)) and dtypes.is_integer(x.dtype))


@cache
def _values_of(dtype: Any) -> range:
    return range(dtypes.lowest(dtype), dtypes.highest(dtype) + 1)


def _holds(wide: Any, narrow: Any) -> bool:
    return _values_of(narrow)[0] in _values_of(wide) and _values_of(narrow)[-1] in _values_of(wide)


def _compare_integers(name: str, operation: Binary, on_numbers: Callable[[int, int], bool], x: Any, y: Any) -> Array:
    """Compare by value, where promotion could wrap one side around: int8 with 300, or int32 with uint32."""
    if type(x) is int and type(y) is int:
        return as_array(on_numbers(x, y))
    if type(x) is int or type(y) is int:
        number, array = (x, as_array(y)) if type(x) is int else (y, as_array(x))
        if number not in _values_of(array.aval.dtype):
            answer = on_numbers(number, 0) if type(x) is int else on_numbers(0, number)
            return filled(array.shape, answer, dtypes.bool_)
        return operation(*promote_pair(name, x, y))
    if x.dtype == y.dtype:
        return operation(*promote_pair(name, x, y))
    dtypes.promote(x, y)  # Raises under strict promotion.
    x, y = promote_shapes(name, x, y)
    for dtype in (x.dtype, y.dtype):
        if _holds(dtype, x.dtype) and _holds(dtype, y.dtype):
            return operation(convert(x, dtype), convert(y, dtype))
    signed, unsigned, answer = (x, y, on_numbers(-1, 0)) if kind_of(x) == "i" else (y, x, on_numbers(0, -1))
    return select(signed < 0, answer, operation(convert(x, unsigned.dtype), convert(y, unsigned.dtype)))


def _comparison(name: str, operation: Binary, on_numbers: Callable[[int, int], bool], doc: str) -> Binary:
    orders = name not in ("equal", "not_equal")

    def compare(x: ArrayLike, y: ArrayLike, /) -> Array:
        if _is_integer(x) and _is_integer(y):
            return _compare_integers(name, operation, on_numbers, x, y)
        x, y = promote_pair(name, x, y)
        if not orders and kind_of(x) == "0":  # float0 has one value.
            return filled(broadcast_shapes(x.shape, y.shape), on_numbers(0, 0), dtypes.bool_)
        return operation(x, y)

    return public(compare, name, doc + " Complex numbers are ordered by real part, then imaginary part." * orders)


equal = _comparison("equal", elementwise.eq, operator.eq, "Elementwise `x == y`.")
not_equal = _comparison("not_equal", elementwise.ne, operator.ne, "Elementwise `x != y`.")
less = _comparison("less", elementwise.lt, operator.lt, "Elementwise `x < y`.")
less_equal = _comparison("less_equal", elementwise.le, operator.le, "Elementwise `x <= y`.")
greater = _comparison("greater", elementwise.gt, operator.gt, "Elementwise `x > y`.")
greater_equal = _comparison("greater_equal", elementwise.ge, operator.ge, "Elementwise `x >= y`.")


def isnan(x: ArrayLike, /) -> Array:
    """Whether each element is NaN."""
    x = promote_one("isnan", x, ANY)
    return lax.ne(x, x)


def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element is neither infinite nor NaN."""
    x = ensure_array("isfinite", x)
    if kind_of(x) == "c":
        return lax.is_finite(lax.real(x)) & lax.is_finite(lax.imag(x))
    return lax.is_finite(x) if kind_of(x) == "f" else filled(x.shape, True, dtypes.bool_)


def isinf(x: ArrayLike, /) -> Array:
    """Whether each element is infinite."""
    x = ensure_array("isinf", x)
    if kind_of(x) == "c":
        return isinf(lax.real(x)) | isinf(lax.imag(x))
    return equal(lax.abs(x), np.inf) if kind_of(x) == "f" else filled(x.shape, False, dtypes.bool_)


def _is_infinity(function: str, x: ArrayLike, out: None, infinity: float) -> Array:
    refuse_out(function, out)
    x = refuse_complex(function, ensure_array(function, x), ValueError)
    return equal(x, infinity) if kind_of(x) == "f" else filled(x.shape, False, dtypes.bool_)


def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is positive infinity."""
    return _is_infinity("isposinf", x, out, np.inf)


def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is negative infinity."""
    return _is_infinity("isneginf", x, out, -np.inf)


def iscomplex(x: ArrayLike) -> Array:
    """Whether each element has an imaginary part that is not zero."""
    x = ensure_array("iscomplex", x)
    return not_equal(lax.imag(x), 0) if kind_of(x) == "c" else filled(x.shape, False, dtypes.bool_)


def isreal(x: ArrayLike) -> Array:
    """Whether each element has an imaginary part of zero."""
    return lax.bitwise_not(iscomplex(ensure_array("isreal", x)))


def where(
    condition: ArrayLike, x: Any = None, y: Any = None, /, *, size: int | None = None, fill_value: Any = None
) -> Any:
    """Take `x` where the condition holds and `y` elsewhere. With only a condition, this is `nonzero`."""
    if x is None and y is None:
        from jiffy.numpy._searching import nonzero  # Late, because it needs this module.

        return nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None:
        raise ValueError(f"{here()}: where takes both x and y, or neither.")
    if size is not None or fill_value is not None:
        raise ValueError(f"{here()}: where takes size and fill_value only when it has no x and y.")
    return select(truth("where", condition), x, y)


def maximum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The larger of each pair of elements, or NaN if either is."""
    return lax.max(*promote_pair("maximum", x, y))


def minimum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The smaller of each pair of elements, or NaN if either is."""
    return lax.min(*promote_pair("minimum", x, y))


def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The larger of each pair of elements, passing over a NaN."""
    x, y = promote_pair("fmax", x1, x2)
    return select(greater(x, y) | isnan(y), x, y)


def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The smaller of each pair of elements, passing over a NaN."""
    x, y = promote_pair("fmin", x1, x2)
    return select(less(x, y) | isnan(y), x, y)


@fresh_results
def clip(
    arr: ArrayLike = None,
    /,
    min: ArrayLike = None,
    max: ArrayLike = None,
    *,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
) -> Array:
    """Limit elements to a range. Either end may be None. `a_min` and `a_max` are older names for the ends."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise TypeError(f"{here()}: clip got one limit under both of its names.")
    x = ensure_array("clip", arr)
    for limit, bound in ((a_min if min is None else min, maximum), (a_max if max is None else max, minimum)):
        if type(limit) is int and dtypes.is_integer(x.dtype):
            # A limit that the dtype cannot hold would wrap around.
            limit = sorted((dtypes.lowest(x.dtype), limit, dtypes.highest(x.dtype)))[1]
        if limit is not None:
            x = bound(x, limit)
    return refuse_complex("clip", x, ValueError)


def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Array:
    """Replace NaN, by default with zero, and the infinities, by default with the extreme finite numbers."""
    x = ensure_array("nan_to_num", x)
    if kind_of(x) == "c":
        return lax.complex(*[nan_to_num(part(x), copy, nan, posinf, neginf) for part in (lax.real, lax.imag)])
    if kind_of(x) != "f":
        return renewed(x)
    largest = float(dtypes.finfo(x.dtype).max)
    result = select(isnan(x), asarray(nan, x.dtype), x)
    # As in JAX, and unlike NumPy, an infinity that replaced a NaN is replaced in its turn. blackjax counts on that.
    result = select(isposinf(result), asarray(largest if posinf is None else posinf, x.dtype), result)
    return select(isneginf(result), asarray(-largest if neginf is None else neginf, x.dtype), result)


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether `|a - b| <= atol + rtol * |b|` for each pair of elements. An infinity is close only to itself."""
    a, b = promote_pair("isclose", a, b)
    if kind_of(a) == "k":
        return lax.eq(a, b)
    if dtypes.is_integer(a.dtype):
        # The distance is taken in integers: as floats, large neighbours would be equal.
        unsigned = np.dtype(f"u{a.itemsize}")
        distance = convert(lax.max(a, b), unsigned) - convert(lax.min(a, b), unsigned)
        distance, b = (convert(each, dtypes.to_inexact(a.dtype)) for each in (distance, b))
        return distance <= asarray(atol, b.dtype) + asarray(rtol, b.dtype) * lax.abs(b)
    a, b = (widened(convert(each, dtypes.to_inexact(a.dtype))) for each in (a, b))
    real = dtypes.to_real(a.dtype)
    finite = isfinite(b)
    reference = select(finite, b, 0)
    near = lax.abs(a - reference) <= asarray(atol, real) + asarray(rtol, real) * lax.abs(reference)
    close = (near & finite) | lax.eq(a, b)
    return close if equal_nan is False else close | (isnan(a) & isnan(b) & truth("isclose", equal_nan))


def _all(mask: Array) -> Array:
    return lax.reduce_and(mask, tuple(range(mask.ndim))) if mask.ndim else mask


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere."""
    check_arraylike("allclose", a, b)
    return _all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and elements."""
    x, y = asarray(a1), asarray(a2)
    if x.shape != y.shape:
        return as_array(False)
    return _all(equal(x, y) | (isnan(x) & isnan(y)) if equal_nan else equal(x, y))


def array_equiv(a1: Any, a2: Any) -> Array:
    """Whether two arrays broadcast to the same elements."""
    x, y = asarray(a1), asarray(a2)
    return as_array(False) if common_shape(x.shape, y.shape) is None else _all(equal(*broadcast_arrays(x, y)))
