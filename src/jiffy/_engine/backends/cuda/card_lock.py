"""Taking turns at a card's stream."""

import sys
import threading
from typing import Any


class CardLock:
    """Inside it the card is the thread's current one, and no other thread queues work there. It can be nested.

    The card is tidied on the way out, which is the one time when no graph can be being recorded.
    """

    def __init__(self, card: Any) -> None:
        self._card, self._mutex = card, threading.RLock()
        self._before: list[int] = []

    def __enter__(self) -> None:
        self._mutex.acquire()
        try:
            self._before.append(self._card.select())
        except BaseException:
            self._mutex.release()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            if len(self._before) == 1:
                self._card.tidy()
        finally:
            before = self._before.pop()
            self._mutex.release()
            self._card.unselect(before)

    def tidy_if_free(self) -> None:
        """If it is not, its holder will."""
        if not (self._card.is_lost or sys.is_finalizing()) and self._mutex.acquire(blocking=False):
            try:
                with self:
                    pass
            finally:
                self._mutex.release()
