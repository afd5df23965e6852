"""Samples follow their distributions, also at extreme parameters, and derivatives follow the samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jiffy
import jiffy.numpy as jnp
from jiffy import random

KEY, SHAPE = random.key(2024), (10_000,)


@pytest.mark.parametrize(
    "name, parameters, truth",
    [
        ("gamma", (0.2,), stats.gamma(0.2)),
        ("gamma", (1.0,), stats.gamma(1.0)),
        ("gamma", (1e4,), stats.gamma(1e4)),
        ("loggamma", (1e-3,), stats.loggamma(1e-3)),
        ("beta", (0.5, 3.0), stats.beta(0.5, 3.0)),
        ("t", (1.5,), stats.t(1.5)),
        ("f", (3.0, 7.0), stats.f(3.0, 7.0)),
        ("generalized_normal", (100.0,), stats.gennorm(100.0)),
        ("wald", (1e4,), stats.invgauss(1e4)),
        ("truncated_normal", (6.0, np.inf), stats.truncnorm(6.0, np.inf)),
        ("truncated_normal", (-9.0, -8.5), stats.truncnorm(-9.0, -8.5)),
        ("truncated_normal", (30.0, 31.0), stats.truncnorm(30.0, 31.0)),
    ],
)
def test_continuous_fit(name, parameters, truth):
    samples = np.asarray(getattr(random, name)(KEY, *parameters, SHAPE), float)
    assert stats.kstest(samples, truth.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "name, parameters, truth",
    [
        *(("poisson", (mean,), stats.poisson(mean)) for mean in (0.5, 9.9, 10.0, 300.0, 5e6)),
        *(("binomial", both, stats.binom(*both)) for both in ((20, 0.4), (21, 0.5), (1000, 0.99), (10**7, 0.3))),
        ("binomial", (10**9, 1e-7), stats.binom(10**9, 1e-7)),
        ("geometric", (0.01,), stats.geom(0.01)),
    ],
)
def test_discrete_fit(name, parameters, truth):
    samples = np.asarray(getattr(random, name)(KEY, *parameters, SHAPE))
    edges = np.unique(truth.ppf(np.linspace(0.01, 0.98, 30)))
    counts = np.bincount(np.searchsorted(edges, samples), minlength=edges.size + 1)
    assert stats.chisquare(counts, np.diff([0, *truth.cdf(edges), 1]) * samples.size).pvalue > 1e-3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_gamma_numbers_are_float32s_rounded(dtype):
    assert_array_equal(random.gamma(KEY, 2.0, SHAPE, dtype), random.gamma(KEY, 2.0, SHAPE).astype(dtype))


def test_parameters_at_the_edges():
    assert_array_equal(random.gamma(KEY, jnp.array([0, -0.5, np.nan, np.inf])), [0, np.nan, np.nan, np.inf])
    assert_array_equal(random.poisson(KEY, jnp.array([0, -1, np.nan, np.inf])), [0, -1, -1, 2**31 - 1])
    n, p = jnp.array([0, 7, 7, 7, np.inf, np.nan]), jnp.array([0.5, 0, 1, np.nan, 0.1, 0.5])
    assert_array_equal(random.binomial(KEY, n, p), [0, 0, 7, np.nan, np.inf, np.nan])
    assert_allclose(random.dirichlet(KEY, jnp.full(3, 1e-4), (50,)).sum(-1), 1, rtol=1e-6)
    assert random.gamma(KEY, 1.0, (0, 2)).shape == random.poisson(KEY, 20.0, (0, 2)).shape == (0, 2)
    assert random.gamma(KEY, 2.0, (3,), "bfloat16").dtype == jnp.bfloat16
    assert_array_equal(random.multinomial(KEY, jnp.array([5, 900]), jnp.array([0.2, 0.3, 0.5])).sum(-1), [5, 900])


def test_randint_covers_a_whole_dtype():
    assert set(random.randint(KEY, SHAPE, -128, 128, "int8").tolist()) == set(range(-128, 128))
    assert stats.kstest(np.asarray(random.randint(KEY, SHAPE, 0, 2**32, "uint32")) / 2**32, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("alpha", [0.05, 0.7, 3.0, 200.0])
def test_gamma_samples_move_with_their_quantile(alpha):
    with jiffy.enable_x64(), jiffy.disable_jit():
        samples, slopes = jiffy.jvp(lambda a: random.gamma(KEY, a, (40,)), (alpha,), (1.0,))
        log_slopes = jiffy.jacrev(lambda a: random.loggamma(KEY, a, (40,)))(alpha)
    levels, step = special.gammainc(alpha, np.asarray(samples)), 1e-6 * alpha
    expected = (special.gammaincinv(alpha + step, levels) - special.gammaincinv(alpha - step, levels)) / (2 * step)
    assert_allclose(slopes, expected, rtol=1e-5)
    assert_allclose(log_slopes, expected / np.asarray(samples), rtol=1e-5)


def test_loggamma_has_an_unbiased_gradient_where_the_samples_underflow():
    slope = jiffy.jit(jiffy.grad(lambda a: random.loggamma(KEY, a, SHAPE).mean()))(1e-3)
    assert_allclose(slope, special.polygamma(1, 1e-3), rtol=0.05)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: random.uniform(KEY, (9,), minval=-x, maxval=x * x),
        lambda x: random.truncated_normal(KEY, -x, 2 * x, (9,)),
        lambda x: random.truncated_normal(KEY, 5 * x, 6 * x, (9,)),
        lambda x: random.truncated_normal(KEY, -np.inf, -40 * x, (9,)),
        lambda x: random.triangular(KEY, 0, x, 2, (9,)),
        lambda x: random.wald(KEY, x, (9,)),
        lambda x: random.multivariate_normal(KEY, jnp.full(2, x), jnp.eye(2) + x, (9,)),
    ],
)
def test_direct_samplers_differentiate_in_their_parameters(draw):
    with jiffy.enable_x64():
        assert_allclose(jiffy.jacrev(draw)(1.3), (draw(1.3 + 1e-6) - draw(1.3 - 1e-6)) / 2e-6, rtol=1e-5, atol=1e-7)


def test_samplers_work_under_strict_promotion():
    with jiffy.numpy_dtype_promotion("strict"), jiffy.numpy_rank_promotion("raise"):
        for name in ("gamma", "t", "poisson", "wald", "geometric", "bernoulli", "rayleigh"):
            assert getattr(random, name)(KEY, jnp.array([0.2, 0.9]), (3, 2)).shape == (3, 2)
