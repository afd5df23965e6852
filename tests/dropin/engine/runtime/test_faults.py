"""Interrupts, forks, threads, exits, memory and limits. The disk cache's faults are in test_disk_cache.py."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jiffy._engine.backends.cpu.native import functions, linking, memory
from jiffy._engine.trees.flattening import MAX_DEPTH

SCENARIOS = Path(__file__).parent / "faults" / "scenarios.py"
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    "name, threads",
    [
        ("ctrl_c", 2),
        pytest.param("ctrl_c_on_several_devices", 2, marks=on_linux),
        ("ctrl_c_while_compiling", 2),
        pytest.param("free_pages_are_gigabytes_apart", 1, marks=on_linux),
        ("spawned_workers", 2),
        pytest.param("fork_while_other_threads_work", 2, marks=forks),
        ("exit_while_threads_run_compiled_code", 2),
        ("exit_while_a_thread_compiles", 2),
        pytest.param("idle_workers_sleep", 32, marks=on_linux),
        ("threads_cannot_be_started", 6),
        pytest.param("address_space_cap", 2, marks=on_linux),
    ],
)
def test_a_process_survives(name, threads):
    environment = os.environ | {"JIFFY_NUM_THREADS": str(threads), "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    done = subprocess.run(
        [sys.executable, SCENARIOS, name], env=environment, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "survived\n", ""), done.stderr


def test_threads_trace_compile_and_call_at_once():
    shared = jax.jit(lambda x: (x * x).sum())
    together = threading.Barrier(4)

    def work(number):
        own = jax.jit(jax.grad(lambda x: number * (x**2).sum()))
        together.wait()
        for size in (3, 100, 200_000) * 5:
            x = jnp.full(size, float(number))
            assert shared(x) == size * number**2 and (own(x) == 2 * number**2).all()
            assert lax.fori_loop(0, 3, lambda _, v: v + number, 0) == 3 * number
            if number == 0 and size == 3:
                shared.clear_cache()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_an_exception_in_a_callback_leaves_a_loop_and_the_function_usable():
    def refuse_three(i):
        if i == 3:
            raise KeyError("three")
        return i

    count = jax.jit(lambda n: lax.fori_loop(0, n, lambda i, total: total + jax.pure_callback(refuse_three, i, i), 0))
    with pytest.raises(jax.errors.JaxRuntimeError, match="three"):
        count(10)
    assert count(3) == 3


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "compiled"])
def test_rank_and_size_have_limits(run):
    widest = run(lambda x: (x.reshape((1,) * 62 + (2, 3)).T + 1).sum(0))(jnp.ones(6))
    np.testing.assert_array_equal(widest.ravel(), [6, 6])
    with pytest.raises(ValueError, match="at most 64 axes"):
        run(lambda x: x.reshape((1,) * 65))(jnp.ones(1))
    with pytest.raises(MemoryError, match=r"at most 2\*\*58 elements"):
        run(lambda x: jnp.broadcast_to(x, (2**40, 2**40)).sum())(1.0)


def test_pytrees_pass_through_jit_up_to_their_limit_and_a_cycle_is_an_error():
    increment, tree, cycle = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree)), jnp.zeros(()), []
    cycle.append({"self": cycle})
    for _ in range(MAX_DEPTH - 2):  # The tuple of arguments and the pair (args, kwargs) are two levels.
        tree = [tree]
    assert jax.tree.leaves(increment(increment(increment(tree)))) == [3]
    for bad in ([tree], cycle):
        with pytest.raises(RecursionError, match=f"nested {MAX_DEPTH} deep.*cycle"):
            increment(bad)


def test_code_outlives_its_linkers_turn_and_the_linker_goes_with_its_code(monkeypatch):
    monkeypatch.setattr(linking, "_LIBRARIES_PER_LINKER", 1)
    functions.forget()
    first = jax.jit(lambda x: x + 1)
    first(1)
    linker = weakref.ref(linking._linker(next(linking._library_numbers) - 1))
    assert jax.jit(lambda x: x + 2)(1) == 3
    functions.forget()
    gc.collect()
    assert linker() is not None and first(1) == 2
    del first
    gc.collect()
    assert linker() is None


def test_the_pool_lets_go_of_sizes_that_are_no_longer_used(monkeypatch):
    monkeypatch.setattr(memory, "STALE_SECONDS", -1)
    blocks = [weakref.ref(memory.allocate((size,), np.uint8, size).base) for size in range(100_001, 100_005)]
    assert [block() is None for block in blocks] == [True, True, False, False]
