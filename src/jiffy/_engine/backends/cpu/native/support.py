"""Loads `support.ll`, and does the parts of its job that Python can: starting threads and wrapping programs."""

import ctypes
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.native import linking
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.backends.cpu.native.threads import MOST_THREADS, num_threads
from jiffy._engine.base import forks, round_up, system_threads
from jiffy._engine.base.c_api import address_of, immortal, python_api
from jiffy._engine.llvm import rare_maths

DATA_OFFSET = object.__basicsize__  # Where a NumPy array object keeps the address of its elements.
SHARES_PER_THREAD = 8  # Enough that a thread which starts late, or is descheduled, delays little.
SPINS_BEFORE_SLEEP = 5000  # About 0.1 ms: longer than the Python between two calls, too short to show as load.
THREAD_NUMBER_FIELD = -8  # Just before its scratch memory, each thread has its number. The caller's is 0.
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
_FOR_PROGRAMS = ("jiffy_call_host", "jiffy_parallel", "jiffy_copy", "jiffy_enter_lapack", "jiffy_leave_lapack")
_FOR_PYTHON = ("enter", "run_kernel", "work_forever", "set_workers", "forget_workers", "close_lapack", "open_lapack")


def support_text(is_x86: bool) -> str:
    flush_bits = 0x8040 if is_x86 else 1 << 24  # Treat subnormals as zero, going in and coming out.
    values = {
        "data_offset": DATA_OFFSET,
        "flush_bits": flush_bits,
        "ordinary_mask": ~flush_bits,
        "most_threads": MOST_THREADS,
        "shares_per_thread": SHARES_PER_THREAD,
        "spins_before_sleep": SPINS_BEFORE_SLEEP,
    }
    with open(os.path.join(os.path.dirname(__file__), "support.ll"), encoding="utf-8") as file:
        return re.sub(r"\$(\w+)", lambda found: str(values.get(found[1], "")), file.read()) + (_X86 if is_x86 else _ARM)


@cache
def _library() -> Any:
    text = support_text(processor().is_x86)
    imports = {name: address_of(getattr(ctypes.pythonapi, name)) for name in re.findall(r"declare \w+ @(Py\w+)", text)}
    system: Any = ctypes
    yielding = system.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    imports["yield_processor"] = address_of(yielding)
    library = immortal(linking.load(text, 0, _FOR_PYTHON + _FOR_PROGRAMS, imports))
    forks.locks.append(_LapackClosed(library))
    return library


class _LapackClosed:
    """A lock that waits for the programs that are inside LAPACK, and keeps others out."""

    def __init__(self, library: Any) -> None:
        self._close, self._open = (ctypes.CFUNCTYPE(None)(library[f"{verb}_lapack"]) for verb in ("close", "open"))

    def __enter__(self) -> None:
        self._close()

    def __exit__(self, *exception: object) -> None:
        self._open()


def symbols() -> dict[str, int]:
    """What programs link against."""
    return {name: _library()[name] for name in _FOR_PROGRAMS}


@cache
def kernel_runner() -> Callable[[int, int, int, int], None]:
    """A function of a kernel's address, its buffers, its steps and its scratch memory. It releases the GIL."""
    address = ctypes.c_void_p
    return ctypes.CFUNCTYPE(None, address, address, ctypes.c_int64, address)(_library()["run_kernel"])


@cache
def _method_definition() -> Any:
    name = immortal(ctypes.create_string_buffer(b"compiled program"))
    return immortal((ctypes.c_void_p * 4)(ctypes.addressof(name), _library()["enter"], _METH_FASTCALL, None))


def as_builtin(table: np.ndarray) -> Callable[..., Any]:
    """A function of NumPy arrays that runs the program described by `table`, at the cost of a C builtin."""
    new_function = python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new_function(ctypes.addressof(_method_definition()), table, None)


_pool_lock = threading.RLock()
_pool_is_wanted = _pool_started = False
worker_names: dict[int, str] = {}  # By thread identifier.


def _start_worker(number: int) -> None:
    line = CpuTarget.line_bytes
    lock, scratch = (
        python_api("PyThread_allocate_lock", ctypes.c_void_p)(),
        np.empty(CpuTarget.scratch_bytes + 2 * line, np.uint8),
    )
    python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
    start = round_up(immortal(scratch).ctypes.data, line) + line
    ctypes.c_int64.from_address(start + THREAD_NUMBER_FIELD).value = number + 1
    words = np.array([number, lock, start], np.uint64)
    thread = system_threads.start(_library()["work_forever"], immortal(words).ctypes.data)
    worker_names[thread] = f"jiffy worker {number + 1}"


def start_pool(_: object = None) -> None:
    """Workers are bare threads that never enter Python, so they hold no GIL and do not delay exit."""
    global _pool_is_wanted, _pool_started
    with _pool_lock:
        if _pool_started:
            return
        set_workers, count = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(_library()["set_workers"]), num_threads() - 1
        _pool_is_wanted = _pool_started = True
        set_workers(0)
        # Under a limit on threads or memory there are fewer workers, which changes no result.
        with suppress(RuntimeError, MemoryError):
            for number in range(count):
                _start_worker(number)
                set_workers(number + 1)


def most_threads() -> int:
    """How many threads may take part in the next call."""
    return max(len(worker_names) + 1, num_threads())


def _forget_pool() -> None:
    """A child may never compute, or may first pin itself to some cores, so its pool waits for a lengthy call."""
    global _pool_started, _pool_lock
    _pool_lock = threading.RLock()
    worker_names.clear()
    _pool_started = False
    if _library.cache_info().currsize:
        starter = id(start_pool) if _pool_is_wanted else None
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(_library()["forget_workers"])(starter)


forks.in_child(_forget_pool)


@cache
def rare_symbols() -> dict[str, int]:
    """The circular functions for the CPU, which are compiled once for the programs that need them."""
    text = "\n".join(rare_maths.definitions("tan")).replace("internal double @rare_", "double @rare_")
    text = text if processor().target.has_fma else text.replace("@llvm.fma.", "@llvm.fmuladd.")
    names = [f"rare_{name}" for name in rare_maths.CIRCULAR]
    library = immortal(linking.load(re.sub(r" #0| addrspace\(1\)", "", text), 0, names, {}))
    return {name: library[name] for name in names}
