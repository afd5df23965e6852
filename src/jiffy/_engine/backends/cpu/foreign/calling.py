"""A foreign call as a callback, which compiled code on the CPU makes without Python."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.codegen.library_calls import native_calls
from jiffy._engine.backends.cpu.foreign import services
from jiffy._engine.backends.cpu.foreign.sites import Site
from jiffy._engine.backends.cpu.image import Address
from jiffy._engine.backends.cpu.native import support
from jiffy._engine.core import Array, ShapedArray, shaped
from jiffy._engine.primitives.calls.callbacks import io_callback_p, pure_callback_p
from jiffy._engine.primitives.calls.foreign import Target, ffi_call_p

_recent_site = lru_cache(256)(Site)


@dataclass(frozen=True)
class HandlerCall:
    """Its fields are plain data, so a stored program finds the handler again by name in whichever process loads it."""

    target: Target
    operands: tuple[ShapedArray, ...]
    results: tuple[ShapedArray, ...]

    @cached_property
    def site(self) -> Site:
        return Site(self.target, self.operands, self.results)

    def __reduce__(self) -> Any:
        return HandlerCall, (self.target, self.operands, self.results)

    def __call__(self, *values: np.ndarray) -> list[np.ndarray]:
        site = _recent_site(self.target, self.operands, self.results)
        operands = [np.require(value, requirements=["C", "A"]) for value in values]
        results = [np.empty(aval.shape, aval.storage) for aval in self.results]
        pointers = np.array([site.address, *[x.ctypes.data for x in operands + results]], np.uint64)
        support.kernel_runner()(services.invoke_address(), pointers.ctypes.data, 1, 0)
        services.check(int(pointers[0]), self.target.name)
        return results


def _as_callback(
    *args: Array, target: Target, result_avals: tuple[ShapedArray, ...], has_side_effect: bool, vmap_method: Any
) -> list[Array]:
    """A handler needs what a callback does: to stay in the loop that guards it, and to run once for each device."""
    avals = tuple([shaped(x.shape, x.dtype) for x in args])
    ffi_call_p.type_rule(*avals, target=target, result_avals=result_avals)  # Eager mode has not yet asked it.
    callback = HandlerCall(target, avals, result_avals)
    if has_side_effect:
        return io_callback_p.bind(*args, callback=callback, result_avals=result_avals, ordered=False)
    return pure_callback_p.bind(*args, callback=callback, result_avals=result_avals, vmap_method="sequential")


def _site_address(callback: HandlerCall) -> int:
    return callback.site.address


def _raise_error(target_name: str, pointers: int) -> None:
    services.check(ctypes.c_void_p.from_address(pointers).value, target_name)


def _call_directly(writer: Any, call: Any, pointers: list[str]) -> bool:
    callback, scope = call.params["callback"], writer.scope
    if type(callback) is not HandlerCall:
        return False
    writer.has_loops = True  # As the handler may, so the program lets go of the GIL.
    writer.pass_pointers([writer.imported(Address(_site_address, (callback,))), *pointers])
    writer.run_shares(writer.imported(Address(services.invoke_address, ())), "%buffers", 1, 1)
    has_failed = writer.emit(scope, f"icmp ne ptr {writer.emit(scope, 'load ptr, ptr %buffers')}, null")
    writer.seldom(scope, has_failed, writer.label(), after := writer.label())
    writer.call_host(writer.imported(partial(_raise_error, callback.target.name)))
    scope.lines.append(f"br label %{after}")
    writer.start_block(scope, after)
    return True


ffi_call_p.expand = _as_callback
native_calls[pure_callback_p] = native_calls[io_callback_p] = _call_directly
