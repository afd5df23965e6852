"""The triangular solves and batched factorisations of `nvmath.bindings.cublas`."""

from types import SimpleNamespace

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from gpu_simulator.libraries.common import array, check_ints, launch, matrix, objects, register, table, typed_routines


def create():
    return register(SimpleNamespace(stream=None, has_workspace=False))


def set_stream(handle, stream_id):
    objects[handle].stream, objects[handle].has_workspace = stream_id, False


def set_workspace(handle, workspace, workspace_size_in_bytes):
    assert workspace % 256 == 0
    objects[handle].has_workspace = True


def _launch(name, handle, work):
    assert objects[handle].has_workspace, "It might allocate while a graph is being recorded."
    launch(name, objects[handle].stream, work)


def _solver(dtype, side, uplo, trans, diag, m, n, alpha, lda, ldb):
    check_ints(m, n, lda, ldb)
    order, scale = n if side else m, array(alpha, dtype).copy()

    def solve(a, b):
        a, b = matrix(a, dtype, order, order, lda), matrix(b, dtype, m, n, ldb)
        b[...] = get_blas_funcs("trsm", dtype=dtype)(scale, a, b, side=side, lower=not uplo, trans_a=trans, diag=diag)

    return solve


def trsm(dtype, handle, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb):
    solve = _solver(dtype, side, uplo, trans, diag, m, n, alpha, lda, ldb)
    _launch("trsm", handle, lambda: solve(a, b))


def trsm_batched(dtype, handle, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb, batch_count):
    solve = _solver(dtype, side, uplo, trans, diag, m, n, alpha, lda, ldb)
    _launch("trsm_batched", handle, lambda: list(map(solve, table(a, batch_count), table(b, batch_count))))


def factor_lu(x, pivots, info):
    x[...], found, info[...] = get_lapack_funcs("getrf", (x,))(x)
    pivots[...] = found + 1


def factor_qr(x, taus):
    x[...], taus[...] = get_lapack_funcs("geqrf", (x,))(x)[:2]


def getrf_batched(dtype, handle, n, a, lda, p, info, batch_size):
    check_ints(n, lda, batch_size)
    pivots, infos = array(p, np.int32, (batch_size, n)), array(info, np.int32, (batch_size, 1))

    def work():
        for address, *results in zip(table(a, batch_size), pivots, infos):
            factor_lu(matrix(address, dtype, n, n, lda), *results)

    _launch("getrf_batched", handle, work)


def geqrf_batched(dtype, handle, m, n, aarray, lda, tau_array, info, batch_size):
    check_ints(m, n, lda, batch_size)
    array(info, np.int32)[...] = 0  # At once, since it is on the host.

    def work():
        for address, taus in zip(table(aarray, batch_size), table(tau_array, batch_size)):
            factor_qr(matrix(address, dtype, m, n, lda), array(taus, dtype, (min(m, n),)))

    _launch("geqrf_batched", handle, work)


TYPED = typed_routines([trsm, trsm_batched, getrf_batched, geqrf_batched])
globals().update(TYPED)
