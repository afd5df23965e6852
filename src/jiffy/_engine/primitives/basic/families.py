"""What primitives have in common: the rules that a whole family shares, and helpers for writing the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from jiffy._engine.base import BoundedCache, DType, Shape, dtypes, here
from jiffy._engine.base.sizes import is_symbolic
from jiffy._engine.base.symbolic.size import SymbolicSize
from jiffy._engine.core import Array, ConcreteArray, Primitive, ShapedArray, as_array, shaped, state
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Rule, UndefinedPrimal, Zero, builtin_primitives, eval_trace, use_trace
from jiffy._engine.kernel.forms import Pointwise

_KIND_NAMES = {"b": "boolean", "i": "signed integer", "u": "unsigned integer", "f": "floating", "c": "complex"}
_SCALAR_FITS = {bool: "biufc", int: "iufc", float: "fc", complex: "c", SymbolicSize: "iufc"}


def type_error(name: str, problem: str) -> TypeError:
    return TypeError(f"{here()}: {name} {problem}.")


def check_kind(name: str, dtype: DType, kinds: str) -> None:
    if dtypes.kind(dtype) not in kinds:
        accepted = " or ".join(_KIND_NAMES[kind] for kind in kinds if kind in _KIND_NAMES)
        raise type_error(name, f"takes {accepted} arrays, but got {dtype}")


def check_same_dtype(name: str, avals: Sequence[ShapedArray]) -> DType:
    dtype = avals[0].dtype
    for aval in avals:
        if aval.dtype != dtype:
            listed = ", ".join(str(aval.dtype) for aval in avals)
            raise type_error(name, f"needs operands of the same dtype, but got {listed}. jnp functions promote")
    return dtype


def broadcast_shape(name: str, avals: Sequence[ShapedArray]) -> Shape:
    """The shape of an elementwise result: operands are scalars, or have one rank with 1s that stretch."""
    shape: Shape = ()
    for aval in avals:
        other = aval.shape
        if other and other != shape:
            if shape and (len(shape) != len(other) or any(a != b and 1 not in (a, b) for a, b in zip(shape, other))):
                listed = ", ".join(str(aval.shape) for aval in avals)
                raise type_error(name, f"got incompatible shapes for broadcasting: {listed}")
            shape = tuple([b if a == 1 else a for a, b in zip(shape, other)]) if shape else other
    return shape


@cache
def _small_constant(value: int, dtype: DType, weak_type: bool) -> Array:
    if value == 0 and dtypes.has_rules(dtype) and hasattr(dtype._rules, "zero"):  # As a tangent, it need not be 0.
        with use_trace(eval_trace):
            return dtype._rules.zero(dtype)
    return constant(value, dtype, weak_type)


def _no_value_yet(size: SymbolicSize, **_: Any) -> Any:
    raise TypeError(f"{here()}: the symbolic size {size} has a value only in a call of an exported function.")


# A symbolic size as a scalar. It never runs: a call of the exported function has a constant in its place.
size_p = Primitive("size")
size_p.def_abstract_eval(lambda size, dtype, weak_type: shaped((), dtype, weak_type))
size_p.expand = _no_value_yet
SymbolicSize.to_array = lambda size: scalar_like(size, dtypes.default_int())


def scalar_like(value: Any, dtype: DType, weak_type: bool = True) -> Array:
    """A scalar of this dtype, which is concrete unless the value is a symbolic size."""
    if type(value) is int and -2 <= value <= 2 and dtype is not dtypes.float0:
        shared = _small_constant(value, dtype, weak_type)
        return ConcreteArray(shared.aval, shared._value)  # It may reach the user, who may delete or donate it.
    if type(value) is SymbolicSize:
        return size_p.bind(size=value, dtype=dtype, weak_type=weak_type)
    return constant(value, dtype, weak_type)


def alike(args: Sequence[Any]) -> list[Array]:
    """Operands as arrays, with Python scalars taking the dtype of the first array where they can."""
    arrays = [arg if type(arg) in _SCALAR_FITS else as_array(arg) for arg in args]
    dtype = next((arg.aval.dtype for arg in arrays if isinstance(arg, Array)), None)
    kind = "?" if dtype is None else dtypes.kind(dtype)
    return [scalar_like(arg, dtype) if kind in _SCALAR_FITS.get(type(arg), "") else as_array(arg) for arg in arrays]


def stretch(x: Array, shape: Shape) -> Array:
    """Broadcast a scalar, or an array of the same rank, to `shape`."""
    if x.aval.shape == shape:
        return x
    dims = tuple(range(x.aval.ndim))
    return builtin_primitives["broadcast_in_dim"].bind(x, shape=shape, broadcast_dimensions=dims)


def full(aval: ShapedArray, value: Any) -> Array:
    if aval.dtype == dtypes.float0:
        fixed = () if any(map(is_symbolic, aval.shape)) else aval.shape
        return stretch(constant(np.zeros(fixed, dtypes.float0), dtypes.float0), aval.shape)
    return stretch(scalar_like(value, aval.dtype, aval.weak_type), aval.shape)


def zeros(aval: ShapedArray) -> Array:
    return full(aval, 0)


def instantiate(tangent: Any) -> Array:
    """A tangent as an array, even if it is a symbolic zero."""
    return zeros(tangent.aval) if type(tangent) is Zero else tangent


def is_linear(operand: Any) -> bool:
    return type(operand) is UndefinedPrimal


def zero_tangent(x: Array) -> Zero:
    return Zero(x.aval.to_tangent_aval())


def add_tangents(a: Any, b: Any) -> Any:
    if type(a) is Zero or type(b) is Zero:
        return b if type(a) is Zero else a
    dtype: DType = getattr(a, "dtype", None)
    return dtype._rules.add(dtype, a, b) if dtypes.has_rules(dtype) else builtin_primitives["add_any"].bind(a, b)


def unbroadcast(cotangent: Array, aval: ShapedArray) -> Array:
    """Sum a cotangent over the axes along which an elementwise operand of this type was stretched."""
    shape = cotangent.aval.shape
    if shape == aval.shape:
        return cotangent
    axes = tuple([axis for axis, size in enumerate(shape) if not aval.shape or aval.shape[axis] != size])
    total = builtin_primitives["reduce_sum"].bind(cotangent, axes=axes)
    return builtin_primitives["reshape"].bind(total, new_sizes=aval.shape) if aval.shape else total


def move_axis(x: Array, source: int, destination: int) -> Array:
    if source == destination:
        return x
    order = [axis for axis in range(x.aval.ndim) if axis != source]
    order.insert(destination, source)
    return builtin_primitives["transpose"].bind(x, permutation=tuple(order))


def batch_at(x: Array, dim: int | None, size: int, destination: int = 0) -> Array:
    """Put the batch axis at `destination`, making one if there is none."""
    if dim is not None:
        return move_axis(x, dim, destination)
    shape = (*x.shape[:destination], size, *x.shape[destination:])
    dims = tuple([axis for axis in range(len(shape)) if axis != destination])
    return builtin_primitives["broadcast_in_dim"].bind(x, shape=shape, broadcast_dimensions=dims)


def batch_size(operands: Sequence[Array], dims: Sequence[int | None]) -> int:
    return next(x.shape[dim] for x, dim in zip(operands, dims) if dim is not None)


def all_batched_first(operands: Sequence[Array], dims: Sequence[int | None]) -> list[Array]:
    size = batch_size(operands, dims)
    return [batch_at(x, dim, size) for x, dim in zip(operands, dims)]


def linear_jvp(primitive: Primitive, linear_operands: int | None = None) -> Rule:
    """The derivative of a primitive that is linear in its first operands together (by default, in all of them)."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result, linear = primitive.bind(*primals, **params), tangents[:linear_operands]
        if all(type(tangent) is Zero for tangent in linear):
            return result, zero_tangent(result)
        return result, primitive.bind(*map(instantiate, linear), *primals[len(linear) :], **params)

    return jvp


def bilinear_jvp(primitive: Primitive) -> Rule:
    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        (x, y), (dx, dy) = primals, tangents
        result = primitive.bind(x, y, **params)
        left = dx if type(dx) is Zero else primitive.bind(dx, y, **params)
        return result, add_tangents(left, dy if type(dy) is Zero else primitive.bind(x, dy, **params))

    return jvp


def constant_jvp(primitive: Primitive) -> Rule:
    """The derivative of a primitive whose results do not change smoothly with its operands."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        return result, list(map(zero_tangent, result)) if primitive.multiple_results else zero_tangent(result)

    return jvp


def in_single_precision(evaluate: Rule) -> Rule:
    """Make a NumPy rule compute narrow floats in float32, as kernels do."""

    def widened(*values: np.ndarray, **params: Any) -> Any:
        if values[0].itemsize < 4 and dtypes.is_narrow_float(values[0].dtype):
            values = tuple([value.astype(np.float32) for value in values])
        return evaluate(*values, **params)

    return widened


_serial = attrgetter("serial")
COSTLIEST_INSTRUCTION = 6  # A square root. Up to there, IEEE 754 fixes the result.


class Elementwise(Primitive):
    """A primitive that works on each element alone. Call it like a function.

    kinds       the dtype kinds it takes; all operands have one dtype
    result      the result's dtype from the operands', if it is not the same
    partials    per operand, `(tangent, result, *operands, **params)` to its share of the result's tangent, or None for
                no share; with no partials the derivative is zero
    element     the kernel expression, and `cost` about how many instructions it is
    """

    def __init__(
        self,
        name: str,
        kinds: str,
        evaluate: Rule,
        element: Rule | None = None,
        *,
        partials: Sequence[Rule | None] = (),
        result: Callable[[DType], DType] | None = None,
        cost: int = 1,
        **rules: Any,
    ) -> None:
        super().__init__(name, evaluate=evaluate, form=element and Pointwise(element, cost), **rules)
        self.is_exact = rules.get("is_exact", cost <= COSTLIEST_INSTRUCTION)
        self.kinds, self.partials, self.result = kinds, partials, result
        self._types: BoundedCache[tuple[int, ...], ShapedArray] = BoundedCache(1024)

    def __call__(self, *args: Any, **params: Any) -> Any:
        for arg in args:
            if not isinstance(arg, Array):
                return state.trace.process(self, alike(args), params)
        return state.trace.process(self, args, params)

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        key = tuple(map(_serial, avals))
        known = self._types.get(key)
        if known is None:
            dtype = check_same_dtype(self.name, avals)
            check_kind(self.name, dtype, self.kinds)
            dtype = self.result(dtype) if self.result else dtype
            weak = all(aval.weak_type for aval in avals)
            known = self._types.add(key, shaped(broadcast_shape(self.name, avals), dtype, weak))
        return known

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result = state.trace.process(self, primals, params)
        total = None
        for partial, tangent in zip(self.partials, tangents):
            if partial is not None and type(tangent) is not Zero:
                share = partial(tangent, result, *primals, **params)
                if type(share) is not Zero:
                    total = share if total is None else add_tangents(total, share)
        return result, zero_tangent(result) if total is None else stretch(total, result.aval.shape)

    def batch(self, operands: Sequence[Array], dims: Sequence[int | None], **params: Any) -> tuple[Any, Any]:
        rank = max([x.aval.ndim + (dim is None) for x, dim in zip(operands, dims)])
        target = next((dim for x, dim in zip(operands, dims) if dim is not None and x.aval.ndim == rank), 0)
        aligned = []
        for x, dim in zip(operands, dims):
            if dim is not None and x.aval.ndim == rank:
                x = move_axis(x, dim, target)
            elif x.aval.ndim:
                others, size = (x.shape, 1) if dim is None else ((1,) * (rank - 1), x.shape[0])
                x = builtin_primitives["reshape"].bind(x, new_sizes=(*others[:target], size, *others[target:]))
            aligned.append(x)
        result = self.bind(*aligned, **params)
        return result, [target] * len(result) if self.multiple_results else target
