"""Abstract values: what tracing knows about an array."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.base import BoundedCache, DType, Shape, dtypes, here, settings
from jiffy._engine.base.sizes import as_sizes, has_negative
from jiffy._engine.topology.mesh import PartitionSpec, concrete_mesh, get_abstract_mesh, mesh_axes, mesh_in_scope
from jiffy._engine.topology.sharding import NamedSharding, Sharding

MAX_RANK = 64  # NumPy's limit.
MAX_ELEMENTS = 2**58  # Byte offsets of the widest dtype must fit in 63 bits.
_INVARIANT: frozenset[Hashable] = frozenset()
_interned: BoundedCache[tuple[Any, ...], ShapedArray] = BoundedCache(100_000)
_serials = itertools.count()


class AbstractValue:
    """Base of everything that can be the type of a variable."""

    __slots__ = ()
    is_marked = False

    # To `hijax`, whose types are made of others, an ordinary type is made of itself.
    def lo_ty(self) -> list[Any]:
        return [self]

    def lower_val(self, value: Any) -> list[Any]:
        return [value]

    def raise_val(self, value: Any) -> Any:
        return value

    def normalize(self) -> Any:
        return self


class ShapedArray(AbstractValue):
    """A shape, a dtype, whether that dtype is weak, the mesh axes that the value varies over, and its sharding.

    Instances are interned, so `is` is a fast test that implies `==`. So is having the same `serial`.
    """

    __slots__ = ("shape", "dtype", "weak_type", "vma", "cut", "is_marked", "ndim", "size", "storage", "serial", "_hash")
    shape: Shape
    dtype: DType
    weak_type: bool
    vma: frozenset[Hashable]
    cut: NamedSharding | None  # Its explicit mesh axes alone, with an entry for each axis. None if there are none.
    is_marked: bool  # Whether it has either. Type rules ignore both, and `marks.py` adds them to results.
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
        """Where and how an array is kept is no part of its type, so the last two say nothing."""
        if shape is dtype is None:  # Pickles from older releases of JAX make a blank one, for `__setstate__`.
            return super().__new__(cls)
        shape, vma = as_shape(shape), frozenset(vma if manual_axis_type is None else manual_axis_type.varying)
        return shaped(shape, dtypes.to_dtype(dtype), bool(weak_type), vma, explicit_part(sharding, len(shape)))

    def update(
        self,
        shape: Any = None,
        dtype: Any = None,
        weak_type: bool | None = None,
        vma: Any = None,
        sharding: Any = None,
        manual_axis_type: Any = None,
    ) -> ShapedArray:
        cut, shape = self.cut if shape is None else None, self.shape if shape is None else tuple(shape)
        return shaped(
            shape,
            self.dtype if dtype is None else dtypes.to_dtype(dtype),
            self.weak_type if weak_type is None else weak_type,
            manual_axis_type.varying if manual_axis_type else self.vma if vma is None else vma,
            cut if sharding is None else explicit_part(sharding, len(shape)),
        )

    def marked(self, vma: frozenset[Hashable] = _INVARIANT, cut: NamedSharding | None = None) -> ShapedArray:
        """With these in place of its own. With no arguments, the type of the same array on one device."""
        return shaped(self.shape, self.dtype, self.weak_type, vma, cut) if vma or cut or self.is_marked else self

    def without_axis(self, axis: int, vma: frozenset[Hashable] = _INVARIANT) -> ShapedArray:
        cut = self.cut and cut_as(self.cut.mesh, self.cut.spec[:axis] + self.cut.spec[axis + 1 :], self.cut.spec)
        return shaped(self.shape[:axis] + self.shape[axis + 1 :], self.dtype, self.weak_type, self.vma | vma, cut)

    def with_axis(self, axis: int, size: int) -> ShapedArray:
        cut = self.cut and cut_as(self.cut.mesh, (*self.cut.spec[:axis], None, *self.cut.spec[axis:]), self.cut.spec)
        return shaped((*self.shape[:axis], size, *self.shape[axis:]), self.dtype, self.weak_type, self.vma, cut)

    @property
    def sharding(self) -> NamedSharding:
        """Over the axes that are explicit here. `auto_axes` and `shard_map` take others out of types."""
        mesh = get_abstract_mesh()
        if self.cut is None:
            return NamedSharding(mesh, PartitionSpec(*[None] * self.ndim))
        mesh = mesh if mesh.shape_tuple == self.cut.mesh.shape_tuple else self.cut.mesh.abstract_mesh
        spec, names = self.cut.spec, set(mesh.explicit_axes)
        sums = {"unreduced": spec.unreduced & names, "reduced": spec.reduced & names}
        return NamedSharding(mesh, PartitionSpec(*only_axes(spec, names), **sums))

    @property
    def manual_axis_type(self) -> ManualAxisType:
        return ManualAxisType(varying=self.vma)

    mat = manual_axis_type

    def strip_weak_type(self) -> ShapedArray:
        return shaped(self.shape, self.dtype, False, self.vma, self.cut) if self.weak_type else self

    def to_tangent_aval(self) -> ShapedArray:
        if dtypes.kind(self.dtype) in "fc":
            return self
        return shaped(self.shape, dtypes.tangent_dtype(self.dtype), False, self.vma, self.cut)

    def to_ct_aval(self) -> ShapedArray:
        cut = self.cut and self.cut.update(
            spec=self.cut.spec.update(unreduced=self.cut.spec.reduced, reduced=self.cut.spec.unreduced)
        )
        return self.to_tangent_aval().marked(self.vma, cut)

    at_least_vspace, to_cotangent_aval = to_tangent_aval, to_ct_aval

    def matches(self, other: ShapedArray) -> bool:
        """Equal in shape and dtype, whatever the weakness."""
        return self is other or (self.shape == other.shape and self.dtype == other.dtype)

    def str_short(self, short_dtypes: bool = False) -> str:
        name = dtypes.short_name(self.dtype) if short_dtypes or self.dtype is dtypes.float0 else self.dtype.name
        if not self.is_marked:
            return f"{name}[{','.join(map(str, self.shape))}]"
        cuts = [_names(mesh_axes(entry), "@") for entry in self.sharding.spec]
        kinds = {"V:": self.vma, "U:": self.sharding.spec.unreduced, "R:": self.sharding.spec.reduced}
        notes = ", ".join(_names(sorted(names, key=str), kind) for kind, names in kinds.items() if names)
        return f"{name}[{','.join(f'{size}{cut}' for size, cut in zip(self.shape, cuts))}]{notes and f'{{{notes}}}'}"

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
    shape = as_sizes(shape)
    if has_negative(shape):
        raise TypeError(f"A shape cannot have a negative size, but got {shape}.")
    if len(shape) > MAX_RANK:
        raise ValueError(f"An array can have at most {MAX_RANK} axes, but this one would have {len(shape)}.")
    if math.prod([size or 1 for size in shape if type(size) is int]) > MAX_ELEMENTS:
        raise MemoryError(f"An array can have at most 2**58 elements, but this one has shape {shape}.")
    if dtypes.kind(dtype) == "?" or not dtypes.storage(dtype).isnative:
        raise dtypes.unsupported(dtype)
    aval = object.__new__(ShapedArray)
    aval.shape, aval.dtype, aval.weak_type, aval.vma, aval.cut = shape, dtype, weak_type, vma, cut
    aval.ndim, aval.size, aval.storage, aval._hash = len(shape), math.prod(shape), dtypes.storage(dtype), hash(key)
    aval.serial, aval.is_marked = next(_serials), bool(vma or cut)
    return _interned.add(key, aval)


def _names(names: Sequence[Hashable], prefix: str) -> str:
    listed = ",".join(map(str, names))
    return "" if not names else prefix + (f"({listed})" if len(names) > 1 else listed)


def only_axes(spec: Iterable[Any], names: Collection[Hashable]) -> list[tuple[Hashable, ...]]:
    return [tuple([name for name in mesh_axes(entry) if name in names]) for entry in spec]


def cut_as(mesh: Any, entries: Sequence[Any], like: PartitionSpec | None = None) -> NamedSharding | None:
    """It is reduced and unreduced along the same axes as `like`, where they do not cut it."""
    hidden = {name for name, size in mesh.shape_tuple if size == 1 and settings.remove_size_one_mesh_axis_from_type}
    entries = only_axes(entries, set(mesh.axis_names) - hidden) if hidden else entries
    names = {name for entry in entries for name in mesh_axes(entry)}
    unreduced, reduced = ((), ()) if like is None else (like.unreduced - names - hidden, like.reduced - names - hidden)
    spec = PartitionSpec(*entries, unreduced=unreduced, reduced=reduced)
    return NamedSharding(mesh, spec) if names or unreduced or reduced else None


def explicit_part(sharding: Any, rank: int) -> NamedSharding | None:
    """What a sharding adds to a type."""
    sharding = NamedSharding(mesh_in_scope(), sharding) if type(sharding) is PartitionSpec else sharding
    named = sharding.plain if isinstance(sharding, Sharding) else None
    if not isinstance(named, NamedSharding):
        return None
    entries = [*named.spec[:rank], *[None] * (rank - len(named.spec))]
    return cut_as(concrete_mesh(named.mesh), only_axes(entries, named.mesh.explicit_axes), named.spec)


@dataclass(frozen=True)
class ManualAxisType:
    """The mesh axes of a `shard_map` along which a value may differ."""

    varying: frozenset[Hashable] = _INVARIANT
    unreduced: frozenset[Hashable] = _INVARIANT
    reduced: frozenset[Hashable] = _INVARIANT

    def __post_init__(self) -> None:
        if self.unreduced or self.reduced:
            raise NotImplementedError(f"{here()}: inside shard_map, jiffy counts such a value as varying.")
        object.__setattr__(self, "varying", frozenset(self.varying))

    def update(self, **changes: Any) -> ManualAxisType:
        return replace(self, **changes)


class AbstractRef(AbstractValue):
    """The type of a mutable array whose contents are an `inner_aval`."""

    __slots__ = ("inner_aval", "kind")
    weak_type = False
    shape, dtype, ndim, size, sharding, vma, mat = (
        property(operator.attrgetter(f"inner_aval.{name}")) for name in "shape dtype ndim size sharding vma mat".split()
    )

    def __init__(self, inner_aval: ShapedArray, kind: str | None = None) -> None:
        self.inner_aval, self.kind = inner_aval, kind

    def str_short(self, short_dtypes: bool = False) -> str:
        return f"Ref{{{self.inner_aval.str_short(short_dtypes)}}}"

    __repr__ = str_short

    def matches(self, other: AbstractRef) -> bool:
        return self.inner_aval.matches(other.inner_aval)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractRef) and (self.inner_aval, self.kind) == (other.inner_aval, other.kind)

    def __hash__(self) -> int:
        return hash(self.inner_aval)


def as_shape(shape: Any) -> Shape:
    """A user's shape (an integer or a sequence of them) as a tuple of Python integers, or symbolic sizes."""
    sizes = shape if isinstance(shape, (tuple, list)) or getattr(shape, "ndim", 0) > 0 else None
    if sizes is None:
        sizes = (shape,) if hasattr(shape, "__index__") or not isinstance(shape, Iterable) else tuple(shape)
    try:
        return as_sizes(sizes)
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
