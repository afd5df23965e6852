"""Calculus on sampled values: interpolation, differences, integrals and one-dimensional convolution."""

from __future__ import annotations

import math
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import is_symbolic
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import along, check_choice, static_count
from jiffy.numpy._promotion import (
    as_axes,
    ensure_array,
    ensure_arrays,
    kind_of,
    promote_dtypes,
    promote_dtypes_inexact,
    refuse_complex,
    widened,
    with_rank,
)


def between(start: Array, end: Array, fraction: Array) -> Array:
    """Linear interpolation that is exact at both ends, and right when `end - start` overflows or is infinite."""
    early, at_start, at_end = fraction < 0.5, fraction == 0, fraction == 1
    fraction = convert(fraction, start.dtype, start.weak_type)
    gap, rest = end - start, 1 - fraction
    usual = jnp.where(early, start + gap * fraction, end - gap * rest)
    extreme = jnp.where(at_start, start, jnp.where(at_end, end, start * rest + end * fraction))
    return jnp.where(jnp.isfinite(gap), usual, extreme)


def _part(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The points brought into one period and sorted, with one more from each neighbouring period."""
    xp = xp % period
    order = jnp.argsort(xp)
    xp, fp = xp[order], fp[order]
    return jnp.concatenate([xp[-1:] - period, xp, xp[:1] + period]), jnp.concatenate([fp[-1:], fp, fp[:1]])


@compiled_when_large("x", cost=8)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """Piecewise linear interpolation through points with increasing `xp`.

    Beyond the ends the result is `left` or `right`: a value, "extrapolate", or None for the end point's value.
    """
    x, xp, fp = ensure_arrays("interp", x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"{here()}: interp's xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}.")
    x, xp = promote_dtypes_inexact(x, xp)
    refuse_complex("interp", x, ValueError)
    (fp,) = promote_dtypes_inexact(fp)
    dtype, weak = dtypes.promote(x, fp)
    x, xp, fp = widened(x), widened(xp), widened(convert(fp, dtype, weak))
    if period is not None:
        if jnp.ndim(period) or (isinstance(period, (int, float)) and period == 0):
            raise ValueError(f"{here()}: interp's period must be one nonzero number.")
        period = jnp.abs(jnp.asarray(period, x.dtype))
        x, (xp, fp), left, right = x % period, _one_period(xp, fp, period), None, None

    ends = ((left, x < xp[0], 0), (right, x > xp[-1], -1))
    for rule, beyond, end in ends:
        if isinstance(rule, str):
            check_choice("interp", "left or right, as text,", rule, ["extrapolate"])
        else:
            # An infinite x would put a NaN in the derivative, even where its value is not used.
            x = jnp.where(beyond, xp[end], x)
    upper = jnp.clip(jnp.searchsorted(xp, x, "right"), 1, max(xp.size - 1, 1))
    around = upper - 1, jnp.minimum(upper, xp.size - 1)
    x0, x1, f0, f1 = (jnp.take(table, index, mode="clip") for table in (xp, fp) for index in around)
    repeated = (x0 == x1) | (x1 - x0 == 0)  # A subnormal gap counts as none.
    fraction = jnp.where(repeated & ~jnp.isnan(x), 1, (x - x0) / jnp.where(repeated, 1, x1 - x0))
    result = between(f0, f1, fraction)
    for rule, beyond, end in ends:
        if not isinstance(rule, str):
            result = jnp.where(beyond, fp[end] if rule is None else jnp.asarray(rule, result.dtype), result)
    return convert(result, dtype, weak)


@fresh_results
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Array:
    """Differences between neighbours along an axis, taken `n` times. For booleans, whether they differ."""
    x, n = ensure_array("diff", a), static_count("diff", "order n", n)
    if not n:
        return x
    if not x.ndim:
        raise ValueError(f"{here()}: diff needs an array with at least one axis.")
    axis = as_axis(axis, x.ndim)
    if prepend is not None or append is not None:
        slab = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        pieces = ensure_arrays("diff", *(piece for piece in (prepend, x, append) if piece is not None))
        x = jnp.concatenate([piece if piece.ndim else jnp.broadcast_to(piece, slab) for piece in pieces], axis)
    subtract = lax.ne if kind_of(x) == "b" else lax.sub
    for _ in range(n if is_symbolic(x.shape[axis]) else min(n, x.shape[axis])):
        x = subtract(_part(x, axis, 1, None), _part(x, axis, None, -1))
    return x


def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    """Differences between neighbours in the flattened array, with optional values before and after them."""
    steps = diff(jnp.ravel(ensure_array("ediff1d", ary)))
    pieces = ensure_arrays("ediff1d", *(piece for piece in (to_begin, steps, to_end) if piece is not None))
    return jnp.concatenate([jnp.ravel(jnp.astype(piece, steps.dtype)) for piece in pieces])


def _derivative(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    """Slopes of the parabolas through each three neighbours, built from differences so that offsets cancel exactly."""
    if f.shape[axis] <= edge_order:
        raise ValueError(f"{here()}: gradient needs {edge_order + 1} samples along axis {axis}, not {f.shape[axis]}.")
    if spacing.shape not in ((), (f.shape[axis],)):
        raise ValueError(f"{here()}: axis {axis} needs one spacing or {f.shape[axis]} positions, not {spacing.shape}.")
    steps = along(diff(spacing), axis, f.ndim) if spacing.ndim else spacing
    slopes = diff(f, axis=axis) / steps
    behind, ahead = _part(slopes, axis, None, -1), _part(slopes, axis, 1, None)
    first, last = _part(slopes, axis, None, 1), _part(slopes, axis, -1, None)
    if spacing.ndim:
        share = _part(steps, axis, None, -1) / (_part(steps, axis, None, -1) + _part(steps, axis, 1, None))
        middle = behind * (1 - share) + ahead * share
    else:
        middle = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2 * steps)
    if edge_order == 2:
        # A parabola's slope is linear, and each chord has the slope at its own middle.
        first = 2 * first - _part(middle, axis, None, 1)
        last = 2 * last - _part(middle, axis, -1, None)
    return jnp.concatenate([first, middle, last], axis)


@compiled_when_large("f", "axis edge_order")
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Any = None, edge_order: int | None = None) -> Any:
    """Finite-difference derivatives along each axis. `varargs` are the spacings or the samples' positions."""
    check_choice("gradient", "edge_order", edge_order, (None, 1, 2))
    f, *spacings = promote_dtypes_inexact(*ensure_arrays("gradient", f, *varargs))
    spacings = spacings or [jnp.ones((), f.dtype)]
    axes = as_axes(axis, f.ndim)
    if len(spacings) == 1:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"{here()}: gradient got {len(spacings)} spacings for {len(axes)} axes.")
    results = [
        convert(_derivative(widened(f), widened(spacing), each, edge_order or 1), f.dtype, f.weak_type)
        for spacing, each in zip(spacings, axes)
    ]
    return results[0] if len(results) == 1 else results


@compiled_when_large("y", "axis")
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral along an axis by the trapezoidal rule, over positions `x` or with spacing `dx`."""
    y, spacing = ensure_arrays("trapezoid", y, dx if x is None else x)
    if kind_of(y) in "biu" and kind_of(spacing) in "fc":  # The integral is a float anyway, however strict promotion is.
        y = convert(y, spacing.dtype)
    y, spacing = promote_dtypes_inexact(y, spacing)
    dtype, y, spacing = y.dtype, widened(y), widened(spacing)
    axis = as_axis(axis, y.ndim) - y.ndim
    if x is not None:
        spacing = along(diff(spacing), y.ndim + axis, y.ndim) if spacing.ndim == 1 else diff(spacing, axis=axis)
    heights = _part(y, y.ndim + axis, 1, None) * 0.5 + _part(y, y.ndim + axis, None, -1) * 0.5
    rank = max(y.ndim, spacing.ndim)
    return convert(jnp.sum(with_rank(heights, rank) * with_rank(spacing, rank), axis=axis), dtype)


def unwrap(p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi) -> Array:
    """Add multiples of `period` so that no step along the axis is larger than `discont`, or half the period."""
    p, period = ensure_arrays("unwrap", p, period)
    refuse_complex("unwrap", p, ValueError)
    dtype = dtypes.result_type(p, period)
    whole = not dtypes.is_inexact(dtype)
    working = dtypes.default_int() if whole else dtypes.float32 if dtypes.is_narrow_float(dtype) else dtype
    p, period, axis = convert(p, working), convert(period, working), as_axis(axis, p.ndim)
    steps = diff(p, axis=axis)
    # Whole turns are summed, not corrections, so rounding does not build up. A step of half a period stays.
    turns, rest = jnp.divmod(jnp.abs(steps), period)
    turns = jnp.sign(steps) * (turns + convert(2 * rest > period, working))
    if discont is not None:
        turns = jnp.where(jnp.abs(steps) < discont, 0, turns)
    turns = jnp.concatenate([jnp.zeros_like(_part(p, axis, None, 1)), jnp.cumsum(turns, axis)], axis)
    return convert(p - period * lax.stop_gradient(turns), dtype)


def _signals(function: str, a: ArrayLike, v: ArrayLike, mode: str, result_dtype: Any) -> list[Array]:
    check_choice(function, "mode", mode, ("full", "same", "valid"))
    pair = (promote_dtypes_inexact if result_dtype is None else promote_dtypes)(*ensure_arrays(function, a, v))
    if any(x.ndim != 1 or not x.size for x in pair):
        raise ValueError(f"{here()}: {function} takes two non-empty vectors, but got {[x.shape for x in pair]}.")
    return pair


def _slide(signal: Array, kernel: Array, mode: str, precision: Any, result_dtype: Any) -> Array:
    reach = kernel.size - 1
    padding = {"valid": (0, 0), "same": (reach - reach // 2, reach // 2), "full": (reach, reach)}[mode]
    operands = signal[None, None], kernel[None, None]
    return lax.conv_general_dilated(
        *operands, (1,), [padding], precision=precision, preferred_element_type=result_dtype
    )[0, 0]


def convolve(
    a: ArrayLike, v: ArrayLike, mode: str = "full", *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The convolution of two vectors: all of it, as long as the longer one ("same"), or where they overlap fully."""
    x, y = _signals("convolve", a, v, mode, preferred_element_type)
    longer, shorter = (x, y) if x.size >= y.size else (y, x)
    return _slide(longer, shorter[::-1], mode, precision, preferred_element_type)


def correlate(
    a: ArrayLike, v: ArrayLike, mode: str = "valid", *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The sums of `a[n + k] * conj(v[n])` for each shift `k`. The modes are those of `convolve`."""
    x, y = _signals("correlate", a, v, mode, preferred_element_type)
    if x.size >= y.size:
        return _slide(x, jnp.conj(y), mode, precision, preferred_element_type)
    return _slide(jnp.conj(y), x, mode, precision, preferred_element_type)[::-1]
