"""Joining the processes that `mpiexec` started into one computation."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu import threads
from jiffy._engine.core import device
from jiffy._engine.core.processes import Job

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
    be MPI's own.
    """
    if is_initialized():
        raise RuntimeError("distributed.initialize can be called only once.")
    if device.devices() != [device.CPU] or local_device_ids not in (None, 0, [0], (0,)):
        raise NotImplementedError(
            "Each process of a job has one CPU device. Set JAX_PLATFORMS=cpu, and no device count."
        )
    job = Job()
    if num_processes not in (None, job.size) or process_id not in (None, job.rank):
        raise RuntimeError(
            f"initialize was told that this is process {process_id} of {num_processes}, but to MPI it is "
            f"{job.rank} of {job.size}. Start the job with mpiexec or srun."
        )
    threads.share_machine(max((os.cpu_count() or 1) // job.neighbours, 1))
    device.join(job)


def is_initialized() -> bool:
    """Whether `initialize` has been called."""
    return device.cpus.job is not None


def shutdown() -> None:
    """Wait for the other processes. MPI itself is closed when the interpreter exits."""
    if device.cpus.job is not None:
        device.cpus.job.gather(np.zeros(1))
