"""From a `BlockSpec` and an array to a window, and to where that window is at each step."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jiffy import numpy as jnp
from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.core import Array, ClosedJaxpr, as_array
from jiffy._engine.primitives.basic import views
from jiffy.experimental.pallas._launch import Grid, Role, Window, unwritten
from jiffy.experimental.pallas._planning import coordinate
from jiffy.experimental.pallas._specs import BlockDim, Blocked, BlockSpec, Element, Squeezed, no_block_spec, squeezed


def _block_dim(given: Any, name: str) -> BlockDim:
    if given is None or isinstance(given, Squeezed):
        return squeezed
    dim = given if isinstance(given, (Blocked, Element)) else Blocked(given)
    padding = getattr(dim, "padding", (0, 0))
    if not all(hasattr(number, "__index__") for number in (dim.block_size, *padding)):
        raise TypeError(f"{here()}: the block_shape of {name} may hold integers, None and block dims, not {given!r}.")
    size, low, high = map(operator.index, (dim.block_size, *padding))
    if min(size, low, high) < 0:
        raise ValueError(f"{here()}: the block_shape of {name} has a negative size: {given!r}.")
    return Element(size, (low, high)) if isinstance(dim, Element) else Blocked(size)


class Blocks:
    """The blocks of one array. `name` says which, in messages."""

    def __init__(self, spec: Any, shape: Shape, name: str) -> None:
        spec = BlockSpec() if spec is no_block_spec else spec
        if not isinstance(spec, BlockSpec):
            raise TypeError(f"{here()}: {name} needs a BlockSpec, but got {spec!r}.")
        self.shape, self.name, self.index_map = shape, name, spec.index_map
        self.dims = [_block_dim(dim, name) for dim in (shape if spec.block_shape is None else spec.block_shape)]
        if len(self.dims) != len(shape):
            raise ValueError(f"{here()}: {name} has shape {shape}, but its block_shape is {spec.block_shape}.")
        self.sizes = tuple(getattr(dim, "block_size", 1) for dim in self.dims)
        self.seen_shape = tuple(size for size, dim in zip(self.sizes, self.dims) if dim is not squeezed)
        self.padding = [getattr(dim, "padding", (0, 0)) for dim in self.dims]

    def _indices(self, arguments: Sequence[Any]) -> list[Array]:
        given = (0,) * len(self.dims) if self.index_map is None else self.index_map(*arguments)
        indices = list(map(as_array, given if isinstance(given, (tuple, list)) else (given,)))
        if len(indices) != len(self.dims) or any(x.ndim or not dtypes.is_integer(x.dtype) for x in indices):
            raise ValueError(
                f"{here()}: the index_map of {self.name} must give {len(self.dims)} integers, one for each axis, "
                f"but gave ({', '.join(x.aval.str_short() for x in indices)})."
            )
        return indices

    def corner(self, arguments: Sequence[Any]) -> list[Array]:
        """In elements of the padded array. A negative index counts from the end, and a stray one is clamped."""
        corner = []
        for index, dim, size, length, ends in zip(
            self._indices(arguments), self.dims, self.sizes, self.shape, self.padding
        ):
            unit, length = 1 if isinstance(dim, Element) else max(size, 1), length + sum(ends)
            count, dtype = -(-length // unit), dtypes.index_dtype(length + size)
            if count <= 1:
                corner.append(jnp.zeros((), dtype))
                continue
            index = index.astype(dtype)
            corner.append(jnp.clip(jnp.where(index < 0, index + count, index), 0, count - 1) * unit)
        return corner

    def make_room(self, corners: ClosedJaxpr, first: int, grid: Grid) -> None:
        """Pad for the overhang of `Element` blocks. It can have any length, unlike that of a ragged last block.

        The array's corner is among the outputs of `corners`, from `first` on.
        """
        for axis, (dim, size) in enumerate(zip(self.dims, self.sizes)):
            if isinstance(dim, Element) and size:
                low, high = dim.padding
                end, table = low + self.shape[axis], coordinate(corners, first + axis, grid).table
                # Unless it is known where the blocks are, whole blocks keep the end from counting as ragged.
                reach = -(-(end + high + size - 1) // size) * size if table is None else table.max() + size
                self.padding[axis] = low, max(int(reach) - end, 0)

    def window(self, role: Role) -> Window:
        return Window(tuple(length + sum(ends) for length, ends in zip(self.shape, self.padding)), self.sizes, role)

    def padded(self, x: Array) -> Array:
        if not x.ndim or not any(map(any, self.padding)):
            return x
        return views.pad(x, unwritten(x.dtype), [(*ends, 0) for ends in self.padding])

    def unpadded(self, x: Array) -> Array:
        starts = [low for low, _ in self.padding]
        return x if x.shape == self.shape else views.slice_(x, starts, list(map(operator.add, starts, self.shape)))
