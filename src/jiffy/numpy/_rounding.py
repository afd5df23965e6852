"""Rounding to whole numbers and to decimal places."""

from __future__ import annotations

import operator

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arithmetic import divmod
from jiffy.numpy._comparison import isinf
from jiffy.numpy._creation import filled
from jiffy.numpy._promotion import INEXACT, ensure_array, kind_of, promote_one, refuse_out, select, widened


def floor(x: ArrayLike, /) -> Array:
    """Round down. Integers stay as they are."""
    x = ensure_array("floor", x)
    return renewed(x) if kind_of(x) in "biu" else lax.floor(x)


def ceil(x: ArrayLike, /) -> Array:
    """Round up. Integers stay as they are."""
    x = ensure_array("ceil", x)
    return renewed(x) if kind_of(x) in "biu" else lax.ceil(x)


def trunc(x: ArrayLike) -> Array:
    """Round towards zero. Integers stay as they are."""
    x = ensure_array("trunc", x)
    return renewed(x) if kind_of(x) in "biu" else select(x < 0, lax.ceil(x), lax.floor(x))


def rint(x: ArrayLike, /) -> Array:
    """Round to the nearest whole number, and halves to the even one. The result is a float."""
    x = ensure_array("rint", x)
    if kind_of(x) == "c":
        return lax.complex(rint(lax.real(x)), rint(lax.imag(x)))
    if kind_of(x) != "f":
        return convert(x, dtypes.default_float())
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _round_integers(x: Array, unit: int) -> Array:
    if unit > dtypes.highest(x.dtype):
        return filled(x.shape, 0, x.dtype, x.weak_type)
    units, rest = divmod(x, unit)
    up = (rest > unit // 2) | ((rest == unit // 2) & ((units & 1) == 1))
    return select(up, units + 1, units) * unit


def _round_floats(x: Array, decimals: int) -> Array:
    wide = widened(x)
    most = len(str(int(dtypes.finfo(wide.dtype).max))) - 1
    if decimals < -most:
        return rint(x * 0)
    if decimals < 0:
        unit = 10.0**-decimals
        return convert(rint(wide / unit) * unit, x.dtype)
    # The scale comes in two factors, since the dtype may not hold it.
    first = min(decimals, most)
    scale, rest = 10.0**first, 10.0 ** min(decimals - first, most)
    scaled = wide * scale if rest == 1 else wide * scale * rest
    rounded = rint(scaled) / scale if rest == 1 else rint(scaled) / rest / scale
    # A number too large to have a digit in that place is already round.
    already_round = lax.abs(scaled) >= 2.0 ** (dtypes.finfo(wide.dtype).nmant + 1)
    return convert(select(already_round, lax.stop_gradient(wide), rounded), x.dtype)


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimal places, which may be negative. Halves go to the even digit."""
    refuse_out("round", out)
    x = ensure_array("round", a)
    decimals = operator.index(require_concrete(decimals, "round needs to know its number of decimals."))
    if kind_of(x) in "iu":
        return renewed(x) if decimals >= 0 else _round_integers(x, 10 ** min(-decimals, 20))
    if kind_of(x) == "c":
        return lax.complex(round(lax.real(x), decimals), round(lax.imag(x), decimals))
    if kind_of(x) != "f":
        raise ValueError(f"{here()}: round takes numbers, but got {x.dtype}.")
    return _round_floats(x, decimals) if decimals else rint(x)


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and whole parts of each element, both with its sign."""
    refuse_out("modf", out)
    x = promote_one("modf", x, INEXACT)
    finite_part = select(isinf(x), 0, x)
    return finite_part - trunc(finite_part), trunc(x)
