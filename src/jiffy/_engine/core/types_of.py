"""The types of users' values, and their stand-in for an array that has only a type."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import AbstractRef, ShapedArray, shaped
from jiffy._engine.core.concrete import as_array
from jiffy._engine.topology.mesh import PartitionSpec, concrete_mesh, mesh_axes, mesh_in_scope
from jiffy._engine.topology.sharding import Format, NamedSharding


class ShapeDtypeStruct:
    """Stands for an array of this shape and dtype where the contents do not matter."""

    __slots__ = ("shape", "dtype", "sharding", "weak_type", "manual_axis_type")

    def __init__(
        self, shape: Any, dtype: Any, *, sharding: Any = None, weak_type: bool = False, manual_axis_type: Any = None
    ) -> None:
        if dtype is None:
            raise ValueError("ShapeDtypeStruct needs a dtype.")
        self.shape, self.dtype = tuple(shape), dtypes.to_dtype(dtype)
        if type(sharding) is PartitionSpec:
            sharding = NamedSharding(concrete_mesh(mesh_in_scope()), sharding)
        if type(sharding) is NamedSharding and any(map(mesh_axes, sharding.spec[len(self.shape) :])):
            sharding.shard_shape(self.shape)
        self.sharding, self.weak_type, self.manual_axis_type = sharding, weak_type, manual_axis_type

    @staticmethod
    def like(x: Any) -> ShapeDtypeStruct:
        """The stand-in for an array or a number, with its sharding if it is committed to one."""
        aval = typeof(x)
        sharding = x.sharding if isinstance(x, ShapeDtypeStruct) or getattr(x, "committed", False) else aval.cut
        return ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)

    @property
    def format(self) -> Format:
        return Format(None, self.sharding)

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
        defaults = {"weak_type": False, "sharding": state[1].get("_sharding"), "manual_axis_type": None}
        fields = defaults | state[1] | (state[0] or {})
        for name, value in fields.items():
            if hasattr(self, "__dict__") or isinstance(getattr(type(self), name, None), MemberDescriptorType):
                setattr(self, name, value)

    def _key(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.sharding, self.weak_type, self.manual_axis_type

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


# The type of a value of a library's own class.
type_finders: dict[type, Callable[[Any], ShapedArray]] = {
    np.ndarray: lambda x: shaped(tuple(x.shape), dtypes.canonicalize_dtype(x.dtype))
}


def typeof(x: Any) -> ShapedArray:
    """The abstract value (shape, dtype, weakness) of an array, a scalar or a stand-in for one."""
    if isinstance(x, Array):
        return x.aval
    if isinstance(x, np.ndarray) and dtypes.kind(x.dtype) != "?":
        return shaped(x.shape, dtypes.canonicalize_dtype(x.dtype))
    if isinstance(x, ShapeDtypeStruct):
        return ShapedArray(
            x.shape,
            dtypes.canonicalize_dtype(x.dtype, True),
            x.weak_type,
            sharding=x.sharding,
            manual_axis_type=x.manual_axis_type,
        )
    if isinstance(x, ShapedArray):
        return x
    if type(x) in type_finders and type(x) is not np.ndarray:
        return type_finders[type(x)](x)
    aval = getattr(x, "aval", None)
    return aval if isinstance(aval, (ShapedArray, AbstractRef)) else as_array(x).aval  # type: ignore[return-value]
