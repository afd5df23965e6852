"""What a process's part of a program exchanges with the others of a `Line`. Between GPUs, NCCL does it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.core import Primitive, ShapedArray
from jiffy._engine.core.tracing import Effect
from jiffy._engine.primitives.calls.control import stacked
from jiffy._engine.topology.devices import roster
from jiffy._engine.topology.mesh import Line


class Exchange(Primitive):
    """As an effect it is never dropped or moved, so every process makes the same exchanges in the same order.

    `method` names the job's way of making it.
    """

    _effects = frozenset([Effect()])

    def __init__(self, name: str, method: str, typed: Callable[..., ShapedArray]) -> None:
        super().__init__(name)
        self.method, self.typed = method, typed

    def effects(self, *avals: Any, **_: Any) -> frozenset[Any]:
        return self._effects

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return self.typed(avals[0], params["line"])

    def evaluate(self, x: np.ndarray, **params: Any) -> np.ndarray:
        return getattr(roster.job, self.method)(x, **params)


def _unchanged(aval: ShapedArray, line: Line) -> ShapedArray:
    return aval


all_gather_p = Exchange("all_gather", "gather", lambda aval, line: stacked(aval, line.pieces))
all_reduce_p = Exchange("all_reduce", "total", _unchanged)
reduce_scatter_p = Exchange("reduce_scatter", "total_of_own_row", lambda aval, line: aval.update(aval.shape[1:]))
# Both move rows along `Routes`. They have a name each for the sake of `explain`.
all_to_all_p, ppermute_p = (Exchange(name, "send_rows", _unchanged) for name in ("all_to_all", "ppermute"))
