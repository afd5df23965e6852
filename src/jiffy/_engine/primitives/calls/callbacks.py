"""Primitives that call a Python function with the values that a program has at run time.

Their `callback` parameter takes one NumPy array for each operand and returns one for each of `result_avals`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.base.errors import JaxRuntimeError
from jiffy._engine.core import Array, Primitive, ShapedArray
from jiffy._engine.core.tracing import Effect, eval_trace, use_trace
from jiffy._engine.primitives.basic.families import batch_at, batch_size

HostFunction = Callable[..., Sequence[np.ndarray]]
Avals = tuple[ShapedArray, ...]

VMAP_METHODS = ("sequential", "sequential_unrolled", "expand_dims", "broadcast_all", "legacy_vectorized")


class DebugEffect(Effect):
    """The effect of `debug.callback` and `debug.print`."""


class OrderedDebugEffect(Effect):
    """The effect of an ordered `debug.callback`. In jiffy every effect keeps its order."""


class IOEffect(Effect):
    """The effect of `io_callback`."""


_DEBUG = {False: frozenset([DebugEffect()]), True: frozenset([OrderedDebugEffect()])}
_IO = frozenset([IOEffect()])


def calls_back(effects: frozenset[Any]) -> bool:
    return any(isinstance(effect, (DebugEffect, OrderedDebugEffect, IOEffect)) for effect in effects)


def _call_host(callback: HostFunction, values: Sequence[np.ndarray], result_avals: Avals) -> Sequence[np.ndarray]:
    try:
        # A program can run while another is being traced, and the callback's own operations must not join that one.
        with use_trace(eval_trace):
            results = callback(*values)
    except JaxRuntimeError:
        raise
    except Exception as error:
        raise JaxRuntimeError(f"A callback raised {type(error).__name__}: {error}") from error
    if len(results) != len(result_avals):
        raise JaxRuntimeError(f"A callback returned {len(results)} arrays, but {len(result_avals)} were promised.")
    for position, (result, aval) in enumerate(zip(results, result_avals)):
        if result.shape != aval.shape or result.dtype != aval.storage:
            raise JaxRuntimeError(
                f"Result {position} of a callback has dtype {result.dtype} and shape {result.shape}, "
                f"but result_shape_dtypes promised {aval.str_short()}."
            )
    return results


def _evaluate(*values: np.ndarray, callback: HostFunction, result_avals: Avals, **_: Any) -> Sequence[np.ndarray]:
    return _call_host(callback, values, result_avals)


class _ForEach(NamedTuple):
    """Calls a host function once for each element of a batch, so that the program leaves native code only once."""

    callback: HostFunction
    dims: tuple[int | None, ...]
    size: int
    result_avals: Avals

    def __call__(self, *values: np.ndarray) -> list[np.ndarray]:
        stacks = [np.empty((self.size, *aval.shape), aval.storage) for aval in self.result_avals]
        for step in range(self.size):
            row = [x if dim is None else np.moveaxis(x, dim, 0)[step, ...] for x, dim in zip(values, self.dims)]
            for stack, result in zip(stacks, _call_host(self.callback, row, self.result_avals)):
                stack[step] = result
        return stacks


def _stacked(avals: Avals, size: int) -> Avals:
    return tuple([aval.update(shape=(size, *aval.shape)) for aval in avals])


def _batch_one_by_one(
    primitive: Primitive, operands: Sequence[Array], dims: Sequence[int | None], **params: Any
) -> tuple[list[Array], list[int]]:
    size, avals = batch_size(operands, dims), params["result_avals"]
    params.update(callback=_ForEach(params["callback"], tuple(dims), size, avals), result_avals=_stacked(avals, size))
    return primitive.bind(*operands, **params), [0] * len(avals)


def _batch_pure(operands: Sequence[Array], dims: Sequence[int | None], **params: Any) -> tuple[list[Array], list[int]]:
    method, size = params["vmap_method"], batch_size(operands, dims)
    if method is None:
        raise NotImplementedError(
            f"{here()}: to be used under vmap, pure_callback needs a vmap_method: {VMAP_METHODS}."
        )
    if method.startswith("sequential"):
        return _batch_one_by_one(pure_callback_p, operands, dims, **params)
    operands = [
        x if dim is None and method == "legacy_vectorized" else batch_at(x, dim, 1 if method == "expand_dims" else size)
        for x, dim in zip(operands, dims)
    ]
    params["result_avals"] = _stacked(params["result_avals"], size)
    return pure_callback_p.bind(*operands, **params), [0] * len(params["result_avals"])


def _batch_io(operands: Sequence[Array], dims: Sequence[int | None], **params: Any) -> tuple[list[Array], list[int]]:
    if params["ordered"]:
        raise ValueError(f"{here()}: a batch has no order, so io_callback(ordered=True) cannot be used under vmap.")
    return _batch_one_by_one(io_callback_p, operands, dims, **params)


def _no_derivative(*_: Any, **params: Any) -> NoReturn:
    raise ValueError(
        f"{here()}: callbacks do not support JVP, since a Python function has no derivative that jiffy can see. "
        "Give it one with jax.custom_jvp, or stop_gradient its arguments."
    )


def _callback_primitive(name: str, **rules: Any) -> Primitive:
    return Primitive(
        name,
        multiple_results=True,
        type_rule=lambda *_, result_avals, **params: list(result_avals),
        evaluate=_evaluate,
        **rules,
    )


pure_callback_p = _callback_primitive("pure_callback", jvp=_no_derivative, transpose=_no_derivative, batch=_batch_pure)
io_callback_p = _callback_primitive(
    "io_callback", jvp=_no_derivative, transpose=_no_derivative, batch=_batch_io, effects=lambda *avals, **_: _IO
)
debug_callback_p: Primitive = _callback_primitive(
    "debug_callback",
    jvp=lambda primals, tangents, **params: (debug_callback_p.bind(*primals, **params), []),
    transpose=lambda cotangents, *operands, **_: [None] * len(operands),
    batch=lambda operands, dims, **params: _batch_one_by_one(debug_callback_p, operands, dims, **params),
    effects=lambda *avals, ordered, **_: _DEBUG[ordered],
)
CALLBACKS = pure_callback_p, io_callback_p, debug_callback_p
