"""Exchanges between the GPUs of a job. NCCL queues them on the runtime's stream, among the kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from jiffy._engine.compiler.loops.schedule import Call
from jiffy._engine.primitives.across_devices import exchanges
from jiffy._engine.topology.devices import roster
from jiffy._engine.topology.mesh import Line


@cache
def _communicator(runtime: Any, line: Line) -> Any:
    nccl = runtime.nccl()
    name = roster.job.along(line).bcast(None if line.number else nccl.get_unique_id())
    return nccl.NcclCommunicator(line.pieces, name, line.number)


def prepare(runtime: Any, call: Call) -> Callable[[Sequence[int]], None]:
    ((_, aval),), ((_, result),), line = call.operands, call.results, call.params["line"]
    nccl, stream, nbytes = runtime.nccl(), runtime.stream_address, aval.size * aval.storage.itemsize
    number = np.empty((), aval.storage).real.dtype  # A complex sum is two real ones.

    def send_rows(peers: Any, source: int, target: int) -> None:
        sent, received = call.params["routes"]
        step = nbytes // aval.shape[0]
        nccl.groupStart()
        for row, peer in sent:
            peers.send(source + row * step, step, nccl.NCCL_UINT8, peer, stream)
        for row, peer in received:
            peers.recv(target + row * step, step, nccl.NCCL_UINT8, peer, stream)
        nccl.groupEnd()

    def run(addresses: Sequence[int]) -> None:
        # NCCL would wait for ever for a process that has ended. Meeting on the host does not wait for the GPU.
        roster.job.meet(nbytes)
        peers = _communicator(runtime, line)
        if call.primitive is exchanges.all_gather_p:
            peers.allGather(*addresses, nbytes, nccl.NCCL_UINT8, stream)
        elif call.primitive in (exchanges.all_reduce_p, exchanges.reduce_scatter_p):
            add = peers.allReduce if call.primitive is exchanges.all_reduce_p else peers.reduceScatter
            count = result.size * result.storage.itemsize // number.itemsize
            add(*addresses, count, getattr(nccl, f"NCCL_{number.name.upper()}"), nccl.NCCL_SUM, stream)
        else:
            send_rows(peers, *addresses)

    return run
