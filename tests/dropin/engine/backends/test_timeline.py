"""The profiler's timeline of compiled code."""

import gzip
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jiffy
from jiffy._engine.backends.cpu import profiling


def recorded(folder):
    (path,) = folder.rglob("*.trace.json.gz")
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def of_category(events, category):
    return [event for event in events if event.get("cat") == category]


def test_tracing_compiling_kernels_and_library_calls_are_on_the_timeline(tmp_path):
    def spectrum(x):
        window = jnp.sin(x) * x
        return jnp.linalg.svd(window.reshape(64, 64), compute_uv=False)

    x = np.linspace(0, 1, 4096, dtype="f")
    with jax.profiler.trace(tmp_path), jax.profiler.TraceAnnotation("step", number=3):
        profiled = jax.jit(spectrum)(x)
    np.testing.assert_array_equal(profiled, jax.jit(spectrum)(x))
    events, first = recorded(tmp_path), spectrum.__code__.co_firstlineno
    assert [event["name"] for event in of_category(events, "trace")] == ["trace spectrum"]
    assert of_category(events, "compile") and of_category(events, "user")[0]["args"] == {"number": "3"}
    kernel, library_call = of_category(events, "kernel")
    assert kernel["name"] == f"kernel test_timeline.py:{first + 1}" and kernel["args"]["writes"] == "f32[4096]"
    assert library_call["name"] == f"svd test_timeline.py:{first + 2}"
    assert kernel["tid"] == of_category(events, "run")[0]["tid"]


@pytest.mark.skipif(jiffy.num_threads() < 2, reason="needs a worker")
def test_each_thread_shows_its_shares(tmp_path):
    heavy, x = jax.jit(lambda x: jnp.tanh(jnp.sin(x)) ** x), jnp.ones(1 << 22)
    for attempt in range(50):  # On a busy machine the caller may get through every share before a worker wakes.
        with jax.profiler.trace(tmp_path / str(attempt)):
            heavy(x)
        events = recorded(tmp_path / str(attempt))
        names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
        threads = {names[event["tid"]] for event in of_category(events, "kernel")}
        if len(threads) > 1:
            break
    assert "MainThread" in threads and any(name.startswith("jiffy worker") for name in threads)


def test_a_long_loop_shows_only_its_first_steps(tmp_path):
    with jax.profiler.trace(tmp_path):
        result = lax.fori_loop(0, 5000, lambda _, x: x + 1, jnp.zeros(1000))
    kernels = [event for event in of_category(recorded(tmp_path), "kernel") if event["name"].startswith("kernel")]
    assert result[0] == 5000 and len(kernels) == profiling.RUNS_RECORDED


def test_calls_after_a_profile_run_code_without_clocks(tmp_path):
    double, x = jax.jit(lambda x: 2 * x), jnp.ones(1000)
    with jax.profiler.trace(tmp_path):
        for _ in range(3):
            double(x)
    for _ in range(3):
        double(x)
    assert len(of_category(recorded(tmp_path), "kernel")) == 3 and profiling._log().count[0] == 0
