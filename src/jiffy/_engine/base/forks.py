"""Holding `fork` back until no other thread is part-way through something that the child could never finish.

The child has only the thread that forked. A lock that another thread held stays held, and a module that another
thread was importing stays half made, with its lock held too.
"""

import _imp
import atexit

# These two take locks before a fork, which importing SciPy needs. Such hooks run in reverse order, so ours is first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from threading import get_ident
from types import FrameType
from typing import Any

# An import cannot end if it needs a module that the forking thread is itself importing.
SECONDS_FOR_IMPORTS = 60
_POLL_SECONDS = 0.001
_NEEDED_PACKAGES = {"jiffy", "jax", "numpy", "scipy", "llvmlite", "ml_dtypes"}

locks: list[AbstractContextManager[Any]] = []  # Held across a fork, in this order.
_resets: list[Callable[[], None]] = []
_held: dict[int, ExitStack] = {}  # By forking thread.
_inside: list[int] = []  # The threads that are in `undisturbed`.
_waiting: list[int] = []  # The threads that wait for those, and keep others out meanwhile.


def guarded_lock() -> threading.RLock:
    """A lock that a child never finds held by a thread that it lacks."""
    locks.append(lock := threading.RLock())
    return lock


def in_child(reset: Callable[[], None]) -> None:
    """Call this function in every forked child, to forget what belonged to the parent's other threads."""
    _resets.append(reset)


def undisturbed(function: Callable[..., Any], *args: Any) -> Any:
    """Make a call that a fork, and the interpreter's exit, wait for.

    At both, OpenBLAS waits for its threads to end, which they never do if they were at work.
    """
    thread = get_ident()
    while True:
        try:
            _inside.append(thread)
            if not _waiting or thread in _waiting:
                return function(*args)
        finally:
            _inside.remove(thread)
        time.sleep(_POLL_SECONDS)


def _keep_others_out() -> None:
    thread = get_ident()
    _waiting.append(thread)
    while set(_inside) - {thread}:
        time.sleep(_POLL_SECONDS)


def _imports_for_jiffy(frame: FrameType | None) -> bool:
    """Whether a thread is importing what jiffy needs. Other imports may never end: some run a whole program."""
    is_importing = False
    while frame is not None:
        if frame.f_code.co_name == "_find_and_load":
            is_importing = True
            if frame.f_locals.get("name", "").partition(".")[0] in _NEEDED_PACKAGES:
                return True
        elif is_importing and str(frame.f_globals.get("__name__")).startswith("jiffy."):
            return True
        frame = frame.f_back
    return False


def _others_import() -> bool:
    return any(
        [_imports_for_jiffy(top) for top in sys._current_frames().values() if top.f_code is not _others_import.__code__]
    )


def _before_fork() -> None:
    held, deadline = _held.setdefault(get_ident(), ExitStack()), time.monotonic() + SECONDS_FOR_IMPORTS
    while True:
        held.callback(_waiting.remove, get_ident())
        _keep_others_out()
        taken = list(map(held.enter_context, locks))
        _imp.acquire_lock()  # No import can start now.
        held.callback(_imp.release_lock)
        if (len(taken) == len(locks) and not _others_import()) or time.monotonic() > deadline:
            return
        held.close()  # The import may need any of them.
        time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    _held.pop(get_ident()).close()


def _in_child() -> None:
    _after_fork()
    _held.clear()
    _waiting.clear()
    _inside[:] = [thread for thread in _inside if thread == get_ident()]
    for reset in _resets:
        reset()


atexit.register(_keep_others_out)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
