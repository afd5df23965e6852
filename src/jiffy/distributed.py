"""Joining the processes that `mpiexec` started into one computation."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.native import threads
from jiffy._engine.runtime.jobs.processes import Job
from jiffy._engine.topology.devices import Device, allowed_platforms, default_backend, roster

__all__ = ["initialize", "is_initialized", "shutdown"]


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: int | Sequence[int] | None = None,
    **connection_options: Any,
) -> None:
    """Make the devices of all the job's processes visible. Call it before anything is computed.

    MPI finds the other processes, so the address and timeouts are not needed. A count or number that is given must
    be MPI's own. A process takes the GPU in `local_device_ids`, or else the one for its place on its machine. If it
    is the job's only one, it keeps them all.
    """
    if is_initialized():
        raise RuntimeError("distributed.initialize can be called only once.")
    cards = [] if local_device_ids is None else np.ravel(local_device_ids).tolist()
    job = Job()
    if num_processes not in (None, job.size) or process_id not in (None, job.rank):
        raise RuntimeError(
            f"initialize was told that this is process {process_id} of {num_processes}, but to MPI it is "
            f"{job.rank} of {job.size}. Start the job with mpiexec or srun."
        )
    if "gpu" in allowed_platforms() and (cards or job.size > 1):
        _choose_card(cards[0] if cards else job.machine.rank)
    if len(cards) > 1 and default_backend() == "gpu":
        raise NotImplementedError(f"In a job a process has one GPU, but got {cards}. Start one process for each.")
    kinds = job.world.allgather((default_backend(), len(roster.cpu_devices())))
    if len(set(kinds)) > 1 or kinds[0][0] not in ("cpu", "gpu"):
        raise RuntimeError(
            "The processes of a job must all be on CPUs or have a GPU each, and have as many CPU devices. "
            f"By rank, their platforms and counts are {kinds}."
        )
    own = threads.allowance()
    threads.share_machine(threads.fair_share(own, job.machine.allgather(own)))
    roster.join(job)


def _choose_card(number: int) -> None:
    """A launcher may already have left this process one card.

    It is too late to set CUDA_VISIBLE_DEVICES, since an MPI that knows of CUDA has started the driver.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    number = 0 if visible is not None and "," not in visible else number
    if isinstance(first := roster.opened.get("gpu"), Device) and first.id != number:
        raise RuntimeError("Call distributed.initialize before anything uses the GPU, so that it can choose the card.")
    roster.chosen["gpu"] = number


def is_initialized() -> bool:
    """Whether `initialize` has been called."""
    return roster.job is not None


def shutdown() -> None:
    """Make no more collective calls, and wait for the other processes. MPI is closed when the interpreter exits."""
    if roster.job is not None:
        roster.job.take_leave()
