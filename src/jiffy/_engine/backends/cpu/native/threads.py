"""How many threads compiled code uses."""

import importlib
import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from jiffy._engine.base import forks
from jiffy._engine.base.config import Option, positive_integer

MOST_THREADS = 256
# What BLAS libraries read as they are loaded. Each takes `OMP_NUM_THREADS` if its own is not set.
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")

_requested = Option("jiffy_num_threads", None, positive_integer)
_share = MOST_THREADS


class Allowance(NamedTuple):
    """The cores that a process may run on, and the quotas that it counts towards."""

    cores: frozenset[int]
    quotas: dict[tuple[int, int], float]


def allowance() -> Allowance:
    from jiffy._engine.backends.cpu.native.quotas import cpu_quotas

    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return Allowance(frozenset(cores), cpu_quotas())


def fair_share(own: Allowance, everyone: Sequence[Allowance]) -> int:
    """How many threads a process can keep busy, if each core and quota is divided among those that have it."""
    users = Counter([each for cores, quotas in everyone for each in (*cores, *quotas)])
    cores = math.floor(sum([Fraction(1, users[core]) for core in own.cores]))
    return max(min([cores, *(math.ceil(quota) // users[group] for group, quota in own.quotas.items())]), 1)


def _count_in(variable: str) -> int | None:
    """These variables are other programs' too, so what is not a count is no error. OpenMP's may list several."""
    with suppress(ValueError):
        return positive_integer(os.environ.get(variable, "").partition(",")[0])
    return None


@cache
def num_threads() -> int:
    """The size of the thread pool: `JIFFY_NUM_THREADS`, or else the number of CPUs that this process may use.

    That is the least of its cores, its container's quota, and `PJRT_NPROC` or `NPROC`. It is fixed when it is first
    needed, and counted again in a forked child. No result depends on it.
    """
    if _requested.value:
        return min(_requested.value, MOST_THREADS)
    own = allowance()
    return min(fair_share(own, [own]), _share, _count_in("PJRT_NPROC") or _count_in("NPROC") or MOST_THREADS)


forks.in_child(num_threads.cache_clear)


def share_machine(cores: int) -> None:
    """Unless the user has chosen, use no more than this many cores. Nor does BLAS, which keeps any lower limit."""
    global _share
    _share = min(cores, MOST_THREADS)
    num_threads.cache_clear()
    most = num_threads()
    for library in importlib.import_module("threadpoolctl").ThreadpoolController().lib_controllers:
        if (library.num_threads or 0) > most:
            library.set_num_threads(most)
    # SciPy's library may be loaded later.
    for variable in ("OMP_NUM_THREADS", *filter(_count_in, _BLAS_VARIABLES)):
        os.environ[variable] = str(min(_count_in(variable) or most, most))


def threads_up_to(most: int) -> int:
    return min(num_threads(), most)
