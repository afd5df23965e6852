"""Evenly spaced values."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.sizes import as_size, is_symbolic, max_size
from jiffy._engine.base.source import here
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._conversion import place, to_dtype
from jiffy.numpy._promotion import broadcast_arrays, cast, check_arraylike, kind_of, scalar, select, widened, with_rank
from jiffy.numpy._shapes import moveaxis


def _known_number(value: Any, name: str) -> Any:
    if type(value) in dtypes.PYTHON_SCALARS:
        return value
    value = np.asarray(require_concrete(value, f"The length of arange depends on `{name}`."))
    if value.ndim:
        raise ValueError(f"{here()}: arange takes scalars, but `{name}` has shape {value.shape}.")
    return value.item()


def _symbolic_range(start: Any, stop: Any, step: Any, dtype: DType) -> Array:
    start, stop, step = (
        as_size(require_concrete(x, "The length of arange depends on it.")) for x in (start, stop, step)
    )
    count = max_size((stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step, 0)
    counts = lax.iota(dtype if dtypes.is_integer(dtype) else dtypes.default_int(), count)
    return convert(counts if (start, step) == (0, 1) else counts * step + start, dtype)


def arange(
    start: Any, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None, out_sharding: Any = None
) -> Array:
    """Values from `start` up to but not including `stop`, `step` apart. With one argument, it is the stop."""
    given = [value for value in (start, stop, step) if value is not None]
    check_arraylike("arange", *given)
    dtype = dtypes.promote(*given)[0] if dtype is None else dtypes.requested(dtype, "arange")
    if stop is None:
        start, stop = 0, start
    if any(map(is_symbolic, given)):
        return place(_symbolic_range(start, stop, 1 if step is None else step, dtype), device, out_sharding)
    start, stop = _known_number(start, "start"), _known_number(stop, "stop")
    step = 1 if step is None else _known_number(step, "step")
    if any(isinstance(value, complex) for value in (start, stop, step)):
        raise ValueError(f"{here()}: arange takes real numbers, but got {start}, {stop} and {step}. Use linspace.")
    if dtype == dtypes.bool_ and not {start, stop, step} <= {0, 1, 2}:
        raise TypeError(f"{here()}: booleans cannot count from {start} to {stop}.")
    if step == 0:
        raise ValueError(f"{here()}: arange cannot take a step of zero.")
    if not all(isinstance(value, int) for value in (start, stop, step)):
        # Worked out in double precision and rounded once, so that errors do not grow along the range.
        return place(constant(np.arange(start, stop, step), dtype), device, out_sharding)
    values = range(start, stop, step)
    if not dtypes.is_integer(dtype):
        if (start, step) == (0, 1) and dtypes.kind(dtype) == "f":
            return place(lax.iota(dtype, len(values)), device, out_sharding)
        return place(constant(np.arange(start, stop, step), dtype), device, out_sharding)
    result = lax.iota(dtype, len(values))
    if step != 1:
        result = lax.mul(result, scalar(step, dtype))
    return place(lax.add(result, scalar(start, dtype)) if start else result, device, out_sharding)


def _sample_count(function: str, num: Any) -> int:
    num = as_size(require_concrete(num, f"The length of {function} depends on `num`."))
    if num < 0:
        raise ValueError(f"{here()}: {function} cannot make {num} samples.")
    return num


def _dtypes(function: str, dtype: Any, *ends: ArrayLike) -> tuple[DType, DType]:
    """The dtype of the result, and the dtype to compute it in."""
    check_arraylike(function, *ends)
    result = dtypes.to_inexact(dtypes.promote(*ends)[0]) if dtype is None else dtypes.requested(dtype, function)
    working = result if dtypes.is_inexact(result) else dtypes.default_float()
    return result, dtypes.float32 if dtypes.is_narrow_float(working) else working


def _on_host(*values: ArrayLike) -> bool:
    """Whether NumPy can do the work in double precision, which leaves only the final rounding."""
    return all(isinstance(value, (int, float, complex, np.generic)) for value in values)


def _double(value: Any) -> Any:
    return complex(value) if np.iscomplexobj(value) else float(value)


def _interpolate(start: Array, stop: Array, num: int, endpoint: bool) -> Array:
    """Points along a new first axis. `start` and `stop` have one shape and dtype."""
    rank = start.ndim + 1
    intervals = max_size(num - 1 if endpoint else num, 1)
    steps = convert(lax.broadcasted_iota(dtypes.int32, (num,) + (1,) * start.ndim, 0), start.dtype)
    start, stop = with_rank(start, rank), with_rank(stop, rank)
    # A weighted mean hits both ends exactly and cannot overflow, where start + i * step could.
    return start * ((intervals - steps) / intervals) + stop * (steps / intervals)


def _finish(values: Array, dtype: DType, axis: int) -> Array:
    return moveaxis(to_dtype(values, dtype), 0, as_axis(axis, values.ndim))


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing too."""
    num = _sample_count("linspace", num)
    dtype, working = _dtypes("linspace", dtype, start, stop)
    whole = dtypes.is_integer(dtype)
    if _on_host(start, stop, num):
        points, spacing = quiet().run(lambda: np.linspace(_double(start), _double(stop), num, endpoint, retstep=True))
        result = place(_finish(constant(np.floor(points) if whole else points, dtype), dtype, axis), device)
        return (result, constant(spacing, working if whole else dtype)) if retstep else result
    start, stop = broadcast_arrays(cast(start, working), cast(stop, working))
    values = _interpolate(start, stop, num, endpoint)
    intervals = num - 1 if endpoint else num
    if whole:
        # Dividing last keeps the points that are whole numbers from landing just below them.
        steps = lax.broadcasted_iota(working, values.shape, 0)
        first, last = with_rank(start, values.ndim), with_rank(stop, values.ndim)
        values = lax.floor(first + (last - first) * steps / max_size(intervals, 1))
    result = place(_finish(values, dtype, axis), device)
    if not retstep:
        return result
    return result, convert((stop - start) / (intervals if intervals > 0 else np.nan), working if whole else dtype)


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array:
    """`num` values from `base ** start` to `base ** stop`, evenly spaced on a log scale."""
    num = _sample_count("logspace", num)
    dtype, working = _dtypes("logspace", dtype, start, stop)
    if _on_host(start, stop, base):
        points = quiet().run(np.logspace, _double(start), _double(stop), num, endpoint, _double(base))
        return laid_out(_finish(constant(points, dtype), dtype, axis), device)
    start, stop, base = broadcast_arrays(cast(start, working), cast(stop, working), cast(base, working))
    exponents = _interpolate(start, stop, num, endpoint)
    return laid_out(_finish(lax.pow(with_rank(base, exponents.ndim), exponents), dtype, axis), device)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array:
    """`num` values from `start` to `stop`, each the same multiple of the one before."""
    num = _sample_count("geomspace", num)
    dtype, working = _dtypes("geomspace", dtype, start, stop)
    if _on_host(start, stop):
        points = quiet().run(np.geomspace, _double(start), _double(stop), num, endpoint)
        return laid_out(_finish(constant(points, dtype), dtype, axis), device)
    start, stop = (widened(end) for end in broadcast_arrays(cast(start, working), cast(stop, working)))
    rank = start.ndim + 1
    fractions = _interpolate(lax.full_like(start, 0), lax.full_like(start, 1), num, endpoint)
    start, stop = with_rank(start, rank), with_rank(stop, rank)
    # Turning both ends so that the start is positive keeps the powers on one branch.
    direction = lax.sign(start) if kind_of(start) == "c" else select(start < 0, -1, scalar(1, working))
    values = lax.pow(start / direction, 1 - fractions) * lax.pow(stop / direction, fractions)
    return laid_out(_finish(values * direction, dtype, axis), device)
