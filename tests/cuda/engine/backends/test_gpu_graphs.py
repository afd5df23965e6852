"""Graphs: replays, loops and branches that the card decides, and what may happen while one is being recorded."""

import gc
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from on_any_card import CPU, GPU, RUNTIME, SIMULATED, counted, cupy, only_simulated, stalled, stream_of

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cuda import actions
from jiffy._engine.backends.cuda.executable import llvm_text

X = np.linspace(0, 1, 17_000, dtype=np.float32)  # Too long for a loop to be one kernel.


def until(limit, step, start):
    """Takes `limit` steps, which only the card knows."""
    return lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, step(s[0], s[1])), (0, start))[1]


def leapfrog(_, pair):
    return pair[1], jnp.roll(pair[1], 1) - pair[0][::-1] / 2


def choose(i, y):
    return lax.switch(i % 3, [lambda y: y[::-1] + 1, lambda y: y, lambda y: y - y.mean()], y)


def with_products(x, n):
    return until(n, lambda _, y: jnp.tanh(y @ y.T @ y / 99), x.reshape(170, 100))


DECIDED_BY_THE_CARD = {
    "in place": lambda x, n: until(n, lambda _, y: y / 2 + y.mean(), x),
    "two buffers that swap": lambda x, n: until(n, lambda i, y: y[::-1] * 0.9 + i, x),
    "three that take turns": lambda x, n: until(n, leapfrog, (x, x * 2)),
    "products": with_products,
    "a branch in a while loop": lambda x, n: until(n, choose, x),
    "a branch in a counted loop": lambda x, n: lax.fori_loop(0, 25, lambda i, y: choose(i + n, y), x),
    "nested loops": lambda x, n: until(n, lambda i, y: until(i % 3, lambda j, z: jnp.roll(z, 1) + j, y), x),
    "a counted loop in a while loop": lambda x, n: until(
        n, lambda _, y: lax.fori_loop(0, 3, lambda _, z: z[::-1] + 1, y), x
    ),
}


def check_calls(function, lengths):
    """Gives how often the host waited during each call."""
    jitted, waits = jiffy.jit(lambda *args: function(*args)), []  # A function that has no code yet.
    for n in lengths:
        expected, args = jitted(*jiffy.device_put((X, n), CPU)), jiffy.device_put((X, n), GPU)
        with counted() as counts:
            results = jitted(*args)
        jiffy.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-4), results, expected)
        waits.append(counts["waits"])
        del results, args
    return waits


@pytest.mark.parametrize("function", DECIDED_BY_THE_CARD.values(), ids=DECIDED_BY_THE_CARD)
def test_the_host_does_not_wait_at_each_step(function):
    first, *_, last = check_calls(function, [30, 0, 1, 2, 13])
    assert first < 30 and last == 0


@pytest.mark.parametrize("name", ["two buffers that swap", "three that take turns", "nested loops"])
def test_large_buffers_swap_without_being_copied(name, monkeypatch):
    monkeypatch.setattr(actions, "MOST_COPIED_BYTES", 0)
    with counted() as counts:
        waits = check_calls(DECIDED_BY_THE_CARD[name], [12, 0, 1, 2, 3, 4, 41])
    assert name == "nested loops" or (waits[-1] <= 1 and counts["copied"] <= 7 * 4 * X.nbytes)


@only_simulated
@pytest.mark.parametrize("major, driver, waits", [(12, 12040, 0), (12, 12020, 14)])
def test_earlier_bindings_and_drivers(major, driver, waits, monkeypatch):
    monkeypatch.setattr(RUNTIME.driver, "MAJOR", major)
    monkeypatch.setattr(RUNTIME.driver, "DRIVER_VERSION", driver)
    monkeypatch.setattr(RUNTIME, "graphs", type(RUNTIME.graphs)(RUNTIME))
    assert check_calls(DECIDED_BY_THE_CARD["two buffers that swap"], [13] * 3)[-1] == waits


def test_a_callback_keeps_only_its_own_loop_on_the_host():
    def step(i, y):
        jiffy.debug.callback(lambda i: seen.append(int(i)), i)
        return until(20, lambda _, z: z[::-1] / 2 + i, y)

    seen = []
    assert check_calls(lambda x, n: until(n, step, x), [3, 3])[-1] < 20 and seen == [0, 1, 2] * 4


def several_launches():
    return jiffy.jit(lambda x: lax.fori_loop(0, 4, lambda _, y: y[::-1] + 1, x))


def replays_of_calls(count=4):
    function, x = several_launches(), jiffy.device_put(X)
    with counted() as counts:
        for _ in range(count):
            assert_allclose(function(x), X + 4, rtol=1e-6)
    return counts["replays"]


@only_simulated
def test_launches_on_addresses_seen_before_replay_as_a_graph():
    assert replays_of_calls() == 3
    with counted() as counts:
        jiffy.jit(lambda x: lax.fori_loop(0, 2048, lambda i, y: y[::-1] + 1, x))(X)
    assert 0 < counts["replays"] < 64


@only_simulated
def test_xlas_flag_turns_graphs_off(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")
    assert replays_of_calls() == 0


def while_recording(monkeypatch, action):
    def record(work, has_conditions):
        return original(lambda: (action(), work()), has_conditions)

    original = RUNTIME.graphs.record
    monkeypatch.setattr(RUNTIME.graphs, "record", record)
    monkeypatch.setattr(RUNTIME.graphs, "was_disturbed", False)


def test_code_that_dies_during_a_recording_is_unloaded_after_it(monkeypatch):
    dying, x = [several_launches()], jiffy.device_put(X)
    for _ in range(3):
        dying[0](x)
    dying.append(cycle := [dying[0], jnp.ones(5000) + 1])
    cycle.append(cycle)
    del cycle
    while_recording(monkeypatch, lambda: (dying.clear(), gc.collect()))
    with counted() as counts:
        replays = replays_of_calls()
    assert not dying and gc.isenabled() and (not SIMULATED or (replays == 3 and counts["unloads"]))


def test_code_outlives_its_function_until_its_work_is_done():
    x = jiffy.device_put(X)
    with stalled(stream_of(GPU)):
        y = several_launches()(x)
        gc.collect()
        assert_allclose(y + 0, X + 4, rtol=1e-6)


def test_a_thread_that_waits_for_the_whole_card_spoils_one_recording_at_most(monkeypatch):
    def other_thread():
        while asked.acquire() and not is_over:
            try:
                cupy.cuda.runtime.deviceSynchronize()
            except RuntimeError as error:
                errors.append(error)
            answered.release()

    asked, answered, errors, is_over = threading.Semaphore(0), threading.Semaphore(0), [], False
    while_recording(monkeypatch, lambda: (asked.release(), answered.acquire()))
    (thread := threading.Thread(target=other_thread)).start()
    try:
        with pytest.warns(UserWarning, match="one by one"):
            assert replays_of_calls() == replays_of_calls() == 0
    finally:
        is_over = True
        asked.release()
        thread.join()
    assert len(errors) == 1


@only_simulated
def test_nothing_is_recorded_beside_threads_that_might_be_using_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.cuda", SimpleNamespace(is_initialized=lambda: True))
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    assert replays_of_calls() == 0


@pytest.mark.parametrize("size", [(), (2,)])
def test_a_kernel_with_a_thousand_operands(size):
    values = np.arange(1000 * np.prod(size), dtype=np.float32).reshape(1000, *size)
    arrays, stack = jiffy.device_put(list(values)), jiffy.jit(jnp.stack)
    for _ in range(3):
        assert_array_equal(stack(arrays), values)


def test_sums_round_alike_on_every_run_if_asked_to(monkeypatch):
    def totals(values, ids):
        return jnp.zeros((16, 3)).at[ids].add(values)

    args = np.random.default_rng(0).normal(size=(20_000, 3)).astype(np.float32), np.arange(20_000) % 16
    assert "atomicrmw" in llvm_text(program := jiffy.make_jaxpr(totals)(*args))
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
    assert "atomicrmw" not in (text := llvm_text(program)) and "cmpxchg" not in text
    (result,) = {jiffy.jit(totals)(*args).tobytes() for _ in range(3)}
    assert_allclose(np.frombuffer(result, np.float32), totals(*jiffy.device_put(args, CPU)).ravel(), atol=1e-3)
