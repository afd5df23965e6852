"""The functions behind `Array`'s operators and methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core import upper
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import Tracer, eval_trace, state
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy.dtypes import itemsize_bits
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


def iterate(self: Array) -> Iterator[Array]:
    if not self.ndim:
        raise TypeError(f"{here()}: an array with no axes cannot be iterated over.")
    if isinstance(self, Tracer) or state.trace is not eval_trace:
        return iter(_joining.unstack(self))
    return (getitem(self, row) for row in range(len(self)))


def contains(self: Array, value: ArrayLike) -> bool:
    if getattr(value, "ndim", 0):
        raise ValueError(f"{here()}: `in` looks for one number, but got shape {value.shape}. Use jnp.isin.")
    return bool(_reductions.any(self == value))


def round_builtin(self: Array, ndigits: int | None = None) -> Array:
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
    return _late("compress")(condition, self, axis, out=out, size=size, fill_value=fill_value)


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
    old, new = itemsize_bits(self.dtype), itemsize_bits(dtype)  # Two int4 count as one byte.
    if not self.ndim and old == new:
        return reshaped(view(reshaped(self, (1,)), dtype), ())
    if not self.ndim or self.shape[-1] * old % new:
        raise ValueError(f"{here()}: the last axis of a {self.aval.str_short()} is not a whole number of {dtype}.")
    words, batch = _as_words(self), self.shape[:-1]
    target = dtypes.uint8 if dtypes.kind(dtype) == "b" else dtypes.to_real(dtype)
    old, new = itemsize_bits(words.dtype), itemsize_bits(target)
    length = words.shape[-1] * old // new
    if new > old:
        words = reshaped(words, (*batch, length, new // old))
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


def _late(name: str) -> Callable[..., Any]:
    """A function that is loaded on first use."""

    def function(*args: Any, **kwargs: Any) -> Any:
        from jiffy import numpy

        return getattr(numpy, name)(*args, **kwargs)

    return function


_FUNCTIONS = {
    _arithmetic: "absolute add conjugate divmod floor_divide imag multiply negative positive power real remainder "
    "subtract true_divide",
    _bitwise: "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift",
    _comparison: "clip equal greater greater_equal less less_equal not_equal",
    _conversion: "copy",
    _cumulative: "cumprod cumsum",
    _joining: "repeat",
    _moments: "mean std var",
    _products: "dot matmul",
    _reductions: "all any argmax argmin max min prod ptp sum",
    _rounding: "round",
    _shapes: "matrix_transpose ravel squeeze swapaxes",
    _take: "take",
    _triangles: "diagonal trace",
}
_OTHERS: tuple[Any, ...] = (
    Indexer, array_namespace, astype, byteswap, compress, contains, device_put, getitem, iterate, reshape,
    round_builtin, transpose, view,
)  # fmt: skip

upper.numpy = SimpleNamespace(
    **{name: getattr(module, name) for module, names in _FUNCTIONS.items() for name in names.split()},
    **{name: _late(name) for name in ("argpartition", "argsort", "choose", "nonzero", "searchsorted", "sort")},
    **{function.__name__: function for function in _OTHERS},
)
