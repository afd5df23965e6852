"""Faults that need a process of their own. `python scenarios.py NAME` injects one, and should print "survived".

A scenario that goes wrong may hang, so test_faults.py runs each with a time limit.
"""

import ctypes
import gc
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jiffy
from jiffy._engine.base import system_threads

THREADED = 1 << 18  # Enough elements for a kernel to be shared out.


def compute(number):
    """Compile a threaded program that is particular to `number`, and check its answer."""
    x = np.linspace(0, 1, THREADED, dtype="f")
    np.testing.assert_allclose(jax.jit(lambda x: jnp.sin(x) + number)(x), np.sin(x) + number, rtol=1e-5, atol=1e-6)
    return number


def raises(kind, function, *args):
    try:
        function(*args)
    except kind:
        return True
    return False


def endless(step, started):
    """A loop that never ends. It calls `started` once it is running as compiled code."""

    def loop(x):
        jax.debug.callback(started)
        return lax.while_loop(lambda s: s[0] != 1, lambda s: (s[0] + 2, step(s[1])), (0, x))[1]

    return loop


def press_ctrl_c_soon():
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()


def ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def repeated(step):
        return lambda x: lax.scan(lambda x, _: (step(x), None), x, length=2**31 - 1)[0]

    steps = {
        "scalar": (jnp.cos, 1.0),
        "threaded": (jnp.cos, jnp.ones(THREADED)),
        "nested scans": (repeated(repeated(jnp.cos)), jnp.ones(3)),
        "branch": (lambda x: lax.cond(x > 0, repeated(jnp.cos), jnp.sin, x), 1.0),
        "lapack": (jnp.linalg.inv, jnp.eye(40)),
    }
    for name, (step, start) in steps.items():
        assert raises(KeyboardInterrupt, jax.jit(endless(step, press_ctrl_c_soon)), start), name
        assert np.float32(1e-40) * np.float32(1) > 0, "subnormals are still flushed"
    donated = jnp.ones(1000)
    assert raises(KeyboardInterrupt, jax.jit(endless(jnp.cos, press_ctrl_c_soon), donate_argnums=0), donated)
    assert donated.is_deleted(), "a half-written array can still be read"
    compute(1)


def ctrl_c_on_several_devices():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    jax.config.update("jax_num_cpu_devices", 3)
    count_up = jax.pmap(lambda x: lax.while_loop(lambda x: x != 0, lambda x: x * 0.5 + 1, x))
    count_up(jnp.zeros(3))
    for start in ([1.0, 1, 1], [0.0, 1, 1]):  # In the second, this thread is only waiting for the others.
        threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        assert raises(KeyboardInterrupt, count_up, jnp.array(start))
        assert len(system_threads._idle) == 2, "a device is still running"


def free_pages_are_gigabytes_apart():
    """A function and its constant are in two sections, which must not be put in two such pages."""
    from jiffy._engine.backends.cpu.native import generation, linking

    def reserve(nbytes):
        return mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, prot=0)

    code = generation.generate_code("define float @f(float %x) {\n%y = fadd float %x, 3.125\nret float %y\n}", 2)
    libraries = [linking.link(code, ["f"], {})]
    pages, _, _more = [reserve(4096) for _ in range(20_000)], reserve(8 << 30), [reserve(4096) for _ in range(20_000)]
    for n in range(60):
        for k in range(1 + n % 3):
            pages[10 + 20 * n + 2 * k].close()
        libraries.append(linking.link(code, ["f"], {}))
        assert ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(libraries[-1]["f"])(1) == 4.125


def ctrl_c_while_compiling():
    from jiffy._engine.backends.cpu.native.generation import Unit

    def interrupted(unit):
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.05)  # So that the helpers leave some batches to the caller.
        generate(unit)

    def many_kernels(x):
        return sum(jnp.sin(jnp.full(5000 + n, x) ** n).max() * 0 for n in range(1, 40)) + x * 3.125

    signal.signal(signal.SIGINT, signal.default_int_handler)
    generate, Unit.generate, triple = Unit.generate, interrupted, jax.jit(lambda x: many_kernels(x / 8) * 8)
    with jiffy._engine.base.config.disk_cache(False):
        assert raises(KeyboardInterrupt, triple, 8.0)
    Unit.generate = generate
    assert ThreadPoolExecutor().submit(triple, 8.0).result() == 25


def spawned_workers():
    compute(0)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        assert pool.map(compute, range(4)) == [0, 1, 2, 3]


def in_a_forked_child(number):
    child = os.fork()
    if not child:
        signal.alarm(60)
        with jax.numpy_rank_promotion("raise"):
            os._exit(compute(number) != number or not gc.isenabled())
    assert os.waitpid(child, 0)[1] == 0


def fork_while_other_threads_work():
    from llvmlite import binding as llvm

    compute(0)
    running, in_llvm = threading.Event(), threading.Event()
    threading.Thread(target=jax.jit(endless(jnp.cos, running.set)), args=[jnp.ones(THREADED)], daemon=True).start()
    running.wait()
    in_a_forked_child(1)

    def linger():  # So that the fork comes while a compilation is inside LLVM.
        if not in_llvm.is_set():
            in_llvm.set()
            time.sleep(0.3)

    llvm.ffi.register_lock_callback(linger, lambda: None)
    compiling = ThreadPoolExecutor().submit(compute, 2)
    in_llvm.wait()
    in_a_forked_child(3)
    assert compiling.result() == 2


def exit_while_threads_run_compiled_code():
    """That the main thread gets to its end at all shows that compiled code releases the GIL."""

    def calling_back(x):
        return jax.pure_callback(lambda x: x, x, x)

    for step, start in ((jnp.cos, 1.0), (jnp.cos, jnp.ones(THREADED)), (calling_back, jnp.ones(3))):
        running = threading.Event()
        threading.Thread(target=jax.jit(endless(step, running.set)), args=[start], daemon=True).start()
        running.wait()
    compute(1)


def exit_while_a_thread_compiles():
    compiled_one = threading.Event()

    def keep_compiling():
        for number in range(10**6):
            compute(number + 0.5)
            compiled_one.set()

    threading.Thread(target=keep_compiling, daemon=True).start()
    compiled_one.wait()


def idle_workers_sleep():
    """Run with many more threads than cores."""

    def activity():
        """The state and the CPU time of every other thread."""
        others = [task for task in Path("/proc/self/task").iterdir() if int(task.name) != os.getpid()]
        fields = [(task / "stat").read_text().rpartition(")")[2].split() for task in others]
        return [(each[0], each[11], each[12]) for each in fields]

    for _ in range(20):
        compute(1)
    while any(state != "S" for state, *_ in activity()):
        time.sleep(0.02)
    before = activity()
    time.sleep(0.3)
    assert len(before) >= jiffy.num_threads() - 1 and activity() == before


def threads_cannot_be_started():
    from jiffy._engine.base import system_threads

    start, started = system_threads.start, []

    def start_only_two(*args):
        if len(started) == 2:
            raise RuntimeError("can't start new thread")
        started.append(start(*args))
        return started[-1]

    system_threads.start = start_only_two
    compute(1)
    assert len(started) == 2


def address_space_cap():
    import resource

    def leave_room_for(count):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + count, resource.getrlimit(resource.RLIMIT_AS)[1]))

    def filled(megabytes):
        return jax.jit(lambda x: jnp.full(megabytes << 18, x))

    def sorts(x):
        return jnp.sort(jnp.sin(jnp.arange(1 << 28) * x))[0]

    def long_program(x):
        for n in range(150):
            x = jnp.tanh(x @ x) + n
        return x

    compute(1)
    leave_room_for(200 << 20)
    assert raises(MemoryError, filled(1000), 1.0), "a result"
    assert raises(MemoryError, jax.jit(sorts), 1.0), "a temporary"
    assert raises(MemoryError, lambda: np.asarray(jnp.arange(1 << 28) + 1)), "eager mode"

    lowered = jax.jit(long_program).lower(jnp.ones((24, 24)))
    ballast = []
    while not raises(MemoryError, lambda: ballast.append(np.empty(1 << 20, np.uint8))):
        pass
    del ballast[-6:]
    assert raises(MemoryError, lowered.compile), "LLVM"
    ballast.clear()

    leave_room_for(200 << 20)  # Again, because malloc reserves a new arena after a failure.
    assert filled(60)(1.0)[-1] == 1 and filled(160)(2.0)[-1] == 2, "an idle block stood in the way"
    compute(2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("survived")
