"""For the simulator: the part of `cupy.cuda.nccl` that jiffy uses, done by MPI on the simulator's memory."""

from __future__ import annotations

import importlib
from typing import Any

MPI = importlib.import_module("mpi4py.MPI")

NCCL_UINT8, NCCL_SUM = MPI.UINT8_T, MPI.SUM
NCCL_INT32, NCCL_UINT32, NCCL_INT64, NCCL_UINT64 = MPI.INT32_T, MPI.UINT32_T, MPI.INT64_T, MPI.UINT64_T
NCCL_FLOAT32, NCCL_FLOAT64 = MPI.FLOAT, MPI.DOUBLE

_groups: list[list[Any]] = []


def get_unique_id() -> int:
    return MPI.COMM_WORLD.rank


def groupStart() -> None:
    _groups.append([])


def groupEnd() -> None:
    MPI.Request.Waitall(_groups.pop())


def _at(address: int, count: int, datatype: Any) -> list[Any]:
    return [MPI.buffer.fromaddress(address, count * datatype.size), datatype]


class NcclCommunicator:
    def __init__(self, size: int, unique_id: int, rank: int) -> None:
        self.peers = MPI.COMM_WORLD.Split(unique_id, rank)
        assert (self.peers.size, self.peers.rank) == (size, rank)

    def allGather(self, source: int, target: int, count: int, datatype: Any, stream: int) -> None:
        self.peers.Allgather(_at(source, count, datatype), _at(target, count * self.peers.size, datatype))

    def allReduce(self, source: int, target: int, count: int, datatype: Any, op: Any, stream: int) -> None:
        self.peers.Allreduce(_at(source, count, datatype), _at(target, count, datatype), op)

    def reduceScatter(self, source: int, target: int, count: int, datatype: Any, op: Any, stream: int) -> None:
        whole = _at(source, count * self.peers.size, datatype)
        self.peers.Reduce_scatter_block(whole, _at(target, count, datatype), op)

    def send(self, source: int, count: int, datatype: Any, peer: int, stream: int) -> None:
        _groups[-1].append(self.peers.Isend(_at(source, count, datatype), peer))

    def recv(self, target: int, count: int, datatype: Any, peer: int, stream: int) -> None:
        _groups[-1].append(self.peers.Irecv(_at(target, count, datatype), peer))
