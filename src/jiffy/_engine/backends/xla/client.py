"""A PJRT client from jaxlib, and its buffers. Nothing else in jiffy imports jaxlib, and this never loads JAX."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib import version, xla_client

from jiffy._engine.backends.interface import Backend, Executable
from jiffy._engine.base import Shape, dtypes
from jiffy._engine.base.errors import JaxRuntimeError
from jiffy._engine.core import ClosedJaxpr, ShapedArray

JAXLIB_VERSION = "0.10.2"  # The parts of it that are used here change between its releases.
if version.__version__ != JAXLIB_VERSION:
    raise ImportError(f'it is version {version.__version__}, and jiffy needs {JAXLIB_VERSION}. Install the extra "xla"')

# The first drops barriers before fusion, which is what the barrier on a slice update is there to stop. The second
# hands small loops to a code generator that refuses barriers.
_PASSES_AGAINST_BARRIERS = "cse_barrier_expander,small-while-loop-hoisting"


class _KeepJaxOut(threading.local):
    """An import finder. To read a buffer, jaxlib looks for a class in JAX, and does without if that fails."""

    active = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if self.active and name.partition(".")[0] == "jax":
            raise ModuleNotFoundError("jiffy uses jaxlib without JAX.", name=name)

    def __enter__(self) -> None:
        self.active = True

    def __exit__(self, *exception: object) -> None:
        self.active = False


_without_jax = _KeepJaxOut()
sys.meta_path.insert(0, _without_jax)


class _OnOneDevice(xla_client.SingleDeviceSharding):
    """What jaxlib asks of a sharding, and leaves to JAX to define."""

    memory_kind = None

    def _to_xla_hlo_sharding(self, rank: int) -> Any:
        return xla_client.HloSharding.replicate()


class _BufferType(NamedTuple):
    shape: Shape
    dtype: np.dtype
    weak_type: bool = False


class PjrtBuffer:
    """An array in the device's memory."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def ptr(self) -> int:
        return self.array.unsafe_buffer_pointer()


class XlaBackend(Backend):
    """The first device of XLA's CPU client, or of the TPU plugin in this shared library."""

    def __init__(self, tpu_library: str | None) -> None:
        self._is_cpu = tpu_library is None
        if tpu_library is None:
            self._client: Any = xla_client.make_cpu_client()
        else:
            if not xla_client.pjrt_plugin_loaded("tpu"):
                xla_client.load_pjrt_plugin_dynamically("tpu", tpu_library)
            if not xla_client.pjrt_plugin_initialized("tpu"):
                xla_client.initialize_pjrt_plugin("tpu")
            self._client = xla_client.make_c_api_client("tpu")
        self.device = self._client.local_devices()[0]
        self._sharding, self.device_kind = _OnOneDevice(self.device), self.device.device_kind

    def compile(self, program: ClosedJaxpr, name: str, donated: tuple[int, ...]) -> Executable:
        from jiffy._engine.backends.xla.executable import XlaExecutable  # Listing the devices loads no printer.

        return XlaExecutable(self, program, name)

    def memory_stats(self) -> dict[str, int] | None:
        return self.device.memory_stats()

    def upload(self, value: np.ndarray) -> PjrtBuffer:
        value = np.zeros(value.shape, bool) if value.dtype == dtypes.float0 else value
        typed = _BufferType(value.shape, value.dtype)
        array = xla_client.batched_device_put(typed, self._sharding, [value], [self.device], enable_x64=True)
        return PjrtBuffer(array)

    def download(self, buffer: PjrtBuffer, aval: ShapedArray) -> np.ndarray:
        if aval.dtype == dtypes.float0:
            return np.zeros(aval.shape, dtypes.float0)
        with _without_jax:
            value, _ = buffer.array._single_device_array_to_np_array_did_copy()
        return np.array(value, order="C")

    def wait(self, buffer: PjrtBuffer) -> None:
        buffer.array.block_until_ready()

    def is_ready(self, buffer: PjrtBuffer) -> bool:
        return buffer.array.is_ready()

    def load(
        self, text: str, results: Sequence[ShapedArray]
    ) -> tuple[Callable[[Sequence[PjrtBuffer]], list[PjrtBuffer]], int]:
        """Compile a module. Gives the function that starts it, and the bytes that a run needs for temporaries."""
        options = xla_client.CompileOptions()
        if self._is_cpu and "stablehlo.optimization_barrier" in text:
            options.env_option_overrides = [("xla_disable_hlo_passes", _PASSES_AGAINST_BARRIERS)]
        try:
            loaded = self._client.compile_and_load(text, [self.device], options)
        except xla_client.XlaRuntimeError as error:
            raise JaxRuntimeError(f"XLA could not compile this program: {error}") from error
        types = [_BufferType(a.shape, dtypes.bool_ if a.dtype == dtypes.float0 else a.storage) for a in results]
        handlers = [xla_client.array_result_handler(typed, self._sharding, True, True) for typed in types]

        def start(args: Sequence[PjrtBuffer]) -> list[PjrtBuffer]:
            return list(
                map(PjrtBuffer, loaded.execute_sharded([x.array for x in args]).consume_with_handlers(handlers))
            )

        return start, loaded.get_compiled_memory_stats().temp_size_in_bytes
