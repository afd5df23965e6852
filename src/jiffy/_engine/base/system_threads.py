"""Threads of the operating system, with a stack of a known size.

They come from Python's C interface, because gevent and eventlet turn those of `threading` and `_thread` into
coroutines. The stack that a thread gets by default may be small: it is 2 MiB under `ulimit -s unlimited`, and
whatever the program last gave to `threading.stack_size`.
"""

from __future__ import annotations

import contextvars
import ctypes
import sys
import threading
from _queue import SimpleQueue  # The one in `queue` is replaced too.
from collections.abc import Callable
from functools import partial
from typing import Any

from jiffy._engine.base import forks
from jiffy._engine.base.c_api import address_of, immortal, python_api

STACK_BYTES = 8 << 20
# OpenBLAS's threaded LU takes about half a megabyte at each level of its recursion, and has up to eight.
AMPLE_STACK_BYTES = 6 << 20


def start(function: int, argument: int) -> int:
    """Call the C function at this address on a new thread, which does not delay exit. Gives its identifier."""
    set_size = python_api("PyThread_set_stacksize", ctypes.c_int, ctypes.c_size_t)
    begin = python_api("PyThread_start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
    turn = _turn.get()
    try:
        size = python_api("PyThread_get_stacksize", ctypes.c_size_t)()
        try:
            set_size(max(size, STACK_BYTES))
            thread = begin(function, argument)
        finally:
            set_size(size)
    finally:
        _turn.put(turn)
    if thread == ctypes.c_ulong(-1).value:
        raise RuntimeError("The system would not start another thread.")
    return thread


def _reset() -> None:
    """A forked child has none of its parent's threads."""
    global _turn, _idle
    _turn, _idle = SimpleQueue(), []
    _turn.put(None)


_turn: SimpleQueue[None]  # A lock, since the size of new stacks is the whole process's.
_idle: list[SimpleQueue[Task]]  # The inboxes of the threads that have nothing to do.
_reset()
forks.in_child(_reset)


@immortal
@ctypes.CFUNCTYPE(None, ctypes.py_object)
def _serve(inbox: SimpleQueue[Task]) -> None:
    while True:
        inbox.get()._run(inbox)


class Task:
    """A call that runs on another thread. One is started whenever none is idle."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = partial(contextvars.copy_context().run, function, *args)
        self._value: Any = None
        self._error: BaseException | None = None
        self.is_done = self.is_interrupted = False
        self._signal: SimpleQueue[None] = SimpleQueue()
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = immortal(SimpleQueue())
            start(address_of(_serve), id(inbox))
        inbox.put(self)

    def _run(self, inbox: SimpleQueue[Task]) -> None:
        _this_thread.task = self
        try:
            self._value = self._call()
        except BaseException as error:
            self._error = error
        _this_thread.task, self.is_done = None, True
        _idle.append(inbox)
        self._signal.put(None)

    def wait(self) -> None:
        if not self.is_done:
            self._signal.get()

    def result(self) -> Any:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value


def stop_if_interrupted() -> None:
    """Compiled loops call this now and then. On the main thread, entering any Python code runs the signal handlers."""
    if (task := getattr(_this_thread, "task", None)) is not None and task.is_interrupted:
        raise KeyboardInterrupt


def _stack_bytes() -> int:
    """The size of this thread's stack. Only Linux is asked: elsewhere Python chooses a large one."""
    if sys.platform != "linux":
        return STACK_BYTES
    c, attributes, size = ctypes.CDLL(None), (ctypes.c_uint64 * 16)(), ctypes.c_size_t()
    c.pthread_self.restype = ctypes.c_void_p
    if c.pthread_getattr_np(ctypes.c_void_p(c.pthread_self()), attributes) == 0:
        c.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        c.pthread_attr_destroy(attributes)
    return size.value


_this_thread = threading.local()


def on_ample_stack(function: Callable[..., Any], *args: Any) -> Any:
    """Make a call that needs a deep stack: on this thread if it has one, and otherwise on another."""
    if not hasattr(_this_thread, "has_room"):
        _this_thread.has_room = _stack_bytes() >= AMPLE_STACK_BYTES
    if _this_thread.has_room:
        return function(*args)
    task = Task(function, *args)
    try:
        return task.result()
    finally:
        task.wait()  # After Ctrl-C too, since it may be writing to the caller's memory.
