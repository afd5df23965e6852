"""How many threads compiled code uses."""

from __future__ import annotations

import importlib
import os
from functools import cache

from jiffy._engine.core.config import Option, positive_integer

MOST_THREADS = 256

_requested = Option("jiffy_num_threads", None, positive_integer)


def share_machine(cores: int) -> None:
    """Unless the user has chosen, use no more than this process's share of the machine."""
    if _requested.value is None:
        _requested.set(min(cores, _allowed()))
        num_threads.cache_clear()
    importlib.import_module("threadpoolctl").threadpool_limits(num_threads())


def _allowed() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def num_threads() -> int:
    """The size of the thread pool: `JIFFY_NUM_THREADS`, or else the number of CPUs that this process may use.

    It is fixed when it is first needed. No result depends on it.
    """
    return min(_requested.value or _allowed(), MOST_THREADS)
