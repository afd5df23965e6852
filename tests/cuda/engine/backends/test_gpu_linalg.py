"""Factorisations and solves stay on the card, a batch at a time."""

import itertools
from unittest import mock

import numpy as np
import pytest
from library_checks import calls_of, jobs_of, normal, reopened, stand_in

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cuda.libraries import routines
from jiffy._engine.backends.cuda.libraries.jobs import Factorise
from jiffy._engine.primitives.linalg.lu import swap_rows_p

KINDS = pytest.mark.parametrize("batch, dtype", [((), np.float32), ((2, 3), np.float32), ((3,), np.complex64)])


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def routines_of(function, *args, tolerance=1e-4, **options):
    """Each must take its whole batch in one call."""
    jobs = [job for job in jobs_of(function, *args, tolerance=tolerance, **options) if type(job) is Factorise]
    assert [job.calls for job in jobs] == [1] * len(jobs)
    return [job.routine for job in jobs]


@KINDS
def test_cholesky(batch, dtype):
    x = normal(*batch, 20, 20, dtype=dtype)
    assert routines_of(jnp.linalg.cholesky, x @ adjoint(x) + 9 * np.eye(20, dtype=dtype), runs=3) == ["potrf"]


@KINDS
def test_triangular_solves(batch, dtype):
    def solves(a, b):
        names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
        cases = [dict(zip(names, (*flags, sum(flags) % 2))) for flags in itertools.product((False, True), repeat=4)]
        return [lax.linalg.triangular_solve(a, b if case["left_side"] else b.mT, **case) for case in cases]

    a, b = normal(*batch, 12, 12, dtype=dtype) / 9 + 2 * np.eye(12, dtype=dtype), normal(*batch, 12, 5, dtype=dtype)
    assert routines_of(solves, a, b, runs=3) == ["trsm"] * 16


@KINDS
def test_solves_and_determinants(batch, dtype):
    def solve(a, b):
        return jiffy.grad(lambda b: abs(jnp.linalg.solve(a, b)).sum())(b), jnp.linalg.slogdet(a)

    a, b = normal(*batch, 14, 14, dtype=dtype), normal(*batch, 14, 3, dtype=dtype)
    assert set(routines_of(solve, a, b, runs=3)) == {"getrf", "trsm"}


def test_lu_of_other_shapes():
    assert routines_of(lax.linalg.lu, normal(3, 9, 14)) == ["getrf", "trsm"]
    assert routines_of(lax.linalg.lu, normal(3, 14, 9)) == ["getrf"]
    assert [(job.routine, job.calls) for job in jobs_of(lax.linalg.lu, normal(3, 140, 9))] == [("getrf", 3)]


@pytest.mark.parametrize("reverse", [False, True])
def test_stray_pivots_exchange_nothing(reverse):
    pivots = np.random.default_rng(0).integers(-5, 25, (300, 12), np.int32)
    assert not calls_of(lambda p, b: swap_rows_p.bind(p, b, reverse=reverse), pivots, normal(300, 20, 2), tolerance=0)


@KINDS
@pytest.mark.parametrize("shape, mode", [((13, 6), "reduced"), ((13, 6), "complete"), ((6, 13), "reduced")])
def test_qr(batch, dtype, shape, mode):
    assert routines_of(lambda x: jnp.linalg.qr(x, mode), normal(*batch, *shape, dtype=dtype), runs=3)[0] == "geqrf"


def test_applying_reflectors():
    def products(x, c):
        a, taus = jnp.linalg.qr(x, "raw")
        sides = itertools.product((False, True), repeat=2)
        return [lax.linalg.ormqr(a.mT, taus, c if left else c.mT, left=left, transpose=flip) for left, flip in sides]

    routines_of(products, normal(2, 11, 9, dtype=np.complex64), normal(2, 11, 4, dtype=np.complex64))


def rebuilt_from_eigh(x):
    values, vectors = jnp.linalg.eigh(x, "U", symmetrize_input=False)
    return values, vectors * values[..., None, :] @ adjoint(vectors), jnp.linalg.eigvalsh(x)


def rebuilt_from_svd(x, full_matrices=False):
    (u, s, vh), rank = jnp.linalg.svd(x, full_matrices), min(x.shape[-2:])
    whole = u[..., :rank] * s[..., None, :] @ vh[..., :rank, :]
    return s, whole, adjoint(u) @ u, vh @ adjoint(vh), jnp.linalg.svd(x, compute_uv=False)


@pytest.mark.parametrize("shape, dtype", [((9, 9), "f"), ((3, 9, 9), "F"), ((3, 40, 40), "F")])
def test_eigh(shape, dtype):
    assert routines_of(rebuilt_from_eigh, normal(*shape, dtype=dtype)) == ["syevd"] * 2


@pytest.mark.parametrize(
    "shape, dtype, is_full",
    [
        ((7, 10), "F", False),
        ((10, 7), "f", True),
        ((3, 7, 10), "F", False),
        ((3, 40, 5), "f", True),
        ((3, 5, 40), "f", False),
    ],
)
def test_svd(shape, dtype, is_full):
    assert routines_of(lambda x: rebuilt_from_svd(x, is_full), normal(*shape, dtype=dtype)).count("gesvd") == 2


def test_what_goes_in_pieces():
    assert [job.calls for job in jobs_of(rebuilt_from_svd, normal(2, 35, 34)) if type(job) is Factorise] == [2, 2]
    with mock.patch.object(Factorise, "most_spectra", 2), reopened():
        assert [job.calls for job in jobs_of(jnp.linalg.eigvalsh, normal(5, 33, 33))] == [3]


def test_a_bad_matrix_spoils_only_its_own_results():
    def factorise(x, singular):
        inverse_is_finite = jnp.isfinite(jnp.linalg.inv(singular)).all((1, 2))
        return jnp.linalg.cholesky(x), jnp.linalg.eigvalsh(x), rebuilt_from_svd(x), inverse_is_finite

    def of_singular(x):
        return lax.linalg.lu(x), jnp.linalg.det(x), jnp.linalg.qr(x)

    x = normal(5, 10, 10) / 9 + 2 * np.eye(10, dtype="f")
    singular = x.copy()
    x[1, 4, 4], x[2, 7, 2], x[3] = -1, np.nan, 0
    singular[1, :, 3], singular[3] = 0, 0
    routines_of(factorise, x, singular)
    routines_of(of_singular, singular)


def test_many_small_solves_are_three_calls():
    a = normal(300, 24, 24) + 9 * np.eye(24, dtype="f")
    (ran := stand_in("common").calls).clear()
    assert routines_of(lambda a: jnp.linalg.solve(a, a[..., :1]), a) == ["getrf", "trsm", "trsm"]
    assert ran == {"getrf_batched": 1, "trsm_batched": 2}


def test_without_nvmath_a_long_batch_is_not_taken_for_a_large_matrix():
    a = normal(130, 24, 24) + 9 * np.eye(24, dtype="f")
    with reopened(is_installed=False), mock.patch.object(routines, "_factorise", wraps=routines._factorise) as by_cupy:
        calls_of(lambda a: (jnp.linalg.solve(a, a[..., :1]), jnp.linalg.qr(a[0])), a)
        assert not by_cupy.called
        calls_of(jnp.linalg.slogdet, normal(130, 130), tolerance=1e-4)
        assert by_cupy.call_count == 1
