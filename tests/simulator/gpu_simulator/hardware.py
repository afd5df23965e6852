"""What the stand-ins for CuPy and the driver share: cards, streams and graphs, with CUDA's documented restrictions."""

from __future__ import annotations

import mmap
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

# CUDA's statuses.
INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_DEVICE, INVALID_HANDLE, ILLEGAL_STATE = 1, 2, 3, 101, 400, 401
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURE_WRONG_THREAD = 900, 901, 908
TOTAL_BYTES = 8 << 30


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int, why: str = "") -> None:
        super().__init__(f"CUDA status {status}: {why}")
        self.status = status


class Card:
    def __init__(self, number: int) -> None:
        self.number, self.has_context = number, False
        self.allocations: dict[int, mmap.mmap] = {}
        self.counts: Counter[str] = Counter()

    @property
    def free_bytes(self) -> int:
        return TOTAL_BYTES - sum(map(len, self.allocations.values()))

    def holds(self, address: int) -> bool:
        return any(0 <= address - start < len(memory) for start, memory in list(self.allocations.items()))

    @property
    def streams(self) -> list[Stream]:
        return [stream for stream in list(STREAMS.values()) if stream.card is self]

    def refuse_while_capturing(self, what: str, on_any_thread: bool) -> None:
        for stream in self.streams:
            if stream.capture and (on_any_thread or stream.capturing_thread == threading.get_ident()):
                stream.spoil(what)

    def synchronize(self, what: str, on_any_thread: bool = True) -> None:
        self.refuse_while_capturing(what, on_any_thread)
        for stream in self.streams:
            stream.finish()


CARDS = [Card(number) for number in range(int(os.environ.get("JIFFY_TEST_CARDS", "1")))]
STREAMS: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
_PROCESS = os.getpid()


class _Thread(threading.local):
    card = CARDS[0]
    allocator: Any = None


this_thread = _Thread()


def current() -> Card:
    if os.getpid() != _PROCESS:
        raise CUDARuntimeError(NOT_INITIALIZED, "this process was forked after CUDA had started")
    return this_thread.card


def used() -> Card:
    """The current card, for a call that makes a context there."""
    (card := current()).has_context = True
    return card


def check_addresses(card: Card, addresses: Iterable[int]) -> None:
    others = [other for other in CARDS if other is not card and other.allocations]
    assert not any(other.holds(address) for other in others for address in addresses), "That is another card's memory."


class Graph:
    """A chain of nodes."""

    def __init__(self) -> None:
        self.nodes: list[Callable[[], Any]] = []
        self.bodies: list[Graph] = []
        self.conditions: list[Condition] = []

    def run(self) -> None:
        for node in self.nodes:
            node()


class Condition:
    """Until a kernel sets it, its value is one that no kernel would give it."""

    UNSET = 0xDEAD

    def __init__(self, graph: Graph, card: Card) -> None:
        self.graph, self.card, self.has_node, self.value = graph, card, False, np.full(1, self.UNSET, np.uint32)

    def __int__(self) -> int:
        return self.value.ctypes.data

    def take(self) -> bool:
        value, self.value[0] = int(self.value[0]), self.UNSET
        assert value != self.UNSET, "A conditional node ran with nothing having set its condition."
        return bool(value)


class Stream:
    """Work is done as it is queued. While the stream `is_stalled`, it is done only when something waits for it."""

    def __init__(
        self, null: bool = False, non_blocking: bool = False, ptds: bool = False, priority: Any = None
    ) -> None:
        self.card, self.ptr, self.is_stalled = used(), id(self), False
        self.pending: deque[Callable[[], Any]] = deque()
        self.queued = self.finished = 0
        self.capture: Graph | None = None
        self.capturing_thread, self.is_spoiled, self.last_nodes = 0, False, []
        self._turn = threading.RLock()
        STREAMS[self.ptr] = self

    def spoil(self, what: str) -> None:
        self.is_spoiled = True
        raise CUDARuntimeError(CAPTURE_UNSUPPORTED, f"{what} is not permitted while a stream is capturing")

    def queue(self, work: Callable[[], Any]) -> None:
        if self.capture is None:
            with self._turn:
                self.pending.append(work)
                self.queued += 1
                self.finish(0 if self.is_stalled else None)
            return
        if self.is_spoiled:
            raise CUDARuntimeError(CAPTURE_INVALIDATED)
        assert self.capturing_thread == threading.get_ident(), "Another thread's work would join this graph."
        assert self.last_nodes == self.capture.nodes[-1:], "This node would not wait for the one before it."
        self.capture.nodes.append(work)
        self.last_nodes = [work]

    def finish(self, count: int | None = None) -> None:
        """The first so many pieces of work, or all. It is the simulator's own, and no call of CUDA's."""
        assert count is not None or self.capture is None, "This cannot be part of a graph."
        with self._turn:
            while self.finished < (self.queued if count is None else count):
                self.finished += 1
                self.pending.popleft()()

    def start_capture(self, graph: Graph) -> None:
        if self.capture is not None:
            raise CUDARuntimeError(ILLEGAL_STATE, "the stream is capturing already")
        self.capture, self.capturing_thread, self.is_spoiled, self.last_nodes = graph, threading.get_ident(), False, []

    def stop_capture(self) -> Graph:
        if self.capture is None or self.capturing_thread != threading.get_ident():
            raise CUDARuntimeError(CAPTURE_WRONG_THREAD if self.capture else ILLEGAL_STATE)
        graph, self.capture = self.capture, None
        if self.is_spoiled:
            raise CUDARuntimeError(CAPTURE_INVALIDATED)
        return graph

    def launch(self, graph: Graph) -> None:
        if self.capture is not None:
            self.spoil("launching a graph")
        self.card.counts["replays"] += 1
        self.queue(graph.run)
