"""Calling a primitive's NumPy rule from compiled code."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from jiffy._engine.base.source import Source
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.compiler.loops.schedule import Call
from jiffy._engine.core import Params, Primitive, ShapedArray, state
from jiffy._engine.core.tracing import eval_trace


def _view(address: int | None, aval: ShapedArray) -> np.ndarray:
    size = aval.size * aval.storage.itemsize
    if not size:
        return np.empty(aval.shape, aval.storage)
    memory: Any = (ctypes.c_char * size).from_address(address or 0)
    return np.ndarray(aval.shape, aval.storage, memory)


@dataclass(frozen=True, eq=False)
class HostFunction:
    """A function of the address of the call's pointers: those of `count` operands, and then the results'."""

    primitive: Primitive
    params: Params
    source: Source | None
    count: int
    avals: list[ShapedArray]

    @staticmethod
    def of(call: Call) -> HostFunction:
        avals = [aval for _, aval in (*call.operands, *call.results)]
        return HostFunction(call.primitive, dict(call.params), call.source, len(call.operands), avals)

    def _run(self, arrays: list[np.ndarray]) -> None:
        results: Any = self.primitive.evaluate(*arrays[: self.count], **self.params)  # type: ignore[misc]
        for target, result in zip(arrays[self.count :], results if self.primitive.multiple_results else (results,)):
            target[...] = result

    def __call__(self, address: int) -> None:
        before, pointers = (state.trace, state.source), (ctypes.c_void_p * len(self.avals)).from_address(address)
        state.trace, state.source = eval_trace, self.source
        try:
            quiet().run(self._run, list(map(_view, pointers, self.avals)))
        finally:
            state.trace, state.source = before
