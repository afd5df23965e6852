"""The code of functions that are named for their contents: found in memory or on disk, or else generated.

No such function names another, since each is handed the addresses that it needs. So any of them can share an object.
What is missing is generated in batches, by other threads while the rest of the program is still being printed.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from jiffy._engine.backends.cpu.native import linking, support
from jiffy._engine.backends.cpu.native.generation import Unit
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.backends.cpu.native.linking import Library
from jiffy._engine.backends.cpu.native.threads import num_threads
from jiffy._engine.base import BoundedCache
from jiffy._engine.base.system_threads import Task
from jiffy._engine.llvm import disk_cache

QUICK, THOROUGH = (
    0,
    2,
)  # LLVM's efforts. The first takes under a third of the time, and its code runs 2 to 5 times as long.
# By effort, in characters: some 15 ms of LLVM's time, of which 2 would go to an empty batch. Longer programs get longer
# batches, but enough of them that the threads end together.
SHORTEST_BATCH = {QUICK: 40_000, THOROUGH: 10_000}
BATCHES_PER_THREAD = 4
WORTH_A_HELPER = 0.4  # Of such a batch, beside the longest. Starting a thread, whose caches are cold, takes 3 ms.
MOST_GENERATING_THREADS = 16  # One thread cannot print fast enough for more.
LIBRARIES_KEPT = 128  # After their programs have gone, for the next versions of those programs.


class Function(NamedTuple):
    name: str
    effort: int

    @property
    def key(self) -> str:
        return f"{linking.toolchain(processor())}-{self.effort}-{self.name}"


_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_kept: BoundedCache[Library, bool] = BoundedCache(LIBRARIES_KEPT)


def forget() -> None:
    """Programs that exist keep their code, but no new one will find it in memory."""
    _loaded.clear()
    _kept.clear()


def _link(keys: Sequence[str], code: bytes) -> Library:
    imports = support.symbols() | (support.rare_symbols() if b"rare_" in code else {})
    library = linking.link(code, [key.rpartition("-")[2] for key in keys], imports)
    _loaded.update(dict.fromkeys(keys, library))
    _kept.add(library, True)
    return library


def find(function: Function) -> Library | None:
    """The library that has this function, unless its code has yet to be generated."""
    if library := _loaded.get(function._replace(effort=THOROUGH).key) or _loaded.get(function.key):
        _kept.renewed(library)
        return library
    entry = disk_cache.load(function.key)
    return entry and _link(*entry)


class _Batch(NamedTuple):
    duration: float  # As a multiple of the shortest.
    unit: Unit
    functions: list[Function]


class Gathering:
    """Gets the code of one program's functions. `text_of` gives a module that defines those of some names."""

    def __init__(self, text_of: Callable[[list[str]], str]) -> None:
        self._text_of = text_of
        self._libraries: dict[Function, Library | None] = {}
        self._unbatched: dict[int, dict[Function, int]] = {THOROUGH: {}, QUICK: {}}  # With the length of each.
        self._batched = dict.fromkeys(self._unbatched, 0)
        self._waiting: list[_Batch] = []  # The longest is last, and is taken first.
        self._generated: deque[_Batch] = deque()
        self._helpers: list[Task] = []
        self._threads = min(num_threads(), MOST_GENERATING_THREADS)

    def add(self, function: Function, length: int) -> None:
        if function in self._libraries:
            return
        self._libraries[function] = library = find(function)
        if library is None:
            effort, unbatched = function.effort, self._unbatched[function.effort]
            unbatched[function] = length
            enough = max(SHORTEST_BATCH[effort], self._batched[effort] // (BATCHES_PER_THREAD * self._threads))
            if sum(unbatched.values()) >= enough:
                self._batch(effort)
                self._call_for_help()

    def _batch(self, effort: int) -> None:
        functions, self._unbatched[effort] = self._unbatched[effort], {}
        if functions:
            unit, length = Unit(self._text_of([each.name for each in functions]), effort), sum(functions.values())
            self._batched[effort] += length
            self._waiting.append(_Batch(length / SHORTEST_BATCH[effort], unit, list(functions)))
            self._waiting.sort(key=itemgetter(0))

    def _call_for_help(self) -> None:
        is_worth_it = self._helpers or sum(batch.duration for batch in self._waiting[:-1]) >= WORTH_A_HELPER
        if is_worth_it and self._waiting and sum(not helper.is_done for helper in self._helpers) < self._threads - 1:
            with suppress(RuntimeError):  # Under a limit on threads, the caller does it all.
                self._helpers.append(Task(self._generate))

    def _generate(self) -> None:
        with suppress(IndexError):
            while batch := self._waiting.pop():
                batch.unit.generate()
                self._generated.append(batch)

    def _link_generated(self) -> None:
        while self._generated:
            _, unit, functions = self._generated.popleft()
            keys, code = [function.key for function in functions], unit.code()
            disk_cache.save(keys, code)
            self._libraries.update(dict.fromkeys(functions, _link(keys, code)))

    def finish(self) -> dict[Function, Library]:
        for effort in self._unbatched:
            self._batch(effort)
            self._call_for_help()
        self._link_generated()
        self._generate()
        for helper in self._helpers:
            self._link_generated()
            helper.result()
        self._link_generated()
        return {function: library for function, library in self._libraries.items() if library}

    def abandon(self) -> None:
        """The helpers stop after the batches that they have begun."""
        self._waiting.clear()
