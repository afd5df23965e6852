"""Every function of every distribution against SciPy, with its derivatives against differences."""

import inspect
import os
import zlib

import jax.scipy.stats
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy.scipy import stats

SWEEP = bool(os.environ.get("JIFFY_TEST_SWEEP"))
RNG = np.random.default_rng(0)
REALS, COUNTS = np.array([-12, -1.5, 0.375, 0.625, 1.125, 2.25, 3.25, 5.5, 20]), np.array([-2.0, 0, 1, 2, 3, 7, 30, 90])
LEVELS, PLACED = np.array([-0.1, 1e-9, 0.1, 0.3, 0.5, 0.8, 1 - 2**-10, 1.1]), (0.25, 1.5)
# Each distribution's parameters: its shapes, then its location and scale.
DISTRIBUTIONS = {
    **dict.fromkeys("cauchy expon gumbel_l gumbel_r laplace logistic norm uniform".split(), PLACED),
    **{"beta": (0.6, 2.5, *PLACED), "chi2": (1.5, *PLACED), "gamma": (2.5, *PLACED), "gennorm": (1.5,)},
    **{"pareto": (1.5, *PLACED), "t": (3.5, *PLACED), "truncnorm": (-0.5, 2.5, *PLACED)},
    **{"vonmises": (2.0,), "wrapcauchy": (0.7,), "bernoulli": (0.3,), "betabinom": (9, 0.6, 2.5, 1)},
    **{"binom": (60, 0.4, 1), "geom": (0.3, 1), "nbinom": (2.5, 0.3, 1), "poisson": (27.5, 1)},
}
OTHERS = {"dirichlet", "multinomial", "multivariate_normal", "gaussian_kde", "mode", "rankdata", "sem"}
NEWER = {"truncnorm": {"isf", "ppf"}}  # Than the JAX that is the oracle.
FUNCTIONS = [(name, f) for name in DISTRIBUTIONS for f in getattr(stats, name).__all__ if f != "entropy"]


def is_discrete(name):
    return hasattr(getattr(scipy.stats, name), "pmf")


def pair(name, function):
    return getattr(getattr(stats, name), function), getattr(getattr(scipy.stats, name), function)


def points(name, function):
    return LEVELS if function in ("ppf", "isf") else COUNTS if is_discrete(name) else REALS


def test_every_function_of_jax_is_here_with_its_parameters():
    assert set(stats.__all__) == {*DISTRIBUTIONS, *OTHERS}
    for name in stats.__all__:
        ours, theirs = getattr(stats, name), getattr(jax.scipy.stats, name)
        if inspect.ismodule(theirs):
            assert set(ours.__all__) - NEWER.get(name, set()) == {f for f in dir(theirs) if not f.startswith("_")}
        shared = [f for f in getattr(ours, "__all__", ()) if hasattr(theirs, f)]
        for f, g in [(getattr(ours, f), getattr(theirs, f)) for f in shared] or [(ours, theirs)]:
            assert list(inspect.signature(f).parameters) == list(inspect.signature(g).parameters)


@pytest.mark.parametrize("name, function", FUNCTIONS)
def test_values(name, function):
    (ours, truth), parameters = pair(name, function), DISTRIBUTIONS[name]
    x = np.append(points(name, function), np.nan)
    with np.errstate(all="ignore"):
        expected = truth(x, *parameters)
    with jiffy.enable_x64():
        assert_allclose(ours(x, *parameters), expected, rtol=1e-9, atol=1e-15)
        assert ours(x[:0, None], *(np.full(2, each) for each in parameters)).shape == (0, 2)
    compiled = SWEEP or not zlib.crc32(f"{name}.{function}".encode()) % 6
    for run in (ours, jiffy.jit(ours))[: 1 + compiled]:
        single = np.asarray(run(x, *parameters))
        representable = ~(abs(expected) > 1e37) & ~(function.startswith("log") & (expected < -87) & np.isinf(single))
        assert single.dtype == np.float32
        assert_allclose(single[representable], expected[representable], rtol=2e-4, atol=1e-36)


@pytest.mark.parametrize("name, function", FUNCTIONS)
def test_derivatives(name, function):
    ours, arguments = pair(name, function)[0], (points(name, function), *DISTRIBUTIONS[name])
    smooth = [n for n, value in enumerate(arguments) if type(value) is float or not (n or is_discrete(name))]
    if name == "beta" and "pdf" not in function:
        smooth = [0, 3, 4]  # As in JAX, the incomplete beta function has a derivative in x alone.
    with jiffy.enable_x64(), np.errstate(all="ignore"):
        for n in smooth:

            def along(step, n=n):
                return ours(*arguments[:n], arguments[n] + step, *arguments[n + 1 :])

            expected = np.asarray((along(1e-7) - along(-1e-7)) / 2e-7)
            slopes = np.asarray(jiffy.grad(lambda steps: along(steps).sum())(np.zeros(expected.shape)))
            known = np.isfinite(expected)
            assert known.any()
            assert_allclose(
                slopes[known], expected[known], rtol=1e-4, atol=2e-7 * (1 + abs(np.asarray(along(0))[known]).max())
            )


@pytest.mark.parametrize(
    "name, function, arguments",
    [
        ("poisson", "logpmf", (1_000_500, 1e6)),
        ("poisson", "logpmf", (0, 0.0)),
        ("poisson", "logpmf", (1.5, 2.0)),
        ("poisson", "entropy", (np.array([0, 0.1, 9, 49, 51, 700]),)),
        ("binom", "logpmf", (250_300, 10**6, 0.25)),
        ("binom", "pmf", (np.array([0, 5, 5]), 5, np.array([0.0, 1, 0]))),
        ("gamma", "logpdf", (1e6, 1e6)),
        ("gamma", "logpdf", (np.array([0, 0, 0, 2]), np.array([0.5, 1, 2, 2**-40]))),
        ("gamma", "logsf", (np.array([60, 80, 200, 1.12e4, 1.2e4]), np.array([0.5, 2.5, 2.5, 1e4, 1e4]))),
        ("gamma", "logcdf", (np.array([1e-20, 1, 8.9e3, 8.5e3]), np.array([2.5, 40, 1e4, 1e4]))),
        ("chi2", "logsf", (500.0, 3)),
        ("beta", "logcdf", (np.array([1e-20, 0.25, 0.375]), np.array([3, 100, 2000]), np.array([0.5, 2, 2000]))),
        *(("beta", name, (np.array([1e-20, 1e-7]), 0.01, 2)) for name in ("sf", "logsf", "logcdf")),
        ("beta", "logsf", (0.75, 2, 100)),
        ("t", "logpdf", (1e25, 3.5)),
        ("t", "logpdf", (1.0, 1e7)),
        ("t", "logpdf", (np.array([0, 1.5, 40]), np.inf, *PLACED)),
        ("cauchy", "logpdf", (1e30,)),
        ("cauchy", "cdf", (-1e20,)),
        ("norm", "logsf", (50.0,)),
        ("gumbel_r", "logsf", (200.0,)),
        ("truncnorm", "logpdf", (20.5, 20, np.inf)),
        ("truncnorm", "cdf", (-7.125, -np.inf, -7)),
        ("truncnorm", "ppf", (np.array([0, 0.25, 1]), 30, np.inf)),
        ("truncnorm", "isf", (np.array([2**-40, 0.75]), -np.inf, np.inf)),
        ("vonmises", "logpdf", (2**-10, 1e6)),
        *((name, "cdf", (np.array([-np.inf, np.inf]),)) for name in ("cauchy", "expon", "gumbel_l", "laplace", "norm")),
    ],
)
def test_float32_keeps_its_digits_at_extreme_arguments(name, function, arguments):
    ours, truth = pair(name, function)
    assert_allclose(ours(*arguments), truth(*arguments), rtol=5e-5)


@pytest.mark.parametrize("name", [name for name in DISTRIBUTIONS if is_discrete(name)])
def test_probabilities_between_the_integers_and_at_infinity(name):
    ours, parameters, k = getattr(stats, name), DISTRIBUTIONS[name], np.float32([0.25, 1.5, 2.75])
    assert_array_equal(ours.pmf(np.float32([-np.inf, np.inf]), *parameters), 0)
    by = [n for n, value in enumerate(parameters, 1) if type(value) is float]
    slopes = jiffy.grad(lambda *args: ours.pmf(*args).sum(), by)(k, *parameters)
    if name != "bernoulli":
        assert_array_equal(ours.pmf(k, *parameters), getattr(scipy.stats, name).pmf(k, *parameters))
        assert_array_equal(slopes, 0)
    else:  # JAX continues this formula, and programs use that for soft labels.
        theirs = getattr(jax.scipy.stats, name).pmf
        assert_allclose(ours.pmf(k, *parameters), theirs(k, *parameters), rtol=1e-4)
        assert_allclose(slopes, jax.grad(lambda *args: theirs(*args).sum(), by)(k, *parameters), rtol=1e-4)


def test_derivatives_at_special_points():
    assert_allclose(jiffy.grad(stats.t.logpdf, (0, 1))(1.5, np.inf), (-1.5, 0))
    assert_allclose(jiffy.grad(stats.gennorm.cdf)(0.0, 1.5), scipy.stats.gennorm.pdf(0, 1.5), rtol=1e-5)
    assert_allclose(jiffy.grad(stats.laplace.cdf)(0.0), 0.5)
    assert_allclose(jiffy.hessian(stats.logistic.logpdf)(0.0), -0.5)
    assert_allclose(jiffy.grad(stats.gamma.logsf)(300.0, 2.0), -300 / 301, rtol=1e-5)
    assert_allclose(jiffy.grad(stats.beta.logcdf, (0, 1))(0.25, 100.0, 1.0), (400, np.log(0.25)), rtol=1e-5)
    assert jiffy.grad(stats.gamma.pdf, (0, 1))(-1.0, 2.0) == (0, 0)
    slope = jiffy.grad(lambda a: stats.truncnorm.logpdf(1.0, a, np.inf))(0.0)
    assert_allclose(slope, 2 * scipy.stats.norm.pdf(0), rtol=1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, jiffy.jit])
@pytest.mark.parametrize("prefix", ["log", ""])
def test_multivariate_distributions(transform, prefix):
    ours, truth = pair("dirichlet", prefix + "pdf")
    alpha, x = np.array([0.5, 2, 3]), RNG.dirichlet([1, 1, 1], 4).T
    for given in (x, x[:2], x[:, 0]):
        assert_allclose(transform(ours)(given, alpha), truth(given, alpha), rtol=1e-4)
    assert stats.dirichlet.pdf(2 * x[:, 0], alpha) == 0

    ours, truth = pair("multinomial", prefix + "pmf")
    counts, p = np.array([[1, 2, 3], [6, 0, 0], [1, 1, 1]]), np.array([0.2, 0.3, 0.5])
    assert_allclose(transform(ours)(counts, 6, p), truth(counts, 6, p), rtol=1e-4)

    ours, truth = pair("multivariate_normal", prefix + "pdf")
    cov = np.eye(3) + 0.4
    assert_allclose(transform(ours)(x.T, p, cov), truth(x.T, p, cov), rtol=1e-5)
    assert_allclose(transform(ours)(x.T, p, 2.0), truth(x.T, p, 2.0), rtol=1e-5)
    assert_allclose(transform(ours)(p, 1.0, 2.0), truth(p, 1.0, 2.0), rtol=1e-5)
    assert_allclose(
        transform(ours)(alpha, p, np.stack([cov, 2 * cov])), [truth(alpha, p, c) for c in (cov, 2 * cov)], 1e-5
    )


@pytest.mark.parametrize("axis", [0, -1, None])
def test_summaries(axis):
    integers = RNG.integers(0, 4, (5, 7))
    gappy = np.where(RNG.random((5, 7)) < 0.1, np.nan, integers)
    for sample in (integers, gappy):
        for keepdims in (False, True):
            assert_array_equal(
                stats.mode(sample, axis, keepdims=keepdims), scipy.stats.mode(sample, axis, keepdims=keepdims)
            )
        for method in ("average", "min", "max", "dense", "ordinal"):
            assert_array_equal(
                stats.rankdata(sample, method, axis=axis), scipy.stats.rankdata(sample, method, axis=axis)
            )
        for policy in ("propagate", "omit"):
            assert_allclose(stats.sem(sample, axis, 1, policy), scipy.stats.sem(sample, axis, 1, policy), rtol=1e-5)
    compiled = jiffy.jit(lambda x: (stats.mode(x, axis).mode, stats.rankdata(x, axis=axis)))(integers)
    assert_array_equal(compiled[0], scipy.stats.mode(integers, axis).mode)
    assert_array_equal(compiled[1], scipy.stats.rankdata(integers, axis=axis))
    assert stats.rankdata(np.zeros(0)).shape == (0,) and np.isnan(stats.mode(np.zeros(0)).mode)


@pytest.mark.parametrize("dimensions, bandwidth", [(1, None), (2, "silverman"), (3, 0.4), (1, lambda kde: 1 / kde.n)])
def test_gaussian_kde(dimensions, bandwidth):
    data, weights, x = RNG.normal(size=(dimensions, 9)), RNG.random(9), RNG.normal(size=(dimensions, 4))
    ours, truth = stats.gaussian_kde(data, bandwidth, weights), scipy.stats.gaussian_kde(data, bandwidth, weights)
    assert_allclose(ours.inv_cov, truth.inv_cov, rtol=1e-3)
    assert_allclose(jiffy.jit(lambda kde, x: kde.logpdf(x))(ours, x), truth.logpdf(x), rtol=1e-4)
    assert_allclose(ours(x[:, 0]), truth.pdf(x[:, 0]), rtol=1e-3)
    mean, cov = x[:, 0], np.eye(dimensions)
    assert_allclose(ours.integrate_gaussian(mean, cov), truth.integrate_gaussian(mean, cov), rtol=1e-4)
    assert_allclose(
        ours.integrate_kde(stats.gaussian_kde(x)), truth.integrate_kde(scipy.stats.gaussian_kde(x)), rtol=1e-3
    )
    if dimensions == 1:
        assert_allclose(ours.integrate_box_1d(-0.5, jnp.inf), truth.integrate_box_1d(-0.5, np.inf), rtol=1e-5)


def test_gaussian_kde_resamples_as_jax_does():
    data = RNG.normal(size=(2, 9))
    expected = jax.jit(lambda data: jax.scipy.stats.gaussian_kde(data).resample(jax.random.key(0), (5,)))(data)
    assert_allclose(stats.gaussian_kde(data).resample(jiffy.random.key(0), (5,)), expected, rtol=1e-4, atol=1e-6)
