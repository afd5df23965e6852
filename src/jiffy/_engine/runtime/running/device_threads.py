"""Running a program once for each device, on a thread of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.base.system_threads import Task
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.primitives.across_devices.side_by_side import is_one_callback, side_by_side_p
from jiffy._engine.runtime.running import execution

MOST_DEVICE_THREADS = 1024


def _on_threads(run: Callable[[int], Any], count: int) -> list[Any]:
    threads = min(count, MOST_DEVICE_THREADS)

    def run_share(first: int) -> list[Any]:
        return list(map(run, range(first, count, threads)))

    others: list[Task] = []
    with suppress(RuntimeError):  # Under a limit on threads, this one runs the devices that are left.
        for first in range(1, threads):
            others.append(Task(run_share, first))
    try:
        own = list(map(run_share, [0, *range(len(others) + 1, threads)]))
        for other in others:
            other.wait()
    except BaseException:
        for other in others:
            other.is_interrupted = True
        for other in others:  # They read memory that is the caller's again once this returns.
            other.wait()
        raise
    shares = [own[0], *(other.result() for other in others), *own[1:]]
    return [shares[n % threads][n // threads] for n in range(count)]


def _side_by_side(*values: np.ndarray, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, **_: Any) -> Any:
    executable = jaxpr.derived("per device", partial(execution.compiled_loop, jaxpr, "loop"))

    def run(n: int) -> list[Any]:
        return executable.run([x[n, ...] if flag else x for x, flag in zip(values, mapped)])

    results = list(map(run, range(size))) if is_one_callback(jaxpr) else _on_threads(run, size)
    return list(map(np.stack, zip(*results)))


side_by_side_p.evaluate = _side_by_side
