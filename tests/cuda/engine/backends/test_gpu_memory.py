"""The pool, JAX's settings for it, and donation."""

import gc
import random
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from on_any_card import CPU, GPU, RUNTIME, counted, cupy, only_real, only_simulated

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

MB = 1 << 20


@pytest.fixture
def new_runtime(monkeypatch):
    """The same card with a pool of its own, which reads the environment again."""

    @contextmanager
    def make(limit=None, **environment):
        if limit:
            environment["XLA_CLIENT_MEM_FRACTION"] = str(limit / cupy.cuda.runtime.memGetInfo()[1])
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with (runtime := type(RUNTIME)(0)).lock:
            yield runtime
            runtime.pool.shrink()

    return make


def test_blocks_never_overlap_and_everything_comes_back(new_runtime):
    rng, live = random.Random(0), []
    with new_runtime(256 * MB) as runtime:
        for _ in range(2000):
            if len(live) < rng.randrange(40):
                live.append(runtime.pool.allocate(int(2 ** rng.uniform(0, 22))))
            elif live:
                live.pop(rng.randrange(len(live)))
            spans = sorted((block.ptr, block.ptr + block.nbytes) for block in live)
            assert all(a[1] <= b[0] and not b[0] % 256 for a, b in zip(spans, spans[1:]))
        assert runtime.memory_stats()["bytes_in_use"] == sum(block.nbytes for block in live)
        live.clear()
        runtime.pool.shrink()
        assert runtime.memory_stats()["pool_bytes"] == 0


@pytest.mark.parametrize("kept_bytes", [4, 10 * MB])
def test_a_small_result_does_not_pin_a_large_block(new_runtime, kept_bytes):
    with new_runtime(100 * MB) as runtime:
        runtime.pool.allocate(45 * MB)
        kept = runtime.pool.allocate(kept_bytes)
        assert runtime.pool.allocate(60 * MB).ptr != kept.ptr


def test_the_libraries_and_the_arrays_reclaim_from_each_other(new_runtime):
    with new_runtime(100 * MB) as runtime:
        runtime.pool.allocate(70 * MB)
        with runtime.namespace():
            workspace = cupy.cuda.alloc(80 * MB)
        assert runtime.memory_stats()["bytes_in_use"] == 80 * MB
        del workspace
        assert runtime.pool.allocate(90 * MB).nbytes == 90 * MB


@only_simulated
def test_plans_give_up_their_workspaces_and_a_swallowed_refusal_is_raised(new_runtime):
    with new_runtime(100 * MB) as runtime:
        with runtime.namespace():
            cupy.plans.append(cupy.cuda.alloc(60 * MB))
        assert runtime.pool.allocate(70 * MB) and not cupy.plans
        with pytest.raises(MemoryError, match="GPU"), runtime.namespace():
            with pytest.raises(MemoryError):
                cupy.cuda.alloc(200 * MB)


def test_a_preallocated_pool_serves_every_stream(new_runtime):
    with new_runtime(64 * MB, XLA_PYTHON_CLIENT_PREALLOCATE="true") as runtime:
        held = runtime.memory_stats()["pool_bytes"]
        with cupy.cuda.Stream():
            first = runtime.allocate(MB)
        with runtime.namespace():
            second = cupy.cuda.alloc(30 * MB)
        assert runtime.memory_stats()["pool_bytes"] == held > 63 * MB and first.ptr != second.ptr


@pytest.mark.alone
def test_the_platform_allocator_gives_memory_back_at_once(new_runtime):
    with new_runtime(XLA_PYTHON_CLIENT_ALLOCATOR="platform") as runtime:
        block = runtime.allocate(512 * MB)
    before = cupy.cuda.runtime.memGetInfo()[0]
    del block
    assert cupy.cuda.runtime.memGetInfo()[0] - before >= 512 * MB


@pytest.mark.parametrize(
    "environment",
    [
        {"XLA_CLIENT_MEM_FRACTION": "1.5"},
        {"XLA_CLIENT_MEM_FRACTION": ".5", "XLA_PYTHON_CLIENT_MEM_FRACTION": ".4"},
        {"XLA_PYTHON_CLIENT_ALLOCATOR": "mine"},
    ],
)
def test_bad_settings_are_named(new_runtime, environment):
    with pytest.raises(ValueError, match=next(iter(environment))), new_runtime(**environment):
        pass


@only_real
@pytest.mark.alone
@pytest.mark.parametrize("function", [lambda x: jnp.fft.fft(x)[0, 0].real / 1024, lambda x: jnp.sort(x.ravel())[0]])
def test_what_the_pool_has_cached_is_free_for_cufft_and_thrust(function):
    x = jnp.ones((2**17, 1024))
    with RUNTIME.lock:
        RUNTIME.allocate(cupy.cuda.runtime.memGetInfo()[0] - 1024 * MB)
    assert function(x) == 1
    with RUNTIME.lock:
        RUNTIME.pool.shrink()


@only_real
@pytest.mark.alone
def test_more_transforms_than_32_bits_can_count():
    if cupy.cuda.runtime.memGetInfo()[0] < 60_000 * MB:
        pytest.skip("needs 60 GB")
    y = jnp.fft.fft(jnp.ones((2**21 + 8, 1024), "complex64"))
    assert complex(y[0, 0]) == complex(y[-1, 0]) == 1024
    del y
    with RUNTIME.lock:
        RUNTIME.pool.shrink()


def adam(state, g):
    p, m, v = state
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return p - m / (jnp.sqrt(jnp.abs(v)) + 1), m, v


def train(state, x):
    return adam(state, jiffy.grad(lambda w: jnp.tanh(x @ w @ w.T).sum())(state[0] / 30))


# With how many of the results take no new memory.
DONATING = {
    "an optimiser": (adam, 3),
    "a training step": (train, 3),
    "results that cross": (lambda s, g: (s[1] + s[0], s[0] * s[2], s[1] - g), 3),
    "an update": (lambda s, g: tuple(x.at[3].add(g[0]) for x in s), 3),
    "a loop": (lambda s, g: lax.fori_loop(0, 3, lambda _, s: adam(s, g), s), 3),
    "a reversal": (lambda s, g: (s[0][::-1] + g, *s[1:]), 2),
    "rows that threads share": (lambda s, g: (jiffy.nn.softmax(s[0]), s[1][:, ::-1] - s[1].mean(1)[:, None], s[2]), 1),
}


@pytest.mark.parametrize("shape", [(32, 32), (301, 67), (512, 128)], ids=str)
@pytest.mark.parametrize("function, reused", DONATING.values(), ids=DONATING)
def test_results_take_donated_memory(function, reused, shape):
    *state, g = np.random.default_rng(0).standard_normal((4, shape[0], shape[1]), np.float32)
    g = g.T if function is train else g
    step, expected, state = jiffy.jit(function, donate_argnums=0), jiffy.device_put(tuple(state), CPU), tuple(state)
    state = jiffy.device_put(state, GPU)
    for _ in range(3):
        before = {x.unsafe_buffer_pointer() for x in state}
        expected, state = step(expected, g), step(state, g)
        assert len(before & {x.unsafe_buffer_pointer() for x in state}) >= reused
    for got, wanted in zip(state, expected):
        assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)


def test_a_donating_step_needs_no_second_copy_of_its_state():
    step, state = jiffy.jit(adam, donate_argnums=0), tuple(jnp.ones(2**18) * n for n in range(3))
    state = step(state, g := jnp.ones(2**18))
    gc.collect()
    RUNTIME.pool._peak = before = GPU.memory_stats()["bytes_in_use"]
    with counted() as counts:
        state = step(state, g)
    assert GPU.memory_stats()["peak_bytes_in_use"] == before and not counts["copied"]


@pytest.mark.parametrize("share", [jnp.array, cupy.from_dlpack, cupy.asarray], ids=["a copy", "DLPack", "an interface"])
def test_donation_never_overwrites_what_something_else_can_see(share):
    x = jnp.ones(10_000) * 2
    seen = share(x)
    assert_array_equal(jiffy.jit(lambda x: x + 1, donate_argnums=0)(x), 3)
    assert (seen == 2).all()


def test_an_array_that_is_donated_and_also_read():
    x = jnp.arange(10_000.0) + 0
    first, second = jiffy.jit(lambda a, b: (a + 1, b[::-1] * (a + 1).sum()), donate_argnums=0)(x, x)
    assert_allclose(second, np.arange(10_000.0)[::-1] * np.asarray(first).sum(), rtol=1e-5)
