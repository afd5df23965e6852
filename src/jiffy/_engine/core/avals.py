"""Abstract values: what tracing knows about an array."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.base import BoundedCache, DType, Shape, dtypes, here
from jiffy._engine.topology.mesh import NO_AXES, PartitionSpec
from jiffy._engine.topology.sharding import NamedSharding

MAX_RANK = 64  # NumPy's limit.
MAX_ELEMENTS = 2**58  # Byte offsets of the widest dtype must fit in 63 bits.
_INVARIANT: frozenset[Hashable] = frozenset()
_interned: BoundedCache[tuple[Any, ...], ShapedArray] = BoundedCache(100_000)
_serials = itertools.count()


class AbstractValue:
    """Base of everything that can be the type of a variable."""

    __slots__ = ()


class ShapedArray(AbstractValue):
    """A shape, a dtype, whether that dtype is weak, the mesh axes that the value varies over, and its sharding.

    Instances are interned, so `is` is a fast test that implies `==`. So is having the same `serial`.
    """

    __slots__ = ("shape", "dtype", "weak_type", "vma", "cut", "ndim", "size", "storage", "serial", "_hash")
    shape: Shape
    dtype: DType
    weak_type: bool
    vma: frozenset[Hashable]
    cut: NamedSharding | None  # Only a sharding that names explicit mesh axes is part of a type.
    ndim: int
    size: int
    storage: np.dtype
    serial: int
    _hash: int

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
        layout: Any = None,
    ) -> ShapedArray:
        """Where and how an array is kept is no part of its type, so the last three say nothing."""
        if shape is dtype is None:  # Pickles from older releases of JAX make a blank one, for `__setstate__`.
            return super().__new__(cls)
        return shaped(as_shape(shape), dtypes.to_dtype(dtype), bool(weak_type), vma, _explicit(sharding))

    def update(
        self, shape: Any = None, dtype: Any = None, weak_type: bool | None = None, vma: Any = None, sharding: Any = None
    ) -> ShapedArray:
        return shaped(
            self.shape if shape is None else tuple(shape),
            self.dtype if dtype is None else dtypes.to_dtype(dtype),
            self.weak_type if weak_type is None else weak_type,
            self.vma if vma is None else vma,
            _explicit(sharding) if sharding is not None else self.cut if shape is None else None,
        )

    @property
    def sharding(self) -> NamedSharding:
        return self.cut or NamedSharding(NO_AXES, PartitionSpec(*[None] * self.ndim))

    def strip_weak_type(self) -> ShapedArray:
        return shaped(self.shape, self.dtype, False, self.vma, self.cut) if self.weak_type else self

    def to_tangent_aval(self) -> ShapedArray:
        if dtypes.kind(self.dtype) in "fc":
            return self
        return shaped(self.shape, dtypes.float0, False, self.vma, self.cut)

    at_least_vspace = to_cotangent_aval = to_ct_aval = to_tangent_aval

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
            and (self.weak_type, self.vma, self.cut) == (other.weak_type, other.vma, other.cut)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(ShapedArray, vma=self.vma, sharding=self.cut), (self.shape, self.dtype, self.weak_type)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        same = ShapedArray(state[1]["shape"], state[1]["dtype"], state[1]["weak_type"])
        for name in ShapedArray.__slots__:
            setattr(self, name, getattr(same, name))


def shaped(
    shape: Shape,
    dtype: DType,
    weak_type: bool = False,
    vma: frozenset[Hashable] = _INVARIANT,
    cut: NamedSharding | None = None,
) -> ShapedArray:
    """The fast constructor: `shape` is already a tuple of integers and `dtype` a dtype."""
    key = (shape, dtype, weak_type, vma, cut)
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
    aval = object.__new__(ShapedArray)
    aval.shape, aval.dtype, aval.weak_type, aval.vma, aval.cut = shape, dtype, weak_type, vma, cut
    aval.ndim, aval.size, aval.storage, aval._hash = len(shape), math.prod(shape), dtypes.storage(dtype), hash(key)
    aval.serial = next(_serials)
    return _interned.add(key, aval)


def _explicit(sharding: Any) -> NamedSharding | None:
    if not isinstance(sharding, NamedSharding) or set(sharding.mesh.explicit_axes).isdisjoint(sharding._axis_names):
        return None
    return NamedSharding(sharding.mesh.abstract_mesh, sharding.spec)


class AbstractRef(AbstractValue):
    """The type of a mutable array whose contents are an `inner_aval`. Programs can name it, but nothing makes one."""

    __slots__ = ("inner_aval",)

    def __init__(self, inner_aval: ShapedArray) -> None:
        self.inner_aval = inner_aval

    def str_short(self, short_dtypes: bool = False) -> str:
        return f"Ref{{{self.inner_aval.str_short(short_dtypes)}}}"

    __repr__ = str_short

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractRef) and self.inner_aval == other.inner_aval

    def __hash__(self) -> int:
        return hash(self.inner_aval)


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
