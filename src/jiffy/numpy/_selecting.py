"""Reading and writing elements chosen by conditions or by indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import concrete_value
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import along, as_indices, check_choice, known
from jiffy.numpy._compaction import compact
from jiffy.numpy._editing import flat_or_along, resize
from jiffy.numpy._index_parsing import policy_for
from jiffy.numpy._promotion import ensure_array, ensure_arrays, kind_of, promote_dtypes, refuse_out
from jiffy.numpy._updates import update


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """For each element, the choice that goes with the first condition that holds, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"{here()}: select needs at least one condition and a choice for each, "
            f"but got {len(condlist)} conditions and {len(choicelist)} choices."
        )
    result, *choices = promote_dtypes(*ensure_arrays("select", default, *choicelist))
    for condition, choice in reversed(list(zip(ensure_arrays("select", *condlist), choices))):
        result = jnp.where(condition, choice, result)
    return result


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """For each element, the function or value that goes with the last condition that holds.

    One more function than conditions is the default, which is otherwise 0. Functions are given one scalar at a time.
    """
    x, conditions = ensure_array("piecewise", x), jnp.asarray(condlist, bool)
    if conditions.ndim == x.ndim:
        conditions = conditions[None]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(f"{here()}: piecewise got {len(funclist)} functions for {len(conditions)} conditions.")
    chosen = jnp.full(x.shape, len(conditions))
    for position, condition in enumerate(conditions):
        chosen = jnp.where(condition, position, chosen)
    result = jnp.zeros_like(x)
    for position, piece in enumerate(funclist):
        applies = chosen == position
        if callable(piece):
            # Outside its own region a piece may be singular, and must not put a NaN in the gradient.
            inputs = jnp.where(applies, x, lax.stop_gradient(x))
            of_arrays = jnp.vectorize(lambda value, f=piece: jnp.asarray(f(value, *args, **kw)), signature="()->()")
            piece = of_arrays(inputs)
        result = jnp.where(applies, jnp.asarray(piece, x.dtype), result)
    return result


def _integers(function: str, indices: ArrayLike) -> Array:
    """Indices in a type wide enough to hold any length."""
    indices = ensure_array(function, indices)
    if kind_of(indices) not in "biu":
        raise TypeError(f"{here()}: {function}'s indices must be integers, but are {indices.dtype}.")
    return indices if indices.itemsize >= 4 else jnp.astype(indices, dtypes.int32)


def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """For each element, take the choice that `a` names. Under jit, `mode` must be "wrap" or "clip"."""
    refuse_out("choose", out)
    check_choice("choose", "mode", mode, ("raise", "wrap", "clip"))
    which, options = _integers("choose", a), ensure_arrays("choose", *choices)
    if not options:
        raise ValueError(f"{here()}: choose needs at least one choice.")
    if mode == "raise":
        named = known(which, "With mode='raise', choose checks its indices. Use mode='wrap' or mode='clip'.")
        if np.any((named < 0) | (named >= len(options))):
            raise ValueError(f"{here()}: choose got an index outside its {len(options)} choices.")
    which = which % len(options) if mode == "wrap" else jnp.clip(which, 0, len(options) - 1)
    which, *options = jnp.broadcast_arrays(which, *promote_dtypes(*options))
    return jnp.take_along_axis(jnp.stack(options), which[None], 0, mode="clip")[0]


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along an axis for which a vector of conditions holds. Under jit, `size` fixes their number."""
    refuse_out("compress", out)
    mask, x = ensure_arrays("compress", condition, a)
    if mask.ndim != 1:
        raise ValueError(f"{here()}: compress takes a vector of conditions, but got shape {mask.shape}.")
    x, axis = flat_or_along(x, axis)
    mask, length = jnp.astype(mask, bool), min(mask.size, x.shape[axis])
    if mask.size > length and np.any(concrete_value(mask[length:])):
        raise ValueError(f"{here()}: a condition holds past the end of the axis, which has {length} elements.")
    return jnp.moveaxis(
        compact("compress", jnp.moveaxis(x, axis, 0)[:length], mask[:length], size, fill_value), 0, axis
    )


def extract(condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0) -> Array:
    """The elements where a condition holds, as a vector. Under jit, `size` fixes their number."""
    mask, x = ensure_arrays("extract", condition, arr)
    return compress(jnp.ravel(mask), x, size=size, fill_value=fill_value)


def _refuse_inplace(function: str, inplace: bool) -> None:
    if inplace:
        raise ValueError(
            f"{here()}: {function} cannot work in place on an immutable array. Pass inplace=False and use the result."
        )


def _cycled(function: str, values: Array, count: int, dtype: Any) -> Array:
    if count and not values.size:
        raise ValueError(f"{here()}: {function} was given no values to write.")
    return resize(jnp.astype(values, dtype), count)


@fresh_results
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """A copy in which the elements where `mask` holds are `vals`, in turn and repeating. Needs `inplace=False`."""
    _refuse_inplace("place", inplace)
    x, mask, values = ensure_arrays("place", arr, mask, vals)
    if mask.size != x.size:
        raise ValueError(f"{here()}: place's mask has {mask.size} elements, but the array has {x.size}.")
    if not x.size:
        return x
    mask = jnp.ravel(jnp.astype(mask, bool))
    turns = jnp.maximum(jnp.cumsum(mask, dtype=int) - 1, 0)
    new = convert(jnp.take(_cycled("place", values, x.size, x.dtype), turns, mode="clip"), x.dtype, x.weak_type)
    return jnp.reshape(jnp.where(mask, new, jnp.ravel(x)), x.shape)


@fresh_results
def put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True) -> Array:
    """A copy with values, repeated as needed, at indices into the flattened array. Needs `inplace=False`."""
    _refuse_inplace("put", inplace)
    if mode == "raise":
        raise NotImplementedError(f"{here()}: put cannot raise for an index out of range. Use 'clip' or 'wrap'.")
    check_choice("put", "mode", mode, (None, "clip", "wrap"))
    x, values = ensure_arrays("put", a, v)
    indices = jnp.ravel(_integers("put", ind))
    if not (x.size and indices.size and values.size):
        return x
    if mode is not None:
        indices = indices % x.size if mode == "wrap" else jnp.clip(indices, 0, x.size - 1)
    values = _cycled("put", values, indices.size, x.dtype)
    updated = update("set", jnp.ravel(x), indices, values, policy_for(None, "clip"))
    return jnp.reshape(updated, x.shape)


@fresh_results
@compiled_when_large("indices", "axis")
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: str | None = None,
) -> Array:
    """A copy with values written where `take_along_axis` would read them. Needs `inplace=False`."""
    _refuse_inplace("put_along_axis", inplace)
    original, indices, values = ensure_arrays("put_along_axis", arr, indices, values)
    x, axis = flat_or_along(original, axis)
    if indices.ndim != x.ndim:
        raise ValueError(f"{here()}: put_along_axis needs indices with {x.ndim} axes, but got shape {indices.shape}.")
    index = [indices if each == axis else along(jnp.arange(size), each, x.ndim) for each, size in enumerate(x.shape)]
    return jnp.reshape(x.at[tuple(index)].set(jnp.astype(values, x.dtype), mode=mode), original.shape)


@fresh_results
def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True) -> Array:
    """A copy with `val`, repeated as needed, on the main diagonal. Needs `inplace=False`.

    With `wrap`, the diagonal of a tall matrix starts again below each square block.
    """
    _refuse_inplace("fill_diagonal", inplace)
    x, values = ensure_arrays("fill_diagonal", a, val)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"{here()}: fill_diagonal takes a matrix or an array with equal sides, not shape {x.shape}.")
    if not x.size or not values.size:
        return x
    step = sum(x.shape[-1] ** power for power in range(x.ndim))
    positions = np.arange(0, x.size, step)[: None if wrap else min(x.shape)]
    values = _cycled("fill_diagonal", values, positions.size, x.dtype)
    updated = jnp.ravel(x).at[as_indices(positions)].set(values, unique_indices=True, mode="promise_in_bounds")
    return jnp.reshape(updated, x.shape)
