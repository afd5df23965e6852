"""What is the same at every call of a handler, laid out once as XLA's C header has it.

On a 64-bit little-endian machine each field of those structs takes a word, so a struct is written as a list of words.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence

import numpy as np

from jiffy._engine.backends.cpu.foreign import registry, services
from jiffy._engine.base.errors import JaxRuntimeError
from jiffy._engine.core import ShapedArray
from jiffy._engine.primitives.calls.foreign import TYPE_NUMBERS, TYPED, Attribute, Target, seen_shape

_ATTRIBUTE_KINDS = {"array": 1, "dictionary": 2, "scalar": 3, "string": 4}
_BUFFER_KIND = _METADATA_EXTENSION = 1
_BUFFER_BYTES, _LIST_BYTES, _ATTRIBUTES_BYTES = 48, 40, 48
_FRAME_BYTES, _METADATA_BYTES = 168, 36  # As the header counts them: without their last field.


class Site:
    """`address` is that of a `%Site` of `services.ll`, which lasts as long as this object."""

    def __init__(self, target: Target, operands: Sequence[ShapedArray], results: Sequence[ShapedArray]) -> None:
        self._held: list[np.ndarray] = []
        self._name, handlers = target.name, registry.handlers_of(target.name)
        if handlers.is_typed != (target.version == TYPED):
            raise JaxRuntimeError(
                f"INVALID_ARGUMENT: the FFI target {target.name!r} was registered with "
                f"api_version={int(handlers.is_typed)}, so its custom_call_api_version cannot be {target.version}."
            )
        if handlers.is_typed:
            details = self._typed(target, handlers.addresses, [*operands, *results], len(operands))
        else:
            details = self._bytes(target.config), 0
        aliases = [(i, len(operands) + o, results[o].size * results[o].dtype.itemsize) for i, o in target.aliases]
        counts = len(operands), len(results), len(aliases)
        self.address = self._words(
            *counts, self._words(*sum(aliases, ())), *handlers.addresses, *details, target.version, len(target.config)
        )

    def _keep(self, array: np.ndarray) -> int:
        self._held.append(array)
        return array.ctypes.data

    def _words(self, *words: int) -> int:
        return self._keep(np.array(words, np.uint64))

    def _enums(self, values: Sequence[int]) -> int:
        return self._keep(np.array(values, np.int32))

    def _bytes(self, contents: bytes) -> int:
        return self._keep(np.frombuffer(contents + b"\0", np.uint8).copy())

    def _span(self, contents: bytes) -> int:
        return self._words(self._bytes(contents), len(contents))

    def _attribute(self, attribute: Attribute) -> int:
        _, kind, dtype, contents = attribute
        if isinstance(contents, tuple):
            return self._words(*self._attributes(contents))
        if dtype is None:
            return self._span(contents)
        count = [len(contents) // dtype.itemsize] if kind == "array" else []
        return self._words(TYPE_NUMBERS[dtype.name], *count, self._bytes(contents))

    def _attributes(self, attributes: Sequence[Attribute]) -> list[int]:
        kinds = self._enums([_ATTRIBUTE_KINDS[each.kind] for each in attributes])
        names = self._words(*[self._span(each.name) for each in attributes])
        return [_ATTRIBUTES_BYTES, 0, len(attributes), kinds, names, self._words(*map(self._attribute, attributes))]

    def _list(self, buffers: Sequence[int]) -> list[int]:
        return [_LIST_BYTES, 0, len(buffers), self._enums([_BUFFER_KIND] * len(buffers)), self._words(*buffers)]

    def _frame(self, extension: int, context: int, stage: int, *lists: Sequence[int]) -> int:
        fields = [word for words in lists for word in words]
        return self._words(_FRAME_BYTES, extension, services.api_address(), context, stage, *fields, 0)

    def _check_version(self, handler: int, stage: int) -> None:
        """A frame with this extension asks a handler only to describe itself."""
        metadata = np.array([_METADATA_BYTES, 24, 0, 0, 0, 0], np.uint64)
        extension = self._words(32, _METADATA_EXTENSION, 0, self._keep(metadata))
        frame = self._frame(extension, 0, stage, self._list([]), self._list([]), self._attributes([]))
        services.run_stage(handler, frame, self._name)
        version = tuple(metadata[3:4].view(np.int32).tolist())
        if not services.OLDEST_VERSION <= version <= services.VERSION:
            built, oldest, newest = ("{}.{}".format(*v) for v in (version, services.OLDEST_VERSION, services.VERSION))
            raise JaxRuntimeError(
                f"UNIMPLEMENTED: the FFI target {self._name!r} was built for version {built} of XLA's interface. "
                f"jiffy knows {oldest} to {newest}."
            )

    def _typed(self, target: Target, handlers: Sequence[int], avals: list[ShapedArray], count: int) -> tuple[int, int]:
        """The model frame and the model buffers, which have no data."""
        for stage, handler in enumerate(handlers):
            if handler:
                self._check_version(handler, stage)
        words = []
        for aval, order in zip(avals, target.orders):
            shape = seen_shape(aval.shape, order)
            words += [_BUFFER_BYTES, 0, TYPE_NUMBERS[aval.dtype.name], 0, len(shape), self._words(*shape)]
        first, context = self._words(*words), np.zeros(2, np.uint64)
        buffers = [first + n * _BUFFER_BYTES for n in range(len(avals))]
        lists = self._list(buffers[:count]), self._list(buffers[count:]), self._attributes(target.attributes)
        frame = self._frame(0, self._keep(context), 0, *lists)
        if handlers[0]:
            services.run_stage(handlers[0], frame, self._name)
        state, type_number = context.tolist()
        if state and (deleter := registry.deleters.get(type_number)):
            weakref.finalize(self, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleter), state).atexit = False
        return frame, first
