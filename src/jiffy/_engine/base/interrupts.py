"""Putting Ctrl-C off while stopping would lose data."""

import _signal  # type: ignore[import-not-found]
import threading
from typing import Any

from jiffy._engine.base.source import log


class HeldInterrupt:
    """A context at whose end the first Ctrl-C takes effect. A second one does so at once.

    It uses `_signal`, since `signal`'s conversions to enums take longer than a small call does.
    """

    __slots__ = ("_notice", "_handler", "_held")

    def __init__(self, notice: str) -> None:
        self._notice, self._held = notice, ()

    def __enter__(self) -> None:
        self._handler = _signal.getsignal(_signal.SIGINT)
        if callable(self._handler) and threading.current_thread() is threading.main_thread():
            _signal.signal(_signal.SIGINT, self._hold)
        else:
            self._handler = None

    def _hold(self, *arguments: Any) -> None:
        if self._held:
            self._held = ()
            self._handler(*arguments)
        else:
            self._held = arguments
            log(self._notice)

    def __exit__(self, *error: Any) -> None:
        if self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            if self._held:
                self._handler(*self._held)
