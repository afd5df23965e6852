"""Barriers and a key-value store for the processes of a job, which any thread may use at any time.

Collectives must come in one order on every process, so background threads, such as those that write checkpoints,
cannot use them. Here a thread of the first process answers requests on a communicator of its own. Both sides poll,
because a blocking MPI call would keep a core busy.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from jiffy._engine.base.errors import JaxRuntimeError
from jiffy._engine.base.system_threads import Task

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.02  # In seconds.
_REQUEST, _REPLY = 0, 1
_NOT_YET = object()

Key = tuple[str, ...]


def _pauses() -> Iterator[float]:
    pause = _SHORTEST_PAUSE
    while True:
        yield pause
        pause = min(pause * 1.25, _LONGEST_PAUSE)


class _Post:
    """Messages that are sent and received without waiting."""

    def __init__(self, peers: Any, sent_as: int, received_as: int) -> None:
        self._peers, self._sent_as, self._received_as = peers, sent_as, received_as
        self._unsent: list[Any] = []

    def send(self, message: Any, rank: int) -> None:
        self._unsent = [request for request in self._unsent if not request.Test()]
        self._unsent.append(self._peers.isend(message, rank, self._sent_as))

    def arrivals(self) -> list[Any]:
        return [message.recv() for message in iter(lambda: self._peers.improbe(tag=self._received_as), None)]

    def flush(self) -> None:
        for request in self._unsent:
            request.Wait()


class _Request(NamedTuple):
    rank: int
    number: int | None  # None if nobody waits for the answer.
    seconds: float
    action: str
    args: tuple[Any, ...]


class _Keeper:
    """The store itself. An action gives its answer, or `_NOT_YET` to be asked again."""

    def __init__(self, peers: Any) -> None:
        self._post, self._running = _Post(peers, _REPLY, _REQUEST), set(range(peers.size))
        self._values: dict[Key, bytes] = {}
        self._waiting: list[tuple[_Request, float]] = []
        self._arrived: dict[tuple[str, frozenset[int]], dict[int, list[_Request]]] = {}
        self._passed: dict[int, bool] = {}  # By the identity of a request.

    def serve(self) -> None:
        pauses = _pauses()
        while self._running:
            if arrivals := self._post.arrivals():
                pauses = _pauses()
            for request in arrivals:
                if request.action == "barrier":
                    self._arrive(request, *request.args)
                self._try(request, time.monotonic() + request.seconds)
            waiting, self._waiting = self._waiting, []
            for request, deadline in waiting:
                self._try(request, deadline)
            time.sleep(next(pauses))

    def _try(self, request: _Request, deadline: float) -> None:
        try:
            answer = getattr(self, f"_{request.action}")(request, *request.args)
            if answer is _NOT_YET and time.monotonic() > deadline:
                raise JaxRuntimeError(f"DEADLINE_EXCEEDED: {self._lateness(request)} after {request.seconds} s.")
        except (JaxRuntimeError, ValueError) as error:
            answer = error
            if request.action == "barrier":
                self._arrived[request.args][request.rank].remove(request)
        if answer is _NOT_YET:
            self._waiting.append((request, deadline))
        elif request.number is not None:
            self._post.send((request.number, answer), request.rank)

    def _lateness(self, request: _Request) -> str:
        if request.action == "barrier":
            return f"the barrier {request.args[0]!r} still lacked processes {sorted(self._absent(*request.args))}"
        return f"the key {'/'.join(request.args[0])!r} was still not set"

    def _absent(self, name: str, members: frozenset[int]) -> set[int]:
        return {rank for rank in members if not self._arrived[name, members].get(rank)}

    def _arrive(self, request: _Request, name: str, members: frozenset[int]) -> None:
        """A name may be used again, so each process's arrivals are taken in order."""
        queues = self._arrived.setdefault((name, members), {})
        queues.setdefault(request.rank, []).append(request)
        if len(queues) == len(members) and all(queues.values()):
            together = [queue.pop(0) for queue in queues.values()]
            self._passed |= dict.fromkeys(map(id, together), all(each.number is not None for each in together))
            if not any(queues.values()):
                del self._arrived[name, members]

    def _barrier(self, request: _Request, name: str, members: frozenset[int]) -> Any:
        if id(request) in self._passed:
            return self._passed.pop(id(request))
        if ended := [rank for rank in members - self._running if not self._arrived[name, members].get(rank)]:
            raise JaxRuntimeError(f"UNAVAILABLE: Process {min(ended)} has ended, but the barrier {name!r} needs it.")
        return _NOT_YET

    def _set(self, request: _Request, key: Key, value: bytes, may_overwrite: bool) -> None:
        if key in self._values and not may_overwrite:
            raise JaxRuntimeError(f"ALREADY_EXISTS: the key {'/'.join(key)!r} has a value. Pass allow_overwrite=True.")
        self._values[key] = value

    def _get(self, request: _Request, key: Key) -> Any:
        return self._values.get(key, _NOT_YET)

    def _look(self, request: _Request, key: Key) -> bytes:
        if key not in self._values:
            raise JaxRuntimeError(f"NOT_FOUND: the key {'/'.join(key)!r} has no value.")
        return self._values[key]

    def _add(self, request: _Request, key: Key, amount: int) -> int:
        total = int(self._values.get(key, 0)) + amount
        self._values[key] = str(total).encode()
        return total

    def _list(self, request: _Request, folder: Key) -> list[tuple[str, bytes]]:
        inside = [key for key in self._values if key[: len(folder)] == folder != key]
        return sorted([("/".join(key), self._values[key]) for key in inside])

    def _delete(self, request: _Request, folder: Key) -> None:
        self._values = {key: value for key, value in self._values.items() if key[: len(folder)] != folder}

    def _leave(self, request: _Request) -> None:
        self._running.remove(request.rank)


class JobStore:
    """A process's access to the store."""

    def __init__(self, peers: Any, may_use_threads: bool) -> None:
        self.rank, self.everyone = peers.rank, frozenset(range(peers.size))
        self._post, self._lock = _Post(peers, _REQUEST, _REPLY), threading.Lock()
        self._numbers = itertools.count()
        self._answers: dict[int, Any] = {}
        self._keeper = Task(_Keeper(peers).serve) if may_use_threads and peers.rank == 0 else None
        self._trouble = "" if may_use_threads else "The job's store needs an MPI library with MPI_THREAD_MULTIPLE."

    @property
    def is_open(self) -> bool:
        return not self._trouble

    def _check(self) -> None:
        if self._trouble:
            raise RuntimeError(self._trouble)

    def ask(self, action: str, *args: Any, milliseconds: float = math.inf) -> Any:
        with self._lock:
            self._check()
            number = next(self._numbers)
            self._post.send(_Request(self.rank, number, milliseconds / 1000, action, args), 0)
        pauses = _pauses()
        while number not in self._answers:
            time.sleep(next(pauses))
            with self._lock:
                self._check()
                self._answers.update(self._post.arrivals())
        answer = self._answers.pop(number)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _tell(self, action: str, *args: Any) -> None:
        with self._lock:
            if self.is_open:
                self._post.send(_Request(self.rank, None, math.inf, action, args), 0)

    def meet(self, name: str) -> bool:
        """Wait at a barrier for every process. Gives whether all of them waited, or some only passed by."""
        return self.ask("barrier", name, self.everyone)

    def pass_by(self, name: str) -> None:
        """Count as having reached a barrier, without waiting."""
        self._tell("barrier", name, self.everyone)

    def close(self) -> None:
        """The first process waits here for all the others."""
        self._tell("leave")
        with self._lock:
            self._trouble = "This process has left its job."
            self._post.flush()
        if self._keeper is not None:
            self._keeper.result()
