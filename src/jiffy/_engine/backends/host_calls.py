"""Calling a primitive's NumPy rule from compiled code."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.base.subnormals import quiet
from jiffy._engine.compiler.loops.schedule import Call
from jiffy._engine.core import ShapedArray, state
from jiffy._engine.core.tracing import eval_trace


def host_function(call: Call) -> Callable[[int], None]:
    """A function of the address of the call's pointers."""
    primitive, params, source, count = call.primitive, call.params, call.source, len(call.operands)
    avals = [aval for _, aval in (*call.operands, *call.results)]
    pointer_list = ctypes.c_void_p * len(avals)

    def view(address: int | None, aval: ShapedArray) -> np.ndarray:
        size = aval.size * aval.storage.itemsize
        if not size:
            return np.empty(aval.shape, aval.storage)
        memory: Any = (ctypes.c_char * size).from_address(address or 0)
        return np.ndarray(aval.shape, aval.storage, memory)

    def run(arrays: list[np.ndarray]) -> None:
        results: Any = primitive.evaluate(*arrays[:count], **params)  # type: ignore[misc]
        for target, result in zip(arrays[count:], results if primitive.multiple_results else (results,)):
            target[...] = result

    def on_host(address: int) -> None:
        before = state.trace, state.source
        state.trace, state.source = eval_trace, source
        try:
            quiet().run(run, list(map(view, pointer_list.from_address(address), avals)))
        finally:
            state.trace, state.source = before

    return on_host
