"""Sharing a card with other libraries, threads and processes."""

import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from on_any_card import CPU, GPU, SIMULATED, cupy, only_real, only_simulated, python, stalled, stream_of

import jiffy
import jiffy.numpy as jnp


def address(theirs):
    return theirs.ctypes.data if SIMULATED else theirs.data.ptr


def test_a_finished_result_does_not_wait_for_later_work():
    step, x = jiffy.jit(lambda x: (x + 1, x.sum())), jnp.ones(10_000)
    x, loss = jiffy.block_until_ready(step(x))
    with stalled(stream_of(GPU)):
        _, later = step(x)
        assert loss.is_ready() and float(loss.block_until_ready()) == 10_000
        assert not later.is_ready()
        assert float(later) == 20_000


def test_an_upload_outlives_the_hosts_array():
    with stalled(stream_of(GPU)):
        arrays = [jiffy.device_put(np.full(5000, n, np.float32)) for n in range(8)]
        assert [np.unique(x).tolist() for x in arrays] == [[n] for n in range(8)]


def test_a_callback_can_wait_for_a_thread_that_uses_the_gpu():
    def callback(x):
        return x + pool.submit(lambda: float(large.sum())).result(timeout=20)

    large = jnp.ones(10_000) + 1
    with ThreadPoolExecutor(1) as pool:
        assert jiffy.jit(lambda x: jiffy.pure_callback(callback, x, x))(jnp.zeros(())) == 20_000


def test_threads_compile_record_and_drop_functions():
    def work(k):
        f = jiffy.jit(lambda x: jnp.tanh(x @ x * k) @ x - k)
        for _ in range(4):
            assert_allclose(f(there), np.tanh(a @ a * k) @ a - k, atol=1e-4)

    a = np.random.default_rng(0).standard_normal((128, 128), np.float32) / 16
    there = jnp.asarray(a)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 7)))


@pytest.mark.parametrize("shape", [(), (3,), (50, 100)])
def test_exports_are_the_cards_memory(shape):
    for x in (jnp.full(shape, 2.0), jiffy.jit(lambda: jnp.full(shape, 2.0))()):
        assert x.__dlpack_device__() == (2, 0)
        for theirs in (cupy.from_dlpack(x), cupy.asarray(x)):
            assert theirs.shape == shape and (theirs == 2).all()
    assert address(theirs) == x.unsafe_buffer_pointer() != address(cupy.from_dlpack(x, copy=True))
    assert_array_equal(np.from_dlpack(x, device="cpu"), 2)
    with pytest.raises(BufferError):
        np.from_dlpack(x, device="cpu", copy=False)


@pytest.mark.parametrize("dtype", ["float32", "bool", "complex64", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("size", [0, 5000])
def test_every_dtype_goes_out_and_comes_back(dtype, size):
    x = jiffy.device_put((np.arange(size) % 3).astype(jnp.dtype(dtype)))
    back = jnp.from_dlpack(SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__))
    assert (back.device, back.dtype, back.tobytes()) == (GPU, x.dtype, x.tobytes())


def test_other_libraries_arrays_are_copied_to_where_they_are():
    x = jnp.arange(6.0).reshape(2, 3)
    theirs = x._exported()._view(x.memory(), x.dtype).T if SIMULATED else cupy.from_dlpack(x).T
    by_interface = SimpleNamespace(__cuda_array_interface__=theirs.__cuda_array_interface__)
    for back in (jnp.from_dlpack(theirs), jnp.asarray(theirs), jnp.array(by_interface, "float16")):
        assert back.device is GPU and back.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert jnp.from_dlpack(np.ones(3, np.float32)).device is CPU


def test_exported_memory_is_not_reused_while_another_stream_reads_it():
    fill, stream, seen = jiffy.jit(lambda v: jnp.full(2**18, v)), cupy.cuda.Stream(non_blocking=True), jnp.zeros(2**18)
    theirs, api = cupy.from_dlpack(fill(1.0)), cupy.cuda.runtime
    target = seen.block_until_ready().unsafe_buffer_pointer()
    with stalled(stream):
        api.memcpyAsync(target, address(theirs), theirs.nbytes, api.memcpyDeviceToDevice, stream.ptr)
        del theirs
        jiffy.block_until_ready([fill(2.0) for _ in range(8)])
    assert_array_equal(seen, 1)


@only_real
def test_transforms_beside_the_users_own():
    a, b = np.random.default_rng(0).normal(size=(2, 4, 1_000_003)).astype(np.complex64)  # A prime needs a workspace.
    ours, theirs, transform = jiffy.device_put(a), cupy.asarray(b), jiffy.jit(jnp.fft.fft)
    first, *later = [(transform(ours), cupy.fft.fft(theirs)) for _ in range(10)]
    assert all(jnp.allclose(x, first[0], atol=1) and cupy.allclose(y, first[1], atol=1) for x, y in later)


@only_real
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_with_pytorch():
    source = """if True:
        import jiffy.numpy as jnp, torch
        torch.ones(64, 64, device="cuda") @ torch.ones(64, 64, device="cuda")
        x = jnp.ones((256, 256)) @ jnp.ones((256, 256))
        assert all(torch.from_dlpack(y).is_cuda for y in (x, x[:0], x > 0, jnp.float32(2)))
        for name in ("bfloat16", "float8_e4m3fn"):
            assert torch.from_dlpack(x.astype(name)).dtype == getattr(torch, name)
        for theirs in (torch.ones(9, device="cuda").bfloat16(), torch.ones(9).pin_memory()):
            assert jnp.from_dlpack(theirs).sum() == 9
        print(jnp.asarray(torch.ones(9, device="cuda")).sum())
    """
    assert python(source).endswith("9.0\n")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_computes_on_the_cpu():
    source = """if True:
        import os, jiffy, jiffy.numpy as jnp, numpy as np
        double = jiffy.jit(lambda x: x * 2)
        there = double(double(double(jnp.ones(10_000))))
        if not os.fork():
            y = double(np.ones(10_000)) + 1
            print(y.device, y.sum())
            try:
                there.sum()
            except RuntimeError as error:
                print(error, flush=True)
            del there
            os._exit(0)
        os.wait()
        print(there.device, there.sum())
    """
    first, error, last = python(source, JAX_PLATFORMS="", PYTHONWARNINGS="ignore").splitlines()
    assert (first, last) == ("cpu:0 30000.0", "cuda:0 80000.0") and "forked" in error


@only_simulated
def test_a_process_of_a_job_takes_its_own_card_and_no_other():
    source = """if True:
        import jiffy
        from gpu_simulator.hardware import CARDS
        jiffy.distributed._choose_card(2)
        print(jiffy.jit(jiffy.numpy.sin)(1.0).devices(), jiffy.device_count(), [card.has_context for card in CARDS])
    """
    assert python(source) == "{CudaDevice(id=2)} 1 [False, False, True, False]\n"
