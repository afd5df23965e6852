"""The part of `cupy.cuda.nccl` that jiffy uses. Between processes MPI does the work, and within one NumPy."""

from __future__ import annotations

import ctypes
import importlib
import threading
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from gpu_simulator import hardware

available = True
NCCL_UINT8, NCCL_INT32, NCCL_UINT32, NCCL_INT64, NCCL_UINT64, NCCL_FLOAT32, NCCL_FLOAT64 = 1, 2, 3, 4, 5, 7, 8
NCCL_SUM = 0
_DTYPES = {1: "u1", 2: "i4", 3: "u4", 4: "i8", 5: "u8", 7: "f4", 8: "f8"}


class _Call(NamedTuple):
    name: str
    caller: NcclCommunicator
    stream: Any
    source: Any
    target: Any
    peer: int | None = None


class _Thread(threading.local):
    group: list[_Call] | None = None


_this_thread = _Thread()


def _mpi() -> Any:
    return importlib.import_module("mpi4py.MPI")


def get_unique_id() -> int:
    return _mpi().COMM_WORLD.rank


def groupStart() -> None:
    assert _this_thread.group is None
    _this_thread.group = []


def groupEnd() -> None:
    calls, _this_thread.group = _this_thread.group, None
    for call in calls:
        call.stream.finish()
        call.stream.card.counts[call.name] += 1
    if calls:
        (_within_process if calls[0].caller.peers is None else _by_mpi)(calls)


def _by_mpi(calls: list[_Call]) -> None:
    requests = []
    for name, caller, _, source, target, peer in calls:
        if peer is not None:
            requests.append(caller.peers.Isend(source, peer) if name == "send" else caller.peers.Irecv(target, peer))
        else:
            method = {"allGather": "Allgather", "allReduce": "Allreduce", "reduceScatter": "Reduce_scatter_block"}[name]
            getattr(caller.peers, method)(source, target)
    _mpi().Request.Waitall(requests)


def _within_process(calls: list[_Call]) -> None:
    """A card would wait for ever for a call that is not in the group."""
    family = calls[0].caller.family
    assert all(call.caller.family is family for call in calls)
    if calls[0].peer is not None:
        sent = defaultdict(list)
        for call in (call for call in calls if call.name == "send"):
            sent[call.caller.rank, call.peer].append(call.source.copy())
        for call in (call for call in calls if call.name == "recv"):
            call.target[...] = sent[call.peer, call.caller.rank].pop(0).reshape(call.target.shape)
        assert not any(sent.values()), "Something was sent that nobody receives."
        return
    calls = sorted(calls, key=lambda call: call.caller.rank)
    assert [call.caller for call in calls] == family and len({call.name for call in calls}) == 1
    sources = np.stack([call.source for call in calls])
    whole = sources.ravel() if calls[0].name == "allGather" else sources.sum(0, dtype=sources.dtype)
    for rank, call in enumerate(calls):
        call.target[...] = whole.reshape(len(calls), -1)[rank] if call.name == "reduceScatter" else whole


def _at(address: int, count: int, datatype: int) -> np.ndarray:
    dtype = np.dtype(_DTYPES[datatype])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


class NcclCommunicator:
    def __init__(self, ndev: int, commId: int, rank: int, config: None = None) -> None:
        self.card, self.rank, self.count = hardware.used(), rank, ndev
        self.peers = _mpi().COMM_WORLD.Split(commId, rank)
        assert (self.peers.size, self.peers.rank) == (ndev, rank)

    @staticmethod
    def initAll(devices: list[int]) -> list[NcclCommunicator]:
        assert type(devices) is list and len(set(devices)) == len(devices)
        family = [NcclCommunicator.__new__(NcclCommunicator) for _ in devices]
        for rank, (each, device) in enumerate(zip(family, devices)):
            each.card, each.rank, each.count, each.peers = hardware.CARDS[device], rank, len(devices), None
            each.family = family
        return list(family)

    def _add(self, name: str, stream: int, source: Any, target: Any, peer: int | None = None) -> None:
        assert _this_thread.group is not None, "Outside a group, a call may wait for the other cards' calls."
        assert hardware.STREAMS[stream].card is self.card
        hardware.check_addresses(self.card, [x.ctypes.data for x in (source, target) if x is not None])
        _this_thread.group.append(_Call(name, self, hardware.STREAMS[stream], source, target, peer))

    def allGather(self, sendbuf: int, recvbuf: int, count: int, datatype: int, stream: int) -> None:
        self._add("allGather", stream, _at(sendbuf, count, datatype), _at(recvbuf, count * self.count, datatype))

    def allReduce(self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, stream: int) -> None:
        self._add("allReduce", stream, _at(sendbuf, count, datatype), _at(recvbuf, count, datatype))

    def reduceScatter(self, sendbuf: int, recvbuf: int, recvcount: int, datatype: int, op: int, stream: int) -> None:
        whole = _at(sendbuf, recvcount * self.count, datatype)
        self._add("reduceScatter", stream, whole, _at(recvbuf, recvcount, datatype))

    def send(self, sendbuf: int, count: int, datatype: int, peer: int, stream: int) -> None:
        self._add("send", stream, _at(sendbuf, count, datatype), None, peer)

    def recv(self, recvbuf: int, count: int, datatype: int, peer: int, stream: int) -> None:
        self._add("recv", stream, None, _at(recvbuf, count, datatype), peer)
