"""The primitive that calls a handler of XLA's foreign function interface. `backends/cpu/foreign/` expands it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from jiffy._engine.base import DType, Shape, flagged, here, merge, unflagged
from jiffy._engine.core import Array, Primitive, ShapedArray, state
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import NO_EFFECTS, MappedAxis
from jiffy._engine.primitives.basic.families import batch_at
from jiffy._engine.primitives.calls.callbacks import VMAP_METHODS, io_callback_p
from jiffy._engine.primitives.calls.control import bind_scan, stacked

TYPED = 4  # The version of the calling convention in which a handler is told types, shapes and attributes.
# XLA's numbers for dtypes. It packs those of less than a byte, which jiffy does not.
TYPE_NUMBERS = {
    "bool": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint8": 6, "uint16": 7, "uint32": 8, "uint64": 9,
    "float16": 10, "float32": 11, "float64": 12, "complex64": 15, "bfloat16": 16, "complex128": 18, "float8_e5m2": 19,
    "float8_e4m3fn": 20, "float8_e4m3b11fnuz": 23, "float8_e5m2fnuz": 24, "float8_e4m3fnuz": 25, "float8_e4m3": 28,
    "float8_e3m4": 29, "float8_e8m0fnu": 33,
}  # fmt: skip


class Attribute(NamedTuple):
    name: bytes
    kind: str  # "scalar", "array", "string" or "dictionary".
    dtype: DType | None
    contents: bytes | tuple[Attribute, ...]


class Target(NamedTuple):
    """A handler and how it is called.

    The primitive's operands and results are in the order of their memory. For each, `orders` says which of the
    handler's axes its last axes are, slowest first. Any axes before those are a batch.
    """

    name: str
    attributes: tuple[Attribute, ...]  # Sorted by name.
    orders: tuple[tuple[int, ...], ...]
    aliases: tuple[tuple[int, int], ...]  # An operand, and the result that starts as a copy of it.
    version: int
    config: bytes


def seen_shape(stored: Shape, order: Sequence[int]) -> Shape:
    """The shape that a handler is told."""
    batch = len(stored) - len(order)
    return (*stored[:batch], *[stored[batch + order.index(axis)] for axis in range(len(order))])


def _result_types(*avals: ShapedArray, target: Target, result_avals: Sequence[ShapedArray], **_: Any) -> Any:
    for operand, result in target.aliases:
        x, y = avals[operand], result_avals[result]
        if (x.shape, x.dtype, target.orders[operand]) != (y.shape, y.dtype, target.orders[len(avals) + result]):
            raise ValueError(
                f"{here()}: result {result} of {target.name!r} aliases operand {operand}, so they need one type and "
                f"one layout, but in memory they are {y.str_short()} and {x.str_short()}."
            )
    return list(result_avals)


def _effects(*avals: ShapedArray, has_side_effect: bool, **_: Any) -> frozenset[Any]:
    return io_callback_p.effects_on((), {}) if has_side_effect else NO_EFFECTS


def _one_by_one(operands: Sequence[Array], dims: Sequence[int | None], size: int, params: Any) -> list[Array]:
    mapped = [dim is not None for dim in dims]
    shared = unflagged(mapped, operands)
    rows = [batch_at(x, dim, size) for x, dim in flagged(mapped, list(zip(operands, dims)))]
    body = trace_flat(
        lambda *xs: ffi_call_p.bind(*merge(mapped, xs[len(shared) :], xs[: len(shared)]), **params),
        [x.aval for x in shared] + [x.aval.update(x.shape[1:]) for x in rows],
    )
    return bind_scan(body, shared, [], rows, length=size, reverse=False)


def _on_each_device(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[int | None], params: Any) -> Any:
    """As its callback would run, whatever the `vmap_method`."""
    assert axis.devices is not None
    avals = [x.aval if dim is None else x.aval.without_axis(dim) for x, dim in zip(operands, dims)]
    (eqn,) = trace_flat(partial(ffi_call_p.impl, **params), avals).eqns
    return axis.devices.batch(axis, eqn.primitive, operands, dims, eqn.params)


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[int | None], **params: Any) -> Any:
    method, target, avals = params["vmap_method"], params["target"], params["result_avals"]
    if axis.is_devices and (found := _on_each_device(axis, operands, dims, params)):
        return found
    if all(dim is None for dim in dims):
        return state.trace.process(ffi_call_p, operands, params), [None] * len(avals)
    if method is None:
        raise NotImplementedError(f"{here()}: to be used under vmap, ffi_call needs a vmap_method: {VMAP_METHODS}.")
    if method.startswith("sequential"):
        return _one_by_one(operands, dims, axis.size, params), [0] * len(avals)

    def with_batch(position: int, x: Array, dim: int | None) -> Array:
        if dim is not None or method == "broadcast_all" or position in dict(target.aliases):
            return batch_at(x, dim, axis.size)
        return batch_at(x, None, 1) if method == "expand_dims" else x

    params["result_avals"] = tuple([stacked(aval, axis.size) for aval in avals])
    return ffi_call_p.bind(*map(with_batch, range(len(dims)), operands, dims), **params), [0] * len(avals)


def _no_derivative(*_: Any, target: Target, **params: Any) -> NoReturn:
    raise ValueError(
        f"{here()}: the FFI target {target.name!r} cannot be differentiated. "
        "Give the call a rule with jax.custom_jvp or jax.custom_vjp."
    )


ffi_call_p: Primitive = Primitive(
    "ffi_call",
    multiple_results=True,
    is_foreign=True,
    type_rule=_result_types,
    effects=_effects,
    batch_with_axis=_batch,
    jvp=_no_derivative,
)
