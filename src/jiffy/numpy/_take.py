"""Picking elements along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import index_dtype
from jiffy._engine.base.sizes import max_size
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.tracing import is_readable
from jiffy.lax._hints import laid_out
from jiffy.numpy._creation import filled
from jiffy.numpy._index_parsing import as_index_array, normalise, policy_for
from jiffy.numpy._indexing import fill_value_for, read
from jiffy.numpy._promotion import common_shape, ensure_array, refuse_out
from jiffy.numpy._shapes import ravel, reshaped


def _integers(function: str, indices: Any, error: type[Exception]) -> Any:
    indices = as_index_array(indices)
    if dtypes.kind(indices.dtype) not in "biu":
        raise error(f"{here()}: {function} takes integer indices, but got {indices.dtype}.")
    return indices.astype(dtypes.int32) if dtypes.kind(indices.dtype) == "b" else indices


def take(
    a: ArrayLike,
    indices: Any,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Pick along an axis, or from the flattened array.

    An index that is out of range gives `fill_value`, unless `mode` is "clip", "wrap" or "raise".
    """
    refuse_out("take", out)
    x, indices = ensure_array("take", a), _integers("take", indices, ValueError)
    x, axis = (ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    size = x.shape[axis]
    if size == 0 and indices.size:
        raise IndexError(f"{here()}: take cannot pick from an empty axis, and this array has shape {x.shape}.")
    if mode == "wrap":
        wide = np.dtype(np.int64) if is_readable(indices) else index_dtype(size)
        indices = (indices if indices.itemsize >= wide.itemsize else indices.astype(wide)) % max_size(size, 1)
        mode, unique_indices, indices_are_sorted = "clip", False, False
    if mode == "raise":
        policy = policy_for("clip", "clip")._replace(check=True)
    else:
        policy = policy_for(mode, "fill", wrap_negative=mode != "clip")
    return laid_out(
        read(x, (slice(None),) * axis + (indices,), policy, fill_value, indices_are_sorted, unique_indices),
        out_sharding,
    )


@compiled_when_large("indices", "axis fill_value")
def take_along_axis(
    arr: ArrayLike,
    indices: Any,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool | None = None,
    out_sharding: Any = None,
) -> Array:
    """Pick along an axis with separate indices for each position in the other axes, such as `argsort` gives.

    `mode="one_hot"` is `"fill"` with zero as the default `fill_value`.
    """
    if mode in ("one_hot", lax.GatherScatterMode.ONE_HOT):
        mode, fill_value = "fill", 0 if fill_value is None else fill_value
    x, indices = ensure_array("take_along_axis", arr), _integers("take_along_axis", indices, TypeError)
    x, axis = (ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    shape = None
    if indices.ndim == x.ndim:
        shape = common_shape((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
    if shape is None:
        raise ValueError(
            f"{here()}: take_along_axis needs indices with as many axes as the array, which broadcast against it "
            f"except along axis {axis}, but got shape {indices.shape} for an array of shape {x.shape}."
        )
    policy = policy_for(mode, "fill", wrap_negative_indices is not False)
    indices = normalise(indices, x.shape, axis, policy)
    if 0 in shape:
        return laid_out(filled(shape, 0, x.dtype, x.weak_type), out_sharding)
    if x.size == 0:
        raise IndexError(f"{here()}: take_along_axis cannot pick from an empty axis, in shape {x.shape}.")
    # An axis that only the array has is part of the window, and one that both have pairs their positions.
    grid = [each for each in range(x.ndim) if each == axis or indices.shape[each] != 1]
    window = [each for each in range(x.ndim) if each not in grid]
    paired = [each for each in grid if each != axis and x.shape[each] != 1]
    numbers = lax.GatherDimensionNumbers(
        tuple(window),
        tuple(each for each in grid if each not in paired),
        (axis,),
        tuple(paired),
        tuple(map(grid.index, paired)),
    )
    return lax.gather(
        x,
        reshaped(indices, (*[shape[each] for each in grid], 1)),
        numbers,
        tuple(size if each in window else 1 for each, size in enumerate(x.shape)),
        mode=policy.mode,
        fill_value=fill_value_for(x, fill_value) if policy.skips else None,
        out_sharding=out_sharding,
    )
