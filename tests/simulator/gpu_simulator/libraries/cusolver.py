"""`nvmath.bindings.cusolverDn`, and the error of `nvmath.bindings.cusolver`."""

from types import SimpleNamespace

import numpy as np
from scipy.linalg import get_lapack_funcs

from gpu_simulator.hardware import STREAMS
from gpu_simulator.libraries.common import (
    DATA_TYPES,
    array,
    check_ints,
    launch,
    matrix,
    objects,
    register,
    table,
    typed_routines,
)
from gpu_simulator.libraries.cublas import factor_lu, factor_qr

WORDS = 100  # Of every workspace.


class cuSOLVERError(Exception):  # noqa: N801
    pass


def create():
    return register(SimpleNamespace(stream=None))


def set_stream(handle, stream_id):
    objects[handle].stream = stream_id


def create_params():
    return register("params")


def create_syevj_info():
    return register("syevj")


def create_gesvdj_info():
    return register("gesvdj")


def _launch(name, handle, work, dtype=np.uint8, workspace=0, words=WORDS):
    assert words >= WORDS
    assert STREAMS[objects[handle].stream].capture is None, "It may not be fit for a graph."
    launch(name, objects[handle].stream, work, workspace, bool(workspace) * words * np.dtype(dtype).itemsize)


def _words(*sizes):
    check_ints(*sizes)
    return WORDS


def _real(dtype):
    return np.finfo(dtype).dtype


def _factor_cholesky(x, uplo, info):
    """The other triangle is scrap. A NaN is not noticed."""
    factor, failure = get_lapack_funcs("potrf", (x,))(x, lower=not uplo)
    info[...] = 0 if np.isnan(factor).any() else failure
    x[...] = np.where(np.tri(len(x), dtype=bool).T if uplo else np.tri(len(x), dtype=bool), factor, 7)


def potrf_buffer_size(dtype, handle, uplo, n, a, lda):
    return _words(n, lda)


def potrf(dtype, handle, uplo, n, a, lda, workspace, lwork, dev_info):
    x, info = matrix(a, dtype, n, n, lda), array(dev_info, np.int32)
    _launch("potrf", handle, lambda: _factor_cholesky(x, uplo, info), dtype, workspace, lwork)


def potrf_batched(dtype, handle, uplo, n, aarray, lda, info_array, batch_size):
    def work():
        for address, info in zip(table(aarray, batch_size), array(info_array, np.int32, (batch_size, 1))):
            _factor_cholesky(matrix(address, dtype, n, n, lda), uplo, info)

    _launch("potrf_batched", handle, work)


def getrf_buffer_size(dtype, handle, m, n, a, lda):
    return _words(m, n, lda)


def getrf(dtype, handle, m, n, a, lda, workspace, dev_ipiv, dev_info):
    arrays = matrix(a, dtype, m, n, lda), array(dev_ipiv, np.int32, (min(m, n),)), array(dev_info, np.int32)
    _launch("getrf", handle, lambda: factor_lu(*arrays), dtype, workspace)


def geqrf_buffer_size(dtype, handle, m, n, a, lda):
    return _words(m, n, lda)


def geqrf(dtype, handle, m, n, a, lda, tau, workspace, lwork, dev_info):
    x, taus, info = matrix(a, dtype, m, n, lda), array(tau, dtype, (min(m, n),)), array(dev_info, np.int32)
    _launch("geqrf", handle, lambda: (factor_qr(x, taus), info.fill(0)), dtype, workspace, lwork)


def _eigensolver(dtype, jobz, uplo, n, a, lda, w, info, count):
    def work():
        x = array(a, dtype, (count, n, n), (lda * n, 1, lda))
        assert np.isfinite(x).all(), "It might never converge."
        array(w, _real(dtype), (count, n))[...], vectors = np.linalg.eigh(x, "LU"[uplo])
        x[...], array(info, np.int32, (count,))[...] = vectors if jobz else np.nan, 0

    return work


def syevd_buffer_size(dtype, handle, jobz, uplo, n, a, lda, w):
    return _words(n, lda)


def syevd(dtype, handle, jobz, uplo, n, a, lda, w, work, lwork, info):
    _launch("syevd", handle, _eigensolver(dtype, jobz, uplo, n, a, lda, w, info, 1), dtype, work, lwork)


def syevj_batched_buffer_size(dtype, handle, jobz, uplo, n, a, lda, w, params, batch_size):
    return _words(n, lda, batch_size)


def syevj_batched(dtype, handle, jobz, uplo, n, a, lda, w, work, lwork, info, params, batch_size):
    assert objects[params] == "syevj" and n <= 32
    solve = _eigensolver(dtype, jobz, uplo, n, a, lda, w, info, batch_size)
    _launch("syevj_batched", handle, solve, dtype, work, lwork)


def xsyev_batched_buffer_size(
    handle, params, jobz, uplo, n, data_type_a, a, lda, data_type_w, w, compute_type, batch_size
):
    if n * lda * batch_size >= 2**31:
        raise cuSOLVERError("INVALID_VALUE")
    return WORDS, 8


def xsyev_batched(
    handle, params, jobz, uplo, n, data_type_a, a, lda, data_type_w, w, compute_type, buffer_on_device,
    workspace_in_bytes_on_device, buffer_on_host, workspace_in_bytes_on_host, info, batch_size,
):  # fmt: skip
    dtype = DATA_TYPES[data_type_a]
    assert objects[params] == "params" and compute_type == data_type_a and DATA_TYPES[data_type_w] == _real(dtype)
    assert buffer_on_host and workspace_in_bytes_on_host >= 8
    solve = _eigensolver(dtype, jobz, uplo, n, a, lda, w, info, batch_size)
    _launch("xsyev_batched", handle, solve, np.uint8, buffer_on_device, workspace_in_bytes_on_device)


def _singular(x, is_full):
    assert np.isfinite(x).all(), "It might never converge."
    results = np.linalg.svd(x, full_matrices=is_full)
    x[...] = np.nan
    return results


def gesvd_buffer_size(dtype, handle, m, n):
    return _words(m, n)


def gesvd(dtype, handle, jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, rwork, info):
    assert m >= n and jobu == jobvt and chr(jobu) in "ASN"

    def solve():
        left, array(s, _real(dtype), (n,))[...], right = _singular(matrix(a, dtype, m, n, lda), chr(jobu) == "A")
        if chr(jobu) != "N":
            matrix(u, dtype, *left.shape, ldu)[...], matrix(vt, dtype, n, n, ldvt)[...] = left, right
        array(info, np.int32)[...] = 0

    _launch("gesvd", handle, solve, dtype, work, lwork)


def gesvdj_batched_buffer_size(dtype, handle, jobz, m, n, a, lda, s, u, ldu, v, ldv, params, batch_size):
    if max(m, n) > 32:
        raise cuSOLVERError("INVALID_VALUE")
    return _words(batch_size)


def gesvdj_batched(dtype, handle, jobz, m, n, a, lda, s, u, ldu, v, ldv, work, lwork, info, params, batch_size):
    assert objects[params] == "gesvdj" and max(m, n) <= 32

    def stack(address, rows, columns, leading):
        return array(address, dtype, (batch_size, rows, columns), (leading * columns, 1, leading))

    def solve():
        left, array(s, _real(dtype), (batch_size, min(m, n)))[...], right = _singular(stack(a, m, n, lda), True)
        stack(u, m, m, ldu)[...] = left if jobz else np.nan
        stack(v, n, n, ldv)[...] = right.conj().swapaxes(1, 2) if jobz else np.nan
        array(info, np.int32, (batch_size,))[...] = 0

    _launch("gesvdj_batched", handle, solve, dtype, work, lwork)


TYPED = typed_routines(
    [
        *(potrf, potrf_buffer_size, potrf_batched, getrf, getrf_buffer_size, geqrf, geqrf_buffer_size),
        *(syevd, syevd_buffer_size, syevj_batched, syevj_batched_buffer_size),
        *(gesvd, gesvd_buffer_size, gesvdj_batched, gesvdj_batched_buffer_size),
    ],
    {"syev": "heev"},
)
globals().update(TYPED)
