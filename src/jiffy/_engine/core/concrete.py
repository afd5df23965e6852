"""Arrays with contents, and the way in for Python and NumPy values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from jiffy._engine.base import DType, dtypes, here, settings
from jiffy._engine.base.dtypes import PYTHON_SCALARS
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.core import capsules, upper
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import ShapedArray, shaped
from jiffy._engine.core.exports import Exporter, sealed
from jiffy._engine.topology.devices import Device, first_device, plain_calls
from jiffy._engine.topology.mesh import PartitionSpec, get_mesh
from jiffy._engine.topology.sharding import Format, Layout, NamedSharding, Shard, Sharding, SingleDeviceSharding


class ConcreteArray(Exporter, Array):
    """An array with contents. `_value` is C-contiguous, aligned, of dtype `aval.storage`, and never written again."""

    __slots__ = ("_value", "_pending")  # The second is for `DeferredArray`, which turns into one of these.
    __hash__ = None  # type: ignore[assignment]
    committed = is_cut = False  # Only an array that the runtime has placed can be either.

    def __init__(self, aval: ShapedArray, value: np.ndarray) -> None:
        self.aval = aval
        self._value = value

    @property
    def own_part(self) -> ConcreteArray:
        """What this process keeps of it."""
        return self

    @property
    def device(self) -> Any:
        return first_device()

    @property
    def sharding(self) -> Sharding:
        """One that was never placed is within reach of all the current mesh's devices, and counts as whole on each."""
        mesh = get_mesh()
        if mesh.empty or self.committed or mesh.is_multi_process or self.device not in mesh.local_devices:
            return SingleDeviceSharding(self.device)
        return NamedSharding(mesh, PartitionSpec(*[None] * self.ndim * bool(mesh.explicit_axes)))

    @property
    def format(self) -> Format:
        return Format(Layout(tuple(range(self.ndim))), self.sharding)

    @property
    def is_fully_addressable(self) -> bool:
        return self.sharding.is_fully_addressable

    @property
    def is_fully_replicated(self) -> bool:
        return self.sharding.is_fully_replicated

    @property
    def global_shards(self) -> list[Shard]:
        whole, devices = (slice(None),) * self.ndim, self.sharding.devices_indices_map(self.shape)
        return [Shard(each, whole, n, upper.on_device(self, each)) for n, each in enumerate(devices)]

    @property
    def addressable_shards(self) -> list[Shard]:
        return [shard for shard in self.global_shards if shard.data is not None]

    def addressable_data(self, index: int) -> Array:
        return self.addressable_shards[index].data

    def devices(self) -> set[Device]:
        return self.sharding.device_set

    def platform(self) -> str:
        return next(iter(self.devices())).platform

    def on_device_size_in_bytes(self) -> int:
        return self.nbytes

    def _numbers(self) -> np.ndarray:
        if self.aval.storage is not self.aval.dtype:
            is_key = dtypes.is_key(self.dtype)
            way = "jax.random.key_data gives a key's words" if is_key else f"Convert it to {self.aval.storage} first"
            raise TypeError(f"An array of {self.dtype} holds no numbers. {way}.")
        return self._value

    def _scalar(self, wanted: str) -> Any:
        if self.aval.ndim:
            raise TypeError(f"Only a 0-dimensional array converts to {wanted}, but this one has shape {self.shape}.")
        return self._numbers().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(sealed(self._numbers()), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self.device.platform == "gpu":
            return upper.on_its_gpu(self).__dlpack__(**options)
        return capsules.export(self._numbers(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (upper.on_its_gpu(self) if self.device.platform == "gpu" else self._value).__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.platform != "gpu":
            raise AttributeError("Only an array on a GPU has __cuda_array_interface__.")
        return upper.on_its_gpu(self).__cuda_array_interface__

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
        return repr(self) if dtypes.is_key(self.dtype) else str(self._value)

    def __repr__(self) -> str:
        if dtypes.is_key(self.dtype):
            words = self._value.reshape(-1).view(np.uint32).reshape(self.shape + self.dtype.key_shape)
            return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{words}"
        suffix = f"dtype={self.dtype.name}{', weak_type=True' * self.weak_type})"
        if self.size == 0:
            return f"Array([], shape={self.shape}, {suffix}"
        text = "Array(" + np.array2string(self._value, prefix="Array(", suffix=",", separator=", ") + ","
        fits = len(text.rpartition("\n")[2]) + 1 + len(suffix) <= np.get_printoptions()["linewidth"]
        return text + (" " if fits else "\n      ") + suffix

    def __format__(self, spec: str) -> str:
        if not spec and (self.ndim or self.aval.storage is not self.dtype):
            return str(self)
        return format(self._numbers()[()], spec)

    def __copy__(self) -> ConcreteArray:
        return ConcreteArray(self.aval, self._value)

    def __deepcopy__(self, memo: Any) -> ConcreteArray:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.aval.storage is self.dtype or self.dtype is dtypes.key_dtype:
            return _restore_array, (1, sealed(self._value), self.dtype is dtypes.key_dtype, self.weak_type)
        return _restore_array, (2, sealed(self._value), self.dtype, self.weak_type)


def _restore_array(version: int, value: np.ndarray, extended: Any, weak_type: bool) -> ConcreteArray:
    """Stored pickles name this function as `jiffy._restore_array`, so that name and these arguments must last.

    In format 1, `extended` says whether these are threefry2x32 keys. In format 2 it is the dtype.
    """
    if version not in (1, 2):
        raise ValueError(f"This array was pickled in format {version}, by a newer jiffy. Upgrade to read it.")
    if version == 2:
        return constant(value, extended, weak_type)
    return constant(value, dtypes.key_dtype if extended else dtypes.canonicalize_dtype(value.dtype), weak_type)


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
    return made if plain_calls[settings.call_key] else upper.place_new_array(made)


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


# How a value of a library's own class becomes an array or a NumPy array.
converters: dict[type, Callable[[Any], Any]] = {np.ndarray: np.asarray}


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
    if type(value) in converters:
        return as_array(converters[type(value)](value))
    raise _not_an_array(value)


def is_array_like(value: Any) -> bool:
    """Whether `as_array` accepts the value."""
    if isinstance(value, (np.ndarray, np.generic)):
        return dtypes.kind(value.dtype) != "?"
    return (
        isinstance(value, (Array, int, float, complex)) or hasattr(value, "__jax_array__") or type(value) in converters
    )
