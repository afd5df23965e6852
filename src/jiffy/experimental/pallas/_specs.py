"""What a user says about a kernel's grid, blocks and memory."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.core import ShapedArray, shaped


@dataclass(frozen=True)
class Blocked:
    """An axis of a block, along which the index map counts whole blocks. A plain integer means the same."""

    block_size: int


@dataclass(frozen=True)
class Element:
    """An axis of a block, along which the index map counts elements of the array with `padding` at its two ends."""

    block_size: int
    padding: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Squeezed:
    """An axis of a block that has one element, and that the kernel does not see. None means the same."""


squeezed = Squeezed()
BlockDim = Element | Squeezed | Blocked


class RevisitMode(enum.Enum):
    """When a block of an output may be visited again. Here it always may."""

    IMMEDIATE = "immediate"
    ANY = "any"


@dataclass(frozen=True)
class Buffered:
    """How an accelerator would fetch blocks ahead. It changes nothing here."""

    buffer_count: int
    use_lookahead: bool = False
    revisit: RevisitMode | None = None


@dataclass(unsafe_hash=True)
class BlockSpec:
    """The part of an array that each step of a kernel sees.

    `index_map` takes the step's position in the grid and gives the block's along each axis, which is 0 by default.
    With no `block_shape` the block is the whole array.
    """

    block_shape: Sequence[BlockDim | int | None] | None = None
    index_map: Callable[..., Any] | None = None
    pipeline_mode: Buffered | None = None
    _: KW_ONLY
    memory_space: Any = None


class _NoBlockSpec:
    def __repr__(self) -> str:
        return "NoBlockSpec"


no_block_spec: Any = _NoBlockSpec()


@dataclass
class GridSpec:
    """The arguments of `pallas_call` that have these names, as one object."""

    grid: Any = ()
    in_specs: Any = no_block_spec
    out_specs: Any = no_block_spec
    scratch_shapes: Any = ()
    num_scalar_prefetch: int = field(default=0, init=False)


@dataclass(frozen=True)
class MemoryRef:
    """The type of some scratch memory."""

    inner_aval: ShapedArray
    memory_space: Any

    @property
    def shape(self) -> Shape:
        return self.inner_aval.shape

    @property
    def dtype(self) -> DType:
        return self.inner_aval.dtype


class Memory(enum.Enum):
    """A kind of memory. A device here has only one, so all are alike."""

    def __call__(self, shape: Sequence[int], dtype: Any) -> MemoryRef:
        """Scratch memory of this shape and dtype."""
        return MemoryRef(shaped(tuple(shape), dtypes.canonicalize_dtype(dtype, True)), self)


class MemorySpace(Memory):
    """The kinds of memory that every back end has."""

    ANY = "any"
    DEFAULT = "default"
    ERROR = "error"
    INDEX = "index"
    KEY = "key"
    HOST = "host"


class CompilerParams:
    """The base of each back end's options."""

    dimension_semantics: Sequence[Any] | None = None
