"""Showing a card's memory to other libraries, and copying theirs."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy._engine.backends.cuda.pool import Block
from jiffy._engine.base import dtypes
from jiffy._engine.core import ShapedArray, capsules, shaped

_HOST, _CUDA = 1, 2  # DLPack's numbers for those kinds of memory.


class Export:
    """Has the two protocols by which libraries share GPU arrays. Neither can say that memory is read-only."""

    def __init__(self, backend: Any, block: Block, aval: ShapedArray) -> None:
        self.backend, self.block, self.aval = backend, block, aval

    def _view(self, block: Block, dtype: np.dtype) -> Any:
        if self.aval.dtype not in dtypes.NUMPY_DTYPES and self.aval.dtype.name not in capsules.FLOAT_CODES:
            raise BufferError(f"Other libraries cannot be given an array of {self.aval.dtype}.")
        runtime, block.is_lent = self.backend.runtime, True
        runtime.wait(block)
        return runtime.view(block.ptr, self.aval.shape, dtype, block)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.backend.runtime.number

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != _HOST or copy is False:
                raise BufferError(f"An array on a GPU can go only there or, as a copy, to the host: not {dl_device}.")
            return capsules.export(self.backend.download(self.block, self.aval), max_version, copy=True)
        dtype, block = self.aval.storage, self.backend.duplicate(self.block) if copy else self.block
        view = self._view(block, np.dtype(f"u{dtype.itemsize}") if dtype.name in capsules.FLOAT_CODES else dtype)
        with self.backend.runtime.lock:
            return capsules.labelled(view.__dlpack__(stream=stream, max_version=max_version), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.aval.dtype not in dtypes.NUMPY_DTYPES:  # Readers take this to mean that they should try DLPack.
            raise AttributeError(f"__cuda_array_interface__ has no name for {self.aval.dtype}.")
        return self._view(self.block, self.aval.storage).__cuda_array_interface__


def copy_of(runtime: Any, external: Any) -> tuple[Block, ShapedArray]:
    """The copy is complete on return, so the owner may write again."""
    with runtime.namespace() as (xp, _):
        bits = capsules.AsBits(external) if hasattr(external, "__dlpack__") else None
        theirs = xp.asarray(external) if bits is None else xp.from_dlpack(bits)
        narrow = None if bits is None else bits.dtype
        aval = shaped(theirs.shape, dtypes.canonicalize_dtype(theirs.dtype) if narrow is None else narrow)
        block = runtime.allocate(aval.size * aval.storage.itemsize)
        runtime.view(block.ptr, aval.shape, aval.storage if narrow is None else theirs.dtype)[...] = theirs
        block.ready = runtime.mark()
    runtime.wait(block)
    return block, aval
