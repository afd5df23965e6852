"""Meshes: devices arranged along named axes, and the `PartitionSpec`s that tie an array's axes to them."""

from __future__ import annotations

import enum
import math
import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ContextDecorator, contextmanager
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import config, here
from jiffy._engine.topology.devices import CPU, Device, devices as all_devices, process_count


class Line(NamedTuple):
    """The processes that one mesh axis runs through: how many, which one this is, and every such line's ranks.

    If it runs through GPUs of this process instead, `cards` has their ids.
    """

    pieces: int
    number: int = 0
    ranks: frozenset[tuple[int, ...]] = frozenset()
    cards: tuple[int, ...] = ()


class AxisType(enum.Enum):
    """Who decides how arrays are split along a mesh axis: the compiler, the types, or `shard_map`'s body."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


class _Unconstrained(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


def mesh_axes(entry: Any) -> tuple[Hashable, ...]:
    """The mesh axes that one entry of a `PartitionSpec` names."""
    if entry is None or entry is PartitionSpec.UNCONSTRAINED:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)


def _simplest(entry: Any) -> Any:
    if not isinstance(entry, (tuple, list)):
        return entry
    if any(isinstance(name, (tuple, list)) for name in entry):
        raise ValueError(f"{here()}: an entry of a PartitionSpec is a name or a flat tuple of names, but got {entry}.")
    return tuple(entry) if len(entry) > 1 else entry[0] if entry else None


def _as_set(names: Any) -> frozenset[Hashable]:
    return frozenset([names] if isinstance(names, str) else names or ())


class PartitionSpec:
    """For each axis of an array, the mesh axis or axes that it is split over, or None.

    Along an `unreduced` axis the array is the sum of what the devices hold. A `reduced` one is like any that is left
    out, except that the array's cotangent is unreduced along it.
    """

    __slots__ = ("partitions", "unreduced", "reduced")
    UNCONSTRAINED = _Unconstrained.UNCONSTRAINED
    partitions: tuple[Any, ...]
    unreduced: frozenset[Hashable]
    reduced: frozenset[Hashable]

    def __new__(
        cls, *partitions: Any, unreduced: Any = (), reduced: Any = (), unreduced_kind: Any = None
    ) -> PartitionSpec:
        if unreduced_kind is not None:
            raise NotImplementedError("jiffy does not support unreduced_kind. An unreduced array is a sum.")
        spec = super().__new__(cls)  # Complete without `__init__`, which JAX's pickles do not call.
        spec.partitions = tuple(map(_simplest, partitions))
        spec.unreduced, spec.reduced = _as_set(unreduced), _as_set(reduced)
        if spec.unreduced or spec.reduced:
            names = [*spec.unreduced, *spec.reduced, *{name for entry in spec for name in mesh_axes(entry)}]
            if None in names or len(set(names)) < len(names):
                raise ValueError(f"{here()}: a mesh axis is cutting, reduced or unreduced, and not None: got {spec}.")
        return spec

    def update(self, partitions: Iterable[Any] | None = None, **reductions: Any) -> PartitionSpec:
        reductions = {"unreduced": self.unreduced, "reduced": self.reduced} | reductions
        return PartitionSpec(*(self if partitions is None else partitions), **reductions)

    def index(self, value: Any) -> int:
        return self.partitions.index(_simplest(value))

    def count(self, value: Any) -> int:
        return self.partitions.count(_simplest(value))

    def __getitem__(self, index: Any) -> Any:
        return self.partitions[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.partitions)

    def __len__(self) -> int:
        return len(self.partitions)

    def __add__(self, other: Any) -> PartitionSpec:
        if not isinstance(other, PartitionSpec):
            return self._beside(other).update((*self, *other))
        both = {"unreduced": self.unreduced | other.unreduced, "reduced": self.reduced | other.reduced}
        return PartitionSpec(*self, *other, **both)

    def __radd__(self, other: Any) -> PartitionSpec:
        return self._beside(other).update((*other, *self))

    def _beside(self, other: Any) -> PartitionSpec:
        if self.unreduced or self.reduced:
            raise TypeError(f"{here()}: {self} can be joined only to another PartitionSpec, but got {other!r}.")
        return self

    def _key(self) -> tuple[Any, ...]:
        return self.partitions, self.unreduced, self.reduced

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        sums = [f"{kind}={set(names)}" for kind in ("unreduced", "reduced") if (names := getattr(self, kind))]
        return f"P({', '.join([*map(repr, self), *sums])})" if sums else f"P{self.partitions!r}"


class _Axes:
    """The names, sizes and types of a mesh's axes."""

    def __init__(self, axis_sizes: Sequence[int], axis_names: Any, axis_types: Any = None) -> None:
        self.axis_sizes = tuple(axis_sizes)
        self.axis_names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if axis_types is None:
            axis_types = (AxisType.Auto,) * len(self.axis_names)
        self.axis_types = (axis_types,) if isinstance(axis_types, AxisType) else tuple(axis_types)
        if not all(isinstance(kind, AxisType) for kind in self.axis_types):
            raise TypeError(f"{here()}: the axis_types of a mesh are members of AxisType, but got {axis_types!r}.")
        if not len(self.axis_sizes) == len(set(self.axis_names)) == len(self.axis_names) == len(self.axis_types):
            raise ValueError(
                f"A mesh of shape {self.axis_sizes} needs a distinct name and a type for each axis, "
                f"but got the names {self.axis_names} and the types {self.axis_types}."
            )
        self.shape_tuple = tuple(zip(self.axis_names, self.axis_sizes))
        self.shape = OrderedDict(self.shape_tuple)
        self.size = math.prod(self.axis_sizes) if self.axis_sizes else 0
        self.empty = self.size == 0
        self.auto_axes, self.explicit_axes, self.manual_axes = (
            tuple(name for name, given in zip(self.axis_names, self.axis_types) if given is kind) for kind in AxisType
        )
        self._any_axis_explicit = bool(self.explicit_axes)  # jaxns reads it.
        self.are_all_axes_auto = not self.empty and self.auto_axes == self.axis_names
        self.are_all_axes_explicit = not self.empty and self.explicit_axes == self.axis_names
        self.are_all_axes_manual = not self.empty and self.manual_axes == self.axis_names

    @property
    def abstract_mesh(self) -> AbstractMesh:
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types)

    def __eq__(self, other: Any) -> bool:
        same_kind = type(other) is type(self)
        return same_kind and (self.shape_tuple, self.axis_types) == (other.shape_tuple, other.axis_types)

    def __hash__(self) -> int:
        return hash((self.shape_tuple, self.axis_types))

    def __repr__(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape_tuple) or "()"
        return f"{type(self).__name__}({axes}, axis_types={self.axis_types})"


class AbstractDevice(NamedTuple):
    """The kind of device that an `AbstractMesh` is meant for."""

    device_kind: str
    num_cores: int | None
    platform: str | None = None


class AbstractMesh(_Axes):
    """The axes of a mesh, without its devices."""

    abstract_device: AbstractDevice | None = None

    def __init__(
        self, axis_sizes: Sequence[int], axis_names: Any, axis_types: Any = None, *, abstract_device: Any = None
    ) -> None:
        super().__init__(axis_sizes, axis_names, axis_types)
        self.abstract_device = abstract_device

    def update(self, **changes: Any) -> AbstractMesh:
        fields = {name: getattr(self, name) for name in ("axis_sizes", "axis_names", "axis_types", "abstract_device")}
        return AbstractMesh(**fields | changes)

    def update_axis_types(self, name_to_type: dict[Hashable, AxisType]) -> AbstractMesh:
        if unknown := set(name_to_type).difference(self.axis_names):
            raise ValueError(f"{here()}: the axis names {unknown} are not in {self}.")
        return self.update(axis_types=[*map(name_to_type.get, self.axis_names, self.axis_types)])


class Mesh(_Axes, ContextDecorator):
    """An array of devices whose axes have names."""

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        self.devices = np.array(devices, dtype=object)
        self.devices.flags.writeable = False
        super().__init__(self.devices.shape, axis_names, axis_types)
        self._members = members = tuple(self.devices.flat) if self.axis_names else ()
        if not all(isinstance(member, Device) for member in members):
            raise TypeError(f"A mesh is made of devices from jax.devices(), but got {devices!r}.")
        if len(set(members)) != self.size:
            raise ValueError(f"A device can have one place in a mesh, but got {list(members)}.")
        self.local_devices = [member for member in members if member.process_index == CPU.process_index]
        self.is_multi_process = len(self.local_devices) < self.size
        self.is_on_cards = self.size > 1 and not self.is_multi_process and all(m.platform == "gpu" for m in members)
        if self.is_multi_process:
            shares = Counter(member.process_index for member in members)
            if len(shares) < process_count() or len(set(shares.values())) > 1:
                raise NotImplementedError(
                    f"A mesh must be within this process, or have as many devices of each, but got {list(members)}."
                )

    def update(self, devices: Any = None, axis_names: Any = None, axis_types: Any = None) -> Mesh:
        given = zip((devices, axis_names, axis_types), (self.devices, self.axis_names, self.axis_types))
        return Mesh(*[old if new is None else new for new, old in given])

    @cached_property
    def home(self) -> Device:
        """Where this process keeps and computes its part."""
        return CPU if self.local_devices[0].on_host else self.local_devices[0]

    @cached_property
    def lines(self) -> dict[Hashable, Line]:
        """The axes that run through several processes. There are none unless each process's devices form one box."""
        if not self.is_multi_process:
            return {}
        ranks = np.vectorize(attrgetter("process_index"))(self.devices)
        box = [len(set(positions)) for positions in np.nonzero(ranks == 0)]
        grid = ranks[tuple([slice(None, None, length) for length in box])]
        if not np.array_equal(np.kron(grid, np.ones(box, int)), ranks):
            return {}
        (own,) = np.argwhere(grid == CPU.process_index).tolist()
        return {
            name: Line(count, own[axis], frozenset(map(tuple, np.moveaxis(grid, axis, -1).reshape(-1, count).tolist())))
            for axis, (name, count) in enumerate(zip(self.axis_names, grid.shape))
            if count > 1
        }

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) and self._members == other._members

    __hash__ = _Axes.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, (self.devices, self.axis_names, self.axis_types)  # The rest is this process's own.

    @property
    def device_ids(self) -> np.ndarray:
        return np.reshape([member.id for member in self._members], self.axis_sizes)

    def __enter__(self) -> Mesh:
        _current.entered += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.entered = _current.entered[:-1]


NO_MESH = Mesh(None, ())
NO_AXES = NO_MESH.abstract_mesh


class _Current(threading.local):
    mesh = NO_MESH
    abstract = NO_AXES
    entered: tuple[Mesh, ...] = ()  # The older `with mesh:`, which `get_mesh` does not report.

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        scope = tuple([each for each in (self.mesh, self.abstract, *self.entered[-1:]) if not each.empty])
        config.override(config.MESH, scope or config.UNSET)


_current = _Current()


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: tuple[AxisType, ...] | None = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """A mesh of this shape over the first devices."""
    if not all(hasattr(size, "__index__") for size in axis_shapes):
        raise ValueError(f"{here()}: the shape of a mesh is made of integers, but got {axis_shapes}.")
    available, needed = list(all_devices() if devices is None else devices), math.prod(axis_shapes)
    if needed > len(available):
        raise ValueError(f"A mesh of shape {tuple(axis_shapes)} needs {needed} devices, but got {len(available)}.")
    grid = np.array(available[:needed], dtype=object).reshape(axis_shapes)
    return Mesh(grid, axis_names, (AxisType.Explicit,) * grid.ndim if axis_types is None else axis_types)


class set_mesh:
    """Make a mesh the current one: from now on, or as a context manager for one block."""

    def __init__(self, mesh: Mesh | None) -> None:
        if mesh is not None and not isinstance(mesh, Mesh):
            raise ValueError(f"set_mesh needs a Mesh, but got a {type(mesh).__name__}.")
        if mesh is not None and mesh.manual_axes:
            raise ValueError(f"{here()}: only shard_map makes axes manual, but set_mesh was given {mesh}.")
        self._before = _current.mesh, _current.abstract
        _current.mesh = mesh or NO_MESH
        _current.abstract = _current.mesh.abstract_mesh

    def __enter__(self) -> None:
        """The mesh has been current since it was constructed."""

    def __exit__(self, *exception: object) -> None:
        _current.mesh, _current.abstract = self._before


@contextmanager
def use_abstract_mesh(mesh: AbstractMesh) -> Iterator[None]:
    """Make `get_abstract_mesh` give this mesh, for one block."""
    before, _current.abstract = _current.abstract, mesh
    try:
        yield
    finally:
        _current.abstract = before


def get_mesh() -> Mesh:
    """The mesh given to `set_mesh`, or an empty one."""
    return _current.mesh


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh."""
    return _current.abstract


def concrete_mesh(axes: Mesh | AbstractMesh) -> Mesh | AbstractMesh:
    """The current mesh in place of an abstract one with the same axes, unless a `shard_map` has taken them."""
    current = _current.mesh if not _current.mesh.empty or not _current.entered else _current.entered[-1]
    is_current = isinstance(axes, AbstractMesh) and axes.shape_tuple == current.shape_tuple and not axes.manual_axes
    return current if is_current else axes


def mesh_in_scope() -> Mesh | AbstractMesh:
    """The mesh that a bare `PartitionSpec` refers to."""
    return _current.entered[-1] if _current.abstract.empty and _current.entered else _current.abstract
