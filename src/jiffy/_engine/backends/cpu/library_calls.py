"""Operations that are not kernels, called from the compiled program.

A primitive in `native_calls` runs without Python. Its entry is `prepare(writer, call, pointers) -> bool`: given the
program's `ProgramWriter`, the `Call` step and the names of the pointers to its operands and then its results, it emits
LLVM text and returns True, or declines. Operands must be left as they are. The writer offers:

    emit(writer.scope, text) -> name, and writer.scope.lines    instructions at this point of the program
    module.define(prefix, signature, body) -> name              a helper function, shared with its twins
    imported(address) -> name                                   a C function's address, kept out of the cached code
    workspace(nbytes) -> name                                   aligned memory that is this call's until it returns

Every other call goes back into Python, to the primitive's `evaluate`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.compiler.schedule import Call
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.tracing import Primitive, eval_trace, quiet, state

native_calls: dict[Primitive, Callable[..., bool]] = {}


def host_function(call: Call) -> Callable[[int], None]:
    """A function of the address of the call's pointers."""
    primitive, params, source, count = call.primitive, call.params, call.source, len(call.operands)
    avals = [aval for _, aval in (*call.operands, *call.results)]
    pointer_list = ctypes.c_void_p * len(avals)

    def view(address: int | None, aval: ShapedArray) -> np.ndarray:
        size = aval.size * aval.storage.itemsize
        if not size:
            return np.empty(aval.shape, aval.storage)
        return np.ndarray(aval.shape, aval.storage, (ctypes.c_char * size).from_address(address or 0))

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
