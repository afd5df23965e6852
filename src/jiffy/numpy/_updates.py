"""`x.at[index]`: reading with options, and making updated copies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import index_dtype
from jiffy._engine.base.source import here, warn
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import ConcreteArray
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.slices import has_slices
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._naming import stored
from jiffy.lax._hints import laid_out
from jiffy.numpy import _arithmetic, _comparison
from jiffy.numpy._conversion import asarray, to_dtype
from jiffy.numpy._creation import filled
from jiffy.numpy._index_parsing import Policy, Selection, Span, parse_index, policy_for, window_of
from jiffy.numpy._indexing import for_numpy, in_order_and_unique, read, static_slice, windows_of
from jiffy.numpy._promotion import broadcast_to, cast, check_arraylike, common_shape, kind_of, public, scalar
from jiffy.numpy._shapes import reshaped

Combine = Callable[[Array, Array], Array]

# For each update: how it combines old elements with new ones, its scatter, and its scatter on booleans.
# The scatters go by name, since `lax` loads them on first use.
_UPDATES: dict[str, tuple[Combine | None, str, str]] = {
    "set": (None, "scatter", "scatter"),
    "add": (_arithmetic.add, "scatter_add", "scatter_max"),
    "subtract": (_arithmetic.subtract, "scatter_sub", "scatter_sub"),
    "multiply": (_arithmetic.multiply, "scatter_mul", "scatter_min"),
    "min": (_comparison.minimum, "scatter_min", "scatter_min"),
    "max": (_comparison.maximum, "scatter_max", "scatter_max"),
}


def _values_for(name: str, x: Array, values: ArrayLike) -> Array:
    """The new values in `x`'s dtype, or in a higher kind of dtype if the arithmetic needs that."""
    if isinstance(values, Array) and values.aval.dtype is x.aval.dtype:
        return convert(values, x.aval.dtype, x.aval.weak_type)
    if isinstance(values, (list, tuple)):
        values = asarray(values)
    if type(values) in (int, float) and dtypes.is_inexact(x.aval.dtype):
        return scalar(values, x.aval.dtype, x.aval.weak_type)
    check_arraylike(f".at[].{name}", values)
    dtype = dtypes.promote(x.dtype, values)[0]
    if dtype == dtypes.narrow(x.dtype):
        return cast(values, x.dtype, x.weak_type)
    warn(
        f".at[].{name} is casting values of dtype {dtype} to the array's {x.dtype}, which can lose information. "
        "Convert one of them with .astype().",
        FutureWarning,
    )
    values = cast(values, dtype)
    if name != "set" and dtypes.is_inexact(dtype) and not dtypes.is_inexact(x.dtype):
        return values
    return convert(to_dtype(values, x.dtype), x.dtype, x.weak_type)


def _fit(values: Array, selection: Selection) -> Array:
    """Broadcast values to the selection, in the order that its elements have in the array."""
    shape = selection.shape
    if not values.ndim:
        return broadcast_to(values, selection.core_shape)
    extra = max(values.ndim - len(shape), 0)
    if common_shape(values.shape, shape) != (1,) * extra + shape:
        raise ValueError(f"{here()}: values of shape {values.shape} cannot be broadcast to the indexed shape {shape}.")
    values = reshaped(broadcast_to(reshaped(values, values.shape[extra:]), shape), selection.core_shape)
    return lax.rev(values, selection.reversed_axes) if selection.reversed_axes else values


def _update_box(x: Array, entries: list[Any], values: Array, combine: Combine | None) -> Array:
    """Update a block that is known while tracing."""
    box = tuple([1 if type(entry) is int else entry.length for entry in entries])
    values = reshaped(values, box)
    if combine is not None:
        values = convert(combine(convert(static_slice(x, entries), values.dtype), values), x.dtype, x.weak_type)
    if box == x.shape:
        return values
    dtype = index_dtype(*x.shape)
    starts = [scalar(entry if type(entry) is int else entry.start, dtype) for entry in entries]
    return lax.dynamic_update_slice(x, values, starts, allow_negative_indices=False)


def _scatter_arguments(selection: Selection, x: Array) -> tuple[Array, Any]:
    windows = windows_of(selection, x.shape)
    numbers = lax.ScatterDimensionNumbers(windows.window_positions, windows.collapsed_axes, windows.indexed_axes)
    return windows.starts, numbers


def _is_box(selection: Selection) -> bool:
    return all([type(entry) is int or (type(entry) is Span and entry.step == 1) for entry in selection.entries])


@fresh_results
def update(
    name: str,
    x: Array,
    index: Any,
    values: ArrayLike,
    policy: Policy,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> Array:
    """`x` with the selected elements set to the values, or combined with them."""
    if has_slices(index):
        corner, sizes, index = window_of(index, x.shape, policy)
        window = update(name, lax.dynamic_slice(x, corner, sizes), index, values, policy)
        return lax.dynamic_update_slice(x, window, corner)
    combine, on_numbers, on_booleans = _UPDATES[name]
    values = _values_for(name, x, values)
    items = for_numpy(x, index) if combine is None and policy.wrap_negative and type(values) is ConcreteArray else None
    if items is not None:
        contents = x._value.copy()
        try:
            contents[items] = values._value
        except (IndexError, TypeError, ValueError, OverflowError):
            pass  # The general way drops the index, or explains what is wrong.
        else:
            return ConcreteArray(x.aval, contents)
    selection = parse_index(index, x.aval.shape, policy)
    values = _fit(values, selection)
    if values.aval.size == 0 or x.aval.size == 0:
        return x
    if _is_box(selection):
        return _update_box(x, selection.entries, values, combine)
    starts, numbers = _scatter_arguments(selection, x)
    promises = in_order_and_unique(selection, indices_are_sorted, unique_indices)
    scatter = getattr(lax, on_booleans if kind_of(values) == "b" else on_numbers)
    operand = convert(x, values.dtype, values.weak_type)
    result = convert(scatter(operand, starts, values, numbers, mode=policy.mode, **promises), x.dtype, x.weak_type)
    if values.dtype == x.dtype:
        return result
    # The integers that were not selected must not lose digits on their way through floats.
    touched = update("set", filled(x.shape, False, dtypes.bool_), index, True, policy)
    return lax.select(touched, result, x)


def _update_method(name: str, doc: str) -> Callable[..., Array]:
    def method(
        self: IndexedArray,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        policy = policy_for(mode, "drop", wrap_negative_indices)
        if name in _UPDATES:
            result = update(name, self.array, self.index, values, policy, indices_are_sorted, unique_indices)
            return laid_out(result, out_sharding)
        # Dividing twice is dividing by the product, and likewise for powers.
        x = self.array
        check_arraylike(f".at[].{name}", values)
        ones = filled(x.shape, 1, *dtypes.promote(x, values))
        factors = update("multiply", ones, self.index, values, policy, indices_are_sorted, unique_indices)
        result = _arithmetic.true_divide(x, factors) if name == "divide" else _arithmetic.power(x, factors)
        return laid_out(result, out_sharding)

    return public(method, name, doc + " An index that is out of range is dropped, unless `mode` says otherwise.")


@stored
class IndexedArray:
    """An array and an index into it. Where an index repeats, every one of its updates applies."""

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array, self.index = array, index

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        fill_value: ArrayLike = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """`x[index]`. An index that is out of range is clamped, or with `mode="fill"` gives `fill_value`."""
        policy = policy_for(mode, "clip", wrap_negative_indices)
        result = read(self.array, self.index, policy, fill_value, indices_are_sorted, unique_indices)
        return laid_out(result, out_sharding)

    set = _update_method("set", "A copy after `x[index] = values`.")
    add = _update_method("add", "A copy after `x[index] += values`.")
    subtract = _update_method("subtract", "A copy after `x[index] -= values`.")
    multiply = mul = _update_method("multiply", "A copy after `x[index] *= values`.")
    divide = _update_method("divide", "A copy after `x[index] /= values`.")
    power = _update_method("power", "A copy after `x[index] **= values`.")
    min = _update_method("min", "A copy after `x[index] = minimum(x[index], values)`.")
    max = _update_method("max", "A copy after `x[index] = maximum(x[index], values)`.")

    @fresh_results
    def apply(
        self,
        func: Callable[[Array], Array],
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """A copy in which a function of one scalar has been applied to each selected element."""
        x, policy = self.array, policy_for(mode, "drop", wrap_negative_indices)
        selection = parse_index(self.index, x.shape, policy)
        if not x.size or 0 in selection.shape:
            return x
        # A new first axis gives the scatter something to index, even if the index is all slices.
        stacked = reshaped(x, (1, *x.shape))
        starts, numbers = _scatter_arguments(selection._replace(entries=[0, *selection.entries]), stacked)
        result = lax.scatter_apply(
            stacked,
            starts,
            lambda element: convert(func(element), x.dtype),
            numbers,
            update_shape=tuple(selection.core_shape),
            mode=policy.mode,
            **in_order_and_unique(selection, indices_are_sorted, unique_indices),
        )
        return convert(reshaped(result, x.shape), x.dtype, x.weak_type)

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"


@stored
class Indexer:
    """What `x.at` is: index it, and then call `get`, `set`, `add` or another method of the result."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> IndexedArray:
        return IndexedArray(self.array, index)

    __iter__ = None  # Every index is valid, so Python's fallback would never end.

    def __repr__(self) -> str:
        return f"{self.array!r}.at"
