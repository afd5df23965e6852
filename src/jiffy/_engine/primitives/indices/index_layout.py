"""The geometry of gather and scatter: which element of the operand each element of the windows stands for."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.base.sizes import has_negative, maybe_at_most, min_size, surely_at_most
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.forms import Operand
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic.families import type_error


class GatherDimensionNumbers(NamedTuple):
    """How a gather's axes correspond. The last axis of the indices holds the coordinates of a window's corner.

    offset_dims                   the result's axes that run over a window; its others run over the indices
    collapsed_slice_dims          the operand's axes whose window has length 1 and is left out of the result
    start_index_map               the operand's axis for each coordinate
    operand_batching_dims         the operand's axes that are paired with ...
    start_indices_batching_dims   ... these axes of the indices
    """

    offset_dims: Shape
    collapsed_slice_dims: Shape
    start_index_map: Shape
    operand_batching_dims: Shape = ()
    start_indices_batching_dims: Shape = ()


class ScatterDimensionNumbers(NamedTuple):
    """How a scatter's axes correspond: as in `GatherDimensionNumbers`, with the updates in place of the result."""

    update_window_dims: Shape
    inserted_window_dims: Shape
    scatter_dims_to_operand_dims: Shape
    operand_batching_dims: Shape = ()
    scatter_indices_batching_dims: Shape = ()


class GatherScatterMode(enum.Enum):
    """What happens to a window that is not wholly inside the operand."""

    CLIP = 1
    FILL_OR_DROP = 2
    PROMISE_IN_BOUNDS = 3
    ONE_HOT = 4

    @staticmethod
    def from_any(s: Any) -> GatherScatterMode:
        """The mode with this name. None means FILL_OR_DROP."""
        if isinstance(s, GatherScatterMode):
            return s
        if s not in _MODES:
            raise ValueError(f"{here()}: mode must be 'clip', 'fill', 'drop' or 'promise_in_bounds', but got {s!r}.")
        return _MODES[s]


CLIP, FILL_OR_DROP, PROMISE_IN_BOUNDS, ONE_HOT = GatherScatterMode
_MODES = {
    "clip": CLIP,
    "fill": FILL_OR_DROP,
    "drop": FILL_OR_DROP,
    None: FILL_OR_DROP,
    "promise_in_bounds": PROMISE_IN_BOUNDS,
    "one_hot": ONE_HOT,
}


def with_batch_axis(numbers: Any, in_operand: bool, in_indices: bool) -> Any:
    """The dimension numbers after the windows, and the operand or the indices or both, gain a first axis."""
    shifts = (1, in_operand, in_operand, in_operand, in_indices)
    window, collapsed, mapped, batch, index_batch = (tuple([a + n for a in axes]) for axes, n in zip(numbers, shifts))
    if in_operand and in_indices:
        batch, index_batch = (0, *batch), (0, *index_batch)
    return type(numbers)(window if in_indices else (0, *window), collapsed, mapped, batch, index_batch)


def _problem(shape: Shape, index_shape: Shape, numbers: GatherDimensionNumbers, sizes: Shape) -> str | None:
    window, collapsed, mapped, batch, index_batch = numbers

    def within(axes: Shape, rank: int) -> bool:
        return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)

    if index_shape[-1:] != (len(mapped),):
        return f"the last axis of the indices must hold {len(mapped)} coordinates"
    if not within(collapsed + batch, len(shape)) or not within(mapped + batch, len(shape)):
        return "an axis of the operand is repeated or out of range"
    if not within(index_batch, len(index_shape) - 1) or [shape[a] for a in batch] != [
        index_shape[a] for a in index_batch
    ]:
        return "the batching axes of the operand and of the indices must pair up in size"
    if len(window) + len(collapsed) + len(batch) != len(shape):
        return "every axis of the operand must be a window axis, a collapsed axis or a batching axis"
    if not within(window, len(window) + len(index_shape) - 1) or list(window) != sorted(window):
        return "the window axes must be in range and increasing"
    if len(sizes) != len(shape) or has_negative(sizes) or not all(map(maybe_at_most, sizes, shape)):
        return f"a window of shape {sizes} does not fit"
    if any(sizes[axis] not in (1, min_size(shape[axis], 1)) for axis in collapsed) or any(
        surely_at_most(2, sizes[axis]) for axis in batch
    ):
        return f"the window {sizes} must have length 1 on collapsed and batching axes"
    return None


class WindowLayout:
    """Checked dimension numbers for given shapes. The "windows" are a gather's result or a scatter's updates."""

    def __init__(self, name: str, shape: Shape, index_shape: Shape, numbers: Any, sizes: Shape) -> None:
        self.numbers = GatherDimensionNumbers(*numbers)
        if problem := _problem(shape, index_shape, self.numbers, sizes):
            raise type_error(name, f"cannot index shape {shape} by shape {index_shape} with {numbers}: {problem}")
        window, collapsed, mapped, batch, index_batch = self.numbers
        self.shape, self.sizes, self.grid = shape, sizes, index_shape[:-1]
        self.window_axes = tuple([axis for axis in range(len(shape)) if axis not in collapsed + batch])
        self.window = tuple([sizes[axis] for axis in self.window_axes])
        self.grid_dims = tuple([dim for dim in range(len(self.grid) + len(window)) if dim not in window])
        self.order = self.grid_dims + window  # Transposing the windows by this gives the shape grid + window.
        self.windows_shape = tuple([size for _, size in sorted(zip(self.order, self.grid + self.window))])
        self.room = [shape[axis] - sizes[axis] for axis in mapped]
        self.steered = mapped + batch
        shared = [n for n in range(len(self.grid)) if n not in index_batch]
        self.windows_per_example = math.prod(self.grid[n] for n in shared)
        sliding = [len(self.grid) + n for n, axis in enumerate(self.window_axes) if axis in mapped]
        # Of the axes in `order`, those along which two steps may reach the same element.
        self.colliding_axes = shared + sliding if maybe_at_most(2, self.windows_per_example) else []
        self.slides = any(maybe_at_most(2, self.window[n - len(self.grid)]) for n in sliding)
        first = next((axis for axis, size in enumerate(sizes) if maybe_at_most(2, size)), len(sizes))
        self.is_whole_rows = sizes[first:] == shape[first:]

    def thinned(self) -> tuple[Shape, Shape]:
        """The shapes of the operand and the windows, with length 1 along the axes that no index moves."""
        thin, shape = list(self.shape), list(self.windows_shape)
        for dim, axis in zip(self.numbers.offset_dims, self.window_axes):
            if axis not in self.numbers.start_index_map:
                shape[dim] = thin[axis] = 1
        return tuple(thin), tuple(shape)

    def locate(self, index: Position, indices: Operand) -> tuple[Position, ex.Expr]:
        """In a kernel: the clamped place in the operand for a place in the windows, and whether its window fits."""
        window, _, mapped, batch, index_batch = self.numbers
        point = tuple([index[dim] for dim in self.grid_dims])
        at: list[Any] = [0] * len(self.shape)
        inside = ex.const(True, dtypes.bool_)
        for n, (axis, room) in enumerate(zip(mapped, self.room)):
            start = indices[(*point, n)]
            at[axis], inside = ex.clamped_index(start, room), inside & ex.value_between(start, 0, room)
        for axis, n in zip(batch, index_batch):
            at[axis] = point[n]
        for axis, dim in zip(self.window_axes, window):
            at[axis] = at[axis] + index[dim]
        return tuple(at), inside

    def numpy_corners(self, indices: np.ndarray, check: bool) -> tuple[list[np.ndarray], np.ndarray | None]:
        """A clamped coordinate array per steered axis, and which windows fit (None if all do, or without `check`)."""
        if indices.dtype == dtypes.uint64:
            indices = np.minimum(indices, 2**62)
        corners, inside = [], None
        for n, room in enumerate(self.room):
            corner = indices[..., n].astype(np.int64)
            fits = corner.view(np.uint64) <= room  # Seen as unsigned, a negative number is huge.
            if not fits.all():
                corner = np.minimum(np.maximum(corner, 0), room)
                inside = fits if inside is None else inside & fits
            corners.append(corner)
        for n in self.numbers.start_indices_batching_dims:
            corners.append(np.arange(self.grid[n]).reshape(-1, *(1,) * (len(self.grid) - n - 1)))
        return corners, np.asarray(inside) if check and inside is not None else None

    def numpy_starts(self, corners: Sequence[np.ndarray]) -> np.ndarray:
        """The row-major position of each window's corner, as a vector."""
        strides, starts = ix.strides(self.shape), np.zeros(self.grid, np.int64)
        for axis, corner in zip(self.steered, corners):
            starts += corner if strides[axis] == 1 else corner * strides[axis]
        return starts.reshape(-1)

    def numpy_offsets(self) -> np.ndarray:
        """The row-major distance of each element of a window from its corner."""
        offsets = np.zeros(1, np.int64)
        for size, stride in zip(self.sizes, ix.strides(self.shape)):
            if size > 1:
                offsets = (offsets[:, None] + np.arange(0, size * stride, stride)).reshape(-1)
        return offsets

    def numpy_read(self, x: np.ndarray, corners: Sequence[np.ndarray]) -> np.ndarray:
        """The windows, in the shape grid + window."""
        if self.is_whole_rows:
            width = math.prod(self.window)
            starts = self.numpy_starts(corners)
            return (
                x.reshape(-1, width).take(starts // width if width > 1 else starts, 0).reshape(self.grid + self.window)
            )
        if len(corners) == 1 and corners[0].shape == self.grid and self.steered == self.numbers.collapsed_slice_dims:
            axis, rank = self.steered[0], len(self.grid)
            part = x[tuple([slice(None if a == axis else size) for a, size in enumerate(self.sizes)])]
            return np.moveaxis(part.take(corners[0], axis), range(axis, axis + rank), range(rank))
        positions = [self.shape[axis] - self.sizes[axis] + 1 for axis in self.numbers.start_index_map]
        positions += [self.shape[axis] for axis in self.numbers.operand_batching_dims]
        strides = [x.strides[axis] for axis in self.steered + self.window_axes]
        every_window: Any = as_strided(x.view(f"V{x.itemsize}"), (*positions, *self.window), strides, writeable=False)
        return np.broadcast_to(every_window[(*corners, ...)].view(x.dtype), self.grid + self.window)


@lru_cache(maxsize=4096)
def gather_layout(shape: Shape, index_shape: Shape, numbers: GatherDimensionNumbers, sizes: Shape) -> WindowLayout:
    layout = WindowLayout("gather", shape, index_shape, numbers, sizes)
    if 0 in shape and 0 not in layout.windows_shape:
        raise type_error("gather", f"cannot read elements from the empty shape {shape}")
    return layout


@lru_cache(maxsize=4096)
def scatter_layout(
    shape: Shape, index_shape: Shape, update_shape: Shape, numbers: ScatterDimensionNumbers
) -> WindowLayout:
    lengths = iter([update_shape[dim] for dim in numbers.update_window_dims if 0 <= dim < len(update_shape)])
    flat = numbers.inserted_window_dims + numbers.operand_batching_dims
    sizes = tuple([min_size(size, 1) if axis in flat else next(lengths, 0) for axis, size in enumerate(shape)])
    layout = WindowLayout("scatter", shape, index_shape, numbers, sizes)
    if layout.windows_shape != update_shape:
        wanted = f"needs updates of shape {layout.windows_shape} for indices of shape {index_shape}"
        raise type_error("scatter", f"{wanted} with {numbers}, but got {update_shape}")
    return layout
