"""A card's one pool of memory: for arrays, temporaries and the libraries' workspaces.

All work goes on one stream, so a block can be handed out again as soon as it is dropped. The driver's allocations are
called segments here, and their free parts gaps.
"""

from __future__ import annotations

import gc
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from heapq import heappop, heappush
from itertools import islice
from typing import Any

from jiffy._engine.base import round_up

UNIT_BYTES = 512
SLAB_BYTES = 2 << 20  # The smallest segment. Small blocks share these.
SPARE_BYTES = 1 << 30  # The pool may always keep this much more than twice its peak.


class Block:
    """Memory that goes back to its pool when it is dropped.

    `ready` marks the end of the work that fills it. Once it `is_lent`, another library's streams may be reading it.
    """

    __slots__ = ("pool", "ptr", "nbytes", "ready", "is_lent")

    def __init__(self, pool: Pool, ptr: int, nbytes: int) -> None:
        self.pool, self.ptr, self.nbytes, self.is_lent = pool, ptr, nbytes, False
        self.ready: Any = None

    def __del__(self) -> None:
        # The collector may run this on any thread, and in the middle of any of the pool's methods.
        pool = self.pool
        pool.returned.append((self.ptr, self.nbytes, self.is_lent))
        if not pool.keeps_freed:
            pool.card.lock.tidy_if_free()


class Pool:
    """Call it under the card's lock."""

    def __init__(self, card: Any, limit: int, keeps_freed: bool) -> None:
        self.card, self.limit, self.keeps_freed = card, limit, keeps_freed
        self.returned: deque[tuple[int, int, bool]] = deque()
        self._used = self._peak = self._held = 0
        # By size, lowest first, so that each call of a program gets the addresses that its graph was recorded with.
        self._idle: dict[int, list[int]] = defaultdict(list)
        self._lent: list[tuple[int, int]] = []
        self._segments: dict[int, int] = {}  # Start to size.
        self._starts: list[int] = []
        self._reserved: int | None = None  # The start of the segment that was preallocated.
        self._gaps: list[tuple[int, int]] = []  # Size and start, in order.
        self._gap_from: dict[int, int] = {}  # Start to end, and in `_gap_to` the other way round.
        self._gap_to: dict[int, int] = {}

    def preallocate(self, nbytes: int) -> None:
        """A segment for blocks of every size, which is never given back."""
        size = nbytes // UNIT_BYTES * UNIT_BYTES
        if size and not self._grow(size):
            raise self._refusal(size)
        self._reserved = self._starts[0] if size else None

    def allocate(self, nbytes: int) -> Block:
        if self.returned:
            self._take_back()
        size = round_up(nbytes, UNIT_BYTES)
        idle = self._idle.get(size)
        start = heappop(idle) if idle else self._find(size) if size else 0
        self._used += size
        if self._used > self._peak:
            self._peak = self._used
        return Block(self, start, size)

    def stats(self) -> dict[str, int]:
        self._take_back()
        return {
            "bytes_in_use": self._used,
            "peak_bytes_in_use": self._peak,
            "pool_bytes": self._held,
            "bytes_limit": self.limit,
        }

    def shrink(self) -> None:
        """Give the driver every segment that holds nothing."""
        self._merge_idle()
        for start, size in list(self._segments.items()):
            if self._gap_from.get(start) == start + size and start != self._reserved:
                self._close_gap(start)
                self._starts.remove(start)
                self._held -= self._segments.pop(start)
                self.card.free(start)

    def _take_back(self) -> None:
        while self.returned:
            start, size, is_lent = self.returned.popleft()
            self._used -= size
            if size and is_lent:
                self._lent.append((start, size))
            elif size:
                heappush(self._idle[size], start)

    def _find(self, size: int) -> int:
        """By the cheapest means that works."""
        if size > self.limit:
            raise self._refusal(size)
        if start := self._cut(size):
            return start
        self._merge_idle()
        if start := self._cut(size):
            return start
        if self._held + size > 2 * max(self._peak, self._used + size) + SPARE_BYTES:
            self.shrink()
        wanted = max(size, min(SLAB_BYTES, self.limit))
        for make_room in (lambda: None, self.shrink, self._reclaim):
            make_room()
            if start := self._grow(wanted) and self._cut(size):
                return start
        if start := self._cut(size, anywhere=True):
            return start
        raise self._refusal(size)

    def _reclaim(self) -> None:
        gc.collect()
        self.card.empty_library_caches()
        self.shrink()

    def _refusal(self, size: int) -> MemoryError:
        return MemoryError(f"The GPU cannot give {size:,} bytes: {self._used:,} of {self.limit:,} are in use.")

    def _cut(self, size: int, anywhere: bool = False) -> int | None:
        """From the tightest gap. A small block would keep a large segment from being given back, so those are last."""
        for length, start in islice(self._gaps, bisect_left(self._gaps, (size, 0)), None):
            segment = self._starts[bisect_right(self._starts, start) - 1]
            if anywhere or segment == self._reserved or self._segments[segment] <= max(2 * size, SLAB_BYTES):
                self._close_gap(start)
                if length > size:
                    self._open_gap(start + size, start + length)
                return start
        return None

    def _grow(self, size: int) -> bool:
        if self._held + size > self.limit or (start := self.card.malloc(size)) is None:
            return False
        self._segments[start], self._held = size, self._held + size
        insort(self._starts, start)
        self._open_gap(start, start + size)
        return True

    def _merge_idle(self) -> None:
        self._take_back()
        if self._lent:
            self.card.wait_for_every_stream()
        freed = self._lent + [(start, size) for size, starts in self._idle.items() for start in starts]
        self._lent, self._idle = [], defaultdict(list)
        for start, size in freed:
            end = start + size
            if end in self._gap_from and end not in self._segments:
                end = self._close_gap(end)
            if start in self._gap_to and start not in self._segments:
                self._close_gap(start := self._gap_to[start])
            self._open_gap(start, end)

    def _open_gap(self, start: int, end: int) -> None:
        self._gap_from[start], self._gap_to[end] = end, start
        insort(self._gaps, (end - start, start))

    def _close_gap(self, start: int) -> int:
        end = self._gap_from.pop(start)
        del self._gap_to[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end
