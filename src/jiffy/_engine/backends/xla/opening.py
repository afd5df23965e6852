"""Finding a PJRT client, and the device that stands for it."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from jiffy._engine.core import device
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Params, Primitive
from jiffy._engine.primitives.fourier import fft_p

EAGER_PROGRAMS_KEPT = 4096


def _module(name: str) -> Any:
    """Imported late, so that a missing jaxlib can be reported and listing the devices loads no printer."""
    return importlib.import_module(f"{__package__}.{name}")


class XlaDevice(device.Device):
    def __init__(self, platform: str, client: Any) -> None:
        super().__init__(0)
        self.platform, self.client, self.device_kind = platform, client, client.device.device_kind
        self.upload, self.download = client.upload, client.download
        self.synchronize, self.is_idle = client.synchronize, client.is_idle
        self._eager_program = lru_cache(EAGER_PROGRAMS_KEPT)(self._compile_operation)

    def memory_stats(self) -> dict[str, int] | None:
        """What the client's allocator reports, if it has one."""
        return self.client.device.memory_stats()

    def export(self, memory: Any, aval: ShapedArray) -> np.ndarray:
        """Other libraries are given a copy on the host."""
        return self.download(memory, aval)

    def compile(self, program: ClosedJaxpr, name: str) -> Any:
        return _module("executable").Executable(self, program, name)

    def implements(self, primitive: Primitive) -> bool:
        """Whether an eager operation can run here. Any other is evaluated on the host."""
        return bool(primitive.kernel or primitive.expand or primitive is fft_p) and primitive.effects is None

    def _compile_operation(self, primitive: Primitive, avals: Any, params: Any, spelling: str) -> Any:
        def apply(*args: Any) -> Any:
            results = primitive.bind(*args, **dict(params))
            return results if primitive.multiple_results else [results]

        return self.compile(trace_flat(apply, avals), primitive.name)

    def evaluate(self, primitive: Primitive, args: Sequence[Any], params: Params, committed: bool) -> list[Any]:
        # The spelling tells 0.0 from -0.0.
        spelling = repr([value for value in params.values() if type(value) is float])
        program = self._eager_program(primitive, tuple([x.aval for x in args]), tuple(params.items()), spelling)
        return program.call(args, committed)

    def __repr__(self) -> str:
        return f"{self.platform.capitalize()}Device(id={self.id})"

    def __reduce__(self) -> Any:
        return device.first_device, (self.platform,)


def _tpu_library() -> str | None:
    if path := os.environ.get("TPU_LIBRARY_PATH"):
        return path
    return importlib.import_module("libtpu").get_library_path() if importlib.util.find_spec("libtpu") else None


def open_device(name: str) -> XlaDevice | str:
    """The device of the platform "xla" or "tpu", or what is missing."""
    if importlib.util.find_spec("jaxlib") is None:
        return 'jaxlib is not installed. Install jiffy with the extra "xla"'
    library = _tpu_library() if name == "tpu" else None
    if name == "tpu" and library is None:
        return "libtpu is not installed. Install it, or name its shared library in TPU_LIBRARY_PATH"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # Otherwise XLA lists its devices on standard error.
    try:
        return XlaDevice(name, _module("client").Client(library))
    except (ImportError, RuntimeError) as error:
        return f"jaxlib could not start a client ({' '.join(str(error).split())[:300]})"
