"""Loads `runtime.ll`, and does the parts of its job that Python can: starting threads and wrapping programs."""

from __future__ import annotations

import _thread
import ctypes
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu import linking
from jiffy._engine.backends.cpu.host import SCRATCH_BYTES, processor
from jiffy._engine.backends.cpu.threads import MOST_THREADS, num_threads

DATA_OFFSET = object.__basicsize__  # Where a NumPy array object keeps the address of its elements.
SHARES_PER_THREAD = 8  # Enough that a thread which starts late, or is descheduled, delays little.
SPINS_BEFORE_SLEEP = 5000  # About 0.1 ms: longer than the Python between two calls, too short to show as load.
_METH_FASTCALL = 0x80

_X86 = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
declare void @llvm.x86.sse2.pause()
define internal i64 @float_mode() {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %narrow = load i32, ptr %slot
  %mode = zext i32 %narrow to i64
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) {
  %slot = alloca i32
  %narrow = trunc i64 %mode to i32
  store i32 %narrow, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
define internal void @relax() {
  call void @llvm.x86.sse2.pause()
  ret void
}
"""
_ARM = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
declare void @llvm.aarch64.isb(i32)
define internal i64 @float_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
define internal void @relax() {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
"""
_FOR_PROGRAMS = ("jiffy_call_host", "jiffy_parallel", "jiffy_copy")


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def runtime_text(is_x86: bool) -> str:
    flush_bits = 0x8040 if is_x86 else 1 << 24  # Treat subnormals as zero, going in and coming out.
    values = {
        "data_offset": DATA_OFFSET,
        "flush_bits": flush_bits,
        "ordinary_mask": ~flush_bits,
        "most_threads": MOST_THREADS,
        "shares_per_thread": SHARES_PER_THREAD,
        "spins_before_sleep": SPINS_BEFORE_SLEEP,
    }
    with open(os.path.join(os.path.dirname(__file__), "runtime.ll"), encoding="utf-8") as file:
        return re.sub(r"\$(\w+)", lambda found: str(values.get(found[1], "")), file.read()) + (_X86 if is_x86 else _ARM)


@cache
def _library() -> Any:
    text = runtime_text(processor().is_x86)
    imports = {name: _address(getattr(ctypes.pythonapi, name)) for name in re.findall(r"declare \w+ @(Py\w+)", text)}
    system: Any = ctypes
    yielding = system.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    exports = ("enter", "work_forever", "set_workers", "forget_workers", *_FOR_PROGRAMS)
    library = linking.immortal(linking.load(text, 0, exports, imports | {"yield_processor": _address(yielding)}))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_restart_pool)
    return library


def symbols() -> dict[str, int]:
    """What programs link against."""
    return {name: _library()[name] for name in _FOR_PROGRAMS}


@cache
def _method_definition() -> Any:
    name = linking.immortal(ctypes.create_string_buffer(b"compiled program"))
    return linking.immortal((ctypes.c_void_p * 4)(ctypes.addressof(name), _library()["enter"], _METH_FASTCALL, None))


def as_builtin(table: np.ndarray) -> Callable[..., Any]:
    """A function of NumPy arrays that runs the program described by `table`, at the cost of a C builtin."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(_method_definition()), table, None)


_pool_lock = threading.Lock()
_pool_started = False
worker_names: dict[int, str] = {}  # By thread identifier.


def start_pool() -> None:
    """Workers are bare threads that never return to Python, so they hold no GIL and do not delay exit."""
    global _pool_started
    with _pool_lock:
        if _pool_started:
            return
        _pool_started, library = True, _library()
        work = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(library["work_forever"])
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
            ("PyThread_acquire_lock", ctypes.pythonapi)
        )
        set_workers = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(library["set_workers"])
        # Under a limit on threads or memory there are fewer workers, which changes no result.
        with suppress(RuntimeError, MemoryError):
            for number in range(num_threads() - 1):
                lock, scratch = new_lock(), linking.immortal(np.empty(SCRATCH_BYTES + 64, np.uint8))
                acquire(lock, 1)
                thread = _thread.start_new_thread(work, (number, lock, -(-scratch.ctypes.data // 64) * 64))
                worker_names[thread] = f"jiffy worker {number + 1}"
                set_workers(number + 1)


def _restart_pool() -> None:
    global _pool_lock, _pool_started
    ctypes.PYFUNCTYPE(None)(_library()["forget_workers"])()
    was_started, _pool_lock, _pool_started = _pool_started, threading.Lock(), False
    if was_started:
        start_pool()
