"""A compiled program as plain data, which says nothing of this process and so can be stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.backends.cpu.native.functions import Function
from jiffy._engine.backends.cpu.native.linking import Library


class Address(NamedTuple):
    """That of a C function, or another number of this process, as `find(*args)` gives it. None rules the image out."""

    find: Callable[..., int | None]
    args: tuple[Any, ...]


class Image(NamedTuple):
    """An entry of `table` is a number, an array, a `Function`, an `Address` or another object. Constants are first."""

    program: Function
    table: list[Any]
    is_lengthy: bool  # Whether a call releases the GIL.
    uses_threads: bool
    arena_bytes: int
    private_bytes: int
    arena_on_stack: bool
    places: list[tuple[str, int]]  # Of each result: among the outputs, the inputs or the constants.
    outputs: list[tuple[int, bool]]  # The results that have a place in the call, and whether each needs memory.
    overwritten: Sequence[int]
    has_read_large_constants: bool

    @property
    def functions(self) -> list[Function]:
        return list(dict.fromkeys([self.program, *(entry for entry in self.table if type(entry) is Function)]))

    def words(self, libraries: dict[Function, Library]) -> list[int | None]:
        """The table as the runtime takes it."""

        def word(entry: Any) -> int | None:
            if type(entry) is Function:
                return libraries[entry][entry.name]
            if type(entry) is Address:
                return entry.find(*entry.args)
            return entry if type(entry) is int else entry.ctypes.data if type(entry) is np.ndarray else id(entry)

        return list(map(word, [self.program, int(self.is_lengthy), *self.table]))


class Loaded(NamedTuple):
    """The libraries keep the code alive, and the image everything else that the words point at."""

    image: Image
    libraries: dict[Function, Library]
    words: list[Any]
