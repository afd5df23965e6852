"""Calling Python from inside transformed and compiled functions, with pytrees for arguments and results."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, ShapedArray, as_array
from jiffy._engine.core.concrete import constant, is_array_like, without_mask
from jiffy._engine.primitives.calls.callbacks import VMAP_METHODS, debug_callback_p, io_callback_p, pure_callback_p
from jiffy._engine.topology.sharding import check_placement
from jiffy._engine.trees.flattening import tree_flatten, tree_leaves


def _to_storage(result: Any) -> np.ndarray:
    if isinstance(result, Array):
        return result._value
    value = without_mask(result)
    return np.array(value, dtypes.canonicalize_dtype(value.dtype), order="C")  # A copy: the callback may reuse it.


class _FlatCallback:
    """A user's function as a primitive's parameter. Equal ones let a loop that is traced again reuse its code."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, returns: bool) -> None:
        if not callable(function):
            raise TypeError(f"{here()}: the callback must be callable, but got a {type(function).__name__}.")
        leaves, self.treedef = tree_flatten((args, kwargs))
        self.function, self.returns = function, returns
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        # What is only shown, such as a label, need not be an array, and is handed over as it is.
        self.static = {} if returns else {index: x for index, x in enumerate(leaves) if not is_array_like(x)}
        self.operands = [as_array(x) for index, x in enumerate(leaves) if index not in self.static]
        self.dtypes = [operand.dtype for operand in self.operands]

    def take_operands(self) -> list[Array]:
        """The operands, which the parameter must not keep alive: they may be tracers."""
        return self.__dict__.pop("operands")

    def __call__(self, *values: np.ndarray) -> list[np.ndarray]:
        arrays = map(constant, values, self.dtypes)  # Copies, since compiled code reuses its buffers.
        leaves = [self.static[i] if i in self.static else next(arrays) for i in range(self.treedef.num_leaves)]
        args, kwargs = self.treedef.unflatten(leaves)
        result = self.function(*args, **kwargs)
        return list(map(_to_storage, tree_leaves(result))) if self.returns else []

    def _key(self) -> tuple[Any, ...]:
        static = [(index, x if type(x) is str else id(x)) for index, x in self.static.items()]
        return id(self.function), self.returns, self.treedef, *self.dtypes, *static

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FlatCallback) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def _promised(leaf: Any) -> ShapedArray:
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        raise TypeError(f"{here()}: result_shape_dtypes needs arrays or ShapeDtypeStructs, but holds {leaf!r}.")
    if dtypes.canonicalize_dtype(leaf.dtype, True) != dtypes.to_dtype(leaf.dtype):
        raise ValueError(
            f"{here()}: a callback cannot return the 64-bit type {leaf.dtype} unless jax_enable_x64 is on."
        )
    return ShapedArray(leaf.shape, leaf.dtype)


def _call(primitive: Any, callback: _FlatCallback, result_shape_dtypes: Any, sharding: Any, **params: Any) -> Any:
    check_placement(sharding, ())
    leaves, treedef = tree_flatten(result_shape_dtypes)
    avals = tuple(map(_promised, leaves))
    return treedef.unflatten(primitive.bind(*callback.take_operands(), callback=callback, result_avals=avals, **params))


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """Call a Python function with no side effects on run-time values. It may be skipped if its results are unused.

    `result_shape_dtypes` is a pytree that gives each result's shape and dtype. Under `vmap`, `vmap_method` chooses one
    call for each element (`sequential`), or one call in which every argument has a leading batch axis, of size 1
    (`expand_dims`) or full size (`broadcast_all`) where it was not batched.
    """
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        raise ValueError(f"{here()}: vmap_method must be one of {VMAP_METHODS}, but got {vmap_method!r}.")
    flat = _FlatCallback(callback, args, kwargs, returns=True)
    return _call(pure_callback_p, flat, result_shape_dtypes, sharding, vmap_method=vmap_method)


def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """Like `pure_callback`, for a function with side effects: every call happens, in program order."""
    flat = _FlatCallback(callback, args, kwargs, returns=True)
    return _call(io_callback_p, flat, result_shape_dtypes, sharding, ordered=bool(ordered))


def debug_callback(callback: Callable[..., Any], args: Any, kwargs: Any, ordered: bool) -> None:
    flat = _FlatCallback(callback, args, kwargs, returns=False)
    _call(debug_callback_p, flat, None, None, ordered=bool(ordered))


def effects_barrier() -> None:
    """Wait for callbacks. On the CPU they finish before their program returns, so only their output can be pending."""
    sys.stdout.flush()
