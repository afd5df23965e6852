"""Random numbers without a key. The host draws them anew each time that a program runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jiffy._engine.api.callback_functions import io_callback
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape, shaped
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import alike, check_kind, check_same_dtype, type_error


def rng_uniform(a: ArrayLike, b: ArrayLike, shape: Sequence[int]) -> Array:
    """Floats or integers spread evenly over [a, b), which cannot be reproduced. An empty range gives `a`."""
    bounds, sizes = alike((a, b)), as_shape(shape)
    dtype = check_same_dtype("rng_uniform", [bound.aval for bound in bounds])
    check_kind("rng_uniform", dtype, "iuf")
    if any(bound.shape for bound in bounds):
        raise type_error("rng_uniform", f"needs scalar bounds, but got shapes {[bound.shape for bound in bounds]}")

    def draw(*ends: ArrayLike) -> np.ndarray:
        (low, high), generator = map(np.asarray, ends), np.random.default_rng()
        if not low < high:
            return np.full(sizes, low)
        if dtypes.is_integer(dtype):
            return generator.integers(int(low), int(high), sizes, np.result_type(int(low), int(high))).astype(dtype)
        values = generator.uniform(float(low), float(high), sizes).astype(dtype)
        return np.where(values < high, values, low)  # Rounding can reach the upper bound.

    drawn = io_callback(draw, shaped(sizes, dtype), *map(el.stop_gradient, bounds))
    return el.convert(drawn, dtype, all(bound.weak_type for bound in bounds))
