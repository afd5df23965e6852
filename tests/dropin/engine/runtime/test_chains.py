"""Operations on large arrays outside `jit` wait and are fused, which changes nothing else."""

import copy
import gc
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jiffy._engine.backends.cpu.compiling import schedule_text
from jiffy._engine.base import config
from jiffy._engine.core.deferred import LARGE, DeferredArray
from jiffy._engine.core.tracing import builtin_primitives
from jiffy._engine.runtime.running import chains, deferring

X = np.random.default_rng(0).normal(size=(512, LARGE // 256)).astype(np.float32)


def is_waiting(x):
    return type(x) is DeferredArray


@pytest.fixture
def programs():
    """Gives the programs that have been run for chains, one for each run."""
    chains.forget()
    with mock.patch.object(chains, "_run_compiled", wraps=chains._run_compiled) as run:
        yield lambda: [call.args[0] for call in run.call_args_list]


def fused_at_once():
    return mock.patch.multiple(chains, BYTES_TO_COMPILE=0, BYTES_TO_COMPILE_ONE=0)


def test_only_large_arrays_wait_and_only_if_the_setting_allows():
    assert [is_waiting(jnp.ones(size) * 2) for size in (LARGE - 1, LARGE)] == [False, True]
    with config.defer("false"):
        assert not is_waiting(jnp.sin(X))


def test_arithmetic_that_is_done_once_compiles_nothing(programs):
    x = jnp.asarray(X)
    assert_array_equal(jnp.where(x > 0, x * x - 1, x.T.T / 3)[1:, ::2], np.where(X > 0, X * X - 1, X / 3)[1:, ::2])
    assert not programs()


def test_views_that_numpy_has_for_free_stay_free():
    x = jnp.asarray(X)
    assert x.reshape(-1).unsafe_buffer_pointer() == lax.slice_in_dim(x, 0, 400).unsafe_buffer_pointer()


def test_a_loop_is_cut_into_like_chains_with_one_kernel_for_each_step(programs):
    def evolve(np, u):
        for _ in range(300):
            u = u + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -1, 1) - 2 * u)
        return u

    assert_array_equal(evolve(jnp, jnp.asarray(X)), evolve(np, X))
    (program,) = set(programs())
    steps = sum(eqn.primitive.name == "sub" for eqn in program.eqns)
    assert len(programs()) > 10 and schedule_text(program).count("kernel reading") <= steps + 1


def test_a_test_of_every_element_is_one_program(programs):
    x = jnp.asarray(X)
    with fused_at_once():
        assert jnp.all(jnp.abs(jnp.tanh(x)) <= 1)
    assert len(programs()) == 1


def test_the_bits_do_not_depend_on_what_was_ready_or_fused():
    def compute(wait):
        y = wait(wait(jnp.exp(wait(jnp.asarray(X).T * 0.3))) * X.T) + 1.7
        return [each.tobytes() for each in (wait(y).sum(0), y.sum(), jnp.sin(y[:2]), y)]

    expected = compute(jax.block_until_ready)
    assert compute(lambda x: x) == expected
    with fused_at_once():
        assert compute(lambda x: x) == expected


BINARY = "add add_any sub mul div rem max min and or xor eq ne lt le gt ge complex atan2 pow".split()
DTYPES = "bool int8 uint32 int32 int64 uint64 float16 bfloat16 float32 float64".split()
PARAMETERS = {
    "integer_pow": [{"y": y} for y in (2, 3, 7, -1, -3)],
    "convert_element_type": [{"new_dtype": jnp.dtype(name), "weak_type": False} for name in DTYPES],
    "round": [{"rounding_method": method} for method in lax.RoundingMethod],
}


def awkward(dtype, position):
    """Every triple of edge values, then random bits, then ordinary numbers."""
    rng, edges = np.random.default_rng(position), [0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, 1e-40, -1e-310]
    with np.errstate(all="ignore"):
        triples = np.meshgrid(edges, edges, edges)[position].ravel().astype(dtype)
        bits = rng.integers(0, 2 if dtype == np.bool_ else 256, 999 * dtype.itemsize, np.uint8).view(dtype)
        return jnp.asarray(np.concatenate([triples, bits, (9 * rng.normal(size=999)).astype(dtype)]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_what_is_called_exact_has_the_same_bits_compiled(dtype):
    def bits(x):
        return np.where(x != x, np.array(np.nan, x.dtype), x).tobytes() if x.dtype.kind in "fV" else x.tobytes()

    def apply(x, y, z, calls):
        return [p.bind(*[x, y, z][:count], **params) for p, count, params in calls]

    with jax.enable_x64():
        operands, calls = [awkward(jnp.dtype(dtype), position) for position in range(3)], []
        for name, p in list(builtin_primitives.items()):
            count = 3 if name in ("clamp", "fma") else 2 if name in BINARY or name.startswith("shift") else 1
            if p.can_wait and hasattr(p.form, "cost") and p.form.computes:
                for params in PARAMETERS.get(name, [{}]):
                    try:
                        aval = p.bind(*operands[:count], **params).aval
                    except (TypeError, ValueError):
                        continue
                    calls += [(p, count, params)] * chains.is_exact(p, [operands[0].aval], aval)
        results = zip(calls, apply(*operands, calls), jax.jit(lambda *xs: apply(*xs, calls))(*operands))
        assert len(calls) > 20
        assert not [call for call, a, b in results if bits(np.asarray(a)) != bits(np.asarray(b))]


def test_errors_arrive_at_their_line():
    x = jnp.asarray(X) * 2
    with pytest.raises(TypeError, match="test_chains.py"):
        lax.add(x, x[1:])
    with pytest.raises(MemoryError):
        jnp.zeros(1 << 50)
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="test_chains.py"):
        jnp.log(x)
    assert_array_equal(x, X * 2)


def test_nothing_that_happens_to_an_operand_later_changes_the_result():
    host, deleted, donated = X.copy(), jnp.array(X), jax.jit(lambda x: x + 0)(X)
    results = [jnp.multiply(x, 2) for x in (host, deleted, donated)]
    host[:] = 0
    deleted.delete()
    jax.jit(lambda x: x.at[:].set(7), donate_argnums=0)(donated)
    assert all(map(is_waiting, results))
    assert_array_equal(results, [X * 2] * 3)


def test_a_waiting_array_can_be_deleted_copied_and_donated():
    x = jnp.asarray(X) * 2
    twin, later = copy.copy(x), x + 1
    x.delete()
    assert is_waiting(twin)
    assert_array_equal(jax.jit(lambda x: -x, donate_argnums=0)(twin), X * -2)
    assert_array_equal(later, X * 2 + 1)
    assert x.is_deleted() and twin.is_deleted()
    with pytest.raises(RuntimeError, match="deleted"):
        x + 1


@pytest.mark.parametrize(
    "use",
    [
        np.asarray,
        np.from_dlpack,
        lambda x: np.asarray(memoryview(x)),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: jax.jit(lambda: x)(),
        lambda x: jax.grad(lambda y: (x * y).sum())(jnp.ones(X.shape)),
        lambda x: jax.vmap(jnp.copy)(x),
        lambda x: jax.device_put(x, jax.devices()[0]),
        lambda x: lax.scan(lambda c, row: (c, row), 0, x)[1],
        lambda x: ThreadPoolExecutor().submit(lambda: x + 0).result(),
    ],
)
def test_a_waiting_array_serves_as_any_other(use):
    assert is_waiting(x := jnp.asarray(X) * 2)
    assert_array_equal(use(x), X * 2)


@pytest.mark.parametrize("wait", [jax.block_until_ready, lambda x: x.is_ready()])
def test_waiting_for_an_array_does_its_work(wait):
    assert wait(x := jnp.asarray(X) * 2) is not False and not is_waiting(x)


def test_what_is_pending_stays_bounded():
    total = same = jnp.asarray(X)
    for _ in range(200):
        total = total + X
        chain = deferring._thread.chain()
        assert chain is None or chain.held_bytes <= deferring.HELD_BYTES + X.nbytes
    for n in range(1000):
        same = eval(compile("\n" * n + "lambda x: -x", f"line {n}", "eval"))(same)
        assert len(deferring._thread.chain().operations) <= deferring.MOST_OPERATIONS
    assert_allclose(total, 201 * X, rtol=1e-4)
    assert_array_equal(same, X)


def test_dropping_a_waiting_array_frees_its_operands():
    x = jnp.array(X)
    memory, y = weakref.ref(x._value), x * 2
    del x, y
    assert memory() is None


def test_an_interrupted_chain_runs_again():
    x = jnp.sin(X)
    with mock.patch.object(chains, "_run_compiled", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        x.block_until_ready()
    assert_allclose(x * 2, np.sin(X) * 2, atol=1e-6)


def test_a_finaliser_can_read_a_waiting_array():
    class Cycle:
        def __del__(self):
            seen.append(np.array(self.x))

    seen, cycle = [], Cycle()
    cycle.me, cycle.x = cycle, jnp.asarray(X) * 2
    del cycle
    gc.collect()
    assert_array_equal(seen, [X * 2])


def test_threads_read_arrays_while_their_chain_grows():
    x, seen = jnp.zeros(LARGE), []
    with ThreadPoolExecutor(3) as pool:
        for n in range(600):
            x = x + 1
            seen += [pool.submit(lambda x=x, n=n: float((x - n).max()))] if n % 7 == 0 else []
    assert {each.result() for each in seen} == {1} and (x == 600).all()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_read_what_was_waiting():
    x = jnp.tanh(X)
    if not (child := os.fork()):
        os._exit(not np.allclose(x, np.tanh(X), atol=1e-6))
    assert os.waitpid(child, 0)[1] == 0 and is_waiting(x)
