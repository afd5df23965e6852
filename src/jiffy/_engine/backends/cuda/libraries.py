"""The operations that are not kernels: cuBLAS, cuFFT, and whatever must visit the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.library_calls import host_function
from jiffy._engine.backends.cuda.products import gemm_p
from jiffy._engine.compiler.schedule import Call
from jiffy._engine.core.tracing import Primitive
from jiffy._engine.primitives.fourier import FftType, fft_p

Runner = Callable[[Sequence[int]], None]  # Takes the addresses of the operands and then the results.


def _fft(xp: Any, x: Any, fft_type: FftType, fft_lengths: Sequence[int]) -> list[Any]:
    axes = tuple(range(-len(fft_lengths), 0))
    if fft_type != FftType.IRFFT:
        return [getattr(xp.fft, f"{fft_type.name.lower()}n")(x, fft_lengths, axes)]
    # cuFFT requires the coefficients that are their own mirror image to be real. The CPU ignores the imaginary parts.
    x = xp.fft.ifftn(x, fft_lengths[:-1], axes[:-1]) if len(axes) > 1 else x.copy()
    x[..., 0] = x[..., 0].real
    if fft_lengths[-1] % 2 == 0:
        x[..., -1] = x[..., -1].real
    return [xp.fft.irfft(x, fft_lengths[-1])]


# Each takes an array namespace, the operands in it and the parameters, and gives a list of results.
ON_DEVICE: dict[Primitive, Callable[..., list[Any]]] = {fft_p: _fft}


def _on_device(runtime: Any, call: Call, addresses: Sequence[int]) -> None:
    avals, count = [aval for _, aval in (*call.operands, *call.results)], len(call.operands)
    with runtime.namespace() as xp:
        arrays = [runtime.view(address, aval.shape, aval.storage) for address, aval in zip(addresses, avals)]
        for target, result in zip(arrays[count:], ON_DEVICE[call.primitive](xp, *arrays[:count], **call.params)):
            target[...] = result


def _on_host(runtime: Any, call: Call, function: Callable[[int], None], addresses: Sequence[int]) -> None:
    arrays = [np.empty(aval.shape, aval.storage) for _, aval in (*call.operands, *call.results)]
    count, pointers = len(call.operands), np.array([x.ctypes.data for x in arrays], np.uintp)
    for array, address in zip(arrays[:count], addresses):
        runtime.download(array, address)
    function(pointers.ctypes.data)
    for array, address in zip(arrays[count:], addresses[count:]):
        runtime.upload(address, array)


def prepare(runtime: Any, call: Call) -> Runner:
    if call.primitive is gemm_p:
        return runtime.gemm(**call.params)
    if call.primitive in ON_DEVICE and all(aval.size for _, aval in (*call.operands, *call.results)):
        return partial(_on_device, runtime, call)
    return partial(_on_host, runtime, call, host_function(call))
