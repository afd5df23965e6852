"""Asking one card's libraries whether they will do a job, and keeping their plans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from jiffy._engine.backends.cuda.libraries.cublaslt import Products
from jiffy._engine.backends.cuda.libraries.cudnn import Networks
from jiffy._engine.backends.cuda.libraries.jobs import (
    WORKSPACE_ALIGNMENT,
    Attend,
    Convolve,
    Declined,
    Factorise,
    Gemm,
    Job,
    Plan,
)
from jiffy._engine.backends.cuda.libraries.solvers import Solvers
from jiffy._engine.base import round_up

_OWNERS: dict[type[Job], Any] = {Gemm: Products, Convolve: Networks, Attend: Networks, Factorise: Solvers}


class Libraries:
    """Each library is opened when it is first needed. Plans are never dropped, since CUDA graphs may refer to them."""

    def __init__(self, runtime: Any) -> None:
        self._runtime = runtime
        self._opened: dict[Any, Any] = {}
        self._plans: dict[Job, Plan | str] = {}

    def _open(self, owner: Any) -> Any:
        if owner not in self._opened:
            try:
                self._opened[owner] = owner(self._runtime)
            except (ImportError, OSError, RuntimeError) as error:
                self._opened[owner] = f"{owner.needs} cannot be loaded ({error})"
        if isinstance(found := self._opened[owner], str):
            raise Declined(found)
        return found

    def _plan(self, job: Job) -> Plan:
        if job not in self._plans:
            with self._runtime.lock:
                try:
                    self._plans[job] = self._open(_OWNERS[type(job)]).plan(job)
                except Declined as reason:
                    self._plans[job] = str(reason)
        if isinstance(found := self._plans[job], str):
            raise Declined(found)
        return found

    def workspace_bytes(self, job: Job) -> int:
        return self._plan(job).workspace_bytes

    def runner(self, job: Job) -> Callable[[Sequence[int]], None]:
        """A function of the addresses of a call's operands and results."""
        run = self._plan(job).run
        return lambda addresses: run(addresses[:-1], round_up(addresses[-1], WORKSPACE_ALIGNMENT))


libraries_of = cache(Libraries)
