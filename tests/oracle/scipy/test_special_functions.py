"""`scipy.special` and the special functions of `lax`, against mpmath and SciPy."""

import functools
import itertools

import jax.scipy.special
import numpy as np
import pytest
import scipy.special
from exact_maths import SWEEP, assert_close, elementwise_derivative, exact, exact_derivative, precision_for
from special_rows import ROWS, columns

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy.scipy import special

every_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
both_modes = pytest.mark.parametrize("run", [lambda f: f, jiffy.jit], ids=["eager", "jit"])
TESTED_BELOW = {"bernoulli", "logsumexp", "softmax", "log_softmax"}


def test_every_function_has_a_row():
    assert set(special.__all__) <= {row.name for row in ROWS} | TESTED_BELOW


@functools.cache
def true_values(number):
    # The arguments are float32 numbers, so that one set of true values serves both precisions.
    return exact(ROWS[number].truth, *columns(ROWS[number].points, np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("number", range(len(ROWS)), ids=lambda n: ROWS[n].name)
def test_values(number, dtype):
    row = ROWS[number]
    args = [c.astype(np.result_type(c, dtype)) for c in columns(row.points, np.float32)]
    rtol, atol = row.rtol if dtype == np.float64 else row.single_rtol, row.atol * np.finfo(dtype).eps
    with precision_for(dtype):
        compiled, eager = jiffy.jit(row.ours())(*args), row.ours()(*args)
    assert compiled.dtype == eager.dtype == args[0].dtype
    assert_close(compiled, true_values(number), args, rtol, atol)
    assert_close(eager, true_values(number), args, max(rtol, row.scipy_rtol), atol)


@every_row
def test_derivatives_to_second_order(row):
    args = columns(row.slopes, np.float64)
    seconds = list(itertools.product(row.by, repeat=2))
    orders = [(n,) for n in row.by] + (seconds if SWEEP else seconds[-1:])
    with jiffy.enable_x64():
        for positions in orders:
            function = elementwise_derivative(row.ours(), positions, reverse=args[0].dtype.kind == "f")
            want = exact_derivative(row.truth, positions, *args)
            # Where the derivative is zero, only an absolute error makes sense.
            tolerance = 1e-9, np.where(abs(want) < 1e-20, 1e-13, 0)
            assert_close(function(*args), want, args, *tolerance)
            if SWEEP or positions == orders[0]:
                assert_close(jiffy.jit(function)(*args), want, args, *tolerance)


@every_row
def test_batching_and_empty_arrays(row):
    args = columns(row.slopes[:2], np.float32)
    np.testing.assert_allclose(jiffy.vmap(row.ours())(*args), row.ours()(*args), rtol=1e-6)
    assert row.ours()(*(np.zeros((0, 3), x.dtype) for x in args)).shape == (0, 3)


INF, NAN = np.inf, np.nan
UNARY_EDGES = (
    "dawsn entr erf erfc erfcx erfinv exp1 expi expit fresnel i0e i1e log_ndtr logit ndtr ndtri sici".split()
    + ["gamma", "digamma", "gammasgn", "cosm1", "erfcinv", "ndtri_exp"]
)


@pytest.mark.parametrize("name", UNARY_EDGES)
def test_special_values_are_scipys(name):
    x = np.float32([0, 1, -1, 2, -2, INF, -INF, NAN])
    want = np.array(getattr(scipy.special, name)(x.astype(float)), ndmin=2)
    for function in (getattr(special, name), jiffy.jit(getattr(special, name))):
        for got, wanted in zip(np.array(function(x), ndmin=2), want):
            assert_close(got, wanted, [x], 1e-6)


@both_modes
@pytest.mark.parametrize("name", "xlogy xlog1py rel_entr kl_div gammainc gammaincc".split())
def test_pairs_of_special_values_are_scipys(name, run):
    values = [0, 1, 2.5, NAN] + ([INF] if "gamma" in name else [-1])
    x, y = np.float32(list(itertools.product(values, values))).T
    want = getattr(scipy.special, name)(x.astype(float), y.astype(float))
    assert_close(run(getattr(special, name))(x, y), np.where(np.isnan(x + y), NAN, want), [x, y], 1e-6)


EDGES = [
    ("gammaln", [(0,), (-3,), (INF,), (-INF,), (1,), (2,)], [INF, INF, INF, INF, 0, 0]),
    ("factorial", [(-1,), (0,), (10,), (200,)], [0, 1, 3628800, INF]),
    ("comb", [(3, 4), (3, -1), (-2, 1), (20, 10), (NAN, 1)], [0, 0, 0, 184756, NAN]),
    ("beta", [(0, 1), (-1, 0.5), (-0.5, -0.5), (INF, 1)], [INF, INF, 0, 0]),
    ("comb", [(INF, 0), (INF, 3), (INF, -1), (3, INF), (-INF, -INF)], [1, INF, 0, 0, 0]),
    ("beta", [(-2.5, INF), (INF, -1.5), (INF, INF), (NAN, INF), (INF, NAN)], [-INF, INF, 0, NAN, NAN]),
    ("betaln", [(-2.5, INF), (INF, 0.5), (INF, INF), (-INF, 0.5)], [INF, -INF, -INF, INF]),
    ("poch", [(INF, 0.5), (INF, 3), (INF, INF), (INF, 0), (INF, -2.5), (INF, -INF)], [INF, INF, INF, 1, 0, NAN]),
    ("poch", [(-INF, 1), (-INF, 2), (-INF, 0), (-INF, -1), (-INF, 0.5), (-INF, -INF)], [-INF, INF, 1, 0, NAN, NAN]),
    ("poch", [(2, INF), (-0.5, INF), (-2, INF), (2, -INF), (-2, -INF)], [INF, -INF, 0, NAN, 0]),
    ("poch", [(NAN, 0), (NAN, 1), (INF, NAN), (-INF, NAN)], [1, NAN, NAN, NAN]),
    ("zeta", [(1, 2), (0.5, 2), (2, 0), (2.5, -0.5), (2, INF), (NAN, 1)], [INF, NAN, INF, NAN, 0, NAN]),
    ("betainc", [(2, 3, 0), (2, 3, 1), (2, 3, 1.5), (-1, 3, 0.5), (NAN, 1, 0)], [0, 1, NAN, NAN, NAN]),
    ("expn", [(1, 0), (3, 0), (2, -1), (1.5, 1), (2, INF)], [INF, 0.5, NAN, NAN, 0]),
    ("hyp1f1", [(1, -2, 1), (0, 3, 5), (NAN, 1, 1), (1, 1, 900)], [INF, 1, NAN, INF]),
    ("hyp2f1", [(1, 1, -2, 0.5), (1, 1, 2, 1), (1, 1, 3, 2), (1, 1, 3, NAN)], [INF, INF, INF, NAN]),
    ("owens_t", [(0, INF), (INF, 1), (1, 0)], [0.25, 0, 0]),
    ("i1", [(INF,), (-INF,), (-3000,), (NAN,)], [INF, -INF, -INF, NAN]),
    ("gammaincinv", [(2, 0), (2, 1), (2, 1.5), (0, 0.5), (INF, 0.5), (1e-9, 0.5)], [0, INF, NAN, NAN, NAN, 0]),
    ("gammainccinv", [(2, 0), (2, 1), (-1, 0), (2, NAN)], [INF, 0, NAN, NAN]),
    ("betaincinv", [(2, 3, 0), (2, 3, 1), (2, 3, -1), (0, 3, 0.5), (2, INF, 0.5)], [0, 1, NAN, NAN, NAN]),
    ("spence", [(-1,), (1,)], [NAN, 0]),
    ("loggamma", [(-0.5,), (0,)], [NAN, INF]),
]


@both_modes
@pytest.mark.parametrize("name, points, want", EDGES, ids=[edge[0] for edge in EDGES])
def test_poles_and_the_ends_of_the_domain(name, points, want, run):
    np.testing.assert_array_equal(run(getattr(special, name))(*columns(points, np.float32)), np.float32(want))


@both_modes
def test_incomplete_gamma_is_quick_and_right_for_a_huge_shape(run):
    a = np.array([1e7, 1e12, 1e30])
    with jiffy.enable_x64():
        # Ramanujan: P(a, a) = 1/2 + (1/3 + 1/(540 a) + ...) / sqrt(2 pi a).
        want = 0.5 + (1 / 3 + 1 / 540 / a) / np.sqrt(2 * np.pi * a)
        np.testing.assert_allclose(run(lax.igamma)(a, a), want, rtol=1e-14)


def test_slopes_at_the_ends_of_the_domain():
    a, zeros = np.float32([0.5, 1, 2]), np.zeros(3, np.float32)
    np.testing.assert_allclose(elementwise_derivative(lax.igamma, (1,), True)(a, zeros), [INF, 1, 0])
    np.testing.assert_array_equal(elementwise_derivative(lax.igamma, (0,), True)(a, zeros), 0)
    np.testing.assert_allclose(elementwise_derivative(lax.betainc, (2,), True)(a, a * 3, zeros), [INF, 3, 0], 1e-6)
    assert jiffy.grad(special.xlogy, 1)(0.0, 0.0) == 0 and jiffy.grad(special.i1e)(0.0) == 0.5
    np.testing.assert_allclose(jiffy.grad(special.poch)(0.0, 3.0), 2, rtol=1e-6)


@both_modes
def test_arguments_broadcast_and_promote(run):
    got = run(special.gammainc)(np.arange(1, 4)[:, None], np.float32([0.5, 2]))
    np.testing.assert_allclose(got, scipy.special.gammainc(np.arange(1, 4)[:, None], [0.5, 2]), rtol=1e-6)
    assert got.dtype == np.float32
    half = run(special.betaln)(jnp.asarray([2, 300], jnp.float16), 3)
    np.testing.assert_array_equal(half, scipy.special.betaln([2, 300], 3).astype(np.float16), strict=True)
    by_a = run(jiffy.grad(lambda a: special.gammainc(a, np.float32([0.5, 2])).sum()))(1.5)
    np.testing.assert_allclose(by_a, lax.igamma_grad_a(1.5, np.float32([0.5, 2])).sum(), rtol=1e-6)


def test_choosing_with_repetition():
    np.testing.assert_array_equal(special.comb(np.array([5, 0, 0]), np.array([3, 0, 2]), repetition=True), [35, 1, 0])


def test_box_cox_has_a_slope_by_its_power_at_the_end_of_its_domain():
    assert jiffy.grad(special.boxcox, 1)(0.0, 2.0) == jiffy.jit(jiffy.grad(special.boxcox1p, 1))(-1.0, 2.0) == 0.25


def test_bernoulli_numbers():
    np.testing.assert_allclose(special.bernoulli(30), scipy.special.bernoulli(30), rtol=1e-6)
    assert special.bernoulli(0).tolist() == [1] and special.bernoulli(262)[-3:].tolist() == [-INF, 0, INF]


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_normalisers_cover_the_whole_array_by_default(name):
    x = np.float32([[1, 2, 300], [-4, 299, 6]])
    for options in ({}, {"axis": 0}):
        want = getattr(scipy.special, name)(x, **options)
        np.testing.assert_allclose(getattr(special, name)(x, **options), want, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: special.dawsn(1j), ValueError, "dawsn"),
        (lambda: special.gammaln([1.0]), TypeError, "gammaln"),
        (lambda: special.polygamma(1.0, 2.0), ValueError, "integer dtype"),
        (lambda: special.factorial(3, exact=True), NotImplementedError, "math.factorial"),
        (lambda: special.bernoulli(-1), ValueError, "at least 0"),
        (lambda: special.log_ndtr(1.0, 31), ValueError, "from 0 to 30"),
        (lambda: special.sph_harm_y(1, 0, 1.0, 1.0, diff_n=1), NotImplementedError, "jacfwd"),
        (lambda: jiffy.grad(lax.polygamma)(1.0, 2.0), NotImplementedError, "whole number"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@both_modes
def test_bessel_functions_at_the_ends_of_the_real_line(run):
    x = np.float32([0, INF, -INF, NAN])
    got = run(lambda x: [getattr(special, name)(1, x) for name in ("jn", "yn", "iv", "kn")])(x)
    want = [[0, 0, 0, NAN], [-INF, 0, NAN, NAN], [0, INF, -INF, NAN], [INF, 0, NAN, NAN]]
    np.testing.assert_array_equal(got, want)
    with pytest.raises(ValueError, match="whole number"):
        special.iv(0.5, x)


@pytest.mark.skipif(not SWEEP, reason="JAX takes seconds to compile these.")
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_legendre_tables_are_jaxs():
    z, theirs = np.float32([-0.6, 0.3, 1]), jax.scipy.special
    np.testing.assert_allclose(special.lpmn(3, 3, z[:2]), theirs.lpmn(3, 3, z[:2]), 1e-5)
    np.testing.assert_allclose(special.lpmn_values(3, 3, z, True), theirs.lpmn_values(3, 3, z, True), 1e-5)
