"""What `jit` promises besides values: how often it traces, what donation may touch, and calls from many threads."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy import lax


def counting():
    traces = []

    def f(x, n=1):
        traces.append(n)
        return jiffy.tree.map(lambda leaf: leaf * n, x)

    return f, traces


def test_one_trace_per_signature():
    f, traces = counting()
    jitted = jiffy.jit(f, static_argnames="n")
    signatures = [
        [jnp.ones(2), np.zeros(2, np.float32), np.zeros(4)[::2]],
        [jnp.ones(3)],
        [jnp.ones(2, int)],
        [1.0, 2.0, jnp.asarray(3.0)],
        [np.float32(1), jnp.float32(2)],
        [{"a": jnp.ones(2)}],
        [{"b": jnp.ones(2)}],
    ]
    for _ in range(2):
        for x in (x for same in signatures for x in same * 3):
            assert jiffy.tree.all(jiffy.tree.map(np.array_equal, jitted(x), x))
    assert len(traces) == len(signatures)
    assert [float(jitted(jnp.float32(1), n)) for n in (2, 2, 2, 3, 2)] == [2, 2, 2, 3, 2]
    assert traces[len(signatures) :] == [2, 3]


def test_transformations_and_new_wrappers_share_a_trace():
    f, traces = counting()
    x = jnp.float32(1)
    for transform in (jiffy.jit, jiffy.grad, jiffy.checkpoint, jiffy.make_jaxpr):
        transform(jiffy.jit(f))(x)
    jiffy.vmap(jiffy.jit(f))(jnp.ones(2))
    jiffy.jit(f).lower(x).compile()(x)
    assert len(traces) == 1


def test_clearing_caches_traces_again():
    f, traces = counting()
    jitted = jiffy.jit(f)
    for clear in (jitted.clear_cache, jiffy.clear_caches, lambda: None):
        for _ in range(3):
            jitted(jnp.ones(2))
        clear()
    assert len(traces) == 3


def test_a_dropped_function_releases_what_it_closed_over():
    def use():
        big = jnp.arange(9.0)
        f = jiffy.jit(lambda x: jiffy.nn.relu(big * x).sum())
        for _ in range(3):
            f(jnp.float32(1)), jiffy.grad(f)(1.0)
        return weakref.ref(big)

    reference = use()
    gc.collect()
    gc.collect()
    assert reference() is None


def test_a_failed_trace_leaves_nothing_behind():
    def fail(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        jiffy.jit(jiffy.vmap(jiffy.grad(lambda x: lax.fori_loop(0, 2, lambda i, c: fail(c), x)), axis_name="i"))(
            jnp.ones(2)
        )
    assert float(jnp.ones(2).sum()) == 2
    with pytest.raises(NameError):
        lax.axis_index("i")


bump = jiffy.jit(lambda x: jiffy.tree.map(lambda leaf: leaf.at[...].add(1), x), donate_argnums=0)


def test_a_donated_array_raises_on_use():
    kept, given = jnp.ones(3), {"w": jnp.ones(3)}
    result = jiffy.jit(lambda n, a, b: a + b["w"] * n, static_argnums=0, donate_argnames="b")(2, kept, b=given)
    assert result.tolist() == [3, 3, 3] and not kept.is_deleted() and given["w"].is_deleted()
    for use in (np.asarray, jnp.sin, bump, jiffy.jit(jnp.sum), jiffy.grad(jnp.sum), lambda x: x[0], pickle.dumps):
        with pytest.raises(RuntimeError, match="deleted"):
            use(given["w"])


SHARERS = {
    "numpy view": np.asarray,
    "dlpack": np.from_dlpack,
    "reshape": lambda x: x.reshape(-1, 2),
    "slice": lambda x: x[1:],
    "copy module": copy.copy,
    "copy method": lambda x: x.copy(),
    "jnp.array": jnp.array,
    "jnp.copy": jnp.copy,
    "plus zero": lambda x: x + 0,
    "jitted identity": jiffy.jit(lambda x: x),
    "jitted reshape": jiffy.jit(lambda x: x.reshape(2, -1)),
    "empty loop": lambda x: lax.fori_loop(0, 0, lambda i, c: c + 1, x),
}


@pytest.mark.parametrize("size", [4, 1 << 17])
@pytest.mark.parametrize("share", SHARERS.values(), ids=SHARERS)
def test_donation_never_changes_what_shares_the_memory(share, size):
    x = bump(jnp.zeros(size))
    other = share(x)
    assert np.all(np.asarray(bump(x)) == 2) and np.all(np.asarray(other) == 1)
    x = bump(jnp.zeros(size))
    bump(share(x))
    assert np.all(np.asarray(x) == 1)


def test_donation_spares_constants_residuals_and_other_arguments():
    constant = jiffy.jit(lambda table=jnp.arange(4.0): table)  # noqa: B008
    bump(constant())
    assert constant().tolist() == [0, 1, 2, 3]
    x = jnp.arange(4.0)
    closure = jiffy.jit(lambda: x * 2)
    closure()
    assert jiffy.jit(lambda a, b: a.at[0].set(9) + b[::-1], donate_argnums=0)(x, x).tolist() == [12, 3, 3, 3]
    assert closure().tolist() == [0, 2, 4, 6]


def test_gradients_can_be_donated_though_they_repeat_a_value():
    for _ in range(2):
        grads = jiffy.grad(lambda p: p[0] + p[1])((1.0, 1.0, 1.0, 1.0))
        assert list(map(float, bump(grads))) == [2, 2, 1, 1]
        assert float(bump(jnp.zeros(()))) == 1


def test_a_donated_array_that_nothing_shares_is_updated_in_place():
    update = jiffy.jit(lambda x: x.at[3].add(1), donate_argnums=0)
    x = update(jnp.zeros(1000))
    address = x.unsafe_buffer_pointer()
    assert update(x).unsafe_buffer_pointer() == address


def test_numpy_arguments_are_not_aliased():
    source = np.zeros(4, np.float32)
    held = jnp.asarray(source), jiffy.jit(lambda x: x)(source), jiffy.device_put(source)
    source[:] = 1
    assert not np.any(held)


def test_threads_trace_compile_and_call_at_once():
    shared = jiffy.jit(jiffy.grad(lambda x: lax.fori_loop(0, 3, lambda i, c: c * x, x).sum()))
    start = threading.Barrier(4)

    def work(n):
        start.wait()
        with jiffy.enable_x64(n % 2):
            x = jnp.full(2 + n // 2, float(n), float)
            results = [shared(x) for _ in range(100)] + [jiffy.grad(lambda x: (x**4).sum())(x)]
        return {(r.dtype.name, r.shape, r.tolist()[0]) for r in results}

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(4)))
    assert found == [{(f"float{32 << n % 2}", (2 + n // 2,), 4 * n**3)} for n in range(4)]


def test_tracing_in_one_thread_leaves_another_eager():
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return x + pool.submit(lambda: float(jnp.ones(3).sum())).result()

    assert float(jiffy.jit(f)(1.0)) == 4


@jiffy.jit
def double(x):
    return 2 * x


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickles_round_trip(protocol):
    arrays = [jnp.asarray(1.5), jnp.ones((2, 3), jnp.bfloat16).T, jnp.zeros((0, 2), bool), jnp.array([1j])]
    for x in [*arrays, jiffy.random.split(jiffy.random.key(1))]:
        restored = pickle.loads(pickle.dumps(x, protocol))
        assert jiffy.typeof(restored) == jiffy.typeof(x) and bool(jnp.all(restored == x))
    assert pickle.loads(pickle.dumps(double, protocol)) is double
    assert pickle.loads(pickle.dumps(jiffy.jit(jnp.zeros, static_argnums=0), protocol))(2).shape == (2,)


# Written by the first release. They must load for ever, so never regenerate them.
STORED_ARRAY = (
    "800495bf000000000000008c056a69666679948c0e5f726573746f72655f6172726179949394284b018c166e756d70792e5f636f72652e6d"
    "756c74696172726179948c0c5f7265636f6e7374727563749493948c056e756d7079948c076e6461727261799493944b0085944301629487"
    "945294284b014b024b02869468068c0564747970659493948c02663494898887945294284b038c013c944e4e4e4affffffff4affffffff4b"
    "007494628943100000c03f000000c00000000000004040947494628989749452942e"
)
STORED_KEY = (
    "800495b2000000000000008c056a69666679948c0e5f726573746f72655f6172726179949394284b018c166e756d70792e5f636f72652e6d"
    "756c74696172726179948c0c5f7265636f6e7374727563749493948c056e756d7079948c076e6461727261799493944b0085944301629487"
    "945294284b012968068c0564747970659493948c02753894898887945294284b038c013c944e4e4e4affffffff4affffffff4b0074946289"
    "4308070000002a000000947494628889749452942e"
)


def test_stored_pickles_still_load():
    array, key = (pickle.loads(bytes.fromhex(stored)) for stored in (STORED_ARRAY, STORED_KEY))
    assert isinstance(array, jiffy.Array) and array.dtype == np.float32 and array.tolist() == [[1.5, -2], [0, 3]]
    assert key.dtype == jiffy.random.key(0).dtype and jiffy.random.key_data(key).tolist() == [7, 42]
