"""Arrays whose contents are computed when they are first needed."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from jiffy._engine.base import forks
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import ConcreteArray, DeletedArray

LARGE = 1 << 17  # In elements. NumPy's pass over fewer takes little longer than noting the operation down.

_slot = vars(ConcreteArray)["_value"]
_lock = forks.guarded_lock()  # Held while an array changes its class.


class Work(Protocol):
    def run(self, *known: tuple[int, DeferredArray]) -> None:
        """Fill all the arrays that still wait for it. It has lost sight of any that a finaliser is looking at."""

    def array(self, number: int, aval: ShapedArray) -> DeferredArray:
        """A new array for one of its values."""


class DeferredArray(ConcreteArray):
    """`_pending` is the work that it waits for, and its number there. Once filled, it is a plain `ConcreteArray`."""

    __slots__ = ()
    _pending: Any

    def __init__(self, aval: ShapedArray, work: Work, number: int) -> None:
        self.aval, self._pending = aval, (work, number)

    @property
    def _value(self) -> np.ndarray:  # type: ignore[override]
        if pending := self._pending:
            pending[0].run((pending[1], self))
        return self._value

    def block_until_ready(self) -> ConcreteArray:
        _ = self._value
        return self

    def is_ready(self) -> bool:
        """Nothing else would start the work, and a program may be waiting for this to be true."""
        return self.block_until_ready() is self

    def delete(self) -> None:
        with _lock:
            if type(self) is not DeferredArray:
                return self.delete()
            self.__class__, self._pending = DeletedArray, None  # type: ignore[assignment]

    def __copy__(self) -> ConcreteArray:
        pending = self._pending
        return pending[0].array(pending[1], self.aval) if pending else self.__copy__()


def fill(array: ConcreteArray, value: np.ndarray) -> None:
    """Unless another thread has filled or deleted it."""
    with _lock:
        if type(array) is DeferredArray:
            _slot.__set__(array, value)
            array.__class__, array._pending = ConcreteArray, None  # type: ignore[assignment]
