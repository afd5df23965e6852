"""A simulated GPU: the back end's own runtime, on stand-ins for CuPy and the driver."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpu_simulator import hardware, libraries
from jiffy._engine.backends.cuda.cupy_runtime import CupyRuntime
from jiffy._engine.backends.cuda.ptx import to_ptx
from jiffy._engine.base.config import settings

UNWRITTEN = 0xFF  # New memory holds NaNs, so that a read of it shows.
MOST_FILLED_BYTES = 64 << 20  # The rest of a larger block takes none of the host's memory until it is written.
STAND_INS = {
    "cupy": "gpu_simulator.cupy",
    "cupyx": "gpu_simulator.cupy",
    "cupyx.scipy.linalg": "scipy.linalg",
    "cupy.cuda.nccl": "gpu_simulator.nccl",
    "cuda.bindings.driver": "gpu_simulator.driver",
    **libraries.MODULES,
}


class Simulator(CupyRuntime):
    """Its `counts` are of "launches", "replays", "waits", "mallocs" and so on."""

    @staticmethod
    def module(name: str) -> Any:
        return importlib.import_module(STAND_INS[name])

    @property
    def counts(self) -> Any:
        return hardware.CARDS[self.number].counts

    def _queue(self, work: Callable[[], Any]) -> None:
        """For the libraries' stand-ins."""
        self.stream.queue(work)

    def allocate(self, nbytes: int) -> Any:
        block = super().allocate(nbytes)
        address, filled = block.ptr, min(block.nbytes, MOST_FILLED_BYTES)
        self._queue(lambda: ctypes.memset(address, UNWRITTEN, filled))
        return block

    def _code(self, text: str) -> bytes:
        if settings.enable_checks:  # LLVM must be able to generate what a real GPU would get.
            to_ptx(text)
        return text.encode()

    def gemm(self, matrices: Sequence[Any], dtype: np.dtype, tf32: bool) -> Callable[[Sequence[int]], None]:
        assert all(x.is_column_major or x.transposed().is_column_major for x in matrices)

        def run(addresses: Sequence[int]) -> None:
            starts = (
                self.view(address + x.offset * dtype.itemsize, (1,), dtype) for address, x in zip(addresses, matrices)
            )
            a, b, c = (
                as_strided(s, x.shape, [n * dtype.itemsize for n in x.strides]) for s, x in zip(starts, matrices)
            )
            with np.errstate(all="ignore"):
                c[...] = a @ b

        return lambda addresses: self._queue(lambda: run(addresses))

    @contextmanager
    def namespace(self) -> Iterator[Any]:
        """NumPy does not wait its turn on the stream."""
        with super().namespace() as found, np.errstate(all="ignore"):
            self.stream.finish()
            yield found
