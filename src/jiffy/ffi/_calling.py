"""`ffi_call`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jiffy import random
from jiffy._engine.backends.cpu.foreign.calling import ffi_call_p
from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, ShapedArray, as_array
from jiffy._engine.primitives.basic.views import transpose_p
from jiffy._engine.primitives.calls.callbacks import VMAP_METHODS
from jiffy._engine.primitives.calls.foreign import TYPE_NUMBERS, TYPED, Target
from jiffy.ffi._attributes import as_attributes, as_bytes

Order = tuple[int, ...]


def _check_dtype(dtype: Any) -> None:
    if getattr(dtype, "name", None) not in TYPE_NUMBERS:
        raise TypeError(f"{here()}: an FFI handler cannot take or give an array of dtype {dtype}.")


def _operand(value: Any) -> Array:
    x = as_array(value)
    x = random.key_data(x) if dtypes.kind(x.dtype) == "k" else x
    _check_dtype(x.dtype)
    return x


def _promised(result: Any) -> ShapedArray:
    if not (hasattr(result, "shape") and hasattr(result, "dtype")):
        raise ValueError(f"{here()}: each of result_shape_dtypes needs a shape and a dtype, but got {result!r}.")
    _check_dtype(dtype := dtypes.to_dtype(result.dtype))
    if dtypes.canonicalize_dtype(dtype) != dtype:  # The handler would write twice the bytes that there are.
        raise ValueError(f"{here()}: an FFI handler cannot give the 64-bit type {dtype} unless jax_enable_x64 is on.")
    return ShapedArray(result.shape, dtype)


def _orders(layouts: Sequence[Any] | None, arrays: Sequence[Any], what: str) -> list[Order]:
    layouts = [None] * len(arrays) if layouts is None else layouts
    if len(layouts) != len(arrays):
        raise ValueError(f"{here()}: there are {len(arrays)} {what}, but {len(layouts)} layouts for them.")
    orders = []
    for layout, x in zip(layouts, arrays):
        axes = range(x.ndim) if layout is None else getattr(layout, "major_to_minor", layout)
        orders.append(tuple(map(operator.index, axes)))
        if sorted(orders[-1]) != list(range(x.ndim)):
            raise ValueError(f"{here()}: the layout {layout} does not order the axes of an array of shape {x.shape}.")
    return orders


def _aliases(given: Mapping[int, int], operands: int, results: int) -> tuple[tuple[int, int], ...]:
    pairs = sorted([(operator.index(operand), operator.index(result)) for operand, result in given.items()])
    if not all(0 <= i < operands and 0 <= o < results for i, o in pairs) or len({o for _, o in pairs}) < len(pairs):
        raise ValueError(
            f"{here()}: input_output_aliases must pair some of the {operands} operands, each with its own one of the "
            f"{results} results, but got {dict(given)}."
        )
    return tuple(pairs)


def _permuted(x: Array, order: Sequence[int]) -> Array:
    return x if list(order) == sorted(order) else transpose_p.bind(x, permutation=tuple(order))


def ffi_call(
    target_name: str,
    result_shape_dtypes: Any,
    *,
    has_side_effect: bool = False,
    vmap_method: str | None = None,
    input_layouts: Sequence[Any] | None = None,
    output_layouts: Any = None,
    input_output_aliases: Mapping[int, int] | None = None,
    custom_call_api_version: int = TYPED,
    legacy_backend_config: str | bytes | None = None,
) -> Callable[..., Any]:
    """A function that calls a registered handler. Its arguments are the operands, and its keywords the attributes.

    `result_shape_dtypes` gives the shape and dtype of the result, or is a sequence with one for each. A layout lists
    an array's axes from the slowest in memory to the fastest. An aliased result starts as a copy of its operand, and
    the handler finds both at one address. `vmap_method` is as for `pure_callback`.
    """
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        raise ValueError(f"{here()}: vmap_method must be one of {VMAP_METHODS}, but got {vmap_method!r}.")
    if custom_call_api_version not in range(1, TYPED + 1):
        raise ValueError(f"{here()}: custom_call_api_version must be 1 to {TYPED}, but got {custom_call_api_version}.")
    if custom_call_api_version == TYPED and legacy_backend_config is not None:
        raise ValueError(f"{here()}: legacy_backend_config needs a custom_call_api_version below {TYPED}.")
    is_single = not isinstance(result_shape_dtypes, Sequence)
    results = list(map(_promised, [result_shape_dtypes] if is_single else result_shape_dtypes))
    result_orders = _orders([output_layouts] if is_single else output_layouts, results, "results")
    stored = tuple([y.update(tuple([y.shape[axis] for axis in order])) for y, order in zip(results, result_orders)])

    def call(*args: Any, **attributes: Any) -> Any:
        if attributes and custom_call_api_version != TYPED:
            raise ValueError(f"{here()}: attributes need custom_call_api_version={TYPED}. Use legacy_backend_config.")
        operands = list(map(_operand, args))
        orders = _orders(input_layouts, operands, "operands")
        target = Target(
            target_name,
            as_attributes(attributes),
            (*orders, *result_orders),
            _aliases(input_output_aliases or {}, len(operands), len(results)),
            int(custom_call_api_version),
            as_bytes(legacy_backend_config or b""),
        )
        params = {"target": target, "result_avals": stored, "has_side_effect": bool(has_side_effect)}
        found = ffi_call_p.bind(*map(_permuted, operands, orders), **params, vmap_method=vmap_method)
        found = [_permuted(y, np.argsort(order).tolist()) for y, order in zip(found, result_orders)]
        return found[0] if is_single else found

    return call
