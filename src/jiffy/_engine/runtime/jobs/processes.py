"""The other processes of an MPI job. Every process makes the same exchanges in the same order."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
import threading
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.runtime.jobs.store import JobStore
from jiffy._engine.topology.mesh import Line

MOST_BYTES = 1 << 30  # In one MPI call. Before MPI 4 counts have 32 bits, and they still do in Open MPI 5.

Routes = tuple[Sequence[tuple[int, int]], Sequence[tuple[int, int]]]  # The (row, peer) sent, and those received.


def _as_bytes(value: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def _spans(length: int, bytes_each: int) -> list[slice]:
    """Cut a range into parts that one call can move. An empty one has one part too."""
    step = max(MOST_BYTES // bytes_each, 1)
    return [slice(start, start + step) for start in range(0, length or 1, step)]


class Job:
    def __init__(self) -> None:
        try:
            self.mpi = mpi = importlib.import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            advice = 'Install jiffy with the extra "mpi", and a library that it can load, as by "pip install mpich"'
            raise RuntimeError(f"Running on several processes needs mpi4py. {advice}. ({error})") from None
        self.world = mpi.COMM_WORLD.Dup()
        self.rank, self.size = self.world.rank, self.world.size
        self.machine = self.world.Split_type(mpi.COMM_TYPE_SHARED)
        self.store = JobStore(self.world.Dup(), mpi.Query_thread() == mpi.THREAD_MULTIPLE)
        self._first_thread, self._turn = threading.current_thread(), threading.Lock()
        self._lines: dict[Line | None, Any] = {None: self.world}
        self.exchanges = self.bytes_sent = 0
        self._has_left = False
        # A process that ends says how many exchanges it took part in, so that nobody waits for it in a later one.
        self._heard, self._last_exchange = np.zeros(2, np.int64), (sys.maxsize, 0)
        self._listening, self._still_running = self._listen(), self.size - 1
        self._report, self._pid = sys.excepthook, os.getpid()
        sys.excepthook = self._end_the_job
        atexit.register(self.take_leave)
        # The store's thread must end first if the program closes MPI itself, which starts by deleting this.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: self.take_leave()), True)

    def _listen(self) -> Any:
        return self.world.Irecv(self._heard, self.mpi.ANY_SOURCE) if self.size > 1 else self.mpi.REQUEST_NULL

    def _note_leaver(self) -> None:
        self._last_exchange = min(self._last_exchange, (int(self._heard[0]), int(self._heard[1])))
        self._still_running -= 1
        self._listening = self._listen() if self._still_running else self.mpi.REQUEST_NULL

    def _end_the_job(self, *error: Any) -> None:
        print(f"Process {self.rank} of {self.size} failed:", file=sys.stderr)
        self._report(*error)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        if self.size > 1:
            os._exit(1)  # The launcher passes on what was printed, and then ends the others.

    def take_leave(self) -> None:
        """Tell the others that this process will make no more exchanges, and wait for them to say the same."""
        if os.getpid() == self._pid and not self._has_left and not self.mpi.Is_finalized():
            self._has_left = True
            message = np.array([self.exchanges, self.rank], np.int64)
            sent = [self.world.Isend(message, other) for other in range(self.size) if other != self.rank]
            self.store.close()
            while self._still_running:
                self._listening.Wait()
                self._note_leaver()
            self.mpi.Request.Waitall(sent)

    def _exchange(self, nbytes: int, *starts: Callable[[], Any]) -> None:
        """Start MPI's requests, and wait for them."""
        if not self._turn.acquire(blocking=False):
            raise RuntimeError(
                f"{here()}: another thread of this process is in a collective. Every process must make them in one "
                "order, so make them from one thread."
            )
        try:
            self.exchanges, self.bytes_sent = self.exchanges + 1, self.bytes_sent + nbytes
            self._finish([start() for start in starts])
        finally:
            self._turn.release()

    def _finish(self, waiting: list[Any]) -> None:
        while waiting:
            if self._last_exchange[0] < self.exchanges:
                leaver = self._last_exchange[1]
                raise RuntimeError(f"Process {leaver} has ended, but this one needs it for a collective.")
            if self.mpi.Request.Waitany([waiting[-1], self._listening]) == 0:
                waiting.pop()
            else:
                self._note_leaver()

    def meet(self, nbytes: int = 0) -> None:
        """Wait for every process. `nbytes` are about to be sent by other means."""
        self._exchange(nbytes, self.world.Ibarrier)

    def meet_aside(self, name: str) -> bool:
        """Wait for every process without a collective, if all are on background threads. Gives whether they were."""
        if self.store.is_open and threading.current_thread() is not self._first_thread:
            return self.store.meet(name)
        self.store.pass_by(name)
        return False

    def agree(self, work: str) -> None:
        """Raise unless every process is about to do this work. MPI would take any bytes for the expected ones."""
        own = zlib.crc32(work.encode())
        sent, extremes = np.array([own, -own], np.int64), np.empty(2, np.int64)
        self._exchange(0, partial(self.world.Iallreduce, sent, extremes, self.mpi.MAX))
        if extremes[0] != -extremes[1]:
            rank, other = next(pair for pair in enumerate(self.world.allgather(work)) if pair[1] != work)
            raise ValueError(
                f"{here()}: every process must make the same collective calls, on arrays of the same shapes, but this "
                f"one has {work:.300} and process {rank} has {other:.300}."
            )

    def checked_gather(self, value: np.ndarray, line: Line | None = None) -> np.ndarray:
        self.agree(f"a gather of {value.dtype}{list(value.shape)}")
        return self.gather(value, line)

    def along(self, line: Line | None) -> Any:
        """The communicator of a line, or of the whole job."""
        if line not in self._lines:
            assert line is not None
            self.meet()  # Splitting would wait for ever for a process that has ended.
            first = next(ranks[0] for ranks in line.ranks if self.rank in ranks)
            self._lines[line] = self.world.Split(first, line.number)
        return self._lines[line]

    def gather(self, value: np.ndarray, line: Line | None = None) -> np.ndarray:
        """Everybody's value, stacked along a new first axis."""
        peers = self.along(line)
        sent, result = _as_bytes(value), np.empty((peers.size, *value.shape), value.dtype)
        rows = _as_bytes(result).reshape(peers.size, sent.size)
        for span in _spans(sent.size, peers.size):
            own, target = sent[span], rows[:, span]
            received = target if target.flags.c_contiguous else np.empty_like(target)
            self._exchange(own.nbytes, partial(peers.Iallgather, own, received))
            if received is not target:
                target[...] = received
        return result

    def broadcast(self, value: np.ndarray, source: int) -> np.ndarray:
        """The source's value. The others' only give its type."""
        self.agree(f"a broadcast of {value.dtype}{list(value.shape)}")
        result = value.copy() if self.rank == source else np.empty(value.shape, value.dtype)
        memory = _as_bytes(result)
        for span in _spans(memory.size, 1):
            self._exchange(memory[span].size * (self.rank == source), partial(self.world.Ibcast, memory[span], source))
        return result

    def total(self, value: np.ndarray, line: Line) -> np.ndarray:
        """The sum of everybody's value, which has one of C's own number types."""
        peers, terms, result = self.along(line), value.ravel(), np.empty(value.size, value.dtype)
        for span in _spans(value.size, value.itemsize):
            self._exchange(terms[span].nbytes, partial(peers.Iallreduce, terms[span], result[span]))
        return result.reshape(value.shape)

    def total_of_own_row(self, value: np.ndarray, line: Line) -> np.ndarray:
        peers, result = self.along(line), np.empty(value.size // len(value), value.dtype)
        for span in _spans(result.size, len(value) * value.itemsize):
            terms = value.reshape(len(value), result.size)[:, span].ravel()
            self._exchange(terms.nbytes, partial(peers.Ireduce_scatter_block, terms, result[span]))
        return result.reshape(value.shape[1:])

    def send_rows(self, value: np.ndarray, line: Line, routes: Routes) -> np.ndarray:
        """Rows between two processes arrive in the order sent. A row that nothing arrives in is undefined."""
        peers, result, (sent, received) = self.along(line), np.zeros(value.shape, value.dtype), routes
        starts = []
        for start, array, pairs in ((peers.Irecv, result, received), (peers.Isend, value, sent)):
            for row, peer in pairs:
                memory = _as_bytes(array[row, ...])
                starts += [partial(start, memory[span], peer) for span in _spans(memory.size, 1)]
        self._exchange(sum(value[row, ...].nbytes for row, peer in sent if peer != line.number), *starts)
        return result
