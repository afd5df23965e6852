"""What is compiled when: after an edit, for a new size, in a second process, and on several threads."""

import gc
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cpu import compiling
from jiffy._engine.backends.cpu.native import functions, generation
from jiffy._engine.base.config import disk_cache

pytestmark = pytest.mark.filterwarnings("ignore:.* has been compiled")


@pytest.fixture
def generated():
    """A function that runs another, and gives the kind and the effort of each function that LLVM was given."""

    def run(function, *args):
        with mock.patch.object(functions, "Unit", wraps=functions.Unit) as unit, disk_cache(False):
            function(*args)
        calls = [call.args for call in unit.call_args_list]
        return sorted((kind, effort) for text, effort in calls for kind in re.findall(r"define \w+ @([a-z]+)_", text))

    functions.forget()
    return run


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_small_eager_operations_and_their_gradients_compile_nothing(generated):
    gradient = jiffy.grad(lambda x: jnp.sum(jiffy.nn.softmax(x @ x.T)[0, 1:] * jnp.tanh(x[1:, 0])))
    assert not generated(gradient, jnp.ones((4, 4)))


def test_an_eager_loop_is_compiled_once_though_its_body_is_a_new_function():
    with mock.patch.object(compiling, "make_schedule", wraps=compiling.make_schedule) as make:
        for _ in range(3):
            lax.scan(lambda c, x: (c * 0.123 + x, c), 0.0, jnp.ones(11))
    assert make.call_count == 1


def test_only_functions_that_take_time_get_the_better_code_generator(generated):
    assert {effort for _, effort in generated(jiffy.jit(lambda x: x * 7), normal(30))} == {0}
    both = jiffy.jit(lambda x, y: (jnp.sin(x), jnp.cos(y)))
    assert generated(both, normal(3_000_000), normal(100)) == [("kernel", 0), ("kernel", 2), ("program", 0)]


def test_a_loop_of_unknown_length_is_optimised_beside_a_large_kernel(generated):
    def both(x, y, n):
        return jnp.sin(x), lax.fori_loop(0, n, lambda _, y: jnp.cos(y), y)

    assert {effort for _, effort in generated(jiffy.jit(both), normal(3_000_000), normal(100), 3)} == {2}


def many_kernels(scale, power=2):
    def function(xs):
        first = jnp.tanh(xs[0] * scale) ** power
        return [first, *(jnp.sin(x) ** (n + 2) for n, x in enumerate(xs[1:]))]

    return jiffy.jit(function)


def test_an_edit_generates_only_the_kernel_that_it_changes(generated):
    xs = [normal(3000 + n) for n in range(30)]
    assert len(generated(many_kernels(0.3), xs)) == 31
    assert [kind for kind, _ in generated(many_kernels(0.3, power=3), xs)] == ["kernel"]
    assert not generated(many_kernels(0.7), xs)
    assert_allclose(many_kernels(0.7)(xs)[0], np.tanh(xs[0] * 0.7) ** 2, atol=1e-6)


ROWS = {
    "elementwise": lambda np, x, w: np.tanh(x) * 3,
    "mean": lambda np, x, w: x - x.mean(0),
    "softmax": lambda np, x, w: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    "layer": lambda np, x, w: np.tanh(x @ w),
    "weight gradient": lambda np, x, w: x.T @ np.tanh(x) / len(x),
}


@pytest.mark.parametrize("function", ROWS.values(), ids=ROWS)
def test_a_new_batch_size_generates_no_code(function, generated):
    compiled, w = jiffy.jit(lambda x, w: function(jnp, x, w)), normal(64, 64) / 8
    assert generated(compiled, normal(211, 64), w)
    for rows in (223, 227, 251):
        x = normal(rows, 64)
        assert not generated(compiled, x, w)
        assert_allclose(compiled(x, w), function(np, x, w), atol=1e-4)


def test_forty_sizes_of_a_training_step_generate_less_code_than_five_did(generated):
    def loss(weights, x):
        return -jnp.mean(jiffy.nn.log_softmax(jnp.tanh(x @ weights[0]) @ weights[1])[:, 0])

    step, weights = jiffy.jit(jiffy.grad(loss)), [normal(32, 64), normal(64, 10)]
    counts = [len(generated(step, weights, normal(rows, 32))) for rows in range(450, 50, -10)]
    assert sum(counts) < 5 * counts[0] and counts.count(0) >= 20


def test_a_new_sequence_length_generates_only_the_loop(generated):
    recurrent = jiffy.jit(lambda xs, w: lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, xs[0], xs)[1])
    generated(recurrent, normal(50, 64, 64), normal(64, 64))
    assert [kind for kind, _ in generated(recurrent, normal(70, 64, 64), normal(64, 64))] == ["program"]


def test_compiling_leaves_the_collector_and_the_recursion_limit_alone():
    seen, make = [], compiling.make_schedule

    def look(*args):
        seen.append((gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit()))
        return make(*args)

    with mock.patch.object(compiling, "make_schedule", look):
        jiffy.jit(lambda x: x + 1)(1.0)
    assert seen == [(True, gc.get_threshold(), sys.getrecursionlimit())]


def test_a_deep_expression_compiles_near_the_recursion_limit():
    def chain(x):
        for n in range(300):
            x = x[::-1] * 1 + n % 2
        return x

    def with_frames_left(count):
        try:
            return with_frames_left(count)
        except RecursionError:
            if (left.append(0) or len(left)) < count:
                raise
        return lowered.compile()(x)

    left, x = [], np.ones(40)
    with jiffy.enable_x64():
        lowered = jiffy.jit(chain).lower(x)
        result = with_frames_left(80)
    assert result.dtype == np.float64
    assert_array_equal(result, 151)


@pytest.mark.parametrize("owner, name", [(compiling, "make_schedule"), (generation.forks, "undisturbed")])
def test_two_threads_are_in_the_compiler_and_in_llvm_at_once(owner, name):
    def meeting(*args):
        if threading.current_thread().name.startswith("compiler") and threading.get_ident() not in met:
            met.add(threading.get_ident())
            barrier.wait(timeout=60)
        return original(*args)

    jiffy.jit(lambda x: x)(1.0)
    functions.forget()
    met, barrier, original = set(), threading.Barrier(2), getattr(owner, name)
    with mock.patch.object(owner, name, meeting), ThreadPoolExecutor(2, "compiler") as pool:

        def compute(n):
            with disk_cache(False):
                return jiffy.jit(lambda x: x * n)(3)

        assert list(pool.map(compute, [5, 7])) == [15, 21] and len(met) == 2


def test_threads_that_compile_at_once_print_what_they_would_alone():
    def gradient(n):
        return jiffy.make_jaxpr(jiffy.grad(lambda x: jnp.tanh(x.T @ x[::-1]).reshape(-1)[n:].sum()))(normal(30 + n, 20))

    programs = list(map(gradient, range(8)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compiling.llvm_text, programs)) == list(map(compiling.llvm_text, programs))


SCRIPT = """
import hashlib, sys, numpy as np, jiffy, jiffy.numpy as jnp
x, y = np.random.default_rng(0).normal(size=(2, 400, 400))
step = jiffy.jit(jiffy.grad(lambda x: jnp.tanh(x @ y[: x.shape[1]]).mean() + jnp.linalg.slogdet(x[:20, :20])[1]))
def eager(x):
    for _ in range(40):
        x = jnp.sin(jnp.roll(x, 1, 0) * 0.3 + x) - x.mean() * x
    return x
for _ in range(12):
    results = step(x), step(x[:333]), eager(jnp.array(x))
    print(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())
print("jiffy._engine.backends.cpu.compiling" in sys.modules)
"""


def test_every_run_gives_the_same_bits_and_a_second_one_loads_no_compiler(tmp_path):
    def run(folder, threads):
        given = {"JIFFY_CACHE_DIR": str(tmp_path / folder), "JIFFY_NUM_THREADS": threads, "JAX_ENABLE_CHECKS": "0"}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | given, text=True).split()

    runs = run("a", "1"), run("a", "3"), run("b", "4")
    assert [lines.pop() for lines in runs] == ["True", "False", "True"]
    assert len({line for lines in runs for line in lines}) == 1
