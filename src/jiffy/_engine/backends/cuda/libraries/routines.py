"""The operations that are not kernels: NVIDIA's libraries, Thrust, and whatever must visit the host."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cuda.libraries import nccl
from jiffy._engine.backends.cuda.libraries.factorisations import FACTORISATIONS
from jiffy._engine.backends.cuda.libraries.jobs import Routine
from jiffy._engine.backends.cuda.libraries.planning import libraries_of
from jiffy._engine.backends.cuda.lowering.products import gemm_p
from jiffy._engine.backends.cuda.lowering.sorts import radix_sort_p
from jiffy._engine.backends.host_calls import HostFunction
from jiffy._engine.compiler.loops.schedule import Call
from jiffy._engine.primitives.across_devices.exchanges import Exchange
from jiffy._engine.primitives.products.fourier import FftType, fft_p

SMALLEST_MATRIX = 128  # A smaller one is quicker on the host, copies included.
MOST_TRANSFORMED = 1 << 30  # Elements in one of cuFFT's plans, which CuPy makes with 32-bit sizes.

Runner = Callable[[Sequence[int]], None]  # Takes the addresses of the operands and then the results.


def _fft(xp: Any, x: Any, fft_type: FftType, fft_lengths: Sequence[int]) -> Any:
    axes = tuple(range(-len(fft_lengths), 0))
    if fft_type != FftType.IRFFT:
        return getattr(xp.fft, f"{fft_type.name.lower()}n")(x, fft_lengths, axes)
    # cuFFT requires the coefficients that are their own mirror image to be real. The CPU ignores the imaginary parts.
    x = xp.fft.ifftn(x, fft_lengths[:-1], axes[:-1]) if len(axes) > 1 else x.copy()
    x[..., 0] = x[..., 0].real
    if fft_lengths[-1] % 2 == 0:
        x[..., -1] = x[..., -1].real
    return xp.fft.irfft(x, fft_lengths[-1])


def _views(runtime: Any, call: Call, addresses: Sequence[int]) -> tuple[list[Any], list[Any]]:
    avals, count = [aval for _, aval in (*call.operands, *call.results)], len(call.operands)
    arrays = [runtime.view(address, aval.shape, aval.storage) for address, aval in zip(addresses, avals)]
    return arrays[:count], arrays[count:]


def _transform(runtime: Any, call: Call, addresses: Sequence[int]) -> None:
    with runtime.namespace() as (xp, _):
        (x,), (result,) = _views(runtime, call, addresses)
        rank = len(call.params["fft_lengths"])
        x, result = (array.reshape(-1, *array.shape[array.ndim - rank :]) for array in (x, result))
        step = max(MOST_TRANSFORMED * len(x) // max(x.size, result.size), 1)
        for first in range(0, len(x), step):
            result[first : first + step] = _fft(xp, x[first : first + step], **call.params)


def _sort(runtime: Any, call: Call, addresses: Sequence[int]) -> None:
    with runtime.namespace():
        _, (result,) = _views(runtime, call, addresses)
        runtime.copy(addresses[1], addresses[0], result.nbytes)
        result.sort()


def _factorise(runtime: Any, call: Call, on_host: Runner, addresses: Sequence[int]) -> None:
    """Input that is singular or not finite goes to the host, whose NaNs are the ones that JAX gives."""
    with runtime.namespace() as (xp, linalg), suppress(np.linalg.LinAlgError), warnings.catch_warnings(action="ignore"):
        operands, results = _views(runtime, call, addresses)
        if all(xp.isfinite(x).all() for x in operands):
            for at in np.ndindex(operands[-1].shape[:-2]):
                found = FACTORISATIONS[call.primitive](xp, linalg, *(x[at] for x in operands), **call.params)
                for result, value in zip(results, found):
                    result[at] = value
            if all(xp.isfinite(x).all() for x in results):
                return
    on_host(addresses)


def _on_host(runtime: Any, call: Call, function: Callable[[int], None], addresses: Sequence[int]) -> None:
    arrays = [np.empty(aval.shape, aval.storage) for _, aval in (*call.operands, *call.results)]
    count, pointers = len(call.operands), np.array([x.ctypes.data for x in arrays], np.uintp)
    for array, address in zip(arrays[:count], addresses):
        runtime.download(array, address)
    function(pointers.ctypes.data)
    for array, address in zip(arrays[count:], addresses[count:]):
        runtime.upload(address, array)


def can_be_recorded(call: Call) -> bool:
    """Whether it only queues work, in a way that a CUDA graph can hold."""
    return call.primitive is gemm_p or (isinstance(call.primitive, Routine) and call.params["job"].can_be_recorded)


def _is_for_cupy(call: Call) -> bool:
    """A factorisation gets here only if nvmath-python is missing or has declined it."""
    return call.primitive in FACTORISATIONS and max(call.operands[-1][1].shape[-2:]) >= SMALLEST_MATRIX


def visits_the_host(call: Call) -> bool:
    return not (call.primitive in (gemm_p, radix_sort_p, fft_p) or isinstance(call.primitive, Routine | Exchange))


def prepare(runtime: Any, call: Call) -> Runner:
    if isinstance(call.primitive, Routine):
        return libraries_of(runtime).runner(call.params["job"])
    if call.primitive is gemm_p:
        return runtime.gemm(**call.params)
    if call.primitive is radix_sort_p:
        return partial(_sort, runtime, call)
    on_host = partial(_on_host, runtime, call, HostFunction.of(call))
    if not all(aval.size for _, aval in (*call.operands, *call.results)):
        return on_host
    if isinstance(call.primitive, Exchange):
        return nccl.prepare(runtime, call)
    if _is_for_cupy(call):
        return partial(_factorise, runtime, call, on_host)
    return partial(_transform, runtime, call) if call.primitive is fft_p else on_host
