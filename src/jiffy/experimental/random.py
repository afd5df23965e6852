"""A generator that advances by itself, as NumPy's does. Its state is a `Ref`, so it works under `jit`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import random
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import eval_trace, state
from jiffy._naming import publish_all
from jiffy.random._arguments import parameters, result_dtype, result_shape
from jiffy.ref import Ref, new_ref
from jiffy.tree_util import register_dataclass

__all__ = ["StatefulPRNG", "stateful_rng"]


def _shape(function: str, size: Any, *values: ArrayLike) -> Shape:
    return result_shape(function, size, *[as_array(value).shape for value in values])


@register_dataclass
@dataclass(frozen=True, eq=False)
class StatefulPRNG:
    """What `stateful_rng` makes. Its n-th draw uses `fold_in(key, n)`."""

    _base_key: Array
    _counter: Ref

    def key(self, shape: Any = ()) -> Array:
        """A new key, or an array of them."""
        if self._base_key.shape:
            raise ValueError(f"{here()}: this holds generators of shape {self._base_key.shape}. Map over it with vmap.")
        shape, count = as_shape(shape), self._counter[...]
        self._counter[...] = count + 1
        key = random.fold_in(self._base_key, count)
        return random.split(key, shape) if shape else key

    def random(self, size: Any = None, dtype: Any = float) -> Array:
        """Floats spread evenly over [0, 1)."""
        return self.uniform(size=size, dtype=dtype)

    def uniform(self, low: ArrayLike = 0, high: ArrayLike = 1, size: Any = None, *, dtype: Any = float) -> Array:
        """Floats spread evenly over [low, high)."""
        shape = _shape("uniform", size, low, high)
        return random.uniform(self.key(), shape, dtype, low, high)

    def normal(self, loc: ArrayLike = 0, scale: ArrayLike = 1, size: Any = None, *, dtype: Any = float) -> Array:
        """Normal numbers with mean `loc` and standard deviation `scale`."""
        dtype = result_dtype("normal", dtype, "fc")
        shape, (loc, scale) = parameters("normal", size, dtype, loc, scale)
        return loc + scale * random.normal(self.key(), shape, dtype)

    def integers(self, low: ArrayLike, high: ArrayLike | None = None, size: Any = None, *, dtype: Any = int) -> Array:
        """Integers spread evenly over [low, high), or over [0, low) if there is no `high`."""
        low, high = (0, low) if high is None else (low, high)
        shape = result_shape("integers", size, np.shape(low), np.shape(high))  # A bound may be past the default dtype.
        return random.randint(self.key(), shape, low, high, dtype)

    def split(self, num: Any) -> StatefulPRNG:
        """Independent generators in one object, for `vmap` to map over."""
        keys = self.key(num)
        return StatefulPRNG(keys, new_ref(jnp.zeros(keys.shape, dtypes.default_int())))

    def spawn(self, n_children: int) -> list[StatefulPRNG]:
        """A list of independent generators."""
        return [StatefulPRNG(key, new_ref(0)) for key in self.key((n_children,))]


def stateful_rng(seed: ArrayLike | None = None, *, impl: Any = None) -> StatefulPRNG:
    """A generator whose draws differ from call to call. With no seed, the operating system gives one."""
    if seed is None:
        if state.trace is not eval_trace:
            raise TypeError(f"{here()}: inside a transformation, stateful_rng needs a seed. A trace would fix its own.")
        seed = int(np.random.default_rng().integers(2**63))
    return StatefulPRNG(random.key(seed, impl=impl), new_ref(0))


publish_all(globals())
