"""Images on disk, under the key of the traced program. With one, a second run loads none of the compiler."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from typing import Any

from jiffy._engine.backends.cpu.image import Image, Loaded
from jiffy._engine.backends.cpu.native import functions, linking
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.base import settings
from jiffy._engine.compiler.program_keys import identity, program_key
from jiffy._engine.core import ClosedJaxpr, Primitive, replaced_rules
from jiffy._engine.core.tracing import builtin_primitives
from jiffy._engine.llvm import disk_cache

MOST_BYTES = 4 << 20  # Of the tables that the compiler has made. More are as quick to make again.


class _Pickler(pickle.Pickler):
    """What belongs to the traced program is stored as its number, and so is taken from the next process's program."""

    def __init__(self, file: io.BytesIO, objects: list[Any]) -> None:
        super().__init__(file, protocol=4)
        self._numbers = {identity(each): n for n, each in enumerate(objects)}

    def persistent_id(self, value: Any) -> int | str | None:
        if isinstance(value, Primitive):
            if builtin_primitives.get(value.name) is not value:
                raise pickle.PicklingError(value.name)
            return value.name
        return self._numbers.get(identity(value))


class _Unpickler(pickle.Unpickler):
    objects: list[Any]

    def persistent_load(self, name: int | str) -> Any:
        return builtin_primitives[name] if isinstance(name, str) else self.objects[name]


def _as_bytes(image: Image, objects: list[Any]) -> bytes | None:
    with suppress(pickle.PicklingError, AttributeError, TypeError):  # It has a closure, say.
        _Pickler(file := io.BytesIO(), objects).dump(image)
        return file.getvalue() if file.tell() <= MOST_BYTES and not image.has_read_large_constants else None
    return None


def _from_bytes(contents: bytes, objects: list[Any]) -> Loaded | None:
    unpickler = _Unpickler(io.BytesIO(contents))
    unpickler.objects = objects
    try:
        image: Image = unpickler.load()
    except KeyError:  # It calls a primitive that has not been imported.
        return None
    libraries = {function: library for function in image.functions if (library := functions.find(function))}
    if len(libraries) < len(image.functions) or None in (words := image.words(libraries)):
        return None
    return Loaded(image, libraries, words)


def load_or_compile(program: ClosedJaxpr, name: str, donated: tuple[int, ...]) -> Loaded:
    """With `jax_enable_checks` it always compiles, and then runs what it would have read back."""
    key = program_key(program, donated) if settings.disk_cache and not settings.dump_dir else None
    place = key and f"{linking.toolchain(processor())}-image_{key.digest}"
    if key and place and not settings.enable_checks and (entry := disk_cache.load(place)):
        if loaded := _from_bytes(entry.contents, key.objects):
            return loaded
    from jiffy._engine.backends.cpu.compiling import compile_program

    calls, loaded = replaced_rules.calls, compile_program(program, name, donated)
    if key and place and calls == replaced_rules.calls and (contents := _as_bytes(loaded.image, key.objects)):
        if settings.enable_checks:
            return _from_bytes(contents, key.objects) or loaded
        disk_cache.save([place], contents)
    return loaded
