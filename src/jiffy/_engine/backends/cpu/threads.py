"""How many threads compiled code uses."""

from __future__ import annotations

import os
from functools import cache

from jiffy._engine.core.config import Option, positive_integer

MOST_THREADS = 256

_requested = Option("jiffy_num_threads", None, positive_integer)


@cache
def num_threads() -> int:
    """The size of the thread pool: `JIFFY_NUM_THREADS`, or else the number of CPUs that this process may use.

    It is fixed when it is first needed. No result depends on it.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(_requested.value or allowed, MOST_THREADS)
