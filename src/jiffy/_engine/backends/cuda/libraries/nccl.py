"""Exchanges between GPUs, of a job or of this process. NCCL queues them on each card's stream, among the kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.compiler.loops.schedule import Call
from jiffy._engine.core import Primitive, ShapedArray
from jiffy._engine.primitives.across_devices import exchanges
from jiffy._engine.topology.devices import roster
from jiffy._engine.topology.mesh import Line


class Route(NamedTuple):
    """An exchange, as one of its members sees it."""

    primitive: Primitive
    operand: ShapedArray
    line: Line
    rows: Any  # Those that are sent and received, each with its peer.

    @staticmethod
    def of(call: Call) -> Route:
        return Route(call.primitive, call.operands[0][1], call.params["line"], call.params.get("routes"))

    @property
    def nbytes(self) -> int:
        return self.operand.size * self.operand.storage.itemsize

    def queue(self, nccl: Any, peers: Any, stream: int, source: int, target: int) -> None:
        """Call it inside a group."""
        if self.primitive is exchanges.all_gather_p:
            peers.allGather(source, target, self.nbytes, nccl.NCCL_UINT8, stream)
        elif self.rows is None:
            number = np.empty((), self.operand.storage).real.dtype  # A complex sum is two real ones.
            count, kind = self.nbytes // number.itemsize, getattr(nccl, f"NCCL_{number.name.upper()}")
            if self.primitive is exchanges.all_reduce_p:
                peers.allReduce(source, target, count, kind, nccl.NCCL_SUM, stream)
            else:
                peers.reduceScatter(source, target, count // self.line.pieces, kind, nccl.NCCL_SUM, stream)
        else:
            (sent, received), step = self.rows, self.nbytes // self.operand.shape[0]
            for row, peer in sent:
                peers.send(source + row * step, step, nccl.NCCL_UINT8, peer, stream)
            for row, peer in received:
                peers.recv(target + row * step, step, nccl.NCCL_UINT8, peer, stream)


@contextmanager
def _group(nccl: Any) -> Iterator[None]:
    nccl.groupStart()
    try:
        yield
    finally:
        nccl.groupEnd()


@cache
def _of_job(runtime: Any, line: Line) -> Any:
    nccl = runtime.nccl()
    name = roster.job.along(line).bcast(None if line.number else nccl.get_unique_id())
    runtime.pool.shrink()  # NCCL takes its buffers from the driver.
    return nccl.NcclCommunicator(line.pieces, name, line.number)


def prepare(runtime: Any, call: Call) -> Callable[[Sequence[int]], None]:
    """For an exchange between processes."""
    route, nccl = Route.of(call), runtime.nccl()

    def run(addresses: Sequence[int]) -> None:
        # NCCL would wait for ever for a process that has ended. Meeting on the host does not wait for the GPU.
        roster.job.meet(route.nbytes)
        peers = _of_job(runtime, route.line)
        with _group(nccl):
            route.queue(nccl, peers, runtime.stream_address, *addresses)

    return run


class Share(NamedTuple):
    """One card's part in an exchange within this process."""

    runtime: Any
    route: Route
    addresses: Sequence[int]


@cache
def _of_cards(*runtimes: Any) -> tuple[Any, list[Any]]:
    for runtime in runtimes:
        with runtime.lock:
            runtime.pool.shrink()
    nccl = runtimes[0].nccl()
    return nccl, nccl.NcclCommunicator.initAll([runtime.number for runtime in runtimes])


def out_of_step(cards: Sequence[int]) -> RuntimeError:
    return RuntimeError(
        f"{here()}: the GPUs {list(cards)} did not all reach the same collective. A loop's test or a branch's index "
        "that should be the same on all of them differs."
    )


def exchange(shares: Sequence[Share]) -> None:
    """A thread that drives several cards must make all their calls as one group.

    Freeing memory waits for a card's peers too, so the locks keep that from happening between two of the launches.
    """
    first = shares[0].route
    if not all(s.route.primitive is first.primitive and s.route.operand.matches(first.operand) for s in shares):
        raise out_of_step(first.line.cards)
    if not first.nbytes:
        return
    shares = sorted(shares, key=lambda share: share.route.line.number)
    with ExitStack() as held:
        for share in sorted(shares, key=lambda share: share.runtime.number):
            held.enter_context(share.runtime.lock)
        nccl, communicators = _of_cards(*(share.runtime for share in shares))
        with _group(nccl):
            for share, peers in zip(shares, communicators):
                share.route.queue(nccl, peers, share.runtime.stream.ptr, *share.addresses)
