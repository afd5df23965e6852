"""The other processes of an MPI job, each of which has one device. Every exchange is a collective of MPI's."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
from typing import Any

import numpy as np


class Job:
    def __init__(self) -> None:
        try:
            self.mpi = mpi = importlib.import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            advice = 'Install jiffy with the extra "mpi", and an MPI library such as MPICH'
            raise RuntimeError(f"Running on several processes needs mpi4py. {advice}. ({error})") from None
        self.world = mpi.COMM_WORLD.Dup()
        self.rank, self.size = self.world.rank, self.world.size
        self.neighbours = self.world.Split_type(mpi.COMM_TYPE_SHARED).size  # On this machine, itself included.
        self.exchanges = self.bytes_sent = 0
        # A process that ends says how many exchanges it took part in, so that nobody waits for it in a later one.
        self._heard, self._last_exchange = np.zeros(2, np.int64), (sys.maxsize, 0)
        self._listening, self._still_running = self._listen(), self.size - 1
        self._report, self._pid = sys.excepthook, os.getpid()
        sys.excepthook = self._end_the_job
        atexit.register(self._take_leave)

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

    def _take_leave(self) -> None:
        if os.getpid() == self._pid and not self.mpi.Is_finalized():
            message = np.array([self.exchanges, self.rank], np.int64)
            sent = [self.world.Isend(message, other) for other in range(self.size) if other != self.rank]
            while self._still_running:
                self._listening.Wait()
                self._note_leaver()
            self.mpi.Request.Waitall(sent)

    def _finish(self, request: Any, nbytes: int) -> None:
        self.exchanges, self.bytes_sent = self.exchanges + 1, self.bytes_sent + nbytes
        while self._last_exchange[0] >= self.exchanges:
            if self.mpi.Request.Waitany([request, self._listening]) == 0:
                return
            self._note_leaver()
        raise RuntimeError(f"Process {self._last_exchange[1]} has ended, but this one needs it for a collective.")

    def gather(self, value: np.ndarray) -> np.ndarray:
        """Everybody's value, stacked along a new first axis."""
        result = np.empty((self.size, *value.shape), value.dtype)
        sent, received = (x.reshape(-1).view(np.uint8) for x in (np.ascontiguousarray(value), result))
        self._finish(self.world.Iallgather(sent, received), value.nbytes)
        return result

    def total(self, value: np.ndarray) -> np.ndarray:
        """The sum of everybody's value, which has one of C's own number types."""
        result = np.empty_like(value)
        self._finish(self.world.Iallreduce(value.reshape(-1), result.reshape(-1), self.mpi.SUM), value.nbytes)
        return result
