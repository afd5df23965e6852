"""Random bits from a state that the caller carries."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.bit_generator import RandomAlgorithm as RandomAlgorithm, rng_bit_generator_p
from jiffy._engine.primitives.basic.families import type_error
from jiffy.lax._hints import laid_out


def rng_bit_generator(
    key: ArrayLike,
    shape: Any,
    dtype: Any = np.uint32,
    algorithm: RandomAlgorithm = RandomAlgorithm.RNG_DEFAULT,
    *,
    out_sharding: Any = None,
) -> tuple[Array, Array]:
    """The next state, and unsigned integers. `key` is uint32[4] or uint64[2]. Under `vmap` only the first is used."""
    state = as_array(key)
    params = {"shape": as_shape(shape), "dtype": dtypes.requested(dtype, "rng_bit_generator")}
    params["algorithm"] = RandomAlgorithm(algorithm)
    if state.ndim != 1:
        raise type_error("rng_bit_generator", f"needs a state of uint32[4] or uint64[2], but got {state.aval}")
    rng_bit_generator_p.type_rule(state.aval, **params)  # Eager mode goes straight to the expansion.
    after, bits = rng_bit_generator_p.bind(state, **params)
    return after, laid_out(bits, out_sharding)
