"""Running a primitive's NumPy rule, and making arrays of what it returns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import Flush, subnormals
from jiffy._engine.base.subnormals import FLUSHING, SMALLEST, flushed, get_mode, saved, set_mode
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import ConcreteArray

Values = Sequence[np.ndarray]

SPARE_BYTES = 4096  # A result may keep alive twice its own size, and this much more.
LARGEST_UNSHARED_PRODUCT = 4096  # Elements in each operand and in the result. BLAS gives so little to no other thread.


def holds_much_more(view: np.ndarray) -> bool:
    """Whether an array is a view that keeps a much larger one alive."""
    owner, base = view, view.base
    while base is not None:
        owner, base = base if type(base) is np.ndarray else owner, getattr(base, "base", None)
    return owner.nbytes > 2 * view.nbytes + SPARE_BYTES


def _wrap(value: Any, aval: ShapedArray) -> ConcreteArray:
    if type(value) is not np.ndarray or value.dtype is not aval.storage or not value.flags.c_contiguous:
        value = np.asarray(value, aval.storage, order="C")
    # Compiled code trusts the abstract value, so a rule that broke it must not get past here.
    if value.shape != aval.shape:
        raise AssertionError(f"An evaluation rule gave shape {value.shape} for {aval}.")
    if value.base is not None and holds_much_more(value):
        value = value.copy()
    return ConcreteArray(aval, value)


def as_it_is(primitive: Any, values: Values, params: dict[str, Any], aval: Any) -> Any:
    result = primitive.evaluate(*values, **params) if params else primitive.evaluate(*values)
    return list(map(_wrap, result, aval)) if primitive.multiple_results else _wrap(result, aval)


def _flushed_around(primitive: Any, values: Values, params: dict[str, Any], aval: Any) -> Any:
    operands = list(map(flushed, values))
    result = as_it_is(primitive, operands, params, aval)
    if primitive.multiple_results:
        return [ConcreteArray(x.aval, flushed(x._value)) for x in result]
    if result._value is operands[0]:
        return ConcreteArray(aval, values[0])
    value = flushed(result._value)
    if operands[0] is not values[0] and getattr(primitive.form, "updates", False):
        value = np.where(value == operands[0], values[0], value)  # What an update did not reach was only moved.
    return ConcreteArray(aval, value)


def _flushed_in_place(primitive: Any, values: Values, params: dict[str, Any], aval: Any) -> Any:
    """Nearly all eager arithmetic comes through here, which is why `as_it_is` is written out."""
    kind = values[0].dtype.kind
    if kind in "biu" or not SMALLEST > 0.0:
        return as_it_is(primitive, values, params, aval)
    # bfloat16 is compared as integers, which no mode affects.
    if not subnormals.has_mode or primitive.multiple_results or kind == "V" and aval.storage.kind == "b":
        return _flushed_around(primitive, values, params, aval)
    before = saved.mode
    get_mode(before)
    try:
        set_mode(FLUSHING)
        return _wrap(primitive.evaluate(*values, **params) if params else primitive.evaluate(*values), aval)
    finally:
        set_mode(before)


def _flushed_product(primitive: Any, values: Values, params: dict[str, Any], aval: Any) -> Any:
    x, y = values
    if x.dtype == y.dtype and max(x.size, y.size, aval.size) <= LARGEST_UNSHARED_PRODUCT:
        return _flushed_in_place(primitive, values, params, aval)
    small, large = (x, y) if x.size < y.size else (y, x)
    if x.dtype.kind == "f" and x.dtype == y.dtype == aval.dtype and 0 < 8 * max(small.size, aval.size) < large.size:
        # Searching a matrix takes longer than multiplying it by a vector. Its subnormals can reach no digit of a sum
        # that is far larger than all of them together could make it.
        limits, kept = np.finfo(x.dtype), flushed(small)
        result = as_it_is(primitive, (kept, y) if small is x else (x, kept), params, aval)
        reach = float(limits.tiny / limits.eps) * (1 + float(np.abs(kept).sum()))
        if float(np.abs(result._value).min()) > 4 * reach:
            return result
    return _flushed_around(primitive, values, params, aval)


# Each takes a primitive, its operands, its parameters and its result's type, and is run with NumPy's warnings off.
RUNNERS: dict[Flush, Callable[[Any, Values, dict[str, Any], Any], Any]] = {
    Flush.NEVER: as_it_is,
    Flush.IN_PLACE: _flushed_in_place,
    Flush.AROUND: _flushed_around,
    Flush.PRODUCT: _flushed_product,
}
