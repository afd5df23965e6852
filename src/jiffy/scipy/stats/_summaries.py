"""Statistics of a sample."""

from __future__ import annotations

import math
from typing import NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.primitives.basic.elementwise import convert, select
from jiffy._naming import stored
from jiffy.numpy._promotion import INEXACT, ensure_array, promote_one

_RANK_METHODS = ("average", "min", "max", "dense", "ordinal")


@stored
class ModeResult(NamedTuple):
    mode: Array
    count: Array  # type: ignore[assignment]


def _omits_nans(function: str, nan_policy: str, supported: tuple[str, ...]) -> bool:
    if nan_policy not in supported:
        error = NotImplementedError if nan_policy in ("omit", "raise") else ValueError
        raise error(f"{here()}: {function} takes nan_policy {' or '.join(map(repr, supported))}, not {nan_policy!r}.")
    return nan_policy == "omit"


def _along_last(a: Array, axis: int | None) -> Array:
    return a.ravel() if axis is None else jnp.moveaxis(jnp.atleast_1d(a), axis, -1)


def _runs(ordered: Array) -> tuple[Array, Array, Array]:
    """For each element of sorted rows: whether it starts a run of equals, and where its run starts and stops."""
    axis, length = ordered.ndim - 1, ordered.shape[-1]
    left, right = ordered[..., :-1], ordered[..., 1:]
    changes = (left != right) & ~(jnp.isnan(left) & jnp.isnan(right))
    edge = jnp.ones((*ordered.shape[:-1], 1), bool)
    opens, closes = jnp.concatenate([edge, changes], -1), jnp.concatenate([changes, edge], -1)
    places = lax.broadcasted_iota(dtypes.default_int(), ordered.shape, axis)
    return opens, lax.cummax(select(opens, places, 0), axis), lax.cummin(select(closes, places + 1, length), axis, True)


def mode(a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False) -> ModeResult:
    """The commonest value along an axis (the least, in a tie), and how often it occurs. NaN counts as a value."""
    _omits_nans("mode", nan_policy, ("propagate",))
    a = jnp.atleast_1d(ensure_array("mode", a))
    ordered = jnp.sort(_along_last(a, axis))
    if ordered.shape[-1]:
        _, starts, stops = _runs(ordered)
        best = jnp.argmax(stops - starts, axis=-1, keepdims=True)
        value, count = jnp.take_along_axis(ordered, best, -1)[..., 0], jnp.max(stops - starts, axis=-1)
    else:
        value, count = (jnp.full(ordered.shape[:-1], fill, float) for fill in (math.nan, 0))
    if keepdims:
        axes = tuple(range(a.ndim)) if axis is None else as_axis(axis, a.ndim)
        value, count = jnp.expand_dims(value, axes), jnp.expand_dims(count, axes)
    return ModeResult(value, count)


def rankdata(a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate") -> Array:
    """Each element's place in sorted order, from 1, as floats. A NaN makes its whole line NaN.

    Equal elements get the "average", "min" or "max" of their places, consecutive ones ("ordinal"), or one place
    between them ("dense").
    """
    _omits_nans("rankdata", nan_policy, ("propagate",))
    if method not in _RANK_METHODS:
        raise ValueError(f"{here()}: rankdata's method is one of {', '.join(_RANK_METHODS)}, not {method!r}.")
    rows, dtype = _along_last(ensure_array("rankdata", a), axis), dtypes.default_float()
    last = rows.ndim - 1
    places = lax.broadcasted_iota(dtypes.default_int(), rows.shape, last)
    ordered, sources = lax.sort_key_val(rows, places)
    if method == "ordinal" or not rows.size:
        ranks = convert(places + 1, dtype)
    else:
        opens, starts, stops = _runs(ordered)
        least, most = convert(starts + 1, dtype), convert(stops, dtype)
        if method == "dense":
            ranks = convert(jnp.cumsum(opens, last), dtype)
        else:
            ranks = least if method == "min" else most if method == "max" else (least + most) / 2
    ranks = select(jnp.any(jnp.isnan(rows), last, keepdims=True), math.nan, lax.sort_key_val(sources, ranks)[1])
    return ranks if axis is None else jnp.moveaxis(ranks, -1, axis)


def sem(
    a: ArrayLike, axis: int | None = 0, ddof: int = 1, nan_policy: str = "propagate", *, keepdims: bool = False
) -> Array:
    """The standard error of the mean along an axis."""
    a = jnp.atleast_1d(promote_one("sem", a, INEXACT))
    if not _omits_nans("sem", nan_policy, ("propagate", "omit")):
        count = a.size if axis is None else a.shape[as_axis(axis, a.ndim)]
        return jnp.std(a, axis, ddof=ddof, keepdims=keepdims) / math.sqrt(count)
    deviation = jnp.nanstd(a, axis, ddof=ddof, keepdims=keepdims)
    return deviation / convert(jnp.sqrt(jnp.sum(~jnp.isnan(a), axis, keepdims=keepdims)), deviation.dtype)
