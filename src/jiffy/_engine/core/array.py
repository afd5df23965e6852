"""`Array`, the concrete arrays behind it, and the way in for Python and NumPy values.

NumPy's operators and methods are attached to `Array` by `jiffy.numpy`, so tracers get them too.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jiffy._engine.core import capsules, dtypes
from jiffy._engine.core.avals import Shape, ShapedArray, ShapeDtypeStruct, shaped
from jiffy._engine.core.device import accelerators
from jiffy._engine.core.dtypes import PYTHON_SCALARS, DType
from jiffy._engine.core.exports import Exporter, refuse_deletion, sealed
from jiffy._engine.core.source import here

ArrayLike = Any

# NumPy keeps its floating-point error mode in a context variable. Entering a copy of a prepared context is
# ten times cheaper than `np.errstate`: call `quiet().run(function, *args)`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
quiet = _quiet.copy


class Array:
    """An immutable n-dimensional array. Values being traced are instances too."""

    __slots__ = ("aval", "__weakref__")
    __array_priority__ = 100
    aval: ShapedArray

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Array: ...
        def __iter__(self) -> Any: ...
        def __neg__(self) -> Array: ...
        def __invert__(self) -> Array: ...
        def __abs__(self) -> Array: ...
        def __bool__(self) -> bool: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __index__(self) -> int: ...
        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def _operator(self, other: Any) -> Array: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _operator
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _operator
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _operator
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __lt__ = __le__ = __gt__ = __ge__ = _operator

    @property
    def shape(self) -> Shape:
        return self.aval.shape

    @property
    def dtype(self) -> DType:
        return self.aval.dtype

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


class ConcreteArray(Exporter, Array):
    """An array with contents. `_value` is C-contiguous, aligned, of dtype `aval.storage`, and never written again."""

    __slots__ = ("_value",)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, aval: ShapedArray, value: np.ndarray) -> None:
        self.aval = aval
        self._value = value

    @property
    def _concrete(self) -> ConcreteArray:
        """Itself. Reading this is the quickest test that something is not a tracer."""
        return self

    def _numbers(self) -> np.ndarray:
        if self.aval.storage is not self.aval.dtype:
            raise TypeError(f"An array of {self.dtype} holds no numbers. jax.random.key_data gives a key's words.")
        return self._value

    def _scalar(self, wanted: str) -> Any:
        if self.aval.ndim:
            raise TypeError(f"Only a 0-dimensional array converts to {wanted}, but this one has shape {self.shape}.")
        return self._numbers().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(sealed(self._numbers()), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return capsules.export(self._numbers(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._value.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self._numbers())

    def __int__(self) -> int:
        return int(self._scalar("int"))

    def __float__(self) -> float:
        return float(self._scalar("float"))

    def __complex__(self) -> complex:
        return complex(self._scalar("complex"))

    def __index__(self) -> int:
        if not dtypes.is_integer(self.dtype):
            raise TypeError(f"Only an integer array can be used as an index, but this one is {self.aval.str_short()}.")
        return self._scalar("an index")

    def item(self, *args: int) -> Any:
        """One element as a Python scalar."""
        return self._numbers().item(*args)

    def tolist(self) -> Any:
        """The contents as nested Python lists."""
        return self._numbers().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """The contents as raw bytes."""
        return self._numbers().tobytes(order)

    def block_until_ready(self) -> ConcreteArray:
        """Wait for the contents. Work on the CPU is synchronous, so they are already there."""
        return self

    def is_ready(self) -> bool:
        return True

    def copy_to_host_async(self) -> None:
        """Start a copy to host memory, where a CPU array already is."""

    def delete(self) -> None:
        """Release the contents. Using the array afterwards is an error."""
        del self._value
        self.__class__ = DeletedArray  # type: ignore[assignment]

    def is_deleted(self) -> bool:
        return False

    def unsafe_buffer_pointer(self) -> int:
        return self._value.ctypes.data

    def __str__(self) -> str:
        return repr(self) if self.dtype is dtypes.key_dtype else str(self._value)

    def __repr__(self) -> str:
        if self.dtype is dtypes.key_dtype:
            words = self._value.reshape(-1).view(np.uint32).reshape(*self.shape, 2)
            return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{words}"
        suffix = f"dtype={self.dtype.name}{', weak_type=True' * self.weak_type})"
        if self.size == 0:
            return f"Array([], shape={self.shape}, {suffix}"
        text = "Array(" + np.array2string(self._value, prefix="Array(", suffix=",", separator=", ") + ","
        fits = len(text.rpartition("\n")[2]) + 1 + len(suffix) <= np.get_printoptions()["linewidth"]
        return text + (" " if fits else "\n      ") + suffix

    def __format__(self, spec: str) -> str:
        if not spec and (self.ndim or self.dtype is dtypes.key_dtype):
            return str(self)
        return format(self._numbers()[()], spec)

    def __copy__(self) -> ConcreteArray:
        return ConcreteArray(self.aval, self._value)

    def __deepcopy__(self, memo: Any) -> ConcreteArray:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_array, (1, sealed(self._value), self.dtype is dtypes.key_dtype, self.weak_type)


def _restore_array(version: int, value: np.ndarray, is_key: bool, weak_type: bool) -> ConcreteArray:
    """Stored pickles name this function as `jiffy._restore_array`, so that name and these arguments must last."""
    if version != 1:
        raise ValueError(f"This array was pickled in format {version}, by a newer jiffy. Upgrade to read it.")
    return constant(value, dtypes.key_dtype if is_key else dtypes.canonicalize_dtype(value.dtype), weak_type)


_restore_array.__module__ = "jiffy"


def deleted(aval: ShapedArray) -> RuntimeError:
    return RuntimeError(
        f"{here()}: this {aval.str_short()} array has been deleted, "
        "by .delete() or by being donated to a jitted function. Use that function's result instead."
    )


class DeletedArray(ConcreteArray):
    """What an array turns into when it is deleted or donated."""

    __slots__ = ()

    @property
    def _value(self) -> NoReturn:  # type: ignore[override]
        raise deleted(self.aval)

    def block_until_ready(self) -> ConcreteArray:
        return self._value

    def delete(self) -> None:
        """Deleting twice is harmless."""

    def is_deleted(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Array(<deleted>, shape={self.shape}, dtype={self.dtype.name})"

    __str__ = __repr__


def constant(value: Any, dtype: DType, weak_type: bool = False) -> ConcreteArray:
    """Copy a Python or NumPy value into an array of exactly this dtype. Nothing is traced."""
    stored = quiet().run(np.array, value, dtypes.storage(dtype), order="C")
    made = ConcreteArray(shaped(stored.shape, dtype, weak_type), stored)
    return accelerators.place_new_array(made) if accelerators.possible else made


def _not_an_array(value: Any) -> TypeError:
    if isinstance(value, (np.ndarray, np.generic)):
        return dtypes.unsupported(value.dtype)
    hint = " Convert it with jnp.asarray." if isinstance(value, (list, tuple)) else ""
    return TypeError(f"{here()}: expected an array or a number, but got a {type(value).__name__}.{hint}")


def _has_mask(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray)


def _would_lose_mask() -> ValueError:
    return ValueError(f"{here()}: a masked array would lose its mask. Pass array.filled(value) instead.")


def without_mask(data: Any) -> np.ndarray:
    """`np.asarray`, except that a mask which hides an element is an error."""
    value = np.asanyarray(data)
    if _has_mask(value) and np.ma.is_masked(value):
        raise _would_lose_mask()
    return np.asarray(value)


def as_array(value: ArrayLike) -> Array:
    """An array or tracer as it is; a Python scalar as a weak array; a NumPy value as a copy."""
    if isinstance(value, Array):
        return value
    python_dtype = PYTHON_SCALARS.get(type(value))
    if python_dtype is not None:
        try:
            return constant(value, dtypes.narrow(python_dtype), python_dtype is not dtypes.bool_)
        except OverflowError:
            raise OverflowError(f"{here()}: {value} does not fit in {dtypes.default_int()}.") from None
    if _has_mask(value):
        raise _would_lose_mask()
    if isinstance(value, (np.ndarray, np.generic, int, float, complex)):
        value = np.asarray(value)
        if dtypes.kind(value.dtype) == "?":
            raise _not_an_array(value)
        return constant(value, dtypes.canonicalize_dtype(value.dtype))
    if hasattr(value, "__jax_array__"):
        return as_array(value.__jax_array__())
    raise _not_an_array(value)


def is_array_like(value: Any) -> bool:
    """Whether `as_array` accepts the value."""
    if isinstance(value, (np.ndarray, np.generic)):
        return dtypes.kind(value.dtype) != "?"
    return isinstance(value, (Array, int, float, complex)) or hasattr(value, "__jax_array__")


def typeof(x: Any) -> ShapedArray:
    """The abstract value (shape, dtype, weakness) of an array, a scalar or a stand-in for one."""
    if isinstance(x, Array):
        return x.aval
    if isinstance(x, np.ndarray) and dtypes.kind(x.dtype) != "?":
        return shaped(x.shape, dtypes.canonicalize_dtype(x.dtype))
    if isinstance(x, ShapeDtypeStruct):
        return ShapedArray(x.shape, dtypes.canonicalize_dtype(x.dtype, True), x.weak_type)
    if isinstance(x, ShapedArray):
        return x
    aval = getattr(x, "aval", None)
    return aval if isinstance(aval, ShapedArray) else as_array(x).aval


def _struct_like(x: Any) -> ShapeDtypeStruct:
    """The stand-in for an array or a number, with its sharding if it is committed to one."""
    aval = typeof(x)
    keeps_sharding = isinstance(x, ShapeDtypeStruct) or (isinstance(x, ConcreteArray) and x.committed)
    sharding = x.sharding if keeps_sharding else None
    return ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)


ShapeDtypeStruct.like = staticmethod(_struct_like)


def attach(name: str, member: Callable[..., Any] | property) -> None:
    """Give every array and tracer a method or property that is written in a higher layer."""
    setattr(Array, name, member)
