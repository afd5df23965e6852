"""Singular, non-finite, empty and badly scaled matrices, special points of derivatives, and bad arguments."""

import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
import jiffy.scipy.linalg as sl
from jiffy.lax import linalg as ll
from jiffy.numpy import linalg as nl
from jiffy.test_util import check_grads
from jiffy.tree_util import tree_leaves

both_modes = pytest.mark.parametrize("run", [lambda f: f, jiffy.jit], ids=["eager", "jit"])
both_sizes = pytest.mark.parametrize("n", [3, 12])


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


@both_modes
@both_sizes
def test_cholesky_is_nan_only_for_the_matrices_that_are_not_definite(run, n):
    stack = np.stack([np.eye(n, dtype=np.float32)] * 5)
    stack[0, 1, 1], stack[1, -1, -1], stack[2, 1, 0], stack[3, 0, 0] = -1, 0, np.nan, 0
    failed = np.tril(np.full((n, n), np.nan))
    assert_array_equal(run(nl.cholesky)(stack), [failed] * 4 + [np.eye(n)])


@both_modes
@both_sizes
def test_singular_matrices_give_values_and_no_exception(run, n):
    def everything(a):
        return nl.solve(a, a[0] + jnp.arange(n)), nl.det(a), *nl.slogdet(a), nl.cond(a, 1), ll.lu(a * 0)[0]

    x, det, sign, log, cond, factors = run(everything)(np.full((n, n), 4, np.float32))
    assert not np.isfinite(x).all()
    assert (det, sign, log, cond) == (0, 0, -np.inf, np.inf)
    assert_array_equal(factors, 0)


@both_modes
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_matrix_has_a_nan_spectrum_and_leaves_its_batch_alone(run, bad, capfd):
    stack = normal(2, 4, 4)
    stack[0, 2, 1] = bad
    for result in tree_leaves(run(lambda a: (nl.svd(a), nl.eigh(a), nl.eigvals(a), sl.schur(a)))(stack)):
        assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()
    assert capfd.readouterr() == ("", "")


@both_modes
@both_sizes
def test_the_triangle_that_is_not_read_may_hold_anything(run, n):
    clean = np.tril(normal(n, n)) + 3 * n * np.eye(n, dtype=np.float32)

    def readers(a):
        values = nl.eigvalsh(a, symmetrize_input=False)
        return sl.cholesky(a, lower=True), sl.solve_triangular(a, jnp.ones(n), lower=True), values

    for got, wanted in zip(run(readers)(clean + np.triu(clean * np.nan, 1)), readers(clean)):
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-7)


@both_modes
@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3), (0, 2, 2), (2, 0, 0), (1, 1)])
def test_empty_and_tiny_shapes_agree_with_numpy(run, shape):
    def everything(la, a):
        results = [la.qr(a, "complete"), la.svd(a), la.pinv(a), la.norm(a), la.matrix_rank(a) if a.size else 0]
        if shape[-1] == shape[-2]:
            results += [la.det(a), la.slogdet(a), la.inv(a), la.solve(a, a), la.cholesky(a), la.eigh(a), la.eig(a)]
        return tree_leaves(results)

    a = np.full(shape, 2, np.float32)
    for got, wanted in zip(run(lambda x: everything(nl, x))(a), everything(np.linalg, a), strict=True):
        assert np.shape(got) == np.shape(wanted)
        assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.parametrize("n", [0, 1, 2])
def test_scipys_functions_on_the_smallest_sizes(n):
    a = np.eye(n, dtype=np.float32) + 1
    for name in ("expm", "hessenberg", "lu", "inv"):
        for got, wanted in zip(tree_leaves(getattr(sl, name)(a)), tree_leaves(getattr(scipy.linalg, name)(a))):
            assert_allclose(np.ravel(got), np.ravel(wanted), rtol=1e-5)
    root, d = sl.sqrtm(a), np.arange(2, n + 2, dtype=np.float32)
    assert_allclose(root @ root, a, atol=1e-5)
    matrix = np.diag(d) + 1 - np.eye(n)
    assert_allclose(matrix @ ll.tridiagonal_solve(d * 0 + 1, d, d * 0 + 1, a), a, atol=1e-6)
    assert_allclose(sl.eigh_tridiagonal(d, d[1:] * 0 + 1)[0], np.linalg.eigvalsh(matrix), rtol=1e-6)
    assert_array_equal(ll.tridiagonal(a)[1], a.diagonal())


@both_modes
def test_many_small_matrices_match_lapack_pivot_for_pivot(run):
    a = np.round(normal(600, 4, 4) * 2)  # Whole numbers, so that first pivots tie.
    factors, pivots, order = run(ll.lu)(a)
    assert_array_equal(pivots[:, 0], np.abs(a[:, :, 0]).argmax(1))
    assert np.abs(np.tril(factors, -1)).max() <= 1
    rebuilt = (np.tril(factors, -1) + np.eye(4)) @ np.triu(factors)
    assert_allclose(rebuilt, np.take_along_axis(a, np.asarray(order)[..., None], 1), atol=1e-5)


@both_modes
@both_sizes
def test_pivots_out_of_range_exchange_nothing(run, n):
    pivots = np.array([10**9, -5] + [n] * (n - 2), np.int32)
    solved = run(lambda p: sl.lu_solve((jnp.eye(n), p), jnp.arange(n)))(pivots)
    assert_array_equal(solved, np.arange(n))


@both_modes
def test_a_singular_tridiagonal_system_is_nan_unless_perturbed(run):
    ones, b = np.ones(2, np.float32), np.array([[1], [2]], np.float32)
    assert np.isnan(run(ll.tridiagonal_solve)(ones, ones, ones, b)).all()
    perturbed = run(lambda *xs: ll.tridiagonal_solve(*xs, perturb_singular=True))(ones, ones, ones, b)
    assert_allclose(perturbed, jax.lax.linalg.tridiagonal_solve(ones, ones, ones, b, perturb_singular=True), rtol=1e-5)


@both_modes
def test_norms_are_accurate_at_every_scale(run):
    scales = np.float32([1e-36, 1e-25, 1e-13, 1, 1e19, 1e37, 0, np.inf, np.nan])
    x = scales[:, None] * np.float32([3, -4])
    two, three, of_complex = run(lambda v: (nl.norm(v, axis=1), nl.norm(v, 3, 1), nl.norm(v[:7] * 1j, axis=1)))(x)
    assert_allclose(two, 5 * scales, rtol=3e-7)
    assert_allclose(three, 91 ** (1 / 3) * scales, rtol=1e-6)
    assert_allclose(of_complex, 5 * scales[:7], rtol=3e-7)
    assert_allclose(run(jiffy.vmap(jiffy.grad(nl.norm)))(x[:6]), [[0.6, -0.8]] * 6, rtol=1e-6)


@both_modes
def test_narrow_floats_are_computed_in_float32(run):
    a = np.float16([[300, 1], [1, 200]])
    results = run(lambda x: (nl.norm(x), nl.det(x / 2), nl.inv(x), nl.cholesky(x), nl.svdvals(x)))(a)
    wide = a.astype(float)
    la = np.linalg
    for got, wanted in zip(
        results, (la.norm(wide), la.det(wide / 2), la.inv(wide), la.cholesky(wide), la.svdvals(wide))
    ):
        assert got.dtype == np.float16
        assert_allclose(got, wanted, rtol=3e-3)


@both_modes
def test_det_survives_a_common_offset_and_an_overflow_on_the_way(run):
    assert_allclose(run(nl.det)(np.float32(7321.375 + 2.125 * np.eye(3))), 2.125**2 * (3 * 7321.375 + 2.125), 1e-2)
    assert_allclose(run(nl.det)(np.diag(np.float32([1e30, 1e-30, 1e30, -1e-30, 1e30, 1e-30]))), -1, 1e-4)
    assert_allclose(run(nl.det)(np.diag(np.float32([1e30, 1e30, 1e-30, -1e-30]))), -1, 1e-4)


@pytest.mark.parametrize("n", [2, 3, 4, 9])
@pytest.mark.parametrize("deficiency", [1, 2])
def test_the_gradient_of_det_at_a_singular_matrix_is_its_cofactors(n, deficiency):
    a = np.round(normal(n, n, dtype=np.float64) * 2)
    a[:, :deficiency] = 0
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(n)] for i in range(n)]
    with jiffy.enable_x64():
        assert_allclose(jiffy.grad(nl.det)(a), (-1) ** np.indices((n, n)).sum(0) * minors, rtol=1e-9, atol=1e-8)
        if n <= 3:
            check_grads(nl.det, (a,), 2)


def test_derivatives_that_exist_at_repeated_singular_values():
    identity = np.eye(3)
    with jiffy.enable_x64():
        check_grads(nl.pinv, (identity,), 2)
        check_grads(lambda a, b: nl.lstsq(a, b)[0], (np.eye(4, 3), np.arange(4.0)), 2)
        check_grads(sl.expm, (identity * 0,), 2)
        check_grads(lambda a: sl.polar(a), (identity,), 1, ["fwd"])
        for a in (identity, np.eye(4, 2), np.eye(2, 3) * (1 + 2j)):
            check_grads(lambda a: sl.polar(a, method="svd"), (a,), 1)
        assert_allclose(jiffy.jvp(sl.sqrtm, (4 * identity,), (identity[::-1],))[1], identity[::-1] / 4, atol=1e-12)


@both_modes
def test_expm_scales_each_matrix_of_a_batch_by_its_own_norm(run):
    angles = np.float32([0, 1e-6, 3, 200, 1e9])
    got = run(sl.expm)(angles[:, None, None] * np.float32([[0, -1], [1, 0]]))
    assert_allclose(got[:4, 1, 0], np.sin(angles[:4]), rtol=2e-4)
    assert np.isnan(got[4]).all()


def test_sqrtm_of_singular_and_negative_matrices():
    assert_array_equal(sl.sqrtm(np.zeros((3, 3))), 0)
    assert_allclose(sl.sqrtm(np.diag([-4.0, 0.0, 9.0])), np.diag([2j, 0, 3]), atol=1e-6)


def test_solve_sylvester_is_nan_without_a_unique_solution():
    a = np.float32([[1, 2], [0, 3]])
    assert np.isnan(sl.solve_sylvester(a, -a, a)).all()


def test_subsets_of_a_spectrum():
    a = np.diag(np.float32([3, 1, 4, 2]))
    vectors, values = ll.eigh(a, subset_by_index=(2, 4))
    assert_array_equal(values, [3, 4])
    assert_array_equal(abs(vectors), np.eye(4)[:, [0, 2]])
    u, s, vh = ll.svd(a, full_matrices=False, subset_by_index=(2, 4))
    assert_allclose(u * s @ vh, np.diag([3, 0, 4, 0]))


def test_a_complex_hermitian_tridiagonal_matrix():
    d, e = np.float32([1, 2, 3]), np.complex64([1j, 2 - 1j])
    values, vectors = sl.eigh_tridiagonal(d, e)
    assert_allclose(vectors * values @ vectors.conj().T, np.diag(d) + np.diag(e, -1) + np.diag(e.conj(), 1), atol=1e-5)


def test_integers_and_odd_memory_layouts_are_as_good_as_clean_floats():
    a = np.array([[4, 1, 2], [0, 3, 1], [7, 2, 5]])
    frozen = np.asfortranarray(np.repeat(a, 2, 1))[:, ::2]
    frozen.flags.writeable = False
    for function in (nl.inv, nl.det, nl.svdvals, sl.expm):
        assert_array_equal(function(frozen), function(a.astype(np.float32)))


def test_evaluation_leaves_its_operands_untouched():
    a = jnp.asarray(normal(5, 5) + 9 * np.eye(5))
    column, before = a[:, :1], np.array(a)
    for function in (nl.cholesky, nl.eigh, nl.svd, nl.qr, nl.eig, sl.lu, sl.schur, sl.hessenberg):
        function(a)
    nl.solve(a, column), sl.solve_triangular(a, column), nl.qr(column), sl.lu(column)
    assert_array_equal(a, before)
    assert_array_equal(column, before[:, :1])


SQUARE, TALL = np.eye(2, dtype=np.float32), np.ones((3, 2), np.float32)


@pytest.mark.parametrize(
    "error, words, attempt",
    [
        (ValueError, "square", lambda: nl.inv(TALL)),
        (ValueError, "square", lambda: nl.det(TALL[0])),
        (ValueError, r"\(2, 2\) and \(3, 2\)", lambda: nl.solve(SQUARE, TALL)),
        (TypeError, "list", lambda: nl.solve([[1.0]], [1.0])),
        (TypeError, "floating or complex", lambda: ll.lu(np.eye(2, dtype=np.int32))),
        (TypeError, "x @ a = b", lambda: ll.triangular_solve(SQUARE, TALL.T)),
        (ValueError, "equal leading axes", lambda: ll.triangular_solve(SQUARE, TALL[None])),
        (ValueError, "'inf'", lambda: nl.norm(TALL[0], "inf")),
        (ValueError, "order", lambda: nl.norm(TALL, 3)),
        (ValueError, "mode", lambda: nl.qr(TALL, "economic")),
        (ValueError, "3 pivots", lambda: ll.lu_pivots_to_permutation(np.int32([0, 1, 2]), 2)),
        (NotImplementedError, "JACOBI", lambda: ll.svd(TALL, algorithm=ll.SvdAlgorithm.JACOBI)),
        (NotImplementedError, "reorder", lambda: ll.schur(SQUARE, sort_eig_vals=True)),
        (NotImplementedError, "full_matrices=False", lambda: jiffy.jacfwd(nl.svd)(TALL)),
        (NotImplementedError, "enable_eigvec_derivs", lambda: jiffy.jacfwd(ll.eig)(SQUARE)),
        (NotImplementedError, "schur", lambda: jiffy.jacfwd(sl.schur)(SQUARE)),
    ],
)
def test_errors_name_the_cause_and_the_users_line(error, words, attempt):
    with pytest.raises(error, match=f"test_linalg_edges.py:.*{words}"):
        attempt()
