"""Where arrays live and work runs, and the memory that they take."""

import copy
import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from on_any_card import python

import jiffy
import jiffy.numpy as jnp

CPU, GPU = jiffy.devices("cpu")[0], jiffy.devices("gpu")[0]
WAYS = {"eager": lambda f: f, "jit": jiffy.jit}


def where(x):
    return x.device, x.committed


def test_the_gpu_is_the_default():
    assert jiffy.devices() == jiffy.devices("cuda") and jiffy.devices()[0] is GPU
    assert (str(GPU), repr(GPU), GPU.platform) == ("cuda:0", "CudaDevice(id=0)", "gpu")
    for x in (jnp.ones(3), jnp.asarray(1.0), jnp.arange(10_000), jiffy.random.key(0), jiffy.device_put([1, 2])[0]):
        assert (*where(x), x.devices(), x.sharding.device_set) == (GPU, False, {GPU}, {GPU})


@pytest.mark.parametrize("size", [(), (3,), (10_000,)])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_work_follows_committed_operands(way, size):
    add, free = way(jnp.add), jnp.ones(size)
    on_cpu, on_gpu = jiffy.device_put(free, CPU), jiffy.device_put(free, GPU)
    for _ in range(3):  # The last goes through the quick dispatch.
        results = add(free, free), add(on_cpu, free), add(free, on_gpu)
        assert list(map(where, results)) == [(GPU, False), (CPU, True), (GPU, True)]
        assert all((np.asarray(x) == 2).all() for x in results)
        with pytest.raises(ValueError, match="incompatible devices"):
            add(on_cpu, on_gpu)
    with jiffy.default_device(CPU):
        made, moved, stays = jnp.ones(size), add(free, free), add(on_gpu, 1)
    assert list(map(where, (made, moved, stays, add(made, made)))) == [(CPU, False)] * 2 + [(GPU, True), (GPU, False)]


def test_jit_can_name_its_device():
    sharding = jiffy.sharding.SingleDeviceSharding(CPU)
    for option in ({"device": CPU}, {"backend": "cpu"}, {"out_shardings": sharding}):
        assert where(jiffy.jit(jnp.sin, **option)(jnp.ones(3))) == (CPU, True)
    assert where(jnp.zeros(3, device=sharding)) == where(jnp.ones(3).to_device(CPU)) == (CPU, True)


def test_large_eager_work_stays_on_the_device():
    x = np.linspace(0, 1, 30_000, dtype=np.float32).reshape(100, 300)
    y = jiffy.grad(lambda x: jnp.sum(jnp.tanh(x @ x.T)[1:, ::2]))(jnp.asarray(x) / 50).at[0].set(1)
    assert y._host is None
    with jiffy.default_device(CPU):
        expected = jiffy.grad(lambda x: jnp.sum(jnp.tanh(x @ x.T)[1:, ::2]))(jnp.asarray(x) / 50).at[0].set(1)
    assert_allclose(y.block_until_ready(), expected, rtol=1e-4)
    assert y.is_ready()


def test_arrays_can_be_copied_pickled_donated_and_deleted():
    x = jiffy.jit(lambda: jnp.arange(5000.0))()
    others = copy.copy(x), jnp.array(x), pickle.loads(pickle.dumps(x)), x.reshape(50, 100).ravel()
    assert jiffy.jit(lambda x: x.at[0].set(7), donate_argnums=0)(x)[0] == 7
    assert x.is_deleted() and "deleted" in repr(x) and pickle.loads(pickle.dumps(GPU)) is GPU
    for use in (np.asarray, jnp.sin, jiffy.jit(jnp.cos), lambda x: x.block_until_ready()):
        with pytest.raises(RuntimeError, match="deleted"):
            use(x)
    for other in others:
        assert_array_equal(other, np.arange(5000.0))


def test_memory_is_counted_and_running_out_is_survived():
    gc.collect()
    before = GPU.memory_stats()["bytes_in_use"]
    x = jiffy.device_put(np.ones(1 << 20, np.float32))
    assert GPU.memory_stats()["bytes_in_use"] == before + x.nbytes
    with pytest.raises(MemoryError, match="GPU"):
        jiffy.jit(lambda x: x[:, None] * x)(x)
    assert x.sum() == x.size
    del x
    assert GPU.memory_stats()["bytes_in_use"] < before + 10_000


def test_threads_share_the_device():
    step = jiffy.jit(lambda x: jnp.sum(x - x.mean(0)) + x[0, 0])

    def work(n):
        return [float(step(jnp.full((100, 100), n, jnp.float32))) for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[n] * 10 for n in range(8)]


def test_the_memory_fraction_limits_the_pool():
    source = "import jiffy; print(jiffy.devices()[0].memory_stats()['bytes_limit'])"
    quarter = python(source, XLA_PYTHON_CLIENT_MEM_FRACTION=".25", XLA_PYTHON_CLIENT_PREALLOCATE="true")
    assert int(quarter) == GPU.memory_stats()["bytes_limit"] // 4


def test_with_no_gpu_the_cpu_works_quietly_and_asking_says_why():
    none = {"PYTHONPATH": os.path.dirname(os.path.dirname(jiffy.__file__)), "CUDA_VISIBLE_DEVICES": ""}
    assert python("import jiffy; print(jiffy.numpy.ones(2).device)", JAX_PLATFORMS="", **none) == "cpu:0\n"
    assert "no GPU, because" in python("import jiffy; jiffy.devices('gpu')", JAX_PLATFORMS="", **none)
    assert "no GPU, because" in python("import jiffy; jiffy.numpy.ones(2)", **none)


def test_platform_dependent_takes_the_branch_for_cuda():
    assert jiffy.lax.platform_dependent(cpu=lambda: 0, cuda=lambda: 1, default=lambda: 2) == 1
