"""What a compiled loop calls now and then: it looks for Ctrl-C, and tells whoever is listening how far it has come."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jiffy._engine.base.source import Source
from jiffy._engine.base.system_threads import stop_if_interrupted

NO_LIMIT = -1


class Reading(NamedTuple):
    """The counter of one running loop."""

    source: Source | None
    value: int
    limit: int | None


# The last is called on the loop's thread with the loops that it is inside, outermost first, or with none as they end.
listeners: list[Callable[[Sequence[Reading]], None]] = []


def poll(sources: Sequence[Source | None], address: int) -> None:
    """At `address` are the value and the limit of each loop's counter."""
    stop_if_interrupted()
    for listener in listeners[-1:] if sources else ():
        words = (ctypes.c_int64 * (2 * len(sources))).from_address(address)
        listener(
            [
                Reading(s, n, None if limit == NO_LIMIT else limit)
                for s, n, limit in zip(sources, words[::2], words[1::2])
            ]
        )


def end(_: int) -> None:
    for listener in listeners[-1:]:
        listener(())
