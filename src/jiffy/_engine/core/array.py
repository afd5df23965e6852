"""`Array`: what arrays with contents and traced values have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jiffy._engine.base import DType, Shape, here
from jiffy._engine.core import upper
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.exports import refuse_deletion

ArrayLike = Any

Axes = int | Sequence[int] | None
Operator = Callable[["Array", ArrayLike], "Array"]


def _is_foreign(other: Any) -> bool:
    """Whether its own reflected operator should get a turn."""
    if type(other) in (list, tuple, dict, set):
        # Left to Python, `x * [1]` would repeat the list and `x == [1]` would be False.
        raise TypeError(f"{here()}: an operator cannot take a {type(other).__name__}. Convert it with jnp.asarray.")
    return not hasattr(other, "__jax_array__")


def _operators(name: str) -> tuple[Operator, Operator]:
    def forward(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERAND_TYPES) and _is_foreign(other):
            return NotImplemented
        return getattr(upper.numpy, name)(self, other)

    def reflected(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERAND_TYPES) and _is_foreign(other):
            return NotImplemented
        return getattr(upper.numpy, name)(other, self)

    return forward, reflected


class _OfContents:
    """A member that arrays with contents have. The class shows it, and a traced value lacks it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.__name__ = name

    def __get__(self, array: Any, owner: type) -> Any:
        if array is not None:
            raise AttributeError(f"A {owner.__name__} has no {self.__name__!r}, since it has no contents.")
        return self

    def __call__(self, array: Array, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, self.__name__)(*args, **kwargs)


def _of_contents(count: int) -> list[Any]:
    return [_OfContents() for _ in range(count)]


class Array:
    """An immutable n-dimensional array. Values being traced are instances too.

    A method does what the function of that name in `jax.numpy` does, and takes the same options.
    """

    __slots__ = ("aval", "__weakref__")
    __array_priority__ = 100
    aval: ShapedArray

    if TYPE_CHECKING:
        _value: np.ndarray

    __array__, __dlpack__, __dlpack_device__, __copy__, __deepcopy__ = _of_contents(5)
    __bool__, __complex__, __float__, __index__, __int__, item, tobytes, tolist = _of_contents(8)
    block_until_ready, copy_to_host_async, delete, is_deleted, is_ready, unsafe_buffer_pointer = _of_contents(6)
    addressable_data, addressable_shards, global_shards, is_fully_addressable, is_fully_replicated = _of_contents(5)
    committed, device, devices, format, on_device_size_in_bytes, platform, sharding = _of_contents(7)

    @property
    def shape(self) -> Shape:
        return self.aval.shape

    @property
    def dtype(self) -> DType:
        return self.aval.dtype

    __numpy_dtype__ = dtype

    @property
    def ndim(self) -> int:
        return self.aval.ndim

    @property
    def size(self) -> int:
        return self.aval.size

    @property
    def weak_type(self) -> bool:
        return self.aval.weak_type

    @property
    def itemsize(self) -> int:
        return self.aval.storage.itemsize

    @property
    def nbytes(self) -> int:
        return self.aval.size * self.aval.storage.itemsize

    def __len__(self) -> int:
        return len(self.aval)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            f"{here()}: arrays are immutable, so `x[i] = y` cannot work. "
            "Write `x = x.at[i].set(y)`, which gives an updated array."
        )

    def __delitem__(self, index: Any) -> None:
        refuse_deletion()

    def __bytes__(self) -> bytes:
        return self.tobytes()

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("true_divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __divmod__, __rdivmod__ = _operators("divmod")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __eq__ = _operators("equal")[0]  # type: ignore[assignment]
    __ne__ = _operators("not_equal")[0]  # type: ignore[assignment]
    __lt__ = _operators("less")[0]
    __le__ = _operators("less_equal")[0]
    __gt__ = _operators("greater")[0]
    __ge__ = _operators("greater_equal")[0]

    def __neg__(self) -> Array:
        return upper.numpy.negative(self)

    def __pos__(self) -> Array:
        return upper.numpy.positive(self)

    def __abs__(self) -> Array:
        return upper.numpy.absolute(self)

    def __invert__(self) -> Array:
        return upper.numpy.invert(self)

    def __round__(self, ndigits: int | None = None) -> Array:
        return upper.numpy.round_builtin(self, ndigits)

    def __getitem__(self, index: Any) -> Array:
        return upper.numpy.getitem(self, index)

    def __iter__(self) -> Iterator[Array]:
        return upper.numpy.iterate(self)

    def __reversed__(self) -> Iterator[Array]:
        return iter(self[::-1])

    def __contains__(self, value: ArrayLike) -> bool:
        return upper.numpy.contains(self, value)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return upper.numpy.array_namespace(self, api_version=api_version)

    @property
    def at(self) -> Any:
        """Index this, and call `get`, `set`, `add` or the like, to read or make a changed copy."""
        return upper.numpy.Indexer(self)

    @property
    def T(self) -> Array:
        return upper.numpy.transpose(self)

    @property
    def mT(self) -> Array:
        return upper.numpy.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return upper.numpy.real(self)

    @property
    def imag(self) -> Array:
        return upper.numpy.imag(self)

    def all(self, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: Any = None) -> Array:
        return upper.numpy.all(self, axis, out, keepdims, where=where)

    def any(self, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: Any = None) -> Array:
        return upper.numpy.any(self, axis, out, keepdims, where=where)

    def argmax(self, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
        return upper.numpy.argmax(self, axis, out, keepdims)

    def argmin(self, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
        return upper.numpy.argmin(self, axis, out, keepdims)

    def argpartition(self, kth: int, axis: int = -1) -> Array:
        return upper.numpy.argpartition(self, kth, axis)

    def argsort(self, axis: int | None = -1, **options: Any) -> Array:
        return upper.numpy.argsort(self, axis, **options)

    def astype(self, dtype: Any, copy: bool = False, device: Any = None) -> Array:
        return upper.numpy.astype(self, dtype, copy, device)

    def byteswap(self) -> Array:
        return upper.numpy.byteswap(self)

    def choose(self, choices: Any, out: None = None, mode: str = "raise") -> Array:
        return upper.numpy.choose(self, choices, out, mode)

    def clip(self, min: ArrayLike = None, max: ArrayLike = None, **options: Any) -> Array:
        return upper.numpy.clip(self, min, max, **options)

    def compress(self, condition: ArrayLike, axis: int | None = None, **options: Any) -> Array:
        return upper.numpy.compress(self, condition, axis, **options)

    def conjugate(self) -> Array:
        return upper.numpy.conjugate(self)

    def copy(self, order: str | None = None) -> Array:
        return upper.numpy.copy(self, order)

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        return upper.numpy.cumprod(self, axis, dtype, out)

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        return upper.numpy.cumsum(self, axis, dtype, out)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        return upper.numpy.diagonal(self, offset, axis1, axis2)

    def dot(self, b: ArrayLike, **options: Any) -> Array:
        return upper.numpy.dot(self, b, **options)

    def max(
        self, axis: Axes = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = None
    ) -> Array:
        return upper.numpy.max(self, axis, out, keepdims, initial, where)

    def mean(
        self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False, *, where: Any = None
    ) -> Array:
        return upper.numpy.mean(self, axis, dtype, out, keepdims, where=where)

    def min(
        self, axis: Axes = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = None
    ) -> Array:
        return upper.numpy.min(self, axis, out, keepdims, initial, where)

    def nonzero(self, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
        return upper.numpy.nonzero(self, size=size, fill_value=fill_value)

    def prod(
        self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False, *more: Any, **options: Any
    ) -> Array:
        return upper.numpy.prod(self, axis, dtype, out, keepdims, *more, **options)

    def ptp(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
        return upper.numpy.ptp(self, axis, out, keepdims)

    def ravel(self, order: str = "C", *, out_sharding: Any = None) -> Array:
        return upper.numpy.ravel(self, order, out_sharding=out_sharding)

    def repeat(self, repeats: ArrayLike, axis: int | None = None, **options: Any) -> Array:
        return upper.numpy.repeat(self, repeats, axis, **options)

    def reshape(self, *args: Any, order: str = "C", out_sharding: Any = None) -> Array:
        return upper.numpy.reshape(self, *args, order=order, out_sharding=out_sharding)

    def round(self, decimals: int = 0, out: None = None) -> Array:
        return upper.numpy.round(self, decimals, out)

    def searchsorted(self, v: ArrayLike, side: str = "left", sorter: ArrayLike = None, **options: Any) -> Array:
        return upper.numpy.searchsorted(self, v, side, sorter, **options)

    def sort(self, axis: int | None = -1, **options: Any) -> Array:
        return upper.numpy.sort(self, axis, **options)

    def squeeze(self, axis: Axes = None) -> Array:
        return upper.numpy.squeeze(self, axis)

    def std(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: Any = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        return upper.numpy.std(self, axis, dtype, out, ddof, keepdims, **options)

    def sum(
        self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False, *more: Any, **options: Any
    ) -> Array:
        return upper.numpy.sum(self, axis, dtype, out, keepdims, *more, **options)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return upper.numpy.swapaxes(self, axis1, axis2)

    def take(self, indices: ArrayLike, axis: int | None = None, *more: Any, **options: Any) -> Array:
        return upper.numpy.take(self, indices, axis, *more, **options)

    def trace(self, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None) -> Array:
        return upper.numpy.trace(self, offset, axis1, axis2, dtype, out)

    def transpose(self, *args: Any) -> Array:
        return upper.numpy.transpose(self, *args)

    def var(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: Any = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        return upper.numpy.var(self, axis, dtype, out, ddof, keepdims, **options)

    def view(self, dtype: Any = None, type: None = None) -> Array:
        return upper.numpy.view(self, dtype, type)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        return upper.numpy.device_put(self, device)

    conj, flatten = conjugate, ravel


_OPERAND_TYPES = (Array, float, int, np.ndarray, np.generic, complex)
