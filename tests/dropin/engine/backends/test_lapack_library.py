"""What LAPACK needs of the process: stack, threads that are nobody else's, and counts that fit its integers."""

import ctypes
import re
import sys
import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import threadpoolctl
from children import child
from numpy.testing import assert_allclose

from jiffy._engine.backends.cpu.compiling import llvm_text
from jiffy._engine.backends.cpu.lapack import blas_library
from jiffy._engine.base import system_threads
from jiffy._engine.base.c_api import python_api
from jiffy._engine.primitives.linalg import spectral
from jiffy._engine.primitives.linalg.family import LARGEST_COUNT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="is about Linux")
SOLVES = """
from concurrent.futures import ThreadPoolExecutor
a = np.random.default_rng(0).normal(size=(600, 600))
for solve in (jnp.linalg.solve, jax.jit(jnp.linalg.solve)):
    with ThreadPoolExecutor(1) as pool:
        x = pool.submit(lambda: np.asarray(solve(a, np.ones(600)))).result()
    assert abs(a @ x - 1).max() < 0.1

def on_a_device(a):
    return lax.while_loop(lambda x: x[0] == 1, lambda x: jnp.linalg.solve(a + x[0], x), jnp.ones(600) + 0 * a[0])

assert abs(jax.pmap(on_a_device)(np.stack([a, a]) - 1) @ a.T - 1).max() < 0.1
assert jax.jit(jnp.linalg.inv)(np.broadcast_to(2 * np.eye(200), (6, 200, 200)))[5, 0, 0] == 0.5
"""


@on_linux
def test_a_solve_in_a_thread_under_an_unlimited_stack():
    child(SOLVES, devices=2, launcher=["sh", "-c", 'ulimit -s unlimited && exec "$@"', "sh"])


@on_linux
def test_a_solve_in_a_thread_with_a_small_stack():
    first = "import threading; threading.stack_size(256 << 10)"
    child(SOLVES + "assert threading.stack_size() == 256 << 10", devices=2, first=first)


def test_an_error_on_the_deep_stack_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(system_threads, "_this_thread", SimpleNamespace(has_room=False))
    assert system_threads.on_ample_stack(threading.get_ident) != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        system_threads.on_ample_stack(divmod, 1, 0)


def test_a_factorisation_does_not_depend_on_what_another_thread_runs():
    """Nor does one of the user's own, by SciPy."""
    a = np.random.default_rng(0).normal(size=(640, 640)).astype("f")
    large = [jax.jit(lambda a: jax.scipy.linalg.lu_factor(a)[0]), lambda a: scipy.linalg.lu_factor(a)[0]]
    small = jax.jit(lambda m: jax.lax.fori_loop(0, 5000, lambda _, m: m + 1e-9 * jnp.linalg.cholesky(m), m))
    alone, stop = [np.asarray(factorise(a)) for factorise in large], threading.Event()
    libraries = threadpoolctl.ThreadpoolController()
    counts = libraries.info()
    small(jnp.eye(20))

    def beside():
        while not stop.is_set():
            small(jnp.eye(20)).block_until_ready()

    thread = threading.Thread(target=beside)
    thread.start()
    try:
        for _ in range(6):
            assert all(np.array_equal(factorise(a), result) for factorise, result in zip(large, alone))
            assert libraries.info() == counts
    finally:
        stop.set()
        thread.join()


def result_and_code(function, a):
    fresh = jax.jit(lambda a: function(a))
    return fresh(a), llvm_text(fresh.trace(a).jaxpr)


@pytest.mark.parametrize("is_openblas", [False, True])
@pytest.mark.parametrize("n, is_shared_out", [(12, True), (40, False)])
def test_the_pool_leaves_alone_what_a_library_would_start_threads_for(monkeypatch, is_openblas, n, is_shared_out):
    """MKL, BLIS and an OpenBLAS with no second instance cannot be held to one thread."""
    monkeypatch.setattr(blas_library, "serial_routine", lambda name: None)
    monkeypatch.setattr(blas_library, "is_openblas", lambda: is_openblas)
    a = np.random.default_rng(0).normal(size=(64, n, n)).astype("f") + 20 * np.eye(n, dtype="f")
    a = a @ a.swapaxes(1, 2)
    factor, code = result_and_code(jnp.linalg.cholesky, a)
    assert_allclose(factor, np.linalg.cholesky(a), atol=1e-4)
    assert (bool(re.search(r"enter_lapack\(\)\n(%.*\n)*call void @jiffy_parallel", code))) == is_shared_out
    assert ("jiffy_call_host" in code) == (is_openblas and not is_shared_out)


def test_routines_with_wide_integers_are_not_called_by_address(monkeypatch):
    new_capsule = python_api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    signature = b"void (__pyx_t_5scipy_blas_int *, int64_t *, float *)"
    capsules = {name: new_capsule(8, signature, None) for name in ("sgetrf", "strsm")}
    monkeypatch.setattr(blas_library, "_module", lambda library: SimpleNamespace(__pyx_capi__=capsules))
    a = np.random.default_rng(0).normal(size=(30, 30)).astype("f") + 20 * np.eye(30, dtype="f")
    inverse, code = result_and_code(jnp.linalg.inv, a)
    assert_allclose(inverse, np.linalg.inv(a), atol=1e-6)
    assert "jiffy_call_host" in code


@pytest.mark.parametrize(
    "decompose, shape, dtype",
    [
        (jnp.linalg.svd, (27_000, 27_000), "float32"),
        (lambda a: jnp.linalg.svd(a, full_matrices=False), (50_000, 24_000), "float32"),
        (jnp.linalg.svd, (21_000, 21_000), "complex64"),
        (jnp.linalg.eigh, (33_000, 33_000), "float32"),
    ],
)
def test_a_workspace_that_lapack_cannot_count_is_refused(decompose, shape, dtype):
    with pytest.raises(ValueError, match="beyond LAPACK"):
        jax.jit(decompose).lower(jax.ShapeDtypeStruct(shape, dtype)).compile()


def test_workspaces_just_below_that_limit_are_whole():
    single = np.dtype("float32")
    assert 3 * 26_700**2 < spectral.svd_workspace((26_700, 26_700), single, True, True, "gesdd") <= LARGEST_COUNT
    assert 2 * 32_760**2 < spectral.eigh_workspace(32_760, True) <= LARGEST_COUNT
    assert spectral.svd_workspace((40_000, 40_000), single, True, False, "gesdd") >= 10 * 40_000
