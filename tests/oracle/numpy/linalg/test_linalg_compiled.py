"""Which code linear algebra compiles to: straight-line arithmetic if small, and otherwise LAPACK without Python."""

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import jiffy
import jiffy.scipy.linalg as sl
from jiffy._engine.backends.cpu.compiling import llvm_text, schedule_text
from jiffy.lax import linalg as ll
from jiffy.numpy import linalg as nl
from jiffy.tree_util import tree_leaves


def stack(shape, dtype):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    values = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    return (values + np.eye(*shape[-2:]) * (40 + 9 * np.arange(shape[-1]))).astype(dtype)


def solves(a):
    triangular = [sl.solve_triangular(a, b, trans) for trans in (0, 1, 2) for b in (a[..., :1], a[..., :3])]
    return nl.cholesky(a), nl.solve(a, a[..., :2] + 1), sl.lu_solve(sl.lu_factor(a[..., ::-1, :]), a, 1), triangular


def factorisations(a):
    square, tall = a[..., :9, :9], a if a.shape[-2] > a.shape[-1] else a.mT
    reflectors, taus = nl.qr(tall, "raw")
    return (
        [ll.lu(a[..., ::-1, :]), ll.qr(a), ll.qr(a, pivoting=True, full_matrices=False)],
        [ll.svd(a), ll.svd(a, full_matrices=False), nl.svdvals(a)],
        [sl.eigh(square, lower=False), sl.eigh(square), nl.eigvalsh(square)],
        [ll.ormqr(reflectors.mT, taus, tall, transpose=True), ll.ormqr(reflectors.mT, taus, tall.mT, left=False)],
        ll.tridiagonal_solve(a[..., 0], a[..., 1] + 99, a[..., 2], a),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    "function, shape",
    [(solves, (17, 17)), (solves, (2, 40, 9, 9)), (factorisations, (20, 9)), (factorisations, (60, 9, 11))],
)
def test_large_matrices_go_to_lapack_without_python(function, shape, dtype):
    a, tolerance = stack(shape, dtype), 1000 * np.finfo(dtype).eps
    with jiffy.enable_x64():
        assert "jiffy_call_host" not in llvm_text(jiffy.make_jaxpr(function)(a))
        for got, wanted in zip(tree_leaves(jiffy.jit(function)(a)), tree_leaves(function(a)), strict=True):
            assert_allclose(got, wanted, 0, tolerance * np.abs(wanted).max(), equal_nan=False)


@pytest.mark.parametrize("shape", [(3, 3), (1000, 4, 4)])
def test_small_real_solves_call_nothing(shape):
    program = jiffy.make_jaxpr(lambda a: (solves(a), nl.inv(a), nl.det(a)))(stack(shape, "float32"))
    assert "call " not in schedule_text(program)


def test_a_gradient_reuses_the_factorisation():
    hessian = jiffy.hessian(lambda a: (nl.solve(a, a[0]) ** 2).sum())
    assert str(jiffy.make_jaxpr(hessian)(stack((9, 9), "float32"))).count("getrf") == 1


def test_openblas_gets_its_threads_back():
    a = stack((30, 30), "float32")
    factorise = jiffy.jit(nl.cholesky)
    factorise(a)
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        factorise(a)
        assert threadpoolctl.threadpool_info() == before


def test_a_batch_of_small_cholesky_solves_is_one_kernel_with_no_stored_factor():
    solve = jiffy.vmap(lambda a, b: sl.cho_solve((nl.cholesky(a), True), b))
    a = stack((1000, 4, 4), "float32")
    text = schedule_text(jiffy.make_jaxpr(solve)(a, a[:, 0]))
    assert text.count("kernel") == 1 and "temporary" not in text and "scratch" not in text
