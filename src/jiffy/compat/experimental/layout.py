"""`jax.experimental.layout`: every array is stored in row-major order, so that is the one layout there is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from jiffy._engine.core.array import ConcreteArray
from jiffy._engine.core.avals import Shape, ShapeDtypeStruct
from jiffy._engine.core.device import Device
from jiffy._engine.core.sharding import Sharding
from jiffy.compat import unsupported


@dataclass(frozen=True)
class Layout:
    """The order of an array's axes in memory, slowest first."""

    major_to_minor: tuple[int, ...]
    tiling: Any = ()

    def __post_init__(self) -> None:
        if self.tiling or list(self.major_to_minor) != list(range(len(self.major_to_minor))):
            unsupported.refuse(str(self), "Arrays are stored in row-major order, without tiles.")


@dataclass(frozen=True)
class Format(Sharding):
    """A layout and a sharding. It places an array as that sharding does."""

    layout: Layout | None = None
    sharding: Sharding | None = None

    @property
    def plain(self) -> Sharding | None:
        return self.sharding

    @property
    def device_set(self) -> set[Device]:
        return (self.sharding or Sharding()).device_set

    def shard_shape(self, global_shape: Shape) -> Shape:
        return (self.sharding or Sharding()).shard_shape(global_shape)


ConcreteArray.format = property(lambda x: Format(Layout(tuple(range(x.ndim))), x.sharding))  # type: ignore[attr-defined]
ShapeDtypeStruct.format = property(lambda x: Format(None, x.sharding))  # type: ignore[attr-defined]
