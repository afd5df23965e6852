"""NumPy's operators and methods, attached to `Array` so that concrete arrays and tracers share them."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array, ArrayLike, attach
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.source import here
from jiffy._engine.core.tracing import Tracer, eval_trace, state
from jiffy._engine.primitives.elementwise import convert
from jiffy.numpy import (
    _arithmetic,
    _bitwise,
    _comparison,
    _conversion,
    _cumulative,
    _joining,
    _moments,
    _products,
    _reductions,
    _rounding,
    _shapes,
    _take,
    _triangles,
)
from jiffy.numpy._array_api import array_namespace
from jiffy.numpy._indexing import getitem
from jiffy.numpy._promotion import kind_of
from jiffy.numpy._shapes import reshaped
from jiffy.numpy._updates import Indexer

_OPERAND_TYPES = (Array, float, int, np.ndarray, np.generic, complex)


def _is_foreign(other: Any) -> bool:
    """For what is not of `_OPERAND_TYPES`: whether its own reflected operator should get a turn."""
    if type(other) in (list, tuple, dict, set):
        # Left to Python, `x * [1]` would repeat the list and `x == [1]` would be False.
        raise TypeError(f"{here()}: an operator cannot take a {type(other).__name__}. Convert it with jnp.asarray.")
    return not hasattr(other, "__jax_array__")


def _attach_operator(name: str, function: Callable[[Any, Any], Any], reflected: bool = True) -> None:
    def forward(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERAND_TYPES) and _is_foreign(other):
            return NotImplemented
        return function(self, other)

    def backward(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERAND_TYPES) and _is_foreign(other):
            return NotImplemented
        return function(other, self)

    attach(f"__{name}__", forward)
    if reflected:
        attach(f"__r{name}__", backward)


def _iterate(self: Array) -> Iterator[Array]:
    if not self.ndim:
        raise TypeError(f"{here()}: an array with no axes cannot be iterated over.")
    if isinstance(self, Tracer) or state.trace is not eval_trace:
        return iter(_joining.unstack(self))
    return (getitem(self, row) for row in range(len(self)))


def _reversed(self: Array) -> Iterator[Array]:
    return _iterate(self[::-1])


def _contains(self: Array, value: ArrayLike) -> bool:
    if getattr(value, "ndim", 0):
        raise ValueError(f"{here()}: `in` looks for one number, but got shape {value.shape}. Use jnp.isin.")
    return bool(_reductions.any(self == value))


def _round(self: Array, ndigits: int | None = None) -> Array:
    return _rounding.round(self).astype(int) if ndigits is None else _rounding.round(self, ndigits)


def astype(self: Array, dtype: Any, copy: bool = False, device: Any = None) -> Array:
    """Convert to a dtype."""
    return _conversion.astype(self, dtype, copy=copy, device=device)


def reshape(self: Array, *args: Any, order: str = "C", out_sharding: Any = None) -> Array:
    """The same elements in another shape, given as one tuple or as separate sizes."""
    return _shapes.reshape(self, args[0] if len(args) == 1 else args, order, out_sharding=out_sharding)


def transpose(self: Array, *args: Any) -> Array:
    """Put the axes in an order, given as one tuple or separately. By default, they are reversed."""
    return _shapes.transpose(self, args[0] if len(args) == 1 else args or None)


def compress(
    self: Array, condition: ArrayLike, axis: Any = None, *, out: None = None, size: Any = None, fill_value: Any = 0
) -> Array:
    """Keep the slices along an axis where a condition holds."""
    function = importlib.import_module("jiffy.numpy").compress
    return function(condition, self, axis, out=out, size=size, fill_value=fill_value)


def _as_words(x: Array) -> Array:
    """The same bytes as real numbers, which can be bit-cast."""
    if kind_of(x) == "c":
        return reshaped(lax.stack([lax.real(x), lax.imag(x)], x.ndim), (*x.shape[:-1], 2 * x.shape[-1]))
    return convert(x, dtypes.uint8) if kind_of(x) == "b" else x


@fresh_results
def view(self: Array, dtype: Any = None, type: None = None) -> Array:
    """Read the same bytes as another dtype. If its size differs, so does the length of the last axis."""
    if type is not None:
        raise NotImplementedError(f"{here()}: view cannot change an array's class.")
    dtype = self.dtype if dtype is None else dtypes.requested(dtype, "view")
    if dtype == self.dtype:
        return self
    if not self.ndim and dtype.itemsize == self.itemsize:
        return reshaped(view(reshaped(self, (1,)), dtype), ())
    if not self.ndim or self.shape[-1] * self.itemsize % dtype.itemsize:
        raise ValueError(f"{here()}: the last axis of a {self.aval.str_short()} is not a whole number of {dtype}.")
    words, batch = _as_words(self), self.shape[:-1]
    target = dtypes.uint8 if dtypes.kind(dtype) == "b" else dtypes.to_real(dtype)
    length = words.shape[-1] * words.itemsize // target.itemsize
    if target.itemsize > words.itemsize:
        words = reshaped(words, (*batch, length, target.itemsize // words.itemsize))
    words = reshaped(lax.bitcast_convert_type(words, target), (*batch, length))
    return lax.complex(words[..., ::2], words[..., 1::2]) if dtypes.kind(dtype) == "c" else convert(words, dtype)


@fresh_results
def byteswap(self: Array) -> Array:
    """Reverse the bytes of each number."""
    if kind_of(self) == "c":
        return lax.complex(byteswap(lax.real(self)), byteswap(lax.imag(self)))
    if self.itemsize == 1:
        return self
    return lax.bitcast_convert_type(lax.bitcast_convert_type(self, dtypes.uint8)[..., ::-1], self.dtype)


def _forwarded(name: str) -> Callable[..., Any]:
    """A method whose function is loaded on first use."""

    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module("jiffy.numpy"), name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`jnp.{name}` of this array."
    return method


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": _arithmetic.add,
    "sub": _arithmetic.subtract,
    "mul": _arithmetic.multiply,
    "truediv": _arithmetic.true_divide,
    "floordiv": _arithmetic.floor_divide,
    "mod": _arithmetic.remainder,
    "divmod": _arithmetic.divmod,
    "pow": _arithmetic.power,
    "matmul": _products.matmul,
    "and": _bitwise.bitwise_and,
    "or": _bitwise.bitwise_or,
    "xor": _bitwise.bitwise_xor,
    "lshift": _bitwise.left_shift,
    "rshift": _bitwise.right_shift,
}
_COMPARISONS = {
    "eq": _comparison.equal,
    "ne": _comparison.not_equal,
    "lt": _comparison.less,
    "le": _comparison.less_equal,
    "gt": _comparison.greater,
    "ge": _comparison.greater_equal,
}
_MEMBERS: dict[str, Any] = {
    "__neg__": _arithmetic.negative,
    "__pos__": _arithmetic.positive,
    "__abs__": _arithmetic.absolute,
    "__invert__": _bitwise.invert,
    "__round__": _round,
    "__getitem__": getitem,
    "__iter__": _iterate,
    "__reversed__": _reversed,
    "__contains__": _contains,
    "__array_namespace__": array_namespace,
    "at": property(
        Indexer, doc="Index this, and call `get`, `set`, `add` or the like, to read or make a changed copy."
    ),
    "T": property(_shapes.transpose),
    "mT": property(_shapes.matrix_transpose),
    "real": property(_arithmetic.real),
    "imag": property(_arithmetic.imag),
    "conj": _arithmetic.conjugate,
    "flatten": _shapes.ravel,
}
_METHODS: tuple[Callable[..., Any], ...] = (
    astype, byteswap, compress, reshape, transpose, view, _arithmetic.conjugate, _comparison.clip, _conversion.copy,
    _cumulative.cumprod, _cumulative.cumsum, _joining.repeat, _moments.mean, _moments.std, _moments.var, _products.dot,
    _reductions.all, _reductions.any, _reductions.argmax, _reductions.argmin, _reductions.max, _reductions.min,
    _reductions.prod, _reductions.ptp, _reductions.sum, _rounding.round, _shapes.ravel, _shapes.squeeze,
    _shapes.swapaxes, _take.take, _triangles.diagonal, _triangles.trace,
)  # fmt: skip


def attach_all() -> None:
    for name, function in _OPERATORS.items():
        _attach_operator(name, function)
    for name, function in _COMPARISONS.items():
        _attach_operator(name, function, reflected=False)
    for name, member in _MEMBERS.items():
        attach(name, member)
    for method in _METHODS:
        attach(method.__name__, method)
    for name in ("argpartition", "argsort", "choose", "nonzero", "searchsorted", "sort"):
        attach(name, _forwarded(name))
