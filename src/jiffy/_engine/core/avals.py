"""Abstract values: what tracing knows about an array."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

from jiffy._engine.core import dtypes
from jiffy._engine.core.dtypes import DType
from jiffy._engine.core.source import here

Shape = tuple[int, ...]

MAX_RANK = 64  # NumPy's limit.
MAX_ELEMENTS = 2**58  # Byte offsets of the widest dtype must fit in 63 bits.
_MAX_INTERNED = 100_000
_INVARIANT: frozenset[Hashable] = frozenset()
_interned: dict[tuple[Any, ...], ShapedArray] = {}


class AbstractValue:
    """Base of everything that can be the type of a variable."""

    __slots__ = ()


class ShapedArray(AbstractValue):
    """A shape, a dtype, whether that dtype is weak, and the mesh axes that the value varies over.

    Instances are interned, so `is` is a fast test that implies `==`.
    """

    __slots__ = ("shape", "dtype", "weak_type", "vma", "ndim", "size", "storage", "_hash")
    shape: Shape
    dtype: DType
    weak_type: bool
    vma: frozenset[Hashable]
    ndim: int
    size: int
    storage: Any
    _hash: int

    if TYPE_CHECKING:
        sharding: Any

    def __new__(
        cls,
        shape: Any = None,
        dtype: Any = None,
        weak_type: bool = False,
        *,
        vma: frozenset[Hashable] = _INVARIANT,
        sharding: Any = None,
        manual_axis_type: Any = None,
        memory_space: Any = None,
    ) -> ShapedArray:
        """Where an array is kept is no part of its type, so the last three say nothing."""
        if shape is dtype is None:  # Pickles from older releases of JAX make a blank one, for `__setstate__`.
            return super().__new__(cls)
        return shaped(as_shape(shape), dtypes.to_dtype(dtype), bool(weak_type), vma)

    def update(
        self, shape: Any = None, dtype: Any = None, weak_type: bool | None = None, vma: Any = None, sharding: Any = None
    ) -> ShapedArray:
        return shaped(
            self.shape if shape is None else tuple(shape),
            self.dtype if dtype is None else dtypes.to_dtype(dtype),
            self.weak_type if weak_type is None else weak_type,
            self.vma if vma is None else vma,
        )

    def strip_weak_type(self) -> ShapedArray:
        return shaped(self.shape, self.dtype, False, self.vma) if self.weak_type else self

    def to_tangent_aval(self) -> ShapedArray:
        if dtypes.kind(self.dtype) in "fc":
            return self
        return shaped(self.shape, dtypes.float0, False, self.vma)

    to_cotangent_aval = to_ct_aval = to_tangent_aval

    def matches(self, other: ShapedArray) -> bool:
        """Equal in shape and dtype, whatever the weakness."""
        return self is other or (self.shape == other.shape and self.dtype == other.dtype)

    def str_short(self, short_dtypes: bool = False) -> str:
        name = dtypes.short_name(self.dtype) if short_dtypes or self.dtype is dtypes.float0 else self.dtype.name
        return f"{name}[{','.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        return "~" * self.weak_type + self.str_short()

    def __repr__(self) -> str:
        return f"ShapedArray({self.str_short()}{', weak_type=True' * self.weak_type})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-dimensional array has no len().")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, ShapedArray)
            and self.matches(other)
            and (self.weak_type, self.vma) == (other.weak_type, other.vma)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return shaped, (self.shape, self.dtype, self.weak_type, self.vma)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        same = ShapedArray(state[1]["shape"], state[1]["dtype"], state[1]["weak_type"])
        for name in ShapedArray.__slots__:
            setattr(self, name, getattr(same, name))


def shaped(shape: Shape, dtype: DType, weak_type: bool = False, vma: frozenset[Hashable] = _INVARIANT) -> ShapedArray:
    """The fast constructor: `shape` is already a tuple of integers and `dtype` a dtype."""
    key = (shape, dtype, weak_type, vma)
    aval = _interned.get(key)
    if aval is not None:
        return aval
    shape = tuple(map(operator.index, shape))
    if min(shape, default=0) < 0:
        raise TypeError(f"A shape cannot have a negative size, but got {shape}.")
    if len(shape) > MAX_RANK:
        raise ValueError(f"An array can have at most {MAX_RANK} axes, but this one would have {len(shape)}.")
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise MemoryError(f"An array can have at most 2**58 elements, but this one has shape {shape}.")
    if dtypes.kind(dtype) == "?" or not dtypes.storage(dtype).isnative:
        raise dtypes.unsupported(dtype)
    if len(_interned) > _MAX_INTERNED:
        _interned.clear()
    aval = _interned[key] = object.__new__(ShapedArray)
    aval.shape, aval.dtype, aval.weak_type, aval.vma = shape, dtype, weak_type, vma
    aval.ndim, aval.size, aval.storage, aval._hash = len(shape), math.prod(shape), dtypes.storage(dtype), hash(key)
    return aval


def as_shape(shape: Any) -> Shape:
    """A user's shape (an integer or a sequence of them) as a tuple of Python integers."""
    sizes = shape if isinstance(shape, (tuple, list)) or getattr(shape, "ndim", 0) > 0 else None
    if sizes is None:
        sizes = (shape,) if hasattr(shape, "__index__") or not isinstance(shape, Iterable) else tuple(shape)
    try:
        return tuple([operator.index(size) for size in sizes])
    except TypeError as error:
        traced = any(hasattr(size, "_trace") for size in sizes)
        hint = " Under jit, compute sizes from .shape with Python or NumPy, or use static_argnums." * traced
        raise TypeError(f"{here()}: a shape must be made of concrete integers, but got {shape!r}.{hint}") from error


def as_axis(axis: Any, ndim: int) -> int:
    """A user's axis, which may be negative, as a position."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of bounds for an array with {ndim} axes.")
    return axis % ndim


class ShapeDtypeStruct:
    """Stands for an array of this shape and dtype where the contents do not matter."""

    __slots__ = ("shape", "dtype", "sharding", "weak_type")

    def __init__(self, shape: Any, dtype: Any, *, sharding: Any = None, weak_type: bool = False) -> None:
        if dtype is None:
            raise ValueError("ShapeDtypeStruct needs a dtype.")
        self.shape, self.dtype = tuple(shape), dtypes.to_dtype(dtype)
        self.sharding, self.weak_type = sharding, weak_type

    if TYPE_CHECKING:
        like: Any  # Set by `array.py`, which knows the types of values.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def update(self, **changes: Any) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(**{name: getattr(self, name) for name in ShapeDtypeStruct.__slots__} | changes)

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        """JAX's pickles have other fields too, and its older ones fewer."""
        fields = {"weak_type": False, "sharding": state[1].get("_sharding")} | state[1] | (state[0] or {})
        for name, value in fields.items():
            if hasattr(self, "__dict__") or isinstance(getattr(type(self), name, None), MemberDescriptorType):
                setattr(self, name, value)

    def _key(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.sharding, self.weak_type

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-dimensional array has no len().")
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        sharding = f", sharding={self.sharding}" if self.sharding is not None else ""
        weak = ", weak_type=True" * self.weak_type
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype.name}{sharding}{weak})"
